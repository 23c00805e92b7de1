"""A claim as a JSON file. docs/proofs.md describes the format."""

import math
import os
from typing import Any

from ..graph.storage import Reader, number, numbers, program_to_data, read_json, write_json
from ..sets.ellipsoid import EXTREME, Ellipsoid
from ..systems.storage import domain_from_data, domain_to_data, system_from_data, system_to_data
from ..theorems.claim import MOST_CORES, Blowup, Claim, Core, Funnel
from ..theorems.inequality import Inequality

MOST_POINTS = 256  # at which one condition reads V
MOST_WEIGHT = 12


def write_claim(claim: Claim, path: str | os.PathLike[str]) -> None:
    cores = [
        {
            "ranges": core.ranges.tolist(),
            "center": core.ellipsoid.center.tolist(),
            "matrix": core.ellipsoid.matrix.tolist(),
            "radius": core.ellipsoid.radius,
            "inner_radius": core.inner,
            "tilted": core.aligned,
        }
        | ({} if core.funnel is None else {"funnel": _funnel_to_data(core.funnel)})
        for core in claim.cores
    ]
    content = {
        "level": claim.level if claim.level > -math.inf else None,
        "system": system_to_data(claim.system),
        "domain": domain_to_data(claim.domain),
        "V": program_to_data(claim.V),
        "cores": cores,
        "work": claim.work,
    }
    content |= {} if claim.invariant else {"invariant": False}
    content |= {"conditions": list(map(_condition_to_data, claim.conditions))} if claim.conditions else {}
    write_json(path, "certificate", content, _claim)


def _condition_to_data(condition: Inequality) -> dict[str, Any]:
    lists = {key: list(map(program_to_data, getattr(condition, key))) for key in ("premises", "points")}
    return {"name": condition.name, "g": program_to_data(condition.g), "strict": condition.strict, **lists}


def _condition(data: Any, dim: int, reader: Reader) -> Inequality:
    if data["name"] not in ("minimization", "decrease") or len(data["points"]) + len(data["premises"]) > MOST_POINTS:
        raise ValueError(f"a condition must be of minimization or decrease, with at most {MOST_POINTS} points")
    widths, points = [dim, dim, 1, 1], []
    for point in data["points"]:
        points.append(reader.program(point, widths, dim))
        widths += [1, 1]
    g, *premises = (reader.program(each, widths, 1) for each in (data["g"], *data["premises"]))
    return Inequality(data["name"], g, tuple(premises), tuple(points), data["strict"] is True)


def _funnel_to_data(funnel: Funnel) -> dict[str, Any]:
    end = funnel.end._asdict() if isinstance(funnel.end, Blowup) else {"attractor": funnel.end}
    return {"function": program_to_data(funnel.function), "top": funnel.top, **end}


def _funnel(data: Any, dim: int, reader: Reader) -> Funnel:
    function, top = reader.program(data["function"], [dim], 1), number(data["top"])
    if "attractor" in data:
        return Funnel(function, top, number(data["attractor"]))
    if not all(weight in range(1, MOST_WEIGHT + 1) for weight in numbers(data["weights"], [dim])):
        raise ValueError(f"a funnel's weights must be whole numbers from 1 to {MOST_WEIGHT}")
    modes = tuple(map(tuple, numbers(data["modes"], [dim, dim]).tolist()))
    return Funnel(function, top, Blowup(modes, tuple(map(int, data["weights"])), data["homogeneous"] is True))


def _core(data: Any, dim: int, ranged: int, reader: Reader) -> Core:
    reader.since(3, data, "funnel")
    funnel = _funnel(data["funnel"], dim, reader) if "funnel" in data else None
    radius, inner = numbers([data["radius"], data["inner_radius"]], [2]).tolist()
    if not 1 / EXTREME < inner <= radius < EXTREME:
        raise ValueError(f"a core's radii must lie between {1 / EXTREME:g} and {EXTREME:g}, the inner one the smaller")
    ellipsoid = Ellipsoid.of(numbers(data["center"], [dim]), numbers(data["matrix"], [dim, dim]), radius)
    return Core(numbers(data["ranges"], [ranged, 2]), ellipsoid, inner, data["tilted"] is True, funnel)


def _claim(data: Any, reader: Reader) -> Claim:
    system = system_from_data(data["system"], reader)
    if not 1 <= len(data["cores"]) <= MOST_CORES:
        raise ValueError(f"it must have 1 to {MOST_CORES} cores")
    reader.since(2, data, "invariant", "conditions")
    if len(conditions := data.get("conditions", [])) > 2:
        raise ValueError("it must have at most two conditions")
    return Claim(
        system,
        domain_from_data(data["domain"], system, reader),
        reader.program(data["V"], [system.dim], 1),
        -math.inf if data["level"] is None else number(data["level"]),
        tuple(_core(core, system.dim, len(system.ranges), reader) for core in data["cores"]),
        max(0.0, number(data["work"])),
        data.get("invariant") is not False,
        tuple(_condition(each, system.dim, reader) for each in conditions),
    )


def read_claim(path: str | os.PathLike[str]) -> Claim:
    return read_json(path, "certificate", _claim)

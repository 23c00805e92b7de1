"""Systems and regions as the commands report them: as data for JSON, and as rows of text."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from ..errors import show
from ..proof.certificate import Certificate, rounded_down
from ..proof.verdict import Verdict
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.storage import domain_to_data
from ..systems.system import System
from ..systems.values import Value

Report = tuple[dict[str, Any], dict[str, str]]


def listed(values: Mapping[str, Value]) -> str:
    return ", ".join(
        f"{name} in [{_inward(*value)}]" if isinstance(value, tuple) else f"{name} = {value:.12g}"
        for name, value in values.items()
    )


def _inward(low: float, high: float) -> str:
    """A range as short text that claims no more than the range."""
    least = low if float(f"{low:g}") == low else -float(rounded_down(-low))
    most = high if float(f"{high:g}") == high else float(rounded_down(high))
    return f"{least:g}, {most:g}" if least < most else f"{low!r}, {high!r}"


def _representable(volume: float) -> float | None:
    """A volume is a product of as many lengths as there are states, so it can overflow or underflow."""
    return volume if sys.float_info.min <= volume < math.inf else None


def _level(level: float) -> str:
    if level == -math.inf:
        return "none: the region is the ellipsoid alone"
    return "just below 0" if -sys.float_info.min < level < 0 else rounded_down(level)


def describe_system(system: System) -> Report:
    disturbances = {symbol.name: bounds for symbol, bounds in system.disturbances.items()}
    parameters = {symbol.name: value for symbol, value in system.parameters.items() if symbol.name not in disturbances}
    point = system.fixed_point.tolist()
    data = {"name": system.name, "states": system.state_names, "parameters": parameters, "fixed_point": point}
    timing = {"dt": system.dt, "sample_time": system.sample_time}
    step = "a map" if system.dt is True else f"a map, with steps of {system.dt:.12g}"
    middle = ", at mid-range" if system.ranges else ""
    rows = {
        "system": system.name,
        "time step": step if system.dt else "",
        "sample time": f"{system.sample_time:.12g}, with the inputs held in between" if system.sample_time else "",
        "parameters": listed(parameters),
        "disturbances": f"{listed(disturbances)}, varying in time in any way" if disturbances else "",
        "equilibrium": f"({', '.join(system.state_names)}) = {show(point)}{middle}",
    }
    return data | timing | {"disturbances": disturbances}, {key: text for key, text in rows.items() if text}


def _domain(domain: Domain) -> dict[str, Any]:
    """A cut domain has its text beside its box or ball. The programs of the cuts are for a certificate's file."""
    return domain_to_data(domain.base) | ({} if domain.base is domain else {"text": repr(domain)})


def describe_region(region: Certificate) -> Report:
    level, (data, rows) = region.level, describe_system(region.system)
    volume, share = _representable(region.volume()), _representable(region.share())
    data |= {"domain": _domain(region.domain), "level": level if level > -math.inf else None}
    data |= {"volume": volume, "share_of_domain": share, "invariant": region.invariant}
    data |= {"conditions": region.conditions, "extent": region.extent.tolist()}
    data |= {"statement": region.statement, "attractor": None}
    if (attractor := region.attractor) is not None:
        data["attractor"] = {"volume": _representable(attractor.volume()), "extent": attractor.extent.tolist()}
    if (limit := region.limit) is not None:
        where = None if limit.where is None else limit.where.tolist()
        data["limit"] = {"cause": limit.cause, "where": where, "reason": limit.reason, "remedy": limit.remedy}
    rows["domain"] = repr(region.domain)
    rows["level"] = _level(level)
    rows["volume"] = "beyond the range of floats" if volume is None else f"{volume:.4g}"
    rows["volume"] += "" if share is None else f" ({100 * share:.3g}% of the domain)"
    return data, rows | region.details()


def describe_inclusion(states: Domain | Ellipsoid, verdict: Verdict) -> Report:
    """Whether the region holds the states that a problem asks it to include."""
    point = None if verdict.counterexample is None else verdict.counterexample.tolist()
    data = {"set": repr(states), "covered": bool(verdict), "verdict": verdict.status, "counterexample": point}
    answers = {
        "proved": "yes: all of that set is proved to lie in the region",
        "refuted": "no" + ("" if point is None else f": {show(point)} is in that set, but not in the region"),
        "undecided": f"not proved. {verdict.reason}",
    }
    return {"include": data}, {"include": repr(states), "covered": answers[verdict.status]}

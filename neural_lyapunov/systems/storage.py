"""Systems and domains as plain data."""

from typing import Any

import sympy as sp

from ..errors import UnsupportedError
from ..graph.storage import Reader, number, numbers, program_to_data
from ..graph.terms import variable
from ..sets.cuts import Cut, CutDomain
from ..sets.domains import Ball, Box, Domain
from .system import System


def system_to_data(system: System) -> dict[str, Any]:
    if any(node.op == "external" for node in system.program.nodes):
        raise UnsupportedError("The system's dynamics are a Python function with no formula, so it cannot be saved.")
    hold, varying = system.hold, [symbol.name for symbol in system.disturbances]
    data = {
        "name": system.name,
        "states": system.state_names,
        "parameters": [[symbol.name, value] for symbol, value in system.parameters.items()],
        "fixed_point": system.fixed_point.tolist(),
        "dynamics": program_to_data(system.program if hold is None else hold.plant),
    }
    if hold is not None:
        data["hold"] = {"inputs": hold.inputs, "controller": program_to_data(hold.law), "sample_time": hold.period}
    return data | ({"dt": system.dt} if system.dt else {}) | ({"disturbances": varying} if varying else {})


def system_from_data(data: Any, reader: Reader) -> System:
    reader.since(3, data, "dt", "hold", "disturbances")
    states, pairs, hold, varying = data["states"], data["parameters"], data.get("hold"), data.get("disturbances", [])
    parameters = {name: numbers(value, [2] if isinstance(value, list) else []).tolist() for name, value in pairs}
    names, n = [*states, *(name for name, _ in pairs)], len(states)
    if not isinstance(states, list) or not all(isinstance(text, str) for text in [*names, data["name"]]):
        raise ValueError("names must be text")
    if len(set(names)) < len(names):
        raise ValueError("a name is used twice")
    if not isinstance(varying, list) or not set(varying) <= parameters.keys():
        raise ValueError("its disturbances must be among its parameters")
    inputs = [sp.Dummy() for _ in range(0 if hold is None else reader.column(hold["inputs"]))]
    program = reader.program(data["dynamics"], [n, len(parameters), len(inputs)], n)
    point, settings = numbers(data["fixed_point"], [n]), {"dt": data.get("dt", 0), "varying": varying}
    system = System.from_program(program, states, parameters, point, inputs=inputs, name=data["name"], **settings)
    if hold is None:
        return system
    law = reader.program(hold["controller"], [n, len(parameters)], len(inputs))
    return system.closed(law(variable(0, n), variable(1, len(parameters)))[0], sample_time=number(hold["sample_time"]))


def domain_to_data(domain: Domain) -> dict[str, Any]:
    if isinstance(domain, CutDomain):
        return domain_to_data(domain.base) | {"cuts": list(map(program_to_data, domain.margins))}
    if isinstance(domain, Ball):
        return {"center": domain.center.tolist(), "radius": domain.radius}
    return {"lower": domain.lower.tolist(), "upper": domain.upper.tolist()}


def domain_from_data(data: Any, system: System, reader: Reader) -> Domain:
    reader.since(3, data, "cuts")
    if "radius" in data:
        base: Domain = Ball(numbers(data["center"], [system.dim]), number(data["radius"]))
    else:
        base = Box(numbers(data["lower"], [system.dim]), numbers(data["upper"], [system.dim]))
    cuts = tuple(Cut(reader.program(cut, [system.dim], 1), kept=True) for cut in data.get("cuts", []))
    return CutDomain(base, cuts, None).for_states(system.state_names) if cuts else base

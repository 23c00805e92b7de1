"""Dynamics that are given as a Python function: traced and checked on numbers, or else kept as a black box."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy as sp

from ..errors import LyapunovError
from ..frontends.arguments import Declared, Function, Packing, orders, probes
from ..frontends.black_box import BlackBox
from ..frontends.reading import read, ways_to_call
from ..frontends.verbatim import symbols_in
from ..graph.terms import Program, apply, concat, variable
from .model import Model, from_rates, require_distinct

Values = dict[sp.Symbol, float | tuple[float, float]]


def from_function(
    f: Function,
    states: list[sp.Symbol],
    parameters: Values,
    inputs: list[sp.Symbol],
    p: object,
    near: np.ndarray,
    disturbances: Sequence[str] = (),
    is_map: bool = False,
) -> Model:
    """`p` is the parameters as the user gave them, which is the form in which f receives them.

    `parameters` ends with the disturbances.
    """
    if not callable(f) or isinstance(f, sp.Basic):
        raise LyapunovError(f"f must be a function, not {f!r}.")
    names = tuple(symbol.name for symbol in parameters)
    constants = [name for name in names if name not in disturbances]
    packing: Packing = "vector" if not constants or hasattr(p, "__len__") else "scalar"
    packing = names if names and (isinstance(p, Mapping) or not constants) else packing
    declared = Declared("f", [state.name for state in states], names, bool(inputs), True, disturbances, is_map)
    model = from_ways(ways_to_call(f, declared, packing, len(inputs), len(states)), states, parameters, inputs, near)
    mentioned, roles = {symbol.name for symbol in symbols_in(model.rates or [])}, set(orders(f, declared)[0].roles)
    received = {names[role] for role in roles if isinstance(role, int)} | mentioned
    if constants and "p" not in roles and not received & set(constants):
        raise LyapunovError(
            f"The parameters {', '.join(constants)} are given, but f has no argument p to receive them."
        )
    # A controller may yet use a disturbance, as it does the noise of a sensor, but then f must be able to see it too.
    if model.rates is None or inputs:
        received |= set(disturbances if "w" in roles or ("p" in roles and packing != "scalar") else ())
    else:
        received = mentioned
    if unused := [name for name in disturbances if name not in received]:
        raise LyapunovError(
            f"f does not use the disturbance {unused[0]}. Take it as an argument named {unused[0]}, or as one vector w "
            "with the others, or from a dict or list p, where the disturbances follow the parameters."
        )
    return model


def from_ways(
    ways: Sequence[BlackBox],
    states: list[sp.Symbol],
    parameters: Values,
    inputs: list[sp.Symbol],
    near: np.ndarray,
    on_symbols: Callable[..., list[sp.Expr]] | None = None,
) -> Model:
    """The model of a function, from the ways that there are to call it."""
    groups = states, list(parameters), inputs
    require_distinct(*groups)
    points = probes(near, [float(np.mean(value)) for value in parameters.values()], len(inputs))
    wrong_count = f"f returns {{}} values, but there are {len(states)} states.".format
    # The function sees real symbols, and none of the user's assumptions, which could simplify what it computes.
    real = [[sp.Symbol(symbol.name, real=True) for symbol in group] for group in groups]
    reading = read("f", ways, real, points, wrong_count, on_symbols)
    if reading.formulas is not None:
        return from_rates(states, reading.formulas, parameters, inputs)._replace(originals=reading.originals)
    column = concat(variable(k, len(group)) for k, group in enumerate(groups) if group)
    return Model(states, parameters, inputs, Program([apply("external", column, data=reading.box)]))

"""The state-space, nonlinear and interconnected systems of python-control, read without importing that package."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import sympy as sp

from ..errors import LyapunovError, UnsupportedError
from ..frontends.black_box import BlackBox
from ..frontends.constants import as_sympy
from ..frontends.entrywise import ENTRYWISE, as_expression
from ..frontends.tracing import symbols, trace_numeric, vector
from ..frontends.verbatim import simplified, symbols_in
from ..graph.terms import as_term, variable
from ..names import positions
from .functions import from_ways
from .model import Model, from_rates, numbered
from .values import as_time_step, require_own_names


def is_python_control(dynamics: Any) -> bool:
    return any(kind.__name__ == "InputOutputSystem" for kind in type(dynamics).__mro__)


def state_symbols(system: Any, states: Any) -> list[sp.Symbol]:
    if not hasattr(system, "updfcn") or not system.nstates:
        raise LyapunovError(
            f"This {type(system).__name__} has no states. Convert a transfer function with control.ss, and give a "
            "nonlinear system its states=."
        )
    return numbered(system.state_labels if states is None else states, "x", system.nstates, "states")


def time_step(system: Any, dt: object) -> float:
    """The system's own, which `dt` may repeat. A number in either place says how long the True in the other is."""
    own = as_time_step(system.dt)
    given = own if dt is None else as_time_step(dt)
    if bool(own) != bool(given) or (own is not True and given is not True and own != given):
        kind = f"has dt = {own}" if own else "is in continuous time"
        raise LyapunovError(
            f"dt = {dt} conflicts with the system from python-control, which {kind}. Leave dt out. To sample a "
            "controller, use close_loop(..., sample_time=)."
        )
    return given if own is True else own


def from_python_control(
    system: Any,
    states: list[sp.Symbol],
    parameters: dict[sp.Symbol, Any],
    inputs: Any,
    near: np.ndarray,
    disturbances: Sequence[str],
) -> Model:
    """Scalar `params` become parameters. Inputs are held at zero if `inputs` is empty, and dropped if none is used.

    A disturbance is an entry of `params`, or one of the system's inputs that `inputs` leaves out.
    """
    given = {symbol.name: value for symbol, value in parameters.items()}
    u = numbered(system.input_labels if inputs is None else inputs, "u", None, "inputs")
    require_own_names(
        disturbances, "an input", u, "List the other inputs in inputs=, or give inputs=[] if there are none."
    )
    pushed = [label for label in system.input_labels if label in disturbances]
    require_own_names(pushed, "an entry of params, besides an input", system.params, "Rename one of those two.")
    if u:
        numbered(u, "u", system.ninputs - len(pushed), "inputs")
    own = {name: value for name, value in _real_parameters(system, near).items() if name not in disturbances}
    values = {sp.Symbol(name): value for name, value in (own | given).items()}
    names = [symbol.name for symbol in values]
    box = BlackBox(partial(_values, system, names, pushed), (len(states), len(values), len(u)), len(states))
    model = from_ways([box], states, values, u, near, partial(_formulas, system, names, pushed))
    if model.rates is None:
        return model
    used = symbols_in(model.rates)
    unused = [name for name in given if sp.Symbol(name) not in used and name not in pushed]
    positions([name for name in unused if name not in disturbances], list(system.params), "parameters")
    positions([name for name in unused if name in disturbances], [*system.params, *system.input_labels], "disturbances")
    if inputs is not None or used & set(u):
        return model
    columns = variable(0, len(states)), variable(1, len(values)), as_term(np.zeros(len(u)))
    originals = tuple(original.within(*columns) for original in model.originals)
    return from_rates(states, model.rates, values, [])._replace(originals=originals)


def _real_parameters(system: Any, near: np.ndarray) -> dict[str, float]:
    """The entries of `params` that are finite numbers, but for whole ones that the model counts with or branches on."""
    own = {name: v for name, v in system.params.items() if isinstance(v, Real) and not isinstance(v, bool)}
    x, t = symbols("x", len(near)), sp.Dummy("t", real=True)

    def is_traced(names: list[str]) -> bool:
        try:
            _formulas(system, names, [], x, symbols("u", system.ninputs or 0), symbols("p", len(names)), t)
        except UnsupportedError:
            return False
        return True

    finite = [name for name, value in own.items() if math.isfinite(value)]
    whole = [name for name in finite if isinstance(own[name], Integral)]
    if whole and not is_traced(whole):
        counts = [name for name in whole if not is_traced([name])]
        finite = [name for name in finite if name not in counts]
    return {name: float(own[name]) for name in finite}


def _signals(system: Any, names: list[str], pushed: list[str], u: Any, p: Any) -> list[Any]:
    """All of the system's inputs: the disturbances where they push, and elsewhere u, or zeros if that is empty."""
    free = iter(u)
    return [p[names.index(label)] if label in pushed else next(free, 0) for label in system.input_labels]


def _values(system: Any, names: list[str], pushed: list[str], x: Any, u: Any, p: Any, t: float) -> Any:
    u = np.array(_signals(system, names, pushed, u, p), dtype=float)
    if hasattr(system, "A"):
        return system.A @ x + system.B @ u
    return system.updfcn(t, x, u, system.params | dict(zip(names, p, strict=True)))


def _formulas(system: Any, names: list[str], pushed: list[str], x: Any, u: Any, p: Any, t: sp.Expr) -> list[sp.Expr]:
    u = vector(_signals(system, names, pushed, u, p))
    return _evaluate(system, t, x, u, dict(zip(names, p, strict=True)), rates=True)


def _product(matrix: np.ndarray, values: Any) -> list[sp.Expr]:
    rows = ([ENTRYWISE["mul"](as_sympy(a), v) for a, v in zip(row, values, strict=True) if a] for row in matrix)
    return [simplified(sp.Add, *row) for row in rows]


def _evaluate(system: Any, t: sp.Expr, x: Any, u: Any, params: dict[str, Any], *, rates: bool) -> list[sp.Expr]:
    """The formulas of a system's rates, or else of its outputs."""
    params = system.params | params
    if hasattr(system, "A"):
        return _product(np.hstack([system.A, system.B] if rates else [system.C, system.D]), [*x, *u])
    if not hasattr(system, "syslist"):
        function = system.updfcn if rates else system.outfcn
        if function is None:
            return [*map(as_expression, x)][: system.noutputs]
        name = f"{'updfcn' if rates else 'outfcn'} of {system.name}"
        return trace_numeric(name, function, t, vector(x), vector(u), params)

    def parts(signals: list[sp.Expr], rates: bool) -> list[sp.Expr]:
        results, i, j = [], 0, 0
        for part in system.syslist:
            if part.nstates or not rates:
                own_x, own_u = x[i : i + part.nstates], signals[j : j + part.ninputs]
                results += _evaluate(part, t, own_x, own_u, params, rates=rates)
            i, j = i + part.nstates, j + part.ninputs
        return results

    # The parts' inputs start unknown, and each pass settles those one step further from the states.
    signals = unknown = [sp.Dummy(real=True) for _ in system.connect_map]
    for _ in range(len(unknown) + 1):
        outputs = parts(signals, rates=False)
        if not symbols_in(signals) & set(unknown):
            return parts(signals, rates=True) if rates else _product(system.output_map, [*outputs, *signals])
        signals = _product(np.hstack([system.connect_map, system.input_map]), [*outputs, *u])
    raise LyapunovError(f"The interconnection {system.name} has an algebraic loop.")

"""Dynamics that are given in sympy: as rates, as differential equations of any order, or by sympy's mechanics."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from ..errors import LyapunovError
from ..frontends.entrywise import ENTRYWISE, as_expression
from ..frontends.linear_solve import solve_linear
from ..frontends.reading import time_error
from ..frontends.tracing import as_expressions
from ..frontends.verbatim import has_operation, simplified, substitute, symbols_in
from ..names import positions, state_name
from .assumptions import require_mentioned, require_unrestricted
from .calculus import derivative, nonlinear_part, require_continuous
from .model import Model, as_keys, as_symbol, from_rates, numbered

Rates = dict[Any, sp.Expr]  # each state, as the user wrote it, and its time derivative
Equation = tuple[sp.Expr, sp.Expr]


def from_sympy(
    dynamics: Any, states: Any, parameters: dict[sp.Symbol, Any], inputs: Any, is_map: bool = False
) -> Model:
    if _is_matrix(dynamics):
        dynamics, states = _linear(dynamics, states)
    order, inputs = as_keys(states, "states"), as_keys(inputs, "inputs")
    given = {state_name(key) for key in [*parameters, *inputs]}
    if is_map:
        _require_next_values(dynamics)
    if _is_mechanical(dynamics):
        rates = _mechanical(dynamics, given)
    elif isinstance(dynamics, Mapping):
        rates = _of_mapping(dynamics, given)
    else:
        rates = _of_list(dynamics, order, given)
    keys = list(rates)
    for key in keys:
        _require_present(key, is_map)
    if order:
        keys = [keys[i] for i in positions(order, list(map(state_name, rates)), "states")]
        if missing := [state_name(key) for key in rates if key not in keys]:
            raise LyapunovError(f"states must list every state, but leaves out {', '.join(missing)}.")
    formulas = _without_time([rates[key] for key in keys], given | set(map(state_name, keys)))
    model = from_rates(list(map(as_symbol, keys)), formulas, parameters, list(map(as_symbol, inputs)))
    require_unrestricted(model.inputs)
    used = symbols_in(formulas)
    from_text = all(isinstance(key, str) for key in keys) and all(symbol.is_real is None for symbol in used)
    if not (inputs or from_text):  # a controller may yet use a parameter, and text declares nothing
        require_mentioned(parameters, used)
    return model


def _is_mechanical(dynamics: object) -> bool:
    return any(kind.__module__.startswith("sympy.physics.mechanics") for kind in type(dynamics).__mro__)


def _require_next_values(dynamics: Any) -> None:
    """Refuse, as a map, what can only be a flow."""
    if _is_mechanical(dynamics):
        what = f"a {type(dynamics).__name__}, whose equations of motion are differential equations"
    else:
        parts = (
            [*dynamics, *map(_scalar, dynamics, dynamics.values())]
            if isinstance(dynamics, Mapping)
            else _equations(dynamics)
        )
        sides = [e for part in parts for e in (part if isinstance(part, tuple) else [part]) if isinstance(e, sp.Expr)]
        if has_operation(sides, sp.Derivative):
            what = "differential equations"
        elif any(isinstance(part, tuple) for part in parts):
            what = "equations"
        else:
            return
    raise LyapunovError(
        f"dt makes the system a map, but the dynamics are {what}. Give each state's next value, as in {{x: x/2}}. For "
        "a flow under a digital controller, leave dt out and use close_loop(..., sample_time=)."
    )


def _require_present(key: Any, is_map: bool) -> None:
    """A state x(t) must stand at its own time, except that a map may give x(k + 1)."""
    shifted = isinstance(key, AppliedUndef) and len(key.args) == 1 and key.args[0].is_Add
    if shifted and not (is_map and (key.args[0] - 1).is_Symbol):
        raise LyapunovError(
            f"{key} is a state at another time. A map is given with dt=True, and with the values one step ahead."
        )


def _is_matrix(dynamics: Any) -> bool:
    if isinstance(dynamics, np.ndarray | sp.MatrixBase):
        return len(dynamics.shape) == 2 and (
            min(dynamics.shape) > 1 or all(e.is_number for e in as_expressions(dynamics))
        )
    return (
        isinstance(dynamics, list)
        and bool(dynamics)
        and all(isinstance(row, list) for row in dynamics)
        and _is_matrix(np.array(dynamics, dtype=object))
    )


def _linear(matrix: Any, states: Any) -> tuple[list[sp.Expr], list[sp.Symbol]]:
    """ẋ = Ax, or x⁺ = Ax."""
    rows = [as_expressions(row) for row in np.array(matrix, dtype=object)]
    if len(rows) != len(rows[0]):
        raise LyapunovError(f"dynamics must be a vector or a square matrix, not of shape {np.shape(matrix)}.")
    x = numbered(states, "x", len(rows), "states")
    return [simplified(sp.Add, *map(ENTRYWISE["mul"], row, x)) for row in rows], x


def _of_mapping(dynamics: Mapping[Any, Any], given: set[str]) -> Rates:
    rates = {key: _scalar(key, value) for key, value in dynamics.items()}
    # A derivative as a key is a state if another state has it as its rate. Otherwise the entry is an equation for it.
    stated = [key for key in rates if isinstance(key, sp.Derivative) and key not in rates.values()]
    if not stated:
        return rates
    if plain := [key for key in rates if not isinstance(key, AppliedUndef | sp.Derivative)]:
        raise LyapunovError(f"{stated[0]} is a derivative, so the state {plain[0]} must be a function of time too.")
    time = stated[0].variables[0]
    equations = [(key if key in stated else key.diff(time), rate) for key, rate in rates.items()]
    return _solved([(left, right) for left, right in equations if left != right], given)


def _scalar(key: Any, value: Any) -> sp.Expr:
    if isinstance(value, str):
        raise LyapunovError(f"The rate of {key} is text. Give a sympy expression, or use read_problem for text.")
    values = as_expressions(value)
    if len(values) != 1:
        raise LyapunovError(f"The rate of {key} must be one expression, not {len(values)}.")
    return _carried_out(values)[0]


def _equations(entry: Any) -> list[Equation | sp.Expr]:
    """Each entry as the two sides of an equation, or as a lone expression."""
    if isinstance(entry, list | tuple | np.ndarray | sp.MatrixBase | sp.Tuple):
        return [part for item in entry for part in _equations(item)]
    if isinstance(entry, sp.Equality):
        sides = (_carried_out(as_expressions(side.doit() if side.is_Matrix else side)) for side in entry.args)
        return list(zip(*sides, strict=True))
    if isinstance(entry, bool | sp.logic.boolalg.BooleanAtom):
        raise LyapunovError(f"An equation is just {entry}. Write sp.Eq(left, right), not left == right.")
    if not isinstance(entry, sp.Expr | int | float | np.number):
        raise LyapunovError(
            "dynamics must be a dict from each state to its rate, a list or matrix of rates or of equations, a "
            f"function, or a system of python-control or sympy.physics.mechanics; not a {type(entry).__name__}."
        )
    return [*_carried_out([as_expression(entry)])]


def _of_list(dynamics: Any, states: list[Any], given: set[str]) -> Rates:
    entries = _equations(dynamics)
    lone = [entry for entry in entries if isinstance(entry, sp.Expr)]
    names = list(map(state_name, states))
    if len(lone) < len(entries) or any(state_name(d) not in names for d in _unknowns(lone) if d.is_Derivative):
        return _solved([(e, sp.S.Zero) if isinstance(e, sp.Expr) else e for e in entries], given)
    if len(states) != len(lone):
        raise LyapunovError(f"dynamics has {len(lone)} rates, so states= must list {len(lone)}, not {len(states)}.")
    positions(states, names, "states")
    return dict(zip(states, lone, strict=True))


def _mechanical(model: Any, given: set[str]) -> Rates:
    from sympy.physics.mechanics import LagrangesMethod  # slow to import, and the user has done so by now

    method = getattr(model, "eom_method", model)
    try:
        q, mass, forcing = method.q, method.mass_matrix_full, method.forcing_full
    except (AttributeError, ValueError):
        raise LyapunovError(
            f"The {type(model).__name__} has no equations of motion yet. Form them first, with kanes_equations, "
            "form_lagranges_equations or form_eoms."
        ) from None
    x = sp.Matrix([*q, *method.u])
    if mass.rows != len(x):
        raise LyapunovError(
            "The equations have Lagrange multipliers. Use independent coordinates, with no constraints."
        )
    time = q[0].args[0]
    if isinstance(method, LagrangesMethod):
        # sympy has differentiated these, and its mass matrix lacks any force that is not linear in the accelerations.
        for differentiated in (*method._L, *method._L.jacobian(method.u)):
            require_continuous(differentiated, time)
        equations = [(residual, sp.S.Zero) for residual in method.eom]
    else:
        equations = [(left, right) for left, right in zip(mass * x.diff(time), forcing, strict=True) if left != right]
    rates = _solved(equations, given)
    return {key: rates[key] for key in x}


def _unknowns(expressions: list[sp.Expr]) -> list[sp.Expr]:
    """The functions of time and their derivatives that occur, sorted by name."""
    parts = (part for e in expressions if e.has(AppliedUndef) for part in e.atoms(AppliedUndef, sp.Derivative))
    return sorted(set(parts), key=state_name)


def _carried_out(expressions: list[sp.Expr]) -> list[sp.Expr]:
    """With derivatives such as d(x²)/dt worked out, so that only those of single functions remain."""
    if not has_operation(expressions, sp.Derivative):
        return expressions
    pending = {d for e in expressions for d in e.atoms(sp.Derivative) if not isinstance(d.expr, AppliedUndef)}
    if plain := [d for d in pending if not d.has(AppliedUndef)]:
        raise LyapunovError(f"{plain[0]} is zero: to have a derivative, a state must be a function of time, x(t).")
    done = {d: reduce(derivative, d.variables, _carried_out([d.expr])[0]) for d in pending}
    return substitute(expressions, done) if done else expressions


def _solved(equations: list[Equation], given: set[str]) -> Rates:
    """First-order rates, from equations that are linear in each function's highest derivative."""
    highest: dict[sp.Expr, sp.Derivative] = {}
    for sides in equations:
        for d in (d for side in sides for d in _unknowns([side]) if d.is_Derivative):
            if state_name(d.expr) not in given and d.derivative_count >= highest.get(d.expr, d).derivative_count:
                highest[d.expr] = d
    if len(highest) != len(equations) or any(not any(s.has(*highest.values()) for s in e) for e in equations):
        raise LyapunovError(
            f"There are {len(equations)} equations for the derivatives of {len(highest)} functions of time "
            f"({', '.join(map(str, highest))}). Each needs one, and each equation must hold a highest derivative: "
            "algebraic constraints are not supported."
        )
    tops = list(highest.values())
    explicit = {left: right for left, right in equations if left in tops and not right.has(*tops)}
    solution = explicit if len(explicit) == len(tops) else dict(zip(tops, _implicit(equations, tops), strict=True))
    rates: Rates = {}
    for order in range(max(d.derivative_count for d in tops)):  # positions first, then velocities
        for function, top in highest.items():
            if order < top.derivative_count:
                rate = function.diff(top.variables[0], order + 1)
                rates[function.diff(top.variables[0], order)] = solution.get(rate, rate)
    return rates


def _implicit(equations: list[Equation], tops: list[sp.Expr]) -> list[sp.Expr]:
    unknowns = [sp.Dummy() for _ in tops]
    residuals = substitute([ENTRYWISE["sub"](*sides) for sides in equations], dict(zip(tops, unknowns, strict=True)))
    for residual in residuals:
        if (part := nonlinear_part(residual, set(unknowns))) is not None:
            (written,) = substitute([part], dict(zip(unknowns, tops, strict=True)))
            top = next(top for top, unknown in zip(tops, unknowns, strict=True) if part.has(unknown))
            raise LyapunovError(f"The equations are not linear in {top}, since they hold {written}. Solve them for it.")
    matrix = [[residual.diff(unknown) for unknown in unknowns] for residual in residuals]
    rest = substitute(residuals, dict.fromkeys(unknowns, sp.S.Zero), simplified)
    return solve_linear(matrix, list(map(ENTRYWISE["neg"], rest)))


def _without_time(rates: list[sp.Expr], declared: set[str]) -> list[sp.Expr]:
    """The rates with a symbol for each function of time."""
    if not has_operation(rates, AppliedUndef):
        return rates
    unknowns = [e for e in _unknowns(rates) if all(arg.is_Symbol for arg in getattr(e, "expr", e).args)]
    if delayed := [e for e in _unknowns(rates) if e not in unknowns and state_name(e) in declared]:
        raise LyapunovError(f"The dynamics hold {delayed[0]}: a state at another time. Delays are not supported.")
    times = {arg for e in unknowns if state_name(e) in declared for arg in getattr(e, "expr", e).args}
    if len(times) > 1:
        raise LyapunovError(f"The states must be functions of one time, not of {', '.join(sorted(map(str, times)))}.")
    if strange := [e for e in unknowns if state_name(e) not in declared and (e.free_symbols & times)]:
        raise LyapunovError(
            f"{strange[0]} depends on time, but is no state. Give it an equation, or list it in inputs."
        )
    rates = substitute(rates, {e: as_symbol(e) for e in unknowns if state_name(e) in declared})
    for time in times & symbols_in(rates):
        raise time_error("f", time)
    return rates

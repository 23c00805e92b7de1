"""Closing the loop of a system with inputs, by a given controller or by the linear-quadratic regulator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import sympy as sp

from ..errors import EquilibriumError, LyapunovError, require_type, show, suggestion
from ..frontends.comparison import Original
from ..frontends.lowering import lower_by_name
from ..frontends.tracing import as_expressions
from ..frontends.verbatim import symbols_in
from ..graph.arrays import as_vector
from ..graph.terms import linear, variable
from ..names import positions
from .originals import read_state_function
from .system import System

TYPING_ERROR = 1e-5  # the relative error in the fixed point and in u_eq that still counts as an equilibrium


@dataclass(frozen=True, eq=False)
class LQR:
    """The regulator u = u_eq − K·(x − x₀), and its cost (x − x₀)ᵀ·P·(x − x₀) on the linearisation.

    `system` is the nonlinear closed loop, whose fixed point is x₀. Its gain stays the same when its parameters change.
    """

    P: np.ndarray
    K: np.ndarray
    u_eq: np.ndarray
    system: System


def close_loop(
    system: System,
    controller: Any,
    *,
    sample_time: float | None = None,
    fixed_point: Any = None,
    name: str | None = None,
) -> System:
    """The system with its inputs set by a controller.

    Args:
        system: a system with inputs.
        controller: a torch module; a function `controller(x)` or `controller(x, p, t)` in numpy, torch or sympy; or an
            expression for each input, in order or as a dict by input. One input may be given as a scalar. It must not
            depend on time. The loop holds the controller as it is now, so close it again after further training.
        sample_time: the period of a digital controller, which reads the state at each multiple of it and holds its
            output until the next. Without it, the controller acts continuously.
        fixed_point: the equilibrium of the closed loop, if it is not the system's fixed point.
        name: the closed loop's name, if it is not the system's.
    """
    _require_inputs(system)
    laws, originals = _laws(system, controller)
    used, names = symbols_in(laws), [symbol.name for symbol in (*system.states, *system.parameters)]
    for unknown in sorted({symbol.name for symbol in used} - set(names)):
        hint = "It must not depend on time." if unknown == "t" else suggestion(unknown, names)
        raise LyapunovError(f"controller mentions {unknown}: neither a state nor a parameter. {hint}")
    plant = system if fixed_point is None else system.with_fixed_point(fixed_point)
    return plant.closed(lower_by_name(laws, system.states, system.parameters), originals, used, name, sample_time)


def lqr(system: System, *, Q: Any = None, R: Any = None, u_eq: Any = None, fixed_point: Any = None) -> LQR:
    """The regulator that minimises ∫ ΔxᵀQΔx + ΔuᵀRΔu dt on the linearisation at an equilibrium, or that sum for a map.

    Args:
        system: a system with inputs. Parameters with a range take its middle.
        Q: the weight of the states: a positive semidefinite matrix, its diagonal, or a number. The default is I.
        R: likewise for the inputs, but positive definite.
        u_eq: the inputs that hold the system at the fixed point. The default is 0.
        fixed_point: the state to hold, if it is not the system's fixed point.

    Raises:
        EquilibriumError: if u_eq does not hold the fixed point, or no linear feedback stabilises it.
    """
    _require_inputs(system)
    system = system if fixed_point is None else system.with_fixed_point(fixed_point)
    inputs = len(system.inputs)
    Q, R = as_weight(Q, "Q", system.dim, definite=False), as_weight(R, "R", inputs, definite=True)
    x0, u_eq = system.fixed_point, as_vector(np.zeros(inputs) if u_eq is None else u_eq, "u_eq", inputs)
    where = f"fixed_point = {show(x0)} with u_eq = {show(u_eq)}"
    rate, (A, B) = system.motion(x0, u_eq), system.jacobians(x0, u_eq)
    if not (np.isfinite(A).all() and np.isfinite(B).all()):
        raise EquilibriumError(f"The dynamics have no finite derivative at {where}, so there is no linearisation.")
    if not (np.abs(rate) <= TYPING_ERROR * (np.abs(A) @ np.abs(x0) + np.abs(B) @ np.abs(u_eq)) + 1e-12).all():
        raise EquilibriumError(
            f"{where} is no equilibrium: f there is {show(system(x0, u_eq))}. Pass the inputs that hold it as u_eq, or "
            "another fixed_point."
        )
    try:
        P = (scipy.linalg.solve_discrete_are if system.dt else scipy.linalg.solve_continuous_are)(A, B, Q, R)
        K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A) if system.dt else np.linalg.solve(R, B.T @ P)
        poles = np.linalg.eigvals(A - B @ K)
    except (np.linalg.LinAlgError, ValueError):
        raise _why_no_regulator(system, A, B, where) from None
    if _growth(system, poles).max() >= -1e-12 * np.abs(poles).max():
        raise _why_no_regulator(system, A, B, where)
    return LQR(P, K, u_eq, system.closed(u_eq - linear(K, variable(0, system.dim) - x0)))


def as_weight(weight: Any, name: str, size: int, *, definite: bool) -> np.ndarray:
    """A symmetric positive (semi)definite matrix, from itself, its diagonal, a multiple of I, or None for I."""
    try:
        matrix = np.array(1 if weight is None else weight, dtype=float)
    except (TypeError, ValueError):
        raise LyapunovError(f"{name} must be a matrix of numbers, not {weight!r}.") from None
    if matrix.shape in ((), (size,)):
        matrix = np.diag(np.broadcast_to(matrix, size))
    if matrix.shape != (size, size):
        raise LyapunovError(f"{name} must have the shape ({size}, {size}) or ({size},), not {matrix.shape}.")
    if not np.isfinite(matrix).all() or np.abs(matrix - matrix.T).max() > 1e-10 * np.abs(matrix).max():
        raise LyapunovError(f"{name} must be finite and symmetric.")
    matrix = (matrix + matrix.T) / 2
    least = np.linalg.eigvalsh(matrix)[0]
    if least <= 0 if definite else least < -1e-12 * np.abs(matrix).max():
        kind = "definite" if definite else "semidefinite"
        raise LyapunovError(f"{name} must be positive {kind}, but it has the eigenvalue {least:.6g}.")
    return matrix


def _require_inputs(system: System) -> None:
    require_type("system", system, System)
    if not system.inputs:
        raise LyapunovError("system has no inputs for a controller to set: it is undriven, or its loop is closed.")


def _laws(system: System, controller: Any) -> tuple[list[sp.Expr], tuple[Original, ...]]:
    """An expression for each input, in order, and the function that they were traced from."""
    names = [symbol.name for symbol in system.inputs]

    def wrong_count(count: int) -> str:
        hint = "" if callable(controller) else " A gain K is given as lambda x: -K @ x."
        return f"controller must give one value for each of {', '.join(names)}, but gives {count}.{hint}"

    if callable(controller) and not isinstance(controller, sp.Expr):
        reading = read_state_function("controller", controller, system, len(names), wrong_count)
        return reading.require_formulas(), reading.originals
    if isinstance(controller, Mapping):
        by_position = dict(zip(positions(list(controller), names, "controller"), controller.values(), strict=True))
        controller = [by_position[i] for i in sorted(by_position)]
    try:
        laws = as_expressions(controller)
    except LyapunovError as error:
        raise LyapunovError(f"controller must be a function of (x, p, t), or expressions. {error}") from None
    if len(laws) != len(names):
        raise LyapunovError(wrong_count(len(laws)))
    return laws, ()


def _growth(system: System, poles: np.ndarray) -> np.ndarray:
    return np.abs(poles) - 1 if system.dt else poles.real


def _why_no_regulator(system: System, A: np.ndarray, B: np.ndarray, where: str) -> LyapunovError:
    for pole in np.linalg.eigvals(A):  # Hautus's test
        pencil = np.c_[A - pole * np.eye(len(A)), B]
        lasting = _growth(system, pole) >= -1e-7 * np.abs(A).max()
        if lasting and np.linalg.matrix_rank(pencil, 1e-7 * np.abs(pencil).max()) < len(A):
            return EquilibriumError(
                f"The linearisation at {where} is not stabilisable: the inputs cannot move its eigenvalue "
                f"{np.real_if_close(pole) + 0:.6g}. If an input is clipped there, choose a u_eq inside its range."
            )
    return LyapunovError(
        "The Riccati equation has no stabilising solution for this Q: it must weigh every undamped mode. "
        "Use a positive definite Q."
    )

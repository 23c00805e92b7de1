"""The quadratic Lyapunov function of the linearisation: the baseline that a network has to beat."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from ..candidate import StateFunction, quadratic_form
from ..errors import LyapunovError, require_count
from ..frontends.tracing import trace
from ..graph.arrays import as_vector
from ..julia.dynamics import as_system, known_sizes
from ..sets.domains import Box
from ..systems.control import TYPING_ERROR, as_weight, lqr
from ..systems.equilibrium import refined
from ..systems.stability import motion_jacobian, stable_linearisation
from ..systems.system import System


class QuadraticFunction(StateFunction):
    """V = (x − x₀)ᵀ·P·(x − x₀). With a regulator, `K` is its gain and `system` is the nonlinear closed loop."""

    def __init__(self, P: np.ndarray, system: System, K: np.ndarray | None = None) -> None:
        self.P, self.K = P, K
        super().__init__(quadratic_form(P, system), system)

    def __repr__(self) -> str:
        return f"QuadraticFunction of {', '.join(self.system.state_names)} with P =\n{self.P}"


def get_quadratic_lyapunov_function(
    dynamics: Any,
    *,
    fixed_point: Any = None,
    u_eq: Any = None,
    p: Any = None,
    Q: Any = None,
    R: Any = None,
    x_dim: int = 0,
    u_dim: int = 0,
) -> tuple[QuadraticFunction, Callable[[Any], Any]]:
    """V = (x − x₀)ᵀ·P·(x − x₀), and its derivative along the full nonlinear dynamics.

    Without inputs, P solves AᵀP + PA + Q = 0 for the Jacobian A at the fixed point. With inputs it solves the Riccati
    equation, and u = u_eq − K·(x − x₀) closes the loop. V holds `P`, `K` and `system`, and `certify` takes it.
    In discrete time the equations are the discrete ones, AᵀPA − P + Q = 0 for one step, and V̇ is V(x⁺) − V(x).

    Args:
        dynamics: of any kind that `NeuralLyapunovPDESystem` takes. A plain function has inputs if `u_dim`, `u_eq` or
            `R` is given. A wrapper's `jac` and `controljac` must agree with the exact derivatives, which are used.
        fixed_point, u_eq: the equilibrium. The defaults are a `System`'s own fixed point, or else 0, and 0.
        p: the values of the parameters.
        Q, R: the weights of states and inputs, as matrices, diagonals or numbers. The defaults are I.
        x_dim, u_dim: the numbers of states and of inputs, where no other argument tells them.
    """
    states, inputs = known_sizes(dynamics)
    x_size, u_size = require_count("x_dim", x_dim, least=0), require_count("u_dim", u_dim, least=0)
    dim = _agreed(
        "states", dynamics=states, fixed_point=_length(fixed_point, "fixed_point"), Q=_rows(Q), x_dim=x_size or None
    )
    if inputs is None and not (u_size or u_eq is not None or R is not None or getattr(dynamics, "driven", False)):
        inputs = 0
    inputs = _agreed("inputs", dynamics=inputs, u_eq=_length(u_eq, "u_eq"), R=_rows(R), u_dim=u_size or None)
    if R is not None and not inputs:
        raise LyapunovError("R weighs inputs, but dynamics has none.")
    system = as_system(
        dynamics, dim, inputs, fixed_point=fixed_point, p=p, cause="u_dim, u_eq and R ask for {} regulator"
    )
    if inputs:
        regulator = lqr(system, Q=Q, R=R, u_eq=u_eq)
        _check_jacobians(dynamics, system, regulator.u_eq)
        V = QuadraticFunction(regulator.P, regulator.system, regulator.K)
    else:
        reach = np.maximum(np.abs(system.fixed_point), 1)
        system = refined(system, Box(system.fixed_point - reach, system.fixed_point + reach), TYPING_ERROR)
        A = stable_linearisation(system)
        _check_jacobians(dynamics, system)
        weight = as_weight(Q, "Q", dim, definite=False)
        if system.discrete:
            P = scipy.linalg.solve_discrete_lyapunov(np.eye(dim) + motion_jacobian(system).T, weight)
        else:
            P = scipy.linalg.solve_continuous_lyapunov(A.T, -weight)
        V = QuadraticFunction((P + P.T) / 2, system)
    if np.linalg.eigvalsh(V.P)[0] <= 0:
        raise LyapunovError("Q leaves a mode unweighted, so that V is not positive. Use a positive definite Q.")
    return V, V.derivative


def _length(vector: Any, name: str) -> int | None:
    return None if vector is None else len(as_vector(vector, name))


def _rows(weight: Any) -> int | None:
    shape = np.shape(np.array(weight, dtype=object))
    return shape[0] if shape else None


def _agreed(what: str, **sizes: int | None) -> int:
    """The one size that the arguments which tell a size all tell."""
    told = {name: size for name, size in sizes.items() if size is not None}
    if not told:
        raise LyapunovError(f"The number of {what} is not known. Give one of {', '.join(list(sizes)[1:])}.")
    if len(set(told.values())) > 1:
        listed = ", ".join(f"{size} by {name}" for name, size in told.items())
        raise LyapunovError(f"The arguments disagree on the number of {what}: {listed}.")
    return next(iter(told.values()))


def _check_jacobians(dynamics: Any, system: System, *u_eq: np.ndarray) -> None:
    arguments = system.fixed_point, *u_eq, system.nominal, 0.0
    for name, exact in zip(("jac", "controljac"), system.jacobians(system.fixed_point, *u_eq), strict=True):
        if (function := getattr(dynamics, name, None)) is not None:
            given = np.array(trace(name, lambda *a, f=function: np.ravel(f(*a)), *arguments), dtype=float)
            if given.size != exact.size or np.abs(given - exact.ravel()).max() > 1e-6 * np.abs(exact).max():
                raise LyapunovError(
                    f"{name} gives {given.tolist()} at the fixed point, but the derivative of f is {exact.tolist()}."
                )

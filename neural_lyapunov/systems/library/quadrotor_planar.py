"""The quadrotor in a vertical plane."""

from typing import Any

import sympy as sp

from ..system import System
from .common import ModelKind, parameter_values, relu, require_positive

QUADROTOR_PLANAR = ModelKind("QuadrotorPlanar", ("x", "y", "θ", "x_t", "y_t", "θ_t"))


def QuadrotorPlanar(*, name: str = "Planar quadrotor", defaults: Any = None) -> System:
    """A rigid bar with a rotor at each end, level at θ = 0.

    The states are (x, y, θ, x_t, y_t, θ_t). The inputs (u1, u2) are the thrusts of the right and the left rotor; a
    negative one counts as 0. It hovers at u1 = u2 = m·g/2.

    Args:
        name: a title for plots.
        defaults: the values of (m, I_quad, g, r), in order or by name: mass, inertia, gravity, and the distance from
            the centre to a rotor. NeuralLyapunov.jl sets no defaults; ours are the g = 9.81 of its documentation, and
            the m = 1, I_quad = 1/12 and r = 1 of its tests.
    """
    values = parameter_values({"m": 1.0, "I_quad": 1 / 12, "g": 9.81, "r": 1.0}, defaults)
    x, y, theta, vx, vy, omega = sp.symbols(QUADROTOR_PLANAR.state_names)
    m, inertia, g, r = sp.symbols(list(values))
    inputs = sp.symbols("u1 u2")
    right, left = map(relu, inputs)
    dynamics = {
        x: vx,
        y: vy,
        theta: omega,
        vx: -sp.sin(theta) * (right + left) / m,
        vy: sp.cos(theta) * (right + left) / m - g,
        omega: r * (right - left) / inertia,
    }
    return require_positive(System(dynamics, values, inputs=inputs, name=name), "m", "I_quad")


def control_quadrotor_planar(
    model: System, controller: Any, *, fixed_point: Any = None, name: str | None = None
) -> System:
    """The planar quadrotor under the two thrusts `controller(x, p, t)`. See `close_loop`."""
    return QUADROTOR_PLANAR.control(model, controller, fixed_point, name)


def get_quadrotor_planar_state_symbols(model: System) -> list[sp.Symbol]:
    """x, y and θ, then their rates."""
    return QUADROTOR_PLANAR.states(model)


def get_quadrotor_planar_param_symbols(model: System) -> list[sp.Symbol]:
    """m, I_quad, g and r."""
    return QUADROTOR_PLANAR.parameters(model)


def get_quadrotor_planar_input_symbols(model: System) -> list[sp.Symbol]:
    """The thrusts u1 and u2; none once the loop is closed."""
    return QUADROTOR_PLANAR.inputs(model)

"""The double pendulum, with a motor at both joints, at one, or at none."""

from typing import Any

import sympy as sp

from ...errors import LyapunovError, suggestion
from ..system import System
from .common import ModelKind, parameter_values, require_positive

DOUBLE_PENDULUM = ModelKind("DoublePendulum", ("θ1", "θ2", "θ1_t", "θ2_t"))

# The input at the shoulder and at the elbow.
_MOTORS = {"fully_actuated": ("τ1", "τ2"), "acrobot": (None, "τ"), "pendubot": ("τ", None), "undriven": (None, None)}
_RODS = {"I1": 1 / 3, "I2": 1 / 3, "l1": 1.0, "l2": 1.0, "lc1": 0.5, "lc2": 0.5, "m1": 1.0, "m2": 1.0}


def DoublePendulum(*, actuation: str = "fully_actuated", name: str = "Double pendulum", defaults: Any = None) -> System:
    """Two links in a vertical plane, with viscous friction at the joints.

    The states are (θ1, θ2, θ1_t, θ2_t): θ1 is measured from hanging down, and θ2 from the first link.

    Args:
        actuation: "fully_actuated" has the torques (τ1, τ2) as inputs, "acrobot" has τ at the elbow, "pendubot" has
            τ at the shoulder, and "undriven" has none.
        name: a title for plots.
        defaults: the values of (I1, I2, l1, l2, lc1, lc2, m1, m2, g, b1, b2), in order or by name: each link's
            inertia about its pivot, its length, the distance to its centre of mass and its mass; gravity; friction.
            As in NeuralLyapunov.jl, g = 9.81 and b1 = b2 = 0. It has no defaults for the rest; ours are the uniform
            rods of its tests, of mass 1 and length 1.
    """
    if not isinstance(actuation, str) or actuation not in _MOTORS:
        raise LyapunovError(f"actuation cannot be {actuation!r}. {suggestion(str(actuation), _MOTORS)}")
    values = parameter_values({**_RODS, "g": 9.81, "b1": 0.0, "b2": 0.0}, defaults)
    theta1, theta2, omega1, omega2 = sp.symbols(DOUBLE_PENDULUM.state_names)
    I1, I2, l1, _, lc1, lc2, m1, m2, g, b1, b2 = sp.symbols(list(values))
    shoulder, elbow = (sp.Symbol(motor) if motor else 0 for motor in _MOTORS[actuation])

    coupling = m2 * l1 * lc2
    m11, m12, m22 = I1 + I2 + m2 * l1**2 + 2 * coupling * sp.cos(theta2), I2 + coupling * sp.cos(theta2), I2
    swing, outer_weight = coupling * sp.sin(theta2), m2 * g * lc2 * sp.sin(theta1 + theta2)
    inner_weight = (m1 * lc1 + m2 * l1) * g * sp.sin(theta1)
    torque1 = swing * omega2 * (2 * omega1 + omega2) - inner_weight - outer_weight - b1 * omega1 + shoulder
    torque2 = -swing * omega1**2 - outer_weight - b2 * omega2 + elbow
    determinant = I2 * (I1 + m2 * l1**2) - (coupling * sp.cos(theta2)) ** 2  # m11·m22 − m12², without cancellation
    dynamics = {
        theta1: omega1,
        theta2: omega2,
        omega1: (m22 * torque1 - m12 * torque2) / determinant,
        omega2: (m11 * torque2 - m12 * torque1) / determinant,
    }
    inputs = [motor for motor in _MOTORS[actuation] if motor]
    system = require_positive(System(dynamics, values, inputs=inputs, name=name), "I2")
    if determinant.xreplace({theta2: 0, **dict(zip(system.parameters, system.nominal, strict=True))}) <= 0:
        raise LyapunovError("defaults: the mass matrix is not positive definite. I1 and I2 are about the pivots.")
    return system


def Acrobot(*, name: str = "Acrobot", defaults: Any = None) -> System:
    """The `DoublePendulum` with a motor at the elbow alone."""
    return DoublePendulum(actuation="acrobot", name=name, defaults=defaults)


def Pendubot(*, name: str = "Pendubot", defaults: Any = None) -> System:
    """The `DoublePendulum` with a motor at the shoulder alone."""
    return DoublePendulum(actuation="pendubot", name=name, defaults=defaults)


def control_double_pendulum(
    model: System, controller: Any, *, fixed_point: Any = None, name: str | None = None
) -> System:
    """A driven double pendulum under the torque, or the two torques, `controller(x, p, t)`. See `close_loop`."""
    return DOUBLE_PENDULUM.control(model, controller, fixed_point, name)


def get_double_pendulum_state_symbols(model: System) -> list[sp.Symbol]:
    """The two angles, then their rates."""
    return DOUBLE_PENDULUM.states(model)


def get_double_pendulum_param_symbols(model: System) -> list[sp.Symbol]:
    """I1, I2, l1, l2, lc1, lc2, m1, m2, g, b1 and b2."""
    return DOUBLE_PENDULUM.parameters(model)

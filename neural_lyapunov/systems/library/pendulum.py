"""Single pendulums: one that hangs and may be driven, and one held upright by its own regulator."""

from typing import Any

import sympy as sp

from ..system import System
from .common import ModelKind, parameter_values, require_positive

PENDULUM = ModelKind("Pendulum", ("θ", "θ_t"))


def Pendulum(*, driven: bool = True, name: str = "Pendulum", defaults: Any = None) -> System:
    """The damped pendulum θ̈ + 2ζ·ω_0·θ̇ + ω_0²·sin θ = τ, which hangs down at θ = 0.

    The states are (θ, θ_t). The input τ is the torque over the moment of inertia.

    Args:
        driven: whether there is an input.
        name: a title for plots.
        defaults: the values of (ζ, ω_0), in order or by name. NeuralLyapunov.jl has no defaults; ours are the
            (0.5, 1) of its tests.
    """
    values = parameter_values({"ζ": 0.5, "ω_0": 1.0}, defaults)
    theta, omega = sp.symbols(PENDULUM.state_names)
    zeta, omega_0 = sp.symbols(list(values))
    inputs = [sp.Symbol("τ")] if driven else []
    dynamics = {theta: omega, omega: sum(inputs) - 2 * zeta * omega_0 * omega - omega_0**2 * sp.sin(theta)}
    return System(dynamics, values, inputs=inputs, name=name)


def control_pendulum(model: System, controller: Any, *, fixed_point: Any = None, name: str | None = None) -> System:
    """The driven pendulum under the torque `controller(x, p, t)`. See `close_loop`."""
    return PENDULUM.control(model, controller, fixed_point, name)


def get_pendulum_state_symbols(model: System) -> list[sp.Symbol]:
    """The angle and its rate."""
    return PENDULUM.states(model)


def get_pendulum_param_symbols(model: System) -> list[sp.Symbol]:
    """The damping ratio ζ and the natural frequency ω_0."""
    return PENDULUM.parameters(model)


def InvertedPendulum(*, name: str = "Inverted pendulum under LQR", defaults: Any = None) -> System:
    """The pendulum m·l²·θ̈ = m·g·l·sin θ − b·θ̇ + u, upright at θ = 0, under the LQR for Q = I and R = 1.

    The states are (theta, omega). The gain is a formula in the parameters, so every pendulum has its own.

    Args:
        name: a title for plots.
        defaults: the values of (l, m, g, b), in order or by name. They default to (0.5, 0.15, 9.81, 0.1).
    """
    values = parameter_values({"l": 0.5, "m": 0.15, "g": 9.81, "b": 0.1}, defaults)
    theta, omega = sp.symbols("theta omega")
    l, m, g, b = sp.symbols(list(values))
    k1 = m * g * l + sp.sqrt((m * g * l) ** 2 + 1)
    k2 = -b + sp.sqrt(b**2 + 1 + 2 * m * l**2 * k1)
    torque = m * g * l * sp.sin(theta) - b * omega - k1 * theta - k2 * omega
    return require_positive(System({theta: omega, omega: torque / (m * l**2)}, values, name=name), "l", "m")

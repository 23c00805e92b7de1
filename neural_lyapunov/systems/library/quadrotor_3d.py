"""The quadrotor in space, after Mellinger and Kumar (2011)."""

from typing import Any

import numpy as np
import sympy as sp

from ...errors import LyapunovError
from ..system import System
from .common import ModelKind, parameter_values, relu, require_positive

QUADROTOR_3D = ModelKind("Quadrotor3D", ("x", "y", "z", "φ", "θ", "ψ", "vx", "vy", "vz", "ωφ", "ωθ", "ωψ"))

_BODY = {"m": 1.0, "g": 9.81, "Ixx": 1 / 6, "Ixy": 0.0, "Ixz": 0.0, "Iyy": 1 / 6, "Iyz": 0.0, "Izz": 1 / 3}
_ROTORS = {"k_F": 1.0, "k_M": 1.0, "L": 1.0}
_INERTIA = np.array([[2, 3, 4], [3, 5, 6], [4, 6, 7]])  # where its entries stand among the parameters


def Quadrotor3D(*, speed_control: bool = False, name: str = "Quadrotor", defaults: Any = None) -> System:
    """A rigid body with rotors 1 to 4 on its +x, +y, −x and −y axes: a plus shape. No rotor can push downwards.

    The states are the position (x, y, z), the roll, pitch and yaw (φ, θ, ψ), the velocity (vx, vy, vz), and the
    angular velocity (ωφ, ωθ, ωψ) in the body's frame. The attitude is R = Rz(ψ)·Rx(φ)·Ry(θ), singular at φ = ±π/2.

    Args:
        speed_control: if false, the inputs are the thrust and the torques (T, τφ, τθ, τψ); they are shared out among
            the rotors as if k_F = k_M = L = 1, clipped there, and summed again. If true, the inputs are the squares
            of the rotors' speeds, ω1_squared to ω4_squared.
        name: a title for plots.
        defaults: the values of (m, g, Ixx, Ixy, Ixz, Iyy, Iyz, Izz), followed under speed control by (k_F, k_M, L):
            a rotor's thrust and torque over its squared speed, and its distance from the centre. In order, or by
            name. As in NeuralLyapunov.jl, g = 9.81. It has no defaults for the rest; ours are those of its tests:
            m = 1, the inertia diag(1/6, 1/6, 1/3), and k_F = k_M = L = 1.
    """
    values = parameter_values(_BODY | _ROTORS if speed_control else _BODY, defaults)
    states = sp.symbols(QUADROTOR_3D.state_names)
    parameters = sp.symbols(list(values))
    m, g = parameters[:2]
    k_F, k_M, L = parameters[len(_BODY) :] or (1, 1, 1)
    inputs = sp.symbols([f"ω{i}_squared" for i in range(1, 5)] if speed_control else ["T", "τφ", "τθ", "τψ"])
    s1, s2, s3, s4 = map(relu, inputs if speed_control else rotor_thrusts(*inputs))
    thrust = k_F * (s1 + s2 + s3 + s4)
    torque = np.array([k_F * L * (s2 - s4), k_F * L * (s3 - s1), k_M * (s1 - s2 + s3 - s4)])

    (cφ, cθ, cψ), (sφ, sθ, sψ) = map(sp.cos, states[3:6]), map(sp.sin, states[3:6])
    body_z = np.array([cψ * sθ + sψ * sφ * cθ, sψ * sθ - cψ * sφ * cθ, cφ * cθ])  # the third column of R
    omega = np.array(states[9:])
    yaw_rate = (cθ * omega[2] - sθ * omega[0]) / cφ
    angle_rates = [cθ * omega[0] + sθ * omega[2], omega[1] - sφ * yaw_rate, yaw_rate]

    inertia = np.array(parameters)[_INERTIA]
    adjugate = np.cross(inertia[[1, 2, 0]], inertia[[2, 0, 1]])
    spin_up = adjugate @ (torque - np.cross(omega, inertia @ omega)) / (inertia[0] @ adjugate[0])
    rates = [*states[6:9], *angle_rates, *(body_z * (thrust / m) - [0, 0, g]), *spin_up]
    system = System(dict(zip(states, rates, strict=True)), values, inputs=inputs, name=name)
    if np.linalg.eigvalsh(system.nominal[_INERTIA])[0] <= 0:
        raise LyapunovError("defaults: Ixx to Izz must make a positive definite inertia.")
    return require_positive(system, "m", "k_F", "k_M", "L")


def rotor_thrusts(thrust: Any, roll: Any, pitch: Any, yaw: Any) -> list[Any]:
    """The four thrusts, before clipping, that give a total thrust and three torques when k_F = k_M = L = 1."""
    return [
        (thrust - 2 * pitch + yaw) / 4,
        (thrust + 2 * roll - yaw) / 4,
        (thrust + 2 * pitch + yaw) / 4,
        (thrust - 2 * roll - yaw) / 4,
    ]


def control_quadrotor_3d(model: System, controller: Any, *, fixed_point: Any = None, name: str | None = None) -> System:
    """The quadrotor under the four inputs `controller(x, p, t)`. Under speed control, p has all 11 parameters."""
    return QUADROTOR_3D.control(model, controller, fixed_point, name)


def get_quadrotor_3d_state_symbols(model: System) -> list[sp.Symbol]:
    """The position, the three angles, the velocity and the angular velocity."""
    return QUADROTOR_3D.states(model)


def get_quadrotor_3d_param_symbols(model: System) -> list[sp.Symbol]:
    """m, g, Ixx, Ixy, Ixz, Iyy, Iyz and Izz, followed under speed control by k_F, k_M and L."""
    return QUADROTOR_3D.parameters(model)


def get_quadrotor_3d_input_symbols(model: System) -> list[sp.Symbol]:
    """The thrust and the three torques, or the four squared speeds; none once the loop is closed."""
    return QUADROTOR_3D.inputs(model)

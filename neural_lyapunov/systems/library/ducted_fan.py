"""The Caltech ducted fan."""

from typing import Any

import sympy as sp

from ..system import System
from .common import parameter_values, require_positive


def DuctedFan(*, name: str = "Caltech ducted fan in hover", defaults: Any = None) -> System:
    """A fan with vectored thrust in a vertical plane, which hovers at the origin with both inputs 0.

    The states are (x, y, theta, vx, vy, omega). The input u1 is the force across the fan's axis, and u2 the force
    along it, less the weight m·g. `lqr(DuctedFan()).system` is the closed loop.

    Args:
        name: a title for plots.
        defaults: the values of (m, J, r, g, d), in order or by name: mass, inertia, the lever of u1, effective
            gravity and drag. They default to (11.2, 0.0462, 0.15, 0.28, 0.1).
    """
    values = parameter_values({"m": 11.2, "J": 0.0462, "r": 0.15, "g": 0.28, "d": 0.1}, defaults)
    x, y, theta, vx, vy, omega, u1, u2 = sp.symbols("x y theta vx vy omega u1 u2")
    m, J, r, g, d = sp.symbols(list(values))
    sin, cos = sp.sin(theta), sp.cos(theta)
    dynamics = {
        x: vx,
        y: vy,
        theta: omega,
        vx: (-m * g * sin - d * vx + u1 * cos - u2 * sin) / m,
        vy: (m * g * (cos - 1) - d * vy + u1 * sin + u2 * cos) / m,
        omega: r * u1 / J,
    }
    return require_positive(System(dynamics, values, inputs=[u1, u2], name=name), "m", "J")

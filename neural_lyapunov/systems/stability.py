"""What the linearisation at the fixed point says of its stability, for flows, maps and held inputs alike."""

import numpy as np

from ..errors import EquilibriumError, show
from .hold import step_jacobian
from .system import System


class UndecidedError(EquilibriumError):
    """The linearisation is neither stable nor unstable."""


def motion_jacobian(
    system: System, point: np.ndarray | None = None, parameters: np.ndarray | None = None, period: float | None = None
) -> np.ndarray:
    """The Jacobian of f, or of x⁺ − x, at or next to an equilibrium. `period` stands in for that of a held input."""
    jacobian = system.jacobians(point, parameters=parameters)[0]
    if system.hold is None or not np.isfinite(jacobian).all():
        return jacobian - np.eye(system.dim) if system.dt else jacobian
    x, values = system.fixed_point if point is None else point, system.nominal if parameters is None else parameters
    return step_jacobian(system.hold.plant_jacobians(x, values), jacobian, period or system.period)


def as_flow(system: System, jacobian: np.ndarray) -> np.ndarray:
    """A matrix A such that the quadratics which decrease along ẋ = A·x are those that do under this linear motion.

    For a step that is Cayley's transform, so whatever chooses a quadratic for a flow serves a map too.
    """
    if not system.discrete or not np.isfinite(jacobian).all():
        return jacobian
    return np.linalg.pinv(np.eye(len(jacobian)) + jacobian / 2, rcond=0) @ jacobian


def _growth(system: System, jacobians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, and for each the rate at which its mode grows: in a step, half the change in its square."""
    values = np.linalg.eigvals(jacobians)
    return values + system.discrete, values.real + system.discrete * np.abs(values) ** 2 / 2


def stable_linearisation(system: System) -> np.ndarray:
    """The linearisation at the fixed point, `as_flow`. All of its modes must decay."""
    where = f"the fixed point {show(system.fixed_point)}"
    jacobian = np.nan_to_num(motion_jacobian(system), nan=1e100).clip(-1e100, 1e100)
    if not np.isfinite(system.jacobians()[0]).all():
        raise EquilibriumError(f"The dynamics have no finite derivative at {where}, so there is no linearisation.")
    eigenvalues, growth = _growth(system, jacobian)
    worst, fastest = eigenvalues[growth.argmax()], growth.max()
    # Rounding moves a repeated eigenvalue much further than a simple one, so its effect is measured.
    shaken = _growth(system, jacobian * (1 + 1e-14 * np.random.default_rng(0).normal(size=(4, *jacobian.shape))))[1]
    noise = max(1e-14 * np.abs(eigenvalues).max(), np.abs(shaken.max(1) - fastest).max())
    # At a multiple root the slope is zero, but for the rounding of the fixed point.
    near, far = (motion_jacobian(system, system.fixed_point * (1 + shift)) - jacobian for shift in (1e-13, 1e-12))
    if np.abs(far).max() > 3 * np.abs(near).max() > 3 * np.abs(jacobian).max():
        noise = max(noise, float(np.abs(near).max()))
    value = f"{worst.real if abs(worst.real) > noise else 0:.6g}" + (f" ± {abs(worst.imag):.6g}i" if worst.imag else "")
    if fastest >= -noise and (longest := _longest_period(system, noise)) is not None:
        raise EquilibriumError(
            f"The sample_time {system.period:g} is too long: from one sample to the next, the linearisation at {where} "
            f"has the eigenvalue {value}. The loop is stable there for periods below {longest:.4g}."
        )
    if fastest > noise:
        raise EquilibriumError(
            f"The system is unstable at {where}: its linearisation has the eigenvalue {value}"
            f"{', outside the unit circle' * system.discrete}. It has no region of attraction there."
        )
    if fastest >= -noise:
        line = "unit circle" if system.discrete else "imaginary axis"
        raise UndecidedError(f"The linearisation at {where} decides nothing: its eigenvalue {value} is on the {line}.")
    return as_flow(system, jacobian)


def _longest_period(system: System, noise: float) -> float | None:
    """The period at which a held loop first loses its stability. None if the hold is not what it is lost to."""
    if system.hold is None or np.linalg.eigvals(system.jacobians()[0]).real.max() >= -min(noise, 1e-12):
        return None

    def is_stable(period: float) -> bool:
        jacobian = motion_jacobian(system, period=period)
        return bool(np.abs(jacobian).max() < 1e100 and _growth(system, jacobian)[1].max() < 0)

    periods = system.period * np.geomspace(1e-9, 1, 300)
    first = next((i for i, period in enumerate(periods) if not is_stable(period)), len(periods) - 1)
    low, high = periods[max(first - 1, 0)], periods[first]
    for _ in range(30):
        low, high = (middle, high) if is_stable(middle := (low + high) / 2) else (low, middle)
    return float(high)


def decay_rate(system: System) -> float:
    """The slowest rate in the linearisation, for each unit of time or for each step; 1 if there is none."""
    rates = np.abs(_growth(system, np.nan_to_num(motion_jacobian(system), posinf=0, neginf=0).clip(-1e100, 1e100))[1])
    return float(rates[rates > 1e-12 * rates.max()].min()) if rates.any() else 1.0

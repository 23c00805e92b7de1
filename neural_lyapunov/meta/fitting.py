"""Which member of a family some samples came from, and how sure that is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy.special import stdtrit

from ..errors import LyapunovError, UnexplainedSamplesError, require_number
from ..symbolic.arrays import as_vector
from ..systems.domains import Domain
from ..systems.sampling import make_generator
from ..systems.system import System
from .family import Family
from .residuals import require_noise_like

DOUBT = 1e-3  # the chance, under Gaussian noise, that the ranges miss the true values
FARTHEST = 1e4  # a range that reaches this many of the family's scales from the estimate has no end
LENGTHS = 2.0 ** -np.arange(-1, 8)[:, None]  # of a Gauss-Newton step; all are tried at once


def _sizes(y: np.ndarray) -> np.ndarray:
    """Of each state's rate. One that is 0 in every sample takes the size of the others."""
    sizes = np.sqrt((y**2).mean(0))
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)


def _slopes(family: Family, x: np.ndarray, context: np.ndarray) -> np.ndarray:
    """∂f/∂context at the points, (N, n, k), by central differences."""
    step = 1e-4 * np.eye(len(context))
    above, below = np.split(family.rates(x, np.vstack([context + step, context - step])), 2)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.moveaxis(above - below, 0, -1) / 2e-4, posinf=0, neginf=0)


def _limits(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest contexts. A parameter whose mean is a whole scale from 0 keeps its sign.

    Samples cannot tell l from −l if f has only l², and nobody means the negative one.
    """
    zero = -family.mean / family.scale
    return np.where(zero <= -1, zero, -np.inf), np.where(zero >= 1, zero, np.inf)


def fit_context(family: Family, x: np.ndarray, y: np.ndarray, steps: int) -> np.ndarray:
    """The context that explains the samples best, after so many Gauss-Newton steps from the family's mean.

    Each state's errors count relative to the size of its rate. A combination of parameters that the
    samples do not determine stays near the mean.
    """
    weights = 1 / _sizes(y)
    context, (lower, upper) = np.zeros(len(family.names)), _limits(family)
    # The first step also looks around, so that it does not start down the wrong valley.
    others = np.random.default_rng(0).standard_normal((32, len(context)))
    for _ in range(steps):
        jacobian = (_slopes(family, x, context) * weights[:, None]).reshape(y.size, -1)
        errors = np.nan_to_num((y - family.rates(x, context[None])[0]) * weights, posinf=0, neginf=0).ravel()
        change = np.linalg.lstsq(jacobian, errors, rcond=1e-6)[0]
        trials = np.vstack([context, context + LENGTHS * change / max(1, np.linalg.norm(change) / 2), others])
        plausible = ((lower <= trials) & (trials <= upper)).all(1)
        with np.errstate(all="ignore"):
            costs = (((family.rates(x, trials) - y) * weights) ** 2).sum((1, 2))
        best = int(np.where(np.isfinite(costs) & plausible, costs, np.inf).argmin())
        if best == 0:
            break
        context, others = trials[best], others[:0]
    return context


@dataclass(frozen=True, eq=False, repr=False)
class ParameterFit:
    """The parameters that samples point to. A proof for `system` holds for every value in `ranges`.

    `held` names parameters whose effect on f, anywhere in the domain, is that of the others or none. They stay at
    their estimates, and the others' ranges are then those of a member with the same dynamics as the true one.
    """

    estimate: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    held: tuple[str, ...]
    noise: np.ndarray
    system: System

    def __repr__(self) -> str:
        lines = [f"{name} in [{low:.8g}, {high:.8g}]" for name, (low, high) in self.ranges.items()]
        lines += [f"{name} = {self.estimate[name]:.8g} (held: the others can stand in for it)" for name in self.held]
        return "\n    ".join(["Fitted parameters:", *lines]) + (
            "\nA region proved for these ranges holds for your system only if its dynamics are those of a member in "
            f"them. That is not proved: it is a {1 - DOUBT:.1%} confidence statement, for independent Gaussian noise "
            "on the rates."
        )


@dataclass(frozen=True, eq=False)
class _Misfit:
    """The samples' errors, in units of their noise, as a function of the context."""

    family: Family
    x: np.ndarray
    y: np.ndarray
    noise: np.ndarray

    def errors(self, context: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            errors = (self.family.rates(self.x, context[None])[0] - self.y) / self.noise
        return np.nan_to_num(errors, nan=1e30).clip(-1e30, 1e30).ravel()

    def slopes(self, context: np.ndarray) -> np.ndarray:
        return (_slopes(self.family, self.x, context) / self.noise[:, None]).reshape(self.y.size, -1)

    def least(self, start: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, float]:
        """The best context that differs from `start` only in the free entries, and its sum of squared errors."""
        lower, upper = _limits(self.family)
        start, axes = start.clip(lower, upper), np.eye(len(start))[free]
        if not len(free):
            return start, float((self.errors(start) ** 2).sum())
        held = start - start[free] @ axes
        found = scipy.optimize.least_squares(
            lambda part: self.errors(held + part @ axes),
            start[free],
            lambda part: self.slopes(held + part @ axes)[:, free],
            (lower[free], upper[free]),
            ftol=1e-6,
            xtol=1e-14,
            max_nfev=100,
        )
        return held + found.x @ axes, 2 * found.cost

    def end(self, best: np.ndarray, free: np.ndarray, axis: int, step: np.ndarray, height: float) -> float:
        """Where, along one axis, the least misfit over the other free entries has risen by height².

        That is at best + step if f is linear in the parameters.
        """
        base, others = (self.errors(best) ** 2).sum(), free[free != axis]
        limit = _limits(self.family)[int(step[axis] > 0)][axis]
        inside, outside, trial = best, None, best + step / max(1, np.abs(step).max())
        for _ in range(30):
            if abs(trial[axis] - best[axis]) > FARTHEST:
                break
            trial, cost = self.least(trial, others)
            rise = np.sqrt(max(cost - base, 0)) / height
            if 0.999 <= rise <= 1.1 or (rise < 1 and trial[axis] == limit):
                return trial[axis]
            inside, outside = (trial, outside) if rise < 1 else (inside, trial)
            if outside is None or (inside is best and rise < 8):
                trial = best + (trial - best) * 1.02 / max(rise, 0.3)
            else:
                trial = (inside + outside) / 2
        if outside is None:
            raise LyapunovError(
                f"The samples do not bound {self.family.names[axis]}. Take more of them, from all over the domain."
            )
        return outside[axis]


def _independent(family: Family, domain: Domain) -> np.ndarray:
    """As few parameters as have, together, all the effects on f that the family's have."""
    x, found = domain.sample(64 + 4 * len(family.names), make_generator(0)).numpy(), []
    # A slope can vanish at one member, as that of b² does at 0, so several are asked.
    for context in np.random.default_rng(0).uniform(-0.5, 0.5, (3, len(family.names))):
        sizes = _sizes(np.nan_to_num(family.rates(x, context[None])[0], posinf=0, neginf=0))
        slopes = (_slopes(family, x, context) / sizes[:, None]).reshape(x.size, -1)
        triangle, order = scipy.linalg.qr(slopes / (np.linalg.norm(slopes, axis=0) + 1e-4), mode="r", pivoting=True)
        found.append(np.sort(order[np.abs(triangle.diagonal()) > 1e-6]))
    return max(found, key=len)


def fit_parameters(family: Family, domain: Domain, x: np.ndarray, y: np.ndarray, noise: Any = None) -> ParameterFit:
    """Profile-likelihood ranges. `noise` is the standard deviation of each rate; without it, it is estimated."""
    count, k = len(x), len(family.names)
    if count < k + 5:
        raise LyapunovError(f"Fitting {k} parameters with their ranges takes at least {k + 5} samples, not {count}.")
    floor, known = 1e-7 * _sizes(y), noise is not None  # samples are often stored in float32
    if known:
        stated = [require_number("noise", value, least=0) for value in as_vector(noise, "noise")]
        if len(stated) not in (1, x.shape[1]):
            raise LyapunovError(f"noise must be one number, or one for each of the {x.shape[1]} states.")
    noise = np.maximum(stated, floor) if known else _sizes(y)
    context, free = fit_context(family, x, y, 20), _independent(family, domain)
    for remaining in reversed(range(1 if known else 3)):  # an estimated noise weights the next fit
        context = (misfit := _Misfit(family, x, y, noise)).least(context, free)[0]
        errors = y - family.rates(x, context[None])[0]
        for row in np.flatnonzero(~np.isfinite(errors).all(1)):
            raise UnexplainedSamplesError(f"No member of the family explains the samples: f is undefined at row {row}.")
        if remaining:
            noise = np.maximum(np.sqrt((errors**2).sum(0) / (count - k)), floor)
    require_noise_like(family, context, x, errors, floor, noise if known else None)

    slopes, ranges = misfit.slopes(context)[:, free], {}
    ridge = np.eye(len(free)) / FARTHEST
    inverse = np.linalg.pinv(np.vstack([slopes, ridge]), rcond=1e-15)
    spread, influence = inverse @ inverse.T, inverse[:, : y.size]
    left_out = misfit.errors(context) / np.maximum(1 - (slopes * influence.T).sum(1), 0.1)
    for i, axis in enumerate(free):
        # Each sample's own error counts where that gives more, as when the noise is uneven or the states are rounded.
        weights, quantile = influence[i] ** 2, 1 - DOUBT / 2 / len(free)
        effective = np.clip(weights.sum() ** 2 / (weights @ weights + 1e-300), 5, count - k)
        uneven = stdtrit(effective, quantile) * np.sqrt(weights @ left_out**2 / spread[i, i])
        height, step = max(stdtrit(count - k, quantile), uneven), np.zeros(k)
        step[free] = height * spread[i] / np.sqrt(spread[i, i])
        ends = np.array([misfit.end(context, free, axis, sign * step, height) for sign in (-1, 1)])
        low, high = (family.mean[axis] + family.scale[axis] * ends).tolist()
        ranges[family.names[axis]] = low, high
    estimate = family.values(context)
    held = tuple(name for name in family.names if name not in ranges)
    return ParameterFit(estimate, ranges, held, noise, family.system.with_parameters({**estimate, **ranges}))

"""Least squares over a family's contexts, from many starts at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..errors import LyapunovError
from ..systems.simulation import simulate
from .family import Family
from .observations import Samples

REACH = 6.0  # how far the search for values goes, in the family's scales from its mean
FARTHEST = 1e4  # a range that reaches this many of the family's scales from the estimate has no end
UNDEFINED = 1e30  # the error at a sample where f has no value
DAMPINGS = np.append(0, 4.0 ** np.arange(-15, 4))  # as parts of the largest singular value
LENGTHS = 2.0 ** -np.arange(-1, 8)[:, None]  # of a Gauss-Newton step; all are tried at once
SIMULATION_ERROR = 0.03  # the most that all the errors of integration may amount to, in units of the noise
MOST_NUMBERS = 2**22  # in the slopes of one batch of descents


class Linearised(NamedTuple):
    """M points with E errors each. The `slopes` are what is left once the q nuisance entries follow the context."""

    errors: np.ndarray  # (M, E)
    slopes: np.ndarray  # (M, E, k)
    settle: np.ndarray  # (M, q): the best change of the nuisance entries, if the context stays
    follow: np.ndarray  # (M, q, k): their further change, for a change of the context
    gain: np.ndarray  # (M,): the fall in cost that `settle` promises
    leverage: np.ndarray  # (M, E): the part of each error that the nuisance entries absorb


@dataclass(frozen=True, eq=False)
class Misfit(ABC):
    """The errors of members against what was measured, y, at the states x, in units of the noise.

    A *point* is a context, followed by any nuisance entries: unknowns that are fitted but get no range.
    `y` has the shape (N, n), or (M, N, n) to give each of M points targets of its own. `noise` broadcasts against it.
    With a `prior`, descents add the squares of prior·context to the cost.
    """

    family: Family
    x: np.ndarray
    y: np.ndarray
    noise: np.ndarray
    prior: float = field(default=0.0, kw_only=True)

    subject: ClassVar[str]  # what messages call the data
    serial: ClassVar[bool] = False  # whether the rows follow each other in time
    margin: ClassVar[float] = 1.0  # a parameter is bounded if its profile rises to this multiple of the critical value
    farthest: ClassVar[float] = FARTHEST  # and does so within this many of the family's scales

    @abstractmethod
    def column(self, state: str) -> str:
        """What messages call the measurements of a state."""

    @property
    def k(self) -> int:
        return len(self.family.names)

    @property
    def runs(self) -> int:
        """How many rows the nuisance entries use up."""
        return 0

    @property
    @abstractmethod
    def floor(self) -> np.ndarray:
        """The least noise that each column of y can have."""

    @property
    def rounding(self) -> np.ndarray:
        """Errors of this size may be rounding, whatever their form."""
        return 10 * self.floor

    def points(self, contexts: np.ndarray) -> np.ndarray:
        return contexts

    @abstractmethod
    def predicted(self, points: np.ndarray) -> np.ndarray:
        """What y would be without noise, (M, N, n)."""

    @abstractmethod
    def _errors(self, predicted: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def linearised(self, points: np.ndarray) -> Linearised: ...

    @abstractmethod
    def guess(self, steps: int) -> np.ndarray:
        """One good point, quickly. A combination of parameters that y does not determine stays near the mean."""

    @abstractmethod
    def minima(self) -> np.ndarray:
        """Points in all the valleys that may hold the best one."""

    @abstractmethod
    def noise_shapes(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Columns on which a fault of the model would depend, and the variances (kinds, N, n) that noise may follow."""

    def fitted(self, point: np.ndarray) -> np.ndarray:
        """The degrees of freedom that the fit takes from each column of y."""
        return np.full(self.x.shape[1], self.k)

    def variances(self, point: np.ndarray, influence: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Further estimates of the entries' variances, with their degrees of freedom. `influence` is (k, N, n)."""
        return []

    def trusted(self, point: np.ndarray) -> Self:
        """The misfit, once its errors about that point are known to be computed well enough."""
        return self

    def _negligible(self, costs: np.ndarray) -> np.ndarray:
        return 1e-6 * costs + 1e-10

    def _rows(self, rows: np.ndarray) -> Self:
        if self.y.ndim == 2:
            return self
        return replace(self, y=self.y[rows], noise=self.noise[rows] if self.noise.ndim == 3 else self.noise)

    def errors(self, points: np.ndarray) -> np.ndarray:
        """Of shape (M, N·n). They are ∞ only if they could not be computed, which rules nothing out."""
        return self._errors(self.predicted(points))

    def costs(self, points: np.ndarray) -> np.ndarray:
        """The sum of squared errors, for points of any batch shape and targets that all share."""
        flat = points.reshape(-1, points.shape[-1])
        parts = np.array_split(flat, 1 + len(flat) * self.x.size // MOST_NUMBERS)
        costs = [(self.errors(part) ** 2).sum(1) for part in parts if len(part)]
        return np.concatenate([[], *costs]).reshape(points.shape[:-1])

    def reweighted(self, points: np.ndarray) -> Self:
        """The misfit in units of the noise that the likeliest of the points leaves."""
        squares = (self.errors(points).reshape(-1, *self.x.shape) ** 2).sum(1) * self.noise**2
        best = np.log(np.maximum(squares, len(self.x) * self.floor**2)).sum(1).argmin()
        noise = np.maximum(np.sqrt(squares[best] / (len(self.x) - self.fitted(points[best]))), self.floor)
        return replace(self, noise=noise) if np.isfinite(noise).all() else self

    def least(
        self, starts: np.ndarray, free: np.ndarray | bool = True, steps: int = 100
    ) -> tuple[np.ndarray, np.ndarray]:
        """The local minimum that each start descends to, and its cost. Of a context, only the `free` entries change."""
        points, costs, free = starts.copy(), np.zeros(len(starts)), np.broadcast_to(free, (len(starts), self.k))
        size = max(1, MOST_NUMBERS // (self.x.size * (self.k + self.x.shape[1] * bool(self.runs))))
        for rows in np.split(np.arange(len(starts)), range(size, len(starts), size)):
            points[rows], costs[rows] = self._rows(rows)._descend(points[rows], free[rows], steps)
        return points, costs

    def _with_prior(self, points: np.ndarray) -> Linearised:
        local = self.linearised(points)
        if not self.prior:
            return local
        slopes = np.concatenate([local.slopes, np.tile(self.prior * np.eye(self.k), (len(points), 1, 1))], axis=1)
        return local._replace(errors=np.hstack([local.errors, self.prior * points[:, : self.k]]), slopes=slopes)

    def _descend(self, points: np.ndarray, free: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Levenberg-Marquardt steps, with a trust radius for each point."""
        local, radius = self._with_prior(points), np.full(len(points), 2.0)
        costs = (local.errors**2).sum(1)
        rows = np.flatnonzero(np.isfinite(costs))
        for _ in range(steps):
            if not len(rows):
                break
            step, promised = _step(local.slopes[rows] * free[rows, None], local.errors[rows], radius[rows])
            step, settle = step * free[rows], np.abs(local.settle[rows]).max(1, initial=0)
            share = np.minimum(1, radius[rows] / (settle + 1e-300))
            nuisance = share[:, None] * local.settle[rows] + (local.follow[rows] @ step[..., None])[..., 0]
            promised += share * (2 - share) * local.gain[rows]
            length = np.maximum(np.linalg.norm(step, axis=1), share * settle)
            worth = promised > self._negligible(costs[rows])
            trial = (points[rows] + np.hstack([step, nuisance]))[worth]
            rows, promised, length = rows[worth], promised[worth], length[worth]
            if not len(rows):
                break
            found = self._rows(rows)._with_prior(trial)
            gain = costs[rows] - (cost := (found.errors**2).sum(1))
            for kept, new in zip((points, costs, *local), (trial, cost, *found), strict=True):
                kept[rows[gain > 0]] = new[gain > 0]
            radius[rows] = np.where(gain > promised / 4, np.maximum(radius[rows], 2 * length), length / 4)
        return points, costs


class RateMisfit(Misfit):
    """The errors of the motion at the states x, against the rates y. A rate that is NaN asks for it to be undefined."""

    subject = "samples"

    @staticmethod
    def of(family: Family, samples: Samples) -> RateMisfit:
        """Each state's errors count relative to the size of its rate."""
        return RateMisfit(family, samples.x, samples.y, sizes(samples.y))

    def column(self, state: str) -> str:
        return f"the next {state}" if self.family.system.discrete else f"d{state}/dt"

    def _measured(self, x: np.ndarray, motion: np.ndarray) -> np.ndarray:
        return x + motion if self.family.system.discrete else motion

    @property
    def floor(self) -> np.ndarray:
        return 1e-7 * sizes(self._measured(self.x, self.y))  # samples are often stored in float32

    def trusted(self, point: np.ndarray) -> Self:
        """Under a held input the motion is a numerical solution, whose error must be far below the noise."""
        if (system := self.family.system).hold is None:
            return self
        accuracy = {"rtol": 1e-12, "atol": 1e-5 * self.floor, "max_steps": 4000}
        run = simulate(system, self.x, system.period, parameters=self.family.parameters(point), **accuracy)
        errors = (run.final - self.x - self.predicted(point[None])[0]) / self.noise
        if not ((run.status == "finished").all() and np.linalg.norm(errors) < SIMULATION_ERROR):
            raise LyapunovError(
                f"A period of the held input cannot be integrated as exactly as the samples are measured, at "
                f"{self.family.describe(point)}. State a larger noise, or leave out samples in which f jumps."
            )
        return self

    def predicted(self, points: np.ndarray) -> np.ndarray:
        return self.family.rates(self.x, points)

    def _errors(self, predicted: np.ndarray) -> np.ndarray:
        errors = ((predicted - self.y) / self.noise).clip(-UNDEFINED, UNDEFINED)
        if (undefined := np.isnan(errors)).any():
            errors[undefined] = np.where(np.isnan(self.y) & ~np.isfinite(predicted), 0, UNDEFINED)[undefined]
        return errors.reshape(len(predicted), self.x.size)

    def slopes(self, contexts: np.ndarray) -> np.ndarray:
        """The errors' derivatives, (M, N·n, k), by central differences. They are 0 where f is undefined."""
        (count, k), step = contexts.shape, 1e-4 * np.eye(contexts.shape[1])[:, None]
        around = np.concatenate([contexts + step, contexts - step]).reshape(-1, k)
        above, below = self.predicted(around).reshape(2, k, count, *self.x.shape)
        slopes = (above - below) / (2e-4 * self.noise)
        return np.moveaxis(np.where(np.abs(slopes) < UNDEFINED, slopes, 0).reshape(k, count, -1), 0, -1)

    def linearised(self, points: np.ndarray) -> Linearised:
        errors, none = self.errors(points), np.zeros((len(points), 0, self.k))
        return Linearised(errors, self.slopes(points), none[..., 0], none, np.zeros(len(points)), np.zeros_like(errors))

    def guess(self, steps: int) -> np.ndarray:
        """Gauss-Newton steps from the family's mean. The first also looks around, to start down the right valley."""
        misfit, context = replace(self, noise=sizes(self.y)), np.zeros(self.k)
        others, errors = np.random.default_rng(0).standard_normal((32, self.k)), misfit.errors(context[None])[0]
        for _ in range(steps):
            change = np.linalg.lstsq(misfit.slopes(context[None])[0], -errors, rcond=1e-6)[0]
            trials = np.vstack([context, context + LENGTHS * change / max(1, np.linalg.norm(change) / 2), others])
            found = misfit.errors(trials)
            if not (best := int(np.where(self.family.keeps_signs(trials), (found**2).sum(1), np.inf).argmin())):
                break
            context, errors, others = trials[best], found[best], others[:0]
        return context

    def minima(self) -> np.ndarray:
        few = np.random.default_rng(0).permutation(len(self.x))[:200]  # enough samples to show where the minima are
        return local_minima(replace(self, x=self.x[few], y=self.y[few]), self.guess(20))

    def noise_shapes(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The noise is even; or in proportion to the rate; or comes from states rounded to decimals, or to digits."""

        def measured(x: np.ndarray) -> np.ndarray:
            return self._measured(x, self.family.rates(x, point[None])[0])

        x, rates = self.x, measured(self.x)
        steps = 1e-6 * np.diag(np.abs(x).max(0) + 1e-300)
        slopes = np.nan_to_num([(measured(x + step) - rates) / step.max() for step in steps])
        relative = ((slopes * x.T[..., None]) ** 2).sum(0)
        return x, np.array([np.ones_like(x), rates**2, (slopes**2).sum(0), rates**2 + relative])


def sizes(y: np.ndarray) -> np.ndarray:
    """Of each state's rate. One that is 0 in every sample takes the size of the others."""
    found = np.sqrt((y**2).mean(0))
    return np.where(found > 0, found, found.max() or 1.0)


def _step(slopes: np.ndarray, errors: np.ndarray, radius: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least damped Gauss-Newton step within each radius, and the fall in cost that the slopes promise for it."""
    left, values, right = np.linalg.svd(slopes, full_matrices=False)
    along = (errors[:, None] @ left)[:, 0] * (values > 1e-10 * values[:, :1])
    steps = -(values * along)[:, None] / (values[:, None] ** 2 + (values[:, :1] * DAMPINGS)[..., None] ** 2 + 1e-300)
    lengths, each = np.linalg.norm(steps, axis=2), np.arange(len(steps))
    chosen = np.maximum((lengths > radius[:, None]).sum(1) - 1, 0)  # the last that is too long is cut to the radius
    step = steps[each, chosen] * np.minimum(1, radius / (lengths[each, chosen] + 1e-300))[:, None]
    return (step[:, None] @ right)[:, 0], (along**2 - (along + values * step) ** 2).sum(1)


def local_minima(misfit: Misfit, guess: np.ndarray, draws: int = 1024, steps: int = 100) -> np.ndarray:
    """The distinct minima that are reached from the guess, from the mean, and from starts all over the family."""
    random, shape = np.random.default_rng(0), (draws, misfit.k)
    drawn = np.vstack([np.zeros(misfit.k), random.uniform(-REACH, REACH, shape), 1.5 * random.standard_normal(shape)])
    drawn = misfit.points(drawn)
    # The best draws find narrow valleys. Some that are not chosen find those that the broadest valley would crowd out.
    starts = np.vstack([guess, drawn[::43], drawn[misfit.costs(drawn).argsort()[: draws // 21]]])
    return distinct(misfit.least(starts, steps=steps)[0], 3)


def distinct(points: np.ndarray, decimals: int) -> np.ndarray:
    """The first of all the points that agree to so many decimals."""
    return points[np.sort(np.unique(points.round(decimals) + 0.0, axis=0, return_index=True)[1])]

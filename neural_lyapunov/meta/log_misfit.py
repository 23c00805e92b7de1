"""Least squares on the simulated trajectory of a log. The state at which each run starts is fitted too."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..errors import LyapunovError
from .correlation import serial_variances
from .family import Family
from .misfit import REACH, SIMULATION_ERROR, Linearised, Misfit, RateMisfit, distinct, local_minima
from .observations import Log, Samples
from .shooting import shoot

STEP = 1e-6  # of the differences that give slopes, in the family's scales and in the log's extents
ROUGH_NOISE = 0.02  # in the log's extents: the weights of a search, which does not know the noise yet
FEW_ROWS, FEW_RUNS = 400, 12  # enough to show where the minima are


@dataclass(frozen=True, eq=False)
class LogMisfit(Misfit):
    """The errors of simulated members against the logged states y.

    A point is a context, and then for each run how far its start is from its first row, in the log's extents.
    `accuracy` is the error allowed in a step of the integration, as a part of the noise.
    """

    log: Log
    accuracy: float = 1e-4

    subject, serial = "log", True
    # Where a log hardly moves, some member's own motion fits a little of the noise, and leaves a shallow valley.
    margin = 1.5
    farthest = 30.0  # members farther out are slow to simulate

    @staticmethod
    def of(family: Family, log: Log) -> LogMisfit:
        return LogMisfit(family, log.x, log.x, ROUGH_NOISE * log.box[1], log)

    def column(self, state: str) -> str:
        return state

    @property
    def runs(self) -> int:
        return len(self.log.firsts)

    def points(self, contexts: np.ndarray) -> np.ndarray:
        return np.pad(contexts, [(0, 0), (0, self.runs * self.x.shape[1])])

    def _simulated(self, points: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """The states (M, V, N, n), for V changes (V, k + n) of the context and of all the starts alike."""
        log, k = self.log, self.k
        moves = points[:, None, k:].reshape(len(points), 1, self.runs, log.x.shape[1]) + changes[:, None, k:]
        parameters = self.family.parameters(points[:, None, :k] + changes[:, :k])
        tolerance = self.accuracy * np.minimum(self.noise, ROUGH_NOISE * log.box[1])
        return shoot(self.family.system, log, parameters, log.x[log.firsts] + moves * log.box[1], tolerance)

    def predicted(self, points: np.ndarray) -> np.ndarray:
        return self._simulated(points, np.zeros((1, self.k + self.x.shape[1])))[:, 0]

    def _errors(self, states: np.ndarray) -> np.ndarray:
        errors = ((states - self.y) / self.noise).reshape(len(states), self.x.size)
        return np.where(np.isnan(errors), np.inf, errors)

    def linearised(self, points: np.ndarray) -> Linearised:
        log, k, count, axes = self.log, self.k, len(points), STEP * np.eye(self.k + self.x.shape[1])
        states = self._simulated(points, np.vstack([0 * axes[0], axes, -axes[:k]]))
        errors = self._errors(states[:, 0])
        states = np.nan_to_num(np.moveaxis(states, 1, -1) / (STEP * self.noise[:, None]))
        by_context, by_start = (
            (states[..., 1 : k + 1] - states[..., -k:]) / 2,
            states[..., k + 1 : -k] - states[..., :1],
        )
        # Each start acts on its own run alone, so it is eliminated run by run, in time linear in the log.
        known = np.nan_to_num(errors, posinf=0).reshape(count, *self.x.shape, 1)
        products = by_start.swapaxes(2, 3) @ np.concatenate([by_start, by_context, known], axis=3)
        normal, right = np.split(np.add.reduceat(products, log.firsts, axis=1), [self.x.shape[1]], axis=3)
        scale = 1 / (np.sqrt(normal.diagonal(0, 2, 3))[..., None] + 1e-100)
        scale = scale * scale.swapaxes(2, 3)
        inverse = np.linalg.pinv(normal * scale, rcond=1e-14, hermitian=True) * scale
        moves = -inverse @ right
        slopes = by_context + by_start @ moves[:, log.run, :, :k]
        leverage = ((by_start @ inverse[:, log.run]) * by_start).sum(3).reshape(count, -1)
        gain, moves = -(moves * right)[..., k].sum((1, 2)), moves.reshape(count, -1, k + 1)
        return Linearised(errors, slopes.reshape(count, -1, k), moves[..., k], moves[..., :k], gain, leverage)

    def _negligible(self, costs: np.ndarray) -> np.ndarray:
        return 3e-3 * costs / self.x.size + 1e-4  # a finer gain drowns in the error of integration

    @cached_property
    def _float_error(self) -> np.ndarray:
        """Of states that were float32, or simulated, and of times that count from a distant epoch."""
        speed = np.abs(_differences(self.log).y).max(0)
        return 1e-7 * np.abs(self.x).max(0) + 1e-6 * self.log.box[1] + self.log.tick * speed / 3

    @cached_property
    def _resolution(self) -> np.ndarray:
        """The step between each state's readings, if two in a row are equal. A constant state takes the others'."""
        gaps = np.diff(np.sort(self.x, axis=0), axis=0)
        steps = np.where(gaps > 0, gaps, np.inf).min(0)
        steps = np.where((np.diff(self.x, axis=0) == 0).any(0), steps, 0)
        return np.where(np.isinf(steps), steps[np.isfinite(steps)].max(initial=0), steps)

    @property
    def floor(self) -> np.ndarray:
        return np.maximum(self._float_error, self._resolution / np.sqrt(12))

    @property
    def rounding(self) -> np.ndarray:
        return np.maximum(10 * self._float_error, 0.75 * self._resolution)

    def fitted(self, point: np.ndarray) -> np.ndarray:
        local = self.linearised(point[None])
        left, values, _ = np.linalg.svd(local.slopes[0], full_matrices=False)
        leverage = local.leverage[0] + (left[:, values > 1e-6 * values[0]] ** 2).sum(1)
        return np.minimum(leverage.reshape(self.x.shape).sum(0), len(self.x) - 1)

    def noise_shapes(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Noise is even; or in proportion to the state; or to its rate, because the times are inexact; or a mix."""
        states = self.predicted(point[None])[0]
        rates = np.nan_to_num(self.family.rates(states, point[None, : self.k])[0])
        kinds = [np.ones_like(states), states**2, rates**2]
        return np.c_[states, self.log.t], np.array(kinds + [kind + kind.mean(0) / 5 for kind in kinds[1:]])

    def variances(self, point: np.ndarray, influence: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        errors = self.errors(point[None]).reshape(self.x.shape)
        rounded = np.zeros(self.k)
        for i in np.flatnonzero(self._resolution):
            # Equal readings in a row share their error of rounding, and all share an offset if the sensor truncates.
            changes = np.flatnonzero(np.diff(self.x[:, i], prepend=np.nan))
            sums = np.add.reduceat(influence[..., i], changes, axis=1) * self._resolution[i] / self.noise[i]
            rounded += ((sums**2).sum(1) + sums.sum(1) ** 2) / 12
        return [(part + rounded, freedom) for part, freedom in serial_variances(influence, errors, self.fitted(point))]

    def guess(self, steps: int) -> np.ndarray:
        """The likeliest point, for contexts that are standard normal, after so many steps on each horizon."""
        if not steps:
            return self.points(np.zeros((1, self.k)))[0]
        first = RateMisfit.of(self.family, _differences(self.log)).guess(steps).clip(-REACH, REACH)
        misfit = replace(LogMisfit.of(self.family, self.log), prior=1.0)
        points = misfit._search(first[None], steps, widely=False)
        if misfit.costs(points[0]) > 5**2 * self.x.size and self._is_coarse():
            points = misfit._search(first[None], steps, widely=True)
        best = points[self.family.keeps_signs(points[:, : self.k]).argmax()][None]
        for _ in range(2):
            misfit = misfit.reweighted(best)
            best = misfit.least(best, steps=steps)[0]
        return best[0]

    def minima(self) -> np.ndarray:
        rates = RateMisfit.of(self.family, _differences(self.log))
        found = rates.minima()
        found = np.vstack([rates.guess(20), found[rates.costs(found).argsort()[:8]]]).clip(-2 * REACH, 2 * REACH)
        return LogMisfit.of(self.family, self.log)._search(found, 10, widely=self._is_coarse())

    def _search(self, contexts: np.ndarray, steps: int, widely: bool) -> np.ndarray:
        """The better minima, best first, that the mean and some contexts from differences of the states lead to.

        Differences say little if the rows are far apart, so starts may also be drawn `widely` over the family.
        """
        runs = np.sort(np.random.default_rng(0).permutation(self.runs)[:FEW_RUNS])
        few = self._only(np.flatnonzero(np.isin(self.log.run, runs)))
        starts = few.points(np.vstack([contexts, np.zeros(self.k)]))
        if widely:
            starts = np.vstack([starts, local_minima(few._until(4 * self.log.interval), starts[0], 256, steps)])
        found = few._grown(starts, steps)
        points, n = self.points(found[:, : self.k]), self.x.shape[1]
        points[:, (self.k + n * runs[:, None] + np.arange(n)).ravel()] = found[:, self.k :]
        return points

    def _is_coarse(self) -> bool:
        """Whether members within reach turn by over a radian from one row to the next."""
        random = np.random.default_rng(0)
        parameters = self.family.parameters(random.uniform(-REACH, REACH, (256, self.k)))
        slopes = self.family.system.jacobians(random.choice(self.x, 256), parameters=parameters)[0]
        turns = np.linalg.eigvals(np.nan_to_num(slopes, posinf=0, neginf=0)).imag.max(1)
        return bool(np.quantile(turns, 0.95) * self.log.interval > 1)

    def _only(self, rows: np.ndarray) -> LogMisfit:
        return replace(self, x=self.x[rows], y=self.y[rows], log=self.log.only(rows))

    def _until(self, horizon: float) -> LogMisfit:
        """The same misfit on some of the rows up to that time, and on at least the first two of each run."""
        log = self.log
        early = np.flatnonzero(log.t <= horizon)
        rows = np.union1d(np.random.default_rng(0).permutation(early)[:FEW_ROWS], [log.firsts, log.firsts + 1])
        return self._only(rows)

    def _grown(self, starts: np.ndarray, steps: int) -> np.ndarray:
        """The better minima that the starts lead to, best first, over horizons that grow to the whole log.

        Over many oscillations, a member of the wrong frequency would descend to one that merely dies out.
        """
        rates, longest = _differences(self.log), self.log.durations.max()
        swing = np.sqrt((rates.x.var(0) / ((rates.y**2).mean(0) + 1e-300)).clip(1e-300)).max()
        horizon, points = max(4 * swing, 4 * self.log.interval), starts[:0]
        while True:
            horizon = horizon if 2 * horizon < longest else longest
            # The starts come again, in case the first rows said too little and led them astray.
            found, costs = self._until(horizon).least(distinct(np.vstack([points, starts]), 2), steps=steps)
            order = costs.argsort()
            points = distinct(found[order[costs[order] <= 2 * costs.min() + 100]], 2)[:32]
            if horizon == longest:
                return points
            horizon, starts = 4 * horizon, starts[:1]

    def trusted(self, point: np.ndarray) -> LogMisfit:
        """The misfit with an accuracy at which the error of integration is far below the noise."""
        misfit, errors = self, self.errors(point[None])
        for _ in range(4):
            finer = replace(misfit, accuracy=misfit.accuracy / 30)
            coarse, errors = errors, finer.errors(point[None])
            if np.linalg.norm(errors - coarse) < SIMULATION_ERROR:
                return misfit
            misfit = finer
        raise LyapunovError(
            f"The log cannot be simulated as exactly as it is measured, at {self.family.describe(point[: self.k])}. "
            "The motion may slide along a jump of f, be far faster than the rows, or be too sensitive to its start. "
            "Check the unit of time, and cut the log into shorter runs that end before any sliding."
        )


def _differences(log: Log) -> Samples:
    """Rough rates, between the means of blocks of rows. The blocks are as long as makes them smoothest."""
    best, least, width = Samples(log.x[:1], 0 * log.x[:1]), np.inf, 1
    position = np.arange(len(log.t)) - log.firsts[log.run]
    while width == 1 or 6 * width <= position.max():
        firsts = np.flatnonzero(position % width == 0)
        means = np.add.reduceat(np.c_[log.t, log.x], firsts) / np.diff(firsts, append=len(log.t))[:, None]
        within = position[firsts[1:]] > 0
        changes, middles = np.diff(means, axis=0)[within], (means[1:] + means[:-1])[within, 1:] / 2
        rates = changes[:, 1:] / changes[:, :1]
        roughness = (np.diff(rates / log.box[1], axis=0) ** 2).sum() / (((rates / log.box[1]) ** 2).sum() + 1e-300)
        if roughness < least:
            best, least = Samples(middles, rates), roughness
        width *= 2
    return best

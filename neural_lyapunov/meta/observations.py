"""What was measured of a plant: samples of its rates, or a log of its states over time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import LyapunovError
from ..systems.system import System
from .family import as_numbers, as_samples, as_table
from .kinds import refuse_steps

MOST_ROWS = 100_000
MOST_RUNS = 1_000

Run = tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True, eq=False)
class Samples:
    """States x and the motion y there, both of shape (N, n). That is ẋ, or in a discrete system x⁺ − x."""

    x: np.ndarray
    y: np.ndarray

    @staticmethod
    def of(x: ArrayLike, y: ArrayLike, system: System) -> Samples:
        """From what users measure: the time derivatives, or in a discrete system the next states."""
        states, measured = as_samples(x, y, system.dim)
        return Samples(states, measured - states if system.discrete else measured)


def exact_samples(system: System, x: np.ndarray) -> np.ndarray:
    """The y that a user would measure at the states x."""
    return system(x) if system.hold is None else x + system.motion(x)


@dataclass(frozen=True, eq=False)
class Log:
    """The rows of all runs, one run after another: states x, (N, n), at the times t since the start of their run.

    `firsts` are the rows at which the runs start, and `tick` is the spacing of the floats that held the times.
    `interval` is the mean time between two rows, and `box` the middle and the half-width of each state's values.
    """

    t: np.ndarray
    x: np.ndarray
    firsts: np.ndarray
    tick: float
    interval: float
    box: tuple[np.ndarray, np.ndarray]

    @cached_property
    def run(self) -> np.ndarray:
        """The run of each row."""
        return np.repeat(np.arange(len(self.firsts)), np.diff(self.firsts, append=len(self.t)))

    @cached_property
    def durations(self) -> np.ndarray:
        return np.maximum.reduceat(self.t, self.firsts)

    def only(self, rows: np.ndarray) -> Log:
        """Some rows, in order and with the first of each of their runs. The scales stay those of the whole log."""
        return replace(self, t=self.t[rows], x=self.x[rows], firsts=np.flatnonzero(self.t[rows] == 0))


Observations = Samples | Log


def as_observations(
    x: ArrayLike | None, y: ArrayLike | None, trajectories: Iterable[Run] | Run | None, system: System
) -> Observations:
    if trajectories is not None and (x is not None or y is not None):
        raise LyapunovError("Give either the samples x and y, or trajectories, not both.")
    if trajectories is not None:
        advice = "give each state as a row of x, and the next as that row of y. `fit` takes x to have no noise."
        refuse_steps("trajectories=", system, advice)
        return as_log(trajectories, system.dim)
    if x is None or y is None:
        rates = "their time derivatives y, or else times and states as trajectories=[(t, x)]"
        raise LyapunovError(
            f"{'x' if x is None else 'y'} must have the shape (samples, {system.dim}), but is missing. "
            f"Give states x and {'the next states y' if system.discrete else rates}."
        )
    return Samples.of(x, y, system)


def as_log(trajectories: Iterable[Run] | Run, dim: int) -> Log:
    """From a list of pairs (t, x), or from one such pair."""
    listed = np.iterable(trajectories) and not isinstance(trajectories, str | Mapping)
    runs: list[Any] = list(islice(trajectories, MOST_RUNS + 1)) if listed and not hasattr(trajectories, "shape") else []
    if len(runs) == 2 and not _is_pair(runs[0]):
        runs = [tuple(runs)]
    if not runs or not all(map(_is_pair, runs)):
        raise LyapunovError(
            f"trajectories must be a list of pairs (t, x), one for each run: times of shape (T,) and states of shape "
            f"(T, {dim}). read_trajectories reads them from a CSV file."
        )
    if len(runs) > MOST_RUNS:
        raise LyapunovError(f"A log may have at most {MOST_RUNS:,} runs.")
    times, states, ticks = zip(*(_run(f"trajectories[{i}]", t, x, dim) for i, (t, x) in enumerate(runs)), strict=True)
    if (count := sum(map(len, times))) > MOST_ROWS:
        raise LyapunovError(f"A log may have at most {MOST_ROWS:,} rows, not {count:,}. Keep every few rows.")
    seen: dict[bytes, int] = {}
    for i, x in enumerate(states):
        if (first := seen.setdefault(x.tobytes(), i)) != i and np.ptp(x, axis=0).any():
            raise LyapunovError(f"Runs {first} and {i} are the same, so their noise would count twice. Remove one.")
    x, firsts = np.vstack(states), np.cumsum([0, *map(len, times[:-1])])
    interval, extent = sum(t[-1] for t in times) / (count - len(runs)), np.ptp(x, axis=0) / 2
    box = x.min(0) + extent, np.where(extent > 0, extent, extent.max() or 1.0)
    return Log(np.concatenate(times), x, firsts, max(ticks), interval, box)


def _is_pair(run: object) -> bool:
    return isinstance(run, tuple | list) and len(run) == 2 and np.iterable(run[1])


def _run(name: str, t: ArrayLike, x: ArrayLike, dim: int) -> tuple[np.ndarray, np.ndarray, float]:
    times, tick = _elapsed(name, t)
    if (values := as_numbers(x)) is not None and values.shape == (dim, len(times)) and dim != len(times):
        raise LyapunovError(f"The x of {name} has the shape {values.shape}, but each row is one time. Give x.T.")
    states = as_table(f"the x of {name}", x, dim)
    if len(times) != len(states):
        raise LyapunovError(f"{name} has {len(times)} times, but {len(states)} rows of states.")
    if len(times) < 2:
        raise LyapunovError(f"{name} has one row, which shows no motion. A run needs at least two.")
    for row in np.flatnonzero(np.diff(times) <= 0).tolist():
        if times[row + 1] < times[row]:
            cause = "goes backwards. If a new run starts there, give it as a pair (t, x) of its own"
        elif tick > 0.01 * times.max() / len(times):
            cause = f"repeats: floats of this size and type are {tick:.3g} apart. Count the time from the run's start"
        else:
            cause = "repeats. Keep one row for each time, or log the time with more digits"
        raise LyapunovError(f"At row {row + 1} of {name}, the time {cause}. Rows count from 0.")
    return times, states, tick


def _elapsed(name: str, t: ArrayLike) -> tuple[np.ndarray, float]:
    """The times since the first, and the spacing of the floats that held them. Dates and durations become seconds."""
    given = t.detach().cpu() if hasattr(t, "detach") else t
    try:
        stamps = np.asarray(given)
        if stamps.dtype == object and stamps.size and hasattr(stamps.flat[0], "timestamp"):
            seconds = [(stamp - stamps.flat[0]).total_seconds() for stamp in stamps.flat]  # dates with a time zone
            stamps = np.reshape(seconds, stamps.shape)
        elif stamps.dtype.kind not in "iufmM":
            stamps = np.array(as_numbers(given), dtype=float)
    except (TypeError, ValueError):
        stamps = np.zeros(())
    if not stamps.size or stamps.shape not in ((stamps.size,), (stamps.size, 1)):
        shape = f", not {stamps.shape}" if stamps.ndim else ""
        raise LyapunovError(f"{name} must be (t, x), where t is real numbers or dates of the shape (T,){shape}.")
    stamps, kind = stamps.ravel(), stamps.dtype.kind
    for row in np.flatnonzero(~np.isfinite(stamps)).tolist():
        raise LyapunovError(f"The time in row {row} of {name} is {stamps[row]}. Remove the row. Rows count from 0.")
    if kind == "f":
        return stamps.astype(float) - float(stamps[0]), float(np.spacing(np.abs(stamps).max()))
    stamps = stamps if kind in "mM" else stamps.astype(np.int64)  # subtracted before any rounding
    return (stamps - stamps[0]) / (np.timedelta64(1, "s") if kind in "mM" else 1), 0.0

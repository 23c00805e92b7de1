"""Simulations for pictures: how long they run, and what the disturbances do in them."""

import math

import numpy as np

from ..prover.targets import likely_sketch, pace
from ..sets.domains import Domain
from ..systems.runs import ON_TIME
from ..systems.simulation import simulate
from ..systems.stability import decay_rate
from ..systems.system import System

TIME_CONSTANTS = 30  # of the slowest mode
SETTLED = 0.01  # of a trajectory's greatest distance from the fixed point
MOST_STEPS = 4000  # that the periods of a discrete system add to a simulation's allowance
SWITCHES = 40  # the instants at which a random disturbance may change


def horizon(system: System, domain: Domain | None) -> float:
    """The time in which a trajectory that settles has done so. A flat equilibrium has a pace only on a domain."""
    return TIME_CONSTANTS * system.period / (decay_rate(system) if domain is None else pace(system, domain))


def patience(system: System, domain: Domain) -> float:
    """How long a start may take to reach a region. Near a flat equilibrium the motion slows without end."""
    flat = (sketch := likely_sketch(system, domain)) is not None and sketch.rate is not None
    return horizon(system, domain) * (1e6 if flat else 1)


def allowed_steps(system: System, duration: float, least: int) -> int:
    periods = math.ceil(duration / system.period) if system.discrete else 0
    return least + min(periods * (4 if system.hold else 1), MOST_STEPS)


def paths_at(system: System, starts: np.ndarray, times: np.ndarray, w: np.ndarray | None = None) -> np.ndarray:
    """The states (N, times, n), under constant disturbances w of shape (N, d), or else under their middles."""
    atol = 1e-9 * np.abs(np.nan_to_num(starts) - system.fixed_point).max() or 1e-10
    most = allowed_steps(system, times[-1], 2000)
    return simulate(system, starts, times[-1], times=times, disturbances=w, rtol=1e-6, atol=atol, max_steps=most).states


def switched_paths(system: System, starts: np.ndarray, times: np.ndarray, seed: int) -> np.ndarray:
    """As `paths_at`, while each start's disturbances jump at random between the ends of their bounds."""
    random, (low, high) = np.random.default_rng(seed), np.transpose([*system.disturbances.values()])
    dwell = times[-1] / SWITCHES or system.period
    dwell = math.ceil(dwell / system.period) * system.period if system.discrete else dwell
    legs, paths = np.floor(times / dwell + ON_TIME), np.full((len(starts), len(times), system.dim), np.nan)
    x, upper = starts.copy(), random.random((len(starts), len(low))) < 0.5
    for leg in range(int(legs[-1]) + 1):
        if not len(alive := np.flatnonzero(np.isfinite(x).all(1))):
            break
        upper ^= random.random(upper.shape) < 0.3
        own = np.flatnonzero(legs == leg)
        since = np.append((times[own] - leg * dwell).clip(0, dwell), dwell)
        states = paths_at(system, x[alive], since, np.where(upper, high, low)[alive])
        paths[np.ix_(alive, own)], x[alive] = states[:, :-1], states[:, -1]
    return paths


def settling_time(system: System, domain: Domain | None, starts: np.ndarray) -> float:
    """When the last trajectory that settles has done so; a few time constants if none does."""
    system.require_closed_loop()
    times = np.linspace(0, horizon(system, domain), 600)
    distances = np.abs(paths_at(system, starts, times) - system.fixed_point).max(-1)
    moving = ~(distances <= SETTLED * distances.max(1, keepdims=True))
    moving = moving[~moving[:, -1]].any(0)
    return float(times[moving].max() + times[1] if moving.any() else times[-1] / 6)

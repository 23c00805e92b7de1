"""The region from one log of 100 noisy states, proved for the fitted ranges, over `find_roa` on the true system."""

import time
from functools import partial

import numpy as np
import torch

import neural_lyapunov as nl
from examples.meta_nlf.rows import read_rows
from neural_lyapunov.systems.stability import decay_rate
from tests.benchmarks.timing import shown
from tests.support.logs import solution

NOISES = (0.01, 0.05)  # as parts of the start's distance from the equilibrium
COLUMNS = ["row", "find_roa", *(f"ratio at {noise:.0%} noise" for noise in NOISES), "adapt", "fit"]


def logged(region, noise, seed):
    """A run from half way to the domain's boundary, at random times over three of the slowest time constants."""
    plant, random = region.system, np.random.default_rng(seed)
    ways = region.domain.sample(100, torch.Generator().manual_seed(seed)) - torch.tensor(plant.fixed_point)
    starts = (region.domain.project(1e3 * ways + torch.tensor(plant.fixed_point)).numpy() + plant.fixed_point) / 2
    start, duration = starts[region.contains(starts).argmax()], 3 / decay_rate(plant)
    t = np.append(0, np.sort(random.uniform(0, duration, 99)))
    x = solution(plant, start, duration)(t)
    return [(t, x + random.normal(0, noise * np.linalg.norm(start - plant.fixed_point), x.shape))]


def volume(meta, log, seconds):
    """0 if the log is refused. The CPU seconds of adapt and of fit are added to the list."""
    try:
        first, V = time.process_time(), meta.adapt(trajectories=log)
        second, fit = time.process_time(), meta.fit(trajectories=log)
        seconds.append([second - first, time.process_time() - second])
        return nl.certify(V, fit.system, meta.domain, time_limit=20).volume()
    except nl.LyapunovError:
        return 0.0


def ratios(row, options):
    meta, region = nl.meta_train(row.offline, seed=0), nl.find_roa(row.test_system, row.offline.domain, seed=0)
    cells, seconds = [f"{region.volume():.4g}"], []
    for noise in NOISES:
        found = [volume(meta, logged(region, noise, seed), seconds) / region.volume() for seed in options.seeds]
        cells.append(", ".join(f"{ratio:.2f}" if ratio else "none" for ratio in found))
    return cells + [shown(median) for median in np.median(seconds or [[np.nan] * 2], axis=0)]


CASES = {f"log of {row.name}": partial(ratios, row) for row in read_rows()}

"""`settling_time` over the worst time that is simulated from the rim, for the default region and an exponential one."""

from dataclasses import replace
from functools import partial

import numpy as np

import neural_lyapunov as nl
from neural_lyapunov.systems.stability import decay_rate
from tests.benchmarks.regions import PUBLISHED
from tests.benchmarks.timing import problem, timed
from tests.support.settling import simulated

TOLERANCES = (0.5, 0.05, 1e-4)
COLUMNS = ["problem", *(f"ratio at {tolerance:g}" for tolerance in TOLERANCES), "longest seconds"]


def settling(name, exponential, options):
    posed = problem(name, **PUBLISHED[name])
    condition = nl.ExponentialStability(decay_rate(posed.system))
    spec = replace(posed.spec, decrease_condition=condition) if exponential else None
    region = nl.find_roa(posed.system, posed.domain, spec=spec, seed=options.seeds[0])
    proved, seconds = np.array([timed(partial(region.settling_time, tolerance)) for tolerance in TOLERANCES]).T
    worst = simulated(region, TOLERANCES, proved.max(), 2000)
    return [*(f"{ratio:.1f}" for ratio in proved / worst), f"{seconds.max():.1f}"]


CASES = {
    f"settling of {name}{', exponential' * exponential}": partial(settling, name, exponential)
    for name in ("van_der_pol", "van_der_pol_stiff", "two_machine", "pendulum")
    for exponential in (False, True)
}

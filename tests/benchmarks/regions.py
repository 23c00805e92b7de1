"""The share of the stay set that is proved, beside that of the Q = I quadratic."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from torch import nn

import neural_lyapunov as nl
from neural_lyapunov.systems.stability import decay_rate
from tests.benchmarks.timing import CONDITIONS, timed
from tests.support.judging import Judge
from tests.support.policies import PENDULUM, SWING, pendulum_field, trained_policy

COLUMNS = ["problem", "states", "quadratic", "median share", "least share", "median seconds", "false points"]


def default(problem, seed, device):
    return nl.find_roa(problem.system, problem.domain, seed=seed, device=device)


def slowest_rate(problem, seed, device):
    spec = replace(problem.spec, decrease_condition=nl.ExponentialStability(decay_rate(problem.system)))
    return nl.find_roa(problem.system, problem.domain, spec=spec, seed=seed, device=device)


def plain_training(problem, seed, device):
    return nl.certify(nl.train(problem, seed=seed, device=device).V, problem.system, problem.domain, device=device)


def under_a_policy(activation, options):
    policy = trained_policy(activation)
    problem, field = nl.Problem(nl.close_loop(PENDULUM, policy), SWING), pendulum_field(policy)
    return regions(lambda: problem, default, options, lambda *states: field(np.array(states)))


def regions(make_problem, method, options, rates=None):
    problem = make_problem()
    system, domain = problem.system, problem.domain
    runs = [timed(partial(method, problem, seed, options.device)) for seed in options.seeds]
    judge = Judge(system, domain, rates)
    stay = judge.stay_volume(2**16 if system.dim <= 2 else 2**14)
    shares, false_points = zip(*(judge.score(region) for region, _ in runs), strict=True)
    quadratic = nl.certify(nl.qlf(system), system, domain).volume() / stay
    percentages = [f"{share:.1%}" for share in (quadratic, median(shares), min(shares))]
    return [str(system.dim), *percentages, f"{median(time for _, time in runs):.1f}", str(sum(false_points))]


PUBLISHED = {
    "van_der_pol": {},
    "van_der_pol_stiff": {},
    "two_machine": {},
    "pendulum": {"l": 1.2},
    "microgrid3": {},
    "microgrid5": {},
    "ducted_fan": {"m": 13, "r": 0.165, "d": 0.15},
    "gruene10": {},
}
FILES = {name: partial(nl.read_problem, CONDITIONS / f"{name}.toml", changes) for name, changes in PUBLISHED.items()}
CASES = {f"{name}.toml": partial(regions, read, default) for name, read in FILES.items()}
CASES |= {
    f"further/{path.name}": partial(regions, partial(nl.read_problem, path), default)
    for path in sorted((Path(__file__).parent / "further").glob("*.toml"))
}
CASES |= {f"policy/{kind.__name__}": partial(under_a_policy, kind) for kind in (nn.Tanh, nn.ReLU)}
CASES |= {
    f"{method.__name__}/{name}": partial(regions, FILES[name], method)
    for method in (slowest_rate, plain_training)
    for name in list(FILES)[:4]
}

"""The same calls on this machine's CPU and on its GPU. There are no cases without one."""

from functools import partial

import torch

import neural_lyapunov as nl
from tests.benchmarks.timing import problem, shown, timed

COLUMNS = ["call", "CPU", "GPU", "ratio"]


def on_both(prepare, _):
    call, times = prepare(), []
    nl.find_roa(*posed("van_der_pol"), effort=0.01, device="cuda")  # starts CUDA and its libraries
    for device in ("cpu", "cuda"):
        times.append(timed(partial(call, device=device))[1])
    return [*map(shown, times), f"{times[0] / times[1]:.1f}×"]


def posed(name, **parameters):
    declared = problem(name, **parameters)
    return declared.system, declared.domain


def training(points, width):
    settings = {"network": nl.MLP(2, (width, width, 4), "tanh"), "strategy": nl.StochasticTraining(points)}
    return partial(nl.train, problem("van_der_pol"), optimizer=nl.Adam(steps=200), **settings)


def simulating():
    system, domain = posed("van_der_pol")
    return partial(nl.simulate, system, domain.sample(10**5, torch.Generator()).numpy() / 3, 20)


def checking():
    return nl.find_roa(*posed("ducted_fan", m=13, r=0.165, d=0.15), device="cuda").check


PREPARATIONS = {
    "200 steps, 1,000 points, width 32": partial(training, 1000, 32),
    "200 steps, 30,000 points, width 128": partial(training, 30_000, 128),
    "10⁵ simulations": simulating,
    "find_roa in 2 states": lambda: partial(nl.find_roa, *posed("van_der_pol")),
    "meta_train in 2 states": lambda: partial(nl.meta_train, problem("pendulum")),
    "check in 6 states": checking,
}
CASES = {name: partial(on_both, prepare) for name, prepare in PREPARATIONS.items() if torch.cuda.is_available()}

"""The systems, networks and measurements that NeuralLyapunov.jl's tests share."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import sympy as sp
import torch
from torch import nn

import neural_lyapunov as nl

PI = math.pi
P = [0.5, 1.0]
UPRIGHT, UPRIGHT_BOX = [PI, 0.0], ([0.0, -2.0], [2 * PI, 2.0])


class Run(NamedTuple):
    """One training. Upstream starts from the weights of StableRNG(0), and its own seed draws only the samples."""

    seed: int
    fresh: bool  # whether the seed draws the initial weights too

    def start(self, network):
        return network if self.fresh else nl.StableRNG(0).setup(network)

    def train(self, problem, *, network, fragile=False, **settings):
        """`fragile` marks settings that meet upstream's thresholds from its weights, but seldom from others.

        Others then get a better optimizer, and the best of four starts. No threshold changes.
        """
        if not (fragile and self.fresh):
            return nl.train(problem, network=self.start(network), seed=self.seed, **settings)
        settings["strategy"] = nl.QuasiRandomTraining(4000)
        settings["optimizer"] = nl.SOAP(0.01, 500, final_lr=1e-4, keep_best=False)
        results = [nl.train(problem, network=network, seed=4 * self.seed + i, **settings) for i in range(4)]
        return min(results, key=lambda result: (_stranded(result.V, problem.domain), result.history[-50:].mean()))


def _stranded(V, domain):
    """Whether a learned controller fails from any of some random starts. A low loss allows a second equilibrium."""
    if not V.structure.control_dim:
        return False
    starts = domain.sample(100, torch.Generator().manual_seed(99)).numpy()
    return bool((V(nl.simulate(V.closed_loop(), starts, 60, rtol=1e-4).final) > 1e-2 * np.median(V(starts))).any())


def _runs(name, seeds, fresh):
    return pytest.param([Run(seed, fresh) for seed in range(seeds)], id=name, marks=[pytest.mark.slow] * (seeds > 1))


_FRESH = _runs("five_seeds_fresh_weights", 5, True)
each_set_of_runs = pytest.mark.parametrize("runs", [_runs("seed_0", 1, False), _runs("five_seeds", 5, False), _FRESH])
# For networks that upstream does not have
each_set_of_fresh_runs = pytest.mark.parametrize("runs", [_runs("seed_0", 1, True), _FRESH])


def holds(scenario, runs):
    """Call `scenario(run)` for each of the runs. One in five may fail."""
    failures = []
    for run in runs:
        try:
            scenario(run)
        except AssertionError as error:
            if len(runs) == 1:
                raise
            failures.append(f"seed {run.seed}: {str(error).splitlines()[0]}")
    print(f"{len(runs) - len(failures)} of {len(runs)} seeds pass", *failures, sep="\n")
    assert len(failures) <= len(runs) // 5, failures


def oscillator(x, p, t):
    zeta, omega_0 = p
    return [x[1], -2 * zeta * omega_0 * x[1] - omega_0**2 * x[0]]


def driven_pendulum(x, u, p, t):
    zeta, omega_0 = p
    return [x[1], u[0] - 2 * zeta * omega_0 * x[1] - omega_0**2 * sp.sin(x[0])]


def cubic(x, p, t):
    return -x + x**3


def embedding():
    return nl.PeriodicEmbedding([0], [2 * PI])


def chains(count, inputs, width, depth=2):
    return [nl.MLP(inputs, (*[width] * depth, 1), "tanh") for _ in range(count)]


def periodic_chains(count, width):
    return [nn.Sequential(embedding(), chain) for chain in chains(count, 3, width)]


def periodic_distance(x, x0, weight=1):
    return (sp.sin(x[0]) - sp.sin(x0[0])) ** 2 + (sp.cos(x[0]) - sp.cos(x0[0])) ** 2 + weight * (x[1] - x0[1]) ** 2


def periodic_spec(outputs, weight, *, policy=False, rectifier=nl.relu):
    distance = partial(periodic_distance, weight=weight)
    structure = nl.PositiveSemiDefiniteStructure(outputs, pos_def=lambda x, x0: sp.log(1 + distance(x, x0)))
    return nl.NeuralLyapunovSpecification(
        nl.add_policy_search(structure, 1) if policy else structure,
        nl.DontCheckNonnegativity(check_fixed_point=False),
        nl.AsymptoticStability(strength=distance, rectifier=rectifier),
    )


def steps(low, step, high):
    """Julia's low:step:high."""
    return low + step * np.arange(math.floor((high - low) / step + 1e-9) + 1)


def grid(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def box_grid(lb, ub):
    """101 points on each axis."""
    return grid(*np.linspace(lb, ub, 101).T)


def slope(function, x0):
    """The largest entry of the gradient, in size."""
    return float(torch.autograd.functional.jacobian(function, torch.tensor(x0, dtype=torch.float64)).abs().max())


def curvatures(function, x0):
    """The eigenvalues of the Hessian."""
    return np.linalg.eigvalsh(torch.autograd.functional.hessian(function, torch.tensor(x0, dtype=torch.float64)))

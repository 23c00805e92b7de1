"""The last faults of a trained V are removed by a small change, and more starts are simulated where they tell most."""

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
import torch

import neural_lyapunov as nl
from neural_lyapunov.training.live import joined, trainable
from neural_lyapunov.training.mending import mend
from neural_lyapunov.training.recipe import Recipe

PROBLEM = nl.read_problem("conditions/van_der_pol.toml")


def level(network):
    V = nl.LyapunovFunction(PROBLEM.spec.structure, network, PROBLEM.system)
    return nl.certify(V, PROBLEM.system, PROBLEM.domain).level


def test_a_shaken_network_gets_its_level_back():
    optimizer = nl.SOAP(0.01, steps=400, final_lr=1e-4, keep_best=False)
    network = nl.train(PROBLEM, objectives=[nl.LargeRegion(512)], spec_weight=0, optimizer=optimizer).network
    generator = torch.Generator().manual_seed(0)
    while level(network) > 0.8:
        for parameter in trainable(network):
            parameter.data += 1e-3 * torch.randn(parameter.shape, generator=generator)
    before = joined(trainable(network)).detach()
    mend(PROBLEM, network, Recipe.for_region(PROBLEM), 0, [])
    assert level(network) > 0.97 and (joined(trainable(network)) - before).norm() < 0.01 * before.norm()


def test_a_thin_cone_at_a_lightly_damped_equilibrium_is_mended():
    A = scipy.linalg.block_diag([[0, 1], [-1, -0.01]], [[0, 1], [-9, -0.01]])
    problem = nl.Problem(nl.System(A), nl.Box([-1] * 4, [1] * 4))
    P = scipy.linalg.solve_continuous_lyapunov(A.T, -np.diag([-0.02, 1, 1, 1]))  # V̇ > 0 about the first axis alone
    network = torch.nn.Linear(4, 6, bias=False)
    network.weight.data = torch.tensor(np.eye(6, 4) @ np.linalg.cholesky(P / 50).T).float()
    mend(problem, network, Recipe.for_region(problem), 0, [])
    L = network.weight.detach().double().numpy()
    assert np.linalg.eigvalsh(A.T @ L.T @ L + L.T @ L @ A).max() < 0


def test_a_network_that_is_not_compiled_is_left_as_it_is():
    network = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.PReLU())
    before = joined(trainable(network)).detach()
    mend(PROBLEM, network, Recipe.for_region(PROBLEM), 0, [])
    assert torch.equal(joined(trainable(network)), before)


def test_further_starts_lie_near_the_edge_and_are_labelled_rightly():
    x, y = sp.symbols("x y")
    size = x**2 + y**2 - 1  # the basin is the unit disc
    problem = nl.Problem(nl.System({x: size * x - y, y: size * y + x}), nl.Box([-2, -2], [2, 2]))
    basin = nl.Basin.simulate(problem, 2048).with_edge(problem, 1000, 0)
    radii = basin.starts[0].norm(dim=1).numpy()
    assert len(radii) == pytest.approx(3048, abs=5) and np.median(np.abs(radii[2048:] - 1)) < 0.1
    clear = np.abs(radii - 1) > 0.01
    assert (basin.stays[0].numpy() == (radii < 1))[clear].all()

import math

import numpy as np
import pytest
import sympy as sp
import torch

import neural_lyapunov as nl
from neural_lyapunov.networks.mlp import dense_layer
from neural_lyapunov.training.first_networks import quadratic_network
from neural_lyapunov.training.loop import descend
from neural_lyapunov.training.optimizers import Weights
from neural_lyapunov.training.particles import Climbers, Cloud

x, y, p = sp.symbols("x y p")
CUBIC = nl.Problem(nl.System({x: -x + x**3}), nl.Box([-2], [2]))


def quadratic_loss(matrix):
    """A loss whose V is ‖matrix·x‖²."""
    problem = nl.Problem(nl.System({x: -x, y: -y}), nl.Box([-1, -1], [1, 1]))
    return nl.Loss(problem, quadratic_network(np.array(matrix), problem.spec.structure.network_dim))


def test_the_cloud_is_uniform_over_a_tiny_thin_region():
    matrix = np.array([[300.0, 280.0], [0.0, 20.0]])
    cloud = Cloud(quadratic_loss(matrix), 8192, 1.0, torch.Generator().manual_seed(0))
    for _ in range(10):
        cloud.move()
    own = cloud.points[0].numpy() @ matrix.T
    # Uniform points of the unit disc have the covariance I/4.
    assert np.linalg.norm(own, axis=1).max() < 1 + 1e-5
    np.testing.assert_allclose(own.T @ own / len(own), np.eye(2) / 4, atol=0.015)


def test_climbers_find_a_constrained_maximum():
    cloud = Cloud(quadratic_loss(np.eye(2)), 512, 1.0, torch.Generator().manual_seed(0))

    def measure(points):
        return points, points.sum(-1), 0.25 - points.square().sum(-1), None

    climbers = Climbers(cloud, 32, measure, 5.0, cloud.points[:, :0])
    climbers.climb(cloud.points)
    assert (climbers.points[0] - math.sqrt(1 / 8)).norm(dim=1).median() < 0.01


def test_simulated_labels_and_costs_are_the_exact_ones():
    basin = nl.Basin.simulate(CUBIC, 512)
    starts = basin.starts[..., 0]
    assert torch.equal(basin.stays, starts.abs() < 1) and torch.equal(basin.left, ~basin.stays)
    # ∫(x/2)² dt = −log(1 − x²)/8 along x' = −x + x³.
    inner = (starts.abs() < 0.95) & (starts.abs() > 0.2)
    np.testing.assert_allclose(basin.cost[inner], -(1 - starts[inner] ** 2).log() / 8, rtol=0.04)


def test_fitting_the_cost_alone_proves_most_of_the_basin():
    objectives = [nl.FitCost(nl.Basin.simulate(CUBIC, 2048), 256)]
    V = nl.train(CUBIC, objectives=objectives, spec_weight=0, optimizer=nl.SOAP(0.01, 200, final_lr=1e-3)).V
    assert 1.9 < nl.certify(V, CUBIC.system, CUBIC.domain).volume() < 2.002


def test_the_region_grows_to_the_edge_of_the_basin():
    stage = nl.SOAP(0.01, 200, final_lr=1e-4, keep_best=False)
    V = nl.train(CUBIC, objectives=[nl.LargeRegion(256, period=16)], spec_weight=0, optimizer=stage, seed=1).V
    assert V([[-0.93], [0.93]]).max() < 1 < V([[-1.01], [1.01]]).min()


def test_smoothness_charges_the_stated_gains():
    network = nl.MLP(1, (2, 3), "tanh")
    network[0].weight.data[:] = torch.tensor([[2.0], [1.0]])
    network[2].weight.data[:] = torch.tensor([[3.0, 0.0], [4.0, 1.0], [0.0, 0.0]])
    request = nl.Smoothness(0.5).start(nl.Loss(CUBIC, network), torch.Generator())(0.0)
    assert request.loss(None).item() == pytest.approx(0.5 * (5 * 2**3 + 1 * 1**3))


def test_training_samples_the_whole_range_of_a_parameter():
    problem = nl.Problem(nl.System({x: -p * x}, {p: (1, 3)}), nl.Box([-1], [1]))
    rates = nl.Loss(problem, nl.MLP(1, (3,))).rates(torch.ones(200, 1, dtype=torch.float64))
    assert (rates.min(), rates.max()) == (-3, -1) and len(rates.unique()) > 10


def test_soap_beats_adam_on_a_badly_conditioned_fit():
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=generator))[0]
    inputs = torch.randn(256, 8, generator=generator) * torch.logspace(0, -3, 8) @ turn
    targets = inputs @ torch.randn(8, 3, generator=generator) + 1

    def error_after(stage):
        layer = dense_layer(torch.zeros(3, 8), torch.zeros(3))

        def error():
            return (layer(inputs) - targets).square().mean()

        descend(Weights(layer), [(lambda: lambda done: error, [stage])])
        return error().item()

    assert error_after(nl.SOAP(0.05, 300, final_lr=1e-4)) < error_after(nl.Adam(0.05, 300, final_lr=1e-4)) / 100


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: nl.LargeRegion(4), "points"),
        (lambda: nl.LargeRegion(margin=-1), "margin"),
        (lambda: nl.Smoothness(math.nan), "weight"),
        (lambda: nl.train(CUBIC, objectives=[nl.LargeRegion(counterexamples=[[1, 2]])]), "counterexamples"),
    ],
)
def test_bad_settings_are_named(make, name):
    with pytest.raises(nl.LyapunovError, match=name):
        make()


def test_a_start_in_the_shadow_of_an_obstacle_does_not_arrive():
    """The trajectories are rays, and a step of their integration is longer than the obstacle is wide."""
    problem = nl.Problem(nl.System({x: -x, y: -y}), nl.Box([-2, -2], [2, 2]) - nl.Ball([1, 0], 0.05))
    basin = nl.Basin.simulate(problem)
    a, b = basin.starts[0].T
    shaded, clear = (a > 1) & (b.abs() < 0.04 * a), b.abs() > 0.051 * a
    assert shaded.sum() > 30 and basin.left[0, shaded].all() and basin.stays[0, clear].all()

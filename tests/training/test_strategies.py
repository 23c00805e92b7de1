"""Each strategy's points, against integrals that are known in closed form."""

import math

import numpy as np
import pytest
import sympy as sp
import torch

import neural_lyapunov as nl
from tests.support.devices import DEVICE

BOX, BALL = nl.Box([-1, 0], [2, 0.5]), nl.Ball([1, -2], 1.5)
STRATEGIES = [
    nl.GridTraining(0.02),
    nl.StochasticTraining(20000),
    nl.QuasiRandomTraining(4000),
    nl.QuasiRandomTraining(1000, sampling_alg="sobol"),
    nl.QuasiRandomTraining(20000, sampling_alg="uniform", resampling=False, minibatch=2),
    nl.QuadratureTraining(),
]


def sampler(strategy, domain, integrand=lambda x: x[:, 0] ** 2, seed=0):
    return strategy.sampler(domain, torch.Generator(DEVICE).manual_seed(seed), integrand)


def mean(draw, integrand):
    points, weights = draw()
    return float(integrand(points).mean() if weights is None else integrand(points) @ weights)


@pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
@pytest.mark.parametrize(("domain", "moment"), [(BOX, (1.5**2 + 0.25**2) / 3), (BALL, 1.5**2 / 2)], ids=["box", "ball"])
def test_points_lie_in_the_domain_and_give_its_second_moment(strategy, domain, moment):
    def spread(x):
        return (x - x.new_tensor(domain.center.tolist())).square().sum(1)

    draw = sampler(strategy, domain, spread)
    points, weights = draw()
    assert points.dtype == torch.float64 and points.device.type == DEVICE and domain.contains(points).all()
    assert weights is None or (weights.min() > 0 and float(weights.sum()) == pytest.approx(1))
    assert mean(draw, spread) == pytest.approx(moment, rel=0.02)
    assert torch.equal(points, sampler(strategy, domain, spread)()[0])


@pytest.mark.parametrize(
    "strategy",
    [nl.GridTraining(0.2), nl.StochasticTraining(99), nl.QuasiRandomTraining(99), nl.QuadratureTraining()],
    ids=repr,
)
@pytest.mark.parametrize("domain", [nl.Box([-1, -1], [1, 1]), nl.Ball([0, 0], 1)], ids=repr)
def test_a_spec_with_no_fixed_point_term_trains(strategy, domain):
    x, v = sp.symbols("x v")
    spec = nl.NeuralLyapunovSpecification(
        nl.PositiveSemiDefiniteStructure(2),
        nl.DontCheckNonnegativity(check_fixed_point=False),
        nl.ExponentialStability(0.2),
    )
    problem = nl.Problem(nl.System({x: v, v: -x - v}), domain, spec)
    history = nl.train(problem, strategy=strategy, optimizer=nl.Adam(0.01, 80), device=DEVICE).history
    assert history[-10:].mean() < history[0] / 4


def test_a_grid_steps_from_the_lower_corner_and_keeps_an_end_that_rounding_would_lose():
    points, _ = sampler(nl.GridTraining([0.1, 0.4]), nl.Box([0, 1], [0.3, 2]))()
    np.testing.assert_allclose(points.cpu(), [(a, b) for a in (0, 0.1, 0.2, 0.3) for b in (1, 1.4, 1.8)])
    assert len(sampler(nl.GridTraining(1), nl.Ball([0, 0], 2))()[0]) == 13


def test_a_latin_hypercube_permutes_the_midpoints_afresh():
    draw = sampler(nl.QuasiRandomTraining(50), BOX)
    first, second = draw()[0].cpu(), draw()[0].cpu()
    midpoints = BOX.lower + (np.arange(50)[:, None] + 0.5) / 50 * (BOX.upper - BOX.lower)
    np.testing.assert_allclose(first.sort(0).values, midpoints)
    assert set(map(tuple, first.tolist())) != set(map(tuple, second.tolist()))


def test_without_resampling_only_the_minibatch_sets_occur():
    draw = sampler(nl.QuasiRandomTraining(10, resampling=False, minibatch=3), BOX)
    assert len({draw()[0].cpu().numpy().tobytes() for _ in range(60)}) == 3


def peak(center, width=0.02):
    return lambda x: torch.exp(-((x[:, 0] - center) ** 2) / (2 * width**2)) / (width * math.sqrt(2 * math.pi))


@pytest.mark.parametrize("reltol", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(
    ("dim", "integrand", "exact"),
    [
        (1, peak(0.3, 0.002), 1),
        (1, lambda x: (x[:, 0] > 0.501).double(), 0.499),
        (2, peak(0.7), 1),
        (2, lambda x: torch.relu(x.sum(1) - 1.3) ** 2, 0.7**4 / 12),
        (3, lambda x: x.sum(1).exp(), (math.e - 1) ** 3),
    ],
)
def test_quadrature_meets_its_tolerance(dim, integrand, exact, reltol):
    strategy = nl.QuadratureTraining(reltol=reltol, abstol=0, maxiters=20000)
    assert mean(sampler(strategy, nl.Box([0] * dim, [1] * dim), integrand), integrand) == pytest.approx(
        exact, rel=reltol
    )


def test_quadrature_spends_its_points_where_the_integrand_now_varies():
    centers = [0.2]
    draw = sampler(nl.QuadratureTraining(reltol=1e-9, abstol=0), nl.Box([0, 0], [1, 1]), lambda x: peak(centers[-1])(x))
    for center in (0.2, 0.8):
        centers.append(center)
        points = [draw()[0] for _ in range(10)][-1]
        assert 900 < len(points) <= 1000
        assert ((points[:, 0] - center).abs() < 0.1).double().mean() > 0.5


def test_quadrature_stops_early_on_an_easy_integrand_and_then_costs_one_call_a_step():
    calls = []
    draw = sampler(nl.QuadratureTraining(), BOX, lambda x: calls.append(len(x)) or x.sum(1) ** 2)
    sizes = [len(draw()[0]) for _ in range(5)]
    assert calls == sizes and max(sizes) <= 250


@pytest.mark.parametrize("dim", [4, 6, 10])
def test_quadrature_is_exact_for_cubics_in_many_dimensions(dim):
    def cubic(x):
        return (x**3).sum(1) + x[:, 0] * x[:, -1]

    assert mean(sampler(nl.QuadratureTraining(), nl.Box([0] * dim, [1] * dim), cubic), cubic) == pytest.approx(
        (dim + 1) / 4
    )


def test_the_logger_numbers_steps_across_stages():
    x, logger = sp.Symbol("x"), nl.NeuralLyapunovBenchmarkLogger()
    spec = nl.NeuralLyapunovSpecification(nl.NoAdditionalStructure(), nl.PositiveSemiDefinite(), nl.StabilityISL())
    problem = nl.Problem(nl.System({x: -x}), nl.Box([-1], [1]), spec)
    result = nl.train(problem, optimizer=[nl.Adam(steps=5)] * 2, logger=logger, log_frequency=3)
    assert logger.iterations == [3, 6, 9] and logger.losses == result.history[2::3].tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nl.GridTraining(0), "dx"),
        (lambda: sampler(nl.GridTraining([1, 1, 1]), BOX), "dx has 3"),
        (lambda: sampler(nl.GridTraining(1e-9), BOX), "dx asks"),
        (lambda: sampler(nl.GridTraining(9), BALL), "no point"),
        (lambda: nl.StochasticTraining(0.5), "points"),
        (lambda: nl.QuasiRandomTraining(0), "points"),
        (lambda: nl.QuasiRandomTraining(9, sampling_alg="Sobel"), "sampling_alg.*sobol"),
        (lambda: nl.QuadratureTraining(reltol=-1), "reltol"),
        (lambda: nl.QuadratureTraining(maxiters=0), "maxiters"),
        (lambda: sampler(nl.QuadratureTraining(), nl.Ball([0] * 30, 1)), "30 states"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(nl.LyapunovError, match=message):
        call()

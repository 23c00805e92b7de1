"""Training and `find_roa` for maps, held inputs, disturbances, flat equilibria, cuts and sets to include."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
import torch

import neural_lyapunov as nl
from neural_lyapunov.training.inclusion import largest_scale, outline
from tests.support.loop_judging import LoopJudge

x, y, u, w = sp.symbols("x y u w")
SQUARE = nl.Box([-2.5, -2.5], [2.5, 2.5])
SWING = {x: y, y: -sp.sin(x) - y}


def read(name):
    problem = nl.read_problem(f"conditions/{name}.toml")
    return problem.system, problem.domain


@pytest.mark.parametrize(
    ("name", "area"),
    [("discrete_obstacle", 7.5), ("two_machine_obstacles", 4.0), ("varying_van_der_pol", 6.5), ("gusty_pendulum", 36)],
)
def test_a_little_effort_proves_most_of_the_stay_set(name, area):
    system, domain = read(name)
    region = nl.find_roa(system, domain, effort=0.15)
    assert region.volume() > area and LoopJudge(system, domain, region.V).false_points(region) == 0
    assert (region.attractor is None) == (name != "gusty_pendulum")


def test_the_attractor_is_near_the_least_ellipse():
    """For ẍ + ẋ + x = w, the invariant ellipses have the areas π·0.04/(2a·(1 − a)·√(1 − a/2 + a²/4))."""
    a = np.linspace(0.01, 0.99, 999)
    least = (np.pi * 0.04 / (2 * a * (1 - a) * np.sqrt(1 - a / 2 + a**2 / 4))).min()
    system = nl.System({x: y, y: -x - y + w}, disturbances={w: (-0.2, 0.2)})
    assert 0.9 * least < nl.certify(np.eye(2), system, SQUARE).attractor.volume() < 1.03 * least


def test_a_sampled_policy_with_gusts_and_an_obstacle_is_one_call():
    policy = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), torch.nn.Tanh())
    policy[0].weight.data.fill_(-4.0)
    plant = nl.System({x: x / 2 + u + w}, inputs=[u], disturbances={w: (-0.1, 0.1)})
    loop, domain = nl.close_loop(plant, policy, sample_time=0.2), nl.Box([-3], [3]) - nl.Ball([1.5], 0.1)
    region = nl.find_roa(loop, domain, effort=0.2)
    # To the left, the gust and the drift outweigh the saturated input from −1.8 on.
    assert region.contains([[-1.7], [1.35]]).all() and not region.contains([[-1.801], [1.41], [1.7]]).any()
    assert region.attractor.volume() < 0.07 and "converges" not in str(region).split("limit")[0]


def test_a_held_plant_is_compared_with_its_formula_between_the_samples_too():
    slip = [0.0]
    plant = nl.System(lambda x, u: [u[0] + slip[0] * (u[0] + x[0])], states=1, inputs=1)
    loop = nl.close_loop(plant, lambda x: -x[0], sample_time=0.5)
    slip[0] = 5.0  # it changes nothing just after a sample
    with pytest.raises(nl.UnsupportedError, match="differs from the formula"):
        nl.certify(np.eye(1), loop, nl.Box([-1], [1]))


def test_the_fixed_point_may_be_that_of_the_undisturbed_system():
    region = nl.certify(x**2, nl.System({x: -x + w}, disturbances={w: (0, 0.2)}), nl.Box([-2], [2]))
    np.testing.assert_allclose(region.attractor.extent, [[0, 0.2]], atol=1e-3)


def test_a_declared_rate_is_for_each_step_of_a_map():
    system, domain = nl.System({x: x / 2 + x**3}, dt=0.01), nl.Box([-1], [1])
    spec = replace(nl.default_specification(system, domain), decrease_condition=nl.ExponentialStability(0.5))
    region = nl.find_roa(system, domain, spec=spec, effort=0.2)
    assert "V(x⁺)" in region.conditions[0] and "V̇" not in str(region)
    points = np.linspace(-1, 1, 401)[:, None]
    points = points[region.contains(points) & ~region.neighbourhood[0].contains(points)]
    assert len(points) > 150 and (region.V(system(points)) < 0.5 * region.V(points)).all()
    np.testing.assert_allclose(region.V.derivative(points), region.V(system(points)) - region.V(points), atol=1e-12)


def test_a_declared_condition_holds_outside_a_neighbourhood_of_the_attractor():
    system, domain = nl.System({x: -x + w}, disturbances={w: (-0.1, 0.1)}), nl.Box([-2], [2])
    spec = replace(nl.default_specification(system, domain), decrease_condition=nl.ExponentialStability(0.5))
    region = nl.find_roa(system, domain, spec=spec, effort=0.2)
    points = np.linspace(-2, 2, 401)[:, None]
    points = points[region.contains(points) & ~region.neighbourhood[0].contains(points)]
    assert len(points) > 300
    for gust in (-0.1, 0.1):
        assert (region.V.derivative(points, system.with_parameters(w=gust)) < -0.5 * region.V(points)).all()


def test_training_stays_off_an_invariant_edge_only_where_it_must():
    system = nl.System({x: x * (1 - x - y), y: y * (x / 2 - 1)}, fixed_point=[1, 0])
    region = nl.find_roa(system, nl.Box([0, 0], [2, 2]), effort=0.15)
    assert region.contains([[0.3, 0.0], [1.9, 0.0], [1.0, 1.5]]).all() and not region.contains([0.0, 1.0])


def test_a_flat_equilibrium_gets_more_than_its_funnel():
    system, domain = nl.System({x: y, y: -(x**3) + x**5 / 2 - y}), nl.Box([-2, -2], [2, 2])
    region = nl.find_roa(system, domain, effort=0.15)
    assert region.attractor is None and region.volume() > 2 * nl.certify(np.eye(2), system, domain).volume()
    assert LoopJudge(system, domain).false_points(region) == 0


@pytest.mark.parametrize("rates", [(y, -(x**3) - x**2 * y), (y - x**3, -(x**3)), (y - x**3, -(x**5))])
def test_states_of_different_orders_converge(rates):
    region = nl.certify(np.eye(2), nl.System(rates, states=[x, y]), nl.Box([-1, -1], [1, 1]))
    assert region.attractor is None and region.contains([0.4, 0.2])


@pytest.mark.parametrize("rates", [(y, -(x**3) + y**3), (y, x**3 - y**3), (y, -(x**3)), (-(x**3), 1e-7 * y**3 - y**5)])
def test_states_of_different_orders_that_do_not_converge_get_no_region(rates):
    with pytest.raises((nl.EquilibriumError, nl.NotProvedError)):
        nl.certify(np.eye(2), nl.System(rates, states=[x, y]), nl.Box([-1, -1], [1, 1]))


def test_a_state_that_no_disturbance_reaches_has_a_thin_attractor():
    region = nl.certify(np.eye(2), nl.System({x: -x + w, y: -y}, disturbances={w: (-0.2, 0.2)}), SQUARE)
    assert region.share() > 0.99 and (np.abs(region.attractor.extent).max(1) < [0.21, 0.02]).all()


class TestInclude:
    def test_it_ends_once_the_set_is_covered(self):
        starts = nl.Ellipsoid([0.2, 0], np.diag([4, 9]))
        region = nl.find_roa(nl.System(SWING), SQUARE, include=starts)
        assert region.covers(starts) and region.limit.cause == "nothing" and "covers" in region.limit.reason

    def test_a_set_that_no_quadratic_holds_is_covered(self):
        system, domain = read("two_machine")
        starts = nl.Ball([2.0, -1.7], 0.25)
        assert nl.find_roa(system, domain, include=starts, effort=0.2).covers(starts)

    def test_a_set_that_is_too_large_gets_nearly_the_largest_copy(self):
        system, starts = nl.System({x: -x + x**3}), nl.Box([-0.5], [2])
        region = nl.find_roa(system, nl.Box([-3], [3]), include=starts, effort=0.2)
        assert region.covers(nl.Box([-0.245], [0.98])) and "scaled by about 0." in region.limit.reason

    def test_the_scale_of_a_set_away_from_the_fixed_point(self):
        ball, points = nl.Ball([0, 0], 1), outline(nl.Box([1, 1], [3, 4]), 512)
        assert largest_scale(points, torch.zeros(2), ball.contains) == pytest.approx(1 / 5, rel=0.01)

    @pytest.mark.parametrize(("given", "message"), [([0, 1], "include must be"), (nl.Ball([0], 1), "has 1 axes")])
    def test_a_mistake_is_named(self, given, message):
        with pytest.raises(nl.LyapunovError, match=message):
            nl.find_roa(nl.System(SWING), SQUARE, include=given)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "area"), [("sampled_pendulum", 15.2), ("flat_cubic", 2.3)])
def test_the_slower_kinds_at_full_effort(name, area):
    system, domain = read(name)
    region = nl.find_roa(system, domain)
    assert region.volume() > area and region.attractor is None and region.check()
    assert LoopJudge(system, domain).false_points(region) == 0

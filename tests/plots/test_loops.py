"""The pictures of maps, held inputs, disturbances and cut domains, against what is known in closed form."""

from types import SimpleNamespace

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure

import neural_lyapunov as nl
from neural_lyapunov.plots.flow import LOST, RETURNS, STAYS, fates
from neural_lyapunov.plots.paths import switched_paths

x, y, u, w = sp.symbols("x y u w")
SQUARE = nl.Box([-2, -2], [2, 2])
FLIP = nl.System(np.diag([-0.5, 0.5]), dt=0.25)
PUSHED = nl.System({x: -x + w, y: -y}, disturbances={w: (-0.2, 0.2)})

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def drawn(ax, label):
    assert label in [text.get_text() for text in ax.get_legend().get_texts()]
    return next(patch for patch in ax.patches if patch.get_label() == label).get_path()


def known(system, domain, contains):
    return SimpleNamespace(system=system, domain=domain, contains=contains)


def test_a_slice_shows_its_part_of_a_cut_and_of_the_starts(ax):
    domain = nl.Ball([0, 0, 0], 2) - nl.Ball([0, 0, 1.2], 0.5)
    roa = nl.certify(np.eye(3), nl.System(-np.eye(3)), domain, effort=0.1)
    roa.plot(ax, at={"x3": 0.9}, basin=False, include=nl.Ellipsoid([0, 0, 0], np.eye(3) / 1.5**2))
    for label, radius in (("cut from the domain", 0.4), ("starts to include", 1.2)):
        assert np.linalg.norm(drawn(ax, label).vertices, axis=1) == pytest.approx(radius, abs=0.01)
    roa.plot(ax := Figure().add_subplot(), project=True, include=nl.Box([-1, -0.5, 0], [1, 0.5, 0.1]))
    assert np.abs(drawn(ax, "starts to include").vertices).max(0) == pytest.approx([1, 0.5], abs=0.01)


def test_the_attractor_is_drawn_and_the_basin_says_what_the_disturbance_was(ax):
    spring = nl.System({x: y, y: -x - y + w}, disturbances={w: (-0.2, 0.2)})
    roa = nl.certify(nl.qlf(spring), spring, SQUARE, effort=0.1)
    outline = drawn(roa.plot(ax), "attractor")
    assert roa.attractor.contains(outline.vertices).all() and outline.contains_points([[0.19, 0], [-0.19, 0]]).all()
    assert len(drawn(ax, "basin (simulated, w at mid-range)"))


@pytest.mark.parametrize("declared", [False, True])
def test_the_conditions_fail_where_the_worst_disturbance_wins(ax, declared):
    spec = nl.meta_nlf_specification()
    nl.plot_conditions(x**2 + y**2, nl.Problem(PUSHED, SQUARE, spec) if declared else SQUARE, ax=ax, system=PUSHED)
    assert np.abs(drawn(ax, "conditions fail").vertices).max(0) == pytest.approx([0.2, 0.1], abs=0.02)
    assert "worst ends of the bounds of w" in ax.get_title()


def test_a_map_is_judged_by_its_difference(ax):
    system = nl.System({x: -x / 2 + x**3}, dt=True)  # x² falls just where x² < 1.5
    problem = nl.Problem(system, nl.Box([-2], [2]), nl.meta_nlf_specification())
    failing = drawn(nl.plot_conditions(x**2, problem, ax=ax), "conditions fail")
    assert np.abs(failing.vertices[:, 0]).min() == pytest.approx(1.5**0.5, abs=0.01)
    nl.plot_derivative(x**2, problem, ax=(ax := Figure().add_subplot()))
    points, values = ax.lines[-1].get_data()
    assert values == pytest.approx(system(points[:, None])[:, 0] ** 2 - points**2) and "V(x^+)" in ax.get_ylabel()


def test_one_held_state_shows_the_next_sample_and_the_diagonal(ax):
    loop = nl.close_loop(nl.System({x: x + u}, inputs=[u]), -2 * x, sample_time=0.5)
    nl.certify(x**2, loop, nl.Box([-1], [1]), effort=0.1).plot(ax, basin=False)
    diagonal, graph = (line.get_xydata() for line in ax.lines[:2])
    assert np.array_equal(*diagonal.T) and graph[:, 1] == pytest.approx((2 - np.exp(0.5)) * graph[:, 0], abs=1e-6)
    assert ax.get_ylabel() == "x⁺"


def test_the_dots_of_a_portrait_are_steps_of_the_map(ax):
    nl.certify(np.eye(2), FLIP, SQUARE, effort=0.1).plot(ax, basin=False)
    dots = ax.lines[0].get_xydata()[ax.lines[0].get_markevery()].reshape(121, -1, 2)
    shown = np.isfinite(dots[:, 1]).all(1)
    assert shown.sum() > 1 and dots[shown, 1] == pytest.approx(FLIP(dots[shown, 0]))


def test_a_map_jumps_over_a_cut_and_a_flow_runs_into_it():
    domain, starts = nl.Box([-4], [4]) - nl.Box([1.4], [1.6]), np.array([[2.0], [3.0]])

    def near(points):
        return np.abs(points[:, 0]) < 0.5

    assert fates(known(nl.System({x: x / 2}, dt=100.0), domain, near), starts).tolist() == [STAYS, RETURNS]
    assert fates(known(nl.System({x: -x}), domain, near), starts).tolist() == [RETURNS, RETURNS]


def test_passing_through_the_region_between_samples_is_no_arrival():
    loop = nl.close_loop(nl.System({x: u}, inputs=[u]), -x - x**3, sample_time=1.0)  # x⁺ = −x³
    region = known(loop, nl.Box([-3], [3]), lambda points: np.abs(points[:, 0]) < 0.5)
    assert fates(region, np.array([[0.9], [1.1]])).tolist() == [STAYS, LOST]


def test_a_start_near_a_flat_equilibrium_is_given_the_time_that_it_needs():
    region = known(nl.System({x: -(x**3)}), nl.Box([-1], [1]), lambda points: np.abs(points[:, 0]) < 0.002)
    assert fates(region, np.array([[0.9]])).tolist() == [STAYS]


def test_the_steps_of_a_map_are_points_at_their_times(ax):
    times, values = nl.plot_trajectories(FLIP, [1, 1], ax=ax).lines[1].get_data()
    steps = np.arange(len(times))
    assert 6 < len(times) < 10 and times == pytest.approx(steps / 4) and values == pytest.approx((-0.5) ** steps)
    assert ax.lines[1].get_linewidth() == 0 and ax.lines[1].get_marker() == "o"


def test_each_start_gets_its_own_signal_within_the_bounds(ax):
    system = nl.System({x: w}, dt=0.1, disturbances={w: (-1, 2)})
    signals = switched_paths(system, np.zeros((2, 1)), np.arange(100) * 0.1, 0)[:, 1:, 0]
    assert set(signals[0]) == set(signals[1]) == {-1, 2} and (signals[0] != signals[1]).any()
    values = nl.plot_trajectories(PUSHED, [0, 0], ax=ax, duration=40).lines[1].get_ydata()
    assert 0.15 < np.abs(values).max() <= 0.2 and "w switching at random" in ax.get_title()


def test_an_animation_shows_the_thrust_that_is_held():
    plant = nl.QuadrotorPlanar(defaults=[1, 1, 10, 1])
    loop = nl.close_loop(plant, [5 - plant.states[1]] * 2, sample_time=1.0)
    movie = nl.plot_quadrotor_planar(nl.simulate(loop, [0, 1, 0, 0, 0, 0], 0.9), N=4)

    def thrust(index):
        arrow = next(line for line in movie.frame(index).axes[0].lines if line.get_label() == "thrust").get_xydata()
        return np.linalg.norm(arrow[1] - arrow[0])

    assert [thrust(0), thrust(3)] == pytest.approx([0.75 * 4 / 5] * 2)

"""Simulating maps, held inputs and disturbances, against exact answers."""

import math

import numpy as np
import pytest
import scipy.integrate
import sympy as sp
import torch

import neural_lyapunov as nl

x, y, u, k, w, v = sp.symbols("x y u k w v")
HALVING = nl.System({x: k * x}, {k: 0.5}, dt=0.1)
PUSHED = nl.System({x: -k * x + w}, {k: 1.0}, disturbances={w: (0, 0.4)})
TWICE_PUSHED = nl.System({x: w, y: v}, disturbances={w: (-1, 1), v: (0, 2)})


def test_a_map_takes_the_whole_steps_that_fit():
    seen = []
    run = nl.simulate(HALVING, [[8], [-16]], 0.3, times=[0, 0.05, 0.1, 0.29, 0.3], watch=lambda *a: seen.append(a))
    assert run.states[0, :, 0].tolist() == [8, 8, 4, 2, 1]
    assert run.final.tolist() == [[1], [-2]] and run.time == pytest.approx(0.3) and (run.status == "finished").all()
    assert [float(t[0]) for _, t, *_ in seen] == pytest.approx([0.1, 0.2, 0.3])
    assert all((dt == 0.1).all() and (after == before / 2).all() for _, _, before, after, dt in seen)
    longer = nl.simulate(HALVING, [8], 0.39)
    assert longer.time == pytest.approx(0.3) and longer.at([0.2, 0.39]).tolist() == [[2], [1]]
    assert nl.simulate(HALVING, [8], 0.05, times=[0.05]).states.tolist() == [[8]]
    assert nl.simulate(HALVING, np.ones((2, 1)), 0.2, parameters=[[2], [3]]).final.tolist() == [[4], [9]]
    assert nl.simulate(HALVING, np.ones((0, 1)), 1, times=[1]).states.shape == (0, 1, 1)


def test_each_start_of_a_map_has_its_own_outcome():
    system = nl.System({x: x**40, y: sp.sqrt(y) - 1 + x}, dt=True)
    starts = [[1, 1], [1e10, 1], [2, 1], [0, 4], [1, 16]]
    run = nl.simulate(system, starts, 5, times=[1, 5], watch=lambda i, t, *_: (i == 4) & (t == 2))
    assert run.status.tolist() == ["finished", "diverged", "diverged", "undecided", "stopped"]
    assert run.time.tolist() == [5, 0, 1, 3, 2] and np.isfinite(run.final).all()
    assert np.isnan(run.states[..., 0]).tolist() == [[0, 0], [1, 1], [0, 1], [0, 1], [0, 1]]
    np.testing.assert_array_equal(run.at([1, 5]), run.states)
    assert [nl.simulate(HALVING, [1], 1, max_steps=n).status for n in (9, 10)] == ["undecided", "finished"]


def test_a_held_integrator_moves_in_straight_lines():
    loop = nl.close_loop(nl.System({x: u}, inputs=[u]), [-3 * x], sample_time=0.25)
    times, seen = np.linspace(0, 1.1, 23), []
    run = nl.simulate(loop, [[1], [-2]], 1.1, times=times, watch=lambda i, t, *_: seen.extend(t[i == 0].tolist()))
    samples = np.floor(times / 0.25)
    exact = 0.25**samples * (1 - 3 * (times - 0.25 * samples))
    assert run.states[..., 0] == pytest.approx(np.outer([1, -2], exact), abs=1e-12)
    assert run.at([0.3])[0, 0, 0] == pytest.approx(0.25 * 0.85)
    assert {0.25, 0.5, 0.75, 1.0, 1.1} <= set(seen) and len(seen) < 10


@pytest.mark.parametrize("lag", [1.0, 1e-5])
def test_a_held_and_disturbed_plant_agrees_with_scipy_period_by_period(lag):
    plant = nl.System({x: sp.sin(x) + y, y: (u + w - y) / k}, {k: lag}, inputs=[u], disturbances={w: (-1, 1)})
    loop = nl.close_loop(plant, [-2 * sp.tanh(2 * x) - y / 2], sample_time=0.2)
    state, middles = np.array([0.7, -0.3]), []

    def rate(t, z, held):
        return [math.sin(z[0]) + z[1], (held + math.sin(5 * t) - 0.3 * z[1] - z[1]) / lag]

    for t in 0.2 * np.arange(3):
        held = -2 * math.tanh(2 * state[0]) - state[1] / 2
        middle, state = scipy.integrate.solve_ivp(
            rate, (t, t + 0.2), state, "LSODA", [t + 0.1, t + 0.2], args=[held], rtol=1e-10, atol=1e-12
        ).y.T
        middles.append(middle)
    gust = {w: lambda t, z: np.sin(5 * t) - 0.3 * z[:, 1]}
    run = nl.simulate(
        loop, [[0.7, -0.3], [0, 0]], 0.6, rtol=1e-6, times=[0.1, 0.3, 0.5], disturbances=gust, max_steps=600
    )
    assert run.final[0] == pytest.approx(state, abs=1e-5)
    assert run.states[0] == pytest.approx(np.array(middles), abs=1e-5)


def test_constant_disturbances():
    def final(**options):
        return nl.simulate(TWICE_PUSHED, np.zeros((3, 2)), 1, **options).final

    assert final() == pytest.approx(np.tile([0, 1], (3, 1)))
    assert final(disturbances=[5, -1]) == pytest.approx(np.tile([5, -1], (3, 1)))
    assert final(disturbances={"w": [1, 2, 3]}) == pytest.approx(np.array([[1, 1], [2, 1], [3, 1]]))
    each = np.arange(6.0).reshape(3, 2)
    assert final(disturbances=each) == pytest.approx(each)
    run = nl.simulate(PUSHED, [0], 1, parameters=[2, 0], disturbances=4)
    assert run.parameters.tolist() == [2, 4] and run.at([1]) == pytest.approx(2 - 2 * math.exp(-2))


@pytest.mark.parametrize(
    ("gust", "convert"),
    [
        (np.sin, np.array),
        (lambda t: math.sin(t), np.array),
        ({w: lambda t: np.sin(t)}, np.array),
        (torch.sin, torch.tensor),
    ],
)
def test_a_disturbance_that_is_a_function_of_time(gust, convert):
    run = nl.simulate(PUSHED, convert([[0.0], [1.0]]), 3, disturbances=gust, rtol=1e-6)
    exact = (math.sin(2) - math.cos(2)) / 2 + np.array([0.5, 1.5]) * math.exp(-2)
    assert np.asarray(run.at([2]))[:, 0, 0] == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize(
    "gust",
    [
        lambda t, z: -z,
        lambda t, z: -z * np.hypot(z[..., 0], z[..., 1])[..., None] / np.linalg.norm(z),  # of one state, too
        lambda t, z: [-z[:, 0], -z[:, 1]],
        lambda t, z: [-z[0], -z[1]],  # written for one state, and there are as many starts as states
        {v: lambda t, z: -z[1], w: lambda t, z: -z[..., 0]},
    ],
)
def test_a_disturbance_that_reads_the_state(gust):
    starts = np.array([[1.0, 2], [3, 4]])
    run = nl.simulate(TWICE_PUSHED, starts, 1, disturbances=gust, rtol=1e-5)
    assert run.final == pytest.approx(starts / math.e)


def test_a_list_may_mix_functions_of_time_with_numbers():
    run = nl.simulate(TWICE_PUSHED, np.zeros((2, 2)), 1, disturbances=lambda t: [np.cos(t), 3], rtol=1e-5)
    assert run.final == pytest.approx(np.tile([math.sin(1), 3], (2, 1)))


def test_a_gust_is_not_passed_over_at_rest_and_a_map_reads_it_at_each_step():
    run = nl.simulate(TWICE_PUSHED, [0, 0], 10, rtol=1e-5, disturbances=lambda t: [1 if 7 < t < 7.2 else 0, 0])
    assert run.final == pytest.approx([0.2, 0], abs=1e-3)
    total = nl.System({x: x + w}, dt=0.5, disturbances={w: (0, 1)})
    assert nl.simulate(total, [0], 2, disturbances=lambda t: t).final == [0 + 0.5 + 1 + 1.5]


@pytest.mark.parametrize(
    ("system", "gust", "message"),
    [
        (HALVING, 1, "no disturbances"),
        (PUSHED, {k: 1}, "there is no 'k'"),
        (PUSHED, math.nan, "finite"),
        (PUSHED, "gusty", "real numbers"),
        (TWICE_PUSHED, 1, "2 numbers"),
        (TWICE_PUSHED, np.sin, "must return 2 values"),
        (PUSHED, lambda x, t: t, r"\(t\) or \(t, x\)"),
    ],
)
def test_bad_disturbances_are_refused(system, gust, message):
    with pytest.raises(nl.LyapunovError, match=message):
        nl.simulate(system, np.zeros(system.dim), 1, disturbances=gust)

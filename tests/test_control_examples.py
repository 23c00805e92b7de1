"""The examples of a control engineer's jobs, at a small effort."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_lqr_loop_has_a_larger_region_than_its_own_cost_proves():
    pytest.importorskip("control")
    example = runpy.run_path(str(EXAMPLES / "lqr_python_control.py"))
    regions, (loop, _) = example["prove"](effort=0.1), example["design"]()
    assert regions["neural"].volume() > 2 * regions["LQR cost"].volume() > 5
    points = np.random.default_rng(0).uniform([-2, -6], [2, 6], (400, 2))
    inside = points[regions["neural"].contains(points)]
    for start in inside[np.argsort(-regions["neural"].V(inside))[:3]]:  # the starts nearest the edge
        end = solve_ivp(lambda t, x: loop.dynamics(t, x, [0]), (0, 8), start, rtol=1e-5).y[:, -1]
        assert np.abs(end).max() < 1e-3


def test_the_learned_controller_is_proved_to_swing_up_from_rest():
    example = runpy.run_path(str(EXAMPLES / "swing_up.py"))
    policy, roa = example["swing_up"](effort=0.1)
    assert roa.contains([0, 0])
    motion = solve_ivp(lambda t, x: [x[1], policy(x)[0] - 0.2 * x[1] - np.sin(x[0])], (0, 80), [0, 0], rtol=1e-6)
    assert motion.y[:, -1] == pytest.approx([np.pi, 0], abs=1e-3)
    assert np.abs(policy(motion.y.T)).max() <= example["MOST_TORQUE"]


@pytest.fixture(scope="module")
def nine_bus():
    return runpy.run_path(str(EXAMPLES / "critical_clearing_time.py"))


def test_the_network_data_give_the_problem_file_and_rest_before_the_fault(nine_bus):
    cleared, x = nine_bus["CLEARED"].system, np.random.default_rng(0).uniform(-2, 2, (200, 4))
    # The file has the book's matrix, which is printed to three decimals.
    assert np.abs(nine_bus["grid"](open_line=(5, 7))(x) - cleared(x)).max() < 1e-3 * np.abs(cleared(x)).max()
    assert np.abs(nine_bus["grid"]()(nine_bus["BEFORE"])).max() < 0.03


@pytest.mark.slow
def test_the_proved_clearing_time_is_most_of_the_simulated_one(nine_bus):
    path = nine_bus["fault_on"]()
    safe = nine_bus["proved_clearing_time"](nine_bus["prove"](effort=0.3), path)
    critical = nine_bus["simulated_clearing_time"](path)
    assert 0.6 * critical < safe < critical == pytest.approx(0.175, abs=0.002)


@pytest.mark.slow
def test_the_digital_policy_avoids_the_obstacle_and_ends_in_the_attractor():
    example = runpy.run_path(str(EXAMPLES / "digital_policy.py"))
    roa, random = example["prove"](policy := example["imitate"](), effort=0.2), np.random.default_rng(0)
    points = random.uniform(-2, 2, (2000, 2))
    x, step = points[roa.contains(points)], example["SAMPLE_TIME"] / 20
    assert roa.volume() > 7 and roa.attractor.volume() < 0.05 * roa.volume()
    for _ in range(400):
        torque = example["MOST_TORQUE"] * policy(torch.tensor(x).float()).detach().numpy()[:, 0]
        for _ in range(20):
            gust = example["GUST"] * np.sign(x[:, 1])  # it pushes the way that the pendulum swings
            x = x + step * np.c_[x[:, 1], np.sin(x[:, 0]) - 0.2 * x[:, 1] + torque + gust]
            assert roa.domain.contains(x).all()
    assert roa.attractor.contains(x).all()

"""The simulator against exact solutions."""

import math
import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import sympy as sp
import torch

import neural_lyapunov as nl
from neural_lyapunov.systems import stepping
from neural_lyapunov.systems.rates import Rates, Setting

x, y, k = sp.symbols("x y k")
DECAY = nl.System({x: -k * x}, {k: 1.0})
SPIRAL = nl.System({x: -0.1 * x + 2 * y, y: -2 * x - 0.1 * y})
LOGISTIC = nl.System({x: x * (1 - x)})
# y − x² decays at the rate k, so x = x₀·e⁻ᵗ and y = x² + (y₀ − x₀²)·e⁻ᵏᵗ.
SLOW_AND_FAST = nl.System({x: -x, y: -k * (y - x**2) - 2 * x**2}, {k: 1e6})


def spiral(starts, times):
    return np.stack([starts @ scipy.linalg.expm(t * np.array([[-0.1, 2], [-2, -0.1]])).T for t in times], 1)


def slow_and_fast(starts, rates, times):
    slow = starts[:, :1] * np.exp(-times)
    return np.stack([slow, slow**2 + (starts[:, 1:] - starts[:, :1] ** 2) * np.exp(-rates * times)], -1)


class Steps:
    """A watch that keeps what it is shown."""

    def __init__(self):
        self.calls = []

    def __call__(self, *seen):
        self.calls.append(seen)

    def column(self, position):
        return torch.cat([call[position] for call in self.calls]).numpy()


@pytest.mark.parametrize("rtol", [1e-3, 1e-5, 1e-8, 1e-12])
def test_the_error_follows_the_tolerance_at_the_end_and_between_the_steps(rtol):
    starts, times = np.random.default_rng(0).uniform(-1, 1, (20, 2)), np.linspace(0, 10, 301)
    run = nl.simulate(SPIRAL, starts, 10, rtol=rtol, atol=rtol / 100, times=times)
    assert (run.status == "finished").all() and (run.time == 10).all()
    assert np.abs(run.states - spiral(starts, times)).max() < 10 * rtol
    assert np.array_equal(run.states[:, 0], starts) and np.array_equal(run.states[:, -1], run.final)


@pytest.mark.parametrize(
    ("rtol", "stiff", "order", "h"), [(1e-4, False, 5, 0.05), (1e-8, False, 8, 0.1), (1e-4, True, 4, 0.02)]
)
def test_each_method_has_its_order(rtol, stiff, order, h):
    stepper = stepping.Stepper(Rates(SLOW_AND_FAST, []), rtol, np.ones(1), torch.device("cpu"))
    start, sizes = np.array([[1.0, 2.0]]), np.array([h, h / 2, 1e-4])
    columns, p = torch.tensor(start.T).repeat(1, 3), torch.tensor([[3.0]], dtype=torch.float64)
    at = Setting(columns.new_zeros(3), p, p[:0])
    trial = stepper(columns, stepper.rate(columns, at), torch.tensor(sizes), at, torch.full((3,), stiff))
    errors = np.linalg.norm(trial.x.numpy().T - slow_and_fast(start, 3.0, sizes)[0], axis=1)
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order + 1, abs=0.3)
    assert errors[2] < 1e-14  # a slip in a coefficient's tenth digit would show here


@pytest.mark.parametrize("rtol", [1e-4, 1e-8])
@pytest.mark.parametrize("entries", [stepping.ENTRIES, 6])
def test_stiff_and_easy_starts_share_a_batch(rtol, entries, monkeypatch):
    monkeypatch.setattr(stepping, "ENTRIES", entries)  # 6 splits the batch into several passes
    starts, times = np.array([[1, 2], [0.5, -1], [-1, 0], [2, 4.0]]), np.linspace(0, 5, 41)
    rates = np.array([[3], [1e4], [1e9], [0.5]])
    # Explicit steps alone would number 10⁹.
    run = nl.simulate(
        SLOW_AND_FAST, starts, 5, rtol=rtol, atol=rtol / 100, parameters=rates, times=times, max_steps=999
    )
    assert (run.status == "finished").all()
    assert np.abs(run.states - slow_and_fast(starts, rates, times)).max() < 10 * rtol


def test_robertsons_reactions_reach_the_published_state():
    z = sp.Symbol("z")
    system = nl.System({x: -0.04 * x + 1e4 * y * z, y: 0.04 * x - 1e4 * y * z - 3e7 * y**2, z: 3e7 * y**2})
    run = nl.simulate(system, [1, 0, 0], 40, atol=[1e-10, 1e-14, 1e-10], max_steps=2000)
    assert run.final == pytest.approx([0.7158270687, 9.185534765e-6, 0.2841637457], rel=1e-7)


def test_a_relaxation_oscillation_jumps_at_its_asymptotic_time():
    mu = 1000
    # The slow motion from x = 2 to the fold at x = 1, and the delay there, which is set by Airy's first zero.
    jump = (1.5 - math.log(2)) * mu + 2.338107 * mu ** (-1 / 3)
    system = nl.System({x: y, y: mu * (1 - x**2) * y - x})
    times = np.array([-0.02, 0.02]) + jump
    before, after = nl.simulate(system, [2, 0], times[1], rtol=1e-6, atol=1e-9, times=times, max_steps=2000).states[
        :, 0
    ]
    assert 0.8 < before < 1 and after == pytest.approx(-2, abs=0.01)


def test_a_start_that_is_no_longer_stiff_returns_to_explicit_steps():
    z, w = sp.symbols("z w")
    system = nl.System({x: -10 * x, y: -1e6 * x * (y - z), z: w, w: -z})
    steps = Steps()
    run = nl.simulate(system, [1, 0, 1, 0], 100, watch=steps)
    assert run.final[2:] == pytest.approx([math.cos(100), -math.sin(100)], abs=1e-6)
    assert (steps.column(1) > 10).sum() < 300  # order 4 takes over 2,000 steps for these turns


@pytest.mark.parametrize(("rate", "end"), [(x**2, 1), (x**7, 1 / 6), (sp.exp(x), 1 / math.e), (-1 / x, 0.5)])
def test_a_singularity_is_reported_at_its_time(rate, end):
    run = nl.simulate(nl.System({x: rate}), [1.0], 5)
    assert run.status == "diverged" and run.time == pytest.approx(end, rel=1e-6) and np.isfinite(run.final).all()


def test_a_diverging_start_leaves_the_others_alone():
    starts, times = np.array([[0.5], [2], [-0.9], [0]]), np.array([0.1, 1])
    run = nl.simulate(nl.System({x: -x + x**3}), starts, 1, times=times)
    assert run.status.tolist() == ["finished", "diverged", "finished", "finished"]
    with np.errstate(invalid="ignore"):
        exact = starts / np.sqrt(starts**2 + (1 - starts**2) * np.exp(2 * times))
    assert run.states[..., 0] == pytest.approx(exact, rel=1e-6, nan_ok=True)
    assert repr(run) == "Simulation(3 finished, 1 diverged)"


def test_exponential_growth_diverges_before_it_overflows():
    run = nl.simulate(nl.System({x: x}), [1.0], 1e4)
    assert run.status == "diverged" and run.final[0] == pytest.approx(math.exp(run.time), rel=1e-5)


def test_undefined_dynamics_are_undecided():
    run = nl.simulate(nl.System({x: -1 - sp.sqrt(x)}), [[1], [-1], [100]], 2)
    assert run.status.tolist() == ["undecided", "undecided", "finished"]
    assert run.time == pytest.approx([2 - 2 * math.log(2), 0, 2], abs=1e-6)


def test_running_out_of_steps_is_undecided_and_keeps_the_state_reached():
    run = nl.simulate(SPIRAL, [[1.0, 0]], 1e3, max_steps=20)
    assert run.status[0] == "undecided" and 0 < run.time[0] < 1e3
    assert run.final == pytest.approx(spiral(np.array([[1.0, 0]]), run.time)[:, 0], abs=1e-7)


def test_sliding_along_a_jump_is_undecided():
    assert nl.simulate(nl.System({x: -sp.sign(x)}), [0.7], 5, max_steps=300).status == "undecided"


def test_saturation_is_integrated_through_its_kink():
    run = nl.simulate(nl.System({x: sp.Max(-1, sp.Min(1, -x))}), [[3], [-2]], 4)
    assert run.final[:, 0] == pytest.approx([math.exp(-2), -math.exp(-3)], abs=1e-6)


def test_the_watch_sees_every_step_once_and_in_order():
    starts, steps = np.array([[1.0, 0], [0, 1e-3], [30, 5]]), Steps()
    run = nl.simulate(SPIRAL, starts, 5, rtol=1e-4, atol=1e-5, max_step=0.4, watch=steps)
    index, t, before, after, dt = map(steps.column, range(5))
    assert dt.max() == 0.4
    for i, start in enumerate(starts):
        own = index == i
        assert np.array_equal(np.r_[before[own], run.final[i, None]], np.r_[start[None], after[own]])
        assert t[own] == pytest.approx(dt[own].cumsum()) and t[own][-1] == 5


def test_the_watch_stops_the_starts_that_it_marks():
    rates = np.array([[1.0], [0.01], [5]])
    run = nl.simulate(
        DECAY,
        np.ones((3, 1)),
        10,
        parameters=rates,
        max_step=0.05,
        times=[0.1, 10],
        watch=lambda i, t, a, b, dt: b[:, 0] < 0.5,
    )
    assert run.status.tolist() == ["stopped", "finished", "stopped"]
    late = run.time[[0, 2]] - math.log(2) / rates[[0, 2], 0]
    assert ((late > 0) & (late <= 0.05)).all()
    assert run.final[:, 0] == pytest.approx(np.exp(-rates[:, 0] * run.time))
    assert np.isnan(run.states[..., 0]).tolist() == [[False, True], [False, False], [False, True]]
    assert np.array_equal(run.at([0.1, 10]), run.states, equal_nan=True)


def test_states_can_be_asked_for_afterwards_and_after_pickling():
    starts, times = np.array([[1.0, 0], [0, 2]]), np.linspace(0, 3, 7)
    kept = starts.copy()
    run = nl.simulate(SPIRAL, starts, 3)
    starts[:] = 0
    assert run.states is None
    assert pickle.loads(pickle.dumps(run)).at(times) == pytest.approx(spiral(kept, times), abs=1e-7)


def test_accuracy_does_not_depend_on_where_the_fixed_point_is():
    run = nl.simulate(nl.System({x: y, y: 1e6 - x}, fixed_point=[1e6, 0]), [1e6 + 1, 0], 10, rtol=1e-4, atol=[1e-6, 1])
    assert run.final - [1e6, 0] == pytest.approx([math.cos(10), -math.sin(10)], abs=2e-3)


def test_each_state_has_its_own_absolute_tolerance():
    system = nl.System({x: -0.01 * x, y: -y})
    loose, tight = (nl.simulate(system, [1, 1e-12], 10, rtol=1e-5, atol=[1e-6, a]).final[1] for a in (1e-6, 1e-24))
    exact = 1e-12 * math.exp(-10)
    assert abs(tight / exact - 1) < 1e-4 < abs(loose / exact - 1)


@pytest.mark.parametrize("batch", [(), (1,), (0,), (2, 3)])
def test_the_shape_of_the_starts_is_kept(batch):
    run = nl.simulate(LOGISTIC, np.full((*batch, 1), 0.5), 1, times=[0.5, 1])
    assert run.status.shape == run.time.shape == batch and run.states.shape == (*batch, 2, 1)
    assert run.final == pytest.approx(np.full((*batch, 1), 1 / (1 + math.exp(-1))))


def test_tensors_give_float64_tensors_and_are_not_changed():
    starts = torch.tensor([[1.0], [2.0]], requires_grad=True)
    run = nl.simulate(DECAY, starts, 1, times=torch.tensor([0.5]), parameters=torch.tensor([2.0]))
    assert all(value.dtype == torch.float64 for value in (run.final, run.time, run.states, run.times))
    assert run.final[:, 0].tolist() == pytest.approx([math.exp(-2), 2 * math.exp(-2)])
    assert starts.tolist() == [[1], [2]]


def test_constant_rates_and_no_time():
    assert nl.simulate(nl.System({x: 1, y: 0}), [[0, 1], [2, 3]], 3).final == pytest.approx(np.array([[3, 1], [5, 3]]))
    run = nl.simulate(SPIRAL, [1, 2], 0, times=[0])
    assert run.status == "finished" and run.states.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("system", "decay"),
        ("starts", [[1, 2]]),
        ("starts", [[1], [math.nan]]),
        ("duration", -1),
        ("duration", math.inf),
        ("rtol", 0),
        ("atol", 0),
        ("atol", [1e-3, 1e-3]),
        ("times", [0.5, 0.2]),
        ("times", [0, 2]),
        ("max_step", 0),
        ("max_steps", 0.5),
        ("parameters", [[1], [2], [3]]),
        ("parameters", [math.inf]),
        ("watch", 3),
        ("watch", lambda index, *_: index),
        ("watch", lambda *_: True),
        ("device", "abacus"),
    ],
)
def test_bad_arguments_are_named(argument, value):
    with pytest.raises(nl.LyapunovError, match=f"^{argument} "):
        nl.simulate(**{"system": DECAY, "starts": [[1], [2]], "duration": 1, argument: value})


def test_inputs_need_a_controller():
    with pytest.raises(nl.LyapunovError, match="close_loop"):
        nl.simulate(nl.Pendulum(), [0, 0], 1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["RK45", "DOP853", "LSODA"])
def test_a_thousand_starts_are_as_accurate_as_in_scipy(method):
    system = nl.Pendulum(driven=False, defaults=[0.1, 1])
    starts = np.random.default_rng(0).uniform(-3, 3, (1000, 2))
    exact = nl.simulate(system, starts, 20, rtol=1e-13, atol=1e-14).final

    def f(t, x):
        return [x[1], -0.2 * x[1] - math.sin(x[0])]

    ours = nl.simulate(system, starts, 20).final
    theirs = [scipy.integrate.solve_ivp(f, (0, 20), x, method, rtol=1e-8, atol=1e-10).y[:, -1] for x in starts]
    assert np.median(np.abs(ours - exact)) < 1.2 * np.median(np.abs(theirs - exact))

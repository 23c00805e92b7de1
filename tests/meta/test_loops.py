"""Meta-learning for maps, held inputs, disturbances and cut domains."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import sympy as sp
import torch
from scipy.integrate import solve_ivp

import neural_lyapunov as nl
from neural_lyapunov.meta import model as model_module
from neural_lyapunov.meta.batching import TaskLoss
from neural_lyapunov.meta.family import Family
from neural_lyapunov.meta.fitting import fit_parameters
from neural_lyapunov.meta.observations import Samples
from neural_lyapunov.meta.tasks import listed, with_fields
from tests.meta.common import DOMAIN, SMALL, a, b, oscillator, quick, samples, x1, x2

u, w = sp.symbols("u w")
VALUES = {a: 1.0, b: 1.0}
SYSTEMS = {
    "map": nl.System({x1: x1 + 0.3 * x2, x2: x2 - 0.3 * (a * sp.sin(x1) + b * x2)}, VALUES, dt=0.3),
    "held": nl.close_loop(
        nl.System({x1: x2, x2: a * sp.sin(x1) - b * x2 + u}, VALUES, inputs=[u]), -3 * x1 - x2, sample_time=0.2
    ),
    "disturbed": nl.System({x1: x2, x2: -(a + w) * sp.sin(x1) - b * x2}, VALUES, disturbances={w: (-0.1, 0.1)}),
}
STATES = samples(oscillator())[0]
TRUE = {"a": 1.2, "b": 0.9}


def measured(system):
    """What a rig would give, by another solver than the library's."""
    if system.hold is None:
        return system(STATES)
    gain, damping = system.nominal

    def rate(t, x, held):
        return [x[1], gain * np.sin(x[0]) - damping * x[1] + held]

    runs = (solve_ivp(rate, (0, 0.2), x, "DOP853", args=[-3 * x[0] - x[1]], rtol=1e-12, atol=1e-13) for x in STATES)
    return np.array([run.y[:, -1] for run in runs])


@cache
def model(kind, context="parameters"):
    problem = nl.Problem(SYSTEMS[kind], DOMAIN - nl.Ball([1, 1], 0.3), include=nl.Ellipsoid([0, 0], 4 * np.eye(2)))
    return quick(problem, {"a": 0.2, "b": 0.2}, method=nl.MetaMethod(context=context, **SMALL), effort=0.005)


@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_saved_model_adapts_to_the_member_and_keeps_its_kind(kind, tmp_path):
    model(kind).save(tmp_path / "model.json")
    loaded, plant = nl.MetaModel.load(tmp_path / "model.json"), SYSTEMS[kind].with_parameters(TRUE)
    V = loaded.adapt(STATES, measured(plant))
    assert V.system.nominal == pytest.approx(plant.nominal, abs=1e-5)
    assert (V.system.dt, V.system.sample_time) == (plant.dt, plant.sample_time)
    assert len(V.system.disturbances) == len(plant.disturbances)
    assert np.array_equal(V(STATES), model(kind).adapt(STATES, measured(plant))(STATES))
    assert not loaded.domain.contains([1, 1]) and np.allclose(loaded.problem.include.P, 4 * np.eye(2))


@pytest.mark.parametrize(("kind", "noise"), [("map", 1e-3), ("held", 1e-3), ("held", 0)])
def test_fitted_ranges_hold_the_truth_and_keep_the_time_step(kind, noise):
    plant = SYSTEMS[kind].with_parameters(TRUE)
    fit = model(kind).fit(STATES, measured(plant) + np.random.default_rng(0).normal(0, noise, STATES.shape))
    assert (
        all(low < TRUE[name] < high < low + 0.02 for name, (low, high) in fit.ranges.items()) and len(fit.ranges) == 2
    )
    assert (fit.system.dt, fit.system.sample_time) == (plant.dt, plant.sample_time)
    assert "noise on the next states" in repr(fit)


def test_rates_in_the_place_of_next_states_are_not_explained():
    with pytest.raises(nl.UnexplainedSamplesError, match="the next x1"):
        model("map").fit(STATES, oscillator()(STATES))


def test_held_loops_with_the_same_step_but_other_paths_do_not_stand_in_for_each_other():
    loop = nl.close_loop(nl.System({x1: a * x1 + b * u}, VALUES, inputs=[u]), -2 * x1, sample_time=0.5)
    x, family = STATES[:, :1], Family(loop, ("a", "b"), np.ones(2), np.full(2, 0.1))
    y = nl.simulate(loop, x, 0.5).final + np.random.default_rng(0).normal(0, 1e-3, x.shape)
    with pytest.raises(nl.LyapunovError, match="bound"):
        fit_parameters(family, nl.Box([-2], [2]), Samples.of(x, y, loop))


@pytest.mark.parametrize("kind", SYSTEMS)
def test_fields_from_data_sets_move_as_the_plants_do(kind):
    problem = nl.Problem(SYSTEMS[kind], DOMAIN, include=nl.Ball([0, 0], 1))
    plants = [problem.system.with_parameters(a=value) for value in (0.7, 1.0, 1.3)]
    sets = listed(problem, [(STATES, measured(plant)) for plant in plants])
    pool, fields = with_fields(problem, sets, nl.MetaMethod(context="fields", tasks=4), 0)
    context, truth = fields.contexts(sets[2:])[0], plants[2].motion(STATES)
    for family in (pool.family, fields.family(with_equations=False)):
        assert family.system.discrete == problem.system.discrete
        assert np.abs(family.member(context).motion(STATES) - truth).max() < 0.03 * np.abs(truth).max()
    assert pool.family.system.disturbances == problem.system.disturbances and pool.problem.include is problem.include


def test_each_task_is_trained_at_the_ends_of_the_disturbances():
    loss = TaskLoss(nl.Problem(SYSTEMS["disturbed"], DOMAIN), nl.MLP(2, (4, model("map").V.structure.network_dim)))
    loss.assign(torch.tensor([[1.0, 1, 0], [2, 1, 0]]).double(), np.zeros((2, 2)), np.ones(2))
    gains = -loss.rates(torch.tensor([np.pi / 2, 0]).double().expand(2, 40, 2))[..., 1]
    assert np.c_[gains.amin(1), gains.amax(1)] == pytest.approx(np.array([[0.9, 1.1], [1.9, 2.1]]))


def test_an_equilibrium_may_move_along_an_edge():
    system = nl.System({x1: x1 * (a - x1 - x2), x2: x2 * (x1 - 2)}, {a: 1.0}, [1, 0])
    domain, plant = nl.Box([0.2, 0], [1.9, 1]), system.with_parameters(a=1.1)
    meta = quick(nl.Problem(system, domain), {"a": 0.1}, method=nl.MetaMethod(**SMALL), effort=0.005)
    V = meta.adapt(*samples(plant, domain=domain))
    assert V.system.fixed_point[0] == pytest.approx(1.1) and V.system.fixed_point[1] == 0


def test_adapt_takes_the_ranges_of_a_fit_that_it_is_given(monkeypatch):
    meta = quick(nl.Problem(oscillator(), DOMAIN), {"a": 0.2}, method=nl.MetaMethod(**SMALL), effort=0.005)
    t = np.linspace(0, 5, 40)
    log = t, nl.simulate(oscillator(), [1, 1], 5, times=t).states + np.random.default_rng(0).normal(0, 0.01, (40, 2))
    fit, served = meta.fit(trajectories=log, noise=0.02), []
    monkeypatch.setattr(model_module, "refined", lambda V, plant, *_: served.append(plant) or V)
    meta.adapt(trajectories=log, fit=fit)
    assert served == [fit.system]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model("disturbed").fit(STATES, STATES), r"fit does not take a system with disturbances \(w\)"),
        (lambda: model("map").adapt(trajectories=(np.arange(50), STATES)), "trajectories= does not take a map"),
        (lambda: model("held").fit(trajectories=(np.arange(50), STATES)), "a loop with a sample_time"),
        (lambda: model("map").adapt(STATES), "the next states y"),
        (lambda: nl.meta_train(model("disturbed").problem, {"w": 0.1}), "sigma names the disturbance w"),
        (lambda: nl.meta_train(model("disturbed").problem, tasks=[{"w": 0.1}]), "tasks names the disturbance w"),
        (
            lambda: nl.meta_train(nl.Problem(nl.System({x1: -a * x1**3}, {a: 1}), nl.Box([-1], [1])), {"a": 0.1}),
            "meta_train does not take a flat equilibrium",
        ),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(call, message):
    with pytest.raises(nl.LyapunovError, match=message):
        call()


@pytest.mark.slow
def test_only_logs_load_the_signal_module():
    code = "import sys, neural_lyapunov.meta.trainer; sys.exit('scipy.signal' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", SYSTEMS)
def test_an_adapted_function_proves_more_than_the_quadratic(kind):
    domain, plant = nl.Box([-4, -4], [4, 4]) - nl.Ball([2, 1], 0.4), SYSTEMS[kind].with_parameters(TRUE)
    meta = nl.meta_train(
        nl.Problem(SYSTEMS[kind], domain), {"a": 0.2, "b": 0.1}, method=nl.MetaMethod(tasks=32), effort=0.1
    )
    regions = [nl.certify(V, plant, domain, effort=0.3) for V in (meta.adapt(STATES, measured(plant)), nl.qlf(plant))]
    print(kind, regions)
    assert regions[0].volume() > 1.5 * regions[1].volume()

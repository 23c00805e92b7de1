"""Stating maps, held inputs and disturbances, through every door."""

import json
import pickle

import control
import numpy as np
import pytest
import sympy as sp
import torch
from sympy.physics import mechanics

import neural_lyapunov as nl
from neural_lyapunov.graph.storage import VERSIONS, Reader
from neural_lyapunov.systems import storage
from neural_lyapunov.systems.stability import decay_rate, stable_linearisation

x, y, u, a, w, t, k = sp.symbols("x y u a w t k")
A, B = np.array([[0.5, 0.2], [-0.1, 0.9]]), np.array([[0.0], [1.0]])
POINTS = np.array([[1.0, 2.0], [-0.3, 0.7], [0.0, 4.0]])
X, Y = sp.Function("x"), sp.Function("y")
GUSTS = {"w1": (-1, 1), "w2": (0, 2)}
INTEGRATOR = nl.System({x: a * u + w * x}, {a: 1.0}, inputs=[u], disturbances={w: (-0.1, 0.1)})


def module():
    layer = torch.nn.Linear(2, 2, bias=False, dtype=torch.float64)
    layer.weight.data = torch.tensor(A)
    return layer


def interconnection():
    plant = control.nlsys(lambda t, z, v, _: (A + B @ B.T) @ z + B @ v, states=2, inputs=1, dt=0.1)
    return control.feedback(plant, control.ss([], [], [], B.T))


@pytest.mark.parametrize(
    "build",
    [
        lambda: nl.System({x: 0.5 * x + 0.2 * y, y: 0.9 * y - 0.1 * x}, dt=0.1),
        lambda: nl.System({X(k + 1): 0.5 * X(k) + 0.2 * Y(k), Y(k + 1): 0.9 * Y(k) - 0.1 * X(k)}, dt=0.1),
        lambda: nl.System(sp.Matrix(A) * sp.Matrix([x, y]), states=[x, y], dt=0.1),
        lambda: nl.System(A, dt=0.1),
        lambda: nl.System(module(), states=2, dt=0.1),
        lambda: nl.System(lambda k, x: torch.tensor(A) @ x, states=2, dt=0.1),
        lambda: nl.System(lambda x, k: k * A @ x, {"k": 1}, states=2, dt=0.1),
        lambda: nl.System.from_function(lambda x, p, k: p * A @ x, 2, p=1.0, dt=0.1),
        lambda: nl.System(control.ss(A, B, np.eye(2), 0, 0.1), inputs=[], dt=True),
        lambda: nl.System(control.ss(A, B, np.eye(2), 0, True), inputs=[], dt=0.1),
        lambda: nl.System(control.nlsys(lambda t, z, v, p: p["g"] * A @ z, states=2, params={"g": 1.0}, dt=0.1)),
        lambda: nl.System(interconnection(), inputs=[]),
    ],
)
def test_a_map_is_the_same_through_every_door(build):
    system = build()
    assert (system.dt, system.discrete, system.why_unprovable) == (0.1, True, None)
    assert system(POINTS) == pytest.approx(POINTS @ A.T)


def test_python_control_without_a_timebase_is_continuous():
    assert [nl.System(control.ss(A, B, np.eye(2), 0, dt)).dt for dt in (None, 0, True)] == [0, 0, True]


def lagrangian():
    q = mechanics.dynamicsymbols("q")
    method = mechanics.LagrangesMethod(q.diff() ** 2 - q**2, [q])
    method.form_lagranges_equations()
    return method


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nl.System(sp.Eq(X(t).diff(t), -X(t)), dt=True), "are differential equations"),
        (lambda: nl.System([X(t).diff(t) + X(t)], dt=True), "are differential equations"),
        (lambda: nl.System({X(t): X(t).diff(t), X(t).diff(t): -X(t)}, dt=0.1), "are differential equations"),
        (lambda: nl.System(lagrangian(), dt=0.1), "LagrangesMethod"),
        (lambda: nl.System(sp.Eq(X(k + 1), X(k) / 2), dt=True), "next value"),
        (lambda: nl.System({X(k + 1): X(k) / 2}), "dt=True"),
        (lambda: nl.System({X(k + 2): X(k) / 2}, dt=True), "one step ahead"),
        (lambda: nl.System({x: x / 2}, dt=-1), "dt must be"),
        (lambda: nl.System(lambda x, p, k: p[0] * x / (1 + k), {a: 1}, states=1, dt=True), "depends on the time"),
        (lambda: nl.System(lambda x, k: np.sin(k) * x, {a: 1}, states=1, dt=True), "number of the step"),
        (lambda: nl.System(nl.System(A, dt=True), states=2), "System already"),
        (lambda: nl.System(control.ss(A, B, np.eye(2), 0, 0.1), dt=1), "conflicts"),
        (lambda: nl.System(control.ss(A, B, np.eye(2), 0, None), dt=0.1), "continuous time"),
        (lambda: nl.close_loop(nl.System({x: u}, inputs=[u], dt=True), x / 2, sample_time=0.1), "is a map"),
        (lambda: nl.close_loop(INTEGRATOR, w - x, sample_time=0.1), "must not read the disturbance w"),
        (lambda: nl.System({x: -w * x}, {"w": 1}, disturbances={w: (1, 2)}), "disturbance and a parameter"),
        (lambda: nl.System({x: -x}, disturbances={x: (1, 2)}), "'x' is given twice"),
        (lambda: nl.System({x: u - x}, inputs=[u], disturbances={u: (1, 2)}), "'u' is given twice"),
        (lambda: nl.System.from_function(np.sin, 1, p={"w": 1}, disturbances={w: (1, 2)}), "and a parameter"),
        (lambda: nl.System(control.ss(-1, 1, 1, 0, inputs="w"), disturbances={w: (1, 2)}), r"inputs=\[\]"),
        (lambda: nl.System(control.ss(-1, 1, 1, 0), disturbances={w: (1, 2)}), "disturbances: there is no 'w'"),
    ],
)
def test_what_cannot_be_meant_is_refused_by_name(build, message):
    with pytest.raises(nl.LyapunovError, match=message):
        build()


@pytest.mark.parametrize(
    "f",
    [
        lambda x, u, p: p["a"] * x + u + np.array([p["w1"], p[2]]),
        lambda x, u, p, w: sum(p) * x + u + w,
        lambda x, u, w, p, t: p[-1] * x + u + w,
        lambda x, u, w2, a, w1: a * x + u + np.array([w1, w2]),
        lambda t, x, u, w1, params: params[0] * x + u + np.array([w1, params[1]]),
        lambda x, u, a, w: torch.stack([a * x[:, 0] + w[:, 0], a * x[:, 1] + w[:, 1]], 1) + u,
    ],
)
def test_a_function_receives_its_disturbances(f):
    system = nl.System(f, {a: -3}, states=2, inputs=1, disturbances=GUSTS)
    assert system.why_unprovable is None and [s.name for s in system.disturbances] == ["w1", "w2"]
    assert system(POINTS, [0.5], parameters=[-3, 10, 20]) == pytest.approx(-3 * POINTS + [10.5, 20.5])


def test_from_function_keeps_the_form_of_p():
    for f, p in [
        (lambda x, p, w: p * x + w, 2.0),
        (lambda x, p: p[0] * x + p[1], [2.0]),
        (lambda x, d: 2 * x + d, None),
    ]:
        system = nl.System.from_function(f, 1, p=p, disturbances={"gust": (0, 2)})
        assert system([5.0]) == [11] and system.disturbances == {sp.Symbol("gust"): (0, 2)}


@pytest.mark.parametrize(
    ("f", "inputs", "message"),
    [
        (lambda x, d: d[0] - x, 0, "does not say what d is"),
        (lambda x, p, d: p[0] * x + d, 0, "does not say what d is"),
        (lambda x, w: w - x, 0, "no argument p"),
        (lambda x, p: p[0] * x, 0, "does not use the disturbance w1"),
        (lambda x, u, a: a * x + u, 1, "does not use the disturbance w1"),
        (lambda x, w, v, p: p[0] * x + v + w, 1, "by its name w is the disturbances"),
        (lambda x, u, p: p[0] * x + u, 0, "has none"),
    ],
)
def test_a_function_that_might_be_misread_is_refused(f, inputs, message):
    with pytest.raises(nl.LyapunovError, match=message):
        nl.System(f, {a: -3}, states=2, inputs=inputs, disturbances=GUSTS)


def test_a_disturbance_of_python_control_is_an_input_or_one_of_its_params():
    plant = control.nlsys(
        lambda t, z, v, p: p["b"] * z + p["c"] + 10 * v[0] + 100 * v[1],
        states=1,
        inputs=["d", "u"],
        params={"b": 1, "c": 7},
    )
    system = nl.System(plant, inputs=["u"], disturbances={"d": (0, 1), "b": (-2, -1)})
    assert [s.name for s in system.parameters] == ["c", "d", "b"] and len(system.disturbances) == 2
    assert system([2], [3], parameters=[7, 4, -1]) == [-2 + 7 + 40 + 300]
    assert nl.System(control.ss(-1, 3, 1, 0, inputs="w"), inputs=[], disturbances={w: (1, 3)})([1]) == [5]


def test_the_regulator_of_a_map_is_that_of_python_control():
    unstable = 1.5 * A
    regulator = nl.lqr(nl.System(control.ss(unstable, B, np.eye(2), 0, 0.1)), Q=[1, 3], R=2)
    K, P, _ = control.dlqr(unstable, B, np.diag([1, 3]), 2)
    assert np.allclose(regulator.K, K) and np.allclose(regulator.P, P) and regulator.system.dt == 0.1
    assert regulator.system(POINTS) == pytest.approx(POINTS @ (unstable - B @ K).T)


def test_a_held_integrator_is_stable_exactly_while_gain_times_period_is_below_two():
    for period in (0.01, 0.25, 0.499):
        loop = nl.close_loop(INTEGRATOR, -4 * x, sample_time=period)
        assert stable_linearisation(loop)[0, 0] < 0
        assert decay_rate(loop) == pytest.approx((1 - (1 - 4 * period) ** 2) / 2)
    for period in (0.5, 0.501, 300):
        with pytest.raises(nl.EquilibriumError, match=r"too long.* periods below 0\.5\."):
            stable_linearisation(nl.close_loop(INTEGRATOR, -4 * x, sample_time=period))
    with pytest.raises(nl.EquilibriumError, match="unstable"):
        stable_linearisation(nl.close_loop(INTEGRATOR, 4 * x, sample_time=0.1))


def test_other_parameters_keep_the_kind_of_loop():
    held = nl.close_loop(INTEGRATOR, -4 * x, sample_time=0.1).with_parameters(a=2, w=(-1, 1))
    assert held.sample_time == 0.1 and held.disturbances == {w: (-1, 1)}
    assert nl.simulate(held, [1], 0.1).final == pytest.approx([0.2]) == 1 + held.motion([1.0])
    assert not held.with_parameters(w=0).disturbances
    moved = nl.System({x: x / 2 + a}, {a: 1}, [2], dt=True).with_parameters(a=3)
    assert moved.dt is True and moved.fixed_point == pytest.approx([6])


def through_json(system):
    return storage.system_from_data(json.loads(json.dumps(storage.system_to_data(system))), Reader(VERSIONS[2]))


@pytest.mark.parametrize("copy", [lambda system: pickle.loads(pickle.dumps(system)), through_json])
@pytest.mark.parametrize(
    ("system", "lines"),
    [
        (nl.System({x: x / 2}, dt=True), ["x⁺ = "]),
        (nl.System({x: w * x}, dt=1, disturbances={w: (0, 1)}), ["time step: 1", "w in [0.0, 1.0], varying in time"]),
        (nl.close_loop(INTEGRATOR, -sp.tanh(x), sample_time=0.5), ["dx/dt = a*u + w*x", "u = -", "sampled every 0.5"]),
    ],
)
def test_a_copy_is_the_same_loop(system, lines, copy):
    moved, other = system.motion([1.0]), copy(system)
    assert (repr(other.dt), other.sample_time) == (repr(system.dt), system.sample_time)
    assert other.disturbances == system.disturbances and other.motion([1.0]) == moved
    assert nl.simulate(other, [1], 2).final == nl.simulate(system, [1], 2).final
    assert all(line in repr(each) for line in lines for each in (system, other))


def test_a_cut_domain_is_stored_with_its_cuts():
    system = nl.System({x: -x, y: -y})
    whole = nl.Box({x: (-3, 3), y: (-2, 2)}) - nl.Ball([1, 1], 0.5) - nl.Box([-3, -2], [-2, -1])
    domain = nl.Problem(system, (whole & (x + y <= 3)) - nl.Ellipsoid([2, -1], np.diag([4, 9]))).domain
    other = storage.domain_from_data(
        json.loads(json.dumps(storage.domain_to_data(domain))), system, Reader(VERSIONS[2])
    )
    points = np.random.default_rng(0).uniform(-3.2, 3.2, (4000, 2))
    assert (other.contains(points) == domain.contains(points)).all()
    assert other.contains([[1, 1], [-2.5, -1.5], [2.5, 1], [2, -1], [-2.5, 0]]).tolist() == [False] * 4 + [True]

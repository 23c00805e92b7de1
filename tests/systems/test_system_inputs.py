"""Every kind of model becomes the same system."""

import copy
import math
import pickle

import control
import numpy as np
import pytest
import sympy as sp
import torch
from sympy.physics import mechanics

import neural_lyapunov as nl
from neural_lyapunov.frontends.parsing import parse

x, v, k, t = sp.symbols("x v k t")
theta, omega, force = (sp.Function(name)(t) for name in ("theta", "omega", "force"))
POINTS = np.random.default_rng(0).uniform(-2, 2, (12, 2))
PENDULUM = np.c_[POINTS[:, 1], -2 * np.sin(POINTS[:, 0]) - POINTS[:, 1]]
SECOND_ORDER = theta.diff(t, 2) + theta.diff(t) + k * sp.sin(theta)


def pendulum(x, p, t):
    return np.array([x[1], -p[0] * np.sin(x[0]) - x[1]])


def batched(x):
    return torch.stack([x[:, 1], -2 * torch.sin(x[:, 0]) - x[:, 1]], dim=1)


def update(t, x, u, params):
    return [x[1], -params["k"] * np.sin(x[0]) - x[1] + u[0]]


PENDULUMS = {
    "dict": lambda: nl.System({x: v, v: -k * sp.sin(x) - v}, {k: 2}),
    "assumptions": lambda: nl.System({sp.Symbol("x", real=True): v, "v": -k * sp.sin(x) - v}, {"k": np.int64(2)}),
    "matrix": lambda: nl.System(sp.Matrix([v, -k * sp.sin(x) - v]), {k: 2}, states=sp.Matrix([x, v])),
    "list": lambda: nl.System([v, -2 * sp.sin(x) - v], states=[x, v], fixed_point=np.zeros(2, int)),
    "reordered": lambda: nl.System({v: -2 * sp.sin(x) - v, x: v}, states=["x", "v"]),
    "functions of time": lambda: nl.System({theta: omega, omega: -2 * sp.sin(theta) - omega}),
    "velocity as a key": lambda: nl.System({theta: theta.diff(t), theta.diff(t): -2 * sp.sin(theta) - theta.diff(t)}),
    "derivatives as keys": lambda: nl.System({theta.diff(t): omega, omega.diff(t): -2 * sp.sin(theta) - omega}),
    "first order": lambda: nl.System([sp.Eq(theta.diff(t), omega), sp.Eq(-2 * sp.sin(theta) - omega, omega.diff(t))]),
    "matrix equation": lambda: nl.System(
        sp.Eq(sp.Matrix([theta, omega]).diff(t), sp.Matrix([omega, -2 * sp.sin(theta) - omega]))
    ),
    "second order": lambda: nl.System(sp.Eq(3 * SECOND_ORDER, 0), {k: 2}),
    "residual": lambda: nl.System([SECOND_ORDER], {k: 2}, states=[theta, theta.diff(t)]),
    "function": lambda: nl.System.from_function(pendulum, 2, p=[2]),
    "by name": lambda: nl.System(lambda x, p: [x[1], -p["k"] * math.sin(x[0]) - x[1]], {k: 2}, states=2),
    "by position": lambda: nl.System(pendulum, {"k": 2}, [0, 0]),
    "keyword": lambda: nl.System(lambda t, y, k: pendulum(y, [k], t), {"k": 2}, states=2),
    "scalar": lambda: nl.System.from_function(lambda x, p, t: pendulum(x, [p], t), 2, p=2.0),
    "default": lambda: nl.System(lambda x, t, k=2.0: pendulum(x, [k], t), states=["a", "b"]),
    "batch": lambda: nl.System(batched, states=2),
    "control": lambda: nl.System(control.nlsys(update, states=2, inputs=1, params={"k": 1}), {"k": 2}, inputs=[]),
}


@pytest.mark.parametrize("name", PENDULUMS)
def test_pendulum_in_every_form(name):
    system = PENDULUMS[name]()
    assert system.why_unprovable is None
    for copied in (system, pickle.loads(pickle.dumps(system)), copy.deepcopy(system)):
        np.testing.assert_allclose(copied(POINTS), PENDULUM, atol=1e-14)
        assert repr(copied) == repr(system)


def test_velocities_are_named_after_their_positions():
    system = nl.System(sp.Eq(SECOND_ORDER, force), {k: 2}, {theta: 1, theta.diff(t): 2}, inputs=force)
    assert system.state_names == ["theta", "theta_t"]
    assert list(system.fixed_point) == [1, 2]
    np.testing.assert_allclose(system(POINTS, [3.0]), PENDULUM + np.array([0, 3]))


def test_a_matrix_is_a_linear_system():
    A = np.array([[0, 1], [-2, -3]])
    for matrix in (A, A.tolist(), sp.Matrix(A)):
        np.testing.assert_allclose(nl.System(matrix)(POINTS), POINTS @ A.T)


def test_a_singular_mass_stays_a_pole():
    system = nl.System(sp.Eq((1 - theta) * theta.diff(t), -theta * (1 - theta)))
    np.testing.assert_allclose(system([[0.5], [1.0]]), [[-0.5], [np.nan]])


def test_a_mass_matrix_with_zeros_on_its_diagonal_has_no_false_pole():
    a, b = theta.diff(t), omega.diff(t)
    system = nl.System([theta * a + b + omega, a + omega * b + theta], states=[theta, omega])
    for point in [np.array([0.0, 0.5]), *POINTS]:
        expected = np.linalg.solve([[point[0], 1], [1, point[1]]], -point[::-1])
        np.testing.assert_allclose(system(point), expected)


def test_kane_and_lagrange_agree_and_conserve_energy():
    q, u = mechanics.dynamicsymbols("q1:3"), mechanics.dynamicsymbols("u1:3")
    frame, origin = mechanics.ReferenceFrame("N"), mechanics.Point("O")
    origin.set_vel(frame, 0)
    bobs, point = [], origin
    for i, angle in enumerate(q):
        point = point.locatenew(f"P{i}", sp.sin(angle) * frame.x - sp.cos(angle) * frame.y)
        point.set_vel(frame, point.pos_from(origin).dt(frame))
        bobs.append(mechanics.Particle(f"B{i}", point, i + 1))
        bobs[-1].potential_energy = (i + 1) * k * point.pos_from(origin).dot(frame.y)
    lagrange = mechanics.LagrangesMethod(mechanics.Lagrangian(frame, *bobs), q)
    with pytest.raises(nl.LyapunovError, match="Form them first"):
        nl.System(lagrange, {k: 9.8})
    lagrange.form_lagranges_equations()
    kane = mechanics.KanesMethod(frame, q, u, [a.diff() - b for a, b in zip(q, u, strict=True)])
    kane.kanes_equations(bobs, [(bob.point, -bob.mass * k * frame.y) for bob in bobs])
    first, second = nl.System(lagrange, {k: 9.8}), nl.System(kane, {k: 9.8})
    assert (first.state_names, second.state_names) == (["q1", "q2", "q1_t", "q2_t"], ["q1", "q2", "u1", "u2"])
    points = POINTS.reshape(-1, 4)
    np.testing.assert_allclose(first(points), second(points), atol=1e-12)
    z = torch.tensor(points, requires_grad=True)
    a, b, da, db = z.T
    energy = 1.5 * da**2 + db**2 + 2 * da * db * torch.cos(a - b) - 9.8 * (3 * torch.cos(a) + 2 * torch.cos(b))
    np.testing.assert_allclose((torch.autograd.grad(energy.sum(), z)[0].numpy() * first(points)).sum(1), 0, atol=1e-11)


def test_python_control_state_space():
    plant = control.ss([[0, 1], [-2, -3]], [[0], [1]], np.eye(2), 0, states=["x", "v"], inputs=["F"])
    system = nl.System(plant)
    assert (system.state_names, list(map(str, system.inputs))) == (["x", "v"], ["F"])
    np.testing.assert_array_equal(np.hstack(system.jacobians(u=[0])), np.hstack([plant.A, plant.B]))
    assert not nl.System(control.ss(plant.A, [[0], [0]], np.eye(2), 0)).inputs


def test_python_control_feedback_loop():
    plant = control.nlsys(update, states=2, inputs=1, params={"k": -2.0})
    gain = control.lqr(plant.linearize([0, 0], [0]), np.eye(2), 1)[0]
    law = control.nlsys(None, lambda t, x, u, p: np.clip(p["K"] @ u, -3, 3), inputs=2, outputs=1, params={"K": gain})
    loop = control.feedback(plant, law)
    system = nl.System(loop, inputs=[])
    assert system.why_unprovable is None
    np.testing.assert_allclose(system(POINTS), [loop.dynamics(0, point, [0]) for point in POINTS], atol=1e-13)
    expected = [loop.dynamics(0, point, [0], params={"k": -1}) for point in POINTS]
    np.testing.assert_allclose(system.with_parameters(k=-1)(POINTS), expected, atol=1e-13)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nl.System({x: -x + sp.sin(t)}), "mention t.*time"),
        (lambda: nl.System({x: -k * x}), "mention k: neither"),
        (lambda: nl.System({x: -x, "x": -x}), "twice"),
        (lambda: nl.System({x: -x}, {x: 1}), "twice"),
        (lambda: nl.System({x: -k * x}, {k: 1, "k": 2}), "twice"),
        (lambda: nl.System({x: "-x"}), "text"),
        (lambda: nl.System({}), "0 states"),
        (lambda: nl.System(None), "dynamics must be"),
        (lambda: nl.System([v, -x]), "states= must list 2"),
        (lambda: nl.System({x: v, v: -x}, states=[x]), "leaves out v"),
        (lambda: nl.System(np.ones((2, 3))), "square"),
        (lambda: nl.System(sp.Eq(theta.diff(t), -theta + t)), "time t"),
        (lambda: nl.System(sp.Eq(theta.diff(t), -theta + force)), r"force\(t\) depends on time"),
        (lambda: nl.System(sp.Eq(theta.diff(t), -theta.subs(t, t - 1))), "Delays"),
        (lambda: nl.System(sp.Eq(theta.diff(t) ** 2, theta)), "not linear"),
        (lambda: nl.System([theta.diff(t) == -theta]), "sp.Eq"),
        (lambda: nl.System([sp.Eq(theta.diff(t), omega), sp.Eq(omega, -theta)]), "algebraic"),
        (lambda: nl.System([(theta + omega).diff(t) + theta, (theta + omega).diff(t)]), "singular"),
        (lambda: nl.System(lambda x: -x), "how many states"),
        (lambda: nl.System(lambda x: x[:1], states=2), "1 values, but there are 2"),
        (lambda: nl.System(lambda x: -x, {k: 1}, states=1), "no argument p"),
        (lambda: nl.System(lambda x, u: u - x, states=1), "takes inputs u"),
        (lambda: nl.System(lambda x: x[5], states=1), "fails on numbers too.*IndexError"),
        (lambda: nl.System(lambda x, p, t: np.sin(t) - x, states=1), "time t"),
        (lambda: nl.System(lambda x, p, t: x if 2 < t < 3 else -x, states=1), "time t"),
        (lambda: nl.System(lambda x, p, t: np.floor(t) - x, states=1), "time t"),
        (lambda: nl.System(lambda x: np.random.default_rng().normal() - x, states=1), "random"),
        (lambda: nl.System.from_function(pendulum, 2, p=[1], state_names=["a"]), "state_names has 1"),
        (lambda: nl.System(control.ss(-1, 1, 1, 0, dt=0.1), dt=0), "conflicts"),
        (lambda: nl.System(control.tf(1, [1, 1])), "control.ss"),
        (lambda: nl.System(control.nlsys(update, states=2, inputs=1, params={"k": 1}), {"K": 2}), "Did you mean 'k'"),
    ],
)
def test_bad_models_are_refused_by_name(build, message):
    with pytest.raises(nl.LyapunovError, match=message):
        build()


def saturated(x, u, p, t):
    force = u[0]
    if force > 1:
        force = 1.0
    return [x[1], -p[0] * math.sin(x[0]) - x[1] + force]


def test_a_function_without_a_formula_is_a_black_box():
    system = pickle.loads(pickle.dumps(nl.System.from_function(saturated, 2, p=[2], input_dim=1)))
    assert "branches on u1 > 1" in system.why_unprovable
    np.testing.assert_allclose(system(POINTS, [5.0]), PENDULUM + np.array([0, 1]))
    A, B = system.with_parameters(p1=3).jacobians([1, 0], [0])
    np.testing.assert_allclose(np.c_[A, B], [[0, 1, 0], [-3 * math.cos(1), -1, 1]], atol=1e-8)
    points, u = torch.tensor(POINTS[:3], requires_grad=True), torch.zeros(3, 1, dtype=float, requires_grad=True)
    assert torch.autograd.gradcheck(system, (points, u))
    assert system(points.float(), u.float()).dtype == torch.float32


def test_a_network_as_dynamics_has_exact_derivatives_and_keeps_its_weights():
    network = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ELU(), torch.nn.Linear(8, 2))
    system = nl.System(network, states=2)
    point = torch.tensor([0.3, -0.2], requires_grad=True)
    expected = torch.autograd.functional.jacobian(network, point)
    np.testing.assert_allclose(system.jacobians(point.tolist())[0], expected, atol=1e-6)
    system(point).sum().backward()
    np.testing.assert_allclose(point.grad, expected.sum(0), atol=1e-6)
    assert all(weight.grad is None for weight in network.parameters())


def test_a_formula_that_differs_from_the_function_is_not_used():
    system = nl.System(lambda x: x if isinstance(x[0], float) else -x, states=1)
    assert "differs from its values" in system.why_unprovable
    assert system([2.0]) == 2


def test_a_black_box_is_undefined_where_it_raises():
    system = nl.System(lambda x: [math.sqrt(x[0] + 1) - 1 if x[0] < 9 else 0], states=1)
    np.testing.assert_allclose(system([[3.0], [-2.0]]), [[1], [np.nan]])


def test_poles_survive_pickling_and_renaming():
    system = nl.System({sp.Symbol("x", real=True): parse("-x*(1 - x)/(1 - x)", {"x": x})})
    copied = pickle.loads(pickle.dumps(system))
    assert np.isnan(nl.System(copied.dynamics)([1.0])).all()
    assert not copied.fixed_point.flags.writeable
    with pytest.raises(TypeError):
        copied.dynamics[x] = 0

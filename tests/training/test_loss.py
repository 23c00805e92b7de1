"""What the loss means, over random systems, structures, conditions, networks and points."""

import numpy as np
import pytest
import sympy as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import neural_lyapunov as nl
from neural_lyapunov.conditions.declaration import RATE_SYMBOL, V_SYMBOL, state_symbols
from tests.support.declarations import DECREASES, MINIMIZATIONS, PENALTIES, RECTIFIERS, STRUCTURES, logistic, squares
from tests.support.expressions import random_points, seeds
from tests.support.networks import mlp, networks, random_network
from tests.support.systems import box_around, random_system, systems, van_der_pol

UNCHECKED = nl.DontCheckNonnegativity(check_fixed_point=False)
POINTS = torch.tensor(random_points(0, 7, 2, size=1))


def one_of(table):
    return st.sampled_from([known.declaration for known in table.values()])


@st.composite
def specs(draw):
    decrease = draw(one_of(DECREASES))(draw(one_of(RECTIFIERS)))
    if gate := draw(st.sampled_from([None, {"rho": 1.0}, {"sigmoid": logistic(3), "rho": 0.5}])):
        penalty, split = draw(one_of(PENALTIES)), draw(st.booleans())
        decrease = nl.make_roa_aware(decrease, out_of_roa_penalty=penalty, split=split, **gate)
    minimization = draw(one_of(MINIMIZATIONS))(draw(one_of(RECTIFIERS)))
    reduction = draw(st.sampled_from(["mean", "mean_square"]))
    return nl.NeuralLyapunovSpecification(draw(one_of(STRUCTURES)), minimization, decrease, reduction)


def loss_of(system, spec, network):
    return nl.Loss(nl.Problem(system, box_around(system), spec), network)


def near(system, seed, count):
    return torch.tensor(system.fixed_point + random_points(seed, count, system.dim, size=1))


def by_sympy(system, spec, network, points):
    """The loss, with the network written out, V differentiated and every residual evaluated by sympy."""
    x, x0 = state_symbols(system.dim)
    first, _, last = ([tensor.detach().numpy() for tensor in layer.parameters()] for layer in network)

    def net(point):
        return last[0] @ [sp.tanh(z, evaluate=False) for z in first[0] @ point + first[1]] + last[1]

    fixed = dict(zip(x0, map(sp.Float, system.fixed_point), strict=True))
    V = spec.structure.V(net, x, x0)
    slopes, total = [V.diff(entry) for entry in x], 0
    for point in points.tolist():
        here = dict(zip([*x, *system.states], map(sp.Float, point * 2), strict=True)) | fixed
        rate = sum(s.xreplace(here) * f.xreplace(here) for s, f in zip(slopes, system.dynamics.values(), strict=True))
        here |= {V_SYMBOL(*x): V.xreplace(here), RATE_SYMBOL(*x): rate}
        for condition in (spec.minimization_condition, spec.decrease_condition):
            for residual in condition.residuals(x, x0):
                total += abs(float(residual.xreplace(here))) ** (2 if spec.reduction == "mean_square" else 1)
    anchor = float(V.xreplace(fixed | dict(zip(x, fixed.values(), strict=True))))
    return total / len(points) + spec.minimization_condition.check_fixed_point * anchor**2


@given(systems(max_dim=2), specs(), seeds)
def test_the_loss_has_sympys_value(system, spec, seed):
    network, x = mlp(system.dim, (2, spec.structure.network_dim), seed=seed), near(system, seed, 2)
    assert loss_of(system, spec, network)(x).item() == pytest.approx(by_sympy(system, spec, network, x), rel=1e-9)


@given(systems(), specs(), seeds, st.data())
def test_its_gradient_matches_finite_differences(system, spec, seed, data):
    network, x = data.draw(networks(system.dim, spec.structure.network_dim)), near(system, seed, 7)
    loss, weights = loss_of(system, spec, network), list(network.parameters())
    gradient = nn.utils.parameters_to_vector(torch.autograd.grad(loss(x), weights, materialize_grads=True))
    start = nn.utils.parameters_to_vector(weights).detach()

    def at(flat):
        nn.utils.vector_to_parameters(flat, weights)
        return loss(x).item()

    for step in torch.tensor(random_points(seed, 2, len(start), size=1e-6)):
        assert (at(start + step) - at(start - step)) / 2 == pytest.approx(float(gradient @ step), rel=1e-5, abs=1e-13)


@given(specs(), seeds, st.integers(1, 3))
def test_moving_the_fixed_point_and_the_domain_together_changes_nothing(spec, seed, dim):
    shift, found = random_points(seed, 1, dim, size=100)[0], []
    for x0 in (0 * shift, shift):
        system, network = random_system(seed, dim, x0), mlp(dim, (4, spec.structure.network_dim), seed=seed)
        if not isinstance(spec.structure, nl.CenteredStructure):  # which moves the network's input by itself
            network[0].bias.data -= network[0].weight.data @ torch.tensor(x0)
        loss = loss_of(system, spec, network)
        x = loss.problem.domain.sample(9, torch.Generator().manual_seed(seed))
        found.append([*loss.evaluate(x)[0], loss(x), *torch.autograd.grad(loss(x), network[-1].weight)])
    torch.testing.assert_close(*found, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", STRUCTURES)
@settings(max_examples=settings().max_examples // 5)
@given(system=systems(), seed=seeds, data=st.data())
def test_training_sees_the_v_and_the_rate_that_are_proved(name, system, seed, data):
    structure = STRUCTURES[name].declaration
    network, x = data.draw(networks(system.dim, structure.network_dim, kinks=True)), near(system, seed, 7)
    spec = nl.NeuralLyapunovSpecification(structure, nl.PositiveSemiDefinite(), nl.StabilityISL())
    values, anchor = loss_of(system, spec, network).evaluate(x)
    V = nl.LyapunovFunction(structure, network, system)
    torch.testing.assert_close([values.V, values.dVdt], [V(x), V.derivative(x)])
    assert anchor.item() == pytest.approx(V(system.fixed_point) ** 2)


@pytest.mark.parametrize(
    ("reduction", "right"), [("mean", (4 + 6 + 2 + 0) / 2 + 9), ("mean_square", (16 + 36 + 4) / 2 + 9)]
)
def test_each_reduction_by_hand(reduction, right):
    x, line = sp.Symbol("x"), mlp(1, (1,))
    line[0].weight.data[:], line[0].bias.data[:] = 1, -3  # V = x − 3, so V(x0)² = 9
    spec = nl.NeuralLyapunovSpecification(
        nl.NoAdditionalStructure(), nl.PositiveSemiDefinite(), nl.StabilityISL(), reduction
    )
    assert loss_of(nl.System({x: -6 * x}), spec, line)(torch.tensor([[-1.0], [1.0]])).item() == right


def test_a_controller_adds_the_dynamics_at_the_fixed_point():
    a, b, u = sp.symbols("a b u")
    system = nl.System({a: b + u / 2, b: sp.cos(a) + u}, inputs=[u])
    structure = nl.add_policy_search(nl.NonnegativeStructure(2), 1)
    network = random_network(0, 2, 3, "equal list")
    loss = loss_of(system, nl.NeuralLyapunovSpecification(structure, UNCHECKED, nl.ExponentialStability(9)), network)
    x = POINTS.clone().requires_grad_()
    V, origin = squares(network(x)[:, :2]), 0 * POINTS[:1]
    rate = (torch.autograd.grad(V.sum(), x, create_graph=True)[0] * system(x, network(x)[:, 2:])).sum(1)
    right = (rate + 9 * V).relu().square().mean() + squares(system(origin, network(origin)[:, 2:]))[0]
    weights = list(network.parameters())
    torch.testing.assert_close(*([total, *torch.autograd.grad(total, weights)] for total in (loss(POINTS), right)))


@pytest.mark.parametrize("count", [0, 1, 2, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_point_has_its_own_values_in_a_batch_of_any_size(count, dtype):
    spec = nl.NeuralLyapunovSpecification(nl.CenteredStructure(3), nl.StrictlyPositiveDefinite(C=9), nl.StabilityISL())
    loss = loss_of(van_der_pol(), spec, nl.MLP(2, (4, 3), "tanh"))
    for part, whole in zip(loss.evaluate(POINTS[:count].to(dtype))[0], loss.evaluate(POINTS)[0], strict=True):
        torch.testing.assert_close(part, whole[:count].to(dtype), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"sigmoid": logistic(500)}])
def test_a_penalty_that_is_singular_at_a_sampled_fixed_point_is_hidden(options):
    def gradient(penalty):
        decrease = nl.make_roa_aware(nl.ExponentialStability(9), rho=50, out_of_roa_penalty=penalty)
        loss = loss_of(
            van_der_pol(), nl.NeuralLyapunovSpecification(nl.CenteredStructure(3), UNCHECKED, decrease), mlp(2, (4, 3))
        )
        return torch.autograd.grad(loss(torch.cat([POINTS, 0 * POINTS[:1]])), loss.network[0].weight)[0]

    singular = gradient(lambda V, dVdt, x, x0, rho: 1 / V + dVdt / ((x - x0) @ (x - x0)))
    assert singular.any()
    torch.testing.assert_close(singular, gradient(lambda *_: 0))


def test_samples_stand_in_for_the_system():
    spec = nl.NeuralLyapunovSpecification(nl.CenteredStructure(3), UNCHECKED, nl.ExponentialStability(1))
    other, network = van_der_pol().with_parameters(mu=3), mlp(2, (4, 3))
    found = loss_of(van_der_pol(), spec, network)(POINTS, other(POINTS))
    assert found == loss_of(other, spec, network)(POINTS) != loss_of(van_der_pol(), spec, network)(POINTS)


def test_points_where_the_dynamics_are_undefined_leave_the_loss_finite():
    x = sp.Symbol("x")
    spec = nl.NeuralLyapunovSpecification(nl.CenteredStructure(2), UNCHECKED, nl.AsymptoticStability(C=1))
    loss = loss_of(nl.System({x: -sp.log(1 + x)}), spec, mlp(1, (3, 2)))
    np.testing.assert_allclose(loss.evaluate(torch.tensor([[-1.5], [-1.0]]))[0].violation.detach(), [1.5**4, 1])

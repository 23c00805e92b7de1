"""What would be a proof about another problem than the user's is refused, early and by its cause."""

from functools import partial

import numpy as np
import pytest
import sympy as sp
import torch

import neural_lyapunov as nl
from neural_lyapunov.sets.domains import Domain
from tests.proof.common import cube, x, y

u = sp.Symbol("u")
DECAY = nl.System({x: -x, y: -y})
SPEC = nl.NeuralLyapunovSpecification(nl.NoAdditionalStructure(), nl.PositiveSemiDefinite(), nl.StabilityISL())
PROOFS = {
    "certify": partial(nl.certify, x**2 + y**2),
    "find_roa": nl.find_roa,
    "sweep": nl.sweep,
    "grid_check": partial(nl.grid_check, x**2 + y**2),
}


class Diamond(Domain):
    lower, upper, center, volume = -np.ones(2), np.ones(2), np.zeros(2), 2.0
    from_unit_cube = project = to_boundary = None

    def contains(self, points):
        return abs(points).sum(-1) <= 1


class Notched(nl.Box):
    def contains(self, points):
        return super().contains(points) & (points[..., 0] < 0.5)


class Halved(nl.Ball):
    def contains(self, points):
        return super().contains(points) & (points[..., 0] < 0.5)


def verify(system, domain):
    return nl.verify(x**2 + y**2, nl.Problem(system, domain, SPEC))


@pytest.mark.parametrize("prove", [*PROOFS.values(), verify], ids=[*PROOFS, "verify"])
@pytest.mark.parametrize(
    "domain",
    [Diamond(), Notched([-1, -1], [1, 1]), Notched({y: (-1, 1), x: (-1, 1)}), Halved([0, 0], 1)],
    ids=["own", "box", "named box", "ball"],
)
def test_a_set_that_the_prover_does_not_know(prove, domain):
    with pytest.raises(nl.UnsupportedError, match=type(domain).__name__):
        prove(DECAY, domain)


def test_a_subclass_that_leaves_the_set_alone_is_proved():
    class Square(nl.Box):
        def __init__(self, size):
            super().__init__([-size] * 2, [size] * 2)

    assert nl.certify(x**2 + y**2, DECAY, Square(1)).volume() == 4


def learn(_, domain):
    return nl.learn_controller(nl.System({x: y, y: u}, inputs=[u]), domain, (-1, 1))


ON_THE_BOUNDARY = r"\(0, 0\) lies on the boundary of the domain"


@pytest.mark.parametrize("prove", [*PROOFS.values(), learn], ids=[*PROOFS, "learn_controller"])
def test_an_equilibrium_on_a_sphere(prove):
    with pytest.raises(nl.EquilibriumError, match=ON_THE_BOUNDARY):
        prove(DECAY, nl.Ball([3, 4], 5))


@pytest.mark.parametrize("name", PROOFS)
@pytest.mark.parametrize("domain", [nl.Box([0, -1], [1, 1]), nl.Box([-1, -1], [0, 0])], ids=repr)
def test_an_equilibrium_on_a_face_that_is_crossed(name, domain):
    with pytest.raises(nl.EquilibriumError, match=ON_THE_BOUNDARY):
        PROOFS[name](nl.System({x: -x + y, y: -x - y}), domain)


def controlled(gains, bias=0.0):
    """V = x² + (x + y)², with a linear controller of ẍ = x + u."""
    network = torch.nn.Linear(2, 3).double()
    network.weight.data = torch.tensor([[1, 0], [1, 1], gains], dtype=torch.float64)
    network.bias.data = torch.tensor([0, 0, bias], dtype=torch.float64)
    plant = nl.System({x: y, y: x + u}, inputs=[u])
    return nl.LyapunovFunction(nl.add_policy_search(nl.NonnegativeStructure(2), 1), network, plant)


def test_a_learned_controller_that_moves_the_equilibrium():
    V = controlled([-3, -3], bias=0.04)
    with pytest.raises(nl.EquilibriumError, match=r"controller.*\(0\.02, .*with_fixed_point.*ShiftTo"):
        nl.certify(V, V.system, cube(1, 2))
    region = nl.certify(V, V.system.with_fixed_point(nl.find_equilibrium(V.closed_loop())), cube(1, 2))
    assert region.system.fixed_point == pytest.approx([0.02, 0]) and region.contains([0.3, 0])


def test_a_learned_controller_is_proved_as_it_is_in_any_order_of_the_states():
    turned = nl.System({x: y, y: x + u}, states=[y, x], inputs=[u])
    with pytest.raises(nl.EquilibriumError, match="unstable"):
        nl.certify(controlled([-0.5, -3]), turned, cube(1, 2))  # with its gains swapped it would be stable
    V = controlled([-3, -2])
    assert nl.certify(V, turned, cube(1, 2)).level == pytest.approx(nl.certify(V, V.system, cube(1, 2)).level, rel=3e-3)
    assert nl.verify(V, nl.Problem(V.closed_loop(turned), cube(1, 2), SPEC), exclude_radius=0.1)

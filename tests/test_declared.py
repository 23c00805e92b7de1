"""The declared conditions are what is trained, proved and printed."""

import json
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neural_lyapunov as nl
from neural_lyapunov.proof.budget import Budget
from neural_lyapunov.systems.stability import decay_rate
from neural_lyapunov.theorems.attraction import Setting
from neural_lyapunov.training.first_networks import quadratic_network
from neural_lyapunov.workflows.proofs import Proofs
from tests.proof.common import CUBIC, PROBLEMS, cube, p, x, y
from tests.proof.planted import BUMPS
from tests.support.judging import Judge

SWING, PLANE = nl.System({x: y, y: -sp.sin(x) - y}), cube(4, 2)
UNCHECKED = nl.DontCheckNonnegativity(check_fixed_point=False)


def centered(decrease, minimization=UNCHECKED, dim=1):
    return nl.NeuralLyapunovSpecification(nl.CenteredStructure(dim), minimization, decrease)


def square(problem):
    """V = ‖x‖²."""
    n = problem.system.dim
    return nl.LyapunovFunction(problem.spec.structure, quadratic_network(np.eye(n), n), problem.system)


def proved(problem):
    """The largest region in which ‖x‖² meets the problem's conditions."""
    proofs, V = Proofs(problem, Budget(1.0)), square(problem)
    proofs.prove(V, proofs.prover(V))
    return proofs.best


def points_beyond_the_neighbourhood(region, count=40_000):
    points = region.domain.sample(count, torch.Generator().manual_seed(1)).numpy()
    points = points[region.contains(points)]
    near = np.any([each.norms(points) < each.radius for each in region.neighbourhood], axis=0)
    assert all(each.volume <= 0.01 * region.volume() for each in region.neighbourhood) and len(points) > 100
    return points[~near]


def decay(k, C):
    return nl.LyapunovDecreaseCondition(True, lambda V, dVdt: dVdt + k * V, lambda x, x0: C * x @ x, nl.relu)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(1, 120), st.integers(1, 60), st.booleans())
def test_a_condition_sets_the_loss_the_proof_and_the_print_together(k, C, aware):
    k, C = k / 128, C / 64
    condition = nl.make_roa_aware(decay(k, C), rho=0.5) if aware else decay(k, C)
    problem = nl.Problem(CUBIC, cube(2), centered(condition))
    edge = 1 - (k + C) / 2  # of x², since V̇ + k·V + C·x² = (k + C − 2 + 2·x²)·x²
    points = torch.linspace(0.05, 2, 50, dtype=torch.float64)[:, None]
    values = nl.Loss(problem, square(problem).network.double()).evaluate(points)[0]
    torch.testing.assert_close(values.too_slow, 2 * (points[:, 0] ** 2 - edge) * points[:, 0] ** 2)
    region = proved(problem)
    assert 0.995 * edge < region.level < edge and region.limit.cause == "condition"
    assert f"{k:g}·V(x)" in str(region) and f"{C:g}·" in str(region)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(2, 40))
def test_so_does_a_minimization_condition_of_ones_own(c):
    class Above(nl.AbstractLyapunovMinimizationCondition):
        def inequality(self, V, x, x0):
            return 3 * V(x) >= 3 * V(x / 2) + 3 * c * x[0] ** 4  # for x², where x² ≤ 0.75/c

    problem = nl.Problem(CUBIC, cube(2), centered(nl.DontCheckDecrease(), Above()))
    points = torch.linspace(0.05, 2, 50, dtype=torch.float64)
    values = nl.Loss(problem, square(problem).network.double()).evaluate(points[:, None])[0]
    torch.testing.assert_close(values.too_low, c * points**4 - 0.75 * points**2)
    region = proved(problem)
    assert 0.995 * 0.75 / c < region.level < 0.75 / c and f"{3 * c}·" in str(region) and "V(0.5·x" in str(region)


def region_loss(decrease):
    problem = nl.Problem(CUBIC, cube(2), centered(decrease))
    options = {"objectives": [nl.LargeRegion(64)], "spec_weight": 0, "optimizer": nl.Adam(0.01, 1)}
    return nl.train(problem, network=square(problem).network, **options).history[0]


@pytest.mark.parametrize(
    "more",
    [
        nl.make_roa_aware(nl.ExponentialStability(1.5)),
        nl.make_roa_aware(nl.ExponentialStability(1, rectifier=lambda t: 2 * nl.relu(t))),
        nl.make_roa_aware(nl.ExponentialStability(1), sigmoid=lambda t: 1 + 0 * t),
        nl.make_roa_aware(nl.ExponentialStability(1), out_of_roa_penalty=lambda V, dVdt, x, x0, rho: 10 * V),
    ],
    ids=["inequality", "rectifier", "gate", "penalty"],
)
def test_the_region_is_trained_on_each_part_of_the_spec(more):
    assert region_loss(more) > 1.01 * region_loss(nl.make_roa_aware(nl.ExponentialStability(1)))


@pytest.mark.parametrize(
    ("structure", "minimization"),
    [
        (nl.CenteredStructure(3, 4.0), UNCHECKED),
        (nl.NonnegativeStructure(3), nl.StrictlyPositiveDefinite(C=0.01)),
        (nl.PositiveSemiDefiniteStructure(2), UNCHECKED),
    ],
    ids=["centered", "nonnegative", "product"],
)
def test_a_declared_rate_holds_in_the_region(structure, minimization, tmp_path):
    spec = nl.NeuralLyapunovSpecification(structure, minimization, nl.ExponentialStability(0.25))
    region = nl.find_roa(SWING, PLANE, spec=spec, effort=0.4)
    assert region.trained.structure is structure
    V, rate = region.trained.value_and_derivative(points := points_beyond_the_neighbourhood(region))
    assert (rate + 0.25 * V <= 0).all() and (minimization is UNCHECKED or (0.01 * (points**2).sum(1) <= V).all())
    share, false_points = Judge(SWING, PLANE).score(region)
    assert share > 0.7 and false_points == 0 and region.rate >= 0.25

    region.save(path := tmp_path / "region.json")
    loaded = nl.Certificate.load(path)
    assert loaded.check() and loaded.conditions == region.conditions and "V̇(x) + 0.25·V(x) ≤ 0" in str(loaded)


def test_a_condition_holds_for_a_whole_range_of_parameters():
    system = nl.System({x: -p * x + x**3}, {p: (1, 2)})
    region = proved(nl.Problem(system, cube(2), centered(nl.ExponentialStability(1))))
    assert 0.497 < region.level < 0.5


def test_a_rate_that_no_smooth_function_has_is_refused_with_the_fastest():
    with pytest.raises(nl.NotProvedError, match=r"rate 3 is too fast.* at the rate 1 at most"):
        nl.find_roa(SWING, PLANE, spec=centered(nl.ExponentialStability(3), dim=2), effort=0.03)


def test_a_condition_that_fails_next_to_the_equilibrium_is_named():
    spec = centered(nl.StabilityISL(), nl.LyapunovMinimizationCondition(True, lambda x, x0: 2, nl.relu, False))
    with pytest.raises(nl.NotProvedError, match="The minimization condition fails at"):
        nl.find_roa(CUBIC, cube(2), spec=spec, effort=0.03)


@pytest.fixture
def overstated(tmp_path):
    """A file that was proved for the rate 1, and now claims 1.5."""
    proved(nl.Problem(CUBIC, cube(2), centered(nl.ExponentialStability(1.25)))).save(path := tmp_path / "region.json")
    data = json.loads(path.read_text())
    assert data["format"].endswith("/2")
    (constant,) = (node for node in data["conditions"][0]["g"] if node["op"] == "constant")
    constant["data"] = [1.5]
    path.write_text(json.dumps(data))
    return nl.Certificate.load(path)


def test_a_file_that_overstates_a_condition_is_refuted(overstated):
    verdict = overstated.check()
    assert verdict.status == "refuted" and "decrease condition" in verdict.reason and verdict.counterexample**2 > 0.25


def ignoring_the_conditions(monkeypatch):
    interior = Setting.interior

    def without(self, core, level):
        falling, *others = interior(self, core, level)
        return [falling] * (1 + len(others))

    monkeypatch.setattr(Setting, "interior", without)


def test_without_the_obligations_of_the_conditions_that_file_passes(monkeypatch, overstated):
    ignoring_the_conditions(monkeypatch)
    assert overstated.check()


def reach_towards_a_slow_spot(seed):
    """ẋ = −x is slowed to a tenth in a narrow spot. That stops no trajectory, but V̇ + V ≤ 0 fails there."""
    random = np.random.default_rng(seed)
    states = np.array(sp.symbols(f"x:{random.integers(1, 4)}"))
    spot, width = random.normal(size=len(states)), 10 ** random.uniform(-6, -1.5)
    spot *= random.uniform(0.3, 1.5) / np.linalg.norm(spot)
    slowing = 0.9 * random.choice(BUMPS)((((states - spot) / width) ** 2).sum())
    system, spec = (
        nl.System({s: -s * (1 - slowing) for s in states}),
        centered(nl.ExponentialStability(1), dim=len(spot)),
    )
    region = proved(nl.Problem(system, cube(2, len(spot)), spec))
    assert not region.contains(spot), f"seed {seed}: the planted point is in the region"
    return region.level / (spot @ spot)


@pytest.mark.parametrize("count", [12, pytest.param(300, marks=pytest.mark.slow)])
def test_no_region_holds_a_planted_point_at_which_a_condition_fails(count):
    assert np.median([reach_towards_a_slow_spot(seed) for seed in range(count)]) > 0.95


def test_without_the_obligations_of_the_conditions_that_campaign_fails(monkeypatch):
    ignoring_the_conditions(monkeypatch)
    with pytest.raises(AssertionError, match="planted point"):
        reach_towards_a_slow_spot(0)


FOUR = {"van_der_pol": {}, "van_der_pol_stiff": {}, "two_machine": {}, "pendulum": {"l": 1.2}}


@pytest.mark.parametrize(
    "name", [name if name == "pendulum" else pytest.param(name, marks=pytest.mark.slow) for name in FOUR]
)
def test_plain_training_gives_most_of_the_basin(name):
    problem = nl.read_problem(PROBLEMS / f"{name}.toml", FOUR[name])
    region = nl.certify(nl.train(problem).V, problem.system, problem.domain)
    share, false_points = Judge(problem.system, problem.domain).score(region)
    assert share > 0.9 and false_points == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", FOUR)
def test_the_slowest_rate_keeps_most_of_the_basin(name):
    problem = nl.read_problem(PROBLEMS / f"{name}.toml", FOUR[name])
    spec = replace(problem.spec, decrease_condition=nl.ExponentialStability(decay_rate(problem.system)))
    share, false_points = Judge(problem.system, problem.domain).score(
        nl.find_roa(problem.system, problem.domain, spec=spec)
    )
    assert share > 0.8 and false_points == 0

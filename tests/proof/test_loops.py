"""Maps, held inputs, disturbances, flat equilibria and edges, against what is known exactly."""

import math

import numpy as np
import pytest
import scipy.integrate
import sympy as sp

import neural_lyapunov as nl
from tests.proof.common import cube, right_end
from tests.proof.handmade import gusty, held, p, u, w, x, y
from tests.proof.planted import points_of

z = sp.Symbol("z", real=True)
SINK = nl.System({x: -x, y: -y})


def prove(system, domain=None):
    return nl.certify(np.eye(system.dim), system, domain or cube(2 if system.dim == 1 else 1, system.dim))


@pytest.mark.parametrize("system", [nl.System({x: -(x**3) * (1 - x**2)}), nl.System({x: -(x**3)}, dt=True)])
def test_the_region_is_the_open_unit_interval(system):
    region = prove(system)
    assert region.contains([[-0.995], [0], [0.995]]).all() and not region.contains([[-1], [1]]).any()
    assert region.attractor is None and "converges" in region.statement and region.check()


def test_a_held_gain_is_stable_exactly_below_two():
    assert prove(held({x: u}, -3 * x, 0.666)).share() == 1
    for period in (2 / 3, 0.667):
        with pytest.raises(nl.EquilibriumError, match=r"periods below 0\.6667"):
            prove(held({x: u}, -3 * x, period))


def test_the_region_and_the_attractor_of_the_disturbed_cubic():
    region, (_, least, most) = prove(gusty({x: -x + x**3 + w})), np.sort(np.roots([1, 0, -1, 0.1]))
    assert (least, most) == pytest.approx((0.10103, 0.94565), abs=1e-5)
    sides = np.array([[-1], [1]])
    assert region.contains(0.995 * most * sides).all() and not region.contains(most * sides).any()
    assert region.attractor.contains(least * sides).all() and not region.attractor.contains(1.01 * least * sides).any()


@pytest.mark.parametrize(
    ("system", "least"),
    [
        (gusty({x: x / 2 + w}, dt=True), 0.2),
        (held({x: x + u + w}, -3 * x, 0.2, disturbances={w: (-0.1, 0.1)}), 0.05),
        (gusty({x: -(x**3) + w}, 0.008), 0.2),
        (gusty({x: -x - sp.sign(x) / 20 + w}), 0.05),
    ],
    ids=["map", "held", "flat", "dry friction"],
)
def test_an_attractor_is_just_over_the_least_and_is_never_called_convergence(system, least):
    region = prove(system)
    assert region.attractor.contains([[-least], [least]]).all() and not region.attractor.contains([1.01 * least])
    assert "converge" not in str(region) + region.check().reason and "whatever the disturbances" in str(region)
    assert ("at the samples" in region.details()["attractor"]) == (system.hold is not None)
    with pytest.raises(nl.NotProvedError, match="attractor"):
        region.settling_time(0.5)


@pytest.mark.parametrize("fault", [1e-6 * x / (x - 0.05), (sp.sqrt((x - 0.05) ** 2 - 1e-4) - sp.sqrt(0.0024)) / 1e3])
def test_an_attractor_holds_no_point_at_which_the_flow_is_undefined(fault):
    with pytest.raises(nl.NotProvedError):
        prove(gusty({x: -x + w + fault}))


CONVERGING = {
    "cubic": nl.System({x: -(x**3)}),
    "shifted": nl.System({x: -((x - 0.3) ** 3)}, fixed_point=[0.3]),
    "drag": nl.System({x: -x * abs(x)}),
    "sine": nl.System({x: sp.sin(x) - x}),
    "map": nl.System({x: x - x**3}, dt=True),
    "varying gain": nl.System({x: -w * x**3}, disturbances={w: (0.5, 1)}),
    "centre manifold": nl.System({x: x * y, y: -y - x**2}),
    "Hopf": nl.System({x: -y - x**3, y: x - y**3}),
    "Hopf in three states": nl.System({x: -y + x * z, y: x + y * z, z: -z - x**2 - y**2}),
}


@pytest.mark.parametrize("name", CONVERGING)
def test_the_lowest_order_terms_prove_convergence(name):
    region = prove(system := CONVERGING[name])
    assert region.attractor is None and region.share() > 0.5 and region.check()
    starts = points_of(region, np.random.default_rng(0), 12)
    if system.discrete:
        path = [starts]
        path = np.array(path + [starts := system(starts) for _ in range(400)])
    else:
        run = scipy.integrate.solve_ivp(
            lambda _, flat: system(flat.reshape(starts.shape)).ravel(), (0, 100), starts.ravel(), rtol=1e-7
        )
        path = run.y.T.reshape(-1, *starts.shape)
    assert region.contains(path).all() and np.abs(path[-1] - system.fixed_point).max() < 0.2


@pytest.mark.parametrize(
    ("system", "domain"),
    [
        (nl.System({x: -((x**2 - 2) ** 3)}, fixed_point=[2**0.5]), nl.Box([0.5], [2])),
        (held({x: u}, -(x**3), 0.1), cube(2)),
        (nl.System({x: -((2**x - 1) ** 3)}), cube(1)),
    ],
    ids=["irrational", "held", "too hard to expand"],
)
def test_without_exact_terms_the_attractor_is_within_a_hundredth_of_the_width(system, domain):
    region = prove(system, domain)
    assert region.share() > 0.99 and "converge" not in str(region) and region.attractor.contains(system.fixed_point)
    assert np.ptp(region.attractor.extent) < 0.02 * domain.half_width


SQUARE = x**2 + y**2
UNSTABLE = {
    "cubic": nl.System({x: x**3}),
    "one side": nl.System({x: 1e-9 * x**2 - x**3}),
    "centre manifold": nl.System({x: x * y, y: -y + x**2}),
    "weak centre manifold": nl.System({x: -(x**3) + x * y, y: -y + (1 + 1e-7) * x**2 - x**4}),
    "Hopf": nl.System({x: -y + x**3, y: x}),
    "weak Hopf": nl.System({x: -y + x * SQUARE * (1e-7 - SQUARE), y: x + y * SQUARE * (1e-7 - SQUARE)}),
    "centre": nl.System({x: y, y: -x}),
    "weak cubic": nl.System({x: 1e-8 * x**3 - x**5}),
    "weak line": nl.System({x: 1e-20 * x - x**3}),
    "weak kink": nl.System({x: 1e-8 * x * abs(x) - x**3}),
    "weak kink on one side": nl.System({x: 1e-12 * sp.Max(x, 0) - x**3}),
    "weak second state": nl.System({x: -(x**3), y: 1e-7 * y**3 - y**5}),
    "unlike units": nl.System({x: -1e6 * x**3, y: 1e-12 * y**3 - 1e-6 * y**5}),
    "only very near": nl.System({x: -(x**3) + 1e-9 * sp.tanh(1e4 * x) ** 3}),
    "irrational": nl.System({x: 1e-8 * (x**2 - 2) ** 3 - (x**2 - 2) ** 5}, fixed_point=[2**0.5]),
    "at the end of a range": nl.System({x: p * x - x**3}, {p: (-1e-6, 1e-6)}),
    "inside a range": nl.System({x: (1e-8 - (p - 0.3) ** 2) * x**3 - x**5}, {p: (-1, 1)}),
    "for one disturbance": nl.System({x: w * x - x**3}, disturbances={w: (-1, 1e-6)}),
    "map": nl.System({x: x + 1e-9 * x**3 - x**5 / 100}, dt=True),
    "held": held({x: u}, 1e-8 * x**3 - x**5, 0.01),
    "when switched": nl.System({x: -0.1 * x + (1 + w) * y, y: -(2 - w) * x - 0.1 * y}, disturbances={w: (0, 1)}),
}


@pytest.mark.parametrize("name", UNSTABLE)
def test_an_equilibrium_that_does_not_attract_gets_no_region(name):
    with pytest.raises((nl.EquilibriumError, nl.NotProvedError)):
        prove(UNSTABLE[name])


@pytest.mark.parametrize(
    ("system", "end"),
    [
        (nl.System({x: -x + x**2}), 1),
        (nl.System({x: -(x**2)}), 2),
        (nl.System({x: 0.8 * x * sp.exp(-x)}, dt=True), 2),
        (held({x: x * u}, -1 + x, 0.3), 1),
        (nl.System({x: x * (w - 1 + x)}, disturbances={w: (0, 0.5)}), 0.5),
    ],
    ids=["flow", "flat", "map", "held", "disturbed"],
)
def test_a_region_stops_at_the_edge_on_which_its_equilibrium_lies(system, end):
    region = prove(system, nl.Box([0], [2]))
    assert region.contains([0]) and not region.contains([-5e-324]) and region.check()
    assert 0.99 * end < right_end(region) <= end and region.volume() == pytest.approx(end, rel=0.01)


@pytest.mark.parametrize(
    ("system", "domain"),
    [
        (nl.System({x: y, y: -x - y}), nl.Box([0, -1], [1, 1])),
        (nl.System({x: -x - 1e-12 * y**2, y: -y}), nl.Box([0, -1], [1, 1])),
        (nl.System({x: -x / 2}, dt=True), nl.Box([0], [1])),
        (held({x: u}, -3 * x, 0.5), nl.Box([0], [1])),
        (gusty({x: -x + w}), nl.Box([0], [1])),
        (gusty({x: -x - x * y**2 / sp.Max(abs(x), 0), y: -y + w}), nl.Box([0, -1], [1, 1])),
    ],
    ids=["spiral", "slightly", "map", "held", "disturbed", "zero over zero"],
)
def test_an_edge_that_is_crossed_is_refused(system, domain):
    with pytest.raises((nl.EquilibriumError, nl.NotProvedError)):
        prove(system, domain)


@pytest.mark.parametrize(
    ("system", "exact"),
    [
        (nl.System({x: x / 2}, dt=True), 0.75),
        (held({x: u}, -3 * x, 0.5), 0.75),
        (nl.System({x: -w * x}, disturbances={w: (0.5, 2)}), 1.0),
    ],
    ids=["map", "held", "disturbed"],
)
def test_the_rate_is_just_under_the_exact_one(system, exact):
    assert 0.9 * exact < prove(system).rate < exact


def test_there_is_no_rate_where_a_disturbance_raises_V():
    assert prove(gusty({x: -x + w})).rate is None


@pytest.mark.parametrize(
    ("system", "domain", "exact"),
    [
        (nl.System({x: -w * x}, disturbances={w: (0.5, 2)}), cube(2), 2 * math.log(200)),
        (nl.System({x: -x}), cube(2) & (x**2 < 1), math.log(100)),
        (nl.System({x: -x - x**3}), nl.Box([0], [2]), math.log(10001 * 4 / 5) / 2),
    ],
    ids=["disturbed", "cut", "edge"],
)
def test_the_time_to_settle_is_over_the_exact_one(system, domain, exact):
    region = prove(system, domain)
    assert region.share() > 0.99 and exact < region.settling_time(0.01) < 2.5 * exact


@pytest.mark.parametrize("system", [nl.System({x: x / 2}, dt=True), held({x: u}, -x, 0.1), CONVERGING["cubic"]])
def test_a_time_to_settle_is_refused_where_no_theorem_gives_one(system):
    with pytest.raises(nl.UnsupportedError, match="settling_time is for flows"):
        prove(system).settling_time(0.01)


def verdict(system, domain, V=x**2, decrease=None):
    structure, decrease = nl.NoAdditionalStructure(), decrease or nl.AsymptoticStability()
    spec = nl.NeuralLyapunovSpecification(structure, nl.PositiveSemiDefinite(), decrease)
    return nl.verify(V, nl.Problem(system, domain, spec), exclude_radius=0.2, effort=0.02)


@pytest.mark.parametrize(
    ("system", "edge"),
    [
        (nl.System({x: -(x**3)}, dt=True), 1.0),
        (held({x: u}, -x - x**3, 1.0), 1.0),  # x⁺ = −x³, though the continuous loop converges from everywhere
        (gusty({x: -x + x**3 + w}), 0.94565),
    ],
    ids=["map", "held", "disturbed"],
)
def test_verify_decides_each_kind_of_loop(system, edge):
    assert verdict(system, cube(0.99 * edge)) and verdict(system, cube(2) & (x**2 < 0.98 * edge**2))
    refuted = verdict(system, cube(1.01 * edge))
    assert refuted.status == "refuted" and edge < abs(refuted.counterexample[0]) <= 1.01 * edge


def test_verify_refutes_nothing_with_the_slack_of_a_period():
    """x⁺ = F·x, so the exact rate is 1 − F². The enclosure is too wide to prove one this near."""
    system, exact = held({x: x + u}, -3 * x, 0.19), 1 - (1 - 2 * math.expm1(0.19)) ** 2
    asked = (nl.ExponentialStability(exact * share) for share in (0.99, 1 - 1e-9, 1.01))
    assert [verdict(system, cube(1), decrease=each).status for each in asked] == ["proved", "undecided", "refuted"]


def test_verify_refutes_only_with_a_state_of_the_cut_domain():
    """V rises only where x > 1, and the cut is undefined there."""
    domain = cube(2) & (sp.sqrt(0.9 - x) > 0) & (x > -0.9)
    assert verdict(nl.System({x: -x + x**3}), domain).status != "refuted"


def test_a_thin_obstacle_casts_no_false_point_behind_it():
    region = prove(SINK, cube(2, 2) - nl.Ball([1, 0], 1e-6))
    assert region.contains([0.995, 0]) and not region.contains([[1, 0], [1.001, 0], [2, 0]]).any()


def test_the_errors_of_a_wide_box_do_not_pass_for_disturbances():
    system = held({x: x + x**3 + u + w}, -3 * x, 0.1, disturbances={w: (-0.1, 0.1)})
    region = nl.certify(x**2, system, cube(2) - nl.Ball([1], 0.01), effort=0.005)
    assert region.contains([[-0.9], [0.9]]).all() and not region.attractor.contains([0.051])

"""`certify` against regions that are known exactly, and what it does when it is stopped."""

import itertools
import math
import time
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
import torch

import neural_lyapunov as nl
from neural_lyapunov.graph.evaluation import Compiled
from neural_lyapunov.graph.terms import Program, variable
from neural_lyapunov.proof import search
from neural_lyapunov.proof.budget import Budget
from neural_lyapunov.sets.cover import Cover
from neural_lyapunov.sets.ellipsoid import Ellipsoid
from neural_lyapunov.theorems.attraction import Setting, covers
from neural_lyapunov.theorems.claim import Claim, Core
from tests.proof.common import CUBIC, PROBLEMS, assert_sound, cube, p, quadratic, right_end, x, y
from tests.support.expressions import program_of
from tests.support.systems import box_around, random_system, van_der_pol

VAN_DER_POL = quadratic(van_der_pol()), van_der_pol(), nl.Box([-2.5, -3.5], [2.5, 3.5])


@pytest.mark.parametrize(
    ("name", "exact"), [("van_der_pol", 2.304478), ("van_der_pol_stiff", 1.258341), ("two_machine", 1.041082)]
)
def test_the_level_of_a_quadratic_is_just_under_the_exact_one(name, exact):
    problem = nl.read_problem(PROBLEMS / f"{name}.toml")
    certificate = nl.certify(quadratic(problem.system), problem.system, problem.domain)
    assert 0.995 * exact < certificate.level < exact - 1e-6
    assert_sound(certificate)


def test_the_region_of_the_cubic():
    certificate = nl.certify(x**2, CUBIC, cube(2))
    assert 0.999 < right_end(certificate) < 1 and not certificate.contains([[-1], [1]]).any()


def test_the_region_under_a_hyperbola():
    """The region of attraction is xy < 1."""
    system = nl.System({x: -x + 2 * x**2 * y, y: -y})
    V = x**2 + y**2 + 6 * sp.Max(x * y, 0) ** 2
    certificate = nl.certify(V, system, cube(3, 2))
    points = np.random.default_rng(0).uniform(-3, 3, (100_000, 2))
    assert 0.5 < points[certificate.contains(points)].prod(1).max() < 1
    assert_sound(certificate)


def test_the_region_may_touch_the_boundary_only_where_the_flow_enters():
    """V decreases everywhere. The flow leaves through x = 1 where y > 1/2, and there V is at least 2."""
    certificate = nl.certify(x**2 + 4 * y**2, nl.System({x: -x + 2 * y, y: -y}), cube(1, 2))
    assert 1.99 < certificate.level < 2 and certificate.contains([1, 0.49])
    assert_sound(certificate)


def test_on_a_ball_too():
    """On the unit circle the flow leaves where 4xy ≥ 1, and there V is at least 1 + 9·sin²(15°)."""
    certificate = nl.certify(x**2 + 10 * y**2, nl.System({x: -x + 4 * y, y: -y}), nl.Ball([0, 0], 1))
    exact = 1 + 9 * math.sin(math.pi / 12) ** 2
    assert 0.995 * exact < certificate.level < exact
    assert_sound(certificate)


@pytest.mark.parametrize("V", [sp.Integer(1), -(x**2), x, sp.sin(40 * x), 1e-250 * x**2, 1e250 * x**2], ids=str)
def test_a_useless_v_still_gets_the_ellipsoid_and_no_more(V):
    certificate = nl.certify(V, CUBIC, cube(2))
    assert 0.99 < right_end(certificate) < 1 and not certificate.contains([-1]) and certificate.check()


def test_a_v_that_is_flat_at_zero_has_no_level():
    certificate = nl.certify(sp.Max(x - 1.5, 0) ** 2, CUBIC, cube(2))
    assert certificate.level == -math.inf and "the ellipsoid alone" in repr(certificate)


@pytest.mark.parametrize(("shift", "unit", "speed"), [(1e6, 1, 1), (0, 1e-30, 1), (-3e20, 1e18, 1), (0.1, 1, 1e-40)])
def test_the_place_the_unit_and_the_speed_do_not_matter(shift, unit, speed):
    d = sp.Mul(sp.Add(x, -shift, evaluate=False), 1 / unit, evaluate=False)
    system = nl.System({x: sp.Mul(speed * unit, d, d**2 - 1, evaluate=False)}, fixed_point=[shift])
    certificate = nl.certify(d**2, system, nl.Box([shift - 2 * unit], [shift + 3 * unit]))
    assert 0.995 < certificate.level < 1 and certificate.check()


def test_a_fixed_point_that_is_no_float_leaves_no_hole():
    system = nl.System({x: 2 - x**2}, fixed_point=[1.414])
    certificate = nl.certify((x - 1.414) ** 2, system, nl.Box([-2], [5]))
    assert certificate.contains([[math.sqrt(2)], [1.414], [-1.4]]).all() and not certificate.contains([-math.sqrt(2)])


@pytest.mark.parametrize("domain", [nl.Box([-1, -2, 5], [3, 0.5, 6]), nl.Ball([0.5, 0, 5], 2)], ids=["box", "ball"])
def test_an_aligned_frame_covers_the_domain(domain):
    shape = Ellipsoid.of(np.array([0.2, -0.3, 5.5]), np.random.default_rng(0).normal(size=(3, 3)) * [1, 30, 0.1], 1.0)
    frame = Compiled(Program([shape.cover_of(domain, variable(0, 3)).point])).at
    edge = domain.to_boundary(domain.sample(2000, torch.Generator().manual_seed(0)))[0].numpy()
    corners = domain.project(torch.tensor(list(itertools.product(*np.c_[domain.lower, domain.upper])))).numpy()
    z = np.linalg.solve((frame(np.eye(3)) - shape.center).T, (np.r_[edge, corners] - shape.center).T)
    assert 0.8 < np.abs(z).max() <= 1


@pytest.mark.parametrize("domain", [cube(1.3, 2), nl.Ball([0.1, 0], 1.5)], ids=["box", "ball"])
def test_an_aligned_frame_gives_the_same_level(monkeypatch, domain):
    V, system = VAN_DER_POL[0] + VAN_DER_POL[1].states[0] ** 4 / 10, van_der_pol()
    straight = nl.certify(V, system, domain)
    interior = Setting.interior
    monkeypatch.setattr(
        Setting, "interior", lambda self, core, level: interior(self, replace(core, aligned=True), level)
    )
    aligned = nl.certify(V, system, domain)
    assert aligned.level == pytest.approx(straight.level, rel=2e-3)
    assert_sound(aligned)


def test_one_proof_for_a_range_is_as_good_as_its_worst_value():
    certificate = nl.certify(x**2, nl.System({x: -x + p * x**3}, {p: (0.5, 4)}), cube(2))
    assert 0.249 < certificate.level < 0.25 and certificate.check()


def test_a_fault_in_a_thin_slice_of_a_range_is_found():
    system = nl.System({x: -x + x**3 * (1 + 3 * sp.exp(-1e10 * (p - 0.3137) ** 2))}, {p: (0, 1)})
    certificate = nl.certify(x**2, system, cube(2), effort=0.1)
    assert 0.249 < certificate.level < 0.25 and certificate._claim.work < 1


def test_a_range_too_wide_for_any_of_the_usual_quadratics():
    certificate = nl.certify(VAN_DER_POL[0], van_der_pol().with_parameters(mu=(0.5, 1.5)), VAN_DER_POL[2])
    assert certificate.volume() > 4
    for mu in (0.5, 1.5):
        assert_sound(certificate, mu=mu)


def test_an_equilibrium_that_moves_with_two_parameters():
    q = sp.Symbol("q")
    system = nl.System({x: -(x - p) + (x - p) ** 3, y: q - y}, {p: (-0.3, 0.3), q: (-0.2, 0.2)})
    certificate = nl.certify(x**2 + y**2, system, cube(2, 2))
    assert certificate.ellipsoid is None and 0.3 < certificate.level < 0.49
    assert_sound(certificate, [0.3, -0.2], p=0.3, q=-0.2)


def test_with_several_cores_the_level_set_must_hold_every_equilibrium():
    """V decreases outside each core, but {V ≤ c} would leave out the equilibrium at p = −0.4."""
    system = nl.System({x: -(x - p) + (x - p) ** 3}, {p: (-0.4, 0.4)})
    with pytest.raises(nl.NotProvedError, match="no level set of this V is proved invariant"):
        nl.certify((x - 0.3) ** 2, system, cube(2))


def test_a_range_over_which_no_level_set_is_invariant_still_gets_the_starts_that_converge(tmp_path):
    """The swing equation. Its power moves the equilibrium by more than a core's radius, and its damping does not."""
    q = sp.Symbol("q")
    system = nl.System({x: y, y: p - sp.sin(x) - q * y}, {p: 0.62, q: 0.35}, [math.asin(0.62), 0])
    V, domain = (y + 0.15 * (x - 0.669)) ** 2 + 0.78 * (x - 0.669) ** 2, nl.Box([-2.5, -3], [3, 3])
    region = nl.certify(V, system.with_parameters(p=(0.56, 0.68), q=(0.22, 0.48)), domain)
    assert region.contains([0.669, 0.4]) and not region.invariant and "may leave the region" in repr(region)
    region.save(tmp_path / "swing.json")
    assert "certificate/2" in (tmp_path / "swing.json").read_text()
    assert "stays in the domain" in nl.Certificate.load(tmp_path / "swing.json").check().reason
    starts = np.random.default_rng(0).uniform([0, -0.6], [1.4, 0.6], (300, 2))
    for values in itertools.product((0.56, 0.68), (0.22, 0.48)):
        run = nl.simulate(system, starts[region.contains(starts)], 100, parameters=values, times=np.arange(100))
        assert domain.contains(run.states).all() and np.abs(run.final - [math.asin(values[0]), 0]).max() < 1e-3


def test_a_range_that_fails_says_why():
    jumping = nl.System({x: -x - p * sp.sign(x)}, {p: (0.1, 0.2)})
    with pytest.raises(nl.NotProvedError, match=r"not even for the middle.*no jump"):
        nl.certify(x**2, jumping, cube(1))
    with pytest.raises(nl.NotProvedError, match="about to lose its stability"):
        nl.certify(x**2, nl.System({x: -p * x}, {p: (0, 1)}), cube(1))


@pytest.mark.parametrize("rate", [-p * x, -x * (1 - 2 * sp.exp(-1e8 * (p - 0.3) ** 2)), -x + 3 * p], ids=str)
def test_a_range_that_holds_a_hopeless_value_is_refused(rate):
    system = nl.System({x: rate}, {p: (-0.1, 0.5)}, [0.6 * rate.has(3 * p)])
    with pytest.raises(nl.LyapunovError, match=r"for p in \["):
        nl.certify(x**2, system, cube(1))


def test_covering_a_range():
    whole = np.array([[0.0, 1], [0, 1]])
    left, low, high = np.array([[[0, 0.5], [0, 1]], [[0.5, 1], [0, 0.5]], [[0.5, 1], [0.5, 1]]])
    assert covers(whole, [low, left, high]) and covers(whole, [2 * whole])
    assert not covers(whole, [left, low, low]) and not covers(whole, [whole[:, ::-1]])
    assert not covers(whole, [left, low, np.array([[0.5, 1], [np.nextafter(0.5, 1), 1]])])


@pytest.mark.parametrize(("dim", "size"), [(1, 2), (2, 1.5), (2, 1e4), (3, 20), (6, 1.2), (6, 50)])
def test_the_volume_of_an_ellipsoid_about_a_small_round_core(dim, size):
    states = sp.symbols(f"x:{dim}")
    V = program_of([sum((i + 1) * s**2 for i, s in enumerate(states))], states)
    core = Core(np.zeros((0, 2)), Ellipsoid.of(np.zeros(dim), np.eye(dim), 0.2), 0.2)
    claim = Claim(nl.System({s: -s for s in states}), cube(size, dim), V, 1.0, (core,), 0.0)
    exact = math.pi ** (dim / 2) / math.gamma(dim / 2 + 1) / math.sqrt(math.factorial(dim))
    assert nl.Certificate(claim).volume() == pytest.approx(exact, rel=0.002 if dim < 3 else 0.02)


@pytest.mark.parametrize("size", [1.5, 300])
def test_the_volume_of_a_rounded_square(size):
    V = x**4 + y**4
    certificate = nl.certify(V, nl.System({x: -x * (1 - V), y: -y * (1 - V)}), cube(size, 2))
    exact = 4 * math.gamma(1.25) ** 2 / math.gamma(1.5) * math.sqrt(certificate.level)
    assert certificate.level > 0.99 and certificate.volume() == pytest.approx(exact, rel=0.004)


def test_the_same_call_gives_the_same_level():
    assert nl.certify(*VAN_DER_POL).level == nl.certify(*VAN_DER_POL).level


def test_a_time_limit_yields_what_is_proved_by_then():
    system = random_system(3, 7)
    arguments = quadratic(system) + sum(sp.sin(s) ** 4 for s in system.states), system, box_around(system, 3)
    start = time.process_time()
    certificate = nl.certify(*arguments, effort=1e3, time_limit=0.5)
    assert time.process_time() - start < 5 and certificate.contains(system.fixed_point)
    assert certificate.check(effort=5)


@pytest.mark.parametrize("calls", range(0, 10, 2))
def test_ctrl_c_in_a_search_yields_what_is_proved_by_then(monkeypatch, calls):
    examine, count = search.examine, itertools.count()

    def interrupted(*args, **named):
        if next(count) == calls:
            raise KeyboardInterrupt
        return examine(*args, **named)

    monkeypatch.setattr(search, "examine", interrupted)
    certificate = nl.certify(*VAN_DER_POL)
    assert calls < next(count) <= calls + 4 and certificate.level < 2.304478
    assert_sound(certificate)


def test_ctrl_c_between_searches_yields_the_ellipsoid(monkeypatch):
    def interrupted(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(Setting, "interior", interrupted)
    certificate = nl.certify(*VAN_DER_POL)
    assert certificate.level == -math.inf and certificate.volume() > 6 and certificate.check()


@pytest.mark.parametrize("room", [200, 2000])
def test_a_full_list_of_boxes_lowers_the_level(monkeypatch, room):
    z = variable(0, 2)
    obligation = search.Minimisation(z, 2, (z * z).sum(), Cover(z, [(z * z).sum() ** 3 - 0.125]))
    monkeypatch.setattr(search, "MOST_STORED", room)
    found = search.Search(obligation, Budget(1.0), 10.0, base=0.0, tolerance=1e-9).run(1.0)
    assert found.crowded and 0.2 < found.bound <= 0.5

"""`rate` and `settling_time`, against exact answers, simulation, planted slow spots and forged witnesses."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import sympy as sp

import neural_lyapunov as nl
from neural_lyapunov.graph.terms import Program, apply, variable
from neural_lyapunov.proof.budget import Budget
from neural_lyapunov.proof.checker import Checker
from neural_lyapunov.prover.timing import Timer
from neural_lyapunov.sets.ellipsoid import Ellipsoid
from neural_lyapunov.theorems.claim import Claim, Core
from neural_lyapunov.theorems.decay import Clock, Schedule, rate_obligations
from neural_lyapunov.theorems.obligations import Contraction, Decays, Fact, Floor, Reads
from tests.proof.common import CUBIC, PROBLEMS, cube, p, quadratic, x, y
from tests.proof.planted import BUMPS
from tests.support.settling import ratios

OSCILLATOR = nl.System({x: y, y: -x - y})


def interval(radius):
    return Ellipsoid.of(np.zeros(1), np.eye(1), radius)


def by_hand(system, V, level, radius, domain):
    """A region in one state, whose core is the interval of that radius."""
    core = Core(np.zeros((0, 2)), interval(radius), radius)
    return Claim(system, domain, Program([V(variable(0))]), level, (core,), 0.0)


def cubic_clock(s):
    """It falls at the rate 1 along ẋ = −x + x³."""
    return math.log(s) - math.log(1 - s**2) / 2


EDGE = 0.99
CLAIM = by_hand(CUBIC, lambda s: s**2, EDGE**2, 0.5, cube(2))


@pytest.mark.parametrize("tolerance", [0.9, 0.3, 1e-3, 1e-30])
def test_the_time_of_the_cubic(tolerance):
    exact = cubic_clock(EDGE) - cubic_clock(tolerance)
    assert exact <= nl.Certificate(CLAIM).settling_time(tolerance) <= 1.5 * exact


def test_the_rate_of_the_cubic():
    exact = 2 * (1 - EDGE**2)
    assert 0.97 * exact <= nl.Certificate(CLAIM).rate <= exact


@pytest.mark.parametrize("tolerance", [1.0, 1e-3])
def test_the_time_of_a_linear_system(tolerance):
    region = nl.certify(quadratic(OSCILLATOR), OSCILLATOR, cube(2, 2))
    angles, times = np.linspace(0, np.pi, 200), np.linspace(0, 30, 1500)
    rays = np.linspace(0, 3, 1000)[:, None, None] * np.c_[np.cos(angles), np.sin(angles)]
    rim = rays[region.contains(rays).sum(0) - 1, np.arange(200)]
    flows = scipy.linalg.expm(times[:, None, None] * OSCILLATOR.jacobians()[0])
    exact = times[np.linalg.norm(flows @ rim.T, axis=1).max(1) > tolerance].max()
    assert exact <= region.settling_time(tolerance) <= 2.5 * exact


def test_the_rate_of_a_linear_system():
    P = scipy.linalg.solve_continuous_lyapunov(OSCILLATOR.jacobians()[0].T, -np.eye(2))
    exact = 1 / np.linalg.eigvalsh(P).max()
    assert 0.97 * exact <= nl.certify(quadratic(OSCILLATOR), OSCILLATOR, cube(2, 2)).rate <= exact


@pytest.mark.parametrize("dim", [1, 3, 10])
def test_a_region_that_is_the_ellipsoid_alone(dim):
    system = nl.System({s: -2 * s for s in sp.symbols(f"s:{dim}")})
    core = Core(np.zeros((0, 2)), Ellipsoid.of(np.zeros(dim), np.eye(dim), 0.9), 0.9)
    region = nl.Certificate(Claim(system, cube(1, dim), Program([variable(0, dim).sum()]), -math.inf, (core,), 0.0))
    exact = math.log(0.9 / 0.1) / 2
    assert exact <= region.settling_time(0.1) <= 1.5 * exact


def test_a_tolerance_that_holds_the_region_takes_no_time():
    region = nl.Certificate(CLAIM)
    assert region.settling_time(1.1) == region.settling_time(1e300) == 0


def test_a_trained_region_against_simulation():
    problem = nl.read_problem(PROBLEMS / "van_der_pol.toml")
    (ratio,) = ratios(nl.find_roa(problem.system, problem.domain), [0.5])
    assert 1 <= ratio <= 4


def test_kinks_in_the_system_and_in_V():
    system = nl.System({x: y, y: -x - sp.Max(-0.5, sp.Min(0.5, y))})
    (ratio,) = ratios(nl.certify(x**2 + y**2 + 0.2 * x * y + 0.02 * abs(x) ** 3, system, cube(2, 2)), [0.1])
    assert 1 <= ratio <= 4


def test_a_V_that_is_negative_has_a_time_and_no_rate():
    region = nl.Certificate(by_hand(CUBIC, lambda s: s**2 - 0.5, EDGE**2 - 0.5, 0.5, cube(2)))
    exact = cubic_clock(EDGE) - cubic_clock(0.01)
    assert region.rate is None and exact <= region.settling_time(0.01) <= 1.5 * exact


def test_a_V_that_is_undefined_in_the_core():
    region = nl.Certificate(by_hand(CUBIC, lambda s: apply("log", s**2 - 0.1), math.log(0.71), 0.5, cube(2)))
    exact = cubic_clock(0.9) - cubic_clock(0.01)
    assert exact <= region.settling_time(0.01) <= 2 * exact


def test_a_range_takes_the_time_of_its_slowest_member():
    region = nl.certify(x**2, nl.System({x: p * (-x + x**3)}, {p: (0.5, 2)}), cube(0.9))
    exact = 2 * (cubic_clock(0.9) - cubic_clock(0.01))
    assert exact <= region.settling_time(0.01) <= 2 * exact
    assert 0.97 * 0.19 <= region.rate <= 0.19


@pytest.mark.parametrize("tolerance", [0.3, 1e-3])
def test_each_member_of_a_range_settles_at_its_own_equilibrium(tolerance):
    region = nl.certify(x**2, nl.System({x: -sp.tanh(2 * (x - p))}, {p: (-0.8, 0.8)}), cube(2))
    assert len(region.neighbourhood) > 1
    exact = math.log(math.sinh(2 * 2.8) / math.sinh(2 * tolerance)) / 2
    assert exact <= region.settling_time(tolerance) <= 2.5 * exact


def test_the_rate_is_at_least_the_declared_one():
    system, domain = nl.System({x: -y, y: x - (1 - x**2) * y}), nl.Box([-2.5, -3.5], [2.5, 3.5])
    spec = replace(nl.Problem(system, domain).spec, decrease_condition=nl.ExponentialStability(0.4))
    region = nl.find_roa(system, domain, spec=spec)
    points, (around,) = np.random.default_rng(0).uniform(-3, 3, (20000, 2)), region.neighbourhood
    points = points[region.contains(points) & (around.norms(points) > around.radius)]
    step = 1e-6 * system(points)
    seen = (region.V(points - step) - region.V(points + step)) / 2e-6 / region.V(points)
    assert 0.4 <= region.rate <= seen.min()


def test_a_loaded_certificate_gives_the_same_answers(tmp_path):
    (region := nl.Certificate(CLAIM)).save(tmp_path / "region.json")
    loaded = nl.Certificate.load(tmp_path / "region.json")
    assert (loaded.rate, loaded.settling_time(0.1)) == (region.rate, region.settling_time(0.1))


def test_a_false_certificate_gives_no_answer():
    region = nl.Certificate(replace(CLAIM, level=1.5))
    for ask in (lambda: region.rate, lambda: region.settling_time(0.1), lambda: region.settling_time(1e9)):
        with pytest.raises(nl.NotProvedError, match="does not hold"):
            ask()


@pytest.mark.parametrize("bad", [0, -1, math.nan, math.inf, "0.1", None, [0.1, 0.1]])
def test_bad_arguments(bad):
    with pytest.raises(nl.LyapunovError, match="tolerance"):
        nl.Certificate(CLAIM).settling_time(bad)
    with pytest.raises(nl.LyapunovError, match="effort"):
        nl.Certificate(CLAIM).settling_time(0.1, effort=bad)


def test_too_little_work_proves_no_time():
    with pytest.raises(nl.NotProvedError, match="Raise effort"):
        nl.certify(quadratic(TRAP), TRAP, cube(2, 2)).settling_time(0.01, effort=1e-9)


TRAP = nl.System({x: -x * (1 - 0.999 * sp.exp(-1e6 * ((x - 1) ** 2 + y**2))), y: -y})


def judge_slow_spot(seed):
    """The flow is radial, and all but stops in a narrow spot. Quadrature gives the time of the ray through it."""
    random = np.random.default_rng(seed)
    n, width, place = int(random.choice([1, 1, 2])), 10 ** random.uniform(-6, -2), random.uniform(0.05, 0.8)
    slowest, bump, way = min(0.1, width * 10 ** random.uniform(-2.5, -1.5)), random.choice(BUMPS), random.normal(size=n)
    states, way = np.array([x, y][:n]), way / np.linalg.norm(way)
    speed = 1 - (1 - slowest) * bump(sum(((states - place * way) / width) ** 2))
    region = nl.certify(states @ states, nl.System(dict(zip(states, -speed * states, strict=True))), cube(1, n))
    if not region.contains(0.9 * way):
        return None
    along = sp.lambdify(x, width / (place + width * x) / (1 - (1 - slowest) * bump(x**2)))
    ticks = np.r_[-np.geomspace(3, 1e-5, 30), np.geomspace(1e-5, 3, 30)]
    exact = scipy.integrate.quad(along, -3, 3, points=ticks[1:-1], limit=500)[0]
    exact += math.log(0.9 / (place + 3 * width) * (place - 3 * width) / 0.01)
    assert region.rate is None or region.rate <= 2 * slowest or region.neighbourhood[0].norms(place * way) < 1e-9
    try:
        time = region.settling_time(0.01, effort=0.1)
    except nl.NotProvedError:
        return None
    assert time >= exact, f"seed {seed}: a trajectory takes {exact}, and {time} is claimed"
    return time / exact


def test_planted_slow_spots():
    assert sum(judge_slow_spot(seed) is not None for seed in range(4)) >= 2


@pytest.mark.slow
def test_many_planted_slow_spots():
    assert sum(judge_slow_spot(seed) is not None for seed in range(4, 64)) >= 30


def test_a_search_that_is_believed_misses_a_slow_spot(monkeypatch):
    monkeypatch.setattr(Reads, "terms", lambda self, terms=Reads.terms: (terms(self)[0] + 1, terms(self)[1]))
    with pytest.raises(AssertionError, match="a trajectory takes"):
        for seed in range(4):
            judge_slow_spot(seed)


CHECKER = Checker()
SETTING = CHECKER.setting_of(CLAIM)
LAST = Contraction(SETTING.dynamics, interval(0.1), 0.96, 0.01)
S = variable(0) ** 2
EXACT = 0.5 * apply("log", S / (1 - S))
LOW, HIGH = cubic_clock(0.1) - 0.01, cubic_clock(EDGE) + 0.01


def schedule(W=EXACT, low=LOW, high=HIGH, fall=0.99, **changes):
    return Schedule(replace(LAST, **changes), False, [Clock(Program([W]), {"W": low, "-W": -high, "-dW/dt": fall})])


def reads(reading, whole=object):
    return lambda asked: isinstance(asked, Reads) and asked.reading == reading and isinstance(asked.whole, whole)


def fact(words):
    return lambda asked: isinstance(asked, Fact) and words in asked.otherwise


def holds(asked):
    return CHECKER.first_failure(asked, CLAIM.domain, Budget(2.0)) is None


FORGERIES = {
    "the clock falls below the level": (schedule(0.5 * apply("log", S), -2.31, 0, 0.7), reads("-dW/dt", nl.Box)),
    "the clock falls in the core": (schedule(apply("max", EXACT, -0.7), -0.71), reads("-dW/dt", Ellipsoid)),
    "the clock has a floor": (schedule(low=-1), reads("W")),
    "the clock has a top": (schedule(high=0), reads("-W")),
    "the clock is continuous": (
        schedule(EXACT - apply("branch", S - 0.16, 1.5, 0), LOW - 0.1, HIGH - 1.5),
        fact("jump"),
    ),
    "each leg has a clock": (schedule()._replace(by_core=True, clocks=[]), fact("no clock")),
    "the flow contracts": (schedule(rate=5), lambda asked: isinstance(asked, Contraction)),
    "its rate is positive": (schedule(rate=-1), fact("degenerate")),
    "its offset is positive": (schedule(offset=-0.9), fact("degenerate")),
    "it is the same flow": (
        schedule(rate=5, dynamics=CHECKER.setting(CLAIM.V, nl.System({x: -10 * x}), CLAIM.domain).dynamics),
        fact("another system"),
    ),
}


def test_the_exact_clock_is_accepted():
    exact = cubic_clock(EDGE) - cubic_clock(0.01)
    assert holds(schedule().obligations(CLAIM, SETTING, CLAIM.cores[0], 0.01))
    assert exact <= schedule().time(0.01) <= 1.05 * exact


@pytest.mark.parametrize("hypothesis", FORGERIES)
def test_without_a_hypothesis_a_false_time_is_accepted(hypothesis):
    forged, left_out = FORGERIES[hypothesis]
    asked = list(forged.obligations(CLAIM, SETTING, CLAIM.cores[0], 0.01))
    assert forged.time(0.01) < cubic_clock(EDGE) - cubic_clock(0.01)
    assert not holds(asked) and holds(each for each in asked if not left_out(each))


def test_a_forged_schedule_is_not_believed(monkeypatch):
    monkeypatch.setattr(Timer, "schedule", lambda self, *_: schedule(fall=2, dynamics=self.setting.dynamics))
    with pytest.raises(nl.NotProvedError, match="It is false that the clock"):
        nl.Certificate(CLAIM).settling_time(0.01)


@pytest.mark.parametrize(
    ("V", "level", "rate", "kind", "whole"),
    [
        (lambda s: s**2, 0.81, 1.0, Decays, nl.Box),  # the rate is 0.38 at the level
        (lambda s: s**2, 0.01, 1.9, Decays, Ellipsoid),  # and 1.5 at the end of the core
        (lambda s: -(s**2), -math.inf, 1.0, Floor, Ellipsoid),  # a V that rises to 0 has V̇/V < 0 too
    ],
)
def test_without_a_hypothesis_a_false_rate_is_accepted(V, level, rate, kind, whole):
    claim = by_hand(CUBIC, V, level, 0.5, cube(2))
    asked = rate_obligations(claim, CHECKER.setting_of(claim), [interval(0.005)], rate)
    assert not holds(asked)
    assert holds(each for each in asked if not (isinstance(each, kind) and isinstance(each.whole, whole)))

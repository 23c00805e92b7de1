"""Each hypothesis of the theorems for loops refuses a false claim, which is accepted once it is left out."""

import math
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp

import neural_lyapunov as nl
from neural_lyapunov.graph.terms import Program, apply, as_term, variable
from neural_lyapunov.proof import period
from neural_lyapunov.proof.budget import Budget
from neural_lyapunov.proof.checker import Checker
from neural_lyapunov.sets.ellipsoid import Ellipsoid
from neural_lyapunov.theorems import obligations as asked
from neural_lyapunov.theorems.attraction import obligations
from neural_lyapunov.theorems.claim import Blowup, Core
from tests.proof.common import cube
from tests.proof.handmade import claim, gusty, held, p, u, w, x, y

SINK = nl.System({x: -x, y: -y})
OBSTACLE = cube(2, 2) - nl.Ball([1, 0], 0.1)
FLAT = Blowup(((1.0,),), (1,), False)


def failure(false, change=lambda each: each, work=5.0):
    checker = Checker()
    needed = filter(None, map(change, obligations(false, checker.setting_of(false))))
    return checker.first_failure(needed, false.domain, Budget(work))


def without(kind):
    return lambda each: None if isinstance(each, kind) else each


def misread(kind, **changes):
    """One kind of obligation takes the system for a simpler one."""
    return lambda each: replace(each, dynamics=replace(each.dynamics, **changes)) if isinstance(each, kind) else each


def half_turn():
    """From sample to sample x⁺ = −x/√e, so every symmetric box holds the samples. In between x and y change places."""
    return held({x: -x / 2 + sp.pi * y, y: -sp.pi * x - y / 2 + u}, 0, 1.0)


def switched():
    """Each constant w is stable. With w = 1 where x·y > 0, and else 0, each quarter turn gains 26%."""
    system = nl.System({x: -0.1 * x + (1 + w) * y, y: -(2 - w) * x - 0.1 * y}, disturbances={w: (0, 1)})
    cores = (
        Core(np.array([[a, a + 0.125]]), Ellipsoid.of([0, 0], np.diag(np.sqrt([1.9375 - a, 1.0625 + a])), 0.9), 0.9)
        for a in np.arange(8) / 8
    )
    return replace(claim(system, cube(1, 2), 0.9, level=0.1), cores=tuple(cores), invariant=False)


# For each: the false claim, the change that lets it pass, and part of the reason for which it is refused.
FALSE = {
    "a flow runs into a cut": (
        lambda: claim(SINK, OBSTACLE, 0.5, level=3.0),
        without(asked.Impact),
        "leaves the domain",
    ),
    "a step overshoots the domain": (
        lambda: claim(nl.System({x: -0.9 * x}, dt=True), nl.Box([-0.5], [2]), 0.4, level=3.0),
        without(asked.Passage),
        "leaves the domain",
    ),
    "a step lands in a narrow cut": (
        lambda: claim(nl.System({x: x / 2}, dt=True), cube(2) - nl.Ball([0.7], 1e-6), 0.4, level=3.0),
        without(asked.Passage),
        "leaves the domain",
    ),
    "a path leaves between samples": (
        lambda: claim(half_turn(), nl.Box([-2, -1], [2, 1]), 0.5, level=3.0),
        misread(asked.Passage, held=None),
        "leaves the domain",
    ),
    "a path from the core leaves between samples": (
        lambda: claim(half_turn(), nl.Box([-2, -1], [2, 1]), 1.8, matrix=np.diag([1.0, 2.0])),
        without(asked.Passage),
        "leaves the domain",
    ),
    "a cut lies in the core": (lambda: claim(SINK, OBSTACLE, 1.5), without(asked.Beyond), "the core keeps within"),
    "a step points inward but is too long": (
        lambda: claim(nl.System({x: -1.001 * x}, dt=True), cube(2), 1.0),
        misread(asked.Contraction, discrete=False),
        "contract",
    ),
    "a disturbance moves the equilibrium": (
        lambda: claim(gusty({x: -x + w}, 1e-9), cube(2), 1.0),
        without(asked.Rest),
        "not shown to vanish",
    ),
    "a spiral crosses the edge": (
        lambda: claim(nl.System({x: -x + y, y: -x - y}), nl.Box([0, -1], [1, 1]), 0.5),
        without(asked.Seal),
        "not shown to be invariant",
    ),
    "a disturbance passes from core to core": (
        switched,
        lambda each: None if isinstance(each, asked.Fact) and "some disturbances" in each.otherwise else each,
        "some disturbances",
    ),
    "the ellipsoid reaches past the basin": (
        lambda: claim(gusty({x: -x + x**3 + w}), cube(2), 1.5, funnel=(x**2, 0.5, 0.02)),
        without(asked.Floor),
        "keeps within the bounds",
    ),
    "the attractor is too small": (
        lambda: claim(gusty({x: -x + w}), cube(2), 0.5, funnel=(x**2, 0.5, 0.00999)),
        without(asked.Sinks),
        "enter the level",
    ),
    "the funnel leaks through a cut": (
        lambda: claim(gusty({x: -x + w, y: -y}), OBSTACLE, 0.5, funnel=(x**2 + y**2, 3.0, 0.02)),
        without(asked.Impact),
        "leaves the domain",
    ),
    "the lowest-order term repels": (
        lambda: claim(nl.System({x: x**3 * (1e-4 - x**2)}), cube(2), 0.5, inner=0.2, funnel=(x**2, 0.5, FLAT)),
        without(asked.Vanishing),
        "lowest-order",
    ),
    "a second equilibrium lies in the funnel": (
        lambda: claim(nl.System({x: -(x**3) * (x - 0.6) ** 2}), cube(2), 0.3, inner=0.2, funnel=(x**2, 0.5, FLAT)),
        without(asked.Holds),
        "decreases below",
    ),
}


@pytest.mark.parametrize("name", FALSE)
def test_without_an_obligation(name):
    build, change, reason = FALSE[name]
    assert reason in failure(false := build()).reason
    assert failure(false, change) is None


@pytest.mark.slow
def test_without_the_balance(monkeypatch):
    """The state goes round the unit circle for ever, and is at (1, 0) at each sample."""
    monkeypatch.setitem(period._LONGEST, 4, 0.07)
    plant = nl.System({x: p * x - (2 * sp.pi + u) * y, y: p * y + (2 * sp.pi + u) * x}, None, [1, 0], inputs=[p, u])
    false = claim(nl.close_loop(plant, [1 - x, -y], sample_time=1.0), cube(4, 2), 5e-3)
    assert "No equilibrium" in failure(false).reason
    assert failure(false, without(asked.Balance), work=200.0) is None


def assert_only_the_mutant_accepts(build, mutate):
    assert failure(build(), work=0.2) is not None
    mutate()
    assert failure(build()) is None


@pytest.mark.parametrize(
    "system",
    [
        pytest.param(gusty({x: w * sp.exp(-400 * x**2)}, dt=True), id="from 0 a step reaches 0.1"),
        pytest.param(gusty({x: -x + w / 2 + 1e-6 * x / (x - 0.03)}), id="a solution ends at a pole"),
    ],
)
def test_with_the_attractor_judged_by_the_value_alone(monkeypatch, system):
    def terms(self):
        cover, value, rate = self.states()
        return -value, cover.cut(rate)

    assert_only_the_mutant_accepts(
        lambda: claim(system, cube(2), 0.5, funnel=(x**2, 0.5, 0.06**2)),
        lambda: monkeypatch.setattr(asked.Sinks, "terms", terms),
    )


def barely_unstable(excess):
    """From sample to sample x⁺ = −(1 + 2·excess)·x."""
    return claim(held({x: x + u}, -(1 + 2 * (1 + excess) / math.expm1(0.19)) * x, 0.19), cube(2), 1.0)


def change_the_means(monkeypatch, change):
    whole = period.Period.programs.func

    def programs(self):
        field, start, means = whole(self)
        return field, start, Program([change(self, means, *self._inputs())])

    monkeypatch.setattr(period.Period, "programs", property(programs))


def test_without_the_remainder_of_a_period(monkeypatch):
    assert_only_the_mutant_accepts(
        lambda: barely_unstable(1e-4), lambda: change_the_means(monkeypatch, lambda self, means, x, *_: 0 * x)
    )


def test_without_the_tube_of_a_period(monkeypatch):
    assert_only_the_mutant_accepts(
        lambda: barely_unstable(3e-6), lambda: monkeypatch.setattr(period, "_tube", lambda field, x, held, w: x)
    )


def test_without_the_disturbances_of_a_period(monkeypatch):
    def calm(self, means, x, held, _):
        return means(x, held, as_term(self.bounds.mean(1)))[0]

    def build():  # under w = 0.1 the state rests at 0.1
        system = held({x: u + w}, -x, 0.2, disturbances={w: (-0.1, 0.1)})
        return claim(system, cube(2), 0.5, funnel=(x**2, 0.5, 0.09**2))

    assert_only_the_mutant_accepts(build, lambda: change_the_means(monkeypatch, calm))


def test_modes_whose_squares_underflow_still_cover_the_ellipsoid():
    """There are equilibria at 1/4 and 1/3, and the ellipsoid reaches 1/2."""
    system, funnel = nl.System({x: -x * (1 - 4 * x) * (1 - 3 * x)}), (x**2, 0.5, Blowup(((1e-65,),), (1,), False))
    assert "lowest-order" in failure(claim(system, cube(2), 0.5e99, matrix=[[1e99]], funnel=funnel), work=0.05).reason


def test_a_value_inside_a_mean_refutes_nothing():
    """This claim is true, though the fourth derivative of V̇ changes its sign in the ellipsoid."""
    system = nl.System({x: -(sp.sin(x) ** 3)})
    verdict = failure(claim(system, cube(2), 1.5, funnel=(x**2, 2.5, FLAT)))
    assert verdict.status == "undecided" and "lowest-order" in verdict.reason


def test_a_funnel_or_a_cut_cannot_declare_its_jump_continuous():
    jumping = Program([apply("branch", variable(0) - 1, 1, 2)])
    true = claim(gusty({x: -x + w}), cube(2), 0.5, funnel=(x**2, 0.5, 0.02))
    core = replace(true.cores[0], funnel=replace(true.funnel, function=jumping))
    assert failure(true) is None
    for false in (replace(true, cores=(core,)), replace(true, domain=(cube(2) & jumping).for_states(["x"]))):
        with pytest.raises(nl.UnsupportedError, match="cannot be proved"):
            failure(false)


def test_what_is_remembered_is_about_the_same_question():
    """One checker, and one system: each claim differs from a true one in a single entry."""
    checker, system, domain = Checker(), nl.System({x: -(x**3) + x**5}), cube(2)
    true = claim(system, domain, 0.5, inner=0.2, level=0.9, funnel=(x**2, 0.5, FLAT))
    (core,) = true.cores
    others = [
        replace(true, level=1.1),
        replace(true, system=nl.System({x: x**3 * 1e-4 - x**5})),
        replace(true, domain=(domain - nl.Ball([0.8], 0.01)).for_states(["x"])),
        replace(true, cores=(replace(core, funnel=replace(core.funnel, top=1.1)),)),
        replace(true, cores=(replace(core, ellipsoid=core.ellipsoid.with_radius(1.1), inner=1.1),)),
    ]
    assert checker.check(true, Budget(2.0))
    assert not any(checker.check(other, Budget(2.0)) for other in others)
    assert checker.check(true, Budget(2.0))

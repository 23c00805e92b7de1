"""The matrix inequality that grows a core where a search cannot."""

import json

import mpmath
import numpy as np
import pytest
import sympy as sp

import neural_lyapunov as nl
from neural_lyapunov.proof import checker
from neural_lyapunov.proof import contraction as core
from neural_lyapunov.proof.budget import Budget
from neural_lyapunov.proof.dynamics import dynamics_of
from neural_lyapunov.prover.core_search import Known
from neural_lyapunov.prover.level_search import Prover
from neural_lyapunov.prover.shapes import plain_shapes
from neural_lyapunov.sets.ellipsoid import Ellipsoid
from neural_lyapunov.theorems.claim import Claim, Core
from neural_lyapunov.theorems.obligations import Contraction
from neural_lyapunov.workflows.certify import program_of
from tests.proof.planted import judge

p = sp.Symbol("p")


def cubic(n):
    x = sp.symbols(f"x0:{n}")
    return sum(s**2 for s in x), nl.System({s: -s + s**3 for s in x}), nl.Box([-2] * n, [2] * n)


@pytest.mark.parametrize("n", [7, 16])
def test_the_radius_is_near_the_exact_one_however_many_states_there_are(n):
    region, axis = nl.certify(*cubic(n), effort=0.01), np.eye(n)[0]
    assert region.contains(0.88 * axis) and not region.contains(axis)  # which is another equilibrium
    assert region.check()


def test_a_radius_past_the_exact_one_fails_its_check(tmp_path):
    nl.certify(*cubic(7), effort=0.01).save(path := tmp_path / "region.json")
    data = json.loads(path.read_text())
    data["level"], data["cores"][0]["radius"] = None, 1.01 * np.linalg.norm(np.array(data["cores"][0]["matrix"])[:, 0])
    path.write_text(json.dumps(data))
    assert not nl.Certificate.load(path).check(effort=0.01)


def test_provers_of_one_system_share_what_does_not_depend_on_v(monkeypatch):
    V, system, domain = cubic(7)
    calls, shared = [], {"checker": checker.Checker(), "known": Known()}
    monkeypatch.setattr(checker, "falling_radius", lambda *args: calls.append(1) or core.falling_radius(*args))
    first, second = (
        Prover(program_of(each, system), system, domain, Budget(0.1), **shared).cores[0] for each in (V, 3 * V)
    )
    assert len(calls) == 1 and second.ellipsoid.volume == first.ellipsoid.volume


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_volumes_that_no_float_holds(unit):
    n = 50
    system, domain = nl.System(-np.eye(n), states=sp.symbols(f"x:{n}")), nl.Box([-unit] * n, [unit] * n)
    ball = nl.Ball(np.zeros(n), unit)
    exact = mpmath.pi**25 / mpmath.factorial(25) * mpmath.mpf(unit) ** n
    assert ball.log_volume == pytest.approx(float(mpmath.log(exact))) and ball.volume == float(exact)
    assert domain.log_volume == pytest.approx(n * np.log(2 * unit)) and domain.volume == float(exact)

    small = Core(np.zeros((0, 2)), Ellipsoid.of(np.zeros(n), np.eye(n), unit / 2), unit / 2)
    for level, volume in ((unit**2, exact), (-np.inf, exact / 2**n), (-5e-324, exact / 2**n)):
        claim = Claim(system, domain, program_of(np.eye(n), system), level, (small,), 0.0)
        region = nl.Certificate(claim)
        region._verdict = nl.Verdict("proved", "Only the measures are tested here.")
        assert region.log_volume() == pytest.approx(float(mpmath.log(volume)), abs=0.2)
        assert region.share() == pytest.approx(float(volume / mpmath.mpf(2 * unit) ** n), rel=0.2, abs=0)
        assert mpmath.mpf(repr(region).split("volume ")[1].split()[0]) / volume == pytest.approx(1, rel=0.2)
        assert ("the ellipsoid alone" in repr(region)) == (level < 0)


def tangled(seed):
    """A system with unlike scales, kinks, a pole, and an equilibrium that moves with a range."""
    random, n = np.random.default_rng(seed), 2 + seed % 4
    x, scale = sp.symbols(f"x0:{n}"), 10.0 ** random.uniform(-2, 2, n)
    z = np.array(x) / scale
    forms = [lambda a, b: a * b, lambda a, b: a**3, lambda a, b: sp.sin(a) * b, lambda a, b: sp.Max(a - 0.2, 0)]
    forms += [lambda a, b: a * b / (1.5 + a), lambda a, b: abs(a) * b]
    rates = (np.triu(random.normal(size=(n, n)), 1) - np.diag(random.uniform(0.5, 2, n))) @ z
    for i in random.integers(n, size=2 * n):
        rates[i] += random.normal() * random.choice(forms)(*random.choice(z, 2))
    rates[0] += p
    system = nl.System(dict(zip(x, rates * scale, strict=True)), {p: (-1e-3, 1e-3) if seed % 2 else 0})
    return system, nl.Box(-2 * scale, 2 * scale)


def worst_rate(seed):
    """The greatest rate of ‖L·d‖², over the sampled part of the shell that is claimed; None if there is none."""
    system, domain = tangled(seed)
    dynamics, shape, random = dynamics_of(system, domain), plain_shapes(system, domain)[0], np.random.default_rng(0)
    limit = shape.largest_radius(domain)
    if (inner := core.contracting_radius(Contraction(dynamics, shape), [limit * 0.7**k for k in range(25)])) is None:
        return None
    if (radius := core.falling_radius(dynamics, shape.with_radius(inner), limit, Budget(1))) == inner:
        return None
    rays = random.normal(size=(20_000, system.dim))
    own = rays / np.linalg.norm(rays, axis=1, keepdims=True) * random.choice(np.linspace(inner, radius, 4), (20_000, 1))
    values = random.choice(np.ravel(system.parameters[p]), (20_000, 1))
    return (system(shape.center + own @ shape.inverse.T, parameters=values) @ shape.matrix.T * own).sum(1).max()


@pytest.mark.parametrize("count", [8, pytest.param(24, marks=pytest.mark.slow)])
def test_the_norm_falls_wherever_it_is_claimed_to(monkeypatch, count):
    monkeypatch.setattr(core, "SEARCHED_AXES", 0)
    rates = [rate for seed in range(count) if (rate := worst_rate(seed)) is not None]
    assert len(rates) >= 0.75 * count and max(rates) < 0


def test_without_the_uncertainty_in_the_slopes_that_test_fails(monkeypatch):
    monkeypatch.setattr(core, "SEARCHED_AXES", 0)
    monkeypatch.setattr(core, "_charges", lambda uncertainty, epsilon: (0 * uncertainty[0], 0 * uncertainty[0]))
    assert any(not (worst_rate(seed) or -1) < 0 for seed in range(24))


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(150), marks=pytest.mark.slow)], ids=["slice", "whole"])
def test_it_finds_no_false_point_among_the_planted_systems(seeds, monkeypatch):
    monkeypatch.setattr(core, "SEARCHED_AXES", 0)
    assert all(outcome.checked for outcome in map(judge, seeds) if outcome)

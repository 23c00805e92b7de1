import math
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import sympy as sp
import torch

import neural_lyapunov as nl
from neural_lyapunov.graph.evaluation import Compiled
from neural_lyapunov.graph.terms import Program, variable
from neural_lyapunov.prover.polynomials import Polynomials
from neural_lyapunov.prover.sampled import sampled_volume
from tests.meta.common import samples
from tests.support.systems import van_der_pol

x1, x2, x3 = sp.symbols("x1 x2 x3")
DOMAIN = nl.Box([-2.5, -3.5], [2.5, 3.5])
LIMIT_CYCLE_AREA = 13.72  # of Van der Pol's at μ = 1


def test_qlf_solves_the_lyapunov_equation_with_the_identity():
    V = nl.qlf(van_der_pol())
    np.testing.assert_allclose(V.P, [[1.5, -0.5], [-0.5, 1]])
    assert nl.certify(V, van_der_pol(), DOMAIN).level == pytest.approx(2.3045, rel=3e-3)
    with pytest.raises(nl.LyapunovError, match="controller"):
        nl.qlf(nl.Pendulum())


@pytest.mark.parametrize("radius", [1.0, 0.1])
def test_the_sampled_volume_is_that_of_a_known_basin(radius):
    squared = (x1**2 + 4 * x2**2) / radius**2
    system = nl.System({x1: -x1 * (1 - squared), x2: -4 * x2 * (1 - squared)})
    V = nl.get_quadratic_lyapunov_function(system, Q=[1, 16])[0]
    assert sampled_volume(V, system, DOMAIN) == pytest.approx(math.pi * radius**2 / 2, rel=0.1)


def test_the_expansion_and_its_operators_agree_with_sympy():
    states, t = (x1, x2, x3), sp.Symbol("t")
    rates = [sp.sin(x1 - x2) * sp.exp(x3), x1 / (2 + x2 * x3), sp.cos(x3) - 1 + x2]
    space = Polynomials(3, 5)
    monomials = np.array([sp.prod(np.power(states, powers)) for powers in space.powers])

    def coefficients(expression):
        terms = sp.Poly(expression, *states).as_dict()
        return np.array([float(terms.get(tuple(powers), 0)) for powers in space.powers])

    line = {x: t * x for x in states}
    series = [sum(f.xreplace(line).diff(t, k).subs(t, 0) / math.factorial(k) for k in range(5)) for f in rates]
    field = space.taylor(Program([nl.System(rates, states=states).field(variable(0, 3))]), 4)
    np.testing.assert_allclose(field, [coefficients(f) for f in series], atol=1e-12)

    V = x1**2 + 3 * x1 * x3 - x2**3
    rate = sum(V.diff(x) * f for x, f in zip(states, series, strict=True))
    np.testing.assert_allclose(space.along(field) @ coefficients(V), coefficients(rate), atol=1e-12)
    np.testing.assert_allclose(space.times(field[0]) @ coefficients(V), coefficients(V * series[0]), atol=1e-12)
    p = np.r_[0, np.random.default_rng(0).normal(size=space.size - 1)]
    value = Compiled(Program([space.term(p, variable(0, 3))])).at(np.array([0.3, -0.7, 1.1]))[0]
    assert value == pytest.approx(float((p @ monomials).subs({x1: 0.3, x2: -0.7, x3: 1.1})))


def test_sos_nearly_fills_the_limit_cycle():
    V = nl.sos_lf(van_der_pol(), DOMAIN, degree=6, taylor_degree=3, iterations=8)
    assert 0.95 * LIMIT_CYCLE_AREA < nl.certify(V, van_der_pol(), DOMAIN).volume() < LIMIT_CYCLE_AREA


def test_the_region_of_sos_is_that_of_the_true_dynamics():
    """The expansion ẋ = −(x − 1) is stable everywhere. The system is so only within 1 of its fixed point."""
    system, domain = nl.System({x1: (x1 - 1) ** 5 - (x1 - 1)}, fixed_point=[1]), nl.Box([-1], [4])
    V = nl.sos_lf(system, domain, degree=2, taylor_degree=3, iterations=3)
    assert nl.certify(V, system, domain).volume() == pytest.approx(2, rel=0.01)


def test_sos_enlarges_the_quadratic_in_six_states():
    fan, ball = nl.lqr(nl.DuctedFan()).system, nl.Ball(np.zeros(6), 1)
    V = nl.sos_lf(fan, ball, iterations=4)
    assert sampled_volume(V, fan, ball) > 10 * sampled_volume(nl.qlf(fan), fan, ball)


@pytest.mark.parametrize(
    "bad", [{"degree": 3}, {"degree": 20}, {"taylor_degree": 0}, {"iterations": 0}, {"time_limit": 0}]
)
def test_sos_names_a_bad_argument(bad):
    with pytest.raises(nl.LyapunovError, match=next(iter(bad))):
        nl.sos_lf(van_der_pol(), DOMAIN, **bad)


def test_without_cvxpy_sos_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(nl.LyapunovError, match="sos extra"):
        nl.sos_lf(van_der_pol(), DOMAIN)


@pytest.mark.slow
def test_cvxpy_is_not_imported_before_it_is_used():
    script = "import sys, neural_lyapunov as nl; nl.sos_lf, nl.t_nlf; sys.exit('cvxpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@cache
def nominal():
    return nl.nlf(van_der_pol(), DOMAIN, effort=0.1)


def test_nlf_proves_far_more_than_the_quadratic():
    assert 0.7 * LIMIT_CYCLE_AREA < nl.certify(nominal(), van_der_pol(), DOMAIN).volume() < LIMIT_CYCLE_AREA


def test_t_nlf_steps_from_the_nominal_network_by_a_size_that_does_not_depend_on_the_test_system(monkeypatch):
    problem, sizes = nl.Problem(van_der_pol(), DOMAIN, sigma={"mu": 0.3}), []
    adapt = nl.MetaModel.adapt
    monkeypatch.setattr(nl.MetaModel, "adapt", lambda m, *given: sizes.append(m.method.step_size) or adapt(m, *given))
    monkeypatch.setattr("neural_lyapunov.baselines.methods.TRIAL_SYSTEMS", 2)
    chosen = set()
    for mu in (0.6, 1.6):
        x, y = samples(test := van_der_pol().with_parameters(mu=mu), domain=DOMAIN)
        V = nl.t_nlf(problem, x, y, start=nominal())
        chosen.add(sizes[-1])
    assert len(chosen) == 1
    assert nl.certify(V, test, DOMAIN).volume() > 0
    np.testing.assert_array_equal(nl.t_nlf(problem, x, y, start=nominal(), step_size=sizes[-1])(x), V(x))
    np.testing.assert_array_equal(nl.t_nlf(problem, x, y, start=nominal(), step_size=0.1, steps=0)(x), nominal()(x))
    loss = [nl.Loss(problem, each.network)(*map(torch.tensor, (x, y))) for each in (V, nominal())]
    assert loss[0] < loss[1]


def test_t_nlf_names_a_bad_argument_before_it_trains():
    problem, (x, y) = nl.Problem(van_der_pol(), DOMAIN), samples(van_der_pol())
    for options, message in [({}, "sigma"), ({"step_size": -1}, "step_size"), ({"start": 3}, "start")]:
        with pytest.raises(nl.LyapunovError, match=message):
            nl.t_nlf(problem, x, y, **options)

"""Equilibria that are known in closed form."""

import math

import numpy as np
import pytest
import sympy as sp

import neural_lyapunov as nl
from neural_lyapunov.systems.equilibrium import settle
from neural_lyapunov.systems.stability import stable_linearisation

x, y, p = sp.symbols("x y p")


@pytest.mark.parametrize(
    ("dynamics", "guess", "expected"),
    [
        ({x: y, y: sp.Rational(1, 2) - sp.sin(x) - y}, [0, 0], [math.pi / 6, 0]),
        ({x: 1e-9 * (2 - (x / 1e8) ** 2), y: 1e9 * (x / 1e8 - y * 1e7)}, [1e8, 0], [2**0.5 * 1e8, 2**0.5 * 1e-7]),
        ({x: -sp.atan(x - 1e6)}, {x: 1e6 + 30}, [1e6]),
        ({x: 2e-30 - x**2}, [1e-14], [2**0.5 * 1e-15]),
        ({x: -sp.log(x)}, [20], [1]),
        ({x: -sp.log(x)}, [0], [1]),
        ({x: 1 - x**3}, [0], [1]),
        ({x: y - x**3, y: -y}, [0.1, 0.1], [0, 0]),
        ({x: -(x**5)}, [1e-4], [0]),
        ({x: y - x, y: x - y}, [0, 2], [1, 1]),
        (lambda x: [math.floor(x[0] / 9) + 2 - x[0] ** 2], [1], [2**0.5]),
    ],
)
def test_find_equilibrium(dynamics, guess, expected):
    found = nl.find_equilibrium(nl.System(dynamics, fixed_point=[0] * len(expected)), guess)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-300)


def test_an_equilibrium_blurred_by_rounding_is_found():
    assert nl.find_equilibrium(nl.System({x: sp.expand(-((x - 0.1) ** 3))}), [0.5]) == pytest.approx(0.1, abs=1e-5)
    system = nl.System({x: 1e8 * (sp.sin(0.7) - sp.sin(x / 1e8 + 0.7)) + 1e-9})
    assert abs(nl.find_equilibrium(system)) < 1e-6


@pytest.mark.parametrize(
    "rate", [1 + x**2, 1e-20 * (1 + x**2), 1e-18 + x**2, (x - 1e6) ** 2 + 1e-3, sp.exp(x), sp.Abs(x) + 1e-14, sp.S.One]
)
def test_no_equilibrium_is_invented(rate):
    with pytest.raises(nl.EquilibriumError, match="No equilibrium"):
        nl.find_equilibrium(nl.System({x: rate}), [0.5])


@pytest.mark.parametrize(
    ("rate", "start", "point", "goal", "expected"),
    [
        (-(x - p) + (x - p) ** 3, 0, 0, 3, 3),
        (-(x - p) + (x - p) ** 3, 0, 0, 1, 1),  # where the old point is another equilibrium
        (-sp.sin(x - 100 * p**3), 0, 0, 1, 100),
        (-sp.sin(x - p), 0, 0, 8 * math.pi, 8 * math.pi),
        (p - sp.sin(x), 0, 0, 0.9999, math.asin(0.9999)),
        (1 - p * x, 1, 1, 1e6, 1e-6),
        (p - x**2, 1e12, 1e6, 4e12, 2e6),
        (p - x - 9 * sp.Max(x, 0), -1, -1, 1, 0.1),
        (-((x - p) ** 3), 0, 0, 1, 1),
        ((x - p) * (p - 0.4 - (x - p) ** 2), 0, 0, 1, 1),  # through a pitchfork
        (p * x - x**3, -1, 0, 1, 0),
        (p - sp.sin(x), 0.5, 0.5236, 0.6, math.asin(0.6)),
        (p * (sp.sin(1) - sp.sin(x)), 1, 1, 5, 1),
    ],
)
def test_with_parameters_follows_the_same_equilibrium(rate, start, point, goal, expected):
    moved = nl.System({x: rate}, {p: start}, [point]).with_parameters(p=goal)
    assert moved.fixed_point[0] == pytest.approx(expected, rel=1e-9, abs=1e-12)


def test_following_does_not_depend_on_units():
    system = nl.System({x: 1e-3 * (1e6 * y - p), y: 1e-6 * sp.sin(p - x / 1e6) - (y - p / 1e6)}, {p: 0})
    np.testing.assert_allclose(system.with_parameters(p=20).fixed_point, [2e7, 2e-5], rtol=1e-9)


@pytest.mark.parametrize(("rate", "point", "fold"), [(p - sp.sin(x), 0, "(1|0.9999)"), (p + x - x**3, -1, "0.384")])
def test_an_equilibrium_that_vanishes_is_reported(rate, point, fold):
    with pytest.raises(nl.EquilibriumError, match=f"past p = {fold}"):
        nl.System({x: rate}, {p: 0}, [point]).with_parameters(p=2)


def test_a_wrong_fixed_point_is_still_refused_after_a_change_of_parameters():
    with pytest.raises(nl.EquilibriumError, match="no equilibrium"):
        settle(nl.System({x: p - x}, {p: 1}).with_parameters(p=1.1), nl.Box([-2], [2]))


def test_a_fixed_point_typed_to_four_digits_is_refined():
    system = nl.System({x: y, y: sp.sin(x) - y}, fixed_point=[3.1416, 0])
    assert list(settle(system, nl.Box([2, -1], [4, 1])).fixed_point) == [math.pi, 0]
    with pytest.raises(nl.EquilibriumError, match="outside the domain"):
        settle(system, nl.Ball([0, 0], 1))


def test_a_point_that_is_no_equilibrium_is_shown_with_the_nearest_one():
    domain = nl.Box([-0.8, -0.8], [0.8, 0.8])
    with pytest.raises(nl.EquilibriumError, match=r"f there is \(0, -1\).*\(-0.618034, 0\)"):
        settle(nl.System({x: sp.sin(y), y: -x - 2 * y - sp.cos(y) / (1 - x)}), domain)
    assert not settle(nl.System({x: sp.sin(y), y: 1 - x - 2 * y - sp.cos(y) / (1 - x)}), domain).fixed_point.any()


@pytest.mark.parametrize(
    ("rate", "message"),
    [
        (-x * sp.sin(y) / y - y, r"undefined at the fixed point \(0, 0\).*as sinc\(u\)"),
        (-x * sp.sin(2 * y) / y - y, "undefined at the fixed point.*sinc"),
        (sp.sin(x) - sp.log(y), r"undefined at the fixed point \(0, 0\): f is \(0, inf\)\.$"),
        (1 - sp.tanh(y / 1e6), "None was found near it"),
    ],
    ids=str,
)
def test_a_fixed_point_with_no_equilibrium_near_it_is_not_sent_far_away(rate, message):
    with pytest.raises(nl.EquilibriumError, match=message):
        settle(nl.System({x: -x, y: rate}), nl.Box([-1, -1], [1, 1]))


@pytest.mark.parametrize(
    ("dynamics", "message"),
    [
        ({x: x}, "unstable.*eigenvalue 1\\."),
        ({x: x / 10000 - x**3}, "unstable.*eigenvalue 0.0001"),
        ({x: y - x**3, y: -x - y**3}, "decides nothing.*0 ± 1i"),
        ({x: -(x**3)}, "decides nothing"),
        ({x: 0.3 * x - 0.9 * y, y: 0.1 * x - 0.3 * y}, "decides nothing"),
        ({x: -sp.sqrt(x)}, "no finite derivative"),
    ],
)
def test_a_linearisation_that_is_not_stable_is_explained(dynamics, message):
    with pytest.raises(nl.EquilibriumError, match=message):
        stable_linearisation(nl.System(dynamics))


def test_a_stiff_and_badly_scaled_system_is_stable():
    jacobian = stable_linearisation(nl.System({x: -1e-6 * x + 1e9 * y, y: -1e6 * y}))
    np.testing.assert_array_equal(jacobian, [[-1e-6, 1e9], [0, -1e6]])


@pytest.mark.parametrize("place", [0.3, 1.0, -0.7])
@pytest.mark.parametrize("side", [sp.Lt, sp.Le])
def test_a_jump_across_zero_is_no_equilibrium(place, side):
    system = nl.System({x: place - x + sp.Piecewise((1, side(x, place)), (-1, True))})
    with pytest.raises(nl.EquilibriumError, match="No equilibrium"):
        nl.find_equilibrium(system, [place])

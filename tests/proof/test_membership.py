"""`contains` against exact arithmetic, at the last bit."""

import pickle
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch

import neural_lyapunov as nl
from neural_lyapunov.graph.terms import Program, apply, linear, variable
from neural_lyapunov.proof.membership import Sublevel
from neural_lyapunov.sets.ellipsoid import Ellipsoid
from tests.proof.common import cube, x, y

X = variable(0, 2)
A, B = X.split()


def rays(count=300):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, count)
    return np.c_[np.cos(angles), np.sin(angles)]


def edge(test, far, center=0.0):
    """On each ray from the centre, the last point that the test admits, found by bisection."""
    inside, outside = np.zeros((300, 2)) + center, far * rays() + center
    for _ in range(70):
        held = test(middle := (inside + outside) / 2)[:, None]
        inside, outside = np.where(held, middle, inside), np.where(held, outside, middle)
    return inside


@pytest.mark.parametrize(
    ("V", "exact", "level", "lost"),
    [
        (A * A + 3 * B * B, lambda a, b: a * a + 3 * b * b, 0.7, 1e-12),
        (A * A + B * B + 1e12, lambda a, b: a * a + b * b + 10**12, 1e12 + 0.7, 0.05),
        ((A + 1e6) ** 2 - 1e12 - 2e6 * A + B * B, lambda a, b: a * a + b * b, 0.7, 0.1),
        (
            apply("cosh", 1e-5 * A) * 1e10 - 1e10 + B * B,
            lambda a, b: (mpmath.cosh(1e-5 * a) - 1) * 1e10 + b * b,
            0.7,
            0.01,
        ),
        (linear([[1e9, 1, -1e9]], (X * X + 1)[[0, 1, 0]]) + A * A, lambda a, b: a * a + b * b + 1, 1.7, 1e-3),
        (apply("piecewise", A, A * A, 2 * A * A) + B * B, lambda a, b: a * a * (1 + (a < 0)) + b * b, 0.7, 1e-12),
    ],
    ids=["plain", "offset", "cancelling", "cosh", "linear", "switch"],
)
def test_no_point_above_the_level_is_admitted_and_few_below_it_are_lost(V, exact, level, lost):
    sublevel = Sublevel(Program([V]), level, cube(2, 2))
    with mpmath.workdps(60):
        plain, rounded = (
            [exact(*map(mpmath.mpf, point)) - level for point in edge(test, 2)]
            for test in (
                lambda s: sublevel.values.at(s)[:, 0] <= level,
                lambda s: sublevel.contains(s, s, sublevel.domain.contains(s)),
            )
        )
    assert max(plain) > 0 >= max(rounded) and min(rounded) > -lost


def test_only_points_next_to_the_level_are_enclosed(monkeypatch):
    region = nl.certify(x**4 + y**4, nl.System({x: -x + x**3, y: -y + y**3}), cube(2, 2))
    monkeypatch.delattr(Sublevel, "_enclose")
    points = np.random.default_rng(0).uniform(-2, 2, (200_000, 2))
    expected = (region.V(points) <= region.level) | (region.ellipsoid.norms(points) <= region.ellipsoid.radius)
    assert np.array_equal(region.contains(points), expected)
    assert pickle.loads(pickle.dumps(region)).contains([0.8, 0.8])


def test_the_rim_of_a_thin_ellipsoid():
    shape = Ellipsoid.of(np.array([0.1, -0.3]), np.array([[1e4, 1e4 + 1], [0.3, -0.7]]), 0.9)
    exact, rim = np.vectorize(Fraction), shape.center + 0.9 * rays() @ shape.inverse.T
    outside = (((exact(rim) - exact(shape.center)) @ exact(shape.matrix.T)) ** 2).sum(1) > Fraction(0.9) ** 2
    assert shape.valid and (shape.norms(rim)[outside] <= 0.9).any() and not shape.holds(rim, rim)[outside].any()
    within = shape.center + (1 - 1e-9) * (rim - shape.center)
    assert shape.holds(within, within).all()


@pytest.mark.parametrize("form", [np.array, np.float32, torch.tensor, lambda s: torch.tensor(s).float()])
def test_the_rim_of_a_ball_is_exact(form):
    ball = nl.Ball([0.1, -0.2], 0.7)
    region, points = nl.certify(x**2 + y**2, nl.System({x: -x, y: -y}), ball), form(ball.center + 0.7 * rays())
    squares = [(Fraction(a) - Fraction(0.1)) ** 2 + (Fraction(b) + Fraction(0.2)) ** 2 for a, b in points.tolist()]
    expected = [square <= Fraction(0.7) ** 2 for square in squares]
    assert region.contains(points).tolist() == ball.contains(points).tolist() == expected and 50 < sum(expected) < 250


def test_a_box_keeps_its_faces_and_takes_nothing_that_only_rounds_to_them():
    box = nl.Box([-0.1], [2**60])
    for held in (box, nl.certify(x**2, nl.System({x: -x}), nl.Box([-(2**59)], [2**60]))):
        for form in (list, np.array, torch.tensor, lambda s: [[np.int64(a)] for (a,) in s]):
            assert held.contains(form([[2**60 - 1], [2**60], [2**60 + 1]])).tolist() == [True, True, False]
        assert held.contains([[0.5], [2**60 + 1], [10**400], [np.nan]]).tolist() == [True, False, False, False]
    assert box.contains([-0.1]) and box.contains([Fraction(-1, 10)])
    assert not box.contains([Fraction(-0.1) - Fraction(1, 10**30)])
    assert not box.contains(torch.tensor([-0.1])) and not box.contains(np.float32([-0.1]))  # which is −0.100000001

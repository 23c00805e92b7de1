"""A cut domain is the set that was written: its points, its volume and its samples."""

import math

import numpy as np
import pytest
import sympy as sp
import torch

import neural_lyapunov as nl

x, y, z = sp.symbols("x y z")
SQUARE = nl.Box({x: (-1, 1), y: (-1, 1)})
# For each: the domain, which points of the square it holds, and its area.
CASES = {
    "less a ball": (SQUARE - nl.Ball([0.2, 0], 0.5), lambda a, b: (a - 0.2) ** 2 + b**2 > 0.25, 4 - math.pi / 4),
    "less a box": (SQUARE - nl.Box([0, 0.5], [2, 2]), lambda a, b: (a < 0) | (b < 0.5), 3.5),
    "a box by name": (SQUARE & nl.Box({y: (0, 2), x: (-0.5, 0)}), lambda a, b: (b > 0) & (abs(a + 0.25) < 0.25), 0.5),
    "less a strip": (SQUARE - nl.Box({y: (0, 0.5)}), lambda a, b: (b < 0) | (b > 0.5), 3),
    "an ellipsoid": (SQUARE & nl.Ellipsoid([0, 0], np.diag([1, 4])), lambda a, b: a**2 + 4 * b**2 < 1, math.pi / 2),
    "and": (SQUARE & ((x > 0) & (y <= x)), lambda a, b: (a > 0) & (b < a), 1.5),
    "or": (SQUARE & ((x > 0) | (y > 0)), lambda a, b: (a > 0) | (b > 0), 3),
    "less an or": (SQUARE - ((x > 0) | (y > 0.5)), lambda a, b: (a < 0) & (b < 0.5), 1.5),
    "not": (SQUARE & ~((x > 0) & (y > 0.5)), lambda a, b: (a < 0) | (b < 0.5), 3.5),
    "less a not": (SQUARE - ~((x > 0) | (y > 0.5)), lambda a, b: (a > 0) | (b > 0.5), 2.5),
    "less a cut set": (
        SQUARE - (nl.Ball([0, 0], 1) - (x > 0)),
        lambda a, b: (a > 0) | (a**2 + b**2 > 1),
        4 - math.pi / 2,
    ),
    "partly undefined": (SQUARE - (sp.sqrt(x) > 0.5), lambda a, b: (a > 0) & (a < 0.25), 0.5),
    "small": (SQUARE & nl.Ball([0.5, 0], 0.05), lambda a, b: (a - 0.5) ** 2 + b**2 < 0.0025, math.pi / 400),
}


@pytest.mark.parametrize("name", CASES)
def test_points_volume_and_samples(name):
    domain, holds, area = CASES[name]
    points = np.random.default_rng(0).uniform(-1.1, 1.1, (20_000, 2))
    expected = holds(*points.T) & (np.abs(points) <= 1).all(1)
    assert (domain.contains(points) == expected).all()
    assert (domain.contains(torch.tensor(points)).numpy() == expected).all()
    assert domain.volume == pytest.approx(area, rel=0.03 if name == "small" else 3e-3)
    drawn = domain.sample(4000, torch.Generator().manual_seed(0))
    mapped = domain.from_unit_cube(torch.rand(4000, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64))
    for sample in (drawn.numpy(), mapped.numpy()):
        assert holds(*sample.T).all()
        np.testing.assert_allclose(sample.mean(0), points[expected].mean(0), atol=0.04)


def test_the_wall_of_a_cut_is_left_out_and_that_of_the_box_is_not():
    assert (SQUARE & (x <= 0.5)).contains([[0.5, 0], [0.4, 1], [-1, -1]]).tolist() == [False, True, True]


def test_cuts_by_name_follow_the_states_into_their_order():
    domain = (nl.Box({y: (-2, 2), x: (-1, 1)}) & (y < 1.5)) - nl.Box({x: (0, 1), y: (-2, -1)})
    points = np.random.default_rng(0).uniform(-2, 2, (500, 2))
    assert (domain.for_states(["x", "y"]).contains(points) == domain.contains(points[:, ::-1])).all()


@pytest.mark.parametrize(
    "shape",
    [nl.Ball([1, 0], 0.2), nl.Box([0, 0], [1, 2]), nl.Ellipsoid([1, 0], np.eye(2)), nl.Ball([1, 0], 1) & (x > 0)],
)
def test_a_cut_by_position_does_not_change_its_axes_unseen(shape):
    domain = nl.Box({y: (-2, 2), x: (-2, 2)}) - shape
    assert domain.for_states(["y", "x"]).volume == domain.volume
    with pytest.raises(nl.LyapunovError, match="which axis is which"):
        domain.for_states(["x", "y"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SQUARE - 3, "cut by a Box, a Ball"),
        (lambda: SQUARE & sp.Eq(x, y), "no set of states"),
        (lambda: SQUARE & (z > 0), "mentions z, which is no state"),
        (lambda: SQUARE - nl.Ball([0, 0, 0], 1), "3 axes"),
        (lambda: SQUARE & (x > 2), "leave nothing"),
        (lambda: SQUARE & (sp.sqrt(x - 2) > 0), "leave nothing"),
    ],
)
def test_a_bad_cut_is_named(build, message):
    with pytest.raises(nl.LyapunovError, match=message):
        build().for_states(["x", "y"])


def test_an_inequality_needs_the_names_of_the_axes():
    with pytest.raises(nl.LyapunovError, match="does not know which of its axes is x"):
        (nl.Box([-1], [1]) & (x > 0)).contains([0.5])

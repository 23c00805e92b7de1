"""`covers` proves a set inside the region, or gives a state of the set that is outside."""

import numpy as np
import pytest
import sympy as sp

import neural_lyapunov as nl
from tests.proof.common import cube
from tests.proof.handmade import gusty, w, x, y

SQUARE = x**2 + y**2
DISC = nl.System({x: x * (SQUARE - 1), y: y * (SQUARE - 1)})  # its basin is the open unit disc
SINK = nl.System({x: -x, y: -y})


@pytest.fixture(scope="module")
def disc():
    return nl.certify(SQUARE, DISC, cube(2, 2))


SETS = {  # each reaches the distance r from the origin
    "box": lambda r: cube(r / 2**0.5, 2),
    "box by name": lambda r: nl.Box({y: (0, 0.6 * r), x: (-0.8 * r, 0)}),
    "ball": lambda r: nl.Ball([0.3 * r, 0.4 * r], r / 2),
    "ellipsoid": lambda r: nl.Ellipsoid([0, 0], np.diag([1, 400]) / r**2),
    "inequality": lambda r: 4 * x**2 + y**2 <= r**2,
    "union": lambda r: (SQUARE < 0.01) | ((x - r + 0.1) ** 2 + y**2 < 0.01),
    "cut box": lambda r: cube(2, 2) & nl.Ball([0, 0], r) - (x < 0),
}


@pytest.mark.parametrize("name", SETS)
def test_a_set_just_inside_is_proved_and_one_just_outside_is_refuted(disc, name):
    assert disc.covers(SETS[name](0.99)).status == "proved"
    verdict = disc.covers(larger := SETS[name](1.02))
    point = verdict.counterexample
    assert verdict.status == "refuted" and not disc.contains(point) and point @ point > disc.level
    if isinstance(larger, sp.Basic):
        assert larger.subs({x: point[0], y: point[1]})
    else:
        assert (larger if name == "ellipsoid" else larger.for_states(["x", "y"])).contains(point)


@pytest.mark.parametrize(
    ("domain", "touching"),
    [
        (cube(1, 2), [cube(1, 2), nl.Ball([0, 0], 1), nl.Ball([0.5, 0], 0.5), x > 0]),
        (nl.Ball([0, 0], 1), [nl.Ball([0, 0], 1), y < x]),
    ],
)
def test_a_set_may_touch_the_boundary_but_not_pass_it(domain, touching):
    region = nl.certify(SQUARE, SINK, domain)
    assert all(map(region.covers, touching))
    for beyond in (nl.Ball([0, 0], np.nextafter(1, 2)), nl.Box([0, 0], [np.nextafter(1, 2), 1e-9])):
        assert not region.covers(beyond, effort=0.003)
    assert region.covers(nl.Ball([0.5, 0], 0.51)).counterexample @ [1, 0] > 0.9


def test_a_set_must_keep_within_the_cuts():
    domain = cube(1, 2) - nl.Ball([0.5, 0], 1e-4)
    region = nl.certify(SQUARE, SINK, domain)
    assert region.covers(nl.Ball([0, 0], 0.49)) and not region.covers(nl.Ball([0.5, 0], 2e-4))
    kept = nl.certify(SQUARE, SINK, cube(2, 2) & (SQUARE < 1))
    assert kept.covers(x > 0) and kept.covers(kept.domain)
    assert not kept.domain.contains(kept.covers(cube(0.71, 2)).counterexample)


def test_the_part_of_the_core_beyond_an_edge_is_not_covered():
    region = nl.certify(x**2, nl.System({x: -x + x**2}), nl.Box([0], [2]))
    assert region.covers(nl.Box([0], [0.9])) and region.covers(nl.Box([-1e-3], [0.9])).counterexample[0] < 0


def test_a_funnel_counts_as_part_of_the_region():
    region = nl.certify(0 * x, gusty({x: -x + x**3 + w}), cube(2))
    assert region.covers(cube(0.99 * region.extent[0, 1])) and not region.covers(cube(0.95))


def test_covers_stops_at_its_time_limit():
    system = nl.System({s: -s for s in sp.symbols("s:6")})
    region = nl.certify(np.eye(6), system, nl.Ball(np.zeros(6), 1))
    verdict = region.covers(nl.Ellipsoid(np.zeros(6), np.eye(6)), time_limit=0.05, effort=100)
    assert verdict.status == "undecided" and "time_limit" in verdict.reason


def test_covers_names_what_is_wrong_with_its_arguments(disc):
    for arguments, message in [
        ({"states": [0, 0]}, "states must be a Box"),
        ({"states": cube(1, 3)}, "3 axes"),
        ({"states": w > 0}, "no state"),
        ({"states": x > 5}, "leave nothing"),
        ({"states": x > 0, "time_limit": 0}, "time_limit"),
        ({"states": x > 0, "effort": -1}, "effort"),
    ]:
        with pytest.raises(nl.LyapunovError, match=message):
            disc.covers(**arguments)

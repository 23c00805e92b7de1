"""Files of maps, held inputs, disturbances, cuts and funnels: they round-trip, and no change makes one lie."""

import json
from pathlib import Path

import numpy as np
import pytest

import neural_lyapunov as nl
from neural_lyapunov.graph.storage import program_to_data
from neural_lyapunov.graph.terms import Program, apply, variable
from tests.proof.common import cube
from tests.proof.handmade import gusty, held, u, w, x, y
from tests.proof.test_certificate import content, loaded

# ẋ = x + u + w with u = −3x held for 0.1 and w in [−0.1, 0.1], on [−2, 2] less the points within 0.01 of 1.
FORMAT_3 = Path(__file__).with_name("format_3.json")
STATE = variable(0)
CASES = {
    "dt": (nl.System({x: -(x**3)}, dt=0.5), cube(2)),
    "hold": (held({x: u}, -3 * x, 0.5), cube(2)),
    "disturbances": (nl.System({x: -w * x}, disturbances={w: (1, 2)}), cube(2)),
    "cuts": (nl.System({x: -x, y: -y}), nl.Ball([0, 0], 2) - ((x > 1) & (y > -0.5) & (x < 1.5))),
    "funnel": (nl.System({x: -(x**3) + x**5}), cube(2)),
    "attractor": (gusty({x: -x + x**3 + w}), cube(2)),
    "homogeneous": (nl.System({x: y, y: -(2 + w) * x - y}, disturbances={w: (0, 5.5)}), cube(1, 2)),
}


@pytest.fixture(scope="module")
def regions():
    return {name: nl.certify(np.eye(system.dim), system, domain) for name, (system, domain) in CASES.items()}


def test_format_3_always_opens_and_checks(tmp_path):
    region = nl.Certificate.load(FORMAT_3)
    assert (
        region.check()
        and region.system.sample_time == 0.1
        and list(region.system.disturbances.values()) == [(-0.1, 0.1)]
    )
    assert region.contains([[-0.95], [0.95], [1.0], [1.2]]).tolist() == [True, True, False, False]
    assert region.attractor.contains([[0.05], [0.06]]).tolist() == [True, False]
    assert content(region, tmp_path) == json.loads(FORMAT_3.read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_round_trip_keeps_the_claim_and_no_older_format_may_hold_it(regions, tmp_path, name):
    data = content(region := regions[name], tmp_path)
    copy, points = loaded(data, tmp_path), np.random.default_rng(0).uniform(-2, 2, (500, region.system.dim))
    assert data["format"].endswith("/3") and content(copy, tmp_path) == data
    assert copy.check() and copy.statement == region.statement and copy.system.dt == region.system.dt
    assert (copy.contains(points) == region.contains(points)).all()
    for older in ("1", "2"):
        with pytest.raises(nl.FileFormatError, match="needs format 3"):
            loaded(data | {"format": data["format"][:-1] + older}, tmp_path)


def written(term):
    return program_to_data(Program([term]))


def funnel(**changes):
    return lambda data: data["cores"][0]["funnel"].update(changes)


def part(key, **changes):
    return lambda data: data[key].update(changes)


SQUARE = STATE**2
DOCTORED = {
    "a map as a flow": ("dt", lambda data: data["system"].update(dt=0, dynamics=written(STATE / 2))),
    "a flow as a map": ("disturbances", part("system", dt=True)),
    "a held map": ("hold", part("system", dt=True)),
    "a longer period": ("hold", lambda data: data["system"]["hold"].update(sample_time=0.667)),
    "a negative period": ("hold", lambda data: data["system"]["hold"].update(sample_time=-0.5)),
    "no controller": ("hold", lambda data: data["system"].pop("hold")),
    "a controller that reads the disturbance": (
        "disturbances",
        part("system", hold={"inputs": 1, "controller": written(variable(1)), "sample_time": 0.1}),
    ),
    "an unknown disturbance": ("disturbances", part("system", disturbances=["v"])),
    "a core for half of the disturbances": ("disturbances", lambda data: data["cores"][0].update(ranges=[[1, 1.5]])),
    "a funnel for no disturbance": ("attractor", lambda data: data["cores"][0].update(ranges=[[-1e-9, 1e-9]])),
    "stronger disturbances": (
        "attractor",
        lambda data: (
            data["system"].update(parameters=[["w", [-0.11, 0.11]]]),
            data["cores"][0].update(ranges=[[-0.11, 0.11]]),
        ),
    ),
    "no funnel": ("attractor", lambda data: data["cores"][0].pop("funnel")),
    "convergence for an attractor": (
        "attractor",
        lambda data: data["cores"][0].update(
            funnel={"function": written(SQUARE), "top": 0.5, "modes": [[1]], "weights": [1], "homogeneous": False}
        ),
    ),
    "a smaller attractor": ("attractor", funnel(function=written(SQUARE), top=0.89, attractor=0.0102)),
    "an empty attractor": ("attractor", funnel(attractor=-1)),
    "an attractor beside the equilibrium": ("attractor", funnel(function=written((STATE - 0.01) ** 2), attractor=1e-5)),
    "an attractor above its funnel": ("attractor", funnel(function=written(SQUARE), top=0.89, attractor=0.9)),
    "a funnel past the basin": ("attractor", funnel(function=written(SQUARE), top=0.9, attractor=0.02)),
    "a funnel under its ellipsoid": ("attractor", funnel(function=written(SQUARE), top=0.02, attractor=0.02)),
    "a funnel that jumps down": (
        "attractor",
        funnel(function=written(SQUARE - apply("floor", SQUARE / 3) * 3), top=0.89, attractor=0.02),
    ),
    "a funnel with a pole": (
        "attractor",
        funnel(function=written(SQUARE + 1e-6 / (STATE - 1.5)), top=0.89, attractor=0.02),
    ),
    "singular modes": ("funnel", funnel(modes=[[0]])),
    "vast modes": ("funnel", funnel(modes=[[1e308]])),
    "a weight of zero": ("funnel", funnel(weights=[0])),
    "a flat funnel": ("funnel", funnel(function=written(0 * STATE))),
    "a vast expansion": ("funnel", funnel(function=written(SQUARE * (1 + SQUARE) ** 1e9))),
    "a vast number": ("funnel", funnel(function=written(SQUARE * apply("pow", 2, STATE + 1e300)))),
    "unequal weights for one shape": ("homogeneous", funnel(weights=[1, 2])),
    "a cut through the core": ("dt", part("domain", cuts=[written(SQUARE - 1e-4)])),
    "a cut that leaves nothing": ("dt", part("domain", cuts=[written(-1 - SQUARE)])),
    "a cut that is undefined inside": ("dt", part("domain", cuts=[written(1 + ((STATE - 0.3) ** 2 - 1e-8) ** 0.5)])),
    "a cut that jumps": (
        "funnel",
        part("domain", cuts=[written(apply("piecewise", (STATE - 0.3) ** 2 - 1e-8, 1, -1))]),
    ),
}


@pytest.mark.parametrize("name", DOCTORED)
def test_a_doctored_file_is_refused_or_not_proved(regions, tmp_path, name):
    case, change = DOCTORED[name]
    change(data := content(regions[case], tmp_path))
    try:
        accepted = loaded(data, tmp_path).check(effort=0.005)
    except nl.FileFormatError:
        accepted = False
    assert not accepted


def test_the_doctored_funnels_differ_from_a_true_one_in_their_fault_alone(regions, tmp_path):
    funnel(function=written(SQUARE), top=0.89, attractor=0.02)(data := content(regions["attractor"], tmp_path))
    assert loaded(data, tmp_path).check(effort=0.005)

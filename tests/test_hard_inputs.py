"""Inputs that break tools of this kind, through the public interface."""

import json

import numpy as np
import pytest
import sympy as sp
import torch

import neural_lyapunov as nl
from tests.proof.common import CUBIC, assert_sound, cube, p, right_end, x, y
from tests.support.networks import mlp

efforts = pytest.mark.parametrize("effort", [0.1, pytest.param(1.0, marks=pytest.mark.slow)])
DECREASE = nl.NeuralLyapunovSpecification(nl.NoAdditionalStructure(), nl.DontCheckNonnegativity(), nl.StabilityISL())
BRIEFLY = nl.Adam(0.01, 5)


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("neural_lyapunov.workflows.find_roa.train", lambda *args, **named: pytest.fail("it trained"))


def path_following(u):
    return nl.System({x: sp.sin(y), y: u - sp.cos(y) / (1 - x)})


def test_a_fixed_point_that_is_no_equilibrium(no_training):
    with pytest.raises(nl.EquilibriumError, match=r"f there is \(0, -1\)\. The nearest one found is \(-0\.618"):
        nl.find_roa(path_following(-x - 2 * y), cube(0.8, 2))


@efforts
def test_the_same_with_its_controller_corrected(effort):
    certificate = nl.find_roa(path_following(1 - x - 2 * y), cube(0.8, 2), effort=effort)
    assert certificate.volume() > 1.5
    assert_sound(certificate)


@efforts
def test_a_spike_that_samples_miss(effort):
    certificate = nl.find_roa(nl.System({x: -x + 2 * x * sp.exp(-1e8 * (x - 0.7) ** 2)}), cube(1), effort=effort)
    assert right_end(certificate) > 0.69 and not certificate.contains(np.linspace([0.699917], [1], 5000)).any()


@pytest.mark.parametrize(("rate", "V", "eigenvalue"), [(x, -(x**2), "1"), (x / 10000 - x**3, x**2, "0.0001")])
def test_an_unstable_origin(no_training, rate, V, eigenvalue):
    for attempt in (lambda *args: nl.certify(V, *args), nl.find_roa):
        with pytest.raises(nl.EquilibriumError, match=rf"unstable.* eigenvalue {eigenvalue}\."):
            attempt(nl.System({x: rate}), cube(1))


@pytest.mark.parametrize(("sign", "status"), [(-1, "proved"), (1, "refuted")])
def test_a_linearisation_that_decides_nothing(no_training, sign, status):
    system = nl.System({x: y + sign * x**3, y: -x + sign * y**3})
    if sign < 0:
        region = nl.certify(x**2 + y**2, system, cube(1, 2))
        assert region.attractor is None and region.contains([0.7, 0.7])
    else:
        for attempt in (lambda *args: nl.certify(x**2 + y**2, *args), nl.find_roa):
            with pytest.raises(nl.EquilibriumError, match=r"unstable.*lowest-order terms"):
                attempt(system, cube(1, 2))
    assert nl.verify(x**2 + y**2, nl.Problem(system, cube(1, 2), DECREASE), exclude_radius=0.01).status == status


@pytest.mark.parametrize("half_width", [2, 2.1, 2.2, 2.3, 2.4, 2.5])
def test_a_level_is_just_under_one_and_printed_rounded_down(half_width):
    certificate = nl.certify(x**2, CUBIC, cube(half_width))
    printed = float(repr(certificate).split("level ")[1].split(",")[0])
    assert 0.99 < certificate.level < 1 and certificate.level - 1e-6 < printed <= certificate.level


def test_a_lightly_damped_pendulum_refutes_the_plain_norm():
    system = nl.System({x: y, y: -sp.sin(x) - y / 10})
    verdict = nl.verify(x**2 + y**2, nl.Problem(system, cube(2, 2), DECREASE))
    a, b = verdict.counterexample
    assert verdict.status == "refuted" and max(abs(a), abs(b)) <= 2 and a * b - b * np.sin(a) - b**2 / 10 > 0


@efforts
def test_a_jacobian_far_from_symmetric(effort):
    system = nl.System({x: -x + 10 * y, y: -y})
    V, _ = nl.get_quadratic_lyapunov_function(system)
    np.testing.assert_allclose(V.P, [[0.5, 2.5], [2.5, 25.5]])
    points = np.random.default_rng(0).uniform(-2, 2, (20_000, 2))
    for certificate in (nl.certify(V, system, cube(1, 2)), nl.find_roa(system, cube(1, 2), effort=effort)):
        assert np.abs(points[certificate.contains(points)]).max() <= 1
        assert_sound(certificate)


@efforts
def test_samples_that_diverge(effort):
    certificate = nl.find_roa(nl.System({x: x + sp.Max(-1, sp.Min(1, -2 * x))}), cube(30), effort=effort)
    assert 1.96 < certificate.volume() < 2.001 and not certificate.contains([[-1], [1]]).any()
    assert np.isfinite(certificate.V(np.linspace([-30], [30], 100))).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("batch", [1, 2, 7])
def test_a_maximum_of_three_and_constant_entries(batch, dtype):
    rates = sp.Matrix([-x + sp.Max(x, y, -y) / 4, -y])
    system = nl.System({x: rates[0], y: rates[1]})
    points = torch.tensor(np.random.default_rng(batch).normal(size=(batch, 2)), dtype=dtype, requires_grad=True)
    values = system(points)
    assert values.dtype == dtype and system(points.detach().numpy()).dtype == points.detach().numpy().dtype
    slopes = torch.stack([torch.autograd.grad(values[:, i].sum(), points, retain_graph=True)[0] for i in (0, 1)], 1)
    for point, value, slope in zip(points.tolist(), values.tolist(), slopes.tolist(), strict=True):
        at = dict(zip((x, y), point, strict=True))
        np.testing.assert_allclose(value, np.array(rates.subs(at), float)[:, 0], rtol=10 * torch.finfo(dtype).eps)
        np.testing.assert_equal(slope, np.array(rates.jacobian([x, y]).subs(at), float))
        np.testing.assert_equal(system.jacobians(point)[0], slope)
    assert nl.certify(x**2 + y**2, system, cube(2, 2)).volume() == 16


@pytest.mark.parametrize(
    "strategy",
    [nl.GridTraining(0.1), nl.StochasticTraining(64), nl.QuasiRandomTraining(64), nl.QuadratureTraining()],
    ids=lambda strategy: type(strategy).__name__,
)
def test_a_structure_that_leaves_no_term_at_the_fixed_point(strategy):
    def train(decrease):
        spec = nl.NeuralLyapunovSpecification(
            nl.PositiveSemiDefiniteStructure(1), nl.DontCheckNonnegativity(), decrease
        )
        return nl.train(nl.Problem(CUBIC, cube(2), spec), strategy=strategy, optimizer=BRIEFLY)

    history = train(nl.AsymptoticStability()).history
    assert np.isfinite(history).all() and history.min() < history[0]
    with pytest.raises(nl.LyapunovError, match="nothing to train on"):
        train(nl.DontCheckDecrease())


def test_bounds_by_name_in_another_order():
    system = nl.System({x: -x + 2 * y + x**3, y: -y})
    domains = nl.Box([-1, -0.2], [2, 0.3]), nl.Box({y: (-0.2, 0.3), x: (-1, 2)})
    first, second = (nl.find_roa(system, domain, effort=0.02) for domain in domains)
    assert first.level == second.level and first.volume() == second.volume() > 0.3


@efforts
def test_a_distant_fixed_point_and_unequal_scales(effort):
    def share(center, scale):
        a, b = ((s - c) / k for s, c, k in zip((x, y), center, scale, strict=True))
        system = nl.System({x: -b * scale[0], y: (a - (1 - a**2) * b) * scale[1]}, fixed_point=center)
        reach = np.multiply([2.5, 3.5], scale)
        return (
            nl.find_roa(system, nl.Box(center - reach, center + reach), effort=effort).volume() / np.prod(scale) / 13.72
        )

    plain, awkward = share([0, 0], [1, 1]), share([300, -0.5], [10, 0.01])
    assert 0.7 < plain < 1 and awkward == pytest.approx(plain, abs=0.05)


def test_a_pole_that_cancels_out_of_the_derivative():
    certificate = nl.certify(x**2 + y**2, nl.System({x: -x + y / (1 - x), y: -y - x / (1 - x)}), cube(2, 2))
    assert 0.99 < certificate.level < 1 and not certificate.contains(np.linspace([1, -2], [1, 2], 401)).any()


def test_an_equilibrium_that_moves_too_far_for_one_core():
    certificate = nl.certify(x**2, nl.System({x: -(x - p) + (x - p) ** 3}, {p: (-0.4, 0.4)}), cube(2))
    assert 0.598 < right_end(certificate) < 0.6 and certificate.contains([-0.598]) and not certificate.contains([-0.6])
    for value in (-0.4, 0.1, 0.4):
        assert_sound(certificate, [value], p=value)


def test_a_saved_certificate_that_is_changed(tmp_path):
    V = nl.LyapunovFunction(nl.PositiveSemiDefiniteStructure(1), mlp(1, (3, 1)), CUBIC)
    nl.certify(V, CUBIC, cube(2)).save(path := tmp_path / "c.json")
    text, verdicts = path.read_text(), []
    layers = [i for i, node in enumerate(json.loads(text)["V"]) if node["op"] == "linear"]
    for layer, factor in [(None, 2), *((layer, factor) for layer in layers for factor in (-1, 0, 0.5, 2))]:
        data = json.loads(text)
        owner, key = (data, "level") if layer is None else (data["V"][layer]["data"][0], 0)
        owner[key] *= factor
        path.write_text(json.dumps(data))
        verdicts.append(bool((changed := nl.Certificate.load(path)).check()))
        if verdicts[-1]:
            assert_sound(changed)
            assert not changed.contains([[-1], [1]]).any()
    assert not verdicts[0] and not all(verdicts[1:])


@pytest.mark.parametrize(
    "text", ["", '{"format": "neural_lyapunov.certificate/1", "level": 0.', "Dear Sir", "[1]", "{}"]
)
def test_a_file_that_is_no_certificate(tmp_path, text):
    (path := tmp_path / "region.json").write_text(text)
    with pytest.raises(nl.FileFormatError, match=r"region\.json is not a readable certificate file"):
        nl.Certificate.load(path)


@pytest.mark.parametrize("name", ["t", "gain"])
def test_time_or_an_unknown_symbol(name):
    with pytest.raises(nl.LyapunovError, match=rf"\b{name}\b"):
        nl.System({x: -x * (2 + sp.sin(sp.Symbol(name)))})

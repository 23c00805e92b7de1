"""The systems of the Meta-NLF paper, against their problem files and their equations."""

from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import neural_lyapunov as nl

CONDITIONS = Path(__file__).parents[2] / "conditions"


@pytest.mark.parametrize(
    ("file", "build", "rounding"),  # the files give gains, admittances and angles to four decimals
    [
        ("pendulum", nl.InvertedPendulum, 1e-12),
        ("microgrid3", lambda: nl.Microgrids(3), 1e-4),
        ("microgrid5", nl.Microgrids, 1e-4),
        ("ducted_fan", lambda: nl.lqr(nl.DuctedFan()).system, 1e-4),
    ],
)
def test_the_models_reproduce_the_problem_files(file, build, rounding):
    model, declared = build(), nl.read_problem(CONDITIONS / f"{file}.toml").system
    assert model.state_names == declared.state_names
    assert list(map(str, model.parameters)) == list(map(str, declared.parameters))
    assert model.nominal.tolist() == declared.nominal.tolist()
    generator = np.random.default_rng(0)
    x = generator.uniform(-3, 3, (200, model.dim))
    p = model.nominal * generator.uniform(0.5, 2, (200, len(model.nominal)))
    expected = declared(x, parameters=p)
    assert (np.abs(model(x, parameters=p) - expected) <= rounding * np.abs(expected).max(0)).all()


@pytest.mark.parametrize("values", [(0.5, 0.15, 9.81, 0.1), (1.35, 0.2, 9.0, 0.3)])
def test_every_inverted_pendulum_has_its_own_lqr_gain(values):
    (l, m, g, b), (theta, omega, u) = values, sp.symbols("theta omega u")
    free = nl.System({theta: omega, omega: (m * g * l * sp.sin(theta) - b * omega + u) / (m * l**2)}, inputs=[u])
    x = np.random.default_rng(0).uniform(-3, 3, (20, 2))
    assert nl.InvertedPendulum(defaults=values)(x) == pytest.approx(nl.lqr(free).system(x))


def test_any_network_follows_the_power_flow():
    generator = np.random.default_rng(0)
    Y = generator.normal(size=(4, 4)) + 1j * generator.normal(size=(4, 4))
    Y[0, 2] = 0
    delta, J, E, K, droop, d = generator.uniform(0.5, 1.5, (6, 4))
    model = nl.Microgrids(Y, set_points=delta, inertia=J, voltage=E, gain=K, defaults=droop)

    def power(angles):
        phasors = E * np.exp(1j * angles)
        return (phasors * np.conj(Y @ phasors)).real

    assert model(d) == pytest.approx((-droop * d + K * d - power(delta + d) + power(delta)) / J)
    assert not model(np.zeros(4)).any()


def test_a_line_is_an_admittance_in_both_directions():
    d = [0.3, -0.5]
    assert nl.Microgrids({(2, 1): 0.5j})(d) == pytest.approx([-0.6 - 2 * np.sin(0.8), 1 + 2 * np.sin(0.8)])
    assert nl.Microgrids(np.zeros((2, 2)), defaults={"dc2": 3})(d) == pytest.approx([-0.6, 1.5])


def test_fifty_grids_all_joined():
    jacobian = nl.Microgrids(np.full((50, 50), 1j)).jacobians()[0]
    assert jacobian == pytest.approx(np.ones((50, 50)) - 52 * np.eye(50))


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("network", 4),
        ("network", {}),
        ("network", {(0, 1): 1j}),
        ("network", {(1, 1): 1j}),
        ("network", {(1, 2): 0}),
        ("network", {(1, 2): 1j, (2, 1): 2j}),
        ("network", np.ones((2, 3))),
        ("network", "five"),
        ("set_points", [0, 1]),
        ("inertia", 0),
        ("voltage", np.nan),
        ("gain", [1]),
        ("defaults", [2, 2]),
    ],
)
def test_bad_network_data_are_named(argument, value):
    with pytest.raises(nl.LyapunovError, match=f"^{argument}"):
        nl.Microgrids(**{argument: value})

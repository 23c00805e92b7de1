"""The baselines, the grid check and the Julia calls either keep a system's kind, or refuse it by name."""

import numpy as np
import pytest
import sympy as sp

import neural_lyapunov as nl

x, y, u, w = sp.symbols("x y u w")
A = np.array([[0.5, 0.4], [-0.3, -0.6]])
MAP = nl.System(A, dt=True)
HELD = nl.close_loop(nl.System({x: y, y: u}, inputs=[u]), -x - 2 * y, sample_time=0.5)
GUSTY = nl.System({x: -x + w * y, y: -y}, disturbances={w: (-0.1, 0.1)})
FLAT = nl.System({x: -(x**3), y: -y})
BOX, SPEC = nl.Box([-2, -2], [2, 2]), nl.meta_nlf_specification()


@pytest.mark.parametrize(("system", "step"), [(MAP, A), (HELD, np.array([[0.875, 0.25], [-0.5, 0]]))])
def test_the_quadratic_solves_the_discrete_equation(system, step):
    V, points = nl.qlf(system), np.random.default_rng(0).normal(size=(5, 2))
    assert step.T @ V.P @ step - V.P == pytest.approx(-np.eye(2), abs=1e-9)
    assert V.derivative(points) == pytest.approx(-(points**2).sum(1))


@pytest.mark.parametrize("system", [MAP, HELD, GUSTY])
def test_new_names_leave_the_kind_of_system_as_it_is(system):
    names = {"state_syms": ["p", "q"], "parameter_syms": ["gust"] * len(system.parameters)}
    own = nl.NeuralLyapunovPDESystem(system, BOX, SPEC, **names).system
    assert (own.dt, own.sample_time) == (system.dt, system.sample_time)
    assert list(own.disturbances.values()) == list(system.disturbances.values())
    assert np.array_equal(own.motion([1, 2]), system.motion([1, 2]))


def test_the_grid_check_stops_at_the_nearest_of_several_cuts():
    domain = (nl.Ball([0, 0], 2) - nl.Ball([1.25, 0], 0.25)) - nl.Ball([0, -1.7], 0.2)
    check = nl.grid_check(np.eye(2), nl.System(-np.eye(2)), domain, nodes=60)
    assert 0.75 < check.level < 1 and check.region.contains([0.8, 0]) and not check.region.contains([1.6, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nl.grid_check(np.eye(2), MAP, BOX), "grid_check does not take a map"),
        (lambda: nl.grid_check(np.eye(2), HELD, BOX), "grid_check does not take a loop with a sample_time"),
        (lambda: nl.grid_check(np.eye(2), GUSTY, BOX), r"grid_check does not take a system with disturbances \(w\)"),
        (lambda: nl.grid_check(np.eye(2), FLAT, BOX), "grid_check does not take a flat equilibrium"),
        (lambda: nl.sos_lf(MAP, BOX), "sos_lf does not take a map"),
        (lambda: nl.sos_lf(FLAT, BOX), "sos_lf does not take a flat equilibrium"),
        (lambda: nl.ODEFunction(HELD), "ODEFunction does not take a loop with a sample_time"),
        (
            lambda: nl.benchmark(GUSTY, BOX, SPEC, None, None, None, n=1, simulation_time=1),
            "benchmark does not take a system with disturbances",
        ),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(call, message):
    with pytest.raises(nl.UnsupportedError, match=message):
        call()

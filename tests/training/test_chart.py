"""A state whose equilibrium lies near an invariant axis is trained in stretched coordinates."""

import pickle

import numpy as np
import pytest
import sympy as sp

import neural_lyapunov as nl
from neural_lyapunov.training.chart import Chart

s, i = sp.symbols("s i")


def epidemic(sign=1, inflow=0, beyond=0):
    rates = {s: 0.03 * (1 - s) - 4 * s * sign * i, i: 4 * s * i - i + inflow}
    low, high = sorted([-beyond * sign, sign])
    return nl.Problem(nl.System(rates, fixed_point=[0.25, sign * 0.0225]), nl.Box([0, low], [1, high]))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_stretched_system_has_the_same_trajectories(sign):
    chart, start = Chart(own := epidemic(sign)), [[0.6, sign * 0.3]]
    end = nl.simulate(own.system, start, 12).final
    assert chart.axes == [1] and abs(end[0, 1]) < 3e-3
    stretched = nl.simulate(chart.problem.system, chart.points(start), 12).final
    np.testing.assert_allclose(stretched, chart.points(end.tolist()), rtol=1e-5)


def test_an_axis_that_is_not_invariant_is_left_alone():
    assert Chart(own := epidemic(inflow=1e-5)).problem is own


def test_the_function_is_the_trained_one_in_the_layer_and_high_beyond_it():
    chart = Chart(epidemic(beyond=0.2))
    inner = nl.train(chart.problem, optimizer=nl.Adam(0.01, 5)).V
    V, x = pickle.loads(pickle.dumps(chart.function(inner))), [[0.3, 1e-4], [0.9, 0.5]]
    np.testing.assert_allclose(V(x), inner(chart.points(x)), rtol=1e-6)
    assert (V([[0.3, 0.0], [0.3, -0.1]]) > 10).all()


def test_most_of_an_epidemics_basin_is_proved():
    problem = epidemic()
    region = nl.find_roa(problem.system, problem.domain, effort=0.3)
    assert region.volume() > 0.6 and not region.contains([0.5, 0.0]) and region.check()

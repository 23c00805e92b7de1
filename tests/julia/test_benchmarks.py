"""NeuralLyapunov.jl 0.4.7's tests of `benchmark`, with its settings and its thresholds."""

import numpy as np
import pytest
import torch
from torch import nn

import neural_lyapunov as nl
from tests.julia.common import (
    PI,
    UPRIGHT,
    UPRIGHT_BOX,
    P,
    chains,
    driven_pendulum,
    each_set_of_runs,
    embedding,
    holds,
    oscillator,
    periodic_chains,
    periodic_distance,
    periodic_spec,
)
from tests.support.devices import DEVICE


def counts(result):
    """TP, FP, TN and FN."""
    return result.confusion_matrix["Count"].tolist()


def near(cosine, tolerance):
    return lambda x: np.linalg.norm([np.sin(x[0]), np.cos(x[0]) - cosine, x[1]]) <= tolerance


def check_span(result, bounds):
    for name, (low, high) in bounds.items():
        starts, margin = result.data[f"Initial {name}"], (high - low) / len(result.data)
        assert low <= starts.min() < low + margin and high - margin < starts.max() <= high


def check_all_converge(result):
    TP, FP, TN, FN = counts(result)
    assert FP + TN == 0
    assert FN / (TP + FN) < 0.5


def check_most_converge(result, accuracy):
    TP, FP, TN, FN = counts(result)
    assert TP + FN > FP + TN
    assert accuracy < (TP + TN) / 200


@each_set_of_runs
@pytest.mark.parametrize("simulation_device", ["cpu", DEVICE], ids=["on_cpu", "simulated_on_device"])
def test_damped_oscillator(runs, simulation_device):
    spec = nl.NeuralLyapunovSpecification(
        nl.NonnegativeStructure(3, δ=1e-6),
        nl.DontCheckNonnegativity(check_fixed_point=True),
        nl.ExponentialStability(0.5),
    )

    def scenario(run):
        result = nl.benchmark(
            nl.ODEFunction(oscillator, state_syms=["x", "v"]),
            [-5.0, -2.0],
            [5.0, 2.0],
            spec,
            run.start(chains(3, 2, 10)),
            nl.QuasiRandomTraining(1000),
            nl.Adam(),
            n=200,
            simulation_time=100,
            p=P,
            optimization_args={"maxiters": 450},
            simulation_device=simulation_device,
            seed=run.seed,
        )
        check_all_converge(result)
        check_span(result, {"x": (-5, 5), "v": (-2, 2)})

    holds(scenario, runs)


def swing_up(run, *arguments, **options):
    spec, chain = periodic_spec(3, 0.1, policy=True), run.start(periodic_chains(4, 25))
    stages = [nl.Adam(0.05), nl.Adam(0.001)]
    if run.fresh:  # the first stage is fragile, so the best of four starts takes its place
        problem = nl.NeuralLyapunovPDESystem(*arguments, spec, fixed_point=UPRIGHT, p=P)
        chain, stages = run.train(problem, network=chain, fragile=True).network, stages[1:]
    return nl.benchmark(
        *arguments,
        spec,
        chain,
        nl.QuasiRandomTraining(10000),
        stages,
        n=200,
        simulation_time=200,
        fixed_point=UPRIGHT,
        optimization_args=[{"maxiters": 300}] * len(stages),
        endpoint_check=near(-1, 5e-3),
        seed=run.seed,
        **options,
    )


@each_set_of_runs
def test_policy_search_on_a_function(runs):
    upright = near(-1, 5e-3)

    def classifier(V, dVdt, x):
        return dVdt < 0 or upright(x)

    def scenario(run):
        result = swing_up(
            run,
            driven_pendulum,
            *UPRIGHT_BOX,
            p=P,
            state_syms=["θ", "ω"],
            classifier=classifier,
            dtype=torch.float32,
        )
        check_most_converge(result, 0.9)
        data = result.data
        starts, ends = data[["Initial θ", "Initial ω"]].to_numpy(), data[["Final θ", "Final ω"]].to_numpy()
        rebuilt = nl.get_numerical_lyapunov_function(result.phi, result.V.structure, driven_pendulum, UPRIGHT, p=P)
        for V, dVdt in [(result.V, result.dVdt), rebuilt]:  # a batch may round differently from single states
            np.testing.assert_allclose(data["V"], [V(x) for x in starts], rtol=1e-10)
            np.testing.assert_allclose(data["dVdt"], [dVdt(x) for x in starts], rtol=1e-10, atol=1e-12)
        assert data["Actually in RoA"].tolist() == list(map(upright, ends))
        assert data["Predicted in RoA"].tolist() == list(map(classifier, data["V"], data["dVdt"], starts))

    holds(scenario, runs)


@each_set_of_runs
def test_overdamped_pendulum_by_quadrature(runs):
    bounds = {"θ": (-PI, PI), "θ_t": (-10, 10)}

    def scenario(run):
        result = nl.benchmark(
            nl.Pendulum(driven=False, defaults=[5, 1]),
            bounds,
            periodic_spec(2, 1),
            run.start(periodic_chains(2, 15)),
            nl.QuadratureTraining(),
            nl.Adam(1e-3, 600),
            n=200,
            simulation_time=np.float32(300),
            endpoint_check=near(1, 1e-3),
            seed=run.seed,
        )
        assert next(result.phi.parameters()).dtype == torch.float32
        check_all_converge(result)
        check_span(result, bounds)

    holds(scenario, runs)


@each_set_of_runs
def test_policy_search_on_a_system_with_the_velocity_bounded_first(runs):
    bounds = {"θ_t": (-2, 2), "θ": (0, 2 * PI)}

    def scenario(run):
        result = swing_up(run, nl.Pendulum(defaults=P), bounds)
        assert next(result.phi.parameters()).dtype == torch.float64
        check_most_converge(result, 0.9)
        check_span(result, bounds)

    holds(scenario, runs)


@each_set_of_runs
@pytest.mark.parametrize("simulation_device", ["cpu", DEVICE], ids=["simulated_on_cpu", "simulated_on_device"])
def test_additive_net_on_a_device(runs, simulation_device, device=DEVICE):
    network = nl.AdditiveLyapunovNet(*chains(1, 2, 20, depth=3), dim_phi=1, dim_m=2)
    spec = nl.NeuralLyapunovSpecification(
        nl.NoAdditionalStructure(), nl.DontCheckNonnegativity(), nl.ExponentialStability(0.5)
    )

    def scenario(run):
        result = nl.benchmark(
            lambda x, p, t: oscillator(x, P, t),
            [-2, -2],
            [2, 2],
            spec,
            run.start(network),
            nl.QuasiRandomTraining(2500),
            [nl.Adam(1e-2), nl.Adam(1e-3), nl.Adam(1e-5)],
            n=1000,
            simulation_time=300,
            optimization_args={"maxiters": 300},
            dtype=torch.float32,
            device=device,
            simulation_device=simulation_device,
            seed=run.seed,
        )
        assert counts(result) == [1000, 0, 0, 0]

    holds(scenario, runs)


@each_set_of_runs
def test_shifted_policy_on_a_device(runs, device=DEVICE):
    top = [0, 0, -1]  # the embedded fixed point
    networks = [
        nn.Sequential(embedding(), nl.AdditiveLyapunovNet(nl.MLP(3, (10, 10, 3), "tanh"), fixed_point=top)),
        nn.Sequential(embedding(), nl.ShiftTo(nl.MLP(3, (10, 10, 1), "tanh"), top, [0])),
    ]
    spec = nl.NeuralLyapunovSpecification(
        nl.add_policy_search(nl.NoAdditionalStructure(), 1),
        nl.DontCheckNonnegativity(check_fixed_point=False),
        nl.AsymptoticStability(strength=periodic_distance),
    )

    def scenario(run):
        result = nl.benchmark(
            nl.Pendulum(defaults=P),
            {"θ": (0, 2 * PI), "θ_t": (-2, 2)},
            spec,
            run.start(networks),
            nl.QuasiRandomTraining(10000),
            nl.Adam(0.1, 500),
            n=200,
            simulation_time=200,
            fixed_point=UPRIGHT,
            endpoint_check=near(-1, 0.01),
            dtype=torch.float32,
            device=device,
            seed=run.seed,
        )
        check_most_converge(result, 0.75)

    holds(scenario, runs)

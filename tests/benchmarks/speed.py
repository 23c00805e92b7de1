"""Each fast path beside the plain way of doing the same."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.integrate import solve_ivp
from torch import nn

import neural_lyapunov as nl
from neural_lyapunov.networks.mlp import dense_layer
from tests.benchmarks.timing import CONDITIONS, problem, seconds, shown, timed

COLUMNS = ["call", "time", "baseline", "its time", "ratio"]


def compared(ours, baseline, theirs):
    return [shown(ours), baseline, shown(theirs), f"{theirs / ours:.1f}×"]


def alone(ours, note=""):
    return [shown(ours), note, "", ""]


def plain_mlp(width):
    return nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))


def field(x, mu=1.0):
    return torch.stack([-x[:, 1], x[:, 0] - mu * (1 - x[:, 0] ** 2) * x[:, 1]], dim=1)


def points(count):
    return (2 * torch.rand(count, 2) - 1) * torch.tensor([2.5, 3.5])


def plain_values(V_of, x, y, create_graph=True):
    V = V_of(x.requires_grad_())
    return V, (torch.autograd.grad(V.sum(), x, create_graph=create_graph)[0] * y).sum(1)


def training_step(batch, count, width, _):
    oscillator, steps = problem("van_der_pol"), max(200, 200_000 // batch)
    conditions = nl.DontCheckNonnegativity(), nl.ExponentialStability(0.5)
    ours = nl.Problem(
        oscillator.system,
        oscillator.domain,
        nl.NeuralLyapunovSpecification(nl.NonnegativeStructure(count), *conditions),
    )
    networks = nn.ModuleList(plain_mlp(width) for _ in range(count))
    settings = {"network": list(networks), "strategy": nl.StochasticTraining(batch), "optimizer": nl.Adam(1e-3, steps)}
    optimizer, origin = torch.optim.Adam(networks.parameters(), 1e-3), torch.zeros(1, 2)

    def V_of(x):
        return sum(network(x)[:, 0] ** 2 for network in networks)

    def plain():
        for _ in range(steps):
            x = points(batch)
            V, dVdt = plain_values(V_of, x, field(x))
            loss = (dVdt + 0.5 * V).relu().square().mean() + V_of(origin)[0] ** 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    # Ours is the whole call of train, compiling included.
    return compared(seconds(lambda: nl.train(ours, **settings)) / steps, "plain PyTorch", seconds(plain) / steps)


def meta_step(_):
    oscillator, network, tasks, samples, steps = problem("van_der_pol"), plain_mlp(32), 16, 50, 20
    ours = nl.Problem(oscillator.system, oscillator.domain, nl.meta_nlf_specification(0.1, 0.1))
    method = nl.MAML(tasks=tasks, tasks_per_step=tasks, support=samples, query=samples)
    settings = {"method": method, "network": network, "optimizer": nl.Adam(1e-3, 10 * steps)}
    optimizer, origin, mus = (
        torch.optim.Adam(network.parameters(), 1e-3),
        torch.zeros(1, 2),
        1 + 0.2 * torch.randn(tasks),
    )

    def loss_of(weights, mu):
        def V_of(x):
            for i in (0, 2):
                x = nn.functional.linear(x, weights[i], weights[i + 1]).tanh()
            return nn.functional.linear(x, weights[4], weights[5])[:, 0]

        x = points(samples)
        V, dVdt = plain_values(V_of, x, field(x, mu))
        return ((0.1 - V).relu() + (0.1 + dVdt).relu()).mean() + V_of(origin)[0] ** 2

    def plain():
        for _ in range(steps):
            weights, total = list(network.parameters()), 0
            for mu in mus:
                slopes = torch.autograd.grad(loss_of(weights, mu), weights, create_graph=True)
                total = total + loss_of([w - 0.01 * g for w, g in zip(weights, slopes, strict=True)], mu) / tasks
            optimizer.zero_grad()
            total.backward()
            optimizer.step()

    each = seconds(lambda: nl.meta_train(ours, {"mu": 0.2}, **settings)) / (10 * steps)
    return compared(each, "plain PyTorch, a task at a time", seconds(plain) / steps)


def zubov_network():
    layers = json.loads((Path(__file__).parent / "zubov_network.json").read_text())["layers"]
    first, second, third = (dense_layer(layer["weight"], layer["bias"]) for layer in layers)
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), third)


def zubov(_):
    oscillator, network = problem("van_der_pol"), zubov_network()
    region, time = timed(lambda: nl.certify(network, oscillator.system, oscillator.domain))
    return alone(time, f"first call; level {region.level:.4f}")


def million(dtype, _):
    network, x = plain_mlp(32).to(dtype), points(10**6).to(dtype)
    V = nl.LyapunovFunction(nl.NoAdditionalStructure(), network, problem("van_der_pol").system)
    ours = seconds(lambda: V.value_and_derivative(x))
    return compared(ours, "autograd", seconds(lambda: plain_values(network, x.clone(), field(x), create_graph=False)))


def million_alone(_):
    V, x = nl.LyapunovFunction(nl.NoAdditionalStructure(), plain_mlp(32), problem("van_der_pol").system), points(10**7)
    return alone(seconds(lambda: V.value_and_derivative(x), 1))


def contains(_):
    oscillator, point = problem("van_der_pol"), np.array([1.2, 1.5])
    region = nl.find_roa(oscillator.system, oscillator.domain, effort=0.2)
    return alone(seconds(lambda: region.contains(point), 2000))


def simulations(_):
    system, starts = nl.Pendulum(driven=False), np.random.default_rng(0).uniform(-3, 3, (1000, 2))
    zeta, omega = system.nominal

    def loop(**tolerances):
        def f(t, x):
            return x[1], -2 * zeta * omega * x[1] - omega**2 * np.sin(x[0])

        return np.array([solve_ivp(f, (0, 10), start, "DOP853", **tolerances).y[:, -1] for start in starts])

    exact, (ours, time) = loop(rtol=1e-13, atol=1e-14), timed(lambda: nl.simulate(system, starts, 10).final)
    for rtol in 10.0 ** -np.arange(6, 13):  # the loosest tolerance that is as accurate
        theirs, slow = timed(partial(loop, rtol=rtol, atol=rtol / 100))
        if np.abs(theirs - exact).max() <= np.abs(ours - exact).max():
            break
    return compared(time, "a loop over solve_ivp, as accurate", slow)


def adaptation(with_proof, _):
    nominal = problem("pendulum")
    meta, system = nl.meta_train(nominal, {"l": 0.4}, effort=0.3), nominal.system.with_parameters(l=1.2)
    x = nominal.domain.sample(50, torch.Generator()).numpy()

    def ours():
        V = meta.adapt(x, system(x))
        return nl.certify(V, system, nominal.domain) if with_proof else V

    return compared(seconds(ours, 9), "find_roa", seconds(lambda: nl.find_roa(system, nominal.domain), 1))


def compiling(make, _):
    def ours():
        system = make()
        box = nl.Box(system.fixed_point - 1, system.fixed_point + 1)
        structure = nl.NonnegativeStructure(2)
        structure = nl.add_policy_search(structure, len(system.inputs)) if system.inputs else structure
        spec = nl.NeuralLyapunovSpecification(structure, nl.DontCheckNonnegativity(), nl.AsymptoticStability())
        nl.train(nl.Problem(system, box, spec), optimizer=nl.Adam(steps=1))

    return alone(seconds(ours, 1), "first call: building, compiling and one step")


def ring_of_grids(count):
    return nl.Microgrids({(i, i % count + 1): 1.2 + 1.1j for i in range(1, count + 1)})


def command(*arguments):
    subprocess.run([sys.executable, "-m", "neural_lyapunov", *map(str, arguments)], check=True, capture_output=True)


def command_line(which, _):
    if which == "--help":
        return compared(
            seconds(lambda: command(which), 5),
            "python -c pass",
            seconds(lambda: subprocess.run([sys.executable, "-c", "pass"]), 5),
        )
    with tempfile.TemporaryDirectory() as folder:
        saved, samples = Path(folder) / "saved.json", Path(folder) / "samples.csv"
        if which in ("run", "check"):
            first, second = ("run", CONDITIONS / "van_der_pol.toml", "--save", saved), ("check", saved)
        else:
            x = points(50)
            np.savetxt(
                samples, torch.cat([x, field(x, 1.2)], 1), delimiter=",", header="x1,x2,x1_dot,x2_dot", comments=""
            )
            first = "meta-train", CONDITIONS / "van_der_pol.toml", "--sigma", "mu=0.3", "--output", saved
            first, second = (*first, *(["--effort", 0.2] if which == "adapt" else [])), ("adapt", saved, samples)
        time = seconds(lambda: command(*first), 1)
        return alone(time if which == first[0] else seconds(lambda: command(*second)), "from a cold start")


SIZES = [(256, 1, 30), (1000, 4, 10), (4096, 1, 64), (10_000, 4, 25)]
CASES = {f"training step: {b} points, {c} × width {w}": partial(training_step, b, c, w) for b, c, w in SIZES} | {
    "second-order meta-training step, 16 tasks": meta_step,
    "certify a 2-30-30-1 Zubov network": zubov,
    "V and V̇ at 10⁶ points, float32": partial(million, torch.float32),
    "V and V̇ at 10⁶ points, float64": partial(million, torch.float64),
    "V and V̇ at 10⁷ points, float32": million_alone,
    "contains, one point": contains,
    "1,000 simulations": simulations,
    "adapt from 50 samples": partial(adaptation, False),
    "adapt and certify": partial(adaptation, True),
    "compile the 3-D quadrotor": partial(compiling, nl.Quadrotor3D),
    "compile 50 microgrids": partial(compiling, partial(ring_of_grids, 50)),
    **{f"neural-lyapunov {c}": partial(command_line, c) for c in ("--help", "run", "check", "meta-train", "adapt")},
}

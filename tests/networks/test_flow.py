"""However a module is run, the result is its own `forward` and that function's derivative."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from neural_lyapunov.networks.flow import Parallel, Pass
from tests.support.expressions import random_points
from tests.support.networks import mlp, networks


def assert_runs_as_written(network, run, count=7):
    x, dx = (torch.tensor(random_points(seed, count, 2)) for seed in (0, 1))
    right = torch.autograd.functional.jvp(network, x, dx, create_graph=True)
    found = run(network, x, dx)
    torch.testing.assert_close(found, right)
    torch.testing.assert_close(run(network, x, None)[0], right[0])
    with torch.no_grad():
        torch.testing.assert_close(run(network, x, dx), right)
    weights = list(network.parameters())
    torch.testing.assert_close(*(torch.autograd.grad((v.sin() * (1 + r)).sum(), weights) for v, r in (found, right)))


@given(networks(2, 3, kinks=True), st.sampled_from([0, 1, 2, 7]))
def test_values_rates_and_gradients(network, count):
    assert_runs_as_written(network, Pass(), count)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Summed(Parallel):
    def forward(self, x):
        return super().forward(x).sum(-1, keepdim=True)


def changed(change):
    network = mlp(2, (3, 3, 2))
    change(network)
    return network


ODD = {
    "hook": lambda: changed(lambda n: n[1].register_forward_hook(lambda _, x, y: y + 1)),
    "hook before": lambda: changed(lambda n: n.register_forward_pre_hook(lambda _, x: x[0] * 2)),
    "patched": lambda: changed(lambda n: setattr(n[1], "forward", torch.sin)),
    "subclass": lambda: changed(lambda n: setattr(n[2], "__class__", Doubled)),
    "parametrized": lambda: changed(lambda n: weight_norm(n[2])),
    "list subclass": lambda: Summed([mlp(2, (3, 1)), mlp(2, (3, 1), seed=1)]),
    "sharp softplus": lambda: mlp(2, (3, 2), nn.Softplus(beta=5)),
    "in place": lambda: nn.Sequential(mlp(2, (3,)), nn.ELU(inplace=True), mlp(3, (1,))),
    "two activations": lambda: nn.Sequential(mlp(2, (3,)), nn.Tanh(), nn.Sigmoid()),
    "layer used twice": lambda: nn.Sequential(*[mlp(2, (2,)), nn.Tanh()] * 2),
    "mixed list": lambda: Parallel([mlp(2, (3, 2), a, i) for i, a in enumerate(["tanh", "tanh", "relu", "tanh"])]),
    "list inside": lambda: nn.Sequential(Parallel([mlp(2, (3, 1)), mlp(2, (3, 1), seed=1)]), nn.Tanh(), mlp(2, (1,))),
}


@pytest.mark.parametrize("make", ODD.values(), ids=ODD)
def test_modules_that_only_look_like_a_plain_chain(make):
    assert_runs_as_written(make(), Pass())


@pytest.mark.parametrize("name", ["parametrized", "mixed list", "in place"])
def test_other_tensors_can_stand_in_for_the_weights(name):
    network, run, x = ODD[name](), Pass(), torch.tensor(random_points(0, 4, 2))
    run.weights = {id(weight): weight.detach() + 0.1 for weight in network.parameters()}
    found = run(network, x, x)[0]
    for weight in network.parameters():
        weight.data += 0.1
    torch.testing.assert_close(found, network(x))

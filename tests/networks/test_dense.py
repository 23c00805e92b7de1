"""The dense chain against torch's own layers."""

import pytest
import torch

from neural_lyapunov.networks.dense import ACTIVATIONS, Layer, differentiable, in_place


def chain(kinds, networks, bias, sizes=(2, 3, 2, 1), points=3):
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)

    pairs = zip(sizes[1:], sizes, strict=False)
    tensors = [t for out, inner in pairs for t in (draw(networks, out, inner), draw(networks, out) if bias else None)]
    return draw(kinds, 1, sizes[0], points), *tensors


def runner(kernel, activations):
    return lambda h, *tensors: kernel(h, list(map(Layer, tensors[::2], tensors[1::2], activations)))


@pytest.mark.parametrize("kind", ACTIVATIONS)
@pytest.mark.parametrize("kernel", [in_place, differentiable])
def test_values_and_rates_are_those_of_torchs_layers(kind, kernel):
    h, *tensors = chain(2, 3, True)
    with torch.no_grad():
        found = runner(kernel, [ACTIVATIONS[kind]] * 3)(h, *tensors)
    for i in range(3):

        def plain(x, i=i):
            for weight, bias in zip(tensors[::2], tensors[1::2], strict=True):
                x = kind()(weight[i] @ x + bias[i][:, None])
            return x

        torch.testing.assert_close(found[:, i], torch.stack(torch.autograd.functional.jvp(plain, *h[:, 0])))


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_saturated_units_have_finite_gradients_in_float32(kind):
    inputs = [(1e3 * tensor).detach().float().requires_grad_() for tensor in chain(2, 2, True)]
    total = runner(differentiable, [ACTIVATIONS[kind]] * 3)(*inputs).sum()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(total, inputs))

"""A network whose level sets keep their shape however near the origin they are."""

import torch
from torch import Tensor, nn

from .layers import Layer


class RadialNet(Layer):
    """x ↦ x·exp(network(x/‖x‖, x)). Some flat equilibria have no quadratic Lyapunov function, but one like this."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    @staticmethod
    def features(x: Tensor) -> Tensor:
        return torch.cat([x * ((x * x).sum(-1, keepdim=True) + 1e-16) ** -0.5, x], dim=-1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.network(self.features(x)).exp()

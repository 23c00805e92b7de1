"""What is meta-trained: the starting weights, how they depend on the context, and the step sizes."""

import math

import torch
from torch import Tensor, nn

from ..errors import LyapunovError
from ..training.live import joined, trainable
from .batching import TaskLoss
from .method import MetaMethod

CONTEXT_STEP = 1.0  # the size of a learned context's gradient steps
# The formula in `start` and these sizes are part of the model file's format.
FEATURES, HIDDEN = 6, 24  # the nonlinear features of a context, and the units that make them


class Learner(nn.Module):
    """Gives each task its weights: the network's own, plus directions mixed by features of the task's context."""

    def __init__(self, network: nn.Module, method: MetaMethod, context_dim: int, generator: torch.Generator) -> None:
        super().__init__()
        self.network, self.method, self.context_dim = network, method, context_dim
        self.adapted = trainable(network)
        if not self.adapted:
            raise LyapunovError("network has no trainable parameters.")
        like = self.adapted[0]

        def normal(*shape: int, scale: float) -> nn.Parameter:
            return nn.Parameter((scale * torch.randn(shape, generator=generator, dtype=torch.float32)).to(like))

        features, hidden = (FEATURES + context_dim, HIDDEN) if context_dim else (0, 0)
        self.encoder = nn.ParameterList(
            [
                normal(hidden, context_dim, scale=0.7 / math.sqrt(context_dim or 1)),
                normal(hidden, scale=1.0),
                normal(features - context_dim, hidden, scale=1 / math.sqrt(hidden or 1)),
            ]
            * bool(context_dim)
        )
        # A learned context gets no gradient unless the weights depend on it from the start.
        start = 0.0 if method.context == "parameters" else 0.02
        self.directions = nn.ParameterList(
            [normal(features, *p.shape, scale=start) for p in self.adapted if context_dim]
        )
        self.log_steps = nn.ParameterList([torch.zeros_like(p) for p in self.adapted if method.learn_step_sizes])

    def start(self, context: Tensor) -> Tensor:
        """The flat weights, (tasks, size), for contexts of shape (tasks, k), before any gradient step."""
        own = joined(self.adapted)
        if not self.context_dim:
            return own.expand(len(context), -1)
        first, bias, second = self.encoder
        learned = (torch.addmm(bias, context, first.T).tanh() - bias.tanh()) @ second.T
        features = 0.3 * torch.cat([0.5 * context, learned], dim=1)
        return torch.addmm(own, features, torch.cat([d.flatten(1) for d in self.directions], dim=1))

    @property
    def takes_gradient_steps(self) -> bool:
        return bool(self.method.step_size) or isinstance(self.method.context, int)

    def adapt(self, loss: TaskLoss, context: Tensor, x: Tensor, y: Tensor, steps: int, second_order: bool) -> Tensor:
        """Each task's flat weights after gradient steps on the spec's loss at its samples, of shape (tasks, N, n)."""
        method, learned = self.method, isinstance(self.method.context, int)
        context = context.to(self.adapted[0]).requires_grad_(learned)
        weights = start = self.start(context)
        size = method.step_size * joined(self.log_steps).exp() if self.log_steps else method.step_size
        for _ in range(steps):
            gradient = loss.with_gradient(weights if second_order else weights.detach(), x, y, 1 / x.shape[1])[1]
            gradient = gradient.nan_to_num(0, 0, 0)
            weights = weights - size * gradient
            if learned:
                (slope,) = torch.autograd.grad(start, context, gradient, retain_graph=True, create_graph=second_order)
                context, shift = context - CONTEXT_STEP * slope, weights - start
                weights = (start := self.start(context)) + shift
        return weights

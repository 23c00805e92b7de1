"""What is meta-trained: the starting weights, how they depend on the context, and the step sizes."""

import math

import torch
from torch import Tensor, nn

from ..errors import LyapunovError
from ..training.live import joined, trainable
from .batching import TaskLoss
from .family import Family
from .fields import Learned
from .method import MetaMethod

CONTEXT_STEP = 1.0  # the size of a learned context's gradient steps
SECANT, DAMPING = 0.3, 1e-3  # of a Gauss-Newton step: how far apart its slopes are taken, and the pull towards 0
# The formula in `start` and these sizes are part of the model file's format.
FEATURES, HIDDEN = 6, 24  # the nonlinear features of a context, and the units that make them


def named_family(method: MetaMethod, family: Family | None, learned: Learned | None) -> Family | None:
    """The family of which a context names a member, if it names one."""
    if not method.fits_a_member:
        return None
    if (named := learned and learned.family if method.context == "fields" else family) is None:
        raise ValueError(f"it has no family for its context of {method.context}")
    return named


def context_size(method: MetaMethod, family: Family | None, learned: Learned | None) -> int:
    named = named_family(method, family, learned)
    return int(method.context or 0) if named is None else len(named.names)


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
        start = 0.0 if method.fits_a_member else 0.02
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
        """Each task's flat weights after steps on the loss at its samples, of shape (tasks, N, n)."""
        method, context = self.method, context.to(self.adapted[0])
        learned = isinstance(method.context, int) and method.condition is None
        for left in reversed(range(steps if method.condition else 0)):
            # The steps converge, so the last one alone gives the gradient of where they end.
            with torch.set_grad_enabled(second_order and not left):
                context = self._gauss_newton(loss, context, x, y)
        weights = start = self.start(context.requires_grad_() if learned else context)
        size = method.step_size * joined(self.log_steps).exp() if self.log_steps else method.step_size
        for _ in range(steps if learned or method.step_size else 0):
            gradient = loss.with_gradient(weights if second_order else weights.detach(), x, y, 1 / x.shape[1])[1]
            gradient = gradient.nan_to_num(0, 0, 0)
            weights = weights - size * gradient
            if learned:
                (slope,) = torch.autograd.grad(start, context, gradient, retain_graph=True, create_graph=second_order)
                context, shift = context - CONTEXT_STEP * slope, weights - start
                weights = (start := self.start(context)) + shift
        return weights

    def _gauss_newton(self, loss: TaskLoss, context: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """The context at which the linearised residuals are least. Secants give the slopes in one pass."""
        (tasks, k), identity = context.shape, torch.eye(self.context_dim).to(x)
        moves = SECANT * torch.cat([0 * identity[:1], identity]).to(context)
        loss.flat = self.start((context[:, None] + moves).flatten(0, 1))
        residuals = loss.relative_residuals(*(part.repeat_interleave(k + 1, 0) for part in (x, y)))
        residuals = residuals.reshape(tasks, k + 1, -1)
        here, slopes = residuals[:, 0], (residuals[:, 1:] - residuals[:, :1]) / SECANT
        matrix, pull = slopes @ slopes.mT, DAMPING * ((here**2).sum(1) + 1e-12)[:, None, None]
        aim = matrix @ context.to(x)[..., None] - slopes @ here[..., None]
        return torch.linalg.solve_ex(matrix + pull * identity, aim)[0][..., 0].to(context)

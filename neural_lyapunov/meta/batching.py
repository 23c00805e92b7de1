"""The spec's loss for a batch of tasks, each with weights of its own, as one tensor."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import LyapunovError, UnsupportedError
from ..graph.arrays import like, sent
from ..graph.terms import Term
from ..problem import Problem
from ..training.live import LiveNetwork
from ..training.loss import Loss
from .method import MetaMethod


class TaskNetwork(LiveNetwork):
    """Runs any network on the points of its tasks, one after another in the rows, by `torch.func.vmap`."""

    def use(self, flat: Tensor | None, points: Tensor) -> None:
        super().use(flat, points)
        self._tasks, self._rows = points.shape[:2]

    def __call__(self, network: nn.Module, *columns: Tensor) -> tuple[Tensor, ...]:
        if not self._used:
            return super().__call__(network, *columns)
        # The value at a constant point still differs from task to task.
        inputs = [c.expand(self._tasks, 1, -1) if len(c) == 1 else c.unflatten(0, (self._tasks, -1)) for c in columns]
        # A hook such as `weight_norm` leaves its result on the layer, where a tensor of vmap's must not stay.
        attributes = [(vars(layer), vars(layer).copy()) for layer in network.modules()]
        try:
            outputs = torch.func.vmap(partial(self._with_weights, network))(self._used, *inputs)
        except RuntimeError as error:
            raise UnsupportedError(f"network cannot be run for many tasks at once: {error}") from error
        finally:
            for present, before in attributes:
                present.update(before)
        return tuple(part.expand(-1, self._rows, -1).flatten(0, 1) for part in outputs)


def require_no_controller(problem: Problem) -> None:
    if problem.spec.structure.control_dim:
        raise LyapunovError(
            "A spec with a learned controller cannot be meta-trained: "
            "samples (x, f(x)) do not say what another input would do."
        )


def inner_problem(problem: Problem, method: MetaMethod) -> Problem:
    """What adaptation takes its steps on."""
    if method.condition is None:
        return problem
    return Problem(problem.system, problem.domain, replace(problem.spec, decrease_condition=method.condition))


class TaskLoss(Loss):
    """As `Loss`, for points of shape (tasks, N, n). `assign` says which systems the tasks are.

    With `moving`, each task's V is centred on that task's equilibrium, and otherwise on the nominal one.
    """

    changes_systems = True
    _live_network = TaskNetwork

    def __init__(self, problem: Problem, network: nn.Module, moving: bool = False) -> None:
        require_no_controller(problem)
        self.moving, self.parameters, self._centers = moving, torch.zeros(()), list[Tensor]()
        super().__init__(problem, network)

    def assign(self, parameters: Tensor, centers: np.ndarray, decay: np.ndarray) -> None:
        self.parameters, self.decay = parameters[:, None], decay
        self.center_on(centers if self.moving else np.tile(self.problem.system.fixed_point, (len(centers), 1)))

    def center_on(self, centers: np.ndarray) -> None:
        self.centers = centers
        self._centers = [sent(centers, self.members.device)] if self.moving else []

    def parameters_at(self, x: Tensor) -> Tensor:
        """Each task's own, with the disturbances spread over their bounds as in a plain `Loss`."""
        system = self.problem.system
        if not system.disturbances:
            return self.parameters
        varying = sent(np.array([symbol in system.disturbances for symbol in system.parameters]), x.device)
        return torch.where(varying, like(super().parameters_at(x), self.parameters), self.parameters)

    def rates(self, x: Tensor) -> Tensor:
        return self.limited(self.problem.system.motion(x, parameters=self.parameters_at(x)))

    def relative_residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """The residuals over the size that V̇ may have at each sample. Otherwise a few fast samples would decide."""
        speeds = (y / like(self.problem.domain.half_width, y)).norm(dim=-1, keepdim=True)
        return self.residuals(x, y).nan_to_num(0, 0, 0) / (speeds + speeds.median(1, keepdim=True)[0] + 1e-300)

    def _rate_elsewhere(self, *_: Any) -> Term:
        raise LyapunovError("A condition reads V̇ at other points than x, which samples (x, f(x)) do not give.")

    def _inputs(self, x: Tensor, y: Tensor) -> list[Tensor]:
        return [x, y, *self._centers]

"""Where trajectories leave the domain: on its boundary for a flow, and wherever a step crosses it otherwise."""

from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from ..graph.arrays import like
from ..graph.evaluation import Compiled
from ..graph.terms import Program, apply, variable
from .loss import Loss
from .particles import Cloud
from .settings import BOUNDARY_MARGIN

PARTS = (0.2, 0.5, 0.75)  # of a period, at which a path under a held input is looked at, besides its end


class Exits:
    def __init__(self, loss: Loss, cloud: Cloud) -> None:
        self.loss, self.cloud, self.domain, system = loss, cloud, loss.problem.domain, loss.problem.system
        n, edges = system.dim, self.domain.edges(system.fixed_point)
        self.sealed = np.array([side * np.eye(n)[axis] for axis, side in edges]).reshape(-1, n)
        x, p = variable(0, n), variable(1, len(system.parameters))
        gaps = (wall(x)[0] for wall in self.domain.open_walls(system.fixed_point))
        self.depth = Compiled(Program([reduce(partial(apply, "min"), gaps)])) if system.discrete else None
        self.paths = [Compiled(Program([system.held_motion(x, p, part)])) for part in PARTS if system.hold]

    def at(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Points near x at which a trajectory could leave, how steeply one does, and the normal along which they lie.

        The steepness is a cosine, or in a step the part of its length that ends outside.
        """
        if self.depth is not None:
            moves = [self.loss.rates(x), *(path.at(x, self.loss.parameters_at(x)).nan_to_num(0) for path in self.paths)]
            scale = like(self.domain.half_width, x)
            parts = [-self.depth.at(x + y)[..., 0] / ((y / scale).norm(dim=-1).detach() + 1e-9) for y in moves]
            return x, torch.stack(parts).amax(0).asinh() + BOUNDARY_MARGIN, None
        on, normal = self.domain.to_boundary(x.detach())
        y, scale = self.loss.rates(on := on + (x - x.detach())), self.cloud.spread
        sizes = (normal * scale).norm(dim=-1) * (y / scale).norm(dim=-1)
        cosine = (y * normal).sum(-1) / (sizes.detach() + 1e-300)
        sealed = (normal @ like(self.sealed.T, x) == 1).any(-1)
        return on, cosine.masked_fill(sealed, -1) + BOUNDARY_MARGIN, normal

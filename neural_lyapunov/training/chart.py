"""The coordinates in which a network is trained.

A population or a concentration cannot pass through 0. If its equilibrium lies near 0, trajectories from most of the
domain squeeze through a layer along that axis which is too thin for any sample to meet. Such a state is stretched: its
coordinate is its logarithm near 0, and the state itself further out.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ..candidate import LyapunovFunction
from ..conditions.default import with_outputs
from ..graph.derivative import differentiate
from ..graph.evaluation import Compiled
from ..graph.terms import Program, Term, apply, concat, variable
from ..networks.layers import Layer
from ..problem import Problem
from ..sets.domains import Box
from ..sets.sampling import make_generator
from ..systems.system import System
from .goal import goal_of
from .settings import KNEE, NEAR_AN_AXIS, THINNEST_LAYER, WALL


def _bent(x: Term, inner: float, outer: float) -> Term:
    return apply("asinh", apply("sinh", x * inner) * outer)


class Chart:
    """`problem` is the one to train on. It is the user's own unless some state is stretched."""

    def __init__(self, own: Problem, allowed: bool = True) -> None:
        self.own, system, domain = own, own.system, own.domain
        self.knees, x0 = KNEE * 2 * domain.half_width, system.fixed_point
        self.axes = [i for i in range(system.dim) if allowed and self._is_squeezed(i)]
        self.gains = self.knees / np.maximum(THINNEST_LAYER * np.abs(x0), 1e-300)

    def _is_squeezed(self, axis: int) -> bool:
        own, system, domain = self.own, self.own.system, self.own.domain
        plain = own.spec.is_default and isinstance(domain, Box) and own.include is None and not system.discrete
        if not plain or not 1e-9 < abs(system.fixed_point[axis]) / (2 * domain.half_width[axis]) < NEAR_AN_AXIS:
            return False
        x = domain.sample(64, make_generator(0)).numpy() * (np.arange(system.dim) != axis)
        return not system(x)[:, axis].any() and not goal_of(own).is_flat and not domain.edges(system.fixed_point)

    @cached_property
    def _forward(self) -> Compiled:
        parts = enumerate(variable(0, len(self.knees)).split())
        return Compiled(
            Program([concat(_bent(x, 1 / self.knees[i], self.gains[i]) if i in self.axes else x for i, x in parts)])
        )

    def points(self, x: list[list[float]]) -> list[list[float]]:
        return self._forward.at(np.reshape(x, (-1, len(self.knees)))).tolist() if self.axes else x

    @cached_property
    def problem(self) -> Problem:
        if not self.axes:
            return self.own
        system, domain, x0 = self.own.system, self.own.domain, self.own.system.fixed_point
        parts = enumerate(variable(0, system.dim).split())
        x = concat(self.knees[i] * _bent(z, 1, 1 / self.gains[i]) if i in self.axes else z for i, z in parts)
        (f,) = system.program(x, variable(1, len(system.parameters)), variable(2, 0))
        program, varying = Program(differentiate(self._forward.program, [x], [f])[1]), map(str, system.disturbances)
        stretched = System.from_program(
            program, system.states, system.parameters, self._forward.at(x0), varying=varying
        )
        lower, upper = self._forward.at(np.array([domain.lower, domain.upper]))
        for i in self.axes:  # the layer ends a little short of 0
            lower[i], upper[i] = (max(lower[i], 1), upper[i]) if x0[i] > 0 else (lower[i], min(upper[i], -1))
        box = Box(lower, upper)
        return Problem(stretched, box, with_outputs(stretched, box, system.dim + 1))  # the last of V's is the wall

    def function(self, V: LyapunovFunction) -> LyapunovFunction:
        """A V that was trained here, as a function of the user's own states."""
        if not self.axes:
            return V
        return LyapunovFunction(self.own.spec.structure, _Stretched(self, V.network), self.own.system)


class _Stretched(Layer):
    """For `CenteredStructure`: the network of a chart, and one more output that rises steeply past the layer."""

    def __init__(self, chart: Chart, network: nn.Module) -> None:
        super().__init__()
        self.network, own, inner = network, chart.own, chart.problem
        columns = own.system.fixed_point, own.domain.half_width, inner.system.fixed_point, inner.domain.half_width
        self.axes, self.rows = chart.axes, np.transpose([*columns, chart.knees, chart.gains]).tolist()

    def forward(self, z: Tensor) -> Tensor:
        inputs, wall = list(z.split(1, -1)), 0 * z[..., :1]
        for i in self.axes:
            x0, scale, middle, width, knee, gain = self.rows[i]
            stretched = torch.asinh(torch.sinh((x0 + scale * inputs[i]) / knee) * gain)
            inputs[i], wall = (stretched - middle) / width, wall + torch.relu(1 - math.copysign(1, x0) * stretched)
        return torch.cat([self.network(torch.cat(inputs, -1)), WALL * wall], -1)

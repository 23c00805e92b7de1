"""Inputs that are computed at each sample and held until the next."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from ..graph.derivative import differentiate
from ..graph.evaluation import Compiled
from ..graph.terms import Program, Term, variable

MOST_SUBSTEPS = 256  # of one period


@dataclass(frozen=True, eq=False)
class Hold:
    """ẋ = plant(x, p, u), where u = law(x, p) was computed at the last multiple of `period`."""

    plant: Program
    law: Program
    period: float

    @property
    def inputs(self) -> int:
        return self.law.nodes[self.law.outputs[0]].width

    def widths(self) -> list[int]:
        """Of the columns of states and of parameters. The second is 0 if nothing reads it."""
        read = [node.width for node in self.plant.nodes + self.law.nodes if node.op == "input" and node.data == 1]
        return [self.plant.nodes[self.plant.outputs[0]].width, max(read, default=0)]

    @cached_property
    def _slope(self) -> Compiled:
        n, k = self.widths()
        x, p = variable(0, n), variable(1, k)
        return Compiled(Program(differentiate(self.plant, [x, p, self.law(x, p)[0]], [variable(2, n)])[1]))

    def plant_jacobians(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """∂f/∂x with the inputs held, of shape (..., n, n), at points (..., n). What is not finite counts as 0."""
        slopes = self._slope.at(x[..., None, :], parameters, np.eye(x.shape[-1]))
        return np.nan_to_num(slopes.swapaxes(-1, -2), posinf=0, neginf=0)

    def speeds(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """At each point, how many of the plant's fastest time constants a period has. It does not depend on units."""
        return self.period * np.abs(np.linalg.eigvals(np.abs(self.plant_jacobians(x, parameters)))).max(-1)

    def motion(self, x: Term, p: Term, speed: float, part: float = 1.0) -> Term:
        """The change of x over a part of a period, by Runge and Kutta's steps. It serves training, and no proof."""
        steps = min(max(math.ceil(2 * part), math.ceil(2.5 * speed * part)), MOST_SUBSTEPS)
        (u,), h, moved = self.law(x, p), part * self.period / steps, 0 * x
        for _ in range(steps):
            rates = self.plant(x + moved, p, u)
            for share in (0.5, 0.5, 1.0):
                rates += self.plant(x + (moved + share * h * rates[-1]), p, u)
            moved = moved + h / 6 * (rates[0] + 2 * (rates[1] + rates[2]) + rates[3])
        return moved


def step_jacobian(plant: np.ndarray, loop: np.ndarray, period: float) -> np.ndarray:
    """The linearised change over a period, from the Jacobians of the plant and of the continuous loop."""
    n = len(plant)
    with np.errstate(all="ignore"):
        return scipy.linalg.expm(period * np.block([[plant, loop], [np.zeros((n, 2 * n))]]))[:n, n:]

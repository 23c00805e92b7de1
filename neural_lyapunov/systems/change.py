"""How a function of the state changes along a system. Training, proofs and plots all take it from here."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..clock import tick
from ..graph.derivative import differentiate
from ..graph.terms import Program, Term, as_term, provided_defined, variable
from ..sets.cover import between


def change(function: Program, x: Term, motion: Term, *fixed: Term, discrete: bool = False) -> tuple[Term, Term]:
    """The function at x, and its rate along ẋ = motion, or its difference over the step x⁺ = x + motion.

    `fixed` are its further inputs.
    """
    if discrete:
        (value,) = function(x, *fixed)
        return value, function(x + motion, *fixed)[0] - value
    (value,), (rate,) = differentiate(function, [x, *fixed], [motion])
    return value, rate


class Held(NamedTuple):
    """What a theorem needs of a held input, besides the step. Each program takes the state and the ranges first."""

    period: float
    plant: Program  # the rate, of the inputs too
    law: Program
    path: Program  # the state after a given part of the period
    balance: Program  # a constant matrix times the rate at a sample: it is zero at the equilibria alone


@dataclass(frozen=True)
class Dynamics:
    """A system as a theorem sees it: for all the values of its parameters and disturbances in some ranges."""

    program: Program  # the motion, of the state and of the parameters that have a range
    dim: int
    ends: tuple[tuple[float, ...], ...]
    discrete: bool = False  # whether the motion is x⁺ − x, and not ẋ
    varying: tuple[int, ...] = ()  # which of the ranges are disturbances
    held: Held | None = None

    @property
    def ranges(self) -> np.ndarray:
        """The ends, of shape (k, 2)."""
        return np.array(self.ends).reshape(-1, 2)

    def over(self, ranges: np.ndarray) -> Dynamics:
        return replace(self, ends=tuple(map(tuple, ranges.tolist())))

    @property
    def cost(self) -> float:
        """The work of writing f or its derivative into another program."""
        return 2e-5 * len(self.program.nodes)

    @property
    def coordinates(self) -> Term:
        """A point z of [−1, 1]ⁿ⁺ᵏ. Its first n entries place the state, and the others the parameters."""
        return variable(0, self.dim + len(self.ends))

    def parameters(self, z: Term) -> Term:
        own = z[self.dim : self.dim + len(self.ends)]
        return between(self.ranges[:, 0], self.ranges[:, 1], own) if self.ends else as_term([])

    def field(self, x: Term) -> Term:
        """The motion at x, with the parameters that the `coordinates` place."""
        return self.program(x, self.parameters(self.coordinates))[0]

    def along(self, function: Program, x: Term) -> tuple[Term, Term]:
        """A function of the state and its change. That is defined only where the function and f are."""
        tick(self.cost)
        value, rate = change(function, x, f := self.field(x), discrete=self.discrete)
        return value, provided_defined(rate, f, value)

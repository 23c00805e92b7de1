"""The right-hand side as a simulation meets it: under inputs that are held, and disturbances that vary.

Everything is in columns, one for each of the M trajectories.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph.derivative import differentiate
from ..graph.evaluation import Compiled
from ..graph.terms import Program, variable
from .signals import Signal
from .system import System

NUDGE = 1e-8  # the relative length of a difference quotient, for the derivatives that pass through a signal


class Setting(NamedTuple):
    """What f depends on besides the state. A single column of parameters serves all trajectories."""

    t: Tensor  # (M,)
    p: Tensor  # the parameters, (k, M) or (k, 1)
    u: Tensor  # the inputs that are held, (m, M), or (0, 1) if there are none

    def of(self, index: Tensor) -> Setting:
        """That of some of the trajectories."""
        return Setting(pick(self.t, index), pick_shared(self.p, index), pick_shared(self.u, index))


class Rates:
    """f and its derivatives. Under a held input f is the plant's, and in a map it is the next state."""

    def __init__(self, system: System, signals: Sequence[Signal]) -> None:
        self.system, self.signals = system, signals
        self._f = system.compiled if system.hold is None else Compiled(system.hold.plant)
        self._law = None if system.hold is None else Compiled(system.hold.law)
        self._slope: Compiled | None = None

    def sample(self, x: Tensor, p: Tensor) -> Tensor:
        """The inputs to hold from these states on."""
        return x.new_zeros(0, 1) if self._law is None else self._law.tensors(x, p)[0].expand(-1, x.shape[1])

    def __call__(self, x: Tensor, at: Setting, h: Tensor | None = None, share: float = 0.0) -> Tensor:
        """f at the time `at.t`, or a share of the step h after it."""
        p = at.p
        if self.signals:
            p = self._disturbed(p, at.t if h is None else torch.add(at.t, h, alpha=share), x)
        return self._value(x, p, at.u)

    def _value(self, x: Tensor, p: Tensor, u: Tensor) -> Tensor:
        rate = self._f.tensors(x, p, u)[0]
        return rate if rate.shape == x.shape else rate.expand_as(x)

    def _disturbed(self, p: Tensor, t: Tensor, x: Tensor) -> Tensor:
        p = p.expand(-1, len(t)).clone()
        for signal in self.signals:
            p[signal.rows] = signal(t, x)
        return p

    def jacobian(self, x: Tensor, rate: Tensor, at: Setting) -> Tensor:
        """∂f/∂x, of shape (M, n, n). An entry that is not finite counts as 0, and is left to the error estimate."""
        n, count = x.shape
        axes = torch.eye(n, dtype=x.dtype, device=x.device).repeat_interleave(count, 1)
        p = self._disturbed(at.p, at.t, x) if self.signals else at.p
        x, p, u = (values.repeat(1, n) if values.shape[1] == count else values for values in (x, p, at.u))
        slopes = self._compiled_slope(len(u)).tensors(x, p, u, axes, x.new_zeros(len(u), 1))[0].expand_as(axes)
        if any(signal.reads_state for signal in self.signals):
            nudge = NUDGE * (1 + (x * axes).sum(0).abs())
            beside = self._disturbed(p, at.t.repeat(n), x + nudge * axes)
            slopes = slopes + (self._value(x, beside, u) - rate.repeat(1, n)) / nudge
        return slopes.reshape(n, n, count).permute(2, 0, 1).nan_to_num(0.0, 0.0, 0.0)

    def drift(self, x: Tensor, rate: Tensor, at: Setting, h: Tensor) -> Tensor:
        """∂f/∂t, for a step of size h."""
        nudge = NUDGE * (at.t + h)
        return ((self(x, at, nudge, 1.0) - rate) / nudge).nan_to_num(0.0, 0.0, 0.0)

    def _compiled_slope(self, inputs: int) -> Compiled:
        system = self.system
        if system.hold is None:
            return system.slope
        if self._slope is None:
            columns = [variable(0, system.dim), variable(1, len(system.parameters)), variable(2, inputs)]
            self._slope = Compiled(Program(differentiate(system.hold.plant, columns, [variable(3, system.dim)])[1]))
        return self._slope


def pick(columns: Tensor, index: Tensor) -> Tensor:
    """Some trajectories' columns. On the last axis, gather is several times faster than indexing."""
    return columns.gather(-1, index.expand(*columns.shape[:-1], -1))


def pick_shared(columns: Tensor, index: Tensor) -> Tensor:
    """As `pick`, where a single column stands for every trajectory."""
    return pick(columns, index) if columns.shape[1] > 1 else columns

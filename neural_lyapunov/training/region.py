"""The objective that trains for a large proved region."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from itertools import count
from typing import Any

import torch
from torch import Tensor

from ..errors import require_count, require_number
from ..graph.terms import Term, apply
from . import settings as tuned
from .declared import gate, rectified
from .faults import READS, Faults
from .inclusion import SPARE, largest_scale, outline
from .loss import Loss
from .objective import Objective, Request, hinge, pointwise
from .particles import pick
from .settings import BATCHES, BOUNDARY_MARGIN


@dataclass(frozen=True)
class LargeRegion(Objective):
    """Makes {V ≤ ρ} as large as it can be while the spec's inequalities hold in it and the flow enters it.

    It rewards the region's volume, measured on a cloud of points that follows it. Inside, it charges for each
    inequality through the spec's rectifier and gate, and outside it charges the spec's penalty. On the boundary it
    charges for V < ρ where the flow leaves. The charges also apply at pools of counterexamples, found by projected
    gradient ascent. If the problem has a set to include, the reward is mostly for the largest copy of that which the
    region holds. docs/training.md has the formula.

    Args:
        points: how many points of the cloud each step uses. Each pool has a quarter as many.
        margin: by how much the inequalities must hold. More makes a smaller region that is quicker to prove.
        softness: the width of the region's edge, in log V.
        weight: that of the charges against the volume, at the first step and at the last.
        period: the steps between one move of the cloud and the pools and the next.
        counterexamples: points that join the pools, such as those at which a proof stopped.
    """

    reads = (*READS, "penalty")
    points: int = 1024
    _: KW_ONLY
    margin: float = 0.01
    softness: float = 0.01
    weight: tuple[float, float] = (10.0, 100.0)
    period: int = 48
    counterexamples: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_count("points", self.points, least=16)
        require_count("period", self.period)
        require_number("margin", self.margin, least=0)
        require_number("softness", self.softness, above=0)
        for weight in self.weight:
            require_number("weight", weight, above=0)

    def start(self, loss: Loss, generator: torch.Generator) -> Callable[[float], Request]:
        return _Run(self, loss, generator).request


class _Run:
    def __init__(self, settings: LargeRegion, loss: Loss, generator: torch.Generator) -> None:
        self.settings, self.loss, self.generator, self.steps = settings, loss, generator, count()
        self.faults = Faults(loss, generator, settings.points, settings.margin, settings.counterexamples)
        self.domain, self.rho, wanted = self.faults.domain, self.faults.rho, loss.problem.include
        self.charge = pointwise(self._charge, settings.reads, 7, 2)
        self.wanted = None if wanted is None else outline(wanted, 2 * settings.points).to(self.faults.cloud.points)

    def _charge(self, V: Term, too_low: Term, too_slow: Term, penalty: Term, *data: Term) -> Term:
        """Each point's loss. It counts by its own shares for the volume, for the inequalities and for the boundary."""
        *scales, volume, rising, leaving, weight, edge_width = data
        height = apply("log", apply("max", V / self.rho, 1e-6))
        within = gate(self.loss.problem.spec, tuned.GATE_SHIFT - height / self.settings.softness)
        excesses = self.faults.excesses(V, too_low, too_slow, *scales)
        return (
            volume / weight * (apply("sigmoid", height / edge_width) + penalty)
            + rising * within * sum(rectified(condition, excess) for condition, excess in excesses)
            + leaving * hinge(1 + BOUNDARY_MARGIN - V / self.rho)
        )

    def _refresh(self, edge_width: float) -> None:
        x, shares = self.faults.renew(edge_width)
        volumes = shares if self.wanted is None else self._including(self.wanted, x, shares, edge_width)
        self._arrange(x, torch.stack([volumes, shares], dim=-1))

    @torch.no_grad()
    def _including(self, wanted: Tensor, x: Tensor, shares: Tensor, edge_width: float) -> Tensor:
        """Put among the points those at which the largest copy of the set meets the region's edge. They count most."""
        loss, centers, every = self.loss, self.faults.cloud.centers, tuned.INWARD

        def inside(points: Tensor) -> Tensor:
            return loss.value(points) < self.rho

        most = largest_scale(wanted, centers, self.domain.contains, SPARE)
        copy = centers + largest_scale(wanted, centers, inside, most) * (wanted - centers)
        chance = (loss.value(copy).clamp_min(1e-9).log() / (0.03 + edge_width)).softmax(1).nan_to_num(1)
        chosen = torch.multinomial(chance, x[:, 1::every].shape[1], replacement=True, generator=self.generator)
        x[:, 1::every], shares[:, 1::every], volumes = pick(copy, chosen), 1, tuned.OTHER_VOLUME * shares
        volumes[:, 1::every] = tuned.INCLUDE_FORCE * every * 2 * self.domain.dim * edge_width
        return volumes

    @torch.no_grad()
    def _arrange(self, x: Tensor, shares: Tensor) -> None:
        inner, outer, size = self.faults.rising.points, self.faults.leaving.points, self.settings.points
        leaves = self.faults.exits.at(outer)[1] > 0
        pool = inner.shape[1]
        # Each point's three shares, as `_charge` takes them. A batch is its part of the cloud, and both pools.
        table = x.new_zeros(len(x), BATCHES, size + 2 * pool, 3)
        table[:, :, :size, :2] = shares.view(len(x), BATCHES, size, 2) / size
        table[:, :, size:-pool, 1] = tuned.RISING_WEIGHT / pool
        table[:, :, -pool:, 2] = tuned.LEAVING_WEIGHT / pool * leaves[:, None]
        x = torch.cat([part for batch in x.split(size, 1) for part in (batch, inner, outer)], dim=1)
        table = torch.cat([self.faults.scales(x, y := self.loss.rates(x)), table.flatten(1, 2) / len(x)], dim=-1)
        self.batches = list(zip(*(tensor.chunk(BATCHES, 1) for tensor in (x, y, table)), strict=True))

    def request(self, done: float) -> Request:
        step, settings = next(self.steps), self.settings
        first, last = settings.weight
        weight = first * (last / first) ** min(1.0, 1.2 * done)
        edge_width = min(0.3, 3 * settings.softness * last / weight)
        if step % settings.period == 0:
            with self.loss.held():
                self._refresh(edge_width)
        x, y, table = self.batches[step % BATCHES]
        return Request(x, y, lambda values: self.charge(values, table, weight, edge_width).sum())

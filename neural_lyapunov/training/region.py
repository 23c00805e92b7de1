"""The objective that trains for a large proved region."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..conditions.condition import Condition
from ..errors import require_count, require_number
from ..graph.arrays import as_points, like
from ..graph.terms import Term, apply
from ..sets.sampling import uniform
from . import settings as tuned
from .declared import gate, rectified
from .exits import Exits
from .goal import goal_of
from .inclusion import SPARE, largest_scale, outline
from .loss import Loss
from .objective import Objective, Request, hinge, pointwise
from .particles import Climbers, Cloud, pick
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

    reads = ("V", "too_low", "too_slow", "penalty")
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
        self.domain, self.rho = loss.problem.domain, require_number("rho", loss.problem.spec.rho, above=0)
        n, pool = self.domain.dim, settings.points // 4
        top = self.rho * math.exp(tuned.CLOUD_HEIGHT * math.sqrt(2 / max(n, 2)))
        self.cloud = Cloud(loss, tuned.CLOUD * settings.points, top, generator)
        self.drift = like(loss.drift(), self.cloud.points)
        known = np.zeros((0, n)) if settings.counterexamples is None else settings.counterexamples
        seeds = torch.as_tensor(as_points(known, n, "counterexamples")).to(self.cloud.points).reshape(1, -1, n)
        seeds = seeds[:, -max(1, pool // 8) :].expand(len(loss.centers), -1, -1)
        self.goal, self.exits = goal_of(loss.problem), Exits(loss, self.cloud)
        self.excess = pointwise(self._worst, settings.reads[:3], 4, 0)
        self.charge = pointwise(self._charge, settings.reads, 7, 2)
        wanted = loss.problem.include
        self.wanted = None if wanted is None else outline(wanted, 2 * settings.points).to(self.cloud.points)
        self._follow()
        self.rising = Climbers(self.cloud, pool, self._inside, tuned.RISING_PENALTY, seeds)
        self.leaving = Climbers(self.cloud, pool, self._leaving, tuned.LEAVING_PENALTY, seeds)

    def _follow(self) -> None:
        """No V can decrease where a range of parameters moves the equilibrium, so the prover's cores serve there.

        Nor are declared conditions asked for right next to the fixed point, where they are not proved either.
        """
        self.rate = like(self.loss.decay, self.cloud.points)[:, None]
        near = tuned.EXEMPT_RADIUS * tuned.EXEMPT_VOLUME ** (1 / self.domain.dim)
        moved = 4 * self.cloud.squared_length(self.drift).amax(1, keepdim=True)
        self.exempt = moved.clamp_min(0 if self.loss.problem.spec.is_default or self.loss.controlled else near**2)

    def _scales(self, x: Tensor, y: Tensor) -> Tensor:
        """‖x − x0‖² and ‖f‖² in the cloud's proportions, the slowest rate there, and whether V is asked to fall."""
        offsets, (quiet, order, _) = x - self.cloud.centers, self.goal
        distance, speed = map(self.cloud.squared_length, (offsets, y))
        asked = distance >= self.exempt
        if quiet is not None:
            asked = asked & (quiet.norms(offsets + like(quiet.center, x)) >= quiet.radius)
        rate = self.rate * distance.detach() ** ((order - 1) / 2)
        return torch.stack([distance, speed, rate, asked.to(x)], dim=-1)

    def _excesses(self, V: Term, too_low: Term, too_slow: Term, *data: Term) -> list[tuple[Condition, Term]]:
        """By how much each inequality fails with its margin, in a measure that has no units.

        V̇ is measured against the speed at which the flow moves a point. So a fast flow does not outweigh a slow one,
        and a second equilibrium, where V̇ = 0, counts heavily.
        """
        (distance, speed, rate, asked), spec, margin = data, self.loss.problem.spec, self.settings.margin
        share = 1.0 if self.goal.is_radial else tuned.V_SHARE  # a radial V cannot be flat
        size = share / self.rho * apply("abs", V) + (1 - share) * distance
        speed = ((speed + 1e-30) / (distance + 1e-12)) ** 0.5 + tuned.LEAST_SPEED * rate
        scale = asked / (size + (1e-12 if self.goal.is_radial else 1e-5))
        found: list[tuple[Condition, Term]] = [
            (spec.decrease_condition, scale * (too_slow / self.rho + size * (margin * rate)) / speed)
        ]
        if spec.minimization_condition.checked and hasattr(spec.minimization_condition, "inequality"):
            found.append((spec.minimization_condition, scale * (too_low / self.rho + size * margin)))
        return found

    def _worst(self, *values: Term) -> Term:
        return reduce(partial(apply, "max"), (excess for _, excess in self._excesses(*values)))

    def _charge(self, V: Term, too_low: Term, too_slow: Term, penalty: Term, *data: Term) -> Term:
        """Each point's loss. It counts by its own shares for the volume, for the inequalities and for the boundary."""
        *scales, volume, rising, leaving, weight, edge_width = data
        height = apply("log", apply("max", V / self.rho, 1e-6))
        within = gate(self.loss.problem.spec, tuned.GATE_SHIFT - height / self.settings.softness)
        excesses = self._excesses(V, too_low, too_slow, *scales)
        return (
            volume / weight * (apply("sigmoid", height / edge_width) + penalty)
            + rising * within * sum(rectified(condition, excess) for condition, excess in excesses)
            + leaving * hinge(1 + BOUNDARY_MARGIN - V / self.rho)
        )

    def _inside(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        values = self.loss.evaluate(x, y := self.loss.rates(x), self.settings.reads[:3])[0]
        return x, self.excess(values, self._scales(x, y)), 1 - values.V / self.rho, None

    def _leaving(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        on, steepness, normal = self.exits.at(x)
        return on, -self.loss.value(on) / self.rho, steepness - BOUNDARY_MARGIN / 2, normal

    def _refresh(self, edge_width: float) -> None:
        cloud, size = self.cloud, self.settings.points
        cloud.move()
        self._follow()
        # Points at the region's edge are chosen more often, and weigh less.
        edge = torch.exp(-((cloud.values / self.rho).clamp_min(1e-6).log() / (0.1 + edge_width)).abs())
        chance = 1 - tuned.EDGE_SHARE + tuned.EDGE_SHARE * edge / (edge.mean(1, keepdim=True) + 1e-12)
        chosen = torch.multinomial(chance.nan_to_num(1), BATCHES * size, replacement=True, generator=self.generator)
        x, shares = pick(cloud.points, chosen), 1 / chance.nan_to_num(1).gather(1, chosen)
        inward = uniform((1, x[:, :: tuned.INWARD].shape[1], 1), self.generator) ** 2
        x[:, :: tuned.INWARD], shares[:, :: tuned.INWARD] = torch.lerp(cloud.centers, x[:, :: tuned.INWARD], inward), 1
        if self.goal.is_radial:
            x[:, ::4], shares[:, ::4] = self._all_round(x[:, ::4].shape[1]), 1
        self.rising.climb(x)
        self.leaving.climb(cloud.points)
        volumes = shares if self.wanted is None else self._including(self.wanted, x, shares, edge_width)
        self._arrange(x, torch.stack([volumes, shares], dim=-1))

    @torch.no_grad()
    def _all_round(self, count: int) -> Tensor:
        """Points of the region in every direction alike. Where it is narrow, the cloud has none."""
        centers, x = self.cloud.centers, self.domain.sample(count, self.generator)[None]
        for _ in range(3):  # V grows about as the square of the distance
            height = (self.loss.value(x) / self.rho).clamp_min(1)[..., None]
            x = torch.lerp(centers, x, height**-0.5)
        return torch.lerp(centers, x, 1.1 * uniform((1, count, 1), self.generator) ** 2)

    @torch.no_grad()
    def _including(self, wanted: Tensor, x: Tensor, shares: Tensor, edge_width: float) -> Tensor:
        """Put among the points those at which the largest copy of the set meets the region's edge. They count most."""
        loss, centers, every = self.loss, self.cloud.centers, tuned.INWARD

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
        inner, outer, size = self.rising.points, self.leaving.points, self.settings.points
        leaves = self.exits.at(outer)[1] > 0
        # Each point's three shares, as `_charge` takes them. A batch is its part of the cloud, and both pools.
        table = x.new_zeros(len(x), BATCHES, size + 2 * self.rising.count, 3)
        table[:, :, :size, :2] = shares.view(len(x), BATCHES, size, 2) / size
        table[:, :, size : -self.rising.count, 1] = tuned.RISING_WEIGHT / self.rising.count
        table[:, :, -self.rising.count :, 2] = tuned.LEAVING_WEIGHT / self.rising.count * leaves[:, None]
        x = torch.cat([part for batch in x.split(size, 1) for part in (batch, inner, outer)], dim=1)
        table = torch.cat([self._scales(x, y := self.loss.rates(x)), table.flatten(1, 2) / len(x)], dim=-1)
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

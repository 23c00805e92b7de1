"""Where a V in training fails inside its region: the measure of that, and the points that seek it out."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..conditions.condition import Condition
from ..errors import require_number
from ..graph.arrays import as_points, like
from ..graph.terms import Term, apply
from ..sets.sampling import uniform
from . import settings as tuned
from .exits import Exits
from .goal import goal_of
from .loss import Loss
from .objective import pointwise
from .particles import Climbers, Cloud, pick
from .settings import BATCHES, BOUNDARY_MARGIN

READS = ("V", "too_low", "too_slow")


class Faults:
    """A cloud that follows {V ≤ ρ}, a pool that climbs to where an inequality fails, and one to where states leave.

    The arguments are `LargeRegion`'s.
    """

    def __init__(
        self, loss: Loss, generator: torch.Generator, points: int, margin: float, counterexamples: Any
    ) -> None:
        self.loss, self.generator, self.points, self.margin = loss, generator, points, margin
        self.domain, self.rho = loss.problem.domain, require_number("rho", loss.problem.spec.rho, above=0)
        n, pool = self.domain.dim, points // 4
        top = self.rho * math.exp(tuned.CLOUD_HEIGHT * math.sqrt(2 / max(n, 2)))
        self.cloud = Cloud(loss, tuned.CLOUD * points, top, generator)
        self.drift = like(loss.drift(), self.cloud.points)
        known = np.zeros((0, n)) if counterexamples is None else counterexamples
        seeds = torch.as_tensor(as_points(known, n, "counterexamples")).to(self.cloud.points).reshape(1, -1, n)
        seeds = seeds[:, -max(1, pool // 8) :].expand(len(loss.centers), -1, -1)
        self.goal, self.exits = goal_of(loss.problem), Exits(loss, self.cloud)
        self.excess = pointwise(self._worst, READS, 4, 0)
        self._follow()
        self.rising = Climbers(self.cloud, pool, self._inside, tuned.RISING_PENALTY, seeds)
        self.leaving = Climbers(self.cloud, pool, self._leaving, tuned.LEAVING_PENALTY, seeds)

    def renew(self, edge_width: float) -> tuple[Tensor, Tensor]:
        """Move the cloud and the pools. It returns `BATCHES` times `points` points of the cloud, and their weights."""
        cloud, size = self.cloud, self.points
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
        return x, shares

    def _follow(self) -> None:
        """No V can decrease where a range of parameters moves the equilibrium, so the prover's cores serve there.

        Nor are declared conditions asked for right next to the fixed point, where they are not proved either.
        """
        self.rate = like(self.loss.decay, self.cloud.points)[:, None]
        near = tuned.EXEMPT_RADIUS * tuned.EXEMPT_VOLUME ** (1 / self.domain.dim)
        moved = 4 * self.cloud.squared_length(self.drift).amax(1, keepdim=True)
        self.exempt = moved.clamp_min(0 if self.loss.problem.spec.is_default or self.loss.controlled else near**2)

    def scales(self, x: Tensor, y: Tensor) -> Tensor:
        """‖x − x0‖² and ‖f‖² in the cloud's proportions, the slowest rate there, and whether V is asked to fall."""
        offsets, (quiet, order, _) = x - self.cloud.centers, self.goal
        distance, speed = map(self.cloud.squared_length, (offsets, y))
        asked = distance >= self.exempt
        if quiet is not None:
            asked = asked & (quiet.norms(offsets + like(quiet.center, x)) >= quiet.radius)
        rate = self.rate * distance.detach() ** ((order - 1) / 2)
        return torch.stack([distance, speed, rate, asked.to(x)], dim=-1)

    def excesses(self, V: Term, too_low: Term, too_slow: Term, *data: Term) -> list[tuple[Condition, Term]]:
        """By how much each inequality fails with its margin, in a measure that has no units.

        V̇ is measured against the speed at which the flow moves a point. So a fast flow does not outweigh a slow one,
        and a second equilibrium, where V̇ = 0, counts heavily.
        """
        (distance, speed, rate, asked), spec, margin = data, self.loss.problem.spec, self.margin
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
        return reduce(partial(apply, "max"), (excess for _, excess in self.excesses(*values)))

    def _inside(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        values = self.loss.evaluate(x, y := self.loss.rates(x), READS)[0]
        return x, self.excess(values, self.scales(x, y)), 1 - values.V / self.rho, None

    def _leaving(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        on, steepness, normal = self.exits.at(x)
        return on, -self.loss.value(on) / self.rho, steepness - BOUNDARY_MARGIN / 2, normal

    @torch.no_grad()
    def _all_round(self, count: int) -> Tensor:
        """Points of the region in every direction alike. Where it is narrow, the cloud has none."""
        centers, x = self.cloud.centers, self.domain.sample(count, self.generator)[None]
        for _ in range(3):  # V grows about as the square of the distance
            height = (self.loss.value(x) / self.rho).clamp_min(1)[..., None]
            x = torch.lerp(centers, x, height**-0.5)
        return torch.lerp(centers, x, 1.1 * uniform((1, count, 1), self.generator) ** 2)

"""The settings with which a region is trained. They depend on the number of states and the effort, and nothing else."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .basin import Basin, KeepBasin
from .objective import Objective
from .optimizers import Stage
from .region import LargeRegion, Smoothness
from .soap import SOAP

# The spec's loss on a few uniform points is far noisier than the region's objectives, and would drown them.
SPEC_WEIGHT = 1e-3
FEWEST_ARRIVALS = 0.02  # the part of the simulated starts that must converge for a fit to their costs to mean anything
GOOD_LOAD = 0.35  # the part of the work allowed that a proof is planned to take


@dataclass(frozen=True)
class Recipe:
    """One round of training. The fields are those of `SOAP`, `LargeRegion`, `Smoothness` and `KeepBasin`."""

    steps: int
    lr: float
    points: int
    margin: float
    softness: float
    weight: tuple[float, float]
    period: int = 48
    smoothness: float = 0.0
    pull: float = 0.0
    warm_steps: int = 0  # of `FitCost`, before the first round
    rounds: int = 1

    @staticmethod
    def proof_work(dim: int) -> float:
        """The work that one proof may take at an effort of 1."""
        return 5.0 if dim <= 2 else 10.0 if dim == 3 else 30.0

    @staticmethod
    def quadratic(dim: int) -> Recipe:
        steps, period = (100, 32) if dim <= 3 else (300, 16)
        return Recipe(steps, 0.03, 512, margin=0.1, softness=0.02, weight=(5, 200), period=period)

    @staticmethod
    def network(dim: int, effort: float) -> Recipe:
        """Margins cost volume and save boxes. Boxes are nearly free in two states, and the whole cost in six."""
        if dim <= 3:
            r = Recipe(
                1500, 0.005, 768, margin=0.003, softness=0.01, weight=(10, 100), pull=0.1, warm_steps=600, rounds=2
            )
            r = replace(r, steps=600, warm_steps=200) if dim == 1 else r
            r = replace(r, steps=2000, points=1024, margin=0.01, smoothness=1e-8, rounds=3) if dim == 3 else r
        else:
            spare = max(6 - dim, 0)  # each state less than six leaves the proof room for a rougher V
            r = Recipe(2000, 0.01, 1024, margin=0.2 / 2**spare, softness=0.02, weight=(20, 400), period=32, rounds=4)
            r = replace(r, smoothness=3e-4 / 10**spare)
        return replace(r, steps=max(50, round(r.steps * effort)), warm_steps=round(r.warm_steps * effort**0.5))

    @staticmethod
    def family(dim: int, effort: float) -> Recipe:
        """For many systems at once. The points are counted for each.

        The margin is wide even in few states: an adapted V is only near the one trained, and a speck of V̇ > 0 ends it.
        """
        r, steps = Recipe.network(dim, effort), 3000 if dim <= 2 else 4500 if dim == 3 else 6000
        rounds, margin = (1, 0.06) if dim <= 2 else (2, 0.06) if dim == 3 else (3, 0.2)
        return replace(r, steps=max(50, round(steps * effort)), points=256, rounds=rounds, margin=margin)

    @staticmethod
    def controller(effort: float) -> Recipe:
        """For a controller and its V together. With a narrower margin the region swallows other equilibria."""
        return Recipe(max(50, round(2000 * effort)), 0.02, 768, margin=0.1, softness=0.03, weight=(2, 50), period=24)

    def next(self, load: float, failed: bool = False) -> Recipe:
        """The round after this one, whose proof would take `load` times the work allowed, or has `failed` below ρ."""
        change = min((load / GOOD_LOAD) ** 0.6, 10.0) if load > GOOD_LOAD else max(load / GOOD_LOAD, 0.3)
        first, weight = self.weight[0] != self.weight[1], self.weight[1] * (2 if failed else 1)
        return replace(
            self,
            steps=max(50, self.steps // 3) if first else self.steps,
            lr=self.lr / 3 if first else self.lr,
            weight=(weight, weight),
            smoothness=max(self.smoothness, 1e-7 * (change > 1)) * change,
            margin=min(0.5, self.margin * change**0.4),
            pull=0.0,
        )

    def objectives(self, basin: Basin | None = None, counterexamples: Any = None) -> list[Objective]:
        settings = {name: getattr(self, name) for name in ("margin", "softness", "weight", "period")}
        objectives: list[Objective] = [LargeRegion(self.points, counterexamples=counterexamples, **settings)]
        objectives += [Smoothness(self.smoothness)] if self.smoothness else []
        return objectives if basin is None else [*objectives, KeepBasin(basin, self.points // 4, self.pull)]

    def optimizer(self) -> Stage:
        # The loss changes with its schedule and its pools, so the lowest that was seen means nothing.
        return SOAP(self.lr, self.steps, final_lr=self.lr / 100, keep_best=False)

    def starts_warm(self, basin: Basin) -> bool:
        return self.warm_steps > 0 and float(basin.stays.double().mean()) >= FEWEST_ARRIVALS

    def warm_optimizer(self) -> Stage:
        return SOAP(0.01, self.warm_steps, final_lr=1e-3, keep_best=False)

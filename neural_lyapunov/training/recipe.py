"""From a row of the settings to the objectives, the optimizer and the first network of each round."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from ..conditions.structures import CenteredStructure
from ..graph.evaluation import Compiled
from ..problem import Problem
from ..prover.extremes import rays
from ..sets.sampling import make_generator
from .basin import Basin, FitCost, KeepBasin
from .first_networks import centered_network, radial_network, whitened_network
from .goal import goal_of
from .objective import Objective
from .optimizers import Stage
from .region import LargeRegion
from .settings import FAMILY_POINTS, FEWEST_ARRIVALS, GOOD_LOAD, RADIAL_MARGIN, REFINING_LR, Round, settings_for
from .smoothness import Smoothness
from .soap import SOAP

Phase = tuple[list[Objective], Stage]


@dataclass(frozen=True)
class Recipe(Round):
    @staticmethod
    def of(row: Round, effort: float = 1.0) -> Recipe:
        steps, warm_steps = max(50, round(row.steps * effort)), round(row.warm_steps * effort**0.5)
        return replace(Recipe(**vars(row)), steps=steps, warm_steps=warm_steps)

    @staticmethod
    def family(dim: int, effort: float) -> Recipe:
        """For many systems at once."""
        row = settings_for(dim)
        changed = replace(row.network, steps=row.family_steps, points=FAMILY_POINTS, margin=row.family_margin)
        return Recipe.of(changed, effort).with_rough_basin()

    @staticmethod
    def for_region(problem: Problem, effort: float = 1.0) -> Recipe:
        recipe = Recipe.of(settings_for(problem.system.dim).network, effort)
        if goal_of(problem).is_radial:  # its proof spans many scales, and a margin in log V costs little volume
            recipe = replace(recipe, margin=max(recipe.margin, RADIAL_MARGIN))
        if problem.system.dt:  # the fates of its starts are exact, thin parts included, and repay a closer fit
            recipe = replace(recipe, warm_steps=2 * recipe.warm_steps)
        if problem.system.disturbances:  # the worst of them puts kinks in V̇, which a round mends better than `mend`
            recipe = replace(recipe, good_level=0.99)
        return recipe.with_rough_basin() if problem.system.ranges else recipe

    def with_rough_basin(self) -> Recipe:
        """For simulated starts that only hint at the basin: there are few, or they are for the middle of a range."""
        return replace(
            self, pull=self.pull / 10, edge_starts=0, warm_height=1.0, warm_steps=round(0.6 * self.warm_steps)
        )

    @staticmethod
    def refinement(dim: int, steps: int) -> Recipe:
        """For a V that was trained on a system much like this one."""
        return replace(Recipe.family(dim, 1.0), steps=steps, points=2 * FAMILY_POINTS, lr=REFINING_LR, period=24)

    def next(self, load: float = GOOD_LOAD, failed: bool = False) -> Recipe:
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

    def phase(self, basin: Basin | None = None, counterexamples: list[list[float]] | None = None) -> Phase:
        settings = {name: getattr(self, name) for name in ("margin", "softness", "weight", "period")}
        objectives: list[Objective] = [LargeRegion(self.points, counterexamples=counterexamples or None, **settings)]
        objectives += [Smoothness(self.smoothness)] if self.smoothness else []
        objectives += [] if basin is None else [KeepBasin(basin, self.points // 4, self.pull)]
        # The loss changes with its schedule and its pools, so the lowest that was seen means nothing.
        return objectives, SOAP(self.lr, self.steps, final_lr=self.lr / 100, keep_best=False)

    def starts_warm(self, problem: Problem, basin: Basin) -> bool:
        """A radial network starts as a Lyapunov function, and a fit to the costs would spoil its narrow parts."""
        enough = float(basin.stays.double().mean()) >= FEWEST_ARRIVALS
        return self.warm_steps > 0 and enough and not goal_of(problem).is_radial

    def warm_phase(self, basin: Basin, points: int = FitCost.points) -> Phase:
        return [FitCost(basin, points, self.warm_height)], SOAP(0.01, self.warm_steps, final_lr=1e-3, keep_best=False)


def first_network(problem: Problem, basin: Basin | None, quadratic: Callable[[], np.ndarray], seed: int) -> nn.Module:
    """A network whose inputs span the basin, or else the region of ‖quadratic()·(x − x0)‖²."""
    structure = problem.spec.structure
    sketch, domain = (goal := goal_of(problem)).sketch, problem.domain
    if isinstance(structure, CenteredStructure) and sketch and goal.is_radial:
        x = domain.sample(2048, make_generator(seed)).numpy()
        W, scale = Compiled(sketch.W), np.array(structure.scale)
        level = W.at(sketch.shape.center + sketch.shape.radius * rays(domain.dim, 64) @ sketch.shape.inverse.T).max()
        z, values = (x - problem.system.fixed_point) / scale, W.at(x)[:, 0] / level * problem.spec.rho
        return radial_network(np.diag(scale / domain.half_width), structure.network_dim, z, values, seed)
    matrix = quadratic() if basin is None else basin.whitening() / problem.domain.half_width
    if isinstance(structure, CenteredStructure):
        return centered_network(matrix * np.array(structure.scale), structure.network_dim, seed)
    return whitened_network(matrix, problem.system.fixed_point, structure.part("network_dim"), seed)


def region_plan(problem: Problem, recipe: Recipe, seed: int, device: torch.device) -> tuple[nn.Module, list[Phase]]:
    """A first network and the phases that train it for the largest region, with no proof in between."""
    basin = Basin.simulate(problem, seed=seed, device=device)
    spanned = basin if int(basin.stays.sum()) > 10 * problem.system.dim else None
    network = first_network(problem, spanned, lambda: np.diag(2 / problem.domain.half_width), seed)
    if not recipe.starts_warm(problem, basin):
        return network, [recipe.phase(basin), recipe.next().phase(basin)]
    basin = basin.with_edge(problem, recipe.edge_starts, seed)
    return network, [recipe.warm_phase(basin), recipe.phase(basin)]

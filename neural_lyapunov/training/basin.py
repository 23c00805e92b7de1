"""Objectives that use simulation: which starts converge inside the domain, and at what cost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..errors import LyapunovError, require_count, require_number
from ..graph.arrays import like
from ..graph.terms import Term, apply
from ..problem import Problem
from ..prover.targets import pace
from ..sets.sampling import make_generator
from ..systems.simulation import simulate, steps_inside
from .goal import goal_of
from .loss import Loss
from .objective import Objective, Request, hinge, pointwise, tempered_hinge

ARRIVED = 0.01  # of the domain's half-width
NEIGHBOURS = 8  # a start is near the edge if not all of these share its fate


@dataclass(frozen=True, eq=False, repr=False)
class Basin:
    """Simulated starts, of shape (systems, N, n), as offsets from each system's equilibrium too.

    `cost` is ∫‖x − x0‖² dt in half-widths of the domain, or ∞ for a start that did not arrive. `left` marks those that
    are known to fail: they left the domain, or came to rest elsewhere, or never settled.
    """

    starts: Tensor
    offsets: Tensor  # in half-widths of the domain
    cost: Tensor
    left: Tensor
    order: float = 1.0  # where the motion is of a higher order than 1, the cost has the distance to the power order + 1

    @property
    def stays(self) -> Tensor:
        return self.cost.isfinite()

    def __repr__(self) -> str:
        total, arrive, fail = self.cost.numel(), int(self.stays.sum()), int(self.left.sum())
        return f"Basin({total} starts: {arrive} arrive, {fail} fail, {total - arrive - fail} undecided)"

    @staticmethod
    def simulate(
        problem: Problem, count: int = 8192, *, seed: int = 0, device: Any = "cpu", family: Any = None
    ) -> Basin:
        """Follow uniform starts until they arrive, leave the domain, or have had 60 of the slowest time constants.

        `family` is (parameters, equilibria, decay rates) of several systems, each of which then gets `count` starts.
        """
        systems = 1 if family is None else len(family[1])
        starts = problem.domain.sample(systems * require_count("count", count), make_generator(seed, device))
        return Basin._of(problem, starts, family)

    def with_edge(self, problem: Problem, count: int, seed: int) -> Basin:
        """These starts of one system, and about `count` more near the basin's edge. A thin arm gets most of all."""
        offsets, stays, random = self.offsets[0].cpu().numpy(), self.stays[0].cpu().numpy(), np.random.default_rng(seed)
        distances, nearest = KDTree(offsets).query(offsets, NEIGHBOURS)
        if not count or not (mixed := (stays[nearest] != stays[:, None]).mean(1) * (1 + stays)).any():
            return self
        chosen = random.choice(len(offsets), count, p=mixed / mixed.sum())
        offsets = offsets[chosen] + distances[chosen, -1:] / 2 * random.normal(size=offsets[chosen].shape)
        starts = like(problem.system.fixed_point + offsets * problem.domain.half_width, self.starts)
        more = Basin._of(problem, starts[problem.domain.contains(starts)], None)
        pairs = (self.starts, more.starts), (self.offsets, more.offsets), (self.cost, more.cost), (self.left, more.left)
        starts, places, cost, left = (torch.cat(pair, 1) for pair in pairs)
        return Basin(starts, places, cost, left, self.order)

    @staticmethod
    def _of(problem: Problem, starts: Tensor, family: Any) -> Basin:
        system, domain, goal, period = problem.system, problem.domain, goal_of(problem), problem.system.period
        parameters, centers, decay = family or (system.nominal[None], system.fixed_point[None], [pace(system, domain)])
        # Near a flat equilibrium the motion slows without end, so only the number of steps limits a run.
        decay = np.array(decay) / period / (1e6 if goal.is_flat else 1)
        shape = len(centers), (count := len(starts) // len(centers))
        center, scale = like(centers.repeat(count, 0), starts), like(domain.half_width, starts)
        horizon = like(60 / np.repeat(decay, count), starts)
        cost, arrived = starts.new_zeros(len(starts)), starts.new_zeros(len(starts), dtype=torch.bool)

        def watch(index: Tensor, t: Tensor, before: Tensor, after: Tensor, dt: Tensor) -> Tensor:
            old, new = (((x - center[index]) / scale).square().sum(1) for x in (before, after))
            cost[index] += dt / period * (old ** (power := (goal.order + 1) / 2) + new**power) / 2
            inside = steps_inside(system, domain, before, after)
            near = goal.quiet.norms(after) < goal.quiet.radius if goal.quiet and goal.is_flat else False
            arrived[index] = inside & ((new < ARRIVED**2) | near)
            return arrived[index] | ~inside | (t > horizon[index])

        settings = {
            "rtol": 1e-4,
            "atol": 1e-5 * domain.half_width,
            "max_step": 0.25 / np.median(decay),
            "max_steps": 600 + (min(round(10 / min(decay) / period), 4000) if system.discrete else 0),
        }
        values = parameters.repeat(count, 0) if family else None
        run = simulate(system, starts, 60 / min(decay), parameters=values, watch=watch, **settings)
        decided = torch.as_tensor(run.status != "undecided", device=starts.device)
        labels = starts, (starts - center) / scale, cost.masked_fill(~arrived, torch.inf), decided & ~arrived
        starts, offsets, cost, left = (tensor.unflatten(0, shape) for tensor in labels)
        return Basin(starts, offsets, cost, left, goal.order)

    def whitening(self) -> np.ndarray:
        """The symmetric L with which ‖L·offset‖ ≤ 1 has the second moments of the starts that arrive."""
        offsets = self.offsets[self.stays].cpu().numpy()
        values, axes = np.linalg.eigh(offsets.T @ offsets * (offsets.shape[1] + 2) / len(offsets))
        return axes / np.sqrt(values) @ axes.T

    def _draws(
        self, loss: Loss, points: int, generator: torch.Generator, columns: Sequence[Tensor]
    ) -> Callable[[], Sequence[Tensor]]:
        """A function that gives some starts of each system that is now in training, and their part of the columns."""
        if loss.controlled:
            raise LyapunovError(
                "An objective on simulated starts needs known dynamics, so it cannot train a controller."
            )
        if self.starts.shape[-1] != loss.problem.system.dim or self.starts.device.type != generator.device.type:
            raise LyapunovError("basin must be simulated for the same problem, on the device that trains.")
        count, n = self.starts.shape[1:]
        table = torch.cat([self.starts, torch.stack([c.to(self.starts) for c in columns], -1)], -1).flatten(0, 1)

        def draw() -> Sequence[Tensor]:
            chosen = torch.randint(count, (points,), generator=generator, device=generator.device)
            rows = chosen.add(loss.members[:, None], alpha=count)
            return table.index_select(0, rows.view(-1)).view(*rows.shape, -1).split([n, len(columns)], -1)

        return draw


@dataclass(frozen=True)
class FitCost(Objective):
    """Fits V to the simulated cost, and holds it above ρ where a start fails.

    That cost is a Lyapunov function on the whole basin, as in Zubov's method, so this is a start from which no arm of
    the basin is hidden. It is scaled so that 97% of the starts that arrive lie below `height` times ρ.
    """

    reads = ("V", "dVdt")
    basin: Basin
    points: int = 1024
    height: float = 1.0

    def __post_init__(self) -> None:
        require_number("height", self.height, above=0)
        require_count("points", self.points)
        if not self.basin.stays.any():
            raise LyapunovError("No simulated start converges, so there is no cost to fit. Use a smaller domain.")

    def start(self, loss: Loss, generator: torch.Generator) -> Callable[[float], Request]:
        basin, rho = self.basin, loss.problem.spec.rho
        stays = basin.stays
        unit = (
            basin.cost.masked_fill(~stays, torch.nan).nanquantile(0.97, dim=1, keepdim=True).nan_to_num(1) / self.height
        )
        target = (basin.cost / unit).clamp_max(1.3)
        speed = (basin.offsets.square().sum(-1) + 1e-4) ** ((basin.order + 1) / 2) / unit  # −V̇, ideally
        draw = basin._draws(loss, self.points, generator, [target, speed, stays, basin.left])

        def misfit(V: Term, dVdt: Term, target: Term, speed: Term, stays: Term, left: Term, done: Term) -> Term:
            gap, slow = target - V / rho, tempered_hinge(dVdt / (rho * speed) + 0.1) * apply("step", 1 - target)
            return (stays * gap + left * hinge(gap)) ** 2 + 0.02 * done * slow

        charge = pointwise(misfit, self.reads, 4, 1)

        def request(done: float) -> Request:
            x, table = draw()
            return Request(x, loss.rates(x), lambda values: charge(values, table, done).mean())

        return request


@dataclass(frozen=True)
class KeepBasin(Objective):
    """Holds V above ρ at the starts that fail, so that the region swallows no other attractor.

    `pull` draws V below ρ at the starts that arrive. It fades out as training goes on, since not all can be proved.
    """

    reads = ("V",)
    basin: Basin
    points: int = 256
    pull: float = 0.1

    def __post_init__(self) -> None:
        require_count("points", self.points)
        require_number("pull", self.pull, least=0)

    def start(self, loss: Loss, generator: torch.Generator) -> Callable[[float], Request]:
        basin, rho = self.basin, loss.problem.spec.rho
        share = basin.stays.double().mean().clamp_min(0.05)
        draw = basin._draws(loss, self.points, generator, [basin.stays / share, basin.left / share])

        def misplaced(V: Term, stays: Term, left: Term, pull: Term) -> Term:
            return left * hinge(1.05 - V / rho) + pull * stays * tempered_hinge(V / rho - 0.9)

        charge = pointwise(misplaced, self.reads, 2, 1)

        def request(done: float) -> Request:
            (x, table), pull = draw(), self.pull * max(0.0, 1 - done / 0.8)
            return Request(x, torch.zeros_like(x), lambda values: charge(values, table, pull).mean())  # V̇ is not used

        return request

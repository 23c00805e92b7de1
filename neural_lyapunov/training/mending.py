"""Removing the last faults of a trained V, by the least change of its weights.

Gradient steps leave a few small spots at which an inequality fails, and the lowest of them ends the region. More such
steps move everything, and may give up a thin part of the region to be rid of a spot. Here the inequalities at the worst
points are linearised in the weights, and a quadratic programme finds the shortest step that meets them all.
"""

import math

import scipy.optimize
import torch
from torch import Tensor, nn

from ..clock import tick
from ..problem import Problem
from ..sets.sampling import make_generator
from . import settings as tuned
from .faults import READS, Faults
from .live import joined, trainable, unflattened
from .loop import with_gradients
from .loss import Loss, Values
from .settings import BOUNDARY_MARGIN, Round


@with_gradients
def mend(problem: Problem, network: nn.Module, row: Round, seed: int, counterexamples: list[list[float]]) -> None:
    """It changes the network in place, if that raises the level below which no fault is found."""
    loss, parameters = Loss(problem, network), trainable(network)
    if not loss.is_compiled:
        return  # a gradient for each point would take too long
    loss.flat = best = joined(parameters).detach()
    margin = min(
        row.margin, max(row.margin / 4, tuned.MENDING_MARGIN)
    )  # a wide one is an aim, and is never met in full
    mender = _Mender(Faults(loss, make_generator(seed, best.device), row.points, margin, counterexamples or None))
    highest, clean = -math.inf, 0
    for _ in range(tuned.MENDING_ROUNDS):
        tick()
        level, worst = mender.examine()
        if level >= highest - 0.01:  # the pools find more as they go on, so a later level is the surer one
            best, highest = loss.flat, level
        if (clean := clean + 1 if level >= 1 else 0) == 2 or worst > tuned.BEYOND_MENDING:
            break
        for _ in range(tuned.MENDING_STEPS):
            mender.step()
    with torch.no_grad():
        for parameter, value in zip(parameters, unflattened(best, parameters), strict=True):
            parameter.copy_(value)


class _Mender:
    """Its points each have an inequality g ≤ 0: that of the region, or for those that `leave`, that V is above ρ."""

    def __init__(self, faults: Faults) -> None:
        self.faults, self.loss = faults, faults.loss
        self.x = self.y = faults.cloud.points[:, :0]
        self.leave = torch.zeros(0, dtype=torch.bool, device=self.x.device)
        self.active = torch.zeros(0, dtype=torch.long, device=self.x.device)

    def _gaps(self, values: Values, scales: Tensor, leave: Tensor) -> Tensor:
        return torch.where(leave, 1 + BOUNDARY_MARGIN - values.V / self.faults.rho, self.faults.excess(values, scales))

    def _all_gaps(self) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            values = self.loss.evaluate(self.x, self.y, READS)[0]
        heights, gaps = values.V[0] / self.faults.rho, self._gaps(values, self.scales, self.leave)[0]
        asked = self.leave | (
            (heights < 1 + BOUNDARY_MARGIN) & (self.scales[0, :, 3] > 0) & (heights > tuned.LOWEST_MENDED)
        )
        return heights, gaps.masked_fill(~asked, -torch.inf).nan_to_num(-torch.inf)

    @torch.no_grad()
    def _weakest_directions(self) -> Tensor:
        """Points near the fixed point, along the axes of the quadratic form that V̇ is there.

        Under light damping V̇ may be positive in a cone so thin, and by so little, that no pool would find it.
        """
        cloud, n = self.faults.cloud, self.faults.domain.dim
        offsets = 0.02 * (cloud.points - cloud.centers)[:, : 2 * n * n + 64]
        x = cloud.centers + (offsets := torch.cat([offsets, -offsets], dim=1))
        rates = self.loss.evaluate(x, self.loss.rates(x), READS)[0].too_slow[0].nan_to_num(0, 0, 0)
        u, sizes, frame = torch.linalg.svd(offsets[0], full_matrices=False)
        form = (torch.linalg.pinv((u[:, :, None] * u[:, None]).flatten(1), rtol=1e-9) @ rates).view(n, n)
        axes = torch.linalg.eigh(form)[1].T * sizes @ frame * math.sqrt((n + 2) / len(u))
        x = torch.cat([cloud.centers + size * axes for size in (0.5, -0.5, 1.5, -1.5, 4, -4)], dim=1)
        return x[:, self.faults.domain.contains(x[0])]

    def examine(self) -> tuple[float, float]:
        """Renew the points. It gives the least V/ρ at which one of them fails, and the most by which one does."""
        faults, loss, kept = self.faults, self.loss, self.active
        cloud = faults.renew(0.03)[0]
        outer = faults.leaving.points
        groups = [cloud, self._weakest_directions(), faults.rising.points, outer]
        leaves = faults.exits.at(outer)[1][0] > 0
        self.y = torch.cat([self.y[:, kept], *map(loss.rates, groups)], dim=1)
        self.x = torch.cat([self.x[:, kept], *groups], dim=1)
        self.leave = torch.cat([self.leave[kept], leaves.new_zeros(self.x.shape[1] - len(kept) - len(leaves)), leaves])
        self.scales, self.active = faults.scales(self.x, self.y), torch.arange(len(kept), device=kept.device)
        heights, gaps = self._all_gaps()
        return float(torch.cat([heights[gaps > tuned.MENDING_SLACK], heights.new_ones(1)]).min()), float(gaps.max())

    def step(self) -> None:
        flat, gaps = self.loss.flat, self._all_gaps()[1]
        assert flat is not None
        if not gaps.max() > -tuned.MENDING_SPARE / 2:
            return
        ranks = gaps.index_fill(0, self.active, torch.inf).masked_fill(gaps == -torch.inf, -torch.inf)
        chosen = ranks.topk(min(tuned.MENDING_POINTS, len(ranks))).indices
        x, y, scales = (each[0, chosen, None] for each in (self.x, self.y, self.scales))
        weights = flat.expand(len(chosen), -1).clone().requires_grad_()
        own = self._gaps(self.loss.apart(x, y, weights, READS), scales, self.leave[chosen, None])
        slopes = torch.autograd.grad(own.sum(), weights)[0].nan_to_num(0, 0, 0)
        slopes, wanted = slopes.double(), gaps[chosen].clamp_min(-1e3) + tuned.MENDING_SPARE
        # The dual programme. The ridge lets an inequality go unmet where meeting it would take a long step.
        gram = slopes @ slopes.T + tuned.MENDING_RIDGE * torch.eye(len(chosen), device=flat.device)
        factor = torch.linalg.cholesky(gram)
        right = torch.linalg.solve_triangular(factor, wanted[:, None], upper=False)[:, 0]
        prices = torch.as_tensor(scipy.optimize.nnls(factor.T.cpu().numpy(), right.cpu().numpy())[0]).to(slopes)
        change = (prices @ slopes).to(flat)
        self.active = chosen[prices.argsort(descending=True)[: min(int((prices > 0).sum()), len(chosen) // 2)]]
        self.loss.flat = flat - change * (tuned.MENDING_STRIDE / change.norm().clamp_min(tuned.MENDING_STRIDE))

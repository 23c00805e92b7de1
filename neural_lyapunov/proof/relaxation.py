"""A lower bound on an objective over the part of a box where some constraints hold.

For any multipliers μ ≥ 0 and any affine forms ℓ, wherever every constraint h is at least 0,

    objective  ≥  objective − Σ μ·h − Σ ℓ².

`lower_bound` encloses the right side, and that is all that has to be right. The rest of this file only looks for good μ
and ℓ: the S-procedure's multipliers, and squares that take up the convex part of the quadratic term.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .taylor import TINY, Taylor, basis, full_length, monomials, where


class Relaxation(NamedTuple):
    bound: Tensor  # (boxes,); NaN where nothing is known
    multipliers: Tensor  # (constraints, boxes)
    point: Tensor  # (axes, boxes): where in [−1, 1]ⁿ the bound is nearly attained
    scores: Tensor  # (axes, boxes): how much splitting each axis may help


def lower_bound(objective: Taylor, constraints: Taylor, guess: Tensor) -> Relaxation:
    """`guess` holds multipliers that served a larger box, or zeros."""
    n = objective.axes
    nothing = Taylor.constant(guess.new_zeros(1, 1), n)
    useful = constraints.bounds[0] < 0  # a constraint that is undefined, or holds in the whole box, is left out
    if not useful.all():
        constraints = where(useful, constraints, nothing)
    multipliers, point = _multipliers(objective, constraints, guess, useful)
    total = guess.new_ones(1, len(guess))
    lagrangian = objective - constraints.scaled(multipliers.clamp_min(0)).mapped(total)
    forms = _squares(lagrangian.padded(full_length(n))[:, 0], point)
    slack = forms.new_zeros(2 + n, *forms.shape[1:])
    slack[1] = forms.abs().sum(0)
    squares = Taylor(forms, slack)
    remaining = lagrangian - (squares * squares).mapped(guess.new_ones(1, n))
    bound = torch.fmax(remaining.bounds[0], lagrangian.bounds[0])[0]
    # A constraint that its error alone keeps from excluding the box gets no multiplier, so it is blamed apart.
    unpriced = 0.03 * objective.radius * (constraints.scores / (constraints.radius + TINY)).sum(1)
    scores = _scores(lagrangian, objective, constraints.scaled(multipliers)) + unpriced
    # Multipliers that did badly were misled by a local minimum, and would mislead the halves of the box too.
    kept = multipliers * (bound > objective.bounds[0][0] - objective.radius[0])
    return Relaxation(bound, kept, point, scores)


def _scores(lagrangian: Taylor, objective: Taylor, priced: Taylor) -> Tensor:
    """Mostly the error. Curvature counts a little, since the bound is not exact for a quadratic either."""
    curvature = lagrangian.spread.quadratic_by_axis
    variation = objective.spread.linear_by_axis + (priced.spread.linear_by_axis + 0 * priced.scores).sum(
        1, keepdim=True
    )
    return (lagrangian.scores + 0.05 * curvature + 0.01 * variation)[:, 0]


def _quadratic(terms: Tensor, n: int) -> tuple[Tensor, Tensor, Tensor]:
    """The polynomial as g·t + Σ dᵢ·tᵢ² + ½·tᵀCt + a constant, with C symmetric and zero on its diagonal."""
    first, second, _ = basis(n, terms.device)
    cross = terms.new_zeros(n, n, terms.shape[-1])
    cross[first, second] = cross[second, first] = terms[2 * n + 1 :]
    return terms[1 : n + 1], 2 * terms[n + 1 : 2 * n + 1], cross


def _descend(terms: Tensor, point: Tensor, sweeps: int) -> None:
    """Move the point towards a minimum of the polynomial over the box, one coordinate at a time."""
    slope, diagonal, cross = _quadratic(terms, len(point))
    factor = -0.5 / diagonal.clamp_min(1e-12)
    rows = list(zip(point, slope * factor, cross * factor[:, None], strict=True))
    for _ in range(sweeps):
        for coordinate, start, coupling in rows:
            torch.clamp((coupling * point).sum(0).add_(start), -1, 1, out=coordinate)


def _multipliers(objective: Taylor, constraints: Taylor, guess: Tensor, useful: Tensor) -> tuple[Tensor, Tensor]:
    """Raise the multiplier of each constraint that the minimiser breaks and lower the others, in shrinking steps."""
    n, length = objective.axes, full_length(objective.axes)
    own_scale, scales = objective.radius + 1e-3 * objective.center.abs() + 1e-100, constraints.radius + 1e-100
    own = objective.padded(length) / own_scale
    own[0] = 0
    others = constraints.padded(length).clone()
    others[0] += constraints.error
    own, others = own[:, 0].float().expand(-1, guess.shape[1]), (others / scales).float()
    units = own_scale / scales
    weights = torch.where(guess > 0, guess / units, 0.5).float().clamp(1e-2, 5) * useful
    step, previous, point = torch.full_like(weights, 0.5), torch.zeros_like(weights), own.new_zeros(n, guess.shape[1])
    best = torch.cat([own.new_full((1, guess.shape[1]), -torch.inf), weights, point])
    for _ in range(12):
        terms = own - (others * weights).sum(1)
        _descend(terms, point, 2)
        value = (terms * (powers := monomials(point))).sum(0, keepdim=True)
        best = torch.where(value > best[:1], torch.cat([value, weights, point]), best)
        direction = (others * powers[:, None]).sum(0).sign_().neg_()
        agreement = direction * previous
        step = (step * (1 + agreement / 2)).clamp_max_(3)
        previous = direction * (agreement >= 0)
        weights = (weights * (step * direction).exp_()).clamp_max_(1e12)
    weights, point = best[1:].split([len(weights), n])
    return (weights.double() * units).nan_to_num(0, 0, 0), point.double().nan_to_num(0)


def _squares(terms: Tensor, point: Tensor) -> Tensor:
    """Affine forms, (1 + n, n, boxes), whose squares leave of the polynomial only a constant and some −D·tᵢ²."""
    n = len(point)
    scale = terms[1:].abs().sum(0) + 1e-100
    terms = (terms / scale).nan_to_num(0, 0, 0)
    _descend(terms, point, 3)
    slope, diagonal, cross = _quadratic(terms, n)
    gradient = slope + 2 * diagonal * point + (cross * point).sum(1)
    # The multipliers of tᵢ² ≤ 1 at the minimiser. If they make the polynomial convex, the bound is exact.
    matrix = (cross / 2).permute(2, 0, 1).contiguous()
    matrix.diagonal(0, 1, 2).copy_((diagonal + (-gradient * point).clamp_min(0) / 2 + 1e-6).T)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if len(again := failed.nonzero()[:, 0]):
        shift = -torch.linalg.eigvalsh(matrix[again])[:, :1].clamp_max(0) * 2 + 1e-6
        factor[again] = torch.linalg.cholesky_ex(matrix[again] + torch.diag_embed(shift.expand(-1, n)))[0]
    offset = torch.linalg.solve_triangular(factor, (slope.T / 2)[..., None], upper=False)
    return (torch.cat([offset.mT, factor], dim=1).permute(1, 2, 0) * scale.sqrt()).contiguous()

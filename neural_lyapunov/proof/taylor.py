"""Second-order Taylor models: enclosures of a function over a batch of boxes, with rounding bounded.

Over a box, rescaled to t in [−1, 1]ⁿ, a model says that the function is defined and within `error` of a polynomial in

    1,    tᵢ,    2·tᵢ² − 1,    tᵢ·tⱼ (i < j).

Each of these but the first ranges over [−1, 1], so the sum of the coefficients' magnitudes bounds the polynomial's
variation. A model whose error is not finite says nothing, not even that the function is defined, and every operation
passes that on.

All arithmetic is IEEE float64, rounded to nearest, in any order of summation. A result that is a sum of k products is
then wrong by at most k·2⁻⁵³ times the sum of their magnitudes, to first order, and by `TINY` for underflow. Each
operation adds over twice that to its error, which also covers the rounding of the error's own computation.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..clock import tick
from ..graph.rounding import rounding

TINY = 1e-290
LARGEST_PRODUCT = 2**30  # multiplications in one call


class Basis(NamedTuple):
    first: Tensor  # i and j of each product tᵢ·tⱼ
    second: Tensor
    degrees: Tensor  # (n, quadratic terms): the power of each axis in each term


@cache
def basis(n: int, device: torch.device) -> Basis:
    with torch.inference_mode(False):
        first, second = torch.triu_indices(n, n, 1, device=device)
        axes = torch.eye(n, dtype=torch.float64, device=device)
        return Basis(first, second, torch.cat([2 * axes, axes[:, first] + axes[:, second]], dim=1))


def monomials(t: Tensor) -> Tensor:
    first, second, _ = basis(len(t), t.device)
    return torch.cat([torch.ones_like(t[:1]), t, 2 * t * t - 1, t[first] * t[second]])


def full_length(n: int) -> int:
    return (n + 1) * (n + 2) // 2


@cache
def positions_among(n: int, more: int, device: torch.device) -> Tensor:
    """Where each term of a model in n axes stands in one that has more axes after those."""
    with torch.inference_mode(False):
        own, pairs = torch.arange(n, device=device), (basis(more, device).second < n).nonzero()[:, 0]
        return torch.cat([own.new_zeros(1), 1 + own, 1 + more + own, 1 + 2 * more + pairs])


class Spread(NamedTuple):
    """The summed magnitudes of a model's linear and quadratic coefficients, in all and for each axis."""

    linear: Tensor
    quadratic: Tensor
    linear_by_axis: Tensor
    quadratic_by_axis: Tensor


class Taylor:
    """A column of models. Tensors have the shape (rows, width, boxes), where the last two may be 1 to broadcast.

    `terms` holds the coefficients: 1 row for a constant, 1 + n for an affine function, or all. `slack` holds the error;
    then an upper bound on the function's magnitude, by which rounding is charged; then, for each axis, how much of the
    error is owed to it. The last only steer the splitting of boxes. `sign` is 1 if the function's form keeps it at
    0 or more, like a sum of squares; −1 if at 0 or less; and else 0.
    """

    def __init__(self, terms: Tensor, slack: Tensor, sign: int = 0) -> None:
        self.terms, self.slack, self.sign = terms, slack, sign

    @staticmethod
    def constant(value: Tensor, n: int, error: Tensor | float = 0.0) -> Taylor:
        """Numbers of shape (width, boxes), in a space of n axes."""
        slack = value.new_zeros(2 + n, *value.shape)
        slack[0] = error
        slack[1] = value.abs() + error
        return Taylor(value[None], slack)

    @staticmethod
    def box(center: Tensor, radius: Tensor) -> Taylor:
        """The coordinates themselves, over boxes given by tensors of shape (n, boxes)."""
        n = len(center)
        terms = center.new_zeros(1 + n, *center.shape)
        terms[0] = center
        terms[1:].diagonal().copy_(radius.T)
        slack = center.new_zeros(2 + n, *center.shape)
        slack[1] = center.abs() + radius
        return Taylor(terms, slack)

    @property
    def axes(self) -> int:
        return len(self.slack) - 2

    @property
    def center(self) -> Tensor:
        return self.terms[0]

    @property
    def error(self) -> Tensor:
        return self.slack[0]

    @property
    def scores(self) -> Tensor:
        return self.slack[2:]

    @cached_property
    def spread(self) -> Spread:
        n, zero = self.axes, self.terms.new_zeros(())
        if len(self.terms) == 1:
            return Spread(zero, zero, zero, zero)
        sizes = self.terms[1:].abs()
        if len(sizes) == n:
            return Spread(sizes.sum(0), zero, sizes, zero)
        by_axis = (basis(n, sizes.device).degrees @ sizes[n:].flatten(1)).view(n, *sizes.shape[1:])
        return Spread(sizes[:n].sum(0), by_axis.sum(0).mul_(0.5), sizes[:n], by_axis)

    @cached_property
    def radius(self) -> Tensor:
        """How far the function can be from `center`, with room for one more rounding of their sum."""
        radius = self.spread.linear + self.spread.quadratic + self.error
        return radius.add_(radius + self.center.abs(), alpha=rounding(len(self.terms)))

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """Lower and upper bounds. Both are NaN where the model says nothing."""
        low, high = self.center - self.radius, self.center + self.radius
        poison = (high - low) * 0
        return (low.clamp_min(0) if self.sign > 0 else low) + poison, (
            high.clamp_max(0) if self.sign < 0 else high
        ) + poison

    @property
    def share(self) -> Tensor:
        """What part of the radius each axis causes."""
        return (self.spread.linear_by_axis + self.spread.quadratic_by_axis + self.scores) / (self.radius + TINY)

    def padded(self, length: int) -> Tensor:
        if len(self.terms) == length:
            return self.terms
        return torch.cat([self.terms, self.terms.new_zeros(length - len(self.terms), *self.terms.shape[1:])])

    def at(self, t: Tensor) -> Tensor:
        """The polynomial at one point of each box, in plain floats."""
        return (self.terms * monomials(t)[: len(self.terms), None]).sum(0)

    def __getitem__(self, rows: slice | list[int]) -> Taylor:
        return Taylor(self.terms[:, rows], self.slack[:, rows], self.sign)

    def boxes(self, index: Tensor) -> Taylor:
        """The models of some of the boxes."""
        terms, slack = (x if x.shape[2] == 1 else x.index_select(2, index) for x in (self.terms, self.slack))
        return Taylor(terms, slack, self.sign)

    def __neg__(self) -> Taylor:
        return Taylor(-self.terms, self.slack, -self.sign)

    def __add__(self, other: Taylor) -> Taylor:
        long, short = (self, other) if len(self.terms) >= len(other.terms) else (other, self)
        slack = self.slack + other.slack
        if len(long.terms) == len(short.terms):
            terms = long.terms + short.terms
        else:
            terms = long.terms.expand(-1, *slack.shape[1:]).clone()
            terms[: len(short.terms)] += short.terms
        return rounded(terms, slack, 1, common_sign(self, other))

    def __sub__(self, other: Taylor) -> Taylor:
        return self + -other

    def scaled(self, factor: Tensor) -> Taylor:
        """The product with exact numbers."""
        return rounded(self.terms * factor, self.slack * factor.abs(), 1)

    def shifted(self, offset: Tensor, error: Tensor, scores: Tensor) -> Taylor:
        """The sum with something that is within `error` of `offset`. The scores are the shares of that error."""
        other = Taylor.constant(offset, self.axes, error)
        other.slack[2:] = scores * error
        return self + other

    def mapped(self, weight: Tensor, weight_sign: int = 0) -> Taylor:
        """The product of a matrix and the column. The matrix may be wrong by a few units in its last place."""
        terms, slack = _products(weight, self.terms), _products(weight.abs(), self.slack)
        # A product of matrices may skip zeros, so what is undefined is passed on separately.
        slack[0] += (self.slack[1] + self.error).sum(0) * 0
        return rounded(terms, slack, weight.shape[1], self.sign * weight_sign)

    def __mul__(self, other: Taylor) -> Taylor:
        a, b = (self, other) if len(self.terms) >= len(other.terms) else (other, self)
        sign = 1 if a is b else a.sign * b.sign
        if len(b.terms) == 1:
            slack = a.slack * b.slack[1]
            slack[0].addcmul_(a.slack[1], b.error)
            slack[2:].addcmul_(b.scores, a.slack[1])
            return rounded(a.terms * b.center, slack, 2, sign)
        n, p, q = a.axes, a.spread, b.spread
        shape = torch.broadcast_shapes(a.center.shape, b.center.shape)
        terms = a.padded(full_length(n)) * b.center
        terms[1 : len(b.terms)].addcmul_(b.terms[1:], a.center)
        add_product(terms, a.terms[1 : n + 1], b.terms[1 : n + 1])
        a_varies, b_varies = p.linear + p.quadratic, q.linear + q.quadratic
        a_size, b_size = a_varies + a.center.abs(), b_varies + b.center.abs() + b.error
        slack = (a.slack * b_size).addcmul_(b.slack, a_size).expand(-1, *shape)
        slack[0].addcmul_(p.linear, q.quadratic).addcmul_(p.quadratic, b_varies)  # the terms of degree 3 and 4
        torch.mul(a_size + a.error, b_size, out=slack[1])
        for one, two, varies, factor in ((p, q, a_varies, b), (q, p, b_varies, a)):
            if len(factor.terms) > n + 1:
                slack[2:].addcmul_(one.linear_by_axis, two.quadratic).addcmul_(two.quadratic_by_axis, varies)
        return rounded(terms, slack, len(terms), sign)


def _products(weight: Tensor, rows: Tensor) -> Tensor:
    """The matrix times each row. The product with a wide layer is made in parts, so that a deadline can end it."""
    step = max(1, LARGEST_PRODUCT // max(1, weight.numel() * rows.shape[2]))
    if step >= len(rows):
        return torch.bmm(weight.expand(len(rows), -1, -1), rows)
    result = rows.new_empty(len(rows), len(weight), rows.shape[2])
    for part, out in zip(rows.split(step), result.split(step), strict=True):
        torch.bmm(weight.expand(len(part), -1, -1), part, out=out)
        tick(0.05)
    return result


def common_sign(first: Taylor, *others: Taylor) -> int:
    return first.sign if all(other.sign == first.sign for other in others) else 0


def add_product(terms: Tensor, a: Tensor, b: Tensor) -> None:
    """Add (Σ aᵢ·tᵢ)·(Σ bᵢ·tᵢ) to full-length coefficients, in place."""
    n = len(a)
    squares = a * b
    terms[0].add_(squares.sum(0), alpha=0.5)
    terms[n + 1 : 2 * n + 1].add_(squares, alpha=0.5)
    start = 2 * n + 1
    for i in range(n - 1):
        terms[start : start + n - 1 - i].addcmul_(a[i], b[i + 1 :]).addcmul_(b[i], a[i + 1 :])
        start += n - 1 - i


def rounded(terms: Tensor, slack: Tensor, count: int, sign: int = 0) -> Taylor:
    """A model from freshly computed tensors, charged for the rounding of sums of `count` terms."""
    tick(4e-5 + 2e-9 * terms.numel())  # every operation ends here
    error, size = slack[0], slack[1]
    charge = size.mul(rounding(count)).add_(TINY)
    error += charge
    size += charge
    return Taylor(terms, slack, sign)


def stack(parts: Sequence[Taylor]) -> Taylor:
    """One column from several."""
    length, count = max(len(p.terms) for p in parts), max(p.slack.shape[2] for p in parts)
    terms = torch.cat([p.padded(length).expand(-1, -1, count) for p in parts], dim=1)
    slack = torch.cat([p.slack.expand(-1, -1, count) for p in parts], dim=1)
    return Taylor(terms, slack, common_sign(*parts))


def where(mask: Tensor, a: Taylor, b: Taylor) -> Taylor:
    """a in some boxes, and b in the others."""
    length = max(len(a.terms), len(b.terms))
    terms, slack = torch.where(mask, a.padded(length), b.padded(length)), torch.where(mask, a.slack, b.slack)
    return Taylor(terms, slack, common_sign(a, b))


def defined_where(mask: Tensor, a: Taylor) -> Taylor:
    """a in some boxes, and nothing in the others."""
    slack = a.slack.masked_fill(~mask, torch.nan)
    return Taylor(a.terms.expand(-1, *slack.shape[1:]), slack, a.sign)

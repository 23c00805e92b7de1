"""Deciding which points are in a region, so that rounding never admits one that is not.

V is evaluated in plain floats, whose error has a proved bound on each cell of a grid over the domain. Only a point that
is within that bound of the level is enclosed by itself.
"""

import math
from functools import cached_property

import numpy as np
import torch

from ..graph.derivative import differentiate
from ..graph.evaluation import Compiled
from ..graph.rounding import rounding
from ..graph.terms import Machine, Node, Program, Term, apply, linear, provided_defined, rebuild, variable
from ..sets.domains import Domain
from ..theorems.attraction import negated
from ..theorems.claim import Union
from .continuity import provable
from .enclosure import enclosure
from .functions import ACCURACY
from .taylor import TINY, Taylor

CELLS = 1024  # at the most
EXACT = ("constant", "rows", "concat", "neg", "abs", "relu", "max", "min", "piecewise", "guard_if", "guard_else")


def _rounding_error(V: Program, dim: int) -> Program:
    """By how much V in floats differs from V, as a program of the state and of two intervals [−1, 1].

    The float result is that of V with a small error added to the state and to each step. Scale all of those errors from
    0 up to their true sizes: V changes by no more than its greatest rate of change on the way. An interval stands for
    any of its values at each place where it is used, so one serves for all the errors, and another for their rates.
    """
    x, noise, rate = variable(0, dim), variable(1), variable(2)

    def step(node: Node, *args: Term) -> Term:
        term = rebuild(node, *args)
        if node.op == "linear":
            size = linear(np.abs(node.data), apply("abs", args[0]))
            return term + noise * (rounding(args[0].width) * size + TINY)
        return term if node.op in EXACT else term + noise * (ACCURACY * apply("abs", term) + TINY)

    shaken = Program(V.fold(step, [x + noise * (rounding(0) * apply("abs", x) + TINY)]))
    (value,), (change,) = differentiate(shaken, [x, noise], [None, rate])
    return Program([provided_defined(change, value)])


class Membership:
    def __init__(self, whole: Union) -> None:
        self.whole, base, dim = whole, whole.domain.base, whole.domain.dim
        self._sublevels = [Sublevel(V, level, base) for V, level in whole.sublevels]
        self._cuts = [Sublevel(negated(cut, dim), -TINY, base) for cut in whole.domain.cuts]

    def __reduce__(self) -> tuple[type, tuple[Union]]:
        return Membership, (self.whole,)

    def contains(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Whether each point, held between float64 arrays of shape (..., n), is in the set despite rounding."""
        ellipsoid, base = self.whole.ellipsoid, self.whole.domain.base
        inside = np.zeros(low.shape[:-1], bool)[()] if ellipsoid is None else ellipsoid.holds(low, high)
        if self._is_whole and (not self._sublevels or np.count_nonzero(inside) == inside.size):
            return inside
        allowed = base.contains(low)
        if high is not low:
            allowed &= base.contains(np.where(low < base.center, low, high)) & base.contains(high)
        for cut in self._cuts:
            allowed = cut.contains(low, high, allowed)
        inside = inside & allowed
        for sublevel in self._sublevels:
            inside = inside | sublevel.contains(low, high, allowed & ~inside)
        return inside

    @cached_property
    def _is_whole(self) -> bool:
        return self.whole.whole_ellipsoid is not None


class Sublevel:
    """The points of a box or a ball at which V ≤ level."""

    def __init__(self, V: Program, level: float, domain: Domain) -> None:
        self.V, self.level, self.domain = V, level, domain
        self.values, self.cuts = Compiled(V), int(CELLS ** (1 / domain.dim) + 1e-9)  # of each axis

    def _upper_bounds(self, enclose: Machine[Taylor], x: np.ndarray, radius: np.ndarray, *others: Taylor) -> np.ndarray:
        """Of a scalar, over the boxes x ± radius, both of shape (boxes, n). It is ∞ where there is none."""
        batch, bounds = max(16, 2**18 // max(node.width for node in self.V.nodes)), []
        for middle, spread in zip(*(torch.tensor(each.T).split(batch, 1) for each in (x, radius)), strict=True):
            bounds.append(enclose(Taylor.constant(middle, 1, spread), *others)[0].bounds[1][0].expand(middle.shape[1]))
        return torch.cat(bounds).nan_to_num(math.inf, math.inf).numpy()

    @cached_property
    def _safe_levels(self) -> np.ndarray:
        """For each cell, a value under which V in floats proves V ≤ level."""
        domain, shape = self.domain, (self.cuts,) * self.domain.dim
        half = domain.half_width / self.cuts
        places = np.arange(math.prod(shape))[:, None] // self._strides % self.cuts
        # The cells overlap, so that rounding cannot file a point under one that does not hold it.
        radius = half + rounding(0) * (np.abs(domain.lower) + np.abs(domain.upper))
        unit = Taylor.constant(torch.zeros(1, 1, dtype=torch.float64), 1, 1.0)
        enclose, centres = enclosure(_rounding_error(self.V, domain.dim), 1), domain.lower + (2 * places + 1) * half
        errors = self._upper_bounds(enclose, centres, np.broadcast_to(radius, centres.shape), unit, unit)
        return np.nextafter(self.level - errors, -np.inf)

    @cached_property
    def _strides(self) -> np.ndarray:
        return self.cuts ** np.arange(self.domain.dim)

    @cached_property
    def _safe_level(self) -> float:
        return float(self._safe_levels.min())

    @cached_property
    def _enclose(self) -> Machine[Taylor]:
        return enclosure(provable("V", self.V), 1)

    def contains(self, low: np.ndarray, high: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """Whether each point between two neighbouring floats has V ≤ level. `asked` marks points of the domain."""
        values = self.values.at(low)[..., 0][()]
        inside = asked & (values <= self.level)
        if not np.count_nonzero(inside) or not np.count_nonzero(unsure := inside & (values >= self._safe_level)):
            return inside
        low, high, domain = low[unsure], high[unsure], self.domain
        cells = ((low - domain.lower) / (2 * domain.half_width) * self.cuts).astype(int).clip(0, self.cuts - 1)
        sure = values[unsure] < self._safe_levels[cells @ self._strides]
        if (close := ~sure).any():
            sure[close] = self._upper_bounds(self._enclose, low[close], (high - low)[close]) <= self.level
        inside = np.array(inside)
        inside[unsure] = sure
        return inside[()]

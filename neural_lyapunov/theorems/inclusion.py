"""That a set of states lies in a region which is already proved."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from ..graph.terms import Program, apply, as_term, variable
from ..sets.cuts import CutDomain
from ..sets.domains import Ball, Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.change import Dynamics
from .attraction import Setting
from .claim import Claim
from .obligations import Floor


@dataclass(frozen=True)
class Inside(Floor):
    @property
    def statement(self) -> str:
        return "the set lies in the region"


def _corners(base: Domain) -> tuple[list[Fraction], list[Fraction]]:
    """Of the least box around a box or a ball, exactly."""
    low, high, reach = (
        (base.center, base.center, base.radius) if isinstance(base, Ball) else (base.lower, base.upper, 0)
    )
    return [Fraction(a) - Fraction(reach) for a in low], [Fraction(b) + Fraction(reach) for b in high]


def _open_walls(domain: Domain, given: Domain | Ellipsoid) -> list[Program]:
    """The walls that the set is not known to keep within. It may touch the others, which no enclosure could decide."""
    base, walls = domain.base, list(domain.walls)
    if isinstance(given, Ellipsoid):
        return walls
    if isinstance(base, Ball):
        own = given.base
        known = [isinstance(own, Ball) and np.array_equal(own.center, base.center) and own.radius <= base.radius]
    else:
        low, high = _corners(given.base)
        known = [a >= b for a, b in zip([*low, *base.upper.tolist()], [*base.lower.tolist(), *high], strict=True)]
    cut = isinstance(domain, CutDomain) and isinstance(given, CutDomain) and given.is_cut_from(domain)
    return [wall for wall, kept in zip(walls, known + [cut] * len(domain.cuts), strict=True) if not kept]


def inclusion(claim: Claim, setting: Setting, given: Domain | Ellipsoid) -> Iterator[Inside]:
    x = variable(0, claim.domain.dim)
    still = Dynamics(Program([0 * x]), x.width, ())
    yield from (Inside(still, wall, given, threshold=0.0) for wall in _open_walls(claim.domain, given))
    sublevels = [(setting.V if V is claim.V else V, level) for V, level in claim.region.sublevels]
    depths = [level - V(x)[0] for V, level in sublevels]
    depth = reduce(partial(apply, "max"), depths) if depths else as_term(-1) + 0 * x[0]
    yield Inside(still, Program([depth]), given, claim.ellipsoid, threshold=math.ulp(0))

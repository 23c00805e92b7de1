"""Finding how high the threshold of some bounds can be."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..proof.budget import Budget
from ..proof.checker import Checker
from ..proof.search import Minimum
from ..sets.ellipsoid import WIDER, Ellipsoid
from ..theorems.attraction import Setting
from ..theorems.obligations import Bound

# A claim stays this far, relatively, below what was proved. That leaves room for another machine, whose boxes differ,
# to prove it again.
BACK_OFF = 2e-4


class Bounder:
    """It runs searches one after another, and counts their work."""

    def __init__(self, checker: Checker, budget: Budget) -> None:
        self.checker, self.budget, self.work = checker, budget, 0.0

    def least(self, bounds: Iterable[Bound], base: float, tolerance: float, share: float) -> tuple[float, Minimum]:
        """A threshold at which all the bounds are proved, each with this share of the work, and what limits it."""
        least, limiting = math.inf, Minimum(math.inf)
        for bound in bounds:
            least = min(least, bound.threshold)
            search = self.checker.search(replace(bound, threshold=least), self.budget, base=base, tolerance=tolerance)
            found = search.run(share * self.budget.work)
            self.work += found.work
            if found.bound <= least:
                least, limiting = math.nextafter(found.bound, -math.inf), found
        return least, limiting

    def cleared(self, setting: Setting, ranges: np.ndarray, shape: Ellipsoid) -> Ellipsoid:
        """The ellipsoid, shrunk until it is clear of the cuts, and no path leaves the domain from it."""
        if not (bounds := setting.clearance(ranges, shape)):
            return shape
        square = self.least(bounds, 0.0, 0.02, max(1 / 8, 1 / self.budget.work))[0]
        return shape.with_radius(math.sqrt(max(square, 0) / WIDER) * (1 - BACK_OFF))

"""From a sketch to a core with a funnel: the levels and the radii at which the checker proves it."""

import math
from dataclasses import replace

import numpy as np

from ..errors import NotProvedError
from ..graph.evaluation import Compiled
from ..proof.blowup import quotient
from ..proof.budget import Budget
from ..proof.checker import Checker
from ..proof.volume import extent
from ..theorems.attraction import Setting, funnel_obligations
from ..theorems.claim import Blowup, Core, Funnel, Union
from ..theorems.obligations import Holds, Sinks, Vanishing
from .attractors import SMALLEST
from .bounding import BACK_OFF, Bounder
from .sketch import Sketch, inscribed, shells

WIDEST_ATTRACTOR = 0.01  # of the domain's width, where it stands in for an equilibrium that nothing disturbs
LEAST_WORK = 8.0  # that a funnel may take, since without one there is no region at all


class FunnelSearch(Bounder):
    """`largest` is the logarithm of the most volume that the core should have, if the attractor allows that."""

    def __init__(self, sketch: Sketch, setting: Setting, checker: Checker, budget: Budget, largest: float) -> None:
        super().__init__(checker, replace(budget, work=max(budget.work, LEAST_WORK)))
        self.sketch, self.setting, self.W, self.largest = sketch, setting, sketch.W, largest
        self.dynamics, self.domain = setting.dynamics, setting.domain
        self.reason, self.is_exact = "The work allowed proves no level of its function: raise effort.", False

    def run(self) -> Core:
        sketch = self.sketch
        shape = sketch.shape.at_most(self.largest)
        self.likely = shape.with_radius(min(sketch.shape.radius, max(shape.radius, 2 * sketch.low)))
        core = self._converging(sketch.blowup) if sketch.blowup else None
        # A guess at the lowest-order terms may miss weaker ones. Unless the exact ones attract, it may be unstable.
        if core is None and (sketch.low or sketch.is_decided or (sketch.order > 1 and not self.is_exact)):
            core = self._with_attractor()
        if core is None:
            raise NotProvedError(
                f"No neighbourhood of the equilibrium is proved to hold its trajectories. {self.reason}"
            )
        return core

    def _levels(self, radius: float) -> np.ndarray:
        """W at sampled points of this radius."""
        return Compiled(self.W).at(shells(self.likely, np.array([radius]), 1024)[0])[:, 0]

    def _converging(self, blowup: Blowup) -> Core | None:
        for part in (0.25, 0.03):
            inner = self.likely.with_radius(part * self.likely.radius)
            asked = Vanishing(
                self.dynamics,
                self.domain,
                inner,
                self.sketch.function,
                blowup.homogeneous,
                blowup.modes,
                blowup.weights,
            )
            if quotient(asked) is None:
                return None
            self.is_exact, brief = True, replace(self.budget, work=self.budget.work / 32)
            if (failure := self.checker.first_failure([asked], self.domain, brief)) is not None:
                self.reason = failure.reason
                continue
            falling = Holds(self.dynamics, self.W, self.domain, inner, threshold=self._ceiling())
            if core := self._core(self._top(falling), inner.radius, blowup):
                return core
            if self.work > self.budget.work / 4:
                break  # nearer the equilibrium it would be harder still
        return None

    def _with_attractor(self) -> Core | None:
        sketch, likely = self.sketch, self.likely
        if sketch.is_radial:
            return None
        if sketch.low:
            floor, middle = SMALLEST**2 * sketch.top, math.sqrt(sketch.bottom * min(sketch.top, self._ceiling()))
        else:  # the level whose set is a little narrower than is allowed
            reach = np.linalg.norm(likely.inverse, axis=1) / self.domain.half_width
            radius = min(0.8 * WIDEST_ATTRACTOR / reach.max(), likely.radius / 4)
            floor, middle = self._levels(radius).min() / 4, self._levels(2 * radius).max()
        top = self._top(Holds(self.dynamics, self.W, self.domain, band=(middle, math.inf), threshold=self._ceiling()))
        sinks = Sinks(self.dynamics, self.W, self.domain, band=(-math.inf, top), threshold=-floor)
        bottom = -self.least([sinks], 0.0, 0.005, 1 / 2)[0] * (1 + BACK_OFF)
        if not bottom < top:
            self.reason = "The disturbances may be too strong for the system." if sketch.low else self.reason
            return None
        inner = inscribed(self.W, bottom, likely, self.domain).radius
        widths = np.ptp(extent(Union(self.domain, ((self.W, bottom),), None, likely.with_radius(inner))), axis=1)
        if not sketch.low and (widths > 2 * WIDEST_ATTRACTOR * self.domain.half_width).any():
            self.reason = (
                f"Its function is not proved to decrease down to {WIDEST_ATTRACTOR:.0%} of the domain's width."
            )
            return None
        return self._core(top, inner, bottom)

    def _ceiling(self) -> float:
        """The level beyond which V is left to take over."""
        return 1.05 * (self.sketch.top if self.largest == math.inf else float(self._levels(self.likely.radius).max()))

    def _top(self, falling: Holds) -> float:
        bounds = [falling, *self.setting.boundary(self.W, falling.threshold)]
        return self.least(bounds, 0.0, 0.02, 1 / 4)[0] * (1 - BACK_OFF)

    def _core(self, top: float, inner: float, end: float | Blowup) -> Core | None:
        ranges, shape = self.dynamics.ranges, inscribed(self.W, top, self.likely, self.domain)
        shape = shape.with_radius(min(shape.radius, self.likely.radius)) if self.largest < math.inf else shape
        shape = self.cleared(self.setting, ranges, shape) if top > 0 else shape.with_radius(0.0)
        for part in (0.99, 0.9, 0.6):
            if ((radius := part * shape.radius) < inner and isinstance(end, Blowup)) or not radius > 0:
                break
            funnel = Funnel(self.sketch.function, top, end)
            core = Core(ranges, shape.with_radius(radius), min(inner, radius), funnel=funnel)
            asked = funnel_obligations(core, funnel, self.setting)
            if (failure := self.checker.first_failure(asked, self.domain, self.budget)) is None:
                return core
            self.reason = failure.reason
        return None

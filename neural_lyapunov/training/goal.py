"""Where training should lead the states, as far as samples tell."""

from typing import NamedTuple

from ..problem import Problem
from ..prover.sketch import Sketch
from ..prover.targets import likely_sketch
from ..sets.ellipsoid import Ellipsoid
from .settings import QUIET, QUIET_IF_DECLARED


class Goal(NamedTuple):
    quiet: Ellipsoid | None = None  # nothing is asked of V in it, since a funnel serves there
    order: float = 1.0  # the motion near the equilibrium is of this power of the distance
    sketch: Sketch | None = None

    @property
    def is_flat(self) -> bool:
        return self.sketch is not None and self.sketch.rate is not None

    @property
    def is_radial(self) -> bool:
        """Whether V's level sets must keep a shape that is no ellipsoid, down to the smallest."""
        return self.sketch is not None and self.sketch.is_radial


def goal_of(problem: Problem) -> Goal:
    if problem.system.inputs or (sketch := likely_sketch(problem.system, problem.domain)) is None:
        return Goal()
    radius = sketch.low + QUIET * (sketch.shape.radius - sketch.low)
    radius = radius if problem.spec.is_default else min(radius, QUIET_IF_DECLARED * sketch.low)
    return Goal(sketch.shape.with_radius(radius), sketch.order, sketch)

"""A guess at a funnel, from samples: its function, how far it reaches, and where it ends. Nothing here is trusted."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..graph.terms import Program
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.system import System
from ..theorems.claim import Blowup, Core, Funnel
from .extremes import corners, inward, rays, worst_change
from .shapes import widest


class Sketch(NamedTuple):
    """`shape` lies within the funnel. The attractor lies within the radius `low`, which is 0 if it needs none."""

    function: Program
    shape: Ellipsoid
    low: float = 0.0
    blowup: Blowup | None = None
    order: float = 1.0  # of the motion near the equilibrium, if it has the same in all directions
    rate: float | None = None  # at which states approach the funnel, if the linearisation does not say

    @property
    def W(self) -> Program:
        return Core(np.zeros((0, 2)), self.shape, 0.0, funnel=Funnel(self.function, 0.0, self.blowup or 0.0)).W


def shells(shape: Ellipsoid, radii: np.ndarray, count: int) -> np.ndarray:
    """Points at these radii of the ellipsoid, of shape (radii, directions, n)."""
    return shape.center + radii[:, None, None] * (rays(shape.dim, count) @ shape.inverse.T)


def reaching(sketch: Sketch, system: System, domain: Domain) -> Sketch:
    """The sketch with as large a shape as lies in a sublevel set on which W decreases, outside `low`."""
    shape = widest(sketch.shape, domain)
    farthest = np.linalg.norm(domain.reach(shape.matrix, shape.center))
    radii = np.geomspace(max(1.1 * sketch.low, 1e-3 * shape.radius), farthest, 96)
    x = shells(shape, radii, 256)
    values, rates = (
        each.reshape(x.shape[:2])
        for each in worst_change(sketch.W, system, x.reshape(-1, shape.dim), corners(system, system.ranges))
    )
    asked = inward(system, domain, x - shape.center)
    top = np.nan_to_num(values, nan=-math.inf)[asked & (~(rates < 0) | ~domain.contains(x))].min(initial=math.inf)
    within = radii[np.cumprod((values < top).all(1)).astype(bool)]
    return sketch._replace(shape=shape.with_radius(min(shape.radius, float(within.max(initial=radii[0])))))

"""A guess at a funnel, from samples: its function, how far it reaches, and where it ends. Nothing here is trusted."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..graph.evaluation import Compiled
from ..graph.terms import Program
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..sets.sampling import make_generator
from ..systems.system import System
from ..theorems.claim import Blowup, Core, Funnel
from .extremes import corners, rays, sampled_level
from .shapes import widest


class Sketch(NamedTuple):
    """`shape` lies within the funnel {W ≤ top}. The attractor {W ≤ bottom}, if any, lies within its radius `low`."""

    function: Program
    shape: Ellipsoid
    bottom: float = 0.0
    blowup: Blowup | None = None
    order: float = 1.0  # of the motion near the equilibrium, if it has the same in all directions
    rate: float | None = None  # at which states approach the funnel, if the linearisation does not say
    is_decided: bool = (
        False  # whether the Taylor series shows stability, so that an attractor may stand in for its proof
    )
    top: float = math.inf
    low: float = 0.0

    @property
    def is_radial(self) -> bool:
        return self.blowup is not None and self.blowup.homogeneous

    @property
    def W(self) -> Program:
        return Core(np.zeros((0, 2)), self.shape, 0.0, funnel=Funnel(self.function, 0.0, self.blowup or 0.0)).W


def shells(shape: Ellipsoid, radii: np.ndarray, count: int) -> np.ndarray:
    """Points at these radii of the ellipsoid, of shape (radii, directions, n)."""
    return shape.center + radii[:, None, None] * (rays(shape.dim, count) @ shape.inverse.T)


def inscribed(W: Program, level: float, shape: Ellipsoid, domain: Domain) -> Ellipsoid:
    """The ellipsoid, as large as it can be in the domain with W under the level on its sampled surface."""
    function, high = Compiled(W), widest(shape, domain).radius
    low = 1e-8 * high
    for _ in range(2):
        radii = np.geomspace(low, high, 40)
        inside = np.cumprod((function.at(shells(shape, radii, 256))[..., 0] < level).all(1)).sum()
        low, high = radii[max(inside - 1, 0)], radii[min(inside, len(radii) - 1)]
    return shape.with_radius(float(low))


def reaching(sketch: Sketch, system: System, domain: Domain) -> Sketch:
    """The sketch with its `top`, and with the largest ellipsoid under that, of W's own shape or of a rounder one."""
    own, W = widest(sketch.shape, domain), sketch.W
    farthest = np.linalg.norm(domain.reach(own.matrix, own.center))
    x = shells(own, np.geomspace(1e-3 * own.radius, farthest, 64), 128).reshape(-1, own.dim)
    x = np.r_[x[domain.contains(x)], domain.sample(2048, make_generator(0)).numpy()]
    asked = Compiled(W).at(x)[:, 0] > 1.2 * sketch.bottom
    values, top = sampled_level(W, system, domain, x, asked, corners(system, system.ranges))
    top = min(top, 1.2 * float(np.nanmax(values)))
    _, stretches, axes = np.linalg.svd(own.matrix * domain.half_width)
    rounder = (
        Ellipsoid.of(own.center, stretches[:, None] ** power * axes / domain.half_width, 1.0) for power in (0.6, 0.3, 0)
    )
    shapes = [inscribed(W, top, each, domain) for each in (own, *(() if sketch.is_radial else rounder))]
    rim = shells(own, np.sqrt([sketch.bottom]), 256)[0]  # with an attractor, W is the ellipsoid's own quadratic
    fitting = [shapes[0], *(each for each in shapes[1:] if each.norms(rim).max() < 0.7 * each.radius)]
    shape = max(fitting, key=lambda each: each.log_volume)
    return sketch._replace(shape=shape, top=top, low=float(shape.norms(rim).max()))

"""What a certificate claims, with the witness that a search has found for it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ..graph.terms import Program, variable
from ..sets.domains import Domain, require_box_or_ball
from ..sets.ellipsoid import Ellipsoid
from ..systems.system import System
from .inequality import Inequality
from .obligations import homogeneous_function

MOST_CORES = 256


class Blowup(NamedTuple):
    """The coordinates in which a funnel's W is seen to decrease right up to the equilibrium. See `Vanishing`."""

    modes: tuple[tuple[float, ...], ...]
    weights: tuple[int, ...]
    homogeneous: bool


@dataclass(frozen=True, eq=False)
class Funnel:
    """A function W that takes over from V near an equilibrium which the linearisation does not serve.

    From {W ≤ top}, trajectories end in the attractor {W ≤ end} if `end` is a number, and else at the equilibrium.
    """

    function: Program
    top: float
    end: float | Blowup


@dataclass(frozen=True, eq=False)
class Core:
    """For the parameters in `ranges`, what happens to a trajectory once it is in `ellipsoid`.

    Without a `funnel`, the motion contracts the ellipsoid at the radius `inner`, and attracts all of it.
    """

    ranges: np.ndarray
    ellipsoid: Ellipsoid
    inner: float
    aligned: bool = False  # whether boxes along the ellipsoid's axes make the shorter proof
    funnel: Funnel | None = None

    @property
    def W(self) -> Program:
        assert self.funnel is not None
        homogeneous = isinstance(self.funnel.end, Blowup) and self.funnel.end.homogeneous
        return about(self.funnel.function, self.ellipsoid.with_radius(1.0)) if homogeneous else self.funnel.function


@lru_cache(16)  # programs compare by identity, so each is made once
def about(G: Program, shape: Ellipsoid) -> Program:
    return Program([homogeneous_function(G, shape.matrix, variable(0, shape.dim) - shape.center)])


@dataclass(frozen=True, eq=False)
class Union:
    """The part of the domain that lies in the ellipsoid, or in which some function is no higher than its level."""

    domain: Domain
    sublevels: tuple[tuple[Program, float], ...]
    ellipsoid: Ellipsoid | None
    near: Ellipsoid  # a hint of where the set lies, and of its proportions

    @property
    def whole_ellipsoid(self) -> Ellipsoid | None:
        """The ellipsoid, unless the domain leaves only a part of it."""
        return None if self.ellipsoid is None or self.domain.edges(self.ellipsoid.center) else self.ellipsoid


@dataclass(frozen=True, eq=False)
class Claim:
    """The region is {x in the domain: V(x) ≤ level}, with the core and its funnel if one core serves all parameters.

    The `conditions` hold in it, but for the inside of the core's ellipsoid. Unless the region is `invariant`, a
    trajectory may leave it, though only inside the ellipsoid of its own core.
    """

    system: System
    domain: Domain
    V: Program
    level: float
    cores: tuple[Core, ...]
    work: float  # that the proof took
    invariant: bool = True
    conditions: tuple[Inequality, ...] = ()

    def __post_init__(self) -> None:
        require_box_or_ball(self.domain)
        funnels = [core.funnel.function for core in self.cores if core.funnel is not None]
        for node in (
            node for each in (self.V, self.system.program, *self.domain.cuts, *funnels) for node in each.nodes
        ):
            if isinstance(node.data, np.ndarray):
                node.data.setflags(write=False)

    @property
    def ellipsoid(self) -> Ellipsoid | None:
        return self.cores[0].ellipsoid if len(self.cores) == 1 else None

    @property
    def funnel(self) -> Funnel | None:
        return self.cores[0].funnel

    @cached_property
    def region(self) -> Union:
        own = [(self.V, self.level)] if self.level > -math.inf else []
        inner = [] if self.funnel is None else [(self.cores[0].W, self.funnel.top)]
        return Union(self.domain, (*own, *inner), self.ellipsoid, self.cores[0].ellipsoid)

    @cached_property
    def attractor(self) -> Union | None:
        if self.funnel is None or isinstance(self.funnel.end, Blowup):
            return None
        core = self.cores[0]
        return Union(self.domain, ((core.W, self.funnel.end),), None, core.ellipsoid.with_radius(core.inner))

    @property
    def statement(self) -> str:
        """Exactly what is claimed of the trajectories."""
        kept = "it" if self.invariant else "the domain"
        stays = f"stays in {kept}"
        end = (
            "converges to the equilibrium" if self.attractor is None else "enters the attractor, which it never leaves"
        )
        if self.system.hold is not None:
            stays = "is in it at every sample, stays in the domain in between," if self.invariant else stays
            end = end if self.attractor is None else "is in the attractor at every sample from some time on"
        whatever = ", whatever the disturbances do within their bounds" if self.system.disturbances else ""
        return f"Every trajectory that starts in the region {stays} and {end}{whatever}."

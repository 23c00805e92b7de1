"""The theorem behind every certificate: a region of attraction, in which the declared inequalities hold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..errors import EquilibriumError
from ..graph.terms import Program, variable
from ..sets.domains import Domain, Face
from ..sets.ellipsoid import WIDER, Ellipsoid
from ..systems.change import Dynamics
from ..systems.equilibrium import settle
from .claim import Blowup, Claim, Core, Funnel
from .inequality import FALLING, Inequality
from .obligations import (
    Balance,
    Beyond,
    Bound,
    Contraction,
    Crosses,
    Exit,
    Fact,
    Floor,
    Holds,
    Impact,
    Obligation,
    Outflow,
    Passage,
    Rest,
    Seal,
    Shell,
    Sinks,
    Vanishing,
)


@lru_cache(8)  # programs compare by identity, so each is made once
def negated(V: Program, dim: int) -> Program:
    return Program([-V(variable(0, dim))[0]])


class Setting(NamedTuple):
    """What a claim is about, with each program as it is enclosed: a choice that is continuous is known to be so."""

    dynamics: Dynamics
    V: Program
    domain: Domain
    fixed_point: tuple[float, ...]
    conditions: Sequence[Inequality]

    @property
    def edges(self) -> tuple[Face, ...]:
        """The faces on which the equilibrium lies. Each needs a `Seal`, and nothing more."""
        return tuple(self.domain.edges(np.array(self.fixed_point)))

    def _passage(self, dynamics: Dynamics, V: Program, domain: Domain, level: float) -> list[Exit]:
        walls = tuple(self.domain.open_walls(np.array(self.fixed_point)))
        return [Passage(dynamics, V, domain, walls, threshold=level)]

    def boundary(self, V: Program, level: float) -> list[Exit]:
        """No trajectory leaves the domain from where V ≤ level."""
        dynamics, domain = self.dynamics, self.domain
        if dynamics.discrete:
            return self._passage(dynamics, V, domain, level)
        impacts = [Impact(dynamics, V, domain, cut, threshold=level) for cut in domain.cuts]
        return [Outflow(dynamics, V, domain, self.edges, threshold=level), *impacts]

    def clearance(self, ranges: np.ndarray, shape: Ellipsoid) -> list[Bound]:
        """The ellipsoid meets no cut, and no path leaves the domain from it between two samples."""
        dynamics, square, base, top = (
            self.dynamics.over(ranges),
            shape.quadratic,
            self.domain.base,
            shape.radius**2 * WIDER,
        )
        cuts = [Beyond(dynamics, square, base, wall=cut, threshold=top) for cut in self.domain.cuts]
        return [*cuts, *([] if dynamics.held is None else self._passage(dynamics, square, base, top))]

    def interior(self, core: Core, level: float) -> list[Holds]:
        """V̇ < 0, and then each condition, outside the core."""
        states = self.dynamics.over(core.ranges), self.V, self.domain, core.ellipsoid
        return [
            Holds(*states, inequality, self.fixed_point, aligned=core.aligned, threshold=level)
            for inequality in (FALLING, *self.conditions)
        ]

    def surface(self, level: float) -> Crosses:
        return Crosses(self.dynamics, self.V, self.domain, level=level, threshold=level)

    def within_level(self, core: Core, level: float) -> Iterator[Beyond]:
        """Outside the ellipsoid, a funnel adds nothing to {V ≤ level}. So what holds there holds in the region."""
        if core.funnel is not None:
            above = level - self.V(variable(0, self.domain.dim))[0] if level > -math.inf else -1
            states = self.dynamics, core.W, self.domain, core.ellipsoid
            yield Beyond(*states, wall=Program([above]), threshold=core.funnel.top)


def obligations(claim: Claim, setting: Setting) -> Iterator[Obligation]:
    """Everything that the claim needs. Each may take those before it for granted."""
    dynamics, domain, level = setting.dynamics, claim.domain, claim.level
    yield Fact(level < math.inf, f"The level is {level}.")
    covered = covers(dynamics.ranges, [core.ranges for core in claim.cores])
    yield Fact(covered, "The cores do not cover the range of the parameters.")
    for core in claim.cores:
        outer, varying = core.ellipsoid, list(dynamics.varying)
        fits = outer.valid and 0 < core.inner <= outer.radius <= outer.largest_radius(domain)
        fits = fits and set(domain.edges(outer.center)) <= set(setting.edges)
        yield Fact(fits, "The core's ellipsoid is degenerate, or does not lie inside the domain.")
        # A disturbance may pass from one piece of its range to another, so its range cannot be cut.
        whole = np.array_equal(core.ranges[varying], dynamics.ranges[varying])
        yield Fact(whole and (core.funnel is None or len(claim.cores) == 1), "A core serves only some disturbances.")
        yield from (
            _contracting(core, setting) if core.funnel is None else funnel_obligations(core, core.funnel, setting)
        )
    yield Fact(_is_about_the_fixed_point(claim), "The system's fixed point is not the equilibrium in the core.")
    yield from (Seal(dynamics, domain, face) for face in setting.edges)
    for core in claim.cores:
        yield from setting.clearance(core.ranges, core.ellipsoid)
        if level > -math.inf:
            yield from setting.interior(core, level)
        if claim.conditions:
            yield from setting.within_level(core, level)
    if level > -math.inf:
        yield from setting.boundary(setting.V, level)
        if claim.ellipsoid is None and claim.invariant:
            yield setting.surface(level)


def _contracting(core: Core, setting: Setting) -> Iterator[Obligation]:
    dynamics, inner = setting.dynamics.over(core.ranges), core.ellipsoid.with_radius(core.inner)
    yield Contraction(dynamics, inner)
    if dynamics.held is not None:
        yield Balance(dynamics, inner)
    if dynamics.varying:
        yield Rest(dynamics, inner)
    if core.ellipsoid.radius > core.inner:
        yield Shell.out_to(core.ellipsoid.radius, dynamics, inner, setting.domain)


def funnel_obligations(core: Core, funnel: Funnel, setting: Setting) -> Iterator[Obligation]:
    dynamics, domain, W, top, end = setting.dynamics, setting.domain, core.W, funnel.top, funnel.end
    inner, hole = core.ellipsoid.with_radius(core.inner), None
    if isinstance(end, Blowup):
        yield Vanishing(dynamics, domain, inner, funnel.function, end.homogeneous, end.modes, end.weights)
        yield Holds(dynamics, W, domain, inner, threshold=top)
        hole = inner if end.homogeneous else None  # such a W has no formula at the centre, and only grows from there
    else:
        yield Fact(end <= top, "The attractor is larger than its funnel.")
        yield Sinks(dynamics, W, domain, band=(-math.inf, top), threshold=-end)
    yield Floor(dynamics, negated(W, domain.dim), core.ellipsoid, hole, threshold=-top)
    yield from setting.boundary(W, top)


def covers(whole: np.ndarray, pieces: list[np.ndarray]) -> bool:
    """Whether boxes of parameters, each of shape (k, 2), together contain the whole range."""
    pieces = [p for p in pieces if ((p[:, 0] < whole[:, 1]) & (p[:, 1] > whole[:, 0])).all()]
    if not pieces:
        return False
    for axis, end in np.argwhere((pieces[0] > whole[:, :1]) & (pieces[0] < whole[:, 1:])):
        below, above = whole.copy(), whole.copy()
        below[axis, 1] = above[axis, 0] = pieces[0][axis, end]
        return covers(below, pieces) and covers(above, pieces)
    return True


_settled = lru_cache(4)(settle)  # systems and domains are immutable, and compare by identity


def _is_about_the_fixed_point(claim: Claim) -> bool:
    """Whether the one equilibrium of the core is the one that the system names, for the middle of each range."""
    try:
        point = _settled(claim.system, claim.domain).fixed_point
    except EquilibriumError:
        return False
    middle = np.array([np.mean(ends) for ends in claim.system.ranges.values()])
    return any(
        ((core.ranges[:, 0] <= middle) & (middle <= core.ranges[:, 1])).all()
        and core.ellipsoid.norms(point) <= core.inner
        for core in claim.cores
    )

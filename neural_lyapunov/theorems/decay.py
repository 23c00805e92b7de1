"""How fast trajectories converge, in a region that is already proved: a rate, and a time to settle."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..graph.operations import ASSERTING
from ..graph.terms import Program
from ..sets.domains import Domain
from ..sets.ellipsoid import EXTREME, WIDER, Ellipsoid
from ..systems.change import Dynamics
from .attraction import Setting
from .claim import Claim, Core
from .obligations import Contraction, Decays, Fact, Floor, Obligation, Reading, Reads


class Clock(NamedTuple):
    """A function W of x and V(x), with a lower bound on each of W, −W and −Ẇ."""

    W: Program
    least: dict[Reading, float]

    @property
    def time(self) -> float:
        """How long W can go on falling."""
        span, rate = -self.least["-W"] - self.least["W"], self.least["-dW/dt"]
        return max(span, 0.0) / rate if rate > 0 and not math.isnan(span) else math.inf


class Leg(NamedTuple):
    """The way to a target from {V ≤ level} and the core's ellipsoid. No trajectory leaves their union, or the target.

    A clock bounds the last time at which a trajectory is outside both the target and the `ball`.
    """

    dynamics: Dynamics
    setting: Setting
    core: Core
    level: float
    target: Ellipsoid
    ball: Ellipsoid | None = None

    @property
    def parts(self) -> list[tuple[Domain | Ellipsoid, Ellipsoid, float]]:
        """Each is a set, an ellipsoid that is taken out of it, and the highest V in it."""
        outer = [(self.setting.domain, self.core.ellipsoid, self.level)] if self.level > -math.inf else []
        return [*outer, *([(self.core.ellipsoid, self.target, math.inf)] if self.core.ellipsoid != self.target else [])]

    def bounds(self, W: Program, reading: Reading, threshold: float) -> Iterator[Reads]:
        holes = [self.target, *([self.ball] if self.ball and reading == "W" else [])]
        for whole, without, top in self.parts:
            states = self.dynamics, self.setting.V, whole, without
            yield Reads(
                *states,
                W=W,
                reading=reading,
                besides=tuple(hole for hole in holes if hole != without),
                band=(-math.inf, top),
                aligned=self.core.aligned,
                threshold=threshold,
            )


def reach(last: Contraction) -> float:
    """The greatest distance of a point of the ellipsoid from its centre."""
    return last.ellipsoid.radius * float(np.linalg.norm(last.ellipsoid.inverse, 2)) * WIDER


def contraction_time(last: Contraction, tolerance: float) -> float:
    """After this long, a trajectory from the ellipsoid stays within the tolerance of the equilibrium."""
    return max(0.0, math.log(reach(last) * (1 + last.offset) * WIDER) - math.log(tolerance)) / last.rate


class Schedule(NamedTuple):
    """How the trajectories of one core's parameters settle: by a clock on each leg, and then by contraction."""

    last: Contraction
    by_core: bool  # whether a first leg ends at the core's ellipsoid
    clocks: Sequence[Clock] = ()

    def legs(self, claim: Claim, setting: Setting, core: Core, tolerance: float) -> list[Leg]:
        last, ball = self.last.ellipsoid, None
        if contraction_time(self.last, tolerance) == 0:
            radius = min(tolerance / WIDER - self.last.offset * reach(self.last), EXTREME)
            ball = Ellipsoid.of(last.center, np.eye(len(last.center)), radius)
        whole = Leg(setting.dynamics.over(core.ranges), setting, core, claim.level, last, ball)
        halves = whole._replace(target=core.ellipsoid, ball=None), whole._replace(level=-math.inf)
        return [leg for leg in (halves if self.by_core else [whole]) if leg.parts]

    def time(self, tolerance: float) -> float:
        """After this long, every trajectory is within the tolerance of its equilibrium for good."""
        return (sum(clock.time for clock in self.clocks) + contraction_time(self.last, tolerance)) * WIDER

    def obligations(self, claim: Claim, setting: Setting, core: Core, tolerance: float) -> Iterator[Obligation]:
        last = self.last
        yield Fact(last.dynamics == setting.dynamics.over(core.ranges), "The contraction is about another system.")
        yield Fact(last.ellipsoid.valid and last.rate > 0 and 0 < last.offset <= 1, "The contraction is degenerate.")
        yield last
        legs = self.legs(claim, setting, core, tolerance)
        yield Fact(len(legs) == len(self.clocks), "A part of the way has no clock.")
        for leg, clock in zip(legs, self.clocks, strict=False):
            yield Fact(not any(node.op in ASSERTING for node in clock.W.nodes), "A clock may jump unseen.")
            for reading, threshold in clock.least.items():
                yield from leg.bounds(clock.W, reading, threshold)


def rate_obligations(claim: Claim, setting: Setting, around: Sequence[Ellipsoid], rate: float) -> list[Floor | Decays]:
    """V > 0 and V̇ < −rate·V in the region, outside one ellipsoid for each core."""
    parts: list[tuple[Domain | Ellipsoid, float]] = [(claim.domain, claim.level)] if claim.level > -math.inf else []
    parts += [] if claim.ellipsoid in (None, *around) else [(claim.cores[0].ellipsoid, math.inf)]
    return [
        kind(dynamics, setting.V, whole, without, band=(-math.inf, top), aligned=core.aligned, threshold=threshold)
        for core, without in zip(claim.cores, around, strict=True)
        for dynamics in [setting.dynamics.over(core.ranges)]
        for whole, top in parts
        for kind, threshold in ((Floor, 0.0), (Decays, rate))
    ]

"""The kinds of thing that a theorem may ask to have shown. Two that are equal state the same, up to a threshold."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Literal

import numpy as np

from ..graph.terms import Node, Program, Term, apply, as_term, linear, provided_defined, rebuild, squared_norm, variable
from ..sets.cover import Cover
from ..sets.domains import Domain, Face
from ..sets.ellipsoid import WIDER, Ellipsoid
from ..systems.change import Dynamics, change
from .inequality import FALLING, Inequality


@dataclass(frozen=True)
class Fact:
    """Something that a few exact comparisons have decided."""

    holds: bool
    otherwise: str


@dataclass(frozen=True)
class Contraction:
    """(L·u)ᵀ·L·J(x)·u < −α·‖L·u‖² on the ellipsoid for all u ≠ 0. For a step, ‖L·J(x)·u‖²/2 is added on the left.

    J is the Jacobian of the motion f. α is no less than `rate`, nor than ‖L·f(center)‖/(offset·radius). So the
    ellipsoid holds one zero of f, within `offset` radii of its centre, and trajectories approach that at the rate α.
    """

    dynamics: Dynamics
    ellipsoid: Ellipsoid
    rate: float = 0.0
    offset: float = 1.0


@dataclass(frozen=True)
class Balance:
    """Under a held input, the ellipsoid holds a true equilibrium, and not just a state that recurs at each sample."""

    dynamics: Dynamics
    ellipsoid: Ellipsoid


@dataclass(frozen=True)
class Rest:
    """If the ellipsoid holds just one equilibrium for constant disturbances, then no disturbance moves it."""

    dynamics: Dynamics
    ellipsoid: Ellipsoid


@dataclass(frozen=True)
class Seal:
    """No trajectory leaves the domain through this face."""

    dynamics: Dynamics
    domain: Domain
    face: Face


@dataclass(frozen=True)
class Vanishing:
    """The centre is an equilibrium, and W strictly decreases at every other point of the ellipsoid and the domain.

    The proof writes entry i of modes·(x − center) as ρ^weights[i]·vᵢ. With `homogeneous`, the function is the G of
    `homogeneous_function`, and else W itself.
    """

    dynamics: Dynamics
    domain: Domain
    ellipsoid: Ellipsoid
    function: Program
    homogeneous: bool
    modes: tuple[tuple[float, ...], ...]
    weights: tuple[int, ...]


def homogeneous_function(G: Program, matrix: np.ndarray, offset: Term) -> Term:
    """‖u‖²·exp(G(u/‖u‖)) for u = matrix·offset. Its level sets are all copies of one shape."""
    size = squared_norm(u := linear(matrix, offset))
    return size * apply("exp", G(u * size**-0.5)[0])


@dataclass(frozen=True)
class Bound(ABC):
    """An objective exceeds the threshold on a set of states, for every value of the parameters.

    A constraint of the set counts as holding wherever it is undefined, and an objective that is undefined fails.
    """

    dynamics: Dynamics
    threshold: float = field(compare=False, kw_only=True)

    @property
    @abstractmethod
    def statement(self) -> str:
        """In words that can follow "It is proved that"."""

    @abstractmethod
    def terms(self) -> tuple[Term, Cover]:
        """The objective and the set, as terms of the dynamics' coordinates."""

    @property
    def coordinates(self) -> Term:
        return self.dynamics.coordinates

    @property
    def z(self) -> Term:
        """The coordinates that place the state."""
        return self.coordinates[: self.dynamics.dim]


Obligation = Fact | Contraction | Balance | Rest | Seal | Vanishing | Bound


@dataclass(frozen=True)
class Part(Bound):
    """A bound on the states of `whole` that are not inside `without`, and at which V lies in `band`."""

    V: Program
    whole: Domain | Ellipsoid
    without: Ellipsoid | None = None
    band: tuple[float, float] = field(default=(-math.inf, math.inf), kw_only=True)
    aligned: bool = field(default=False, compare=False, kw_only=True)  # whether boxes follow the axes of `without`

    def states(self) -> tuple[Cover, Term, Term]:
        """Those states, and V and V̇ there."""
        if self.aligned and self.without is not None and isinstance(self.whole, Domain):
            cover = self.without.cover_of(self.whole, self.z)
        else:
            cover = self.whole.cover(self.z)
        (value, rate), (low, high) = self.dynamics.along(self.V, cover.point), self.band
        cuts = [] if self.without is None else [self.without.outside(cover.point)]
        cuts += [value - low] if low > -math.inf else []
        return cover.cut(*cuts, *([high - value] if high < math.inf else [])), value, rate


@dataclass(frozen=True)
class Floor(Part):
    """V is above the threshold."""

    @property
    def statement(self) -> str:
        return "V keeps within the bounds that are claimed"

    def terms(self) -> tuple[Term, Cover]:
        cover, value, _ = self.states()
        return value, cover


@dataclass(frozen=True)
class Holds(Part):
    """The inequality holds strictly wherever V is no higher than the threshold: V is above it at every other point."""

    inequality: Inequality = FALLING
    fixed_point: tuple[float, ...] = ()

    @property
    def statement(self) -> str:
        if self.inequality is not FALLING:
            return f"the {self.inequality.name} condition holds below the level"
        return "V decreases below the level"

    def excesses(self) -> tuple[Cover, Term, Term]:
        """The states at which the premises may hold, and V and g there."""
        cover, value, rate = self.states()

        def at(point: Term) -> tuple[Term, Term]:
            return (value, rate) if point is cover.point else self.dynamics.along(self.V, point)

        g, *premises = self.inequality.terms(cover.point, as_term(self.fixed_point), at)
        return cover.cut(*(-premise for premise in premises)), value, g

    def terms(self) -> tuple[Term, Cover]:
        cover, value, g = self.excesses()
        return value, cover.cut(g)


@dataclass(frozen=True)
class Margin(Holds):
    """The inequality holds by more than the threshold, whatever V is."""

    @property
    def statement(self) -> str:
        return f"the {self.inequality.name} condition holds"

    def terms(self) -> tuple[Term, Cover]:
        cover, _, g = self.excesses()
        return -g, cover


def _across_jumps(node: Node, *args: Term) -> Term:
    """The operation, with all that lies between the two sides of a jump. It shows that a value is bounded, no more."""
    if node.op == "floor":
        return apply("branch", 0, args[0], args[0] - 1)
    return apply("branch", *args) if node.op == "piecewise" else rebuild(node, *args)


@dataclass(frozen=True)
class Sinks(Part):
    """Wherever V does not decrease, −V is above the threshold, and after a step it still is.

    So from the states in question, a trajectory enters {V ≤ −threshold} and cannot leave it. A flow may jump in that
    set, as under dry friction, but it must be defined and bounded there, or a solution could end.
    """

    @property
    def statement(self) -> str:
        return f"trajectories enter the level {-self.threshold:.6g} and stay below it"

    def terms(self) -> tuple[Term, Cover]:
        cover, value, rate = self.states()
        if self.dynamics.discrete:
            return -(value + rate), cover.cut(rate)
        (f,) = self.dynamics.program.fold(_across_jumps, [cover.point, self.dynamics.parameters(self.coordinates)])
        return -provided_defined(value, f), cover.cut(rate)


@dataclass(frozen=True, kw_only=True)
class Crosses(Part):
    """V is above the threshold wherever a trajectory may rise through `level`."""

    level: float

    @property
    def statement(self) -> str:
        return "V decreases on the level"

    def terms(self) -> tuple[Term, Cover]:
        cover, value, rate = self.states()
        return value, cover.cut(rate, (value + rate if self.dynamics.discrete else value) - self.level)


@dataclass(frozen=True, kw_only=True)
class Beyond(Part):
    """V is above the threshold wherever the wall, a function of the state, is not positive."""

    wall: Program

    @property
    def statement(self) -> str:
        return "the core keeps within its bounds"

    def terms(self) -> tuple[Term, Cover]:
        cover, value, _ = self.states()
        return value, cover.cut(-self.wall(cover.point)[0])


@dataclass(frozen=True)
class Decays(Part):
    """−V̇/V is above the threshold. Where V is positive, that is a rate of exponential decay."""

    @property
    def statement(self) -> str:
        return f"V decays at the rate {self.threshold:.6g}"

    def terms(self) -> tuple[Term, Cover]:
        cover, value, rate = self.states()
        return -rate / value, cover


Reading = Literal["W", "-W", "-dW/dt"]


@dataclass(frozen=True, kw_only=True)
class Reads(Part):
    """The reading of a function W of x and V(x) is above the threshold, except inside the ellipsoids `besides`."""

    W: Program
    reading: Reading
    besides: tuple[Ellipsoid, ...] = ()

    @property
    def statement(self) -> str:
        return f"the clock W has {self.reading} > {self.threshold:.6g}"

    def terms(self) -> tuple[Term, Cover]:
        cover, x = self.states()[0], variable(0, self.dynamics.dim)
        value, rate = self.dynamics.along(Program(self.W(x, *self.V(x))), cover.point)
        objective = {"W": value, "-W": -value, "-dW/dt": -rate}[self.reading]
        return objective, cover.cut(*(each.outside(cover.point) for each in self.besides))


@dataclass(frozen=True)
class Exit(Bound):
    """V is above the threshold at each state of the domain from which a trajectory may leave it in a certain way."""

    V: Program
    domain: Domain

    @property
    def statement(self) -> str:
        return "no trajectory leaves the domain below the level"


@dataclass(frozen=True)
class Outflow(Exit):
    """The way is by a flow that does not point strictly into the box or the ball, on a face that is not `sealed`."""

    sealed: tuple[Face, ...] = ()

    def terms(self) -> tuple[Term, Cover]:
        cover, normal = self.domain.boundary(self.z, self.sealed)
        f = self.dynamics.field(cover.point)
        return self.V(cover.point)[0], cover.cut(provided_defined((normal * f).sum(), f))


@dataclass(frozen=True)
class Impact(Exit):
    """The way is by a flow that meets one of the domain's cuts, and does not move strictly away from it."""

    cut: Program

    def terms(self) -> tuple[Term, Cover]:
        cover = self.domain.base.cover(self.z)
        gap, rate = self.dynamics.along(self.cut, cover.point)
        others = (cut(cover.point)[0] for cut in self.domain.cuts if cut is not self.cut)
        return self.V(cover.point)[0], cover.cut(-rate, *others).on(gap)


@dataclass(frozen=True)
class Passage(Exit):
    """The way is by a step that ends beyond one of the walls, or by a path that goes through one between samples."""

    walls: tuple[Program, ...]

    @property
    def coordinates(self) -> Term:
        """Under a held input, the last is the time since the sample."""
        return variable(0, self.dynamics.coordinates.width + (self.dynamics.held is not None))

    def terms(self) -> tuple[Term, Cover]:
        dynamics, z = self.dynamics, self.coordinates
        start, p = (cover := self.domain.cover(self.z)).point, dynamics.parameters(z)
        if (held := dynamics.held) is None:
            end = start + dynamics.field(start)
            margins = [wall(end)[0] for wall in self.walls]
        else:
            (x,) = held.path(start, p, (1 + z[-1]) * 0.5)
            (f,) = held.plant(x, p, *held.law(start, p))
            pairs = (change(wall, x, held.period * f) for wall in self.walls)
            margins = [provided_defined(apply("max", gap, rate), f) for gap, rate in pairs]
        return self.V(start)[0], cover.cut(-reduce(partial(apply, "min"), margins))


@dataclass(frozen=True)
class Shell(Bound):
    """‖L·(x − center)‖² decreases outside the ellipsoid, wherever it is no higher than the threshold."""

    ellipsoid: Ellipsoid
    domain: Domain

    @staticmethod
    def out_to(radius: float, dynamics: Dynamics, ellipsoid: Ellipsoid, domain: Domain) -> Shell:
        return Shell(dynamics, ellipsoid, domain, threshold=radius**2 * WIDER)

    @property
    def statement(self) -> str:
        return "the core's quadratic decreases on its ellipsoid"

    def terms(self) -> tuple[Term, Cover]:
        x = self.ellipsoid.with_radius(math.sqrt(self.threshold)).frame(self.z)
        level, rate = self.dynamics.along(self.ellipsoid.quadratic, x)
        return level, Cover(x, [rate, self.ellipsoid.outside(x)])

"""Domains that are cut by boxes, balls, ellipsoids and inequalities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy as sp
import torch
from sympy.logic.boolalg import Boolean
from torch import Tensor

from ..errors import LyapunovError, suggestion
from ..frontends.formulas import written_length
from ..frontends.lowering import lower, to_sympy
from ..frontends.verbatim import symbols_in
from ..graph.arrays import as_points, like
from ..graph.derivative import gradient
from ..graph.evaluation import Compiled
from ..graph.terms import Program, Term, apply, concat, variable
from .cover import Cover
from .domains import Domain, Face, exponential, require_box_or_ball
from .ellipsoid import Ellipsoid

MOST_CUTS = 256
LONGEST_SHOWN = 1000  # numbers, names and signs in a cut that is printed
MOST_DRAWS = 2**22  # from the base, in search of points that the cuts leave
Shape: TypeAlias = Domain | Ellipsoid | Boolean | Program  # a program is positive in its set


class Cut(NamedTuple):
    shape: Shape
    kept: bool  # whether the domain lies inside the shape, or outside


def _is_positional(shape: Shape) -> bool:
    """Whether the set goes by the order of the axes, and not by their names."""
    if isinstance(shape, CutDomain):
        return _is_positional(shape.whole) or any(_is_positional(cut.shape) for cut in shape.pieces)
    return isinstance(shape, Domain | Ellipsoid | Program) and not getattr(shape, "names", None)


def _margins(shape: Shape, x: Term, names: Sequence[str] | None) -> list[Term]:
    """Scalar terms that are all positive inside the shape, while outside one is negative."""
    if isinstance(shape, Program):
        return shape(x)
    if isinstance(shape, Domain | Ellipsoid):
        if shape.dim != x.width and not getattr(shape, "names", None):
            raise LyapunovError(f"{shape!r} has {shape.dim} axes, but the domain has {x.width}.")
        if isinstance(shape, Ellipsoid):
            return shape.constraints(x)
        if (own := getattr(shape, "names", None)) is None:
            return [wall(x)[0] for wall in (shape if names is None else shape.for_states(names)).walls]
        return [wall(concat(_state(name, x, names) for name in own))[0] for wall in shape.walls]
    if isinstance(shape, sp.And):
        return [margin for part in shape.args for margin in _margins(part, x, names)]
    if isinstance(shape, sp.Or):
        return [reduce(partial(apply, "max"), (_depth(part, x, names) for part in shape.args))]
    if isinstance(shape, sp.Not):
        return _outside(shape.args[0], x, names)
    if not isinstance(shape, sp.Le | sp.Lt | sp.Ge | sp.Gt):
        raise LyapunovError(
            f"{shape} is no set of states. Write inequalities with <, <=, > or >=, joined by &, | or ~."
        )
    sides = [shape.gts, shape.lts]
    greater, less = lower(sides, {symbol: _state(symbol.name, x, names) for symbol in symbols_in(sides)})
    return [greater - less]


def _depth(shape: Shape, x: Term, names: Sequence[str] | None) -> Term:
    return reduce(partial(apply, "min"), _margins(shape, x, names))


def _outside(shape: Shape, x: Term, names: Sequence[str] | None) -> list[Term]:
    return [-_depth(part, x, names) for part in (shape.args if isinstance(shape, sp.Or) else [shape])]


def _state(name: str, x: Term, names: Sequence[str] | None) -> Term:
    if names is None:
        raise LyapunovError(
            f"The domain does not know which of its axes is {name}. Give its Box the states by name, as in "
            "Box({x: (-1, 1), y: (-2, 2)}), or take the domain from a Problem or a Certificate."
        )
    if name not in names:
        raise LyapunovError(
            f"The domain is cut by a set that mentions {name}, which is no state. {suggestion(name, names)}"
        )
    return x[list(names).index(name)]


@dataclass(frozen=True, repr=False, eq=False)
class CutDomain(Domain):
    """A box or a ball, cut by other sets. A cut's own boundary is left out, and `volume` is an estimate."""

    whole: Domain
    pieces: tuple[Cut, ...]
    states: tuple[str, ...] | None  # the names of the axes, once they are known

    @staticmethod
    def of(domain: Domain, shape: object, *, kept: bool) -> CutDomain:
        if not isinstance(shape, Domain | Ellipsoid | sp.Rel | sp.And | sp.Or | sp.Not | Program):
            raise LyapunovError(
                f"A domain is cut by a Box, a Ball, an Ellipsoid or a sympy inequality in the states, not by {shape!r}."
            )
        for each in (domain, shape):
            if isinstance(each, Domain):
                require_box_or_ball(each)
        cut = Cut(shape, kept)
        if isinstance(domain, CutDomain):
            return replace(domain, pieces=(*domain.pieces, cut))
        return CutDomain(domain, (cut,), getattr(domain, "names", None))

    def __post_init__(self) -> None:
        self.__dict__.update(lower=self.whole.lower, upper=self.whole.upper, center=self.whole.center)
        if len(self.pieces) > MOST_CUTS:
            raise LyapunovError(f"A domain takes at most {MOST_CUTS} cuts.")

    def __repr__(self) -> str:
        text = repr(self.whole)
        for shape, kept in self.pieces:
            shown = self._written(shape) if isinstance(shape, Program) else shape
            text = f"({text} {'&' if kept else '-'} {shown if isinstance(shown, Domain | Ellipsoid) else f'({shown})'})"
        return text[1:-1]

    def _written(self, wall: Program) -> str:
        if written_length(wall) > LONGEST_SHOWN:
            return "an inequality that is too long to show"
        symbols = [sp.Symbol(name) for name in self.states or (f"x{i + 1}" for i in range(self.dim))]
        return f"{sp.sstr(to_sympy(wall, [symbols])[0][0], full_prec=False)} > 0"

    def for_states(self, names: Sequence[str]) -> Domain:
        if self.states == tuple(names) and getattr(self.whole, "names", None) is None:
            return self
        own = getattr(self.whole, "names", None)
        for shape, _ in self.pieces if own and sorted(own) == sorted(names) and own != tuple(names) else ():
            if _is_positional(shape):
                raise LyapunovError(
                    f"The domain names its axes in the order {', '.join(own or ())}, and the system in the order "
                    f"{', '.join(names)}. So it is not clear which axis is which in the cut {shape!r}. Write the "
                    "domain's Box in the system's order, or the cut by name."
                )
        ordered = CutDomain(self.whole.for_states(names), self.pieces, tuple(names))
        if not ordered.log_volume > -math.inf:
            raise LyapunovError(f"The cuts leave nothing of the domain {ordered!r}.")
        return ordered

    def is_cut_from(self, other: CutDomain) -> bool:
        """Whether it has all of the other's cuts, and so lies within them."""
        return self.states == other.states and {*map(id, other.pieces)} <= {*map(id, self.pieces)}

    @property
    def base(self) -> Domain:
        return self.whole

    @cached_property
    def margins(self) -> tuple[Program, ...]:
        """The `cuts`, before they are scaled."""
        x = variable(0, self.dim)
        parts = ((_margins if kept else _outside)(shape, x, self.states) for shape, kept in self.pieces)
        return tuple(Program([margin]) for part in parts for margin in part)

    @cached_property
    def _spread(self) -> np.ndarray:
        cube = torch.quasirandom.SobolEngine(self.dim, scramble=True, seed=0).draw(2**16, dtype=torch.float64)
        return self.whole.from_unit_cube(cube).numpy()

    @cached_property
    def cuts(self) -> tuple[Program, ...]:
        """Each is scaled by a power of two, to about the distance from its wall in half-widths of the domain."""
        scaled = []
        for margin in self.margins:
            values = Compiled(self._with_slope(margin)).at(self._spread[:4096])
            nearest = values[np.abs(values[:, 0]).argsort()[:32], 1:]
            slope = np.median(np.linalg.norm(np.nan_to_num(nearest, posinf=0, neginf=0), axis=1))
            scaled.append(Program([margin(variable(0, self.dim))[0] * 2.0 ** -np.frexp(slope)[1]]))
        return tuple(scaled)

    def _with_slope(self, wall: Program) -> Program:
        x = variable(0, self.dim)
        return Program([concat([*wall(x), gradient(wall, [x]) * self.half_width])])

    @cached_property
    def walls(self) -> tuple[Program, ...]:
        return self.whole.walls + self.cuts

    @cached_property
    def _values(self) -> Compiled:
        return Compiled(Program([concat(margin(variable(0, self.dim))[0] for margin in self.margins)]))

    @cached_property
    def _slopes(self) -> Compiled:
        return Compiled(Program([concat(self._with_slope(cut)(variable(0, self.dim))[0] for cut in self.margins)]))

    @property
    def volume(self) -> float:
        return exponential(self.log_volume)

    @cached_property
    def log_volume(self) -> float:
        if (share := float(self.contains(self._spread).mean())) < 1e-2:
            share = len(self._draw(4096, torch.Generator().manual_seed(0), exactly=True)) / MOST_DRAWS
        return self.whole.log_volume + math.log(share) if share else -math.inf

    def contains(self, points: Any) -> Any:
        """Whether each of the points, of shape (..., n), lies in the domain. A cut is evaluated in plain floats."""
        return self.whole.contains(points) & (self._values.at(as_points(points, self.dim)) > 0).all(-1)

    def _draw(self, count: int, generator: torch.Generator, exactly: bool = False) -> Tensor:
        """The points that are kept: at least so many, or else all those of `MOST_DRAWS`."""
        found, drawn = list[Tensor](), 0
        while drawn < MOST_DRAWS and (exactly or not found or sum(map(len, found)) < count):
            x = self.whole.sample(2**16 if exactly else min(2**16, max(2 * count, drawn, 16)), generator)
            found, drawn = [*found, x[self.contains(x)]], drawn + len(x)
        return torch.cat(found)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        if not len(kept := self._draw(count, generator)):
            raise LyapunovError(f"The cuts leave nothing of the domain {self!r}.")
        return kept[torch.arange(count, device=kept.device) % len(kept)]

    @cached_property
    def _spares(self) -> np.ndarray:
        return self.sample(4093, torch.Generator().manual_seed(0)).numpy()

    def from_unit_cube(self, points: Tensor) -> Tensor:
        """A point that falls in a cut gives way to one of the domain that its digits choose."""
        x, weights = self.whole.from_unit_cube(points), like(np.sqrt(np.arange(self.dim) + 2.0), points.double())
        chosen = ((points.double() @ weights) * 2**30).long() % len(self._spares)
        return torch.where(self.contains(x)[..., None], x, like(self._spares, x)[chosen])

    def _nearest_cut(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The distance to the nearest cut, negative inside it, and the way from it. Both are in half-widths."""
        values = self._slopes.at(x.detach()).nan_to_num(0, 0, 0).unflatten(-1, (-1, self.dim + 1))
        sizes = values[..., 1:].norm(dim=-1, keepdim=True)
        values = torch.where(sizes > 0, values / sizes, like(np.eye(self.dim + 1)[0], x))
        nearest = values.take_along_dim(values[..., :1].argmin(-2, keepdim=True), -2)[..., 0, :]
        return nearest[..., :1], nearest[..., 1:]

    def _towards_cuts(self, x: Tensor, most: float) -> Tensor:
        """Newton's steps to just clear of the nearest cut. None moves a point towards it by more than `most`."""
        for _ in range(6):
            distance, way = self._nearest_cut(x)
            x = self.whole.project(x - (distance - 1e-7).clamp(-0.5, most) * way * self._like("half_width", x))
        return x

    def project(self, points: Tensor) -> Tensor:
        x = self.whole.project(points)
        if not (outside := ~self.contains(x)).any():
            return x
        return x.masked_scatter(outside[..., None], self._towards_cuts(x[outside], 0.0))

    def to_boundary(self, points: Tensor) -> tuple[Tensor, Tensor]:
        scale, (edge, normal) = self._like("half_width", points), self.whole.to_boundary(points)
        on = self._towards_cuts(points, 0.5)
        distance, way = self._nearest_cut(on)
        gap, other = (((each - points) / scale).norm(dim=-1, keepdim=True) for each in (on, edge))
        nearer = (gap < other) & (distance.abs() < 1e-3)
        return torch.where(nearer, on, edge), torch.where(
            nearer, -torch.nn.functional.normalize(way / scale, dim=-1), normal
        )

    def edges(self, point: np.ndarray) -> list[Face]:
        return self.whole.edges(point)

    def _within(self, cover: Cover) -> Cover:
        return cover.cut(*(cut(cover.point)[0] for cut in self.cuts))

    def cover(self, z: Term) -> Cover:
        return self._within(self.whole.cover(z))

    def constraints(self, x: Term) -> list[Term]:
        return [*self.whole.constraints(x), *(cut(x)[0] for cut in self.cuts)]

    def boundary(self, z: Term, without: Sequence[Face] = ()) -> tuple[Cover, Term]:
        cover, normal = self.whole.boundary(z, without)
        return self._within(cover), normal

    def reach(self, matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
        return self.whole.reach(matrix, point)

    def room(self, matrix: np.ndarray, point: np.ndarray, safety: float) -> float:
        return self.whole.room(matrix, point, safety)

    def farthest(self, point: np.ndarray) -> float:
        return self.whole.farthest(point)


def as_set(name: str, given: object, domain: Domain, states: Sequence[str]) -> Domain | Ellipsoid:
    """A bounded set of states. An inequality stands for the part of the domain in which it holds."""
    if isinstance(given, sp.Rel | sp.And | sp.Or | sp.Not):
        given = domain & given
    if not isinstance(given, Domain | Ellipsoid):
        raise LyapunovError(f"{name} must be a Box, a Ball, an Ellipsoid or a sympy inequality, not {given!r}.")
    if given.dim != len(states):
        raise LyapunovError(f"{name} has {given.dim} axes, but there are {len(states)} states: {', '.join(states)}.")
    if isinstance(given, Ellipsoid):
        return given
    require_box_or_ball(given)
    return given.for_states(states)

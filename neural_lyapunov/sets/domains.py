"""The sets of states on which a Lyapunov function is trained and proved."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..errors import LyapunovError, UnsupportedError, require_number
from ..graph.arrays import as_vector
from ..graph.terms import Program, Term, apply, squared_norm, variable
from ..names import positions, state_name
from .brackets import as_array, brackets
from .cover import Cover, between
from .sampling import directions, uniform

if TYPE_CHECKING:
    from .cuts import CutDomain

Face = tuple[int, int]  # of a box: its axis, and −1 for the lower or 1 for the upper


def log_ball_volume(dim: int, radius: float) -> float:
    return dim * (math.log(math.pi) / 2 + math.log(radius)) - math.lgamma(dim / 2 + 1)


def exponential(logarithm: float) -> float:
    """It is ∞ or 0 where no float holds it, as happens to volumes in many states."""
    with np.errstate(over="ignore", under="ignore"):
        return float(np.exp(logarithm))


class Domain(ABC):
    """A bounded set of states. `lower` and `upper` are the corners of a box around it.

    `domain & other` keeps the part that lies in another set, and `domain - other` takes that part out. The other is a
    `Box`, a `Ball`, an `Ellipsoid`, or a sympy inequality in the states.
    """

    lower: np.ndarray
    upper: np.ndarray
    center: np.ndarray

    def __and__(self, other: object) -> CutDomain:
        from .cuts import CutDomain

        return CutDomain.of(self, other, kept=True)

    __rand__ = __and__

    def __sub__(self, other: object) -> CutDomain:
        from .cuts import CutDomain

        return CutDomain.of(self, other, kept=False)

    @property
    def base(self) -> Domain:
        """The box or the ball from which it is cut."""
        return self

    @property
    def cuts(self) -> tuple[Program, ...]:
        """Functions of the state, each of about unit size. The domain is where all are positive in its `base`."""
        return ()

    @cached_property
    def walls(self) -> tuple[Program, ...]:
        """Functions like the `cuts`, for all of its boundary. A box has its lower faces first, and then its upper."""
        x = variable(0, self.dim)
        gaps = (x - self.lower) / self.half_width, (self.upper - x) / self.half_width
        return tuple(Program([entry]) for gap in gaps for entry in gap.split())

    def edges(self, point: np.ndarray) -> list[Face]:
        """The faces on which a point lies."""
        return []

    def open_walls(self, point: np.ndarray) -> list[Program]:
        """The `walls`, but for the `edges` of a point."""
        edges = [axis + self.dim * (side > 0) for axis, side in self.edges(point)]
        return [wall for i, wall in enumerate(self.walls) if i not in edges]

    @property
    def dim(self) -> int:
        return len(self.lower)

    @property
    def half_width(self) -> np.ndarray:
        return (self.upper - self.lower) / 2

    def _like(self, name: str, points: Any) -> Any:
        """One of the vectors above, in a form that can be combined with `points`, an array or a tensor."""
        if not isinstance(points, Tensor):
            return getattr(self, name)
        return _tensor(self, name, points.dtype, points.device)

    @property
    @abstractmethod
    def volume(self) -> float:
        """It is ∞ or 0 if no float holds it. `log_volume` is then still right."""

    @property
    def log_volume(self) -> float:
        return math.log(self.volume)

    @abstractmethod
    def contains(self, points: Any) -> Any:
        """Whether each of the points, of shape (..., n), lies in the domain. Rounding admits none that does not."""

    @abstractmethod
    def from_unit_cube(self, points: Tensor) -> Tensor:
        """Map points of [0, 1]ⁿ into the domain so that uniform points stay uniform."""

    @abstractmethod
    def project(self, points: Tensor) -> Tensor:
        """The nearest points of the domain."""

    @abstractmethod
    def to_boundary(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For each point a boundary point close to it, and the outward unit normal there."""

    # The methods from here to `farthest` serve proofs. They are about the box around the domain, unless it has its own.

    def cover(self, z: Term) -> Cover:
        """The domain, as the image of z in [−1, 1]ⁿ along the states' own axes."""
        return Cover(between(self.lower, self.upper, z))

    def constraints(self, x: Term) -> list[Term]:
        """Terms that are not negative if x is in the domain."""
        return [apply("min", x - self.lower, self.upper - x)]

    def boundary(self, z: Term, without: Sequence[Face] = ()) -> tuple[Cover, Term]:
        """The boundary of the `base`, and a vector that points straight out. At a corner there is one for each face."""
        axes = np.eye(self.dim)
        normals = [side * axes[i] for side in (1, -1) for i in range(self.dim) if (i, side) not in without]
        return self.cover(z)._replace(faces=np.array(normals).T), variable(1, self.dim)

    def reach(self, matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
        """A bound on each entry of |matrix·(x − point)| over the domain, up to rounding."""
        return np.abs(matrix) @ np.maximum(self.upper - point, point - self.lower)

    def room(self, matrix: np.ndarray, point: np.ndarray, safety: float) -> float:
        """An r for which point + matrix·u is in the `base` whenever ‖u‖ ≤ r, or else beyond one of the point's `edges`.

        The factor `safety` covers rounding.
        """
        gaps = np.minimum(self.upper - point, point - self.lower)
        for axis, _ in self.edges(point):
            gaps[axis] = self.upper[axis] - self.lower[axis]
        return float((gaps / np.linalg.norm(matrix, axis=1)).min() / safety)

    def farthest(self, point: np.ndarray) -> float:
        """The greatest distance from the point to one of the domain, up to rounding."""
        return float(np.linalg.norm(self.reach(np.eye(self.dim), point)))

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Uniform points of shape (count, n), in float64, on the generator's device."""
        return self.from_unit_cube(uniform((count, self.dim), generator))

    def for_states(self, names: Sequence[str]) -> Domain:
        """This domain with its axes in the order of the named states."""
        if self.dim != len(names):
            raise LyapunovError(f"domain has {self.dim} axes, but there are {len(names)} states: {', '.join(names)}.")
        return self


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Box(Domain):
    """The states between two corners: `Box([-1, -2], [1, 2])`, or by name in any order: `Box({x: (-1, 1), ...})`."""

    lower: np.ndarray
    upper: np.ndarray
    center: np.ndarray
    names: tuple[str, ...] | None

    def __init__(self, lower: Any, upper: Any = None) -> None:
        names = None
        if upper is None:
            try:
                pairs = list(lower.items() if isinstance(lower, Mapping) else lower)
                names = tuple(state_name(key) for key, _ in pairs)
                lower, upper = zip(*(bounds for _, bounds in pairs), strict=True)
            except (TypeError, ValueError):
                raise LyapunovError("Box takes lower and upper, or a dict from each state to (low, high).") from None
            positions(names, names, "bounds")
        low = as_vector(lower, "lower")
        high = as_vector(upper, "upper", len(low))
        for i in np.flatnonzero(~(low < high)):
            axis = names[i] if names else f"axis {i}"
            hint = "" if names else " They are two corners, not one pair for each state."
            raise LyapunovError(f"lower must be below upper, but for {axis} they are {low[i]:g} and {high[i]:g}.{hint}")
        _require_float_size(low, high)
        self.__dict__.update(lower=low, upper=high, center=as_vector(low / 2 + high / 2, "center"), names=names)

    def __repr__(self) -> str:
        if self.names:
            return f"Box({dict(zip(self.names, np.c_[self.lower, self.upper].tolist(), strict=True))})"
        return f"Box({self.lower.tolist()}, {self.upper.tolist()})"

    @property
    def volume(self) -> float:
        fractions, exponents = np.frexp(self.upper - self.lower)  # a partial product may overflow if the whole does not
        with np.errstate(over="ignore", under="ignore"):
            return float(np.ldexp(fractions.prod(), exponents.sum()))

    @property
    def log_volume(self) -> float:
        return float(np.log(self.upper - self.lower).sum())

    def contains(self, points: Any) -> Any:
        low, high = brackets(points, self.dim)
        return ((low >= self._like("lower", low)) & (high <= self._like("upper", low))).all(-1)

    def from_unit_cube(self, points: Tensor) -> Tensor:
        return self.project(
            torch.addcmul(self._like("lower", points), points, self._like("half_width", points), value=2)
        )

    def project(self, points: Tensor) -> Tensor:
        return points.clamp(self._like("lower", points), self._like("upper", points))

    def to_boundary(self, points: Tensor) -> tuple[Tensor, Tensor]:
        offset = (points - self._like("center", points)) / self._like("half_width", points)
        nearest = torch.nn.functional.one_hot(offset.abs().argmax(-1), self.dim).bool()
        face = torch.where(offset > 0, self._like("upper", points), self._like("lower", points))
        return torch.where(nearest, face, self.project(points)), nearest * (2 * (offset > 0).to(points.dtype) - 1)

    def edges(self, point: np.ndarray) -> list[Face]:
        ends = (-1, self.lower), (1, self.upper)
        return [(axis, side) for side, bounds in ends for axis in np.flatnonzero(point == bounds).tolist()]

    def for_states(self, names: Sequence[str]) -> Domain:
        if self.names is None:
            return super().for_states(names)
        require_box_or_ball(self)  # what a subclass adds to the set cannot be put in another order
        order = positions(self.names, names, "bounds")
        if missing := [name for i, name in enumerate(names) if i not in order]:
            raise LyapunovError(f"bounds are missing for {', '.join(missing)}.")
        return Box(self.lower[np.argsort(order)], self.upper[np.argsort(order)])


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Ball(Domain):
    """The states within `radius` of `center`."""

    center: np.ndarray
    radius: float

    def __init__(self, center: Any, radius: float) -> None:
        center, radius = as_vector(center, "center"), require_number("radius", radius, above=0)
        if radius < 1e-12 * np.abs(center).max():
            raise LyapunovError(f"radius {radius:g} is too small for floats to resolve around this center.")
        _require_float_size(center, center + min(radius, 1e200))
        lower, upper = np.nextafter(center - radius, -np.inf), np.nextafter(center + radius, np.inf)
        self.__dict__.update(
            center=center, radius=radius, lower=as_vector(lower, "radius"), upper=as_vector(upper, "radius")
        )

    def __repr__(self) -> str:
        return f"Ball({self.center.tolist()}, {self.radius})"

    @property
    def volume(self) -> float:
        return exponential(self.log_volume)

    @property
    def log_volume(self) -> float:
        return log_ball_volume(self.dim, self.radius)

    def contains(self, points: Any) -> Any:
        low, high = brackets(points, self.dim)
        x = as_array(low)
        with np.errstate(over="ignore"):
            if high is not low:
                x = np.where(x < self.center, x, as_array(high))  # the corner that is farthest from the centre
            squares = (((x - self.center) / self.radius) ** 2).sum(-1)
        inside = squares <= 1
        if np.count_nonzero(on_rim := abs(squares - 1) < (self.dim + 8) * 2.0**-52):
            inside = np.array(inside)
            inside[on_rim] = [self._holds_exactly(point) for point in x[on_rim]]
        return torch.as_tensor(inside, device=low.device) if isinstance(low, Tensor) else inside[()]

    def _holds_exactly(self, point: np.ndarray) -> bool:
        offsets = (Fraction(entry) - Fraction(middle) for entry, middle in zip(point, self.center, strict=True))
        return sum(offset**2 for offset in offsets) <= Fraction(self.radius) ** 2

    def from_unit_cube(self, points: Tensor) -> Tensor:
        normal = torch.special.ndtri(points.clamp(1e-7, 1 - 1e-7))
        length = normal.norm(dim=-1, keepdim=True).clamp_min(1e-12)
        share = torch.special.gammainc(torch.full_like(length, self.dim / 2), length**2 / 2)  # χ²'s distribution
        return self.project(self._like("center", points) + normal * (self.radius * share ** (1 / self.dim) / length))

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        offset = directions(count, self.dim, generator) * uniform((count, 1), generator) ** (1 / self.dim)
        return self._like("center", offset) + self.radius * offset

    def project(self, points: Tensor) -> Tensor:
        center = self._like("center", points)
        # Far enough inside the sphere that rounding, in the points' own precision, does not put them back outside.
        margin = 8 * torch.finfo(points.dtype).eps * (self.radius + float(np.linalg.norm(self.center)))
        excess = (points - center).norm(dim=-1, keepdim=True) / max(self.radius - margin, self.radius / 2)
        return torch.where(excess > 1, center + (points - center) / excess.clamp_min(1), points)

    def to_boundary(self, points: Tensor) -> tuple[Tensor, Tensor]:
        center = self._like("center", points)
        offset = (points - center) / self.radius
        offset = torch.where(offset.norm(dim=-1, keepdim=True) > 1e-12, offset, 1)  # the centre has no direction
        normal = torch.nn.functional.normalize(offset, dim=-1)
        return center + self.radius * normal, normal

    def cover(self, z: Term) -> Cover:
        x = between(self.lower, self.upper, z)
        return Cover(x, self.constraints(x))

    def constraints(self, x: Term) -> list[Term]:
        return [1 - squared_norm((x - self.center) / self.radius)]

    @cached_property
    def walls(self) -> tuple[Program, ...]:
        return (Program(self.constraints(variable(0, self.dim))),)

    def boundary(self, z: Term, without: Sequence[Face] = ()) -> tuple[Cover, Term]:
        x, (inside,), *_ = self.cover(z)
        return Cover(x).on(inside), x - self.center

    def reach(self, matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
        return np.linalg.norm(matrix, axis=1) * self.radius + np.abs(matrix) @ np.abs(self.center - point)

    def room(self, matrix: np.ndarray, point: np.ndarray, safety: float) -> float:
        gap = self.radius - np.linalg.norm(point - self.center) * safety
        return float(gap / np.linalg.norm(matrix, 2) / safety)

    def farthest(self, point: np.ndarray) -> float:
        return math.dist(point, self.center) + self.radius


_PROVED_PARTS = ("base", "cuts", "edges", "open_walls", "cover", "constraints", "boundary", "reach", "room", "farthest")


def require_box_or_ball(domain: Domain) -> None:
    """The prover knows these two sets and their cuts, and would take any other for one. A subclass may only add."""
    from .cuts import CutDomain

    if type(domain) is CutDomain:
        domain = domain.base
    kind, name = Ball if isinstance(domain, Ball) else Box, type(domain).__name__
    if not isinstance(domain, kind):
        raise UnsupportedError(f"Only a Box or a Ball can be proved, not a {name}. Cut one to its shape with & and -.")
    for part in (*sorted(Domain.__abstractmethods__), *_PROVED_PARTS, "walls"):
        if getattr(type(domain), part) is not getattr(kind, part) or (part in vars(domain) and part != "walls"):
            raise UnsupportedError(
                f"The domain {name} has its own `{part}`, so it may be another set than a {kind.__name__}. Only a Box "
                "or a Ball can be proved: cut one to its shape with & and -."
            )


@lru_cache(256)  # domains are immutable, and compare by identity
def _tensor(domain: Domain, name: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Made once: a step of training is too short to build it again, or to wait for its copy to a GPU."""
    with torch.inference_mode(False):
        exact = torch.tensor(getattr(domain, name), dtype=torch.float64)
        vector = exact.to(dtype)
        if inward := {"lower": 1, "upper": -1}.get(name):  # a narrower dtype must not widen the box
            moved = torch.nextafter(vector, torch.full_like(vector, inward * math.inf))
            vector = torch.where(inward * (vector - exact) < 0, moved, vector)
        return vector.to(device)


def _require_float_size(*corners: np.ndarray) -> None:
    if np.abs(corners).max() > 1e150:
        raise LyapunovError("The domain must lie within ±1e150, or the squares of its states overflow.")

"""The sets of states on which a Lyapunov function is trained and proved."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import LyapunovError, require_number
from ..symbolic.arrays import as_points, as_vector
from .names import positions, state_name
from .sampling import directions, uniform


def unit_ball_volume(dim: int) -> float:
    return math.pi ** (dim / 2) / math.gamma(dim / 2 + 1)


class Domain(ABC):
    """A closed, bounded, convex set of states. `lower` and `upper` are the corners of the box around it."""

    lower: np.ndarray
    upper: np.ndarray
    center: np.ndarray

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
    def volume(self) -> float: ...

    @abstractmethod
    def contains(self, points: Any) -> Any:
        """Whether each of the points, of shape (..., n), lies in the domain."""

    @abstractmethod
    def from_unit_cube(self, points: Tensor) -> Tensor:
        """Map points of [0, 1]ⁿ into the domain so that uniform points stay uniform."""

    @abstractmethod
    def project(self, points: Tensor) -> Tensor:
        """The nearest points of the domain."""

    @abstractmethod
    def to_boundary(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For each point a boundary point close to it, and the outward unit normal there."""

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
        return float(np.prod(self.upper - self.lower))

    def contains(self, points: Any) -> Any:
        x = as_points(points, self.dim)
        return ((x >= self._like("lower", x)) & (x <= self._like("upper", x))).all(-1)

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

    def for_states(self, names: Sequence[str]) -> Domain:
        if self.names is None:
            return super().for_states(names)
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
        return unit_ball_volume(self.dim) * self.radius**self.dim

    def contains(self, points: Any) -> Any:
        x = as_points(points, self.dim)
        return ((x - self._like("center", x)) ** 2).sum(-1) <= self.radius**2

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


@lru_cache(256)  # domains are immutable, and compare by identity
def _tensor(domain: Domain, name: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Made once: a step of training is too short to build it again, or to wait for its copy to a GPU."""
    with torch.inference_mode(False):
        return torch.tensor(getattr(domain, name), dtype=dtype, device=device)


def _require_float_size(*corners: np.ndarray) -> None:
    if np.abs(corners).max() > 1e150:
        raise LyapunovError("The domain must lie within ±1e150, or the squares of its states overflow.")

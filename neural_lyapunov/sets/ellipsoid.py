"""Ellipsoids ‖L·(x − center)‖ ≤ radius, and frames of coordinates that are proved to cover them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import LyapunovError
from ..graph.arrays import as_points, as_vector, like
from ..graph.rounding import rounding
from ..graph.terms import Program, Term, as_term, linear, squared_norm, variable
from .brackets import as_array, brackets
from .cover import Cover
from .domains import Ball, Domain, exponential, log_ball_volume

# L times its computed inverse is within this of the identity, in the 2-norm; an `Ellipsoid` is `valid` only then.
INVERSE_ERROR = 1e-7
WIDER = 1 + 100 * INVERSE_ERROR  # covers that error, and the rounding of the few steps in which it is used
EXTREME = 1e100  # radii and entries stay within this factor of 1, so that their squares neither overflow nor underflow


def _read_only(values: np.ndarray) -> np.ndarray:
    copy = np.array(values, float)
    copy.setflags(write=False)
    return copy


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Ellipsoid:
    """The states with (x − center)ᵀ·P·(x − center) ≤ 1, for a symmetric positive definite matrix P.

    That is ‖matrix·(x − center)‖ ≤ radius too, up to the rounding of the factorisation.
    """

    center: np.ndarray
    matrix: np.ndarray  # L
    radius: float
    _given: np.ndarray | None = None  # P, if it is that which defines the set

    def __init__(self, center: ArrayLike, P: ArrayLike) -> None:
        center = as_vector(center, "center")
        P = np.asarray(as_points(P, len(center), "P"), float).reshape(-1, len(center))
        if len(P) != len(center) or not np.isfinite(P).all() or np.abs(P - P.T).max() > 1e-10 * np.abs(P).max():
            raise LyapunovError(f"P must be a finite symmetric matrix of shape ({len(center)}, {len(center)}).")
        try:
            factor = np.linalg.cholesky((P + P.T) / 2).T
        except np.linalg.LinAlgError:
            raise LyapunovError("P must be positive definite, or the set is no ellipsoid.") from None
        self.__dict__.update(center=center, matrix=_read_only(factor), radius=1.0, _given=_read_only(P))
        if not self.valid:
            raise LyapunovError("P is too near to singular, or too extreme in size, for floats to resolve the set.")

    @staticmethod
    def of(center: np.ndarray, matrix: np.ndarray, radius: float) -> Ellipsoid:
        shape = object.__new__(Ellipsoid)
        shape.__dict__.update(center=_read_only(center), matrix=_read_only(matrix), radius=radius)
        return shape

    @property
    def dim(self) -> int:
        return len(self.center)

    @property
    def P(self) -> np.ndarray:
        return self.matrix.T @ self.matrix / self.radius**2 if self._given is None else self._given

    def __repr__(self) -> str:
        return f"Ellipsoid({self.center.tolist()}, {self.P.tolist()})"

    def contains(self, points: Any) -> Any:
        """Whether each of the points, of shape (..., n), lies in it. Rounding admits none that does not."""
        low, high = brackets(points, self.dim)
        inside = self.holds(x := as_array(low), x if high is low else as_array(high))
        return torch.as_tensor(inside, device=low.device) if isinstance(low, Tensor) else inside

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        unit = Ball(np.zeros(self.dim), 1.0).sample(count, generator)
        return like(self.center, unit) + self.radius * unit @ like(self.inverse.T, unit)

    def constraints(self, x: Term) -> list[Term]:
        """A term that is not negative exactly if x lies in it."""
        if self._given is None:
            return [1 - self.level(x) / as_term(self.radius) ** 2]
        return [1 - ((x - self.center) * linear(self._given, x - self.center)).sum()]

    @cached_property
    def _key(self) -> tuple[bytes, bytes, float]:
        return self.center.tobytes(), self.matrix.tobytes(), self.radius

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ellipsoid) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def with_radius(self, radius: float) -> Ellipsoid:
        return Ellipsoid.of(self.center, self.matrix, radius)

    @cached_property
    def inverse(self) -> np.ndarray:
        scale = np.abs(self.matrix).max(0) + 1e-300
        return _read_only(np.linalg.pinv(self.matrix / scale, rcond=1e-15) / scale[:, None])

    @property
    def valid(self) -> bool:
        if not (np.abs(self.matrix).max() < EXTREME and np.abs(self.inverse).max() < EXTREME):
            return False
        n, sizes = len(self.center), np.abs(self.matrix) @ np.abs(self.inverse)
        error = np.abs(self.matrix @ self.inverse - np.eye(n)) + rounding(n) * sizes
        squares = 0 if self._given is None else rounding(n) * (sizes.T @ sizes).sum()  # by which LᵀL may differ from P
        return bool(error.sum() + squares < INVERSE_ERROR)

    @property
    def volume(self) -> float:
        return exponential(self.log_volume)

    @cached_property
    def log_volume(self) -> float:
        return log_ball_volume(len(self.center), self.radius) - float(np.linalg.slogdet(self.matrix)[1])

    @cached_property
    def _safe_radius(self) -> float:
        """Rounding moves L·d by a few units in the last place of |L|·|d|, and |d| is at most about |L⁻¹|·|L·d|."""
        sizes = np.abs(self.matrix) @ np.abs(self.inverse)
        return self.radius * (1 - rounding(self.dim) * (1 + sizes.sum()) ** (1 if self._given is None else 2))

    def holds(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Whether all points between `low` and `high` lie in this `valid` ellipsoid, whatever the rounding."""
        with np.errstate(all="ignore"):
            spread = 0 if high is low else 2 * ((high - low) @ np.abs(self.matrix.T)).sum(-1)
            return self.norms(low) + spread <= self._safe_radius

    def level(self, x: Term) -> Term:
        """‖L·(x − center)‖² as a term."""
        return squared_norm(linear(self.matrix, x - self.center))

    @property
    def quadratic(self) -> Program:
        """`level` as a program. Programs compare by identity, so it is one and the same for every radius."""
        return _quadratic(self.with_radius(1.0))

    def norms(self, points: Any) -> Any:
        """‖L·(x − center)‖ at points of shape (..., n)."""
        return (((points - like(self.center, points)) @ like(self.matrix.T, points)) ** 2).sum(-1) ** 0.5

    def frame(self, z: Term) -> Term:
        """States for z in [−1, 1]ⁿ that include the whole ellipsoid."""
        return linear(self.inverse, z * (self.radius * WIDER)) + self.center

    def outside(self, x: Term) -> Term:
        """A term that is positive on the surface and beyond."""
        return self.level(x) - self.radius**2 / WIDER

    def cover(self, z: Term) -> Cover:
        return Cover(x := self.frame(z), [self.radius**2 * WIDER - self.level(x)])

    def cover_of(self, domain: Domain, z: Term) -> Cover:
        """A cover of the domain along this ellipsoid's axes."""
        reach = domain.reach(self.matrix, self.center)
        x = linear(self.inverse, z * (reach + (WIDER - 1) * np.linalg.norm(reach))) + self.center
        return Cover(x, domain.constraints(x))

    def largest_radius(self, domain: Domain) -> float:
        """A radius at which it lies strictly inside the domain's base, but for its centre's `edges`. It may be ≤ 0."""
        return domain.room(self.inverse, self.center, WIDER)

    def at_most(self, log_volume: float) -> Ellipsoid:
        """The ellipsoid, shrunk about its centre if it has more than this volume."""
        return self.with_radius(self.radius * math.exp(min(0, log_volume - self.log_volume) / len(self.center)))


@lru_cache(1024)
def _quadratic(shape: Ellipsoid) -> Program:
    return Program([shape.level(variable(0, shape.dim))])

"""Choosing the quadratic whose smallest invariant ellipsoid, under the disturbances, is least. It is not trusted."""

import math
from contextlib import suppress

import numpy as np
import scipy.linalg
import scipy.optimize

from ..errors import NotProvedError
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.stability import UndecidedError, motion_jacobian
from ..systems.system import System
from .extremes import corners, inward, motions, rays, square_change
from .shapes import common_matrix, linearisation
from .sketch import Sketch, reaching

NONE = 1e3  # stands for the logarithm of a volume where no ellipsoid is invariant
SMALLEST = 1e-6  # of the domain: no smaller attractor is sought
THINNEST = 0.05  # of an ellipsoid's longest axis, in half-widths of the domain; a shorter one counts against it
TUNED_STATES = 4  # up to here the quadratic is tuned on the nonlinear system


def attractor_sketch(system: System, domain: Domain) -> Sketch:
    size = _Size(system, domain)
    best = min(_linear_optima(system, domain, size.rows), key=size.logarithm)
    upper = np.triu_indices(system.dim)

    def changed(entries: np.ndarray) -> np.ndarray:
        step = np.zeros((system.dim,) * 2)
        step[upper] = np.r_[0, entries]  # the scale of a quadratic means nothing
        return scipy.linalg.expm(step) @ best

    if 1 < system.dim <= TUNED_STATES:
        count = len(upper[0]) - 1
        options = {
            "initial_simplex": 0.25 * np.eye(count + 1, count, -1),
            "maxfev": 25 * count,
            "fatol": 3e-3,
            "xatol": 0.05,
        }
        tuned = scipy.optimize.minimize(
            lambda e: size.logarithm(changed(e)), np.zeros(count), (), "Nelder-Mead", options=options
        )
        best = changed(tuned.x)
    shape = Ellipsoid.of(system.fixed_point, best, 1.0)
    if (low := size.radius(shape)) < 0:
        raise NotProvedError(
            f"No ellipsoid in the domain is found that {', '.join(map(str, system.disturbances))} cannot push the "
            "state out of. The disturbances may be too strong for the system, or the domain too narrow for them."
        )
    return reaching(Sketch(shape.quadratic, shape, low**2), system, domain)


def _linear_optima(system: System, domain: Domain, rows: np.ndarray) -> list[np.ndarray]:
    """Matrices L. For ẋ = A·x + b with each push b in an ellipsoid, the best is one of a family with one parameter."""
    scale, identity, found = domain.half_width, np.eye(system.dim), [np.diag(1 / domain.half_width)]
    with suppress(UndecidedError, np.linalg.LinAlgError):
        A = linearisation(system, domain) * scale / scale[:, None]
        pushes = np.nan_to_num(motions(system, system.fixed_point[None], rows)[:, 0] / scale)
        if system.discrete:  # as Cayley's transform sees them
            pushes = np.linalg.solve(identity + motion_jacobian(system) * scale / scale[:, None] / 2, pushes.T).T
        spread, slowest = pushes.T @ pushes / max((pushes**2).sum(), 1e-300), -np.linalg.eigvals(A).real.max()
        for share in (0.2, 0.35, 0.5, 0.65, 0.8):
            for floor in (1e-3, 3e-2):
                X = scipy.linalg.solve_continuous_lyapunov(A / slowest + share * identity, -spread - floor * identity)
                found.append(np.linalg.cholesky(np.linalg.inv(X)).T / scale)
        if (P := common_matrix(system, domain)) is not None:
            found.append(np.linalg.cholesky(P).T)
    return found


class _Size:
    def __init__(self, system: System, domain: Domain) -> None:
        self.system, self.domain, self.rows = system, domain, corners(system, system.ranges)
        self.rays = rays(system.dim, 64 * system.dim)

    def _rise(self, shape: Ellipsoid, radii: np.ndarray) -> np.ndarray:
        """At each radius, the fastest that the norm grows."""
        u = (radii[:, None, None] * self.rays).reshape(-1, shape.dim)
        offsets = u @ shape.inverse.T
        with np.errstate(all="ignore"):
            moves = motions(self.system, shape.center + offsets, self.rows) @ shape.matrix.T
        rises = np.where(inward(self.system, self.domain, offsets), square_change(self.system, u, moves), -np.inf)
        return rises.reshape(len(radii), -1).max(1).clip(-1e100, 1e100) / radii

    def radius(self, shape: Ellipsoid) -> float:
        """The least at which the norm falls all round. If there is none, it is minus the least rate of growth."""
        widest = shape.largest_radius(self.domain) if shape.valid else 0.0
        if not widest > 0:
            return -1e100
        radii = widest * np.r_[np.geomspace(SMALLEST, 0.03, 6), np.geomspace(0.06, 1, 10)]
        if (rises := self._rise(shape, radii)).min() >= 0:
            return -float((rises / radii).min()) - 1e-300
        if not (first := int(np.argmax(rises < 0))):
            return float(radii[0])
        radii = np.geomspace(radii[first - 1], radii[first], 6)
        rises = self._rise(shape, radii)
        first = max(1, int(np.argmax(rises < 0)))
        return float(np.interp(0, rises[[first, first - 1]], radii[[first, first - 1]]))

    def logarithm(self, matrix: np.ndarray) -> float:
        radius = self.radius(shape := Ellipsoid.of(self.system.fixed_point, matrix, 1.0))
        if not radius > 0:
            return NONE + math.log1p(-radius)
        # Where a disturbance cannot reach some state, the least ellipsoid is flat, and no search could prove that.
        axes = np.linalg.svd(shape.inverse / self.domain.half_width[:, None], compute_uv=False)
        return float(np.log(radius * (axes + (THINNEST * axes[0]) ** 2 / axes)).sum())

"""Choosing the shape of the core. Nothing here is trusted: whatever it suggests is then proved."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.special
import torch

from ..clock import tick
from ..errors import EquilibriumError, NotProvedError, show
from ..graph.derivative import differentiate
from ..graph.evaluation import Compiled
from ..graph.terms import Program, variable
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..sets.sampling import directions, uniform
from ..systems.stability import as_flow, motion_jacobian, stable_linearisation
from ..systems.system import System
from .extremes import corners, motions, square_change


def hessian(V: Program, point: np.ndarray) -> np.ndarray:
    n = len(point)
    x, u, v = (variable(i, n) for i in range(3))
    second = differentiate(Program(differentiate(V, [x], [u])[1]), [x, u], [v])[1]
    axes = np.eye(n)
    return (
        Compiled(Program(second)).at(np.tile(point, (n * n, 1)), axes.repeat(n, 0), np.tile(axes, (n, 1))).reshape(n, n)
    )


def _jacobian(system: System, point: np.ndarray | None = None, parameters: np.ndarray | None = None) -> np.ndarray:
    tick(1e-5 * len(system.program.nodes))
    return as_flow(system, motion_jacobian(system, point, parameters))


def _sides(system: System, domain: Domain) -> list[np.ndarray]:
    """The Jacobians about a kink at the fixed point, if there is one and they are all stable; else none."""
    if not any(node.op in ("abs", "relu", "max", "min", "piecewise") for node in system.program.nodes):
        return []
    scale, x0 = domain.half_width, system.fixed_point
    steps = (
        1e-7
        * scale
        * directions(max(system.dim + 2, 128 // system.dim), system.dim, torch.Generator().manual_seed(0)).numpy()
    )
    far, near = (np.array([_jacobian(system, x0 + k * step) for step in [*steps, *-steps]]) for k in (1, 1 / 16))
    # Between sides the slopes differ by an amount that does not shrink towards the fixed point.
    jump, drift, size = (np.abs(x * scale / scale[:, None]).max() for x in (near - _jacobian(system), far - near, near))
    if jump > max(1e-3 * size, 10 * drift) and np.isfinite(near).all() and np.linalg.eigvals(near).real.max() < 0:
        return list(near)
    return []


@lru_cache(4)  # systems and domains are immutable, and compare by identity
def linearisation(system: System, domain: Domain) -> np.ndarray:
    """The Jacobian at the fixed point, `as_flow`. At a kink it is the mean of the sides, or one of them.

    A region needs it to be stable, and needs room about the fixed point for a core.
    """
    x0, scale = system.fixed_point, domain.half_width
    if not Ellipsoid.of(x0, np.diag(1 / scale), 1.0).largest_radius(domain) > 1e-15 * np.abs(x0 / scale).max():
        raise on_the_boundary(system, domain)
    if not (sides := _sides(system, domain)):
        return stable_linearisation(system)
    mean = np.mean(sides, axis=0)
    return mean if np.linalg.eigvals(mean).real.max() < 0 else sides[0]


def on_the_boundary(system: System, domain: Domain) -> EquilibriumError:
    return EquilibriumError(
        f"The equilibrium {show(system.fixed_point)} lies on the boundary of the domain {domain}. It must lie strictly "
        "inside, or on a face of a box that the formulas show no trajectory to cross. Extend the domain past it."
    )


@lru_cache(4)
def common_matrix(system: System, domain: Domain) -> np.ndarray | None:
    """A P for which xᵀPx decreases fastest on the worst side of a kink, and at the worst ends of the ranges."""
    jacobians, scale, n = _sides(system, domain), domain.half_width, system.dim
    if system.ranges:
        jacobians += [_jacobian(system, parameters=row) for row in corners(system, system.ranges)]
    if not (jacobians and np.isfinite(jacobians).all()):
        return None
    start = np.linalg.cholesky(lyapunov_matrices(system, domain)[1] * scale * scale[:, None]).T / scale
    A = start @ np.array(jacobians) @ np.linalg.inv(start)
    A /= np.abs(A).max()

    def worst_rate(entries: np.ndarray, sharpness: float) -> tuple[float, np.ndarray]:
        """A soft maximum of the eigenvalues of the symmetric part of L·A·L⁻¹, and its gradient in L."""
        tick(1e-4 + 1e-7 * A.size)
        L = entries.reshape(n, n)
        B = L @ A @ (inverse := np.linalg.inv(L))
        values, vectors = np.linalg.eigh(B + B.transpose(0, 2, 1))
        W = vectors * scipy.special.softmax(sharpness * values)[:, None] @ vectors.transpose(0, 2, 1)
        gradient = 2 * (W @ B.transpose(0, 2, 1) - B.transpose(0, 2, 1) @ W).sum(0) @ inverse.T
        return scipy.special.logsumexp(sharpness * values) / sharpness, gradient.ravel()

    entries = np.eye(n).ravel()
    for sharpness in (30.0, 1e3):
        entries = scipy.optimize.minimize(
            worst_rate, entries, (sharpness,), "L-BFGS-B", True, options={"maxiter": 100}
        ).x
    L = entries.reshape(n, n) @ start
    return L.T @ L


def lyapunov_matrices(system: System, domain: Domain) -> list[np.ndarray]:
    """Solutions P of AᵀP + PA = −Q for a few Q: in the domain's proportions, with some decay to spare, and Q = I."""
    scale, n = domain.half_width, system.dim
    scaled = linearisation(system, domain) * scale / scale[:, None]
    scaled /= -np.linalg.eigvals(scaled).real.max()
    return [
        scipy.linalg.solve_continuous_lyapunov((scaled + shift * np.eye(n)).T, -np.diag(weights))
        / scale
        / scale[:, None]
        for shift, weights in ((0.5, np.ones(n)), (0.0, np.ones(n)), (0.0, (scale / scale.max()) ** 2))
    ]


def ellipsoid_of(P: np.ndarray, system: System, domain: Domain) -> Ellipsoid | None:
    """The largest ellipsoid xᵀPx ≤ r² in the domain, if that quadratic decreases under the linearisation.

    Its axes are turned so that the quadratic's rate is diagonal too, which keeps boxes along them efficient.
    """
    scale = domain.half_width
    with np.errstate(all="ignore"):
        try:
            factor = np.linalg.cholesky((P + P.T) / 2 * scale * scale[:, None]).T
            rate = factor @ (linearisation(system, domain) * scale / scale[:, None]) @ np.linalg.inv(factor)
            values, turn = np.linalg.eigh(rate + rate.T)
        except np.linalg.LinAlgError:
            return None
    if not values.max() < 0:
        return None
    if values.max() < 0.999 * values.min():  # there is nothing to turn, and the states' own axes keep f sparse
        turn = np.eye(len(P))
    shape = Ellipsoid.of(system.fixed_point, turn.T @ factor / scale, 1.0)
    return widest(shape, domain) if shape.valid and shape.largest_radius(domain) > 0 else None


def widest(shape: Ellipsoid, domain: Domain) -> Ellipsoid:
    """The ellipsoid as large as the domain allows, where samples alone say how near its cuts are."""
    shape = shape.with_radius(shape.largest_radius(domain))
    if not domain.cuts:
        return shape
    x, own = points_in(shape, 8192)
    cut = np.linalg.norm(own[domain.base.contains(x) & ~domain.contains(x)], axis=1)
    return shape.with_radius(float(cut[cut > 0].min(initial=shape.radius)))


def points_in(shape: Ellipsoid, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points of the ellipsoid at evenly spread radii, and the same in its own coordinates."""
    generator = torch.Generator().manual_seed(0)
    own = (directions(count, len(shape.center), generator) * uniform((count, 1), generator) ** 2).numpy() * shape.radius
    return shape.center + own @ shape.inverse.T, own


def likely_part(shape: Ellipsoid, system: System) -> Ellipsoid:
    """The ellipsoid, shrunk until its quadratic decreases at every sampled point."""
    x, own = points_in(shape, 2048)
    radii = np.linalg.norm(own, axis=1)
    with np.errstate(all="ignore"):
        moves = motions(system, x, corners(system, system.disturbances)) @ shape.matrix.T
    failing = ~(square_change(system, own, moves) < 0) & (radii > 1e-6 * shape.radius)
    return shape.with_radius(radii[failing].min(initial=shape.radius))


def plain_shapes(system: System, domain: Domain) -> list[Ellipsoid]:
    """The likely regions of the linearisation's quadratics, the largest first."""
    common = common_matrix(system, domain) if system.disturbances else None
    matrices = [*lyapunov_matrices(system, domain), *([] if common is None else [common])]
    shapes = filter(None, (ellipsoid_of(P, system, domain) for P in matrices))
    if not (parts := [likely_part(shape, system) for shape in shapes]):
        raise NotProvedError("No quadratic is a Lyapunov function of the linearisation to float64 precision.")
    return sorted(parts, key=lambda shape: -shape.log_volume)


def textbook_shape(system: System, domain: Domain) -> Ellipsoid | None:
    """The likely region of the quadratic with AᵀP + PA = −I."""
    shape = ellipsoid_of(lyapunov_matrices(system, domain)[-1], system, domain)
    return shape and likely_part(shape, system)


def round_shapes(system: System, domain: Domain) -> list[Ellipsoid]:
    """The likely regions of the sum of the states' squares, as they are and in the domain's proportions."""
    weights = np.ones(system.dim), (domain.half_width.min() / domain.half_width) ** 2
    shapes = filter(None, (ellipsoid_of(np.diag(each), system, domain) for each in weights))
    return [likely_part(shape, system) for shape in shapes]


def core_shapes(
    V: Program, system: System, domain: Domain, given: np.ndarray | None, common: bool
) -> Iterator[Ellipsoid]:
    """Ellipsoids to try for the core, the most promising first. With `common`, the last is optimised for all slopes."""
    matrices = [
        hessian(V, system.fixed_point) / 2,
        *([] if given is None else [given]),
        *lyapunov_matrices(system, domain),
        *([P] if system.disturbances and (P := common_matrix(system, domain)) is not None else []),
    ]
    own, *others = (ellipsoid_of(P, system, domain) for P in matrices)
    shapes = sorted(filter(None, [own, *others]), key=lambda shape: -likely_part(shape, system).log_volume)
    if own is not None and given is None:
        # A quadratic V is its own core, so that its level is that of V alone.
        x, offsets = points_in(own, 64)
        values = Compiled(V).at(np.vstack([x, own.center]))[:, 0]
        if np.allclose(values[:-1] - values[-1], (offsets**2).sum(1), rtol=1e-4, atol=1e-6 * own.radius**2):
            shapes = [own, *(shape for shape in shapes if shape is not own)]
    yield from shapes
    with suppress(np.linalg.LinAlgError):
        if common and (P := common_matrix(system, domain)) is not None and (shape := ellipsoid_of(P, system, domain)):
            yield shape

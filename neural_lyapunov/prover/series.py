"""Lyapunov's series at an equilibrium whose linearisation has modes that neither grow nor decay. It is not trusted.

In the coordinates c of those modes and s of the stable ones, W starts as a quadratic in c that the linear motion keeps
constant. Each further degree of W cancels what it can of that degree in its change. The first thing left over is a form
in c alone, and its sign decides. The squared distance from the centre manifold is then added.
"""

import math
from fractions import Fraction

import numpy as np
import scipy.linalg

from ..errors import EquilibriumError, show
from ..graph.terms import Program, linear, variable
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..sets.sampling import make_generator
from ..systems.stability import as_flow, motion_jacobian
from ..systems.system import System
from ..theorems.claim import Blowup
from .extremes import inward, rays
from .polynomials import Polynomials
from .sketch import Sketch, reaching

MOST_MONOMIALS = 1001  # of degree 4 in ten states
NOISE = 1e-9


def unstable(system: System) -> EquilibriumError:
    return EquilibriumError(
        f"The system is unstable at the fixed point {show(system.fixed_point)}: its linearisation decides nothing, and "
        "its lowest-order terms drive states away. It has no region of attraction there."
    )


@np.vectorize
def simple(value: float) -> float:
    """The fraction that a computed number stands for, if there is one. An exact proof needs terms to cancel exactly."""
    fraction = Fraction(value).limit_denominator(10**4)
    return float(fraction) if abs(fraction - value) < 1e-10 * max(1, abs(value)) else value


def _modes(system: System, domain: Domain) -> tuple[np.ndarray, int]:
    """The matrix that gives (c, s), in about half-widths of the domain, and the number of entries in c."""
    scale = 2.0 ** np.round(np.log2(domain.half_width))
    A, blocks = motion_jacobian(system) * scale / scale[:, None], []
    for neutral in (True, False):

        def chosen(real: float, imaginary: float, neutral: bool = neutral) -> bool:
            return (real + system.discrete * (real**2 + imaginary**2) / 2 >= -1e-7 * np.abs(A).max()) == neutral

        _, vectors, count = scipy.linalg.schur(A.T, sort=chosen)
        basis = vectors[:, :count].T
        pivots = np.sort(scipy.linalg.qr(basis, pivoting=True)[2][:count]) if count else np.zeros(0, int)
        blocks.append(np.linalg.solve(basis[:, pivots], basis))  # in this form a simple subspace has simple entries
    return simple(np.vstack(blocks)) / scale, len(blocks[0])


def _first_quadratic(system: System, A: np.ndarray, k: int) -> np.ndarray | None:
    """None if the neutral modes form a chain, as in a double integrator: no quadratic is then constant along them."""
    vectors = np.linalg.eig(A[:k, :k].T)[1]
    if np.linalg.cond(vectors) > 1e5:
        return None
    blocks = [(vectors @ vectors.conj().T).real]
    if k < len(A):
        blocks.append(scipy.linalg.solve_continuous_lyapunov(as_flow(system, A[k:, k:]).T, -np.eye(len(A) - k)))
    return simple(scipy.linalg.block_diag(*(block / block[0, 0] for block in blocks)))


def _off_manifold(space: Polynomials, change: np.ndarray, A: np.ndarray, k: int, degree: int) -> np.ndarray:
    """Polynomials that start as s, as columns. Up to this degree they move linearly, and so are 0 on the manifold."""
    gaps = np.eye(space.size)[:, 1 + k : 1 + space.dim]
    for order in range(2, degree + 1) if k < space.dim else ():
        which = space.between(order, order)
        own, rest = change[np.ix_(which, which)], change[which] @ gaps
        solved = np.linalg.lstsq(
            np.kron(own, np.eye(len(A) - k)) - np.kron(np.eye(len(own)), A[k:, k:]), -rest.ravel(), rcond=NOISE
        )[0]
        gaps[which] = simple(solved.reshape(rest.shape))
    return gaps


def series_sketch(system: System, domain: Domain) -> Sketch | None:
    """None if the terms up to degree 6 do not decide."""
    (modes, k), n, x0 = _modes(system, domain), system.dim, system.fixed_point
    inverse = np.linalg.inv(modes)
    A = modes @ motion_jacobian(system) @ inverse
    A[np.abs(A) < NOISE * np.abs(A).max()] = 0
    if not k or (P := _first_quadratic(system, A, k)) is None:
        return None
    field = Program([linear(modes, system.motion.field(linear(inverse, variable(0, n)) + x0))])
    sphere = np.pad(rays(k, 256), ((0, 0), (0, n - k)))
    sphere = sphere[inward(system, domain, sphere @ inverse.T)]
    for degree in (each for each in (4, 6) if math.comb(n + each, n) <= MOST_MONOMIALS and len(sphere)):
        space = Polynomials(n, degree)
        motion = np.c_[np.zeros(n), A, space.taylor(field, degree - 1)[:, 1 + n :]]
        change = space.change(motion, system.discrete)
        W = _form(space, np.eye(space.size)[:, 1 : 1 + k], P[:k, :k])
        for order in range(3, degree + 1):
            which = space.between(order, order)
            own, rest = change[np.ix_(which, which)], change[which] @ W
            W[which] = simple(np.linalg.lstsq(own, -rest, rcond=NOISE)[0])
            left = space.monomials(sphere, which) @ (rest + own @ W[which])
            if np.abs(left).max() <= NOISE * (np.abs(change[which]) @ np.abs(W)).max():
                continue
            if left.max() >= 0:
                if left.min() > 0 or k == 1:
                    raise unstable(system)
                return None
            W[which[space.powers[which, k:].any(1)]] = 0  # these are of higher order than what decides
            W += _form(space, _off_manifold(space, change, A, k, order // 2), P[k:, k:])
            weights = np.array([2] * k + [order] * (n - k))
            blowup = Blowup(
                tuple(map(tuple, modes.tolist())), tuple((weights // np.gcd.reduce(weights)).tolist()), False
            )
            rate = float(np.median(-left)) * 0.5 ** (order - 1)
            return polynomial_sketch(system, domain, space, W, P, blowup, rate)._replace(is_decided=True)
    return None


def _form(space: Polynomials, columns: np.ndarray, P: np.ndarray) -> np.ndarray:
    """The quadratic form of some polynomials."""
    return sum(
        (space.times(own) @ other for own, other in zip(columns.T, P @ columns.T, strict=True)), np.zeros(space.size)
    )


def polynomial_sketch(
    system: System, domain: Domain, space: Polynomials, W: np.ndarray, P: np.ndarray, blowup: Blowup, rate: float
) -> Sketch:
    """A power of the quadratic is added, so that the series has no valley far away."""
    modes, x0, every = np.array(blowup.modes), system.fixed_point, np.flatnonzero(W)
    own = linear(modes, variable(0, system.dim) - x0)
    samples = (domain.sample(2048, make_generator(0)).numpy() - x0) @ modes.T
    squares, power = (samples @ P * samples).sum(1), int((space.powers[every] @ blowup.weights).max()) // 2 + 1
    terms = space.monomials(samples, every) * W[every]
    lack = np.minimum(squares, np.abs(terms).sum(1)) / 4 - terms.sum(1)
    lack = (lack / squares**power)[squares > np.median(squares) / 4].max()
    wall = 2.0 ** math.ceil(math.log2(lack)) * (own * linear(P, own)).sum() ** power if lack > 0 else 0
    shape = Ellipsoid.of(x0, np.linalg.cholesky(P).T @ modes, 1.0)
    return reaching(Sketch(Program([space.term(W, own) + wall]), shape, 0.0, blowup, rate=rate), system, domain)

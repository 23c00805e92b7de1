"""A polynomial W for a flat equilibrium whose states have different orders, as in ẍ = −x³ − ẋ³. It is not trusted.

Each state gets a weight, and each monomial the sum of its factors' weights. W is sought whose change has no term below
some weight, and whose terms of that weight are negative in every direction. That is a linear programme.
"""

import itertools
import math

import numpy as np
import scipy.linalg

from ..clock import tick
from ..graph.terms import Program, variable
from ..sets.domains import Domain
from ..systems.system import System
from ..theorems.claim import Blowup
from .extremes import inward, rays
from .homogeneous import widest_margin
from .polynomials import Polynomials
from .series import NOISE, polynomial_sketch, simple
from .sketch import Sketch

MOST_STATES, HEAVIEST_STATE, HEAVIEST_TERM, TAYLOR_DEGREE = 3, 3, 12, 5


def weighted_sketch(system: System, domain: Domain) -> Sketch | None:
    if (n := system.dim) > MOST_STATES:
        return None
    space, scale = Polynomials(n, HEAVIEST_TERM), 2.0 ** np.round(np.log2(domain.half_width))
    field = Program([system.motion.field(variable(0, n) * scale + system.fixed_point) * (1 / scale)])
    motion = space.taylor(field, TAYLOR_DEGREE) * (space.degrees > 0)
    change = space.change(motion, system.discrete) / np.abs(motion).max()
    sphere, dense = (each[inward(system, domain, each * scale)] for each in (rays(n, 128 * n), rays(n, 2**14)))
    choices = [each for each in itertools.product(range(1, HEAVIEST_STATE + 1), repeat=n) if math.gcd(*each) == 1]
    for order, weights in itertools.product(range(4, HEAVIEST_TERM + 1, 2), choices):
        W = _function(space, change, sphere, np.array(weights), order)
        if (
            W is not None
            and (space.monomials(dense * 0.03 ** np.array(weights), which := np.flatnonzero(W)) @ W[which] > 0).all()
        ):
            blowup = Blowup(tuple(map(tuple, np.diag(1 / scale).tolist())), weights, homogeneous=False)
            return polynomial_sketch(system, domain, space, W, np.eye(n), blowup, float(np.abs(motion).max()) / 30)
    return None


def _function(
    space: Polynomials, change: np.ndarray, sphere: np.ndarray, weights: np.ndarray, order: int
) -> np.ndarray | None:
    """W, with coefficients that are simple fractions, so that the lower terms of its change cancel exactly."""
    tick(0.01)
    weight = space.powers @ weights
    used = np.flatnonzero((space.degrees > 1) & (weight <= order) & (np.abs(change[weight <= order]) > NOISE).any(0))
    basis = scipy.linalg.null_space(change[np.ix_(weight < order, used)], NOISE) if len(used) else np.zeros((0, 0))
    if not basis.size:
        return None
    pivots = scipy.linalg.qr(basis.T, pivoting=True)[2][: basis.shape[1]]
    basis, leading = simple(basis @ np.linalg.inv(basis[pivots])), np.flatnonzero(weight == order)
    rates = space.monomials(sphere, leading) @ change[np.ix_(leading, used)] @ basis
    # An unstable system has such functions too, but they are not positive near the equilibrium.
    values = np.vstack([space.monomials(sphere * rho**weights, used) @ basis for rho in (0.3, 0.1, 0.01)])
    sizes = np.abs(values).max(1, keepdims=True) + 1e-300
    rows = np.r_[rates, -1e3 * values / sizes]
    if (found := widest_margin(rows, np.zeros(len(rows)), 1.0, 1e-3)) is None:
        return None
    W = np.zeros(space.size)
    W[used] = simple(basis @ (found := np.round(found * 256) / 256))
    return W if (rows @ found < 0).all() else None

"""A function that decreases under the lowest-order terms of the motion, if they have one order in all directions.

Such terms look the same at every scale, so one sphere of directions decides. Nothing here is trusted.
"""

import math

import numpy as np
import scipy.optimize

from ..graph.terms import Program, linear, variable
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.system import System
from ..theorems.claim import Blowup
from .extremes import corners, inward, motions, rays
from .polynomials import Polynomials
from .sketch import Sketch, reaching

PROBE = 1e-3  # of the domain's half-widths: where the lowest-order terms are read off
MARGIN = 0.01  # the least cosine between the motion and the way down
MOST_MONOMIALS = 220


class Leading:
    """The lowest-order terms `g` at the unit vectors `u`, with each range at its ends.

    Both are in the coordinates of the `frame`, an ellipsoid with about the size of the domain.
    """

    def __init__(self, system: System, domain: Domain, frame: Ellipsoid) -> None:
        self.system, self.domain, self.L = system, domain, frame.matrix / frame.radius
        T = frame.radius * frame.inverse
        u, rows = rays(system.dim, 128 * system.dim), corners(system, system.ranges)
        u = u[inward(system, domain, u @ T.T)]
        near, far = (motions(system, system.fixed_point + k * PROBE * u @ T.T, rows) @ self.L.T for k in (1, 2))
        sizes = [np.linalg.norm(np.nan_to_num(each), axis=-1).ravel() + 1e-300 for each in (near, far)]
        orders = np.log2(sizes[1] / sizes[0])
        self.order = round(2 * float(np.median(orders))) / 2
        self.uniform = self.order >= 1 and bool(np.abs(orders - self.order).max() < 0.3)
        self.speed = float(np.median(sizes[0])) / PROBE**self.order
        self.u, self.g = np.tile(u, (len(rows), 1)), np.nan_to_num(near).reshape(-1, system.dim) / sizes[0][:, None]

    @property
    def is_lowest(self) -> bool:
        """Whether the Taylor series has nothing before these terms. A weak term shows only nearer than any probe."""
        n, degree = self.system.dim, math.ceil(self.order) - 1
        if math.comb(n + degree, n) > 10 * MOST_MONOMIALS:
            return False
        x = linear(np.linalg.inv(self.L), variable(0, n)) + self.system.fixed_point
        terms = Polynomials(n, degree).taylor(Program([linear(self.L, self.system.motion.field(x))]), degree)
        return bool(np.abs(terms).max() <= 1e-14 * self.speed)

    @property
    def repels(self) -> bool:
        """Whether a ray leads straight out, or all trajectories do."""
        outward = float((self.u * self.g).sum(1).max()) > 1 - 1e-6
        return outward or self._quadratic(-self.g) is not None or self._profile(-self.g) is not None

    def sketch(self) -> Sketch | None:
        system, n = self.system, self.system.dim
        blowup = Blowup(tuple(map(tuple, np.eye(n).tolist())), (1,) * n, homogeneous=False)
        if (L := self._quadratic(self.g)) is not None:
            shape = Ellipsoid.of(system.fixed_point, L @ self.L, 1.0)
            function = shape.quadratic
        elif not system.discrete and (G := self._profile(self.g)) is not None:
            shape, function = Ellipsoid.of(system.fixed_point, self.L, 1.0), G
            blowup = blowup._replace(homogeneous=True)
        else:
            return None
        rate = self.speed * 0.5 ** (self.order + 1) if self.order > 1 else None
        return reaching(Sketch(function, shape, 0.0, blowup, self.order, rate), system, self.domain)

    def _quadratic(self, g: np.ndarray) -> np.ndarray | None:
        """L, for the P = LᵀL with entries up to 1 under which uᵀ·P·g is most negative."""
        u, (i, j) = self.u, np.triu_indices(self.system.dim)
        everywhere = rays(len(u.T), 64 * len(u.T))
        rows = np.r_[u[:, i] * g[:, j] + u[:, j] * g[:, i], -4 * everywhere[:, i] * everywhere[:, j]]
        if (entries := widest_margin(rows, np.zeros(len(rows)), 1.0, MARGIN / 10)) is None:
            return None
        P = np.zeros((len(u.T),) * 2)
        P[i, j] = entries
        return np.linalg.cholesky(P + P.T).T if np.linalg.eigvalsh(P + P.T)[0] > 0 else None

    def _profile(self, g: np.ndarray) -> Program | None:
        """The polynomial G of lowest degree for which ‖u‖²·exp(G(u/‖u‖)) decreases."""
        u, n = self.u, self.system.dim
        radial = (u * g).sum(1)
        across = 1e-6 * (g - radial[:, None] * u)
        for degree in (each for each in (2, 4, 6, 10) if n > 1 and math.comb(n + each, n) <= MOST_MONOMIALS):
            space = Polynomials(n, degree)
            which = space.between(degree - 1, degree)  # on the sphere these span all the lower ones too
            rates = (space.monomials(u + across, which) - space.monomials(u - across, which)) / 2e-6
            if (found := widest_margin(rates, -2 * radial, 1e3, MARGIN)) is not None:
                G = np.zeros(space.size)
                G[which] = found
                return Program([space.term(G, variable(0, n))])
        return None


def widest_margin(rows: np.ndarray, limits: np.ndarray, largest: float, least: float) -> np.ndarray | None:
    """Small entries c with rows·c + t ≤ limits for nearly the greatest t, if that is over `least`."""
    count = rows.shape[1]
    cost, bounds = (
        np.r_[np.full(2 * count, least / largest / count / 2), -1],
        [(0, largest)] * (2 * count) + [(None, 1)],
    )
    found = scipy.optimize.linprog(cost, np.c_[rows, -rows, np.ones(len(rows))], limits, bounds=bounds)
    return found.x[:count] - found.x[count:-1] if found.success and found.x[-1] > least else None

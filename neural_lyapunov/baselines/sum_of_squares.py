"""SOS-LF: a polynomial V from sum-of-squares programming on the Taylor expansion of the dynamics."""

import math
import time
import warnings
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from ..candidate import StateFunction
from ..errors import LyapunovError, require_count, require_number
from ..graph.terms import Program, linear, squared_norm, variable
from ..meta.kinds import refuse_flat, refuse_steps
from ..problem import Problem
from ..proof.dynamics import dynamics_of
from ..prover.polynomials import Polynomials
from ..prover.sampled import sampled_volume
from ..prover.shapes import plain_shapes
from ..sets.domains import Ball, Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.stability import decay_rate
from ..systems.system import System

QUICK_GRAM, LARGEST_GRAM = 35, 60  # rows; the solver's time grows as their sixth power
# The degrees of V and of the expansion that are tried, by the number of states. A longer expansion is not always the
# better one: far from the fixed point its last term decides whether it promises too much or too little.
DEGREES = {1: [(6, 7)], 2: [(6, 7), (4, 3)], 3: [(4, 5), (4, 3), (2, 7)], 4: [(4, 3), (2, 5)]}


def sos_lf(
    system: System,
    domain: Domain,
    *,
    degree: int | None = None,
    taylor_degree: int | None = None,
    iterations: int = 30,
    time_limit: float | None = None,
) -> StateFunction:
    """SOS-LF(TS): a polynomial V that decreases on as large a set as can be found, for the Taylor expansion of f.

    That shows nothing for the true dynamics, so give the result to `certify`. V and its multiplier are improved in
    turn, and the result is the V whose region is largest on samples of the true dynamics. It needs the `sos` extra.
    The programme has ranges and disturbances at their middles, and the domain without its cuts.

    Args:
        degree, taylor_degree: of V, an even number, and of the expansion. By default up to three pairs are tried, from
            6 and 7 in two states down to 2 and 3 above four.
        iterations: the most rounds of each alternation. It stops sooner when the region stops growing.
        time_limit: a cap in seconds, after which no further round begins.
    """
    problem = Problem(system, domain)
    system, domain, n = problem.system, problem.domain, problem.system.dim
    refuse_steps("sos_lf", system, "its programme bounds V̇ along a flow. Use qlf or find_roa.")
    refuse_flat("sos_lf", system, domain, "it starts from the linearisation's quadratic. Use find_roa.")
    if degree is not None and require_count("degree", degree, least=2) % 2:
        raise LyapunovError(f"degree must be even, not {degree}.")
    if taylor_degree is not None:
        require_count("taylor_degree", taylor_degree)
    pairs = [(degree or own, taylor_degree or order) for own, order in DEGREES.get(n, [(2, 3)])]
    if not (fitting := [pair for pair in dict.fromkeys(pairs) if _rows(n, sum(pair)) <= LARGEST_GRAM]):
        raise LyapunovError(
            f"degree={pairs[-1][0]} and taylor_degree={pairs[-1][1]} in {n} states need matrices of "
            f"{_rows(n, sum(pairs[-1]))} rows, and the limit is {LARGEST_GRAM}. Use lower degrees."
        )
    require_count("iterations", iterations)
    seconds = math.inf if time_limit is None else require_number("time_limit", time_limit, above=0)
    deadline = time.perf_counter() + seconds
    dynamics_of(system, domain)  # refuses a black box, which has no expansion
    start = plain_shapes(system, domain)[0]
    searches = (_Alternation(system, domain, start, *pair).run(iterations, deadline) for pair in fitting)
    return max(chain.from_iterable(searches), key=lambda V: sampled_volume(V, system, domain))


def _rows(dim: int, degree: int) -> int:
    """Of the Gram matrix of a sum of squares of this degree."""
    return math.comb(dim + degree // 2, dim)


def _cvxpy() -> Any:
    try:
        import cvxpy
    except ImportError:
        raise LyapunovError(
            "sos_lf needs cvxpy. Run pip install cvxpy, or install this package with its sos extra."
        ) from None
    return cvxpy


class _Alternation:
    """The two programmes, in coordinates w in which the first ellipsoid is the unit ball and the slowest rate is 1.

    They ask what `certify` does: that V falls on {V ≤ 1} within the domain, and is above 1 where the flow leaves it.
    """

    def __init__(self, system: System, domain: Domain, start: Ellipsoid, degree: int, order: int) -> None:
        self.cp, self.system, self.domain, self.degree = _cvxpy(), system, domain, degree
        self.matrix, self.inverse = start.matrix / start.radius, start.inverse * start.radius
        # Multipliers of a higher degree let V move further in each round.
        affordable = [total for total in range(degree, degree + 7, 2) if _rows(system.dim, total) <= QUICK_GRAM]
        self.space = space = Polynomials(system.dim, max([(degree + order) // 2 * 2, *affordable]))
        self.decay = 0.02 if system.dim <= 3 else 0.1  # which is asked of V, to leave room for the proof
        w = variable(0, system.dim)
        x = linear(self.inverse, w) + system.fixed_point
        field = space.taylor(Program([linear(self.matrix / decay_rate(system), system.field(x))]), order)
        field[:, 0] = 0
        self.rate, self.one = space.along(field), np.eye(1, space.size)[0]
        z = (x - domain.center) / domain.half_width
        self.walls = space.taylor(Program([1 - (squared_norm(z) if isinstance(domain.base, Ball) else z**2)]), 2)
        self.square = space.taylor(Program([squared_norm(w)]), 2)[0]
        self.directions = np.random.default_rng(0).standard_normal((2000, system.dim))

    def run(self, iterations: int, deadline: float) -> Iterator[StateFunction]:
        """The starting quadratic, and each round's V."""
        yield self.function(self.square)
        V, sizes = self.first() if time.perf_counter() < deadline else None, [0.0] * 3
        for _ in range(iterations):
            if V is None or time.perf_counter() > deadline or sizes[-1] < 1.001**self.system.dim * sizes[-3]:
                return
            multiplier = self.multiplier(V)[0]
            if (V := None if multiplier is None else self.enlarged(V, multiplier)) is not None:
                sizes.append(self.rim(V)[2])
                yield self.function(V)

    def function(self, V: np.ndarray) -> StateFunction:
        w = linear(self.matrix, variable(0, self.system.dim) - self.system.fixed_point)
        return StateFunction(Program([self.space.term(V, w)]), self.system)

    def _sos(self, low: int, degree: int) -> Any:
        """An unknown sum of squares of monomials of a degree from `low` on."""
        basis = self.space.between(low, degree // 2)
        if not len(basis):
            return 0 * self.one
        gram = self.cp.Variable((len(basis),) * 2, PSD=True)
        return self.space.products(basis, basis) @ self.cp.vec(gram, order="C")

    def _is_sos(self, p: Any, low: int, degree: int) -> Any:
        rows = self.space.between(2 * low, degree)
        return (p - self._sos(low, degree))[rows] == 0

    def _inside(self, low: int, walls: Any) -> Any:
        """An unknown polynomial that is not negative within the walls."""
        return sum(self.space.times(wall) @ self._sos(low, self.space.degree - 2) for wall in walls)

    def _solve(self, objective: Any, constraints: list[Any]) -> bool:
        programme = self.cp.Problem(self.cp.Minimize(objective), constraints)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an inaccurate solution does no harm, since nothing rests on it
            try:
                programme.solve(self.cp.CLARABEL, max_iter=50, tol_gap_abs=1e-5, tol_gap_rel=1e-5, tol_feas=1e-6)
            except self.cp.SolverError:
                return False
        return programme.status in self.cp.settings.SOLUTION_PRESENT

    def _decrease(self, V: Any, decay: Any, charge: Any) -> Any:
        return self._is_sos(-(self.rate @ V) - decay * V - charge - self._inside(1, self.walls), 1, self.space.degree)

    def multiplier(self, V: np.ndarray) -> tuple[np.ndarray | None, float]:
        """The s ≥ 0 that shows the fastest decay, V̇ + decay·V + s·(1 − V) ≤ 0, and that decay."""
        s, decay = self._sos(1, self.space.degree - self.degree), self.cp.Variable()
        if not self._solve(-decay, [self._decrease(V, decay, self.space.times(self.one - V) @ s)]):
            return None, -math.inf
        return getattr(s, "value", s), float(decay.value)

    def first(self) -> np.ndarray | None:
        """The starting quadratic, steepened until its unit level is one for the expansion."""
        for steepness in 1.2 * 2.0 ** np.arange(16):
            V = steepness * self.square
            if self.multiplier(V)[1] > 0:
                return V
        return None

    def rim(self, V: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Points of {V = 1}, how much volume a fall of V gains at each, and the region's relative size."""
        space, n, own = self.space, self.system.dim, self.space.between(2, self.degree)
        rays = self.directions / np.linalg.norm(self.directions, axis=1, keepdims=True)
        parts, powers = space.monomials(rays, own) * V[own], space.degrees[own]
        by_degree = (np.arange(self.degree + 1)[:, None] == powers) @ parts.T
        low, high = np.zeros((len(rays), 1)), np.full((len(rays), 1), 1e4)
        for _ in range(40):
            middle = (low + high) / 2
            x = self.system.fixed_point + middle * rays @ self.inverse.T
            inside = (polyval(middle[:, 0], by_degree, tensor=False) < 1) & self.domain.contains(x)
            low, high = np.where(inside[:, None], middle, low), np.where(inside[:, None], high, middle)
        values, slopes = (parts * low**powers).sum(1), (powers * parts * low**powers).sum(1)
        weights = low[:, 0] ** n / np.maximum(slopes, 0.5) * np.where(values > 0.99, 1, 0.01)
        return low * rays, weights / weights.sum(), (low**n).mean()

    def enlarged(self, old: np.ndarray, multiplier: np.ndarray) -> np.ndarray | None:
        """The V that the multiplier allows, and that is lowest on the old one's rim."""
        space, cp = self.space, self.cp
        V = self._sos(1, self.degree) + 1e-4 * old
        constraints = [self._decrease(V, self.decay, space.times(multiplier) @ (self.one - V))]
        for i, wall in enumerate(self.walls):
            outflow, free = -(self.rate @ wall), space.between(0, space.degree - 2)
            leaving = space.times(outflow) @ self._sos(0, space.degree - space.degrees[np.flatnonzero(outflow)].max())
            on_wall = space.times(wall)[:, free] @ cp.Variable(len(free)) + self._inside(0, np.delete(self.walls, i, 0))
            constraints.append(self._is_sos(V - self.one - leaving - on_wall, 0, space.degree))
        points, weights, _ = self.rim(old)
        own = space.between(2, self.degree)
        return V.value if self._solve((weights @ space.monomials(points, own)) @ V[own], constraints) else None

"""Polynomials as vectors of coefficients, on which products and derivatives are sparse matrices."""

import itertools
import math

import numpy as np
from scipy.sparse import csr_array

from ..graph.derivative import differentiate
from ..graph.evaluation import Compiled
from ..graph.terms import Program, Term, concat, linear, variable


class Polynomials:
    """Those in `dim` variables, up to a degree. Monomials are ordered by degree."""

    def __init__(self, dim: int, degree: int) -> None:
        self.dim, self.degree = dim, degree
        self.factors = [f for d in range(degree + 1) for f in itertools.combinations_with_replacement(range(dim), d)]
        self.powers = np.array([np.bincount(f, minlength=dim) for f in self.factors])
        self.degrees, self.size = self.powers.sum(1), len(self.factors)
        self._index = {factors: i for i, factors in enumerate(self.factors)}

    def between(self, low: int, high: int) -> np.ndarray:
        """The monomials of these degrees."""
        return np.flatnonzero((low <= self.degrees) & (self.degrees <= high))

    def products(self, first: np.ndarray, second: np.ndarray) -> csr_array:
        """Column i·len(second) + j is the product of the monomials first[i] and second[j], or 0 above the degree."""
        pairs = itertools.product(first, second)
        rows = np.array([self._index.get(tuple(sorted(self.factors[i] + self.factors[j])), -1) for i, j in pairs])
        kept = np.flatnonzero(rows >= 0)
        return csr_array((np.ones(len(kept)), (rows[kept], kept)), shape=(self.size, len(rows)))

    def times(self, p: np.ndarray) -> csr_array:
        """The matrix of q ↦ p·q."""
        own, every = np.flatnonzero(p), np.arange(self.size)
        table = self.products(own, every).tocoo()
        return csr_array((p[own][table.col // self.size], (table.row, table.col % self.size)), shape=(self.size,) * 2)

    def along(self, field: np.ndarray) -> csr_array:
        """The matrix of q ↦ ∇q·field, where the field has a polynomial in each row."""
        every, total = np.arange(self.size), csr_array((self.size, self.size))
        for axis, rate in enumerate(field):
            slope = self.products(np.array([1 + axis]), every).T * self.powers[:, axis]
            total = total + self.times(rate) @ slope
        return total

    def change(self, motion: np.ndarray, discrete: bool) -> np.ndarray:
        """As `along`, or for a step the matrix of q ↦ q(x + motion) − q(x)."""
        if not discrete:
            return self.along(motion).toarray()
        steps = [self.times(row + np.eye(1, self.size, 1 + axis)[0]) for axis, row in enumerate(motion)]
        columns = [np.eye(1, self.size)[0]]
        for factors in self.factors[1:]:
            columns.append(steps[factors[-1]] @ columns[self._index[factors[:-1]]])
        return np.transpose(columns) - np.eye(self.size)

    def monomials(self, points: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Their values at points of shape (N, dim)."""
        return (points[:, None] ** self.powers[which]).prod(-1)

    def taylor(self, program: Program, degree: int) -> np.ndarray:
        """The expansion about 0 of each entry of a program of one column, as rows.

        The k-th derivative along a direction is k! times the part of degree k there, which enough directions fix.
        """
        t, u = variable(0), variable(1, self.dim)
        line, rows = Program(program(t * u)), []
        for k in range(degree + 1):
            line = Program(differentiate(line, [t, u], [1])[1]) if k else line
            which = self.between(k, k)
            directions = np.random.default_rng(0).uniform(-1, 1, (4 * len(which), self.dim))
            values = Compiled(line).at(np.zeros((len(directions), 1)), directions) / math.factorial(k)
            rows.append(np.linalg.lstsq(self.monomials(directions, which), np.nan_to_num(values), rcond=None)[0])
        found = np.vstack(rows).T
        found[np.abs(found) < 1e-11 * np.abs(found).max(1, keepdims=True)] = 0
        return np.pad(found, ((0, 0), (0, self.size - found.shape[1])))

    def term(self, p: np.ndarray, x: Term) -> Term:
        """A polynomial without a constant part, as a term of the graph."""
        columns, top = [x], int(self.degrees[np.flatnonzero(p)].max(initial=1))
        for k in range(2, top + 1):
            factors, start = [self.factors[i] for i in self.between(k, k)], self.between(k - 1, k - 1)[0]
            columns.append(columns[-1][[self._index[f[:-1]] - start for f in factors]] * x[[f[-1] for f in factors]])
        return linear(p[self.between(1, top)][None], concat(columns))

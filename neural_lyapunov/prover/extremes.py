"""The motion at the ends of the ranges, on samples. It guides the search, and proves nothing."""

import itertools
from collections.abc import Iterable

import numpy as np
import sympy as sp
import torch

from ..clock import tick
from ..graph.evaluation import Compiled
from ..graph.terms import Program, concat, variable
from ..sets.domains import Domain
from ..sets.sampling import directions
from ..systems.change import change
from ..systems.system import System

MOST_CORNERS = 64


def corners(system: System, free: Iterable[sp.Symbol]) -> np.ndarray:
    """Rows of all the parameters, in which those named are at the ends of their ranges and the others in the middle."""
    free, symbols = list(free), list(system.parameters)
    ends = list(itertools.product((0, 1), repeat=len(free))) if 2 ** len(free) <= MOST_CORNERS else None
    ends = ends or np.random.default_rng(0).integers(2, size=(MOST_CORNERS, len(free))).tolist()
    rows = np.tile(system.nominal, (len(ends), 1))
    for symbol, column in zip(free, np.transpose(ends), strict=True):
        rows[:, symbols.index(symbol)] = np.array(system.ranges[symbol])[column]
    return rows


def motions(system: System, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """At points (N, n), for each row of parameters: (rows, N, n)."""
    tick(1e-5 * len(system.program.nodes))
    return system.motion(np.broadcast_to(x, (len(rows), *x.shape)), parameters=rows[:, None])


def square_change(system: System, u: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Half the change of ‖u‖² under each row's motion of u, at its worst. What is undefined counts as a rise."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(((u + system.discrete * moves / 2) * moves).sum(-1), nan=np.inf).max(0)


def worst_change(W: Program, system: System, x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W at the points, and likewise its change."""
    n = system.dim
    both = Compiled(Program([concat(change(W, variable(0, n), variable(1, n), discrete=system.discrete))]))
    moves = motions(system, x, rows)
    values = both.at(np.broadcast_to(x, moves.shape), moves)
    return values[0, :, 0], np.nan_to_num(values[..., 1], nan=np.inf).max(0)


def inward(system: System, domain: Domain, offsets: np.ndarray) -> np.ndarray:
    """Which offsets from the fixed point do not lead out through an edge on which it lies."""
    edges, size = domain.edges(system.fixed_point), np.abs(offsets / domain.half_width).max(-1)
    beyond = [side * offsets[..., axis] / domain.half_width[axis] > 1e-9 * size for axis, side in edges]
    return ~np.any([np.zeros(offsets.shape[:-1], bool), *beyond], axis=0)


def rays(dim: int, count: int) -> np.ndarray:
    """Unit vectors, with the axes among them."""
    if dim == 2:
        angles = np.arange(count) * 2 * np.pi / count
        return np.c_[np.cos(angles), np.sin(angles)]
    return np.unique(np.r_[np.eye(dim), -np.eye(dim), directions(count, dim, torch.Generator().manual_seed(0))], axis=0)


def sampled_level(
    V: Program, system: System, domain: Domain, x: np.ndarray, asked: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, float]:
    """V at points of the domain, and its least where it is asked to fall and does not, or where a state leaves."""
    with np.errstate(all="ignore"):
        values, rates = worst_change(V, system, x, rows)
        if system.discrete:
            exits = values[~domain.contains(x + motions(system, x, rows)).all(0)]
        else:
            edge, normal = (part.numpy() for part in domain.to_boundary(torch.tensor(x)))
            leaving = ~((motions(system, edge, rows) * normal).sum(-1) < 0).all(0) & inward(system, domain, normal)
            exits = Compiled(V).at(edge[leaving])[:, 0]
    return values, float(np.fmin.reduce(np.r_[values[asked & ~(rates < 0)], exits, np.inf]))

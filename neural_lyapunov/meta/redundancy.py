"""Which members of a family have the same dynamics on the domain, and so which parameters a fit may hold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from ..graph.terms import Program, as_term, concat, variable
from ..sets.domains import Domain
from ..sets.sampling import make_generator
from .family import Family
from .misfit import Misfit, RateMisfit

SAME = 1e-9  # two rates are the same if they differ by less than this part of their size
MIDWAY = 0.37  # of a period: held loops with the same step may still take different paths, so those are compared here


@dataclass(frozen=True, eq=False)
class Probes:
    """The states at which members are compared: all over the domain, on its faces and corners, and at some samples."""

    family: Family
    x: np.ndarray

    @staticmethod
    def of(family: Family, domain: Domain, samples: np.ndarray) -> Probes:
        x, random = domain.sample(1024, make_generator(0)), np.random.default_rng(0)
        center, stretch = x.new_tensor(domain.center), x.new_tensor(random.choice([1, 1, 2, 100], (len(x), 1)))
        spread = domain.project(center + stretch * (x - center)).numpy()
        return Probes(family, random.permutation(np.vstack([spread, random.permutation(samples)[:128]])))

    def against(self, contexts: np.ndarray, count: int | None = None) -> RateMisfit:
        """Each context's own rates as targets, at the first `count` probes. An error below 1 is no difference."""
        rates = self.family.rates(x := self.x[:count], contexts)
        sizes = np.nan_to_num(np.abs(rates), posinf=0)
        typical = np.median(sizes, axis=1, keepdims=True)
        sizes += np.where(typical > 0, typical, 1e-3 * sizes.max((1, 2), keepdims=True) + 1e-100)
        return RateMisfit(self.family, x, np.where(np.isfinite(rates), rates, np.nan), SAME * sizes)

    def same(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether each context of the first has the dynamics of its partner in the second."""
        views = [self] if self.family.system.hold is None else [self, self._midway]
        return np.all([(np.abs(view.against(first).errors(second)) < 1).all(1) for view in views], axis=0)

    @cached_property
    def _midway(self) -> Probes:
        return Probes(replace(self.family, part=MIDWAY), self.x)

    def stand_ins(self, contexts: np.ndarray, anchor: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each context, one with the same dynamics that is the anchor but for the free entries; and if it is found.

        The search starts from the anchor, so that of several such contexts it finds one on the anchor's side.
        """
        found, done = contexts.copy(), np.zeros(len(contexts), bool)
        for starts in (np.broadcast_to(anchor, contexts.shape), np.where(free, contexts, anchor)):
            if len(rows := np.flatnonzero(~done)):
                found[rows] = self.against(contexts[rows], 128 + 8 * len(anchor)).least(starts[rows], free)[0]
                done[rows] = self.same(contexts[rows], found[rows])
        return found, done


def free_parameters(probes: Probes, misfit: Misfit, minima: np.ndarray, height: float) -> np.ndarray:
    """Marks the parameters that need a range. The others may be held at their values in `minima[0]`.

    A parameter may be held if f does not mention it, or if the free ones stand in for it. Equal slopes only suggest
    that they do. It is then tried on the minima, and on contexts about them whose cost is higher by height².
    A parameter that f mentions but that has no slope is never held: it may act at other values, as a limit does.
    """
    anchor, free = minima[0, : misfit.k], _mentioned(probes.family)
    # A slope can vanish at one member, as that of b² does at 0, so several are asked.
    nearby = anchor + np.random.default_rng(0).uniform(-0.5, 0.5, (3, len(anchor)))
    slopes = SAME * probes.against(nearby).slopes(nearby)
    sizes = np.linalg.norm(slopes, axis=1, keepdims=True)
    triangles = np.linalg.qr(slopes / (sizes + 1e-4), mode="r")

    def rank(columns: np.ndarray) -> int:
        return int(np.linalg.matrix_rank(triangles * columns, tol=1e-6).max())

    acts, full = sizes.max((0, 1)) > 1e-9, rank(free)
    for axis in scipy.linalg.qr(triangles[0], mode="r", pivoting=True)[1][::-1]:
        fewer = free & (np.arange(len(free)) != axis)
        if acts[axis] and rank(fewer) == full:
            allowed = np.vstack([minima, *(_extremes(misfit, point, height) for point in minima[:3])])[:, : misfit.k]
            free = fewer if probes.stand_ins(allowed, anchor, fewer)[1].all() else free
    return free


def _mentioned(family: Family) -> np.ndarray:
    system = family.system
    names = [symbol.name for symbol in system.parameters]
    values = concat(variable(i) for i in range(len(names)))
    program = Program(system.program(variable(len(names), system.dim), values, as_term([])))
    inputs = {node.data for node in program.nodes if node.op == "input"}
    return np.array([names.index(name) in inputs for name in family.names])


def _extremes(misfit: Misfit, start: np.ndarray, height: float) -> np.ndarray:
    """The fits to targets that differ from the start's by `height` in all, in each way that the parameters can show."""
    slopes = misfit.linearised(start[None]).slopes[0]
    ways = np.vstack([slopes.T, np.linalg.pinv(slopes, rcond=1e-8)])
    ways *= height / (np.linalg.norm(ways, axis=1, keepdims=True) + 1e-300)
    shifts = np.vstack([ways, -ways]).reshape(-1, *misfit.x.shape) * misfit.noise
    shifted = replace(misfit, y=misfit.predicted(start[None]) + shifts)
    return shifted.least(np.tile(start, (len(shifts), 1)))[0]

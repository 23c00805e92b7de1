"""Finding the largest claim that one V supports. It discharges the same obligations as `check_claim`, anytime."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from ..errors import EquilibriumError, NotProvedError
from ..symbolic.evaluation import Compiled
from ..symbolic.graph import Program, as_term
from ..systems.domains import Domain
from ..systems.equilibrium import require_inside
from ..systems.system import System
from . import level
from .budget import Budget
from .claim import MOST_CORES, Claim, Core
from .core import contracting_radius, falling_radius, shell
from .dynamics import Dynamics, provable
from .ellipsoid import WIDER
from .forecast import forecast
from .search import Minimum, Obligation, Search
from .shapes import core_shapes, likely_part, linearisation
from .volume import estimate_volume

# A claim stays this far, relatively, below what was proved. That covers the rounding in `contains`, and leaves room for
# another machine, whose boxes differ, to prove it again.
BACK_OFF = 2e-4
OUT_OF_REACH = 30  # a proof that would take this many times the work allowed


class Plan(NamedTuple):
    core: Core | None
    search: Search
    level: float  # that the search is expected to reach
    work: float  # that it is expected to take


class Prover:
    """One V, one system with its fixed point settled, and one domain. `core` is a matrix P to try for the core."""

    def __init__(self, V: Program, system: System, domain: Domain, budget: Budget, core: np.ndarray | None = None):
        self.V, self.system, self.domain, self.budget, self.given = V, system, domain, budget, core
        self.dynamics, self.joined = Dynamics.of(system), provable("V", V)
        self.tolerance = min(0.02, 1e-3 * max(1, self.dynamics.coordinates.width / 3) ** 2)
        base = float(Compiled(V).at(system.fixed_point)[0])
        self.base = base if math.isfinite(base) else 0.0
        self._searches: list[Search] = []
        self._witnesses: list[list[float]] = []

    @property
    def work(self) -> float:
        return sum(search.found.work for search in self._searches)

    @property
    def counterexamples(self) -> list[list[float]]:
        """States at or near which V failed, or the proof stalled."""
        return [
            *self._witnesses,
            *(plan.search.found.open_point for plan in self._plans if plan.search.found.open_point),
        ]

    def _search(self, obligation: Obligation, ceiling: float, base: float, tolerance: float) -> Search:
        self._searches.append(Search(obligation, self.budget, ceiling, base=base, tolerance=tolerance))
        return self._searches[-1]

    def _minimise(self, obligation: Obligation, work: float, ceiling: float, base: float, tolerance: float) -> Minimum:
        return self._search(obligation, ceiling, base, tolerance).run(work)

    def _small_cores(self, system: System, ranges: np.ndarray) -> Iterator[Core]:
        for shape in core_shapes(self.V, system, self.domain, self.given, common=ranges is self.dynamics.ranges):
            # The margin keeps the radius clear of the least that passes, so that it passes on any machine.
            radii = [shape.radius * (1 - BACK_OFF) * 0.7**k for k in range(25 if len(ranges) else 70)]
            if (inner := contracting_radius(self.dynamics.over(ranges), shape, radii)) is not None:
                yield Core(ranges, shape, inner)

    def _halves(self, system: System, ranges: np.ndarray) -> list[np.ndarray]:
        """The range cut across the parameter that changes the equilibrium and the linearisation most."""
        scale, jacobian = self.domain.half_width, linearisation(system, self.domain)
        free, effects = [list(system.parameters).index(symbol) for symbol in self.system.ranges], []
        for i, high in zip(free, ranges[:, 1], strict=True):
            values = system.nominal.copy()
            values[i] = high
            change = np.c_[
                system(system.fixed_point, parameters=values),
                (system.jacobians(parameters=values)[0] - jacobian) * scale,
            ]
            effects.append(np.nan_to_num(np.abs(np.linalg.solve(jacobian, change) / scale[:, None]).max(), nan=np.inf))
        share = np.ptp(ranges, axis=1) / np.ptp(self.dynamics.ranges, axis=1)
        axis = int(np.argmax(np.array(effects) + 0.01 * share))
        below, above = ranges.copy(), ranges.copy()
        below[axis, 1] = above[axis, 0] = ranges[axis].mean()
        return [below, above]

    @cached_property
    def cores(self) -> list[Core]:
        """Grown cores that cover the parameters' range: one, unless the equilibrium or its shape moves too much."""
        pending, cores = [self.dynamics.ranges], []
        while pending:
            ranges = pending.pop()
            named = dict(zip(self.system.ranges, map(tuple, ranges.tolist()), strict=True))
            at = " for " + ", ".join(f"{s} in [{a:.6g}, {b:.6g}]" for s, (a, b) in named.items()) if named else ""
            try:
                system = self.system.with_parameters(named) if named else self.system
                require_inside(system.fixed_point, self.domain)
                linearisation(system, self.domain)
            except EquilibriumError as error:
                raise EquilibriumError(f"{error}" + (f" That is{at}." if at else "")) from None
            if core := next(others := self._small_cores(system, ranges), None):
                cores.append(core)
                continue
            narrow = named and (np.ptp(ranges, axis=1) < np.ptp(self.dynamics.ranges, axis=1) / 500).any()
            if not named or narrow or len(cores) + len(pending) + 2 > MOST_CORES or self.budget.cut_short:
                raise NotProvedError(
                    f"No neighbourhood of the equilibrium is proved to contract{at}. It must lie strictly inside the "
                    "domain. The dynamics must be Lipschitz there, with no jump, and at a kink one quadratic must "
                    "decrease on all sides." + (" Try a narrower range." if named else "")
                )
            pending += self._halves(system, ranges)
        grown = [self._grown(core, self.budget.work / 8 / len(cores)) for core in cores]
        # In many states samples miss where a quadratic fails, so the favourite can stop far short of its promise.
        if len(cores) == 1 and self.system.dim > 3:
            promise = likely_part(cores[0].ellipsoid, system)
            if grown[0].ellipsoid.radius < promise.radius / 2 and (second := next(others, None)):
                return [max(grown[0], self._grown(second, self.budget.work / 8), key=lambda c: c.ellipsoid.volume)]
        return grown

    def _grown(self, core: Core, work: float) -> Core:
        limit, inner = core.ellipsoid.radius, core.ellipsoid.with_radius(core.inner)
        if core.inner >= limit * (1 - 2 * BACK_OFF):
            return replace(core, ellipsoid=inner)
        part = self.dynamics.over(core.ranges)
        if (reached := falling_radius(part, inner, limit, self.budget)) < limit:
            search = self._search(shell(part, inner.with_radius(reached), limit), limit**2 * WIDER, 0.0, self.tolerance)
            # A search that does not soon improve on the matrix inequality never will.
            if reached == core.inner or search.run(work / 16).bound > 1.1 * reached**2:
                search.run(work - search.found.work)
            reached = max(reached, min(limit, math.sqrt(max(search.found.bound, 0))))
        return replace(core, ellipsoid=inner.with_radius(max(core.inner, reached * (1 - BACK_OFF))))

    @cached_property
    def _top(self) -> float:
        """A value that V does not exceed on the domain, or failing that, one that it does not exceed at samples."""
        points = self.domain.sample(1024, torch.Generator().manual_seed(0)).numpy()
        values = Compiled(self.V).at(points)[:, 0]
        sampled = float(values[np.isfinite(values)].max(initial=self.base))
        z = self.dynamics.coordinates
        x, inside = level.place(self.domain, z[: self.system.dim])
        negated = Obligation(z, x, -self.joined(x)[0], inside or [as_term(1)])
        highest = -self._minimise(negated, 0.0, math.inf, -self.base, 1.0).bound
        highest = highest if math.isfinite(highest) else sampled + 10 * (sampled - self.base)
        return highest + 0.01 * abs(highest - self.base) + 1e-9 * abs(highest)

    def _plan(self, options: list[tuple[Core | None, Obligation]], ceiling: float) -> Plan:
        """Search briefly. If that does not settle it, forecast each way of laying the boxes, and take the shortest."""
        core, obligation = options[0]
        search = self._search(obligation, ceiling, self.base, self.tolerance)
        search.run(min(0.5, self.budget.work / 8))
        if search.finished or self.budget.cut_short:
            return Plan(core, search, search.found.bound, 0.0)
        aim = search.ceiling - 3 * self.tolerance * abs(search.ceiling - self.base)  # the last of the way is optional
        forecasts = [forecast(option, aim, self.base, self.budget) for _, option in options]
        self._witnesses += [point for expected in forecasts for point in expected.witnesses]
        if best := int(np.argmin([expected.work for expected in forecasts])):
            search = self._search(options[best][1], search.ceiling, self.base, self.tolerance)
        # A few random paths miss the hardest corners, which take more than all the rest.
        return Plan(
            options[best][0], search, min(expected.ceiling for expected in forecasts), 2.5 * forecasts[best].work
        )

    @cached_property
    def _plans(self) -> list[Plan]:
        """The searches that together bound the level: the boundary's, then one for each core."""
        plans = [self._plan([(None, level.boundary(self.dynamics, self.joined, self.domain))], self._top)]
        for core in self.cores:
            part = self.dynamics.over(core.ranges)
            cores = [core, replace(core, tilted=True)]
            options = [level.interior(part, self.joined, self.domain, core.ellipsoid, option.axes) for option in cores]
            expected = min(plan.level + (0.03 * abs(plan.level - self.base) if plan.work else 0) for plan in plans)
            plans.append(
                self._plan(list(zip(cores, options, strict=True)), min(expected, *(p.search.ceiling for p in plans)))
            )
        return plans

    def forecast(self) -> tuple[float, float]:
        """The level that may be expected, and the work that its proof may take."""
        return min(plan.level for plan in self._plans), sum(plan.work for plan in self._plans)

    def volume_at(self, value: float) -> float:
        """The volume that the region would have at this level."""
        return estimate_volume(Claim(self.system, self.domain, self.V, value, tuple(self.cores), 0.0))

    def claim(self) -> Claim:
        """What is proved. After Ctrl-C between two searches that is the core's ellipsoid alone."""
        cores = self.cores
        try:
            value, cores = self._proved_level(), [plan.core for plan in self._plans if plan.core]
        except KeyboardInterrupt:
            if len(cores) > 1:
                raise
            value, self.budget.interrupted = -math.inf, True
        claim = Claim(self.system, self.domain, self.V, value, tuple(cores), self.work)
        object.__setattr__(claim, "proved", True)
        return claim

    def _proved_level(self) -> float:
        searches = [plan.search for plan in self._plans]
        review = self.budget.work / 8 if self.forecast()[1] > OUT_OF_REACH * self.budget.work else math.inf
        while True:  # the level is the least of the bounds, so work always goes to the search that has it
            lowest, ceiling = min(searches, key=lambda s: s.found.bound), min(s.ceiling for s in searches)
            if (bound := lowest.found.bound) >= ceiling or self.work >= self.budget.work or self.budget.cut_short:
                break
            if self.work >= review:
                if self.volume_at(bound) <= 1.02 * self.volume_at(-math.inf):
                    break  # V has added nothing to the core so far, and the rest of the work would not change that
                review = math.inf
            lowest.run(0.0, ceiling)
        claimed = math.nextafter(bound - BACK_OFF * abs(bound - self.base) - 1e-12 * abs(bound), -math.inf)
        claimed = claimed if math.isfinite(claimed) else -math.inf
        return claimed if len(self.cores) == 1 else self._invariant_level(claimed)

    def _invariant_level(self, highest: float) -> float:
        """With several cores the region is the sublevel set alone, so V must also decrease on its surface."""
        for share in (1, 0.97, 0.9, 0.75, 0.5, 0.25) if highest > self.base else ():
            value = self.base + share * (highest - self.base) if share < 1 else highest
            obligation = level.surface(self.dynamics, self.joined, self.domain, value)
            found = self._minimise(obligation, self.budget.work / 8, math.nextafter(value, math.inf), value, 0.5)
            if found.bound > value:
                return value
        raise NotProvedError(
            "No one core serves the whole range of parameters, and no level set of this V is proved invariant for all "
            "of them. Try a narrower range, or another V."
        )

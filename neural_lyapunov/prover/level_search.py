"""Finding the largest claim that one V supports. It can be stopped at any time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from ..clock import STOPS, OutOfTime, tick
from ..errors import NotProvedError
from ..graph.evaluation import Compiled
from ..graph.terms import Program
from ..proof.budget import Budget
from ..proof.checker import Checker
from ..proof.search import Search
from ..proof.verdict import Limit
from ..proof.volume import log_share
from ..sets.domains import Domain, require_box_or_ball
from ..systems.system import System
from ..theorems.attraction import negated
from ..theorems.claim import Claim, Core
from ..theorems.inequality import Inequality
from ..theorems.obligations import Bound, Floor, Holds
from .bounding import BACK_OFF
from .core_search import CoreSearch, Known
from .forecast import forecast
from .limits import limit_of

OUT_OF_REACH = 30  # a proof that would take this many times the work allowed
BAND = 0.05  # the part of a level that is given up, if that brings its proof within reach


class Plan(NamedTuple):
    bound: Bound
    search: Search
    level: float  # that the search is expected to reach
    work: float  # that it is expected to take


class Prover:
    """One V, one system with its fixed point settled, and one domain.

    Args:
        core: a matrix P to try for the core.
        conditions: inequalities that must hold in the region, outside the core.
        largest_core: the logarithm of the most volume that a core may have.
        checker, known: what is already known, if several provers serve one system and domain.
    """

    def __init__(
        self,
        V: Program,
        system: System,
        domain: Domain,
        budget: Budget,
        core: np.ndarray | None = None,
        conditions: Sequence[Inequality] = (),
        largest_core: float = math.inf,
        checker: Checker | None = None,
        known: Known | None = None,
    ) -> None:
        require_box_or_ball(domain)
        self.V, self.system, self.domain, self.budget, self.conditions = V, system, domain, budget, tuple(conditions)
        self.checker = checker or Checker()
        self.setting = self.checker.setting(V, system, domain, conditions)
        self.tolerance = min(0.02, 1e-3 * max(1, self.setting.dynamics.coordinates.width / 3) ** 2)
        base = float(Compiled(V).at(system.fixed_point)[0])
        self.base = base if math.isfinite(base) else 0.0
        self._core_search = CoreSearch(
            V, system, domain, self.setting, budget, core, self.tolerance, self.checker, known or Known(), largest_core
        )
        self._searches: list[Search] = []
        self._witnesses: list[list[float]] = []

    @property
    def work(self) -> float:
        return sum(search.found.work for search in self._core_search.searches + self._searches)

    @property
    def counterexamples(self) -> list[list[float]]:
        """States at or near which V failed, or the proof stalled."""
        stalled = [plan.search.found.open_point for plan in self._plans]
        return [*self._witnesses, *filter(None, stalled)]

    def _search(self, bound: Bound, base: float, tolerance: float) -> Search:
        self._searches.append(self.checker.search(bound, self.budget, base=base, tolerance=tolerance))
        return self._searches[-1]

    @cached_property
    def cores(self) -> list[Core]:
        return self._core_search.run()

    @cached_property
    def _top(self) -> float:
        """A value that V does not exceed on the domain, or failing that, one that it does not exceed at samples."""
        tick()
        points = self.domain.sample(1024, torch.Generator().manual_seed(0)).numpy()
        values = Compiled(self.V).at(points)[:, 0]
        sampled = float(values[np.isfinite(values)].max(initial=self.base))
        floor = Floor(self.setting.dynamics, negated(self.setting.V, self.system.dim), self.domain, threshold=math.inf)
        highest = -self._search(floor, -self.base, 1.0).run(0.0).bound
        highest = highest if math.isfinite(highest) else sampled + 10 * (sampled - self.base)
        return highest + 0.01 * abs(highest - self.base) + 1e-9 * abs(highest)

    def _plan(self, options: Sequence[Bound]) -> Plan:
        """Search briefly. If that does not settle it, forecast each way of laying the boxes, and take the shortest."""
        search = self._search(options[0], self.base, self.tolerance)
        search.run(min(0.5, self.budget.work / 8))
        if search.finished or self.budget.cut_short:
            return Plan(options[0], search, search.found.bound, 0.0)
        aim = search.ceiling - 3 * self.tolerance * abs(search.ceiling - self.base)  # the last of the way is optional
        others = (replace(option, threshold=search.ceiling) for option in options[1:])
        searches = [search, *(self._search(option, self.base, self.tolerance) for option in others)]
        forecasts = [forecast(each.task, aim, self.base, self.budget) for each in searches]
        self._witnesses += [point for expected in forecasts for point in expected.witnesses]
        best = 0 if self.budget.cut_short else int(np.argmin([expected.work for expected in forecasts]))
        searches[best].found.stop = search.found.stop
        # A few random paths miss the hardest corners, which take more than all the rest.
        level, work = min(expected.ceiling for expected in forecasts), 2.5 * forecasts[best].work
        if work > OUT_OF_REACH * self.budget.work and not self.budget.cut_short:
            # A band may hold neither a proof nor a witness, as where disturbances widen the enclosure of a period.
            lower = level - BAND * abs(level - self.base)
            below = self._search(replace(options[best], threshold=lower), self.base, self.tolerance)
            short = forecast(below.task, lower, self.base, self.budget)
            if 2.5 * short.work < self.budget.work:
                below.found.stop = search.found.stop
                return Plan(options[best], below, short.ceiling, 2.5 * short.work)
        return Plan(options[best], searches[best], level, work)

    @cached_property
    def _plans(self) -> list[Plan]:
        """The searches that together bound the level: the boundary's, then one for each core and inequality."""
        cores, plans, setting = self.cores, list[Plan](), self.setting
        ways: list[Sequence[Bound]] = [[bound] for bound in setting.boundary(setting.V, math.inf)]
        for core in cores:
            layouts = (setting.interior(replace(core, aligned=aligned), math.inf) for aligned in (False, True))
            ways += zip(*layouts, strict=True)
        for options in ways:
            expected = (plan.level + (0.03 * abs(plan.level - self.base) if plan.work else 0) for plan in plans)
            ceiling = min([self._top, *expected, *(plan.search.ceiling for plan in plans)])
            plans.append(self._plan([replace(option, threshold=ceiling) for option in options]))
        return plans

    def forecast(self) -> tuple[float, float]:
        """The level that may be expected, and the work that its proof may take."""
        return min(plan.level for plan in self._plans), sum(plan.work for plan in self._plans)

    def log_share_at(self, value: float) -> float:
        """The logarithm of the share of the domain that the region would have at this level."""
        return log_share(Claim(self.system, self.domain, self.V, value, tuple(self.cores), 0.0).region)

    def claim(self) -> Claim:
        """The largest claim that the budget proves. After Ctrl-C or the deadline, it is what is proved by then."""
        try:
            self._raise_level()
            if len(self.cores) > 1:
                return self._shared_claim(self._level())
        except STOPS as stop:
            self.budget.interrupted |= isinstance(stop, KeyboardInterrupt)
            if len(self._core_search.found) != 1:
                raise
        return self._claim(self._level())

    def claim_so_far(self) -> Claim | None:
        """What is proved already, wherever the work stopped. Several cores prove nothing without a level."""
        return self._claim(self._level()) if len(self._core_search.found) == 1 else None

    def limit(self, claim: Claim) -> Limit:
        """What keeps the claim's level from being higher."""
        searches = [(plan.bound, plan.search) for plan in self._finished_plans]
        return limit_of(claim, searches, self.base, self._level(), self.budget)

    @property
    def _finished_plans(self) -> list[Plan]:
        """None of the searches bounds the level unless all of them are begun."""
        return vars(self).get("_plans", [])

    def _level(self) -> float:
        bound = min((plan.search.found.bound for plan in self._finished_plans), default=-math.inf)
        claimed = math.nextafter(bound - BACK_OFF * abs(bound - self.base) - 1e-12 * abs(bound), -math.inf)
        # A search that gets nowhere on a sum of squares ends at about 0, under which there is no point.
        return claimed if math.isfinite(claimed) and not 0 <= bound < 1e-300 else -math.inf

    def _claim(self, value: float, invariant: bool = True) -> Claim:
        cores = self._core_search.found
        interior = [plan.bound for plan in self._finished_plans if isinstance(plan.bound, Holds)]
        if firsts := interior[:: 1 + len(self.conditions)]:
            cores = [replace(core, aligned=bound.aligned) for core, bound in zip(cores, firsts, strict=True)]
        work = self.work + self._core_search.known.work
        return Claim(self.system, self.domain, self.V, value, tuple(cores), work, invariant, self.conditions)

    def _raise_level(self) -> None:
        searches = [plan.search for plan in self._plans]
        review = self.budget.work / 8 if self.forecast()[1] > OUT_OF_REACH * self.budget.work else math.inf
        # With several cores the level set is yet to be proved invariant, so time is kept for that.
        spare = self.budget.seconds_left / 3 if len(self.cores) > 1 and self.budget.deadline < math.inf else 0.0
        while True:  # the level is the least of the bounds, so work always goes to the search that has it
            lowest, ceiling = min(searches, key=lambda s: s.found.bound), min(s.ceiling for s in searches)
            bound = lowest.found.bound
            if bound >= ceiling or self.work >= self.budget.work or self.budget.seconds_left <= spare:
                break
            if self.work >= review:
                if self.log_share_at(bound) <= self.log_share_at(-math.inf) + 0.02:
                    break  # V has added nothing to the core so far, and the rest of the work would not change that
                review = math.inf
            lowest.run(0.0, ceiling)

    def _shared_claim(self, highest: float) -> Claim:
        """With several cores the region is a sublevel set alone: an invariant one, or else one about all equilibria."""
        with suppress(OutOfTime):
            for share in (1, 0.97, 0.9, 0.75, 0.5, 0.25) if highest > self.base else ():
                value = self.base + share * (highest - self.base) if share < 1 else highest
                if self._is_invariant(value):
                    return self._claim(value)
        if (Compiled(self.V).at(np.array([core.ellipsoid.center for core in self.cores])) < highest).all():
            return self._claim(highest, invariant=False)
        if self.budget.cut_short:
            raise KeyboardInterrupt if self.budget.interrupted else OutOfTime
        if min(plan.search.found.bound for plan in self._plans) < min(plan.search.ceiling for plan in self._plans):
            cause = "the work allowed ran out before a level set of V held all its places. Raise effort, or try"
        else:
            cause = "no level set of this V is proved invariant, or holds all its places. Try another V, or"
        note = " No V that is least at one point meets a declared condition next to all the others." * bool(
            self.conditions
        )
        raise NotProvedError(f"The equilibrium moves over the range of parameters, and {cause} a narrower range.{note}")

    def _is_invariant(self, value: float) -> bool:
        """Whether V decreases on this level. The search gives up once V seems not to, at a point just above it."""
        search = self._search(self.setting.surface(value), self.base, BACK_OFF / 2)
        while not search.finished and search.ceiling > value and search.found.work < self.budget.work / 8:
            if self.budget.cut_short:
                break
            search.run(0.0)
        return search.found.bound > value

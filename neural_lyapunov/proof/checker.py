"""The checker: it discharges a theorem's obligations, and nothing else can make a certificate answer.

A search for a witness does its proofs through a checker, which keeps what they show. So the witness that is finally
chosen is checked against the whole theorem, and yet nothing is proved twice.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ..errors import UnsupportedError, show
from ..graph.terms import Program
from ..sets.domains import Domain
from ..sets.ellipsoid import WIDER, Ellipsoid
from ..systems.change import Dynamics
from ..systems.system import System
from ..theorems.attraction import Claim, Setting, obligations
from ..theorems.inequality import Inequality
from ..theorems.obligations import Bound, Contraction, Fact, Obligation, Shell
from .budget import Budget
from .continuity import dynamics_of, provable
from .contraction import contracting_radius, falling_radius
from .search import Minimisation, Minimum, Search
from .verdict import Verdict


class Checker:
    def __init__(self) -> None:
        self._bounds: dict[Bound, list[Minimum]] = defaultdict(list)
        self._contractions: set[Contraction] = set()
        self._falling: dict[tuple[Dynamics, Ellipsoid], float] = {}
        # Programs compare by identity, so each is made once.
        self._dynamics, self._function = cache(dynamics_of), cache(partial(provable, "V"))
        self._condition = cache(_provable_condition)

    def setting(self, V: Program, system: System, domain: Domain, conditions: Sequence[Inequality] = ()) -> Setting:
        if system.discrete or system.disturbances or domain.cuts or domain.edges(system.fixed_point):
            raise UnsupportedError("No theorem covers steps, disturbances, cuts or an equilibrium on an edge.")
        point, joined = tuple(system.fixed_point.tolist()), [self._condition(each) for each in conditions]
        return Setting(self._dynamics(system), self._function(V), domain, point, joined)

    def setting_of(self, claim: Claim) -> Setting:
        return self.setting(claim.V, claim.system, claim.domain, claim.conditions)

    def search(self, bound: Bound, budget: Budget, *, base: float, tolerance: float) -> Search:
        """A search for as much of the bound's threshold as holds. Whatever it has shown at any moment is kept."""
        ceiling = math.nextafter(bound.threshold, math.inf)
        search = Search(Minimisation.of(bound), budget, ceiling, base=base, tolerance=tolerance)
        self._bounds[bound].append(search.found)
        return search

    def contracting_radius(self, wanted: Contraction, radii: Sequence[float]) -> float | None:
        """The first of the radii at which the contraction is proved."""
        if (radius := contracting_radius(wanted, radii)) is not None:
            self._contractions.add(replace(wanted, ellipsoid=wanted.ellipsoid.with_radius(radius)))
        return radius

    def falling_radius(self, dynamics: Dynamics, core: Ellipsoid, domain: Domain, budget: Budget) -> float:
        """How far beyond a core that contracts its norm is proved to decrease, with no search."""
        if (dynamics, core) not in self._falling:
            self._falling[dynamics, core] = falling_radius(dynamics, core, core.largest_radius(domain), budget)
        return self._falling[dynamics, core]

    def check(self, claim: Claim, budget: Budget) -> Verdict:
        if (
            failure := self.first_failure(obligations(claim, self.setting_of(claim)), claim.domain, budget)
        ) is not None:
            return failure
        kept = "it" if claim.invariant else "the domain"
        reason = f"Every trajectory that starts in the region stays in {kept} and converges to the equilibrium."
        return Verdict("proved", reason)

    def first_failure(self, asked: Iterable[Obligation], domain: Domain, budget: Budget) -> Verdict | None:
        """None if all of the obligations are proved."""
        budget = replace(budget)
        return next((found for each in asked if (found := self._failure(each, domain, budget)) is not None), None)

    def _failure(self, asked: Obligation, domain: Domain, budget: Budget) -> Verdict | None:
        if isinstance(asked, Fact):
            return None if asked.holds else Verdict("undecided", asked.otherwise)
        if isinstance(asked, Contraction):
            if asked in self._contractions or self.contracting_radius(asked, [asked.ellipsoid.radius]):
                return None
            return Verdict("undecided", "The flow is not proved to contract the core.", where=asked.ellipsoid.center)
        if isinstance(asked, Shell):
            reached = self.falling_radius(asked.dynamics, asked.ellipsoid, asked.domain, budget)
            if reached**2 * WIDER >= asked.threshold:
                return None
            asked = replace(asked, ellipsoid=asked.ellipsoid.with_radius(reached))
        if any(found.bound > asked.threshold for found in self._bounds[asked]):
            return None
        search = self.search(asked, budget, base=asked.threshold, tolerance=0.5)
        # A narrow feature can look like a pole. These boxes differ from the prover's, so they must get much finer.
        search.task.least_undefined_radius = 2.0**-30
        found = search.run(budget.work)
        budget.work -= found.work
        if found.bound > asked.threshold:
            return None
        if found.witness is not None and (place := search.task.confirm(found.witness, asked.threshold)) is not None:
            point = np.array(search.task.state(place))
            if domain.contains(point):
                reason = f"It is false that {asked.statement}: it fails at {show(point)}."
                return Verdict("refuted", reason, counterexample=point)
        reason = f"It is not proved that {asked.statement}: {found.obstacle}."
        return Verdict("undecided", reason, where=np.array(found.open_point) if found.open_point else None)


def _provable_condition(inequality: Inequality) -> Inequality:
    """Its own switches are joined while each value of V and V̇ is an unknown.

    Otherwise a jump or a pole of V or f could cancel out of the formula, and V̇ be taken for defined where it is not.
    """
    return inequality.with_programs(partial(provable, f"The {inequality.name} condition"))

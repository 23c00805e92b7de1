"""The checker: it discharges a theorem's obligations, and nothing else can make a certificate answer.

A search for a witness does its proofs through a checker, which keeps what they show. So the witness that is finally
chosen is checked against the whole theorem, and yet nothing is proved twice.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np

from ..errors import show
from ..graph.terms import Program
from ..sets.domains import Domain
from ..sets.ellipsoid import WIDER, Ellipsoid
from ..systems.change import Dynamics
from ..systems.system import System
from ..theorems.attraction import Setting, obligations
from ..theorems.claim import MOST_CORES, Claim
from ..theorems.inequality import Inequality
from ..theorems.obligations import Balance, Bound, Contraction, Fact, Obligation, Rest, Seal, Shell, Vanishing
from .blowup import quotient
from .budget import Budget
from .continuity import provable, require_formula
from .contraction import contracting_radius, falling_radius
from .dynamics import dynamics_of
from .identities import rests, seals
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
        point, joined = tuple(system.fixed_point.tolist()), [self._condition(each) for each in conditions]
        for cut in domain.cuts:
            require_formula("A cut of the domain", cut)
        return Setting(self._dynamics(system, domain), self._function(V), domain, point, joined)

    def setting_of(self, claim: Claim) -> Setting:
        if claim.funnel is not None:
            require_formula("The funnel's function", claim.funnel.function)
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
        failure = self.first_failure(obligations(claim, self.setting_of(claim)), claim.domain, budget)
        return Verdict("proved", claim.statement) if failure is None else failure

    def first_failure(self, asked: Iterable[Obligation], domain: Domain | Ellipsoid, budget: Budget) -> Verdict | None:
        """None if all of the obligations are proved."""
        budget = replace(budget)
        return next((found for each in asked if (found := self._failure(each, domain, budget)) is not None), None)

    def _failure(self, asked: Obligation, domain: Domain | Ellipsoid, budget: Budget) -> Verdict | None:
        match asked:
            case Fact():
                return _unless(asked.holds, asked.otherwise)
            case Contraction():
                proved = asked in self._contractions or self.contracting_radius(asked, [asked.ellipsoid.radius])
                return _unless(bool(proved), "The motion is not proved to contract the core.", asked.ellipsoid.center)
            case Balance():
                return _unless(_balances(asked), "No equilibrium is proved to lie in the core.")
            case Rest():
                return _unless(rests(asked), "The disturbances are not shown to vanish at the equilibrium.")
            case Seal():
                return _unless(seals(asked), "The edge on which the equilibrium lies is not shown to be invariant.")
            case Vanishing():
                if (bound := quotient(asked)) is None:
                    return _unless(False, "The lowest-order terms at the equilibrium are not shown exactly.")
                if (failure := self._failure(bound, domain, budget)) is None or failure.status != "refuted":
                    return failure
                # What fails at a point is only one of the values in a mean.
                return _unless(False, f"It is not proved that {bound.statement}.", failure.counterexample)
            case Shell():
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


def _unless(holds: bool, reason: str, where: np.ndarray | None = None) -> Verdict | None:
    return None if holds else Verdict("undecided", reason, where=where)


@lru_cache(MOST_CORES)
def _balances(asked: Balance) -> bool:
    """A flow that has the same equilibria contracts the ellipsoid, or a smaller one."""
    dynamics, shape = asked.dynamics, asked.ellipsoid
    assert dynamics.held is not None
    flow = Dynamics(dynamics.held.balance, dynamics.dim, dynamics.ends)
    return contracting_radius(Contraction(flow, shape), (shape.radius * 0.7 ** np.arange(40)).tolist()) is not None


def _provable_condition(inequality: Inequality) -> Inequality:
    """Its own switches are joined while each value of V and V̇ is an unknown.

    Otherwise a jump or a pole of V or f could cancel out of the formula, and V̇ be taken for defined where it is not.
    """
    return inequality.with_programs(partial(provable, f"The {inequality.name} condition"))

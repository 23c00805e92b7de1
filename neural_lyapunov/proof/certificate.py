"""A proved region of attraction."""

from __future__ import annotations

import decimal
import math
import os
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np
from sympy.logic.boolalg import Boolean

from ..candidate import LyapunovFunction, StateFunction
from ..clock import OutOfTime, until
from ..errors import LyapunovError, NotProvedError, require_number, show
from ..sets.cuts import as_set
from ..sets.domains import Domain
from ..sets.ellipsoid import WIDER, Ellipsoid
from ..systems.system import System
from ..theorems.claim import Claim, Union
from ..theorems.inclusion import inclusion
from .budget import Budget, proving
from .certificate_file import read_claim, write_claim
from .checker import Checker
from .proved_set import Attractor, ProvedSet
from .taylor import TINY
from .verdict import Limit, Verdict
from .volume import NEIGHBOURHOOD, exponential_text

WHOLE_DOMAIN = 0.999  # a region with this part of the domain's volume is not worth improving
MOST_CHECK_WORK = 3600.0  # whatever a file says that its proof took
OUT_OF_TIME = Verdict("undecided", "The budget ran out before the claim was proved; raise time_limit.")


def rounded_down(value: float, digits: int = 6) -> str:
    """The number as text that is never above it."""
    if not math.isfinite(value):
        return str(value)
    return f"{float(decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(value)):.{digits}g}"


class Certificate(ProvedSet):
    """Every trajectory that starts in this region stays in it, and converges to the equilibrium or enters `attractor`.

    The region is the part of the domain that is in `ellipsoid`, or where V(x) ≤ level. Next to an equilibrium that is
    disturbed or flat, it has a sublevel set of a second function too. `statement` says exactly what is proved.

    Get one from `find_roa`, `certify` or `Certificate.load`. A loaded one is proved again before it first answers a
    question about the region.

    Over a range of parameters, a region may not be `invariant`: its trajectories then stay in the domain and converge,
    but may leave the region on the way.
    """

    def __init__(self, claim: Claim) -> None:
        if not isinstance(claim, Claim):
            raise LyapunovError("A Certificate comes from find_roa, certify or Certificate.load.")
        self._claim, self._V = claim, StateFunction(claim.V, claim.system)
        self._verdict: Verdict | None = None  # only a checker gives one
        self._limit: Limit | None = None
        self.trained: LyapunovFunction | None = None  # the structure and network behind V, if they are at hand

    @classmethod
    def issue(cls, claim: Claim, checker: Checker, limit: Limit, trained: LyapunovFunction | None) -> Certificate:
        """Check a claim that a search has found. Its checker has seen the proofs, so that takes no further search."""
        certificate = cls(claim)
        with until(math.inf):
            certificate._verdict = checker.check(claim, Budget(certificate._allowance))
        certificate.trained = trained
        certificate._proved()
        return certificate.explained(limit)

    def explained(self, limit: Limit) -> Certificate:
        """This certificate, now with that account of what limits it."""
        self._limit = limit
        return self

    @property
    def system(self) -> System:
        return self._claim.system

    @property
    def domain(self) -> Domain:
        return self._claim.domain

    @property
    def V(self) -> StateFunction:
        """The function that the proof is about. Later changes to the network that it came from do not reach it."""
        return self._V

    @property
    def level(self) -> float:
        """The level of V. It is −∞ if V adds nothing to the ellipsoid."""
        return self._proved().level

    @property
    def ellipsoid(self) -> Ellipsoid | None:
        """The part of the region that is proved without V. There is none if a range of parameters needed several.

        About an equilibrium on an edge, only its part in the domain belongs to the region.
        """
        return self._proved().ellipsoid

    @property
    def invariant(self) -> bool:
        """Whether trajectories are proved to stay in the region itself. They always stay in the domain."""
        return self._proved().invariant

    @property
    def conditions(self) -> list[str]:
        """The declared inequalities that hold in the region, outside its `neighbourhood`."""
        return [condition.text(self.system) for condition in self._proved().conditions]

    @property
    def neighbourhood(self) -> list[Ellipsoid]:
        """The ellipsoid about the equilibrium in which `conditions` and `rate` are not proved.

        It has at most 1% of the region's volume, unless it must hold an attractor for the conditions to be proved. If a
        range of parameters is cut into pieces, each has its own.
        """
        claim = self._proved()
        largest = math.inf if claim.conditions else self.log_volume() + math.log(NEIGHBOURHOOD / 2)
        return [core.ellipsoid.at_most(largest) for core in claim.cores]

    @cached_property
    def rate(self) -> float | None:
        """A k > 0 with V̇ ≤ −k·V and V > 0 in the region outside its `neighbourhood`; None if none is proved.

        For a map or a held input, V̇ is the change of V in one step. It is proved when it is first asked for. To have a
        faster one, give `find_roa` an `ExponentialStability`.
        """
        from ..prover.timing import Timer

        return Timer(self._proved(), Budget(self._allowance)).rate(self.neighbourhood)

    def settling_time(self, tolerance: float, *, effort: float = 1.0) -> float:
        """A proved time after which every trajectory from the region stays within `tolerance` of its equilibrium.

        Args:
            tolerance: a Euclidean distance, in the units of the states.
            effort: scales the work allowed.

        Raises:
            NotProvedError: if that work proves no time.
        """
        from ..prover.timing import Timer

        tolerance, effort = require_number("tolerance", tolerance, above=0), require_number("effort", effort, above=0)
        claim = self._proved()
        if tolerance > 2 * self.domain.farthest(self.domain.center) * WIDER:
            return 0.0
        return Timer(claim, Budget(effort * self._allowance)).settling_time(tolerance)

    @property
    def statement(self) -> str:
        """Exactly what is proved of the trajectories, as a sentence."""
        return self._proved().statement

    @cached_property
    def attractor(self) -> Attractor | None:
        """None if trajectories converge to the equilibrium. Else the small set that they enter and never leave."""
        return None if (points := self._proved().attractor) is None else Attractor(points)

    def covers(
        self, states: Domain | Ellipsoid | Boolean, *, effort: float = 1.0, time_limit: float | None = None
    ) -> Verdict:
        """Whether all of a set lies in the region. If not, the verdict's `counterexample` is a state that does not.

        Args:
            states: a `Box`, a `Ball` or an `Ellipsoid`, which may be cut by others; or a sympy inequality, which stands
                for the part of the domain in which it holds.
            effort: scales the work allowed.
            time_limit: a cap in seconds, after which the verdict is "undecided". It does not count the check that a
                loaded certificate needs first.
        """
        claim, checker = self._proved(), Checker()
        given = as_set("states", states, self.domain, self.system.state_names)
        with proving(self._allowance, effort, time_limit, "cpu", None, False) as budget:
            try:
                failure = checker.first_failure(inclusion(claim, checker.setting_of(claim), given), given, budget)
            except OutOfTime:
                return OUT_OF_TIME
        if failure is None:
            return Verdict("proved", "Every state of the set lies in the region.")
        if failure.counterexample is not None and self.contains(failure.counterexample):
            return Verdict("undecided", "The set reaches the very edge of the region.", where=failure.counterexample)
        return failure

    @property
    def limit(self) -> Limit | None:
        """What kept the region from being larger. A file does not record that, so a loaded one has None."""
        if self.share() >= WHOLE_DOMAIN:
            return Limit("nothing", "The region fills the domain.", "Widen the domain to look for more.")
        return self._limit

    @property
    def _allowance(self) -> float:
        """The work that a further proof about this region may take."""
        return min(4 * self._claim.work + 20, MOST_CHECK_WORK)

    def _proved(self) -> Claim:
        verdict = self.check() if self._verdict is None else self._verdict
        if not verdict:
            raise NotProvedError(f"This certificate does not hold, so it answers nothing. Its check is {verdict}")
        return self._claim

    def _points(self) -> Union:
        return self._proved().region

    def check(
        self,
        *,
        effort: float = 1.0,
        time_limit: float | None = None,
        device: Any = "cpu",
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> Verdict:
        """Prove the claim again from nothing, with several times the work that it first took at the most."""
        with proving(self._allowance, effort, time_limit, device, executor, progress) as budget:
            try:
                verdict = Checker().check(self._claim, budget)
            except OutOfTime:
                verdict = OUT_OF_TIME
        # A check that only ran out of time takes nothing away from a proof that was completed.
        if not (self._verdict and verdict.status == "undecided"):
            self._verdict = verdict
        return verdict

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the claim as JSON, atomically."""
        write_claim(self._claim, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Certificate:
        """Parse a saved certificate. Nothing in the file is executed, and nothing in it is believed."""
        return cls(read_claim(path))

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the region; see `plot_region`."""
        from ..plots import plot_region

        self._proved()
        return plot_region(self, ax=ax, **options)

    def _is_ellipsoid_alone(self) -> bool:
        """Whether V adds nothing at a level that is no higher than its value at the equilibrium."""
        if self.ellipsoid is None or self._claim.funnel or self.level > self.V(self.system.fixed_point) + TINY:
            return False
        return self._log_share <= self.ellipsoid.log_volume - self.domain.log_volume

    def __repr__(self) -> str:
        if not self._verdict:
            return f"Certificate, {'not yet checked' if self._verdict is None else self._verdict}"
        level = "the core alone" if self.level == -math.inf else f"level {rounded_down(self.level)}"
        level = "the ellipsoid alone" if self._is_ellipsoid_alone() else level
        share = exponential_text(self._log_share + math.log(100), 3)
        text = f"Certificate: {level}, volume {exponential_text(self.log_volume(), 4)} ({share}% of the domain)"
        return text if self.invariant else f"{text}. A trajectory may leave the region on its way, but not the domain."

    def details(self) -> dict[str, str]:
        """What `print` says beyond the claim of attraction, as lines of text by their headings."""
        names, lines = self.system.state_names, {}
        if conditions := self.conditions:
            around = self.neighbourhood
            share = 100 * math.exp(max(each.log_volume for each in around) - self.log_volume())
            reach = np.max([each.radius * np.linalg.norm(each.inverse, axis=1) for each in around], axis=0)
            within = ", ".join(
                f"{-float(rounded_down(-r, 2)):g} in {name}" for name, r in zip(names, reach, strict=True)
            )
            lines["conditions"] = " and ".join(conditions)
            lines["except"] = f"in an ellipsoid with {share:.2g}% of the volume, within {within} of its centre"
        lines["extent"] = _extent(names, self.extent)
        if (small := self.attractor) is not None:
            size = f"volume {exponential_text(small.log_volume(), 4)}; {_extent(names, small.extent)}"
            lines["attractor"] = size + (", at the samples" if self.system.hold else "")
        return lines | ({} if (limit := self.limit) is None else {"limit": limit.reason, "remedy": limit.remedy})

    def __str__(self) -> str:
        if not self._verdict:
            return repr(self)
        system = self.system
        spans = {name: f"{name} in [{low!r}, {high!r}]" for name, (low, high) in system.ranges.items()}
        lines = {"proved": self._verdict.reason, "sample time": f"{system.period:g}" if system.hold else ""}
        lines["for every"] = ", ".join(text for name, text in spans.items() if name not in system.disturbances)
        lines["disturbances"] = ", ".join(spans[name] for name in system.disturbances)
        point = f"({', '.join(system.state_names)}) = {show(system.fixed_point)}"
        lines |= {"equilibrium": point + (", at mid-range" if spans else ""), **self.details()}
        return "\n".join([repr(self), *(f"  {heading:<12} {text}" for heading, text in lines.items() if text)])


def _extent(names: list[str], extent: np.ndarray) -> str:
    return ", ".join(f"{name} from {_ends(ends)}" for name, ends in zip(names, extent, strict=True))


def _ends(ends: np.ndarray) -> str:
    """An interval, with the digits that show its width to about a thousandth."""
    digits = 3 + max(0, round(math.log10((np.abs(ends).max() + 1e-300) / (np.ptp(ends) + 1e-300))))
    return " to ".join(f"{end:.{min(digits, 17)}g}" for end in ends)

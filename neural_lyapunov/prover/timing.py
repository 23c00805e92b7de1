"""Finding a rate of decay, and a time to settle, that the checker can prove for a region."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg

from ..errors import NotProvedError, UnsupportedError
from ..graph.evaluation import Compiled
from ..graph.terms import Program
from ..proof.budget import Budget
from ..proof.checker import Checker
from ..sets.ellipsoid import Ellipsoid
from ..theorems.claim import Claim, Core
from ..theorems.decay import Clock, Leg, Schedule, contraction_time, rate_obligations, reach
from ..theorems.obligations import Bound, Contraction, Decays, Reading
from .bounding import Bounder
from .clock_fit import ClockFit
from .core_search import member
from .shapes import ellipsoid_of, linearisation

FALL: Reading = "-dW/dt"
AIM, ENOUGH = 0.85, 0.65  # of the −Ẇ = 1 that a clock is fitted to: what is sought, and what ends the attempts
ATTEMPTS = 5  # at one clock, each with the counterexamples to those before
MOST_AXES = 6  # states and ranges. Beyond, the proof of a clock that is not plain seldom ends.


class Timer(Bounder):
    """Searches about one claim that is proved. Each core may take the budget's work."""

    def __init__(self, claim: Claim, budget: Budget) -> None:
        super().__init__(Checker(), budget)
        self.claim, self.setting = claim, self.checker.setting_of(claim)

    def rate(self, around: Sequence[Ellipsoid]) -> float | None:
        """The fastest rate that is proved outside these ellipsoids, and at least any that a condition states."""
        stated = max((condition.rate for condition in self.claim.conditions), default=0.0)
        asked = rate_obligations(self.claim, self.setting, around, math.inf)
        rate = self.least((each for each in asked if isinstance(each, Decays)), 0.0, 0.02, 1 / 2)[0]
        for each in sorted({rate, max(rate, stated)}, reverse=True):
            needed: list[Bound] = [*rate_obligations(self.claim, self.setting, around, each)]
            needed += self.setting.within_level(self.claim.cores[0], self.claim.level)
            if 0 < each < math.inf and self.checker.first_failure(needed, self.claim.domain, self.budget) is None:
                return each
        return None

    def settling_time(self, tolerance: float) -> float:
        claim, times = self.claim, []
        if claim.attractor is not None:
            raise NotProvedError("Trajectories are proved to enter an attractor, and not to settle at the equilibrium.")
        if claim.funnel is not None or claim.system.discrete:
            raise UnsupportedError(
                "settling_time is for flows whose linearisation contracts. For a map or a held input, rate bounds how "
                "much V falls in each step."
            )
        for core in claim.cores:
            schedule = self.schedule(core, tolerance)
            asked = schedule.obligations(claim, self.setting, core, tolerance)
            if (failure := self.checker.first_failure(asked, claim.domain, self.budget)) is not None:
                raise NotProvedError(f"No time to settle is proved. {failure.reason}")
            times.append(schedule.time(tolerance))
        return max(times)

    def schedule(self, core: Core, tolerance: float) -> Schedule:
        """The quickest of the plans. Plain clocks are tried only if the free one does not do as it was fitted to."""
        timed, clocks = [], dict[tuple[bool, float, Ellipsoid, Ellipsoid | None], Clock]()
        for plan in self._plans(core, tolerance):
            legs = {
                (plan.by_core, leg.level, leg.target, leg.ball): leg
                for leg in plan.legs(self.claim, self.setting, core, tolerance)
            }
            clocks |= {key: self._clock(leg, plan.by_core) for key, leg in legs.items() if key not in clocks}
            timed.append(plan := plan._replace(clocks=[clocks[key] for key in legs]))
            if not plan.by_core and all(each.time < math.inf and each.least[FALL] > ENOUGH for each in plan.clocks):
                break
        if not (timed := [each for each in timed if each.time(tolerance) < math.inf]):
            raise NotProvedError(
                "No time to settle is proved: within the work allowed, no function was shown to fall at a positive "
                "rate in all of the region. Raise effort, or give find_roa an ExponentialStability."
            )
        return min(timed, key=lambda each: each.time(tolerance))

    def _plans(self, core: Core, tolerance: float) -> Iterator[Schedule]:
        """One free clock all the way; then plain ones, which follow the proof of the region."""
        dim, found = self.claim.system.dim, list[Contraction]()
        for each in self._contractions(core):
            if found and each.rate < found[0].rate / 10:
                break
            found.append(each)
        if not found:
            return
        # A clock is taken to need 1.3 times as long as the best rate would.
        last = min(
            found, key=lambda c: contraction_time(c, tolerance) - 1.3 * c.ellipsoid.log_volume / dim / found[0].rate
        )
        if dim + len(core.ranges) <= MOST_AXES:
            yield Schedule(self._within(last, tolerance), by_core=False)
        whole = (each for each in self._contractions(core, [core.ellipsoid]) if each.ellipsoid == core.ellipsoid)
        widest = next(whole, last) if core.inner == core.ellipsoid.radius else last
        yield from (Schedule(each, by_core=True) for each in dict.fromkeys([widest, last]))

    def _within(self, last: Contraction, tolerance: float) -> Contraction:
        """Shrunk to fit the tolerance, if that takes little. A clock then ends at the tolerance itself."""
        ratio = tolerance / (1.001 * reach(last) * (1 + last.offset))
        small = replace(last, ellipsoid=last.ellipsoid.with_radius(last.ellipsoid.radius * ratio))
        fits = 1 / 30 < ratio < 1 and self.checker.contracting_radius(small, [small.ellipsoid.radius])
        return small if fits else last

    def _contractions(self, core: Core, shapes: Sequence[Ellipsoid] = ()) -> Iterator[Contraction]:
        """Ellipsoids of these shapes or of several, each as large as it can be, for ever slower rates."""
        dynamics, domain = self.setting.dynamics.over(core.ranges), self.claim.domain
        system, scale = member(self.claim.system, core.ranges, domain), domain.half_width
        A = linearisation(system, domain) * scale / scale[:, None]
        slowest, identity = -np.linalg.eigvals(A).real.max(), np.eye(len(A))
        # The nearer the shift is to 1, the nearer the norm's own rate is to the slowest mode's.
        fast = (scipy.linalg.solve_continuous_lyapunov((A / slowest + s * identity).T, -identity) for s in (0.5, 0.9))
        others = (ellipsoid_of(P / scale / scale[:, None], system, domain) for P in fast)
        shapes = shapes or [core.ellipsoid, *filter(None, others)]
        push = Compiled(dynamics.program).at(np.tile(core.ellipsoid.center, (2, 1)), core.ranges.T)
        moves = not np.abs(push / scale).max() < 1e-9 * slowest  # whether the equilibrium does, with the parameters
        for part in (0.8, 0.5, 0.25, 0.1, 1e-2, 1e-3, 1e-5):
            for shape in shapes:
                wanted = Contraction(dynamics, shape, part * slowest, 1.0 if moves or part < 0.1 else 0.01)
                radii = sorted({core.inner, *(shape.radius * 0.7 ** np.arange(25)).tolist()}, reverse=True)
                if radius := self.checker.contracting_radius(wanted, [r for r in radii if r <= shape.radius]):
                    yield replace(wanted, ellipsoid=shape.with_radius(radius))

    def _clock(self, leg: Leg, plain: bool) -> Clock:
        """The best of several fits. Each learns where the search found the one before it slowest."""
        fit, allowed = ClockFit(leg, plain), self.work + self.budget.work / 2
        tried: list[tuple[float, float, float, Program]] = []
        while True:
            W, aim = fit.program(), math.inf if plain else AIM
            fall, limit = self.least(leg.bounds(W, FALL, aim), 0.0, 0.1, 1 / 3)
            tried.append((fit.time / fall if fall > 0 else math.inf, fall, fit.time, W))
            spent = len(tried) == ATTEMPTS or self.work > allowed or self.budget.cut_short
            if fall > ENOUGH or spent or limit.witness is None or limit.stop is None or not limit.stop.defined:
                break
            fit.learn(np.r_[limit.stop.point, limit.witness[leg.dynamics.dim : leg.dynamics.coordinates.width]])
        _, fall, time, W = min(tried, key=lambda each: each[0])
        least: dict[Reading, float] = {FALL: fall, "W": -math.inf, "-W": -math.inf}
        ends: dict[Reading, float] = {"W": time if time < math.inf else 0.0, "-W": 0.0}  # each is the other's base
        for reading, base in ends.items() if fall > 0 else ():
            least[reading] = self.least(leg.bounds(W, reading, math.inf), base, 0.02, 1 / 8)[0]
        return Clock(W, least)

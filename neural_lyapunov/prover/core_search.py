"""Finding cores that cover the range of the parameters, and growing them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ..clock import OutOfTime, tick
from ..errors import EquilibriumError, NotProvedError
from ..graph.terms import Program
from ..proof.budget import Budget
from ..proof.checker import Checker
from ..proof.search import Search
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.equilibrium import require_inside
from ..systems.system import System
from ..theorems.attraction import Setting
from ..theorems.claim import MOST_CORES, Core
from ..theorems.obligations import Balance, Contraction, Rest, Seal, Shell
from .attractors import attractor_sketch
from .bounding import BACK_OFF, Bounder
from .funnel_search import FunnelSearch
from .shapes import core_shapes, likely_part, linearisation, on_the_boundary
from .sketch import Sketch
from .targets import sketch_of

NARROWEST = 1 / 500  # a piece of a parameter's range that is no wider than this part of it is not cut again


@dataclass(eq=False)
class Trial:
    """What matrix inequalities prove of one shape on one piece of the range. None of it depends on V."""

    ranges: np.ndarray
    shape: Ellipsoid  # at the largest radius that is allowed
    limit: float  # the largest at which it is proved to keep within the domain
    inner: float | None  # the radius at which the flow contracts it, if there is one

    def serves(self, ranges: np.ndarray, shape: Ellipsoid) -> bool:
        """Whether it is about this same ellipsoid, up to the rounding of a V whose weights are float32."""
        if not (np.array_equal(ranges, self.ranges) and np.array_equal(shape.center, self.shape.center)):
            return False
        stretches = np.linalg.svd(shape.matrix @ self.shape.inverse, compute_uv=False)
        return bool(np.abs(stretches * (self.shape.radius / shape.radius) - 1).max() < 1e-5)


@dataclass(eq=False)
class Known:
    """What all the searches on one system and domain may share. Funnels are kept by the volume allowed them."""

    trials: list[Trial] = field(default_factory=list)
    funnels: dict[float, Core] = field(default_factory=dict)
    work: float = 0.0  # that these took


@dataclass(eq=False)
class CoreSearch:
    """`given` is a matrix P to try."""

    V: Program
    system: System
    domain: Domain
    setting: Setting
    budget: Budget
    given: np.ndarray | None
    tolerance: float
    checker: Checker
    known: Known
    largest: float  # the logarithm of a core's volume

    def __post_init__(self) -> None:
        self.dynamics, self.searches = self.setting.dynamics, list[Search]()
        self.found: list[Core] = []  # valid at every moment: empty, or else they cover the range

    def run(self) -> list[Core]:
        system, domain, dynamics = self.system, self.domain, self.dynamics
        if not all(self._holds(Seal(dynamics, domain, face)) for face in self.setting.edges):
            raise on_the_boundary(system, domain)
        if (sketch := sketch_of(system, domain)) is None and system.disturbances:
            near = Ellipsoid.of(system.fixed_point, np.diag(1 / domain.half_width), 1.0)
            sketch = None if self._holds(Rest(dynamics, near)) else attractor_sketch(system, domain)
        return self._contracting_cores() if sketch is None else self._funnel(sketch)

    def _holds(self, asked: Seal | Rest | Balance) -> bool:
        return self.checker.first_failure([asked], self.domain, self.budget) is None

    def _funnel(self, sketch: Sketch) -> list[Core]:
        if self.largest not in self.known.funnels:
            search = FunnelSearch(sketch, self.setting, self.checker, self.budget, self.largest)
            self.known.funnels[self.largest] = search.run()
            self.known.work += search.work
        self.found = [self.known.funnels[self.largest]]
        return self.found

    def _contracting_cores(self) -> list[Core]:
        """Grown cores that cover the parameters' range: one, unless the equilibrium or its shape moves too much."""
        pending, chosen = [self.dynamics.ranges], list[Trial]()
        while pending:
            system = member(self.system, ranges := pending.pop(), self.domain)
            if trial := next(others := self._contracting(system, ranges), None):
                chosen.append(trial)
                continue
            pending += self._halves(system, ranges)
            if len(chosen) + len(pending) > MOST_CORES:
                raise NotProvedError(
                    f"The range of {', '.join(map(str, self.system.ranges))} would need more than {MOST_CORES} cores: "
                    "the equilibrium or its linearisation changes too much over it. Prove narrower ranges one by one."
                )
        self.found = [_core(trial, 0.0) for trial in chosen]
        with suppress(OutOfTime):
            for trial in chosen:
                self._grow(trial, self.budget.work / 8 / len(chosen))
            # In many states samples miss where a quadratic fails, so the favourite can stop far short of its promise.
            if len(chosen) == 1 and self.system.dim > 3 and not self.budget.cut_short:
                promise = likely_part(chosen[0].shape, system)
                if self.found[0].ellipsoid.radius < promise.radius / 2 and (second := next(others, None)):
                    self._grow(second, self.budget.work / 8)
        return self.found

    def _contracting(self, system: System, ranges: np.ndarray) -> Iterator[Trial]:
        """The different shapes that the flow is proved to contract, the most promising first."""
        seen, part = [], self.dynamics.over(ranges)
        for shape in core_shapes(self.V, system, self.domain, self.given, common=part == self.dynamics):
            shape = shape.at_most(self.largest)
            if (trial := next((each for each in self.known.trials if each.serves(ranges, shape)), None)) is None:
                self.known.trials.append(trial := self._trial(ranges, shape))
            if trial.inner is not None and trial not in seen:
                seen.append(trial)
                yield trial

    def _trial(self, ranges: np.ndarray, shape: Ellipsoid) -> Trial:
        part, bounder = self.dynamics.over(ranges), Bounder(self.checker, self.budget)
        limit = bounder.cleared(self.setting, ranges, shape).radius
        self.known.work += bounder.work
        # The margin keeps the radius clear of the least that passes, so that it passes on any machine.
        radii = [limit * (1 - BACK_OFF) * 0.7**k for k in range(25 if np.diff(ranges).any() else 70)]
        inner = self.checker.contracting_radius(Contraction(part, shape), radii)
        balanced = inner is None or part.held is None or self._holds(Balance(part, shape.with_radius(inner)))
        return Trial(ranges, shape, limit, inner if balanced else None)

    def _halves(self, system: System, ranges: np.ndarray) -> list[np.ndarray]:
        """A piece that has no core, cut across the parameter that takes most from the contraction of its middle's core.

        A parameter takes from it by changing the Jacobian, and by pushing at the centre. The push counts against the
        core's own radius, which may be far smaller than the domain.
        """
        constant = ~np.isin(np.arange(len(ranges)), self.dynamics.varying)  # only such a range may be cut
        middle = np.where(constant[:, None], ranges.mean(1, keepdims=True), ranges)
        if (trial := next(self._contracting(system, middle), None) if constant.any() else None) is None:
            where = _where(self.system, ranges) + ", not even for the middle of that range alone" * bool(constant.any())
            raise NotProvedError(
                f"No neighbourhood of the equilibrium is proved to contract{where}. The dynamics must be Lipschitz "
                "there, with no jump, and at a kink one quadratic must decrease on all sides."
            )
        L, jacobian, losses = trial.shape.matrix, linearisation(system, self.domain), []
        radius, motion = _core(trial, 0.0).inner, system.motion
        slopes = motion.jacobians()[0]
        for symbol, ends in zip(self.system.ranges, ranges, strict=True):
            tick()
            values = np.tile(system.nominal, (2, 1))
            values[:, list(system.parameters).index(symbol)] = ends
            with np.errstate(all="ignore"):
                push = np.linalg.norm(motion([system.fixed_point] * 2, parameters=values) @ L.T, axis=1)
                change = L @ [motion.jacobians(parameters=end)[0] - slopes for end in values] @ trial.shape.inverse
                symmetric = np.linalg.norm(change + change.transpose(0, 2, 1), axis=(1, 2)) / 2
            losses.append((2 * push / radius + symmetric).max())
        share = np.ptp(ranges, axis=1) / np.ptp(self.dynamics.ranges, axis=1)
        decay = -np.linalg.eigvals(jacobian).real.max()
        # A parameter may also act where none of this looks, so a wide range is cut sooner or later.
        axis = int(
            np.argmax(np.where(constant, np.nan_to_num(np.array(losses) / decay, nan=np.inf) + 0.05 * share, -1))
        )
        if share[axis] < NARROWEST:
            raise NotProvedError(
                f"No core is proved{_where(self.system, ranges)}, although the middle of that range has one. There the "
                "equilibrium is about to lose its stability or to leave the domain, or the dynamics change abruptly "
                f"with {list(self.system.ranges)[axis]}. Prove the ranges on either side of it."
            )
        below, above = ranges.copy(), ranges.copy()
        below[axis, 1] = above[axis, 0] = middle[axis, 0]
        return [below, above]

    def _grow(self, trial: Trial, work: float) -> None:
        core, limit = _core(trial, 0.0), trial.limit
        self._keep(core)
        if core.inner >= limit * (1 - 2 * BACK_OFF):
            return
        part = self.dynamics.over(trial.ranges)
        reached = min(limit, self.checker.falling_radius(part, core.ellipsoid, self.domain, self.budget))
        self._keep(_core(trial, reached))
        if reached < limit:
            shell = Shell.out_to(limit, part, trial.shape.with_radius(reached), self.domain)
            search = self.checker.search(shell, self.budget, base=0.0, tolerance=self.tolerance)
            self.searches.append(search)
            # A search that does not soon improve on the matrix inequality never will.
            if reached == core.inner or search.run(work / 16).bound > 1.1 * reached**2:
                search.run(work - search.found.work)
            self._keep(_core(trial, min(limit, math.sqrt(max(search.found.bound, 0)))))

    def _keep(self, core: Core) -> None:
        """Put it in the place of the core for its piece of the range, if it is larger."""
        self.found = [
            max(old, core, key=lambda each: each.ellipsoid.log_volume)
            if np.array_equal(old.ranges, core.ranges)
            else old
            for old in self.found
        ]


def _where(system: System, ranges: np.ndarray) -> str:
    pieces = [f"{s} in [{a:.6g}, {b:.6g}]" for s, (a, b) in zip(system.ranges, ranges, strict=True)]
    return " for " + ", ".join(pieces) if pieces else ""


def member(whole: System, ranges: np.ndarray, domain: Domain) -> System:
    """The system on a piece of the range, with the fixed point of that piece's middle."""
    named = dict(zip(whole.ranges, map(tuple, ranges.tolist()), strict=True))
    try:
        system = whole.with_parameters(named) if named else whole
        require_inside(system.fixed_point, domain)
        linearisation(system, domain)
    except EquilibriumError as error:
        raise EquilibriumError(f"{error}" + (f" That is{_where(whole, ranges)}." if named else "")) from None
    return system


def _core(trial: Trial, reached: float) -> Core:
    """The core of a shape that contracts, and whose norm is proved to fall out to the radius `reached`."""
    assert trial.inner is not None
    return Core(trial.ranges, trial.shape.with_radius(max(trial.inner, reached * (1 - BACK_OFF))), trial.inner)

"""The proofs of one call of `find_roa`: which candidates are proved now or later, and the best certificate so far."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from ..candidate import LyapunovFunction
from ..clock import OutOfTime, until
from ..errors import NotProvedError
from ..problem import Problem
from ..proof.budget import Budget
from ..proof.certificate import WHOLE_DOMAIN, Certificate
from ..proof.checker import Checker
from ..proof.verdict import Limit
from ..proof.volume import FEW_POINTS, NEIGHBOURHOOD, log_share
from ..prover.core_search import Known
from ..prover.level_search import Prover
from ..prover.targets import first_shapes
from ..theorems.claim import Claim, Core
from ..theorems.inequality import Inequality
from ..training.inclusion import largest_scale, outline
from ..training.settings import EXEMPT_VOLUME, GOOD_LEVEL, HOPELESS_LOAD

RETRIES = 2  # with a smaller core, when the region turns out too small for the first to be its neighbourhood


class Proofs:
    def __init__(self, problem: Problem, budget: Budget) -> None:
        self.problem, self.budget, self.checker, self.known = problem, budget, Checker(), Known()
        declared = () if problem.spec.is_default else problem.spec.conditions  # the default asks for V̇ < 0 alone
        stated = (Inequality.of(condition.within_region, problem.system.dim) for condition in declared)
        self.conditions = [inequality for inequality in stated if inequality is not None]
        self.core: np.ndarray | None = None  # a matrix to try
        self.best: Certificate | None = None
        self.best_claim: Claim | None = None
        self.scale, self.covered = 0.0, False  # of the copy of the set to include that the best holds; and of it all
        self.failure = NotProvedError("No region was proved.")
        self.unmet: Limit | None = None  # what stopped the last V that failed a declared condition
        self.waiting: list[tuple[float, float, LyapunovFunction, Prover]] = []  # long proofs: log of worth, and load

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A part of the search whose failure leaves the other parts to go on."""
        try:
            yield
        except Exception as error:
            self.survive(name, error)

    def survive(self, name: str, error: Exception) -> None:
        if self.best is None:
            raise error
        # `warnings` can be set to raise, which would lose the region after all.
        logging.getLogger("neural_lyapunov").warning(
            "find_roa keeps the best region that is proved, but %s failed. %s: %s", name, type(error).__name__, error
        )

    @property
    def wants_more(self) -> bool:
        return not (self.budget.cut_short or self.covered) and (self.best is None or self.best.share() < WHOLE_DOMAIN)

    def prover(self, V: LyapunovFunction, share: float = 1.0, log_volume: float | None = None) -> Prover:
        """`log_volume` is what the region is expected to have. It limits the core, if conditions are declared."""
        system, domain, program, largest = self.problem.system, self.problem.domain, V.frozen(), math.inf
        if self.conditions and log_volume is None:
            shape = first_shapes(system, domain)[0]
            core = Core(np.zeros((0, 2)), shape.with_radius(shape.radius / 8), 0.0)
            hoped = Claim(system, domain, program, GOOD_LEVEL * self.problem.spec.rho, (core,), 0.0)
            log_volume = domain.log_volume + log_share(hoped.region, 4 * FEW_POINTS)
        if log_volume is not None:
            largest = log_volume + math.log(EXEMPT_VOLUME)
        budget = replace(self.budget, work=share * self.budget.work)
        return Prover(program, system, domain, budget, self.core, self.conditions, largest, self.checker, self.known)

    def postpone(self, V: LyapunovFunction, prover: Prover) -> None:
        """Keep a proof for the end, unless it is out of reach. One that may not finish is worth less."""
        level, work = prover.forecast()
        if 0 < (load := work / self.budget.work) < HOPELESS_LOAD:
            worth = self.problem.domain.log_volume + prover.log_share_at(level) - math.log1p(load**2 / 4)
            self.waiting.append((worth, load, V, prover))

    def finish(self) -> None:
        unfinished = math.inf
        for worth, load, V, prover in sorted(self.waiting, key=lambda entry: -entry[0])[:2]:
            beaten = self.best.log_volume() if self.best and self.best.invariant and self.wants_more else -math.inf
            promising = worth > beaten + 0.02 or self.problem.include is not None
            if self.wants_more and load < unfinished / 2 and promising:
                prover.budget.work = self.budget.work
                with self.stage("a long proof"):
                    self.prove(V, prover)
                unfinished = load if prover.work >= self.budget.work and load > 2 else math.inf

    def prove(self, V: LyapunovFunction, prover: Prover, retries: int = RETRIES) -> None:
        try:
            claim = prover.claim()
        except NotProvedError as error:
            self.failure = error
            return
        except Exception:
            if (part := prover.claim_so_far()) is not None:
                self.keep(V, prover, part)
            raise
        finally:
            self.budget.interrupted |= prover.budget.interrupted
        certificate, limited = self.keep(V, prover, claim), prover.budget.work < self.budget.work
        if limited and self.wants_more:
            self.postpone(V, prover)
        if certificate is None and retries and self.wants_more:
            log_volume = claim.domain.log_volume + log_share(claim.region)
            beyond_core = log_volume > claim.cores[0].ellipsoid.log_volume + 1
            if beyond_core and (self.best is None or log_volume > self.best.log_volume()):
                self.prove(V, self.prover(V, prover.budget.work / self.budget.work, log_volume), retries - 1)

    def _are_met(self, claim: Claim, core: float) -> bool:
        """Whether the conditions hold in enough of the region. An attractor may need more than a `NEIGHBOURHOOD`."""
        share = NEIGHBOURHOOD if claim.attractor is None else 0.5
        asked = self.checker.setting_of(claim).within_level(claim.cores[0], claim.level)
        small = core <= claim.domain.log_volume + log_share(claim.region) + math.log(share)
        return small and self.checker.first_failure(asked, claim.domain, self.budget) is None

    def keep(self, V: LyapunovFunction, prover: Prover, claim: Claim) -> Certificate | None:
        """Make it the best, if it is larger. None if the core is too large a part of it for its conditions to count."""
        with until(math.inf):
            limit, core = prover.limit(claim), max(each.ellipsoid.log_volume for each in claim.cores)
            if claim.conditions and not self._are_met(claim, core):
                self.unmet = limit
                return None
        certificate = Certificate.issue(claim, self.checker, limit, V)
        scale = self._scale(certificate)
        if self.best is None or self.best_claim is None:
            larger = True
        elif claim.invariant != self.best_claim.invariant:
            larger = claim.invariant  # it outranks any that is not
        elif abs(scale - self.scale) > 0.005 * scale:
            larger = scale > self.scale
        else:
            try:
                larger = certificate.log_volume() > self.best.log_volume()
            except OutOfTime:
                with until(math.inf):
                    larger = log_share(claim.region, FEW_POINTS) > log_share(self.best_claim.region, FEW_POINTS)
        if larger:
            self.best, self.best_claim, self.scale = certificate, claim, scale
            self.covered = scale == 1 and bool(certificate.covers(self.problem.include))
        return certificate

    def _scale(self, region: Certificate) -> float:
        if (wanted := self.problem.include) is None:
            return 0.0
        with until(math.inf):
            return largest_scale(outline(wanted, 4096), torch.tensor(region.system.fixed_point), region.contains)

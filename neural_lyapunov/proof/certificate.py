"""A proved region of attraction."""

from __future__ import annotations

import decimal
import math
import os
from concurrent.futures import Executor
from typing import Any

import torch

from ..candidate import LyapunovFunction, StateFunction
from ..errors import LyapunovError, NotProvedError
from ..symbolic.arrays import as_points
from ..systems.domains import Domain
from ..systems.system import System
from .budget import spending
from .certificate_file import read_claim, write_claim
from .claim import Claim, check_claim
from .ellipsoid import Ellipsoid
from .verdict import Verdict
from .volume import estimate_volume

MOST_CHECK_WORK = 3600.0  # whatever a file says that its proof took


def rounded_down(value: float, digits: int = 6) -> str:
    """The number as text that is never above it."""
    if not math.isfinite(value):
        return str(value)
    return f"{float(decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(value)):.{digits}g}"


class Certificate:
    """Every trajectory that starts in this region stays in it, and converges to the equilibrium.

    The region is the union of `ellipsoid` and {x in the domain: V(x) ≤ level}. Get one from `find_roa`, `certify` or
    `Certificate.load`. A loaded one is proved again before it first answers a question about the region.
    """

    def __init__(self, claim: Claim, *, proved: bool = False, trained: LyapunovFunction | None = None) -> None:
        """`proved` spares a second proof only of a claim that is just as the prover made it."""
        if not isinstance(claim, Claim):
            raise LyapunovError("A Certificate comes from find_roa, certify or Certificate.load.")
        self._claim, self._V, self._volume = claim, StateFunction(claim.V, claim.system), math.nan
        self._verdict = Verdict("proved", "It was proved when it was made.") if proved and claim.proved else None
        self.trained = trained  # the structure and network that V was written out from, if they are at hand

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
        """The part of the region that is proved without V. There is none if a range of parameters needed several."""
        return self._proved().ellipsoid

    def _proved(self) -> Claim:
        verdict = self.check() if self._verdict is None else self._verdict
        if not verdict:
            raise NotProvedError(f"This certificate does not hold, so it answers nothing. Its check is {verdict}")
        return self._claim

    def contains(self, points: Any) -> Any:
        """Whether each point, of shape (n,) or (..., n), lies in the region."""
        x = as_points(points, self.system.dim)
        return self._proved().contains(
            x.detach().double() if isinstance(x, torch.Tensor) else x.astype(float, copy=False)
        )

    def volume(self) -> float:
        """The region's volume, estimated by quasi-random integration to about 0.1% in 2-D and 1% in 6-D."""
        claim = self._proved()
        if math.isnan(self._volume):
            self._volume = estimate_volume(claim)
        return self._volume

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
        work = min(4 * self._claim.work + 20, MOST_CHECK_WORK)
        with spending(work, effort, time_limit, device, executor, progress) as budget:
            verdict = check_claim(self._claim, budget)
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
        from ..evaluation.plots import plot_region

        self._proved()
        return plot_region(self, ax=ax, **options)

    def __repr__(self) -> str:
        if not self._verdict:
            return f"Certificate, {'not yet checked' if self._verdict is None else self._verdict}"
        share = f"{100 * self.volume() / self.domain.volume:.3g}% of the domain"
        return f"Certificate: level {rounded_down(self.level)}, volume {self.volume():.4g} ({share})"

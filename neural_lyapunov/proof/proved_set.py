"""What can be asked of any set that a proof is about: which points it holds, and how large it is."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..sets.brackets import as_array, brackets
from ..sets.domains import exponential
from ..theorems.claim import Union
from .membership import Membership
from .volume import exponential_text, extent, log_share


class ProvedSet(ABC):
    @abstractmethod
    def _points(self) -> Union:
        """The set. It raises if the proof does not hold."""

    def contains(self, points: Any) -> Any:
        """Whether each point, of shape (n,) or (..., n), lies in the set. Rounding admits none that does not."""
        low, high = brackets(points, self._points().domain.dim)
        inside = self._membership.contains(x := as_array(low), x if high is low else as_array(high))
        return torch.as_tensor(inside, device=low.device) if isinstance(low, torch.Tensor) else inside

    @cached_property
    def _membership(self) -> Membership:
        return Membership(self._points())

    @cached_property
    def _log_share(self) -> float:
        return log_share(self._points())

    def volume(self) -> float:
        """The volume, estimated by quasi-random integration to about 0.1% in 2-D and 1% in 6-D.

        In many states it may be too large or too small for a float, and is then ∞ or 0. `log_volume` is still right.
        """
        return self._points().domain.volume if self.share() == 1 else exponential(self.log_volume())

    def log_volume(self) -> float:
        """The natural logarithm of `volume()`."""
        return self._points().domain.log_volume + self._log_share

    def share(self) -> float:
        """The part of the domain's volume that the set fills, from 0 to 1."""
        self._points()
        return math.exp(self._log_share)

    @cached_property
    def extent(self) -> np.ndarray:
        """The least and the greatest value of each state in the set, of shape (n, 2). It is an estimate."""
        return extent(self._points())


class Attractor(ProvedSet):
    """The small set that every trajectory from a region enters and never leaves. Under a held input, at the samples."""

    def __init__(self, points: Union) -> None:
        self._union = points

    def _points(self) -> Union:
        return self._union

    def __repr__(self) -> str:
        return f"Attractor: volume {exponential_text(self.log_volume(), 4)}"

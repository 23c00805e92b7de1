"""The disturbances of a simulation: constants, and users' functions of time and of the state."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy as sp
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import LyapunovError
from ..graph.arrays import real_array
from ..names import positions
from .system import System

Course = ArrayLike | Tensor | Callable[..., ArrayLike | Tensor]
Disturbances = Course | Mapping[str | sp.Expr, Course]


class Signal:
    """A function w(t) or w(t, x) that gives some rows of the parameters.

    It is tried on a batch whose size is neither the number of states nor that of its values. If the answer has another
    shape, or a row of it depends on the other rows, the function is called for one trajectory at a time.
    """

    def __init__(self, function: Callable[..., Any], rows: list[int], name: str, x: Tensor, tensors: bool) -> None:
        self.rows, self.reads_state = rows, _reads_state(function, name)
        self._function, self._name, self._tensors = function, name, tensors
        size, count = len(x) + len(rows) + 1, len(rows)
        t = 1e-6 * torch.arange(size).to(x)
        trial = (x[:, :1] if x.numel() else x.new_zeros(len(x), 1)) + 1e3 * t
        try:
            shape = tuple(self._call(t, trial.T).shape)
            self._in_rows = shape == (size, count)
            self._batched = self._in_rows or shape == (count, size) or (count == 1 and shape == (size,))
            if self._batched:
                among, alone = self(t, trial)[:, -1:], self(t[-1:], trial[:, -1:])
                self._batched = torch.allclose(among, alone, 1e-5, 0, equal_nan=True)
        except (TypeError, ValueError, IndexError, RuntimeError, LyapunovError):  # as from math.sin(t), or `if t < 1`
            self._batched = False

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        """The values, of shape (rows, M), at times (M,) and states (n, M)."""
        if not len(t):
            return x.new_zeros(len(self.rows), 0)
        if self._batched:
            values = self._call(t, x.T)
            return values.T if self._in_rows else self._shaped(values, len(t))
        times, first, where = t, slice(None), slice(None)
        if not self.reads_state:  # trajectories at one time share a call
            times, where = t.unique(return_inverse=True)
            first = slice(len(times))
        return torch.cat([self._shaped(self._call(*at), 1) for at in zip(times, x.T[first], strict=True)], 1)[:, where]

    def _shaped(self, values: Tensor, size: int) -> Tensor:
        if values.numel() != len(self.rows) * size:
            raise LyapunovError(
                f"The function for {self._name} must return {len(self.rows)} value{'s' * (len(self.rows) > 1)} for "
                f"each time, not an array of shape {tuple(values.shape)} for {size}."
            )
        return values.reshape(len(self.rows), size)

    def _call(self, t: Tensor, x: Tensor) -> Tensor:
        given = [v.clone() if self._tensors else v.cpu().numpy().copy()[()] for v in (t, x)[: 1 + self.reads_state]]
        return _as_tensor(self._function(*given), f"The values of the function for {self._name}").to(t.device)


def _reads_state(function: Callable[..., Any], name: str) -> bool:
    try:
        arguments = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # a built-in such as torch.sin
        return False
    needed = [a.name for a in arguments if a.default is a.empty and a.kind <= a.POSITIONAL_OR_KEYWORD]
    if len(needed) > 2 or needed[1:] == ["t"]:
        raise LyapunovError(f"The function for {name} must take (t) or (t, x), not ({', '.join(needed)}).")
    return len(needed) == 2


def _as_tensor(values: Any, what: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().double()
    try:
        if isinstance(values, list | tuple) and any(isinstance(value, Tensor) for value in values):
            return torch.stack([_as_tensor(value, what) for value in values])
        return torch.from_numpy(np.array(real_array(values), dtype=float))
    except (TypeError, ValueError, RuntimeError) as error:
        raise LyapunovError(f"{what} must be real numbers: {error}") from None


def with_disturbances(
    system: System, given: Disturbances | None, p: Tensor, x: Tensor, batch: tuple[int, ...], tensors: bool
) -> tuple[Tensor, list[Signal]]:
    """The columns of parameters with the constant disturbances put in, and the signals that give the others."""
    if given is None:
        return p, []
    names = [symbol.name for symbol in system.disturbances]
    if not names:
        raise LyapunovError(
            "The system has no disturbances. Declare them with System(..., disturbances={w: (low, high)})."
        )
    courses = [(names, given)]
    if isinstance(given, Mapping):
        where = positions(list(given), names, "disturbances")
        courses = [([names[i]], course) for i, course in zip(where, given.values(), strict=True)]
    p, signals = p.clone(), []
    for own, course in courses:
        rows, name = positions(own, [symbol.name for symbol in system.parameters], "disturbances"), ", ".join(own)
        if callable(course):
            signals.append(Signal(course, rows, name, x, tensors))
            continue
        values = _constant(course, name, len(rows), batch).to(p.device)
        if values.shape[1] != 1:
            p = p.expand(-1, values.shape[1]).clone()
        p[rows] = values
    return p, signals


def _constant(course: object, name: str, count: int, batch: tuple[int, ...]) -> Tensor:
    values = _as_tensor(course, f"The values of {name}")
    shapes = [(count,), (*batch, count), *([(), batch] if count == 1 else [])]
    if tuple(values.shape) not in shapes or not values.isfinite().all():
        one = "a number" if count == 1 else f"{count} numbers"
        raise LyapunovError(
            f"disturbances: {name} must be {one}, or an array of shape {batch if count == 1 else shapes[1]} with "
            f"{one} for each start, all finite; or a function w(t) or w(t, x). It has the shape {tuple(values.shape)}."
        )
    return values.reshape(-1, count).T

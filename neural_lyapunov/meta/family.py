"""A family of systems: the parameters that vary, and the coordinates in which they are measured."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import LyapunovError
from ..graph.arrays import real_array
from ..graph.terms import Program, Term, variable
from ..names import positions
from ..systems.system import System
from ..systems.values import Value

FINER = 16  # a held loop is compared with samples by this many times the steps of integration that training takes


@dataclass(frozen=True, eq=False)
class Family:
    """`system` with the named parameters free. A member's *context* is (their values − mean)/scale."""

    system: System
    names: tuple[str, ...]
    mean: np.ndarray
    scale: np.ndarray
    part: float = 1.0  # of a period under a held input, over which `rates` gives the change

    @staticmethod
    def unscaled(system: System, names: tuple[str, ...]) -> Family:
        """The family whose contexts are the values themselves."""
        return Family(system, names, np.zeros(len(names)), np.ones(len(names)))

    @cached_property
    def _motion(self) -> System:
        if (hold := (system := self.system).hold) is None:
            return system.motion
        speed = FINER * max(float(hold.speeds(system.fixed_point, system.nominal)), 0.8)
        step = hold.motion(variable(0, system.dim), variable(1, len(system.parameters)), speed, self.part)
        return System.from_program(Program([step]), system.states, system.parameters)

    @cached_property
    def _columns(self) -> list[int]:
        return positions(self.names, [symbol.name for symbol in self.system.parameters], "parameters")

    def parameters(self, context: np.ndarray) -> np.ndarray:
        """All of the system's parameters, for contexts of shape (..., k)."""
        values = np.tile(self.system.nominal, (*context.shape[:-1], 1))
        values[..., self._columns] = self.mean + self.scale * context
        return values

    def values(self, context: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, (self.mean + self.scale * context).tolist(), strict=True))

    def describe(self, context: np.ndarray) -> str:
        return ", ".join(f"{name} = {value:.6g}" for name, value in self.values(context).items())

    def context(self, values: Mapping[str, float]) -> np.ndarray:
        nominal = self.system.nominal[self._columns]
        return (
            np.array([values.get(name, own) for name, own in zip(self.names, nominal, strict=True)]) - self.mean
        ) / self.scale

    def keeps_signs(self, contexts: np.ndarray) -> np.ndarray:
        """Whether every parameter whose mean is a whole scale from 0 has the sign of that mean.

        Samples cannot tell l from −l if f has only l², and nobody means the negative one.
        """
        values = self.mean + self.scale * contexts
        return ((np.abs(self.mean) < self.scale) | (values * np.sign(self.mean) >= 0)).all(1)

    def member(self, context: np.ndarray) -> System:
        return self.system.with_parameters(self.values(context))

    def rates(self, x: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        """The motion at the points (N, n) for each of the contexts (M, k), as (M, N, n)."""
        return self._motion(
            np.broadcast_to(x, (len(contexts), *x.shape)), parameters=self.parameters(contexts)[:, None]
        )


def moving_by(motion: Term, like: System, parameters: Mapping[Any, Value]) -> System:
    """A stand-in for a system, learned from samples. It is a map if that is discrete, and keeps its disturbances."""
    return System.from_program(
        Program([variable(0, like.dim) + motion if like.discrete else motion]),
        like.states,
        parameters,
        like.fixed_point,
        name="learned from samples",
        dt=like.sample_time or like.dt,
        varying=[symbol.name for symbol in like.disturbances],
    )


def as_numbers(given: Any) -> np.ndarray | None:
    """As a float64 array, or None if it is not made of real numbers."""
    try:
        return real_array(given.detach().cpu() if hasattr(given, "detach") else given).astype(float)
    except (TypeError, ValueError, RuntimeError):
        return None


def as_table(name: str, given: Any, dim: int) -> np.ndarray:
    if (values := as_numbers(given)) is None:  # the rows are read one by one, to name the one at fault
        listed = given.to_numpy() if hasattr(given, "to_numpy") else given
        rows = [as_numbers(row) for row in listed] if np.iterable(listed) else []
        for i, row in enumerate(rows):
            if row is None:
                raise LyapunovError(f"Row {i} of {name} is not made of real numbers. Rows count from 0.")
            if row.size != dim:
                raise LyapunovError(f"Row {i} of {name} has {row.size} values, but the system has {dim} states.")
        values = np.array([np.ravel(row) for row in rows if row is not None])
    values = values[:, None] if dim == 1 and values.ndim == 1 else values
    if values.ndim != 2 or values.shape[1] != dim or not len(values):
        raise LyapunovError(
            f"{name} must have the shape (samples, {dim}), not {values.shape}: each row, from row 0 on, is one sample."
        )
    for i in np.flatnonzero(~np.isfinite(values).all(1)).tolist():
        raise LyapunovError(f"Row {i} of {name} is not finite: {values[i].tolist()}. Rows count from 0.")
    return values


def as_samples(x: Any, y: Any, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """States and what was measured there, as float64 arrays of shape (N, n)."""
    arrays = as_table("x", x, dim), as_table("y", y, dim)
    if len(arrays[0]) != len(arrays[1]):
        counts = sorted(map(len, arrays))
        raise LyapunovError(
            f"x has {len(arrays[0])} rows and y has {len(arrays[1])}, so row {counts[0]} has no partner."
        )
    return arrays

"""Simulating many trajectories at once, each with its own step size and its own outcome."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from ..errors import LyapunovError, require_count, require_number, require_type
from ..graph.arrays import as_points, as_vector, real_array, usable_device
from ..sets.domains import Domain
from .rates import Rates
from .runs import STATUSES, Integration, Iteration, Watch
from .signals import Disturbances, with_disturbances
from .stepping import Stepper
from .system import System


@runtime_checkable
class Unsized(Protocol):
    """Dynamics that become a `System` once the starts and the parameters give their sizes, as an `ODEFunction` does."""

    def to_system(self, dim: int, p: np.ndarray | None) -> System: ...


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """What became of each start. The numbers are float64: tensors if the starts were, and otherwise arrays.

    Attributes:
        final: the last state reached, of shape (N, n). It is finite, whatever the status.
        time: the time of that state, (N,).
        status: a numpy array of N strings. "finished": it reached `duration`. "stopped": `watch` marked it.
            "diverged": the state or its rate grew without bound. "undecided": it used up `max_steps`, or could not
            be continued, as where the dynamics are undefined.
        states: the states at `times`, (N, len(times), n), NaN after a trajectory's end. None without `times`.
        times: the times that were asked for, or None.
        system: the system that was simulated.
        parameters: the values that its parameters had, (N, k) or (k,). A disturbance that was given as a function
            stands here at its nominal value.
    """

    final: Any
    time: Any
    status: np.ndarray
    states: Any
    times: Any
    system: System
    parameters: Any
    _repeat: Callable[..., Simulation]

    def at(self, times: Any) -> Any:
        """The states at any increasing times, as in `states`. No step is stored, so it takes the same steps again."""
        ends = torch.as_tensor(self.time).reshape(-1)
        return self._repeat(times=times, watch=lambda index, t, *_: t >= ends.to(t.device)[index]).states

    def __repr__(self) -> str:
        counts = [f"{count} {status}" for status in STATUSES if (count := (self.status == status).sum())]
        return f"Simulation({', '.join(counts)})"


def simulate(
    system: System | Unsized,
    starts: Any,
    duration: float,
    *,
    rtol: float = 1e-8,
    atol: Any = 1e-10,
    times: Any = None,
    max_step: float = math.inf,
    max_steps: int = 50_000,
    parameters: Any = None,
    disturbances: Disturbances | None = None,
    watch: Watch | None = None,
    device: str | torch.device | None = None,
) -> Simulation:
    """Integrate a system from each start, from time 0 to `duration`. No gradient passes through it.

    A start is stepped by an explicit Runge-Kutta pair, and by a linearly implicit method for as long as it is stiff.
    Under a held input a step ends at every sample. A map takes the whole steps that fit into `duration`, each of the
    time `system.period`, and has no use for `rtol`, `atol` and `max_step`.

    Args:
        system: a system without inputs, or an `ODEFunction`, whose p is then `parameters`.
        starts: the initial states, of shape (N, n). Any shape (..., n) is kept in the results, (n,) included.
        duration: the end time.
        rtol: the error allowed in a step, relative to each state's distance from the system's fixed point.
        atol: the absolute error allowed on top of that: one number, or one for each state.
        times: increasing times in [0, duration] at which to report the states. They do not alter the steps.
            For a map, each has the state of the last step at or before it.
        max_step: the longest step.
        max_steps: how many steps a start may try before it is given up as undecided.
        parameters: values in the place of the system's own, of shape (N, k), or (k,) for all starts.
        disturbances: what they are in this run, within their bounds or not; by default the middles of the bounds. Give
            numbers, of shape (d,) or (N, d); or a function `w(t)` or `w(t, x)` of times (M,) and states (M, n), which
            returns (M, d) or a list of d arrays (M,); or a dict with a number, N numbers or a function for each name.
            A function gets tensors if the starts are. One that cannot take a batch is called for one start at a time.
            With a function, no step of a flow is longer than a hundredth of `duration`.
        watch: `watch(index, t, x_before, x_after, dt)` is called after each round of steps, for the M starts whose
            step was accepted. `index` is their positions among the starts, `t` the times after the step and `dt`
            the step sizes, all tensors of shape (M,); the states are (M, n). It must not change them. It returns
            None, or a boolean mask of shape (M,) that marks the starts to stop.
        device: where to compute. The default is where the starts are.
    """
    if isinstance(system, Unsized):
        first = None if parameters is None else _first_row(parameters, "parameters")
        system = system.to_system(len(_first_row(starts, "starts")), first)
    require_type("system", system, System)
    system.require_closed_loop()
    starts = as_points(starts, system.dim, "starts")
    duration = require_number("duration", duration, least=0)
    max_step = max_step if max_step == math.inf else require_number("max_step", max_step, above=0)
    max_steps = require_count("max_steps", max_steps)
    if not (watch is None or callable(watch)):
        raise LyapunovError(f"watch must be a function of (index, t, x_before, x_after, dt), not {watch!r}.")
    batch = tuple(starts.shape[:-1])
    x = _columns(starts, "starts", device)
    p = _parameters(system, parameters, batch, x.device)
    rtol, atol = require_number("rtol", rtol, least=1e-14), _atol(atol, system.dim)
    times = None if times is None else x.new_tensor(_times(times, duration))

    def export(values: Tensor, *shape: int) -> Any:
        values = values.reshape(shape).clone(memory_format=torch.contiguous_format)
        return values.to(starts.device) if isinstance(starts, Tensor) else values.cpu().numpy()

    with torch.no_grad():
        p, signals = with_disturbances(system, disturbances, p, x, batch, isinstance(starts, Tensor))
        rates = Rates(system, signals)
        run = (
            Iteration(rates, x, p, duration, times)
            if system.dt
            else Integration(Stepper(rates, rtol, atol, x.device), x, p, duration, times, max_step)
        )
        run.complete(watch, max_steps)
        states = None
        if times is not None:
            states, times = export(run.states(), *batch, len(times), system.dim), export(times, -1)
    status = np.array(STATUSES)[run.status.cpu().numpy()].reshape(batch)
    final, time = export(run.final.T, *batch, system.dim), export(run.time, *batch)
    starts, parameters = export(x.T, *starts.shape), export(p.T, *(batch if p.shape[1] != 1 else ()), len(p))
    settings = {"rtol": rtol, "atol": atol, "max_step": max_step, "max_steps": max_steps, "device": x.device}
    repeat = partial(
        simulate,
        system,
        starts,
        duration,
        parameters=parameters,
        disturbances=disturbances if signals else None,
        **settings,
    )
    return Simulation(final, time, status, states, times, system, parameters, repeat)


def steps_inside(system: System, domain: Domain, before: Tensor, after: Tensor) -> Tensor:
    """Which steps of a simulation keep to the domain. One of a flow may cross a cut; a map jumps over it."""
    count = 8 if domain.cuts and not system.dt else 1
    back = torch.arange(count).to(after)[:, None, None] / count
    inside: Tensor = domain.contains(after + back * (before - after))
    return inside.all(0)


def _first_row(values: Any, name: str) -> np.ndarray:
    """Zeros stand in for the row of an empty batch."""
    try:
        rows = np.atleast_1d(real_array(values.detach().cpu() if isinstance(values, Tensor) else values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise LyapunovError(f"{name} must be an array of real numbers: {error}") from None
    return rows[(0,) * (rows.ndim - 1)] if rows.size else np.zeros(rows.shape[-1])


def _columns(points: Any, name: str, device: Any) -> Tensor:
    values = points.detach() if isinstance(points, Tensor) else torch.from_numpy(np.array(points, dtype=float))
    values = values.to(values.device if device is None else usable_device(device), torch.float64)
    rows = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
    for row in (~rows.isfinite().all(1)).nonzero()[:1, 0].tolist():
        raise LyapunovError(f"{name} must be finite, but row {row} is {rows[row].tolist()}.")
    return rows.T.contiguous()


def _parameters(system: System, parameters: Any, batch: tuple[int, ...], device: torch.device) -> Tensor:
    count = len(system.parameters)
    values = system.nominal if parameters is None else as_points(parameters, count, "parameters")
    if tuple(values.shape[:-1]) not in ((), batch):
        raise LyapunovError(
            f"parameters must have the shape ({count},), or {(*batch, count)} for one set with each start, "
            f"not {tuple(values.shape)}."
        )
    return _columns(values, "parameters", device)


def _atol(atol: Any, dim: int) -> np.ndarray:
    values = as_vector(atol, "atol")
    if len(values) not in (1, dim) or (values <= 0).any():
        raise LyapunovError(f"atol must be a positive number, or one for each of the {dim} states, not {atol!r}.")
    return values


def _times(times: Any, duration: float) -> np.ndarray:
    values = as_vector(times, "times")
    if (np.diff(values) < 0).any() or values[0] < 0 or values[-1] > duration:
        raise LyapunovError(f"times must increase and lie between 0 and the duration, {duration:g}.")
    return values.copy()

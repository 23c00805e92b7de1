"""Advancing a batch of trajectories until each has its outcome: a flow by adaptive steps, and a map by its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..clock import tick
from ..errors import LyapunovError
from .rates import Rates, Setting, pick, pick_shared
from .stepping import ENTRIES, Stepper, Trial

Watch = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor | None]

STATUSES = ("finished", "stopped", "diverged", "undecided")
_FINISHED, _STOPPED, _DIVERGED, _UNDECIDED = range(4)
ESCAPE = 1e15  # a state has diverged at this multiple of 1 + the sizes of its start and the fixed point
BLOW_UP = 1e4  # where the step size collapses, a rate this many times the first one marks a singularity
PROBE_EVERY = 8  # rounds between estimates of the stiffness
STIFF = 2.0  # a step of this many of the fastest time constants follows a slower motion than the one limiting it
WORTH_SWITCHING = 200  # explicit steps that must remain, for implicit ones to repay their cost
ON_TIME = 1e-9  # a time this share of a period short of a sample counts as the sample's


class Run(ABC):
    """The trajectories still under way, and the outcomes of the others."""

    def __init__(self, rates: Rates, x: Tensor, p: Tensor) -> None:
        self.rates, self.index = rates, torch.arange(x.shape[1], device=x.device)
        self.x, self.at = x, Setting(x.new_zeros(x.shape[1]), p, rates.sample(x, p))
        self.final, self.time, self.status = x.clone(), self.at.t.clone(), self.index.clone()
        self.size_limit = ESCAPE * (1 + float(np.abs(rates.system.fixed_point).max()) + x.abs().amax(0))

    @abstractmethod
    def advance(self, watch: Watch | None, count: int) -> None:
        """Try one step of every trajectory. It is try number `count`."""

    @abstractmethod
    def states(self) -> Tensor:
        """Once it is complete: the states at the times that were asked for, of shape (N, times, n)."""

    def complete(self, watch: Watch | None, max_steps: int) -> None:
        for count in range(1, max_steps + 1):
            tick()
            if not len(self.index):
                break
            self.advance(watch, count)
        self._retire_all(_UNDECIDED)

    def _ask(self, watch: Watch, accepted: Tensor, before: Tensor, h: Tensor) -> Tensor:
        """Which trajectories the watch stops."""
        stopped = torch.zeros_like(accepted)
        moved = accepted.nonzero()[:, 0]
        if not len(moved):
            return stopped
        seen = [self.index, self.at.t, before, self.x, h]
        index, t, before, after, h = seen if len(moved) == len(accepted) else [pick(item, moved) for item in seen]
        marks = watch(index, t, before.T, after.T, h)
        if marks is None:
            return stopped
        marks = torch.as_tensor(marks, device=moved.device)
        if marks.dtype != torch.bool or marks.shape != moved.shape:
            raise LyapunovError(
                f"watch must return None or a boolean mask of shape ({len(moved)},), not {marks.dtype} values of "
                f"shape {tuple(marks.shape)}."
            )
        return stopped.index_copy_(0, moved, marks)

    def _retire(self, ended: Tensor, status: Tensor) -> None:
        """Keep the outcome of the trajectories that have ended, and drop them from the batch."""
        gone = ended.nonzero()[:, 0]
        where = pick(self.index, gone)
        for outcome, values in ((self.final, self.x), (self.time, self.at.t), (self.status, status)):
            outcome.index_copy_(-1, where, pick(values, gone))
        self._keep((~ended).nonzero()[:, 0])

    def _retire_all(self, status: int) -> None:
        self._retire(torch.ones_like(self.index, dtype=torch.bool), torch.full_like(self.index, status))

    def _keep(self, kept: Tensor) -> None:
        self.index, self.x, self.size_limit = (pick(values, kept) for values in (self.index, self.x, self.size_limit))
        self.at = self.at.of(kept)


class Iteration(Run):
    """The steps of a map. All trajectories are at the same step."""

    def __init__(self, rates: Rates, x: Tensor, p: Tensor, duration: float, times: Tensor | None) -> None:
        super().__init__(rates, x, p)
        self.period = rates.system.period
        self.steps = np.floor(duration / self.period + ON_TIME)
        self.wanted = np.floor(np.array([] if times is None else times.tolist()) / self.period + ON_TIME)
        self.kept = x.new_full((x.shape[1], len(self.wanted), len(x)), torch.nan)
        self._note(0, self.index, x)
        if not self.steps:
            self._retire_all(_FINISHED)

    def advance(self, watch: Watch | None, count: int) -> None:
        before, after = self.x, self.rates(self.x, self.at)
        t = torch.full_like(self.at.t, count * self.period)
        moved = within = after.abs().amax(0) <= self.size_limit
        if ordinary := bool(within.all()):
            self.x, self.at = after, self.at._replace(t=t)
            self._note(count, self.index, after)
        else:
            moved = after.isfinite().all(0)
            self.x, self.at = torch.where(moved, after, before), self.at._replace(t=torch.where(moved, t, self.at.t))
            self._note(count, self.index[moved], after[:, moved])
        stopped = None if watch is None else self._ask(watch, moved, before, torch.full_like(t, self.period))
        if ordinary and count < self.steps and (stopped is None or not stopped.any()):
            return
        status = torch.where(within, _FINISHED, torch.where(moved | after.isinf().any(0), _DIVERGED, _UNDECIDED))
        if stopped is not None:
            status.masked_fill_(stopped, _STOPPED)
        self._retire((status != _FINISHED) | bool(count >= self.steps), status)

    def _note(self, count: int, index: Tensor, x: Tensor) -> None:
        first, last = self.wanted.searchsorted((count, count + 1))
        if first < last:
            self.kept[index, first:last] = x.T[:, None]

    def states(self) -> Tensor:
        return self.kept


class Integration(Run):
    """The steps of a flow, each trajectory's of its own size. Under a held input one ends at every sample."""

    def __init__(
        self, stepper: Stepper, x: Tensor, p: Tensor, duration: float, times: Tensor | None, max_step: float
    ) -> None:
        super().__init__(stepper.rate, x, p)
        self.stepper, self.duration, self.period = stepper, duration, stepper.rate.system.sample_time
        # The error estimate knows nothing of what a signal does between two stages, so at rest it could pass a gust by.
        self.max_step = min(max_step, duration / 100) if self.rates.signals else max_step
        self.record = None if times is None else _Record(times, x, self.at)
        self.rate = self.rates(x, self.at)
        self.stiff = torch.zeros_like(self.index, dtype=torch.bool)
        self.contested = self.stiff  # whether the last probe spoke for the other method
        self.h = stepper.first_step(x, self.rate).clamp_max(duration / 100)
        self.sample = torch.ones_like(self.h)  # the number of the next
        self.rate_limit = BLOW_UP * self.rate.abs().amax(0)
        if not duration:
            self._retire_all(_FINISHED)

    def advance(self, watch: Watch | None, count: int) -> None:
        probe, end = count % PROBE_EVERY == 0, self._next_stop()
        remaining, proposed = end - self.at.t, self.h
        h = torch.minimum(proposed.clamp_max(self.max_step), remaining)
        trial = self.stepper(self.x, self.rate, h, self.at, self.stiff, probe=probe)
        accepted = trial.slack >= 1
        before, t = self.x, torch.addcmul(self.at.t, h, accepted)
        arrived = accepted & ((h >= remaining) | (t >= end))
        self.x = torch.where(accepted, trial.x, before)
        self.rate = torch.where(accepted, trial.rate, self.rate)
        self.at = self.at._replace(t=torch.where(arrived, end, t))
        self.h = h * (0.9 * trial.slack).clamp_(0.2, 10)
        if self.period is not None:
            self._take_samples(arrived, proposed)
            arrived = arrived & (end >= self.duration)
        if probe:
            self._choose_method(trial)
        if self.record is not None:
            self.record.note(self.index, self.x, self.at, self.stiff)

        stopped = torch.zeros_like(accepted) if watch is None else self._ask(watch, accepted, before, h)
        ended = arrived | stopped
        escaped = collapsed = None
        if probe:  # neither state passes by itself, so they need not be looked for in every round
            escaped = self.x.abs().amax(0) > self.size_limit
            collapsed = self.h <= 2e-15 * self.at.t + 1e-100 * self.duration
            ended = ended | escaped | collapsed
        if ended.any():
            status = torch.where(arrived, _FINISHED, _UNDECIDED)
            if escaped is not None and collapsed is not None:
                singular = collapsed & ~arrived & (self.rate.abs().amax(0) > self.rate_limit)
                status.masked_fill_(escaped | singular, _DIVERGED)
            self._retire(ended, status.masked_fill_(stopped, _STOPPED))

    def _choose_method(self, trial: Trial) -> None:
        """Change the method of the trajectories for which two probes in a row speak against it."""
        held_back = (trial.stiffness > STIFF) & (self.duration - self.at.t > WORTH_SWITCHING * self.h)
        contested = torch.where(self.stiff, trial.stiffness < STIFF / 2, held_back)
        switch = contested & self.contested
        self.stiff, self.contested = self.stiff ^ switch, contested ^ switch

    def _next_stop(self) -> Tensor:
        """The time that no step may pass."""
        if self.period is None:
            return self.h.new_full((), self.duration)
        sample = self.sample * self.period
        return sample.masked_fill_(sample >= self.duration - ON_TIME * self.period, self.duration)

    def _take_samples(self, due: Tensor, proposed: Tensor) -> None:
        """Compute new inputs. A step that was cut short to meet the sample is no reason to shorten the next."""
        if due.any():
            self.sample = self.sample + due
            self.h = torch.where(due, torch.maximum(self.h, proposed), self.h)
            self.at = self.at._replace(u=torch.where(due, self.rates.sample(self.x, self.at.p), self.at.u))
            self.rate = self.rates(self.x, self.at)

    def _keep(self, kept: Tensor) -> None:
        super()._keep(kept)
        self.rate, self.h, self.sample, self.stiff, self.contested, self.rate_limit = (
            pick(values, kept)
            for values in (self.rate, self.h, self.sample, self.stiff, self.contested, self.rate_limit)
        )

    def states(self) -> Tensor:
        assert self.record is not None
        return self.record.states(self.stepper, self.time)


class _Record:
    """The states at given times, each by a shortened step from the last accepted state before it.

    That is as accurate as the steps themselves, for every method, and all of them are taken together at the end.
    """

    def __init__(self, times: Tensor, x: Tensor, at: Setting) -> None:
        self.times, self.p = times, at.p
        shape = x.shape[1], len(times) + 1  # the last slot takes what comes after all the times
        self.x, self.t = x.new_zeros(*shape, len(x)), x.new_full(shape, -1.0)
        self.stiff = x.new_zeros(shape, dtype=torch.bool)
        self.u = x.new_zeros(*shape, len(at.u))
        self.x[:, 0], self.t[:, 0], self.u[:, 0] = x.T, 0, at.u.T

    def note(self, index: Tensor, x: Tensor, at: Setting, stiff: Tensor) -> None:
        slot = index, torch.searchsorted(self.times, at.t)
        self.x[slot], self.t[slot], self.stiff[slot] = x.T, at.t, stiff
        if len(at.u):
            self.u[slot] = at.u.T

    def states(self, stepper: Stepper, ends: Tensor) -> Tensor:
        origin, slots = self.t[:, :-1].cummax(1)
        states = torch.full_like(self.x[:, :-1], torch.nan)
        for pairs in (self.times <= ends[:, None]).nonzero().split(ENTRIES // states.shape[2]):
            start, time = pairs.T
            source = start, slots[start, time]
            own = Setting(origin[start, time], pick_shared(self.p, start), self.u[source].T)
            x, h = self.x[source].T.contiguous(), self.times[time] - own.t
            stepped = stepper(x, stepper.rate(x, own), h, own, self.stiff[source]).x
            states[start, time] = torch.where(h > 0, stepped, x).T
        return states

"""An enclosure of the true flow over one period, under held inputs and any disturbances. See docs/proofs.md.

Time is scaled so that one substep takes 1. With Lᵏ the k-th derivative of the state along the undisturbed field, and d
what the disturbances add to that field, a substep moves the state by

    Σ Lᵏ(x)/k!   +   a mean of Lᴷ/K!   +   Σ a mean of DLᵏ·d/(k + 1)!,        for k < K,

where the means are over the path. A tube that is proved to hold the path bounds them.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..graph.derivative import differentiate
from ..graph.rounding import rounding
from ..graph.terms import Machine, Program, Term, apply, as_term, concat, variable, vary_by_point
from ..systems.hold import MOST_SUBSTEPS
from .enclosure import enclosure
from .taylor import TINY, Taylor, defined_where, full_length, positions_among

_KINKS = ("abs", "relu", "max", "min", "branch", "norm_rate")
_LONGEST = {4: 0.2, 2: 0.05, 1: 0.02}  # for each order K, the substep in the plant's fastest time constants
ATTEMPTS = 6  # at a tube, and one more for each state, since a motion takes that many to pass along a chain


class Period:
    """The data of an "external" node. It takes the state and what is held, and gives the change of the state.

    Args:
        field: the rate times the period, as a program of the state, of what is held and of the disturbances.
        bounds: of the disturbances, (k, 2).
        speed: how many of the plant's fastest time constants the period has. It only chooses the substeps.
        continuous: whether the field is; one that carries slopes along is not, at a kink.
    """

    def __init__(self, field: Program, held: int, bounds: np.ndarray, speed: float, continuous: bool = True) -> None:
        self.field, self.held, self.bounds, self.speed = field, held, bounds, speed
        self.width = field.nodes[field.outputs[0]].width
        moving = zip(field.nodes, vary_by_point(field, [True, False, True]), strict=True)
        kinked = any(v and (n.op in _KINKS or (n.op == "power" and not n.data.is_integer())) for n, v in moving)
        self.order = (2 if continuous else 1) if kinked else 4
        self.substeps = min(max(1, math.ceil(speed / _LONGEST[self.order])), MOST_SUBSTEPS)
        self._machines: dict[tuple[int, torch.device], list[Machine[Taylor]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_machines": {}}

    def _inputs(self, copies: int = 1) -> list[Term]:
        return [variable(0, copies * self.width), variable(1, copies * self.held), variable(2, len(self.bounds))]

    @cached_property
    def _with_slopes(self) -> Period:
        """The variational equation beside the field itself."""
        (x, held, w), n, m = self._inputs(2), self.width, self.held
        values, rates = differentiate(self.field, [x[:n], held[:m], w], [x[n:], held[m:]])
        return Period(Program([concat(values + rates)]), 2 * m, self.bounds, self.speed, continuous=False)

    def differentiate(self, point: Term, direction: Term) -> tuple[Term, Term]:
        n = self.width
        both = apply("external", concat([point[:n], direction[:n], point[n:], direction[n:]]), data=self._with_slopes)
        return both[:n], both[n:]

    @cached_property
    def programs(self) -> tuple[Program, Program, Program]:
        """A substep's field, its terms that are taken at the start, and those that are means over the path."""
        x, held, w = self._inputs()
        field = Program([self.field(x, held, w)[0] / self.substeps])
        if self.order == 1:
            return field, Program([0 * x]), field
        middle = as_term(self.bounds.mean(1))
        (calm,), (push,) = field(x, held, middle), differentiate(field, [x, held, w], [None, None, w - middle])[1]
        term, start, means = x, 0 * x, 0 * x
        for k in range(1, self.order + 1):
            if len(self.bounds):
                means = means + differentiate(Program([term]), [x, held], [push])[1][0] * (1 / math.factorial(k))
            term = differentiate(Program([term]), [x, held], [calm])[1][0]
            start = start + term * (1 / math.factorial(k)) if k < self.order else start
        return field, Program([start]), Program([means + term * (1 / math.factorial(self.order))])

    @property
    def size(self) -> int:
        """The operations in one enclosure."""
        field, start, means = (len(program.nodes) for program in self.programs)
        return self.substeps * (4 * field + start + means + 30)

    def enclose(self, given: Taylor, has_room: bool) -> Taylor:
        """`has_room` says that the last axes, one for each state, are unused. The result's errors are then put there.

        An error that has an axis of its own is carried through later operations with its sign, and so does not swell.
        """
        n, device = self.width, given.terms.device
        given = given if has_room else _lifted(given, given.axes + n)
        if (key := (given.axes, device)) not in self._machines:
            self._machines[key] = [enclosure(program, *key) for program in self.programs]
        field, start, means = self._machines[key]
        low, high = torch.tensor(self.bounds, device=device).T[..., None]
        w = Taylor.constant((low + high) / 2, given.axes, (high - low) / 2 + rounding(0) * (low.abs() + high.abs()))
        # Models of full length are multiplied more tightly than constants with wide errors are.
        w, given = (Taylor(each.padded(full_length(each.axes)), each.slack) for each in (w, given))
        origin, held, moved = given[slice(n)], given[slice(n, None)], None
        for _ in range(self.substeps):
            x = origin if moved is None else origin + moved
            tube = _tube(field, x, held, w)
            step = start(x, held, w)[0] + means(tube, held, w)[0]
            moved = _errors_on_axes(
                defined_where(tube.radius.isfinite().all(0), step if moved is None else moved + step)
            )
        assert moved is not None
        return moved if has_room else _folded(moved, moved.axes - n)


def _tube(field: Machine[Taylor], x: Taylor, held: Taylor, w: Taylor) -> Taylor:
    """An enclosure of the path over one substep. It is undefined in the boxes for which none is found.

    If the field on x + S lies inside a box S that has 0 inside it, then the path cannot leave x + S.
    """
    least, most = field(x, held, w)[0].bounds
    low = high = torch.zeros_like(least)
    for _ in range(ATTEMPTS + len(low)):
        room = 0.3 * (most.clamp_min(0) - least.clamp_max(0)) + TINY
        low, high = (
            torch.where(low < least.clamp_max(0), low, least.clamp_max(0) - room),
            torch.where(high > most.clamp_min(0), high, most.clamp_min(0) + room),
        )
        (rates,) = field(x + Taylor.constant((low + high) / 2, x.axes, (high - low) * (0.5 + rounding(0))), held, w)
        least, most = rates.bounds
        if ((valid := ((low < least) & (most < high)).all(0)) | ~(most - least).isfinite().all(0)).all():
            break
    half = low.new_full((1, 1), 0.5)
    return defined_where(valid, x + rates * Taylor.constant(half, x.axes, half))


def _lifted(u: Taylor, axes: int) -> Taylor:
    """The same model, in a space with more axes."""
    rows = positions_among(u.axes, axes, u.terms.device)[: len(u.terms)]
    terms = u.terms.new_zeros(full_length(axes), *u.terms.shape[1:]).index_copy_(0, rows, u.terms)
    return Taylor(terms, torch.cat([u.slack, u.slack.new_zeros(axes - u.axes, *u.slack.shape[1:])]))


def _folded(u: Taylor, axes: int) -> Taylor:
    """A model in the first axes alone. All that depends on the others joins its error."""
    terms, slack = u.padded(full_length(u.axes)), u.slack[: 2 + axes].clone()
    rows = positions_among(axes, u.axes, terms.device)
    slack[0] += terms.abs().index_fill_(0, rows, 0).sum(0)
    slack[:2] *= 1 + rounding(len(terms))
    return Taylor(terms.index_select(0, rows), slack)


def _errors_on_axes(u: Taylor) -> Taylor:
    """The same set of values, or more, with each entry's error as its coefficient on one of the last axes."""
    n = u.slack.shape[1]
    u = _lifted(_folded(u, u.axes - n), u.axes)
    terms, error = u.terms.expand(-1, *u.slack.shape[1:]).clone(), u.error.clone()
    terms[1 + u.axes - n : 1 + u.axes].diagonal().copy_(error.T)
    u.slack[0] = error * 0  # what is undefined stays so
    return Taylor(terms, u.slack)

"""Branch and bound: the least value of an objective over the points where all of some constraints hold.

Every `Bound` has this form. The search keeps a list of boxes that covers all such points, each with a proved
lower bound, and splits those whose bounds are least. The least bound in the list is a valid answer at any moment.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..clock import OutOfTime, tick
from ..errors import show
from ..graph.derivative import gradient
from ..graph.evaluation import Compiled, keep_freed_memory
from ..graph.terms import Machine, Program, Term, as_term, concat
from ..sets.cover import Cover
from ..theorems.obligations import Bound
from .budget import Budget
from .enclosure import enclosure, first_period
from .relaxation import lower_bound
from .taylor import Taylor, full_length

LEAST_RADIUS = 2.0**-44  # of a box, in a frame that spans [−1, 1]; it keeps every centre exact
MOST_STORED = 2**24  # numbers in the list of boxes


def _with_gradient(wall: Term, z: Term, dim: int) -> Compiled:
    return Compiled(Program([wall, gradient(Program([wall]), [z])[:dim]]))


class Minimisation:
    """An objective and a set, compiled: terms of a point z of [−1, 1]ⁿ (input 0) and of a box's tags (input 1).

    The first `dim` entries of z place the state. A box on a face of the cube is flat, and tagged with its normal.
    An enclosed period has `room` more axes, for its errors. They are no part of a box, and so are never split.
    """

    def __init__(self, z: Term, dim: int, objective: Term, cover: Cover) -> None:
        self.surface = None if cover.surface is None else _with_gradient(cover.surface, z, dim)
        self.least_undefined_radius = 2.0**-14  # a box this small on which something is still undefined is given up
        tags = torch.tensor(np.zeros((0, 1)) if cover.faces is None else cover.faces)
        center = torch.cat([tags, tags.new_zeros(z.width - len(tags), tags.shape[1])])
        self.start = center, 1 - center.abs(), tags
        point, constraints = cover.point, cover.constraints or [as_term(1)]
        self.dim, self.axes, self.count = dim, z.width, sum(constraint.width for constraint in constraints)
        self.program = Program([objective, concat(constraints)])
        tick(1e-5 * len(self.program.nodes))
        self.point = Compiled(Program([point]))
        self.room = 0 if (period := first_period(self.program)) is None else period.width
        self.values = Compiled(self.program)
        self._enclosures: dict[torch.device, Machine[Taylor]] = {}

    @staticmethod
    def of(bound: Bound) -> Minimisation:
        return Minimisation(bound.coordinates, bound.dynamics.dim, *bound.terms())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_enclosures": {}}

    def cover(self, device: Any) -> Boxes:
        center, radius, tags = (tensor.to(device) for tensor in self.start)
        multipliers = center.new_zeros(self.count, center.shape[1])
        return Boxes(center, radius, tags, multipliers, radius, torch.full_like(center[:1], -math.inf))

    def inputs(self, place: Tensor) -> tuple[Tensor, Tensor]:
        """One point, which is given as z followed by the tags."""
        return place[: self.axes, None], place[self.axes :, None]

    def state(self, place: Tensor) -> list[float]:
        return self.point.tensors(*self.inputs(place))[0][:, 0].tolist()

    def enclose(self, center: Tensor, radius: Tensor, tags: Tensor) -> list[Taylor]:
        axes, spare = self.axes + self.room, center.new_zeros(self.room, center.shape[1])
        if center.device not in self._enclosures:
            self._enclosures[center.device] = enclosure(self.program, axes, center.device, room=True)
        box = Taylor.box(torch.cat([center, spare]), torch.cat([radius, spare]))[slice(self.axes)]
        return self._enclosures[center.device](box, Taylor.constant(tags, axes))

    def is_defined(self, place: Tensor) -> bool:
        z, tags = self.inputs(place)
        values = [model.radius for model in self.enclose(z, 0 * z, tags)] if self.room else self.values.tensors(z, tags)
        return all(value.isfinite().all() for value in values)

    def confirm(self, witness: Tensor, value: float) -> Tensor | None:
        """A place near a witness where, whatever the rounding, the constraints hold and the objective is under `value`.

        The witness itself tends to lie just where a constraint begins to hold.
        """
        z, tags = self.inputs(witness.cpu())
        steps = torch.randn(self.axes, 200, generator=torch.Generator().manual_seed(0), dtype=z.dtype)
        steps *= torch.logspace(-13, -1, 200, dtype=z.dtype)
        steps[: len(tags)] *= tags == 0  # it stays on its face
        z = (z + steps).clamp(-1, 1)
        objective, constraints = self.enclose(z, torch.zeros_like(z), tags)
        sure = ((objective.bounds[1][0] < value) & (constraints.bounds[0] > 0).all(0)).nonzero()
        return torch.cat([z[:, int(sure[0])], tags[:, 0]]) if len(sure) else None

    @cached_property
    def cost(self) -> tuple[float, float]:
        """The work of one pass over a batch, and of each box in it."""
        axes, nodes = self.axes + self.room, self.program.nodes
        rows, periods = full_length(axes) + axes + 12, sum(node.data.size for node in nodes if node.op == "external")
        heavy = sum(
            node.width * (1 if node.op in ("add", "sub", "neg", "linear", "concat") else 5)
            for node in nodes
            if node.op not in ("constant", "rows", "input")
        )
        products = sum(node.data.size for node in nodes if node.op == "linear")
        each = heavy + 3 * periods + products / 16 + 30 * (self.count + axes)
        return 3e-3 + 6e-5 * (len(nodes) + 2 * periods), rows * each * 3e-10

    def batch(self, device: Any) -> int:
        """Boxes in one pass: enough to hide the cost of each call and, on a CPU, few enough to stay in the cache."""
        widest = max(self.axes, self.count, *(node.width for node in self.program.nodes))
        fitting = max(4, min(2048, 2**20 // (widest * full_length(self.axes + self.room))))
        return fitting if torch.device(device).type == "cpu" else 32 * fitting


class Boxes(NamedTuple):
    """Tensors of shape (rows, boxes)."""

    center: Tensor
    radius: Tensor
    tags: Tensor
    multipliers: Tensor
    scores: Tensor
    bound: Tensor

    @staticmethod
    def join(parts: Sequence[Boxes]) -> Boxes:
        return Boxes(*(torch.cat(tensors, dim=1) for tensors in zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return self.bound.shape[1]

    def place(self, index: Tensor | int) -> Tensor:
        return torch.cat([self.center[:, index], self.tags[:, index]])

    def batches(self, size: int) -> list[Boxes]:
        parts = zip(*(tensor.split(size, dim=1) for tensor in self), strict=True)
        return [Boxes(*(tensor.contiguous() for tensor in part)) for part in parts]

    def take(self, index: Tensor) -> Boxes:
        index = index.nonzero()[:, 0] if index.dtype == torch.bool else index
        return Boxes(*(tensor.index_select(1, index) for tensor in self))

    def halves(self) -> Boxes:
        """Each box cut across the axis with the highest branching score: all the lower halves, then all the upper."""
        cut = torch.zeros_like(self.radius).scatter_(0, self.scores.max(0, keepdim=True).indices, 0.5)
        step = self.radius * cut
        half = self._replace(radius=self.radius - step, scores=self.scores * (1 - 1.4 * cut))
        return Boxes.join([half._replace(center=self.center - step), half._replace(center=self.center + step)])


class Finding(NamedTuple):
    """What one pass learns: the boxes with new bounds, and the least objective seen where the constraints hold."""

    boxes: Boxes
    least: float
    where: Tensor | None


class Stop(NamedTuple):
    """A point above whose value a search does not try to go."""

    value: float
    point: list[float]
    defined: bool  # if not, something jumps or is undefined there


@dataclass
class Minimum:
    """The objective is at least `bound` wherever the constraints hold."""

    bound: float
    witness: Tensor | None = None  # (z, tags) at which the constraints seemed to hold, and the objective is least
    open_point: list[float] = field(default_factory=list)  # a state in the box that limits the bound
    stop: Stop | None = None
    exhausted: bool = False  # whether the budget ran out before the bound met the witness or the ceiling
    crowded: bool = False  # whether the ceiling was lowered to keep the list of boxes in memory
    boxes: int = 0
    work: float = 0.0

    @property
    def obstacle(self) -> str:
        """Why the bound is no higher, in words."""
        near = f" near {show(self.open_point)}" if self.open_point else ""
        if self.exhausted or self.crowded:
            return f"the budget ran out after {self.boxes} boxes{near}; raise effort or time_limit"
        return f"something is undefined or jumps{near}, or the margin there is below the rounding error"


Examples = tuple[Tensor, Tensor, Tensor, Tensor]  # points, their tags, and the objective and the constraints there


def _examples(task: Minimisation, boxes: Boxes, point: Tensor) -> Examples:
    """The centre of each box, and its most promising point, in plain floats."""
    z, tags = (
        torch.cat([boxes.center, torch.addcmul(boxes.center, boxes.radius, point)], dim=1),
        boxes.tags.repeat(1, 2),
    )
    if task.surface is not None:
        for _ in range(4):  # Newton's steps into the thin shell
            gap, slope = task.surface.tensors(z)
            z[: len(slope)] -= ((gap + 1e-6) * slope / slope.square().sum(0)).nan_to_num(0, 0, 0)
            z.clamp_(-1 - 1e-6, 1 + 1e-6)
    value, held = task.values.tensors(z, tags)
    return z, tags, value, held


def _enclosed_examples(task: Minimisation, boxes: Boxes, models: list[Taylor], t: Tensor, ceiling: float) -> Examples:
    """A period has no value in floats, so the models of the objective and the constraints stand in.

    Some of their error does not shrink with the box. So in a small box, a point that it leaves in doubt counts too.
    """
    z, small = torch.addcmul(boxes.center, boxes.radius, t[: task.axes]), boxes.radius[: task.dim].amax(0) < 2.0**-16

    def read(objective: Taylor, constraints: Taylor, index: Tensor | slice) -> tuple[Tensor, Tensor]:
        held = constraints.at(t[:, index]) + torch.where(small[index], constraints.error, -constraints.error)
        return (objective.at(t[:, index]) + objective.error).nan_to_num(math.inf), held.nan_to_num(-1)

    value, held = read(models[0], models[1], slice(None))
    # On the spare axes a wide box's own errors pass for disturbances. So the best points are enclosed by themselves.
    if (suspect := (value[0] < ceiling) & (held >= 0).all(0)).any():
        best = value[0].masked_fill(~suspect, math.inf).argsort(stable=True)[: min(32, int(suspect.sum()))]
        objective, constraints = task.enclose(z[:, best], 0 * z[:, best], boxes.tags[:, best])
        held = held.masked_fill(suspect, -1)
        value[:, best], held[:, best] = read(objective, constraints, best)
    return z, boxes.tags, value, held


@torch.inference_mode()
def examine(task: Minimisation, boxes: Boxes, ceiling: float) -> Finding:
    """Bound a batch of boxes. Those that hold no point under the ceiling get an infinite bound."""
    objective, constraints = task.enclose(boxes.center, boxes.radius, boxes.tags)
    bound = torch.fmax(boxes.bound, objective.bounds[0]).masked_fill((constraints.bounds[1] < 0).any(0), math.inf)
    boxes = Boxes(*(tensor.clone() for tensor in boxes._replace(bound=bound)))
    index = (bound[0] < ceiling).nonzero()[:, 0]
    if not len(index):
        return Finding(boxes, math.inf, None)
    objective, constraints, part = objective.boxes(index), constraints.boxes(index), boxes.take(index)
    relaxed = lower_bound(objective, constraints, part.multipliers)
    undefined = (objective.radius + constraints.radius.sum(0)).isfinite().logical_not()
    scores = relaxed.scores[: task.axes]
    scores = scores / scores.amax(0) + 1e-3 * part.radius / part.radius.amax(0)
    scores = torch.where(undefined | ~scores.isfinite().all(0), part.radius, scores)
    least_radius = torch.where(undefined, task.least_undefined_radius, LEAST_RADIUS).to(scores)
    boxes.scores[:, index] = scores * (part.radius > least_radius)
    boxes.multipliers[:, index] = relaxed.multipliers
    boxes.bound[:, index] = torch.fmax(part.bound, relaxed.bound)

    # A witness only tells the search when to stop, so it needs no proof.
    if task.room:
        z, tags, value, held = _enclosed_examples(task, part, [objective, constraints], relaxed.point, ceiling)
    else:
        z, tags, value, held = _examples(task, part, relaxed.point)
    value = value.nan_to_num(-math.inf, -math.inf).expand(1, z.shape[1]).masked_fill((held < 0).any(0), math.inf)
    least, at = value[0].min(0)
    return Finding(boxes, float(least), torch.cat([z[:, at], tags[:, at]]) if least < math.inf else None)


class Search:
    """A search that can be resumed. `found` is valid at every moment.

    It ends when its bound meets the ceiling, which witnesses lower to within `tolerance` of their value, measured from
    `base`.
    """

    def __init__(self, task: Minimisation, budget: Budget, ceiling: float, *, base: float, tolerance: float) -> None:
        keep_freed_memory()
        self.task, self.budget, self.base, self.tolerance = task, budget, base, tolerance
        self.found, self.ceiling = Minimum(-math.inf), ceiling
        self._boxes: Boxes | None = None
        self._batch = task.batch(budget.device)

    @property
    def finished(self) -> bool:
        return self.found.bound >= self.ceiling

    def run(self, work: float, ceiling: float = math.inf) -> Minimum:
        """Go on for at least one round, and for about this much work, under a ceiling that may be lower than before."""
        self.ceiling, goal = min(self.ceiling, ceiling), self.found.work + work
        try:
            while not self.finished:
                self._round()
                if self.found.work >= goal or self.budget.cut_short:
                    break
        except KeyboardInterrupt:
            self.budget.interrupted = True
        except OutOfTime:
            pass  # the round is lost, and the bound from the one before it stands
        self.found.exhausted = not self.finished
        return self.found

    def _divide(self) -> tuple[list[Boxes], list[Boxes]]:
        """The halves of the boxes with the least bounds, in batches, and the other boxes that are still open."""
        task, stored = self.task, self._boxes
        if stored is None:
            return task.cover(self.budget.device).batches(self._batch), []
        (overhead, each), bounds = task.cost, stored.bound[0]
        (alive,) = (bounds < self.ceiling).nonzero().T
        count = min(len(alive), max(self._batch // 2, min(len(alive) // 6, int(0.25 / each))))
        order = alive[bounds[alive].argsort(stable=True)] if count < len(alive) else alive
        pending = stored.take(order[:count]).halves()
        plenty = min(self._batch, max(2, int(overhead / each / 2)))  # below this, a pass costs no less
        while (
            2 * pending.size <= plenty
            and (pending.radius.gather(0, pending.scores.argmax(0)[None]) > LEAST_RADIUS).all()
        ):
            pending = pending.halves()
        return pending.batches(self._batch), [stored.take(order[count:])]

    def _round(self) -> None:
        """The list of boxes is replaced only when its successor is whole, so an interruption loses no box."""
        task, found, (batches, others) = self.task, self.found, self._divide()
        findings = self.budget.map(partial(examine, task, ceiling=self.ceiling), batches)
        (overhead, each), count = task.cost, sum(batch.size for batch in batches)
        found.boxes, found.work = found.boxes + count, found.work + overhead * len(batches) + each * count
        self.budget.report(count)

        best = min(findings, key=lambda finding: finding.least)
        if (
            best.where is not None
            and (target := best.least - self.tolerance * abs(best.least - self.base)) < self.ceiling
        ):
            found.witness, found.open_point = best.where, task.state(best.where)
            self.ceiling, found.stop = target, Stop(best.least, found.open_point, task.is_defined(best.where))
        stored = Boxes.join([*others, *(finding.boxes for finding in findings)])
        bounds = stored.bound[0]
        lowest = int(bounds.argmin())
        bound = min(self.ceiling, float(bounds[lowest]))
        if bound < self.ceiling:
            found.open_point = task.state(stored.place(lowest))
            # Lowering the ceiling is always sound. It gives up on boxes too small to split, and bounds the memory.
            least, smallest = bounds.masked_fill(stored.scores.amax(0) > 0, math.inf).min(0)
            if least < self.ceiling:
                self.ceiling, found.stop = float(least), Stop(float(least), task.state(stored.place(smallest)), False)
            if stored.size > (room := MOST_STORED // sum(len(tensor) for tensor in stored)):
                self.ceiling, found.crowded = min(self.ceiling, float(bounds.kthvalue(room // 2).values)), True
        found.bound = bound
        self._boxes = None if self.finished else stored

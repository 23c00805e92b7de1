"""`verify`: whether V meets the declared inequalities themselves, everywhere in the domain."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..clock import OutOfTime
from ..errors import LyapunovError, require_number, require_type, show
from ..graph.evaluation import Compiled
from ..graph.terms import Program, as_term, variable
from ..problem import Problem
from ..proof.budget import Budget, proving
from ..proof.checker import Checker
from ..proof.enclosure import enclosure
from ..proof.taylor import TINY, Taylor
from ..proof.verdict import Verdict
from ..sets.domains import require_box_or_ball
from ..sets.ellipsoid import Ellipsoid
from ..systems.originals import require_faithful
from ..theorems.attraction import Setting
from ..theorems.inequality import Inequality
from ..theorems.obligations import Margin
from .certify import WORK, closed, program_of


def verify(
    V: Any,
    problem: Problem,
    *,
    exclude_radius: float = 0.0,
    effort: float = 1.0,
    time_limit: float | None = None,
    device: Any = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Verdict:
    """Prove or refute the inequalities of the problem's conditions, on its domain less a ball about the fixed point.

    It is the inequalities that are proved: rectifiers, gates and penalties shape training alone. V(x0) is reported, not
    proved. Most inequalities are tight at the fixed point, where bounded rounding cannot decide them, so they need an
    `exclude_radius` above 0. The other arguments are as for `certify`.
    """
    with proving(WORK, effort, time_limit, device, executor, progress) as budget:
        require_box_or_ball(require_type("problem", problem, Problem).domain)
        radius = require_number("exclude_radius", exclude_radius, least=0)
        stated, x0, domain = inequalities(problem), problem.system.fixed_point, problem.domain
        if radius >= domain.farthest(x0):
            raise LyapunovError(f"exclude_radius = {radius:g} excludes the whole domain.")
        program, loop = program_of(V, problem.system, domain), closed(V, problem.system)
        require_faithful(loop, domain)
        checker = Checker()
        setting, verdicts = checker.setting(program, loop, domain, stated), []
        budget.work /= len(stated)
        for inequality in setting.conditions:
            try:
                verdicts.append(_Question(inequality, setting, checker, problem).decide(radius, budget))
            except OutOfTime:
                reason = f"The {inequality.name} condition is not decided: the budget ran out; raise time_limit."
                verdicts.append(Verdict("undecided", reason))
    worst = min(verdicts, key=lambda verdict: ["refuted", "undecided", "proved"].index(verdict.status))
    outside = f" outside a ball of radius {radius:g} about the fixed point" if radius else ""
    reason = f"The declared inequalities hold on the domain{outside}." if worst else worst.reason
    return replace(worst, reason=reason, value_at_fixed_point=float(Compiled(program).at(x0)[0]))


def inequalities(problem: Problem) -> list[Inequality]:
    stated = []
    for condition in (each for each in problem.spec.conditions if each.checked):
        if (inequality := Inequality.of(condition, problem.system.dim)) is None:
            name = f"{condition.kind} condition {type(condition).__name__}"
            raise LyapunovError(f"The {name} states no inequality to prove.")
        stated.append(inequality)
    if not stated:
        raise LyapunovError(
            "The spec checks neither a minimization nor a decrease condition: there is nothing to prove."
        )
    return stated


class _Question:
    """Whether one inequality holds.

    `program`, of z and a state, gives by how much it and each of its premises do. The domain's cuts count as premises.
    """

    def __init__(self, inequality: Inequality, setting: Setting, checker: Checker, problem: Problem) -> None:
        self.name, self.dynamics, self.system = inequality.name, setting.dynamics, problem.system
        self.domain, self.checker, self.needed = problem.domain, checker, TINY if inequality.strict else 0.0
        states, threshold = (self.dynamics, setting.V, self.domain), math.nextafter(self.needed, -math.inf)
        self.margin = Margin(*states, None, inequality, setting.fixed_point, threshold=threshold)
        x, x0 = variable(1, self.system.dim), as_term(setting.fixed_point)
        terms = inequality.terms(x, x0, partial(self.dynamics.along, setting.V))
        self.program = Program([*(-term for term in terms), *(cut(x)[0] for cut in self.domain.cuts)])

    def decide(self, radius: float, budget: Budget) -> Verdict:
        x0, middle = torch.tensor(self.system.fixed_point), torch.zeros(self.dynamics.coordinates.width).double()
        room, *premises = self._at(middle, x0)
        if radius or room.bounds[0] >= self.needed or any(premise.bounds[1] < 0 for premise in premises):
            return self._search(radius, budget)[0]
        if (refuted := self._refutation(middle, x0.tolist(), 0.0)) is not None:
            return refuted
        # No search can settle the fixed point itself. Ever smaller balls about it may still show a counterexample.
        size = float(self.domain.half_width.min())
        verdict, work = self._search(radius := 1e-2 * size, budget)
        if not verdict:
            return verdict
        for smaller in (1e-4 * size, 1e-6 * size):
            verdict, _ = self._search(smaller, replace(budget, work=min(budget.work / 4, 0.2 + 4 * work)))
            if verdict.status == "refuted":
                return verdict
            if not verdict:
                break
            radius = smaller
        reason = (
            f"The {self.name} condition holds outside a ball of radius {radius:g} about the fixed point. At that point "
            "it is tight or undefined, which bounded rounding cannot decide: pass exclude_radius."
        )
        return Verdict("undecided", reason, where=np.array(self.system.fixed_point))

    def _at(self, z: Tensor, x: Tensor) -> list[Taylor]:
        return enclosure(self.program, 1)(Taylor.constant(z[:, None], 1), Taylor.constant(x[:, None], 1))

    def _search(self, radius: float, budget: Budget) -> tuple[Verdict, float]:
        """The verdict outside a ball, and the work that it took."""
        x0 = self.system.fixed_point
        margin = replace(self.margin, without=Ellipsoid.of(x0, np.eye(len(x0)), radius) if radius else None)
        search = self.checker.search(margin, budget, base=0.0, tolerance=0.5)
        found, task = search.run(budget.work), search.task
        if found.bound >= self.needed:
            return Verdict("proved", ""), found.work
        for suspect in () if found.witness is None else (found.witness.cpu(), task.confirm(found.witness, 0.0)):
            if suspect is not None and (refuted := self._refutation(suspect, task.state(suspect), radius)) is not None:
                return refuted, found.work
        reason = f"The {self.name} condition is not decided: {found.obstacle}."
        if found.open_point and math.dist(found.open_point, x0) <= radius + 1e-2 * self.domain.half_width.min():
            reason += " That is next to the fixed point, where the inequality is tight: raise exclude_radius."
        return Verdict("undecided", reason, where=np.array(found.open_point) if found.open_point else None), found.work

    def _refutation(self, z: Tensor, state: list[float], radius: float) -> Verdict | None:
        """A verdict, if the inequality fails at this state whatever the rounding."""
        x = self.domain.project(torch.tensor(state, dtype=torch.float64))
        room, *premises = self._at(z, x)
        point = x.tolist()
        applies = all(premise.bounds[0] > 0 for premise in premises)
        if not (room.bounds[1] < 0 and applies and math.dist(point, self.system.fixed_point) >= radius):
            return None
        (values,) = Compiled(Program([self.dynamics.parameters(self.dynamics.coordinates)])).tensors(z[:, None])
        ranged = "".join(f", {s} = {value:.6g}" for s, value in zip(self.system.ranges, values[:, 0], strict=True))
        reason = f"The {self.name} condition fails at {show(point)}{ranged}, by {-float(room.center):.3g}."
        return Verdict("refuted", reason, counterexample=np.array(point))

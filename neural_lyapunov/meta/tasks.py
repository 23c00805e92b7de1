"""The tasks of meta-training: members of a family, or data sets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..errors import EquilibriumError, LyapunovError, require_number
from ..names import positions, state_name
from ..problem import Problem
from ..prover.shapes import linearisation
from ..systems.equilibrium import require_inside
from ..systems.stability import decay_rate
from ..systems.system import System
from .family import Family
from .fields import Fields, states_for_fitting
from .method import MetaMethod
from .observations import Samples

SAMPLES = 512  # of each member, from which basis fields are learned
LEAST_SHARE = 0.2  # a drawn parameter that falls below this part of its nominal value is drawn again


@dataclass(frozen=True, eq=False)
class Members:
    """Systems of one family, with each one's equilibrium and slowest decay rate.

    `problem` has the family's system. `codes` are the contexts that V is given, if they are not the family's own.
    """

    problem: Problem
    family: Family
    contexts: np.ndarray
    centers: np.ndarray
    decay: np.ndarray
    codes: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.contexts)


DataSets = list[Samples]


def _unscaled(problem: Problem, names: tuple[str, ...], argument: str) -> Family:
    if not positions(names, [symbol.name for symbol in problem.system.parameters], argument):
        raise LyapunovError(f"{argument} names no parameter.")
    for name in (symbol.name for symbol in problem.system.disturbances if symbol.name in names):
        raise LyapunovError(
            f"{argument} names the disturbance {name}. Every task is trained for all of its values, so leave it out."
        )
    return Family.unscaled(problem.system, names)


def _examined(problem: Problem, family: Family, context: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    system = family.member(context)
    require_inside(system.fixed_point, problem.domain)
    slowest = -np.linalg.eigvals(linearisation(system, problem.domain)).real.max()
    return context, system.fixed_point, decay_rate(system) if system.discrete else slowest


def _members(problem: Problem, family: Family, rows: Sequence[tuple[np.ndarray, np.ndarray, float]]) -> Members:
    return Members(problem, family, *(np.array(column) for column in zip(*rows, strict=True)))


def _drawn(
    problem: Problem, family: Family, count: int | None, draw: Callable[[], np.ndarray | None], advice: str
) -> Members:
    """So many members. A draw is repeated if it is None, or has no stable equilibrium in the domain.

    Without a `count`, many parameters get more tasks: too few leave gaps in which an adapted V is poor.
    """
    count = count or (2048 if len(family.names) > 4 else 512)
    rows: list[tuple[np.ndarray, np.ndarray, float]] = []
    for attempt in range(100 * count):
        if (context := draw()) is not None:
            with suppress(EquilibriumError):
                rows.append(_examined(problem, family, context))
        if len(rows) == count:
            return _members(problem, family, rows)
        if attempt > 200 + 50 * len(rows):
            break
    raise LyapunovError(f"Almost no system that was drawn has a stable equilibrium in the domain. {advice}")


def _covariance(sigma: Any, covariance: Any) -> tuple[tuple[str, ...], np.ndarray]:
    """The parameters that vary, and their covariance matrix."""
    if covariance is None:
        if not isinstance(sigma, Mapping) or not sigma:
            raise LyapunovError(
                'Say how the parameters vary: sigma={"name": σ}, covariance=(names, matrix), or tasks=.'
            )
        deviations = [require_number(f"sigma of {state_name(key)}", value, above=0) for key, value in sigma.items()]
        return tuple(map(state_name, sigma)), np.diag(deviations) ** 2
    try:
        names, matrix = tuple(map(state_name, covariance[0])), np.array(covariance[1], dtype=float)
        if len(covariance) != 2 or matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all():
            raise ValueError
        if (np.abs(matrix - matrix.T) ** 2 > 1e-12 * np.outer(matrix.diagonal(), matrix.diagonal())).any():
            raise ValueError
        np.linalg.cholesky(matrix)
    except (TypeError, ValueError, LookupError):
        raise LyapunovError(
            "covariance must be (names, matrix), with a symmetric positive definite matrix of that size."
        ) from None
    return names, matrix


def gaussian(problem: Problem, sigma: Any, covariance: Any, count: int | None, spread: float, seed: int) -> Members:
    """Tasks drawn about the nominal parameters, `spread` times as widely as stated."""
    names, matrix = _covariance(sigma, covariance)
    scale = np.sqrt(matrix.diagonal())
    nominal = _unscaled(problem, names, "sigma" if covariance is None else "covariance").context({})
    family = Family(problem.system, names, nominal, scale)
    factor, generator = np.linalg.cholesky(matrix / scale / scale[:, None]), np.random.default_rng(seed)

    def draw() -> np.ndarray | None:
        context = spread * factor @ generator.standard_normal(len(names))
        return (
            context if ((family.mean + scale * context) * family.mean >= LEAST_SHARE * family.mean**2).all() else None
        )

    return _drawn(problem, family, count, draw, "Use a smaller sigma.")


def with_fields(problem: Problem, pool: Members | DataSets, method: MetaMethod, seed: int) -> tuple[Members, Fields]:
    """Basis fields that are learned from samples of the tasks, and tasks whose codes are the amounts of those.

    Data sets become systems: the nominal one plus those fields. More are drawn between each and its neighbours,
    and some of those are moved away from the median set, by up to the method's spread.
    """
    if isinstance(pool, Members):
        states = [states_for_fitting(problem, SAMPLES, seed + i) for i in range(min(len(pool), 16))]
        rates = ((x, pool.family.rates(x, context[None])[0]) for x, context in zip(cycle(states), pool.contexts))
        sets = [Samples(x[known], y[known]) for x, y in rates for known in [np.isfinite(y).all(1)]]
        fields = Fields.learn(problem, sets, seed)
        return replace(pool, codes=fields.contexts(sets)), fields
    fields, random = Fields.learn(problem, pool, seed), np.random.default_rng(seed)
    known, family = np.sinh(fields.contexts(pool)), fields.family(with_equations=True)
    near = KDTree(known).query(known, np.arange(min(len(known), known.shape[1] + 3)) + 1)[1]

    def draw() -> np.ndarray:
        own, wider = known[near[random.integers(len(known))]], max(1, method.spread * random.uniform(1 / 3, 1))
        return np.arcsinh(wider * (own[0] + random.normal(0, 0.75 / len(own) ** 0.5, len(own)) @ (own - own[0])))

    advice = "They were drawn about the data sets: check those, or give more samples near the equilibrium."
    own = Problem(family.system, problem.domain, problem.spec, include=problem.include)
    return _drawn(own, family, method.tasks, draw, advice), fields


def listed(problem: Problem, tasks: Any) -> Members | DataSets:
    """Tasks from a list of dicts of parameter values, or of pairs (x, y) of samples."""
    if not isinstance(tasks, Sequence) or not tasks:
        raise LyapunovError("tasks must be a list of dicts of parameter values, or of pairs (x, y) of samples.")
    if not all(isinstance(task, Mapping) for task in tasks):
        return [_data_set(i, task, problem.system) for i, task in enumerate(tasks)]
    named = [
        {state_name(key): require_number(f"tasks[{i}][{key!r}]", v) for key, v in task.items()}
        for i, task in enumerate(tasks)
    ]
    names = tuple(dict.fromkeys(name for task in named for name in task))
    plain = _unscaled(problem, names, "tasks")
    values = np.array([plain.context(task) for task in named])
    family = Family(
        problem.system, names, values.mean(0), np.maximum(values.std(0), 1e-3 * np.abs(values).max(0) + 1e-12)
    )
    rows = []
    for i, task in enumerate(named):
        try:
            rows.append(_examined(problem, family, family.context(task)))
        except EquilibriumError as error:
            raise EquilibriumError(f"In tasks[{i}], {task}: {error}") from None
    return _members(problem, family, rows)


def _data_set(index: int, task: Any, system: System) -> Samples:
    if not isinstance(task, Sequence) or len(task) != 2:
        raise LyapunovError(f"tasks[{index}] must be a pair (x, y) of samples, or all tasks dicts of parameter values.")
    try:
        return Samples.of(task[0], task[1], system)
    except LyapunovError as error:
        raise LyapunovError(f"In tasks[{index}]: {error}") from None

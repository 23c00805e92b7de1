"""The one meta-trainer. It chooses the tasks and the first network, and runs the ordinary loop in rounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ..conditions.structures import CenteredStructure
from ..errors import LyapunovError, require_type
from ..problem import Problem
from ..proof.budget import Budget, spending
from ..prover.level_search import Prover
from ..sets.sampling import make_generator
from ..training.basin import Basin
from ..training.loop import descend, with_gradients
from ..training.objective import Objective
from ..training.optimizers import Adam, Weights, as_stages
from ..training.preparation import prepare_network
from ..training.recipe import Recipe, first_network
from ..training.settings import GOOD_LOAD, settings_for
from ..workflows.find_roa import best_quadratic
from . import tasks as task_sets
from .batching import require_no_controller
from .fields import Learned
from .kinds import refuse_flat
from .learner import Learner, context_size
from .method import MetaMethod
from .model import MetaModel
from .observations import exact_samples
from .outer_loss import outer_loss
from .tasks import DataSets, Members

STARTS = 2**17  # simulated for all the tasks together


@with_gradients
def meta_train(
    problem: Problem,
    sigma: Any = None,
    *,
    covariance: Any = None,
    tasks: Any = None,
    method: MetaMethod | None = None,
    network: Any = None,
    optimizer: Any = None,
    seed: int = 0,
    effort: float = 1.0,
    time_limit: float | None = None,
    device: Any = "cpu",
    progress: bool | None = None,
) -> MetaModel:
    """Train a starting point from which a few samples of a new system give its Lyapunov function.

    The tasks come from one of `sigma`, `covariance` and `tasks`, and by default from `problem.sigma`.

    Args:
        sigma: a standard deviation for each parameter that varies, by name.
        covariance: (names, matrix), for parameters that vary together.
        tasks: a list of dicts of parameter values, or of pairs (x, y) of samples as in `MetaModel.adapt`.
        method: how V adapts. The default is `MetaMethod()`. For data sets, which have no parameters, it is
            `MetaMethod(context="fields")`.
        optimizer: stages for the outer loss, as in `train`.
        effort: scales the number of steps.
        time_limit: a cap in seconds. Like Ctrl-C, it yields the model as far as it is trained.
    """
    require_type("problem", problem, Problem)
    if not isinstance(method, MetaMethod | None):
        raise LyapunovError(f"method must be a MetaMethod, not {method!r}.")
    if sum(given is not None for given in (sigma, covariance, tasks)) > 1:
        raise LyapunovError("Give only one of sigma, covariance and tasks.")
    require_no_controller(problem)
    for symbol in (symbol for symbol in problem.system.ranges if symbol not in problem.system.disturbances):
        raise LyapunovError(f"meta_train needs one nominal value for {symbol}, not a range.")
    reason = "each task needs a rate of decay from its linearisation. Use find_roa for each system."
    refuse_flat("meta_train", problem.system, problem.domain, reason)
    generator = make_generator(seed)
    if tasks is None:
        sigma = problem.sigma if sigma is None else sigma
        chosen = method or MetaMethod()
        pool: Members | DataSets = task_sets.gaussian(problem, sigma, covariance, chosen.tasks, chosen.spread, seed)
    else:
        pool = task_sets.listed(problem, tasks)
        chosen = method or MetaMethod(context="parameters" if isinstance(pool, Members) else "fields")
    family, learned = pool.family if isinstance(pool, Members) else None, None
    if family is None and chosen.context == "parameters":
        raise LyapunovError(
            'Tasks that are data sets have no parameters. Use context="fields", which is their default.'
        )

    settings = settings_for(problem.system.dim)
    with spending(settings.family_work, effort, time_limit, device, None, progress) as budget:
        if chosen.context == "fields" or (family is None and chosen.region):
            pool, fields = task_sets.with_fields(problem, pool, chosen, seed)
            learned = Learned(fields.family(with_equations=False), fields.error) if chosen.context == "fields" else None
        recipe, basin = Recipe.family(problem.system.dim, effort), None
        if isinstance(pool, Members) and chosen.region:
            systems = pool.family.parameters(pool.contexts), pool.centers, pool.decay
            count = min(8192, max(64, round(STARTS * min(effort, 1) / len(pool))))
            basin = Basin.simulate(pool.problem, count, seed=seed, device=budget.device, family=systems)
        warm = basin is not None and optimizer is None and recipe.starts_warm(problem, basin)
        if network is None and isinstance(problem.spec.structure, CenteredStructure):
            quadratic = partial(best_quadratic, problem.system, problem.domain, seed, budget)
            network = first_network(problem, basin if warm else None, quadratic, seed)
        size, chosen = context_size(chosen, family, learned), replace(chosen, tasks=chosen.tasks or len(pool))
        learner = Learner(prepare_network(problem, network, seed, device=budget.device), chosen, size, generator)
        model = MetaModel(problem, learner, family, learned)
        run = partial(_run, model, pool, make_generator(seed + 1, budget.device), budget, progress)
        if basin is None or not isinstance(pool, Members):
            run([], optimizer or Adam(0.01, max(1, round(3000 * effort)), final_lr=1e-4, keep_best=False))
            return model
        if warm:
            run(*recipe.warm_phase(basin, recipe.points // 2))
        for number in range(settings.family_rounds if optimizer is None else 1):
            if not model.stopped:
                recipe = recipe.next(_load(model, pool, budget)) if number else recipe
                objectives, stage = recipe.phase(basin)
                run(objectives, optimizer or stage)
    return model


def _run(
    model: MetaModel,
    pool: Members | DataSets,
    generator: torch.Generator,
    budget: Budget,
    progress: bool | None,
    objectives: Sequence[Objective],
    optimizer: Any,
) -> None:
    weights = Weights(model.learner)
    draw = outer_loss(model, pool, objectives, generator)
    limit = budget.seconds_left if budget.deadline < math.inf or budget.interrupted else None
    history, model.stopped = descend(weights, [(lambda: draw, as_stages(optimizer))], limit, progress=progress)
    model.history = np.concatenate([model.history, history])


def _load(model: MetaModel, pool: Members, budget: Budget) -> float:
    """What part of the work allowed a typical task's proof would take."""
    loads = []
    for context in pool.contexts[:3]:
        system = pool.family.member(context)
        x = model.domain.sample(model.method.support, make_generator(0)).numpy()
        try:
            V = model.adapt(x, exact_samples(system, x), refine=0)
            prover = Prover(V.frozen(), system, model.domain, own := replace(budget))
            loads.append(prover.forecast()[1] / budget.work)
            budget.interrupted |= own.interrupted
        except LyapunovError:  # it tells nothing about the work
            loads.append(GOOD_LOAD)
    return float(np.median(loads))

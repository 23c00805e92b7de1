"""The one meta-trainer. It puts each task's adaptation in front of the ordinary loss, and runs the ordinary loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..conditions.structures import CenteredStructure
from ..errors import LyapunovError
from ..networks.defaults import centered_network
from ..problem import Problem
from ..proof.budget import Budget, spending
from ..proof.prover import Prover
from ..proof.shapes import linearisation
from ..roa import best_quadratic
from ..symbolic.evaluation import sent
from ..training.basin import Basin, FitCost
from ..training.loop import descend, make_generator, prepare_network
from ..training.objective import Objective
from ..training.optimizers import Adam, Weights, as_stages
from ..training.recipe import GOOD_LOAD, SPEC_WEIGHT, Recipe
from ..training.region import LargeRegion
from ..training.sampling import Draw, Evaluate, sampling
from ..training.strategies import StochasticTraining
from . import tasks as task_sets
from .batching import TaskLoss, require_no_controller
from .learner import Learner
from .method import MAML, MetaMethod
from .model import MetaModel
from .tasks import DataSets, Members

STARTS = 2**17  # simulated for all the tasks together
KEPT = 0.8  # the part of a step's tasks that stays when the region's points move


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
        tasks: a list of dicts of parameter values, or of pairs (x, y) of samples.
        method: how V adapts. The default is `MetaMethod()`; for data sets, which have no parameters, it is `MAML()`.
        optimizer: stages for the outer loss, as in `train`.
        effort: scales the number of steps.
        time_limit: a cap in seconds. Like Ctrl-C, it yields the model as far as it is trained.
    """
    if not isinstance(problem, Problem):
        raise LyapunovError(f"problem must be a Problem, not a {type(problem).__name__}.")
    if not isinstance(method, MetaMethod | None):
        raise LyapunovError(f"method must be a MetaMethod, not {method!r}.")
    if sum(given is not None for given in (sigma, covariance, tasks)) > 1:
        raise LyapunovError("Give only one of sigma, covariance and tasks.")
    require_no_controller(problem)
    if problem.system.ranges:
        raise LyapunovError(f"meta_train needs one nominal value for {next(iter(problem.system.ranges))}, not a range.")
    linearisation(problem.system, problem.domain)
    generator = make_generator(seed)
    chosen = method or MetaMethod()
    if tasks is None:
        pool: Members | DataSets = task_sets.gaussian(
            problem, problem.sigma if sigma is None else sigma, covariance, chosen.tasks, chosen.spread, seed
        )
    else:
        pool = task_sets.listed(problem, tasks)
    family = pool.family if isinstance(pool, Members) else None
    if family is None and (chosen := method or MAML()).region | (chosen.context == "parameters"):
        raise LyapunovError(
            "Tasks that are data sets have no dynamics: use region=False and another context, as MAML() does."
        )

    with spending(Recipe.proof_work(problem.system.dim), effort, time_limit, device, None, progress) as budget:
        recipe, basin, structure = Recipe.family(problem.system.dim, effort), None, problem.spec.structure
        if isinstance(pool, Members) and chosen.region:
            systems = pool.family.parameters(pool.contexts), pool.centers, pool.decay
            count = min(8192, max(64, round(STARTS * min(effort, 1) / len(pool))))
            basin = Basin.simulate(problem, count, seed=seed, device=budget.device, family=systems)
        warm = basin is not None and optimizer is None and recipe.starts_warm(basin)
        if network is None and isinstance(structure, CenteredStructure):
            if basin is not None and warm:
                matrix = basin.whitening() / problem.domain.half_width
            else:
                matrix = best_quadratic(problem.system, problem.domain, seed, budget)
            network = centered_network(matrix * np.array(structure.scale), structure.network_dim, seed)
        size = len(family.names) if family and chosen.context == "parameters" else int(chosen.context or 0)
        learner = Learner(prepare_network(problem, network, seed, device=budget.device), chosen, size, generator)
        model = MetaModel(problem, learner, family)
        run = partial(_run, model, pool, make_generator(seed + 1, budget.device), budget, progress)
        if basin is None or not isinstance(pool, Members):
            run([], optimizer or Adam(0.01, max(1, round(3000 * effort)), final_lr=1e-4, keep_best=False))
            return model
        if warm:
            run([FitCost(basin, recipe.points // 2)], recipe.warm_optimizer())
        for number in range(recipe.rounds if optimizer is None else 1):
            if not model.stopped:
                recipe = recipe.next(_load(model, pool, budget)) if number else recipe
                run(recipe.objectives(basin), optimizer or recipe.optimizer())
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
    history, model.stopped = descend(weights, draw, as_stages(optimizer), limit, progress=progress)
    model.history = np.concatenate([model.history, history])


def _load(model: MetaModel, pool: Members, budget: Budget) -> float:
    """What part of the work allowed a typical task's proof would take."""
    loads = []
    for context in pool.contexts[:3]:
        system = pool.family.member(context)
        x = model.domain.sample(model.method.support, make_generator(0)).numpy()
        try:
            prover = Prover(model.adapt(x, system(x)).frozen(), system, model.domain, own := replace(budget))
            loads.append(prover.forecast()[1] / budget.work)
            budget.interrupted |= own.interrupted
        except LyapunovError:  # it tells nothing about the work
            loads.append(GOOD_LOAD)
    return float(np.median(loads))


def outer_loss(
    model: MetaModel, pool: Members | DataSets, objectives: Sequence[Objective], generator: torch.Generator
) -> Draw:
    """Each step's loss: that of the adapted weights on fresh points, averaged over a batch of tasks."""
    learner, method, device = model.learner, model.method, generator.device
    fitted = method.context == "parameters"
    moving = (
        isinstance(pool, Members)
        and fitted
        and bool(np.ptp(pool.centers, axis=0).any() or (pool.centers[0] != model.system.fixed_point).any())
    )
    loss = TaskLoss(model.problem, learner.network, moving)
    if not objectives:
        loss.require_terms()
    size, steps = min(method.tasks_per_step, len(pool)), count()
    shuffle = np.random.default_rng(
        generator.initial_seed() + int(torch.randint(2**31, (), generator=generator, device=device))
    )
    batch, contexts = shuffle.permutation(len(pool))[:size], torch.zeros(size, learner.context_dim, device=device)

    halves = [] if isinstance(pool, Members) else [np.array_split(shuffle.permutation(len(x)), 2) for x, _ in pool]

    def choose(kept: int) -> None:
        """Replace all but `kept` of the tasks. The region's points follow their tasks, so those change slowly."""
        nonlocal contexts
        slots = shuffle.permutation(size)
        batch[slots[kept:]] = shuffle.permutation(np.delete(np.arange(len(pool)), batch[slots[:kept]]))[: size - kept]
        loss.members = sent(batch, device)
        if isinstance(pool, Members):
            loss.assign(
                sent(pool.family.parameters(pool.contexts[batch]), device),
                pool.centers[batch],
                pool.decay[batch],
            )
            contexts = sent(pool.contexts[batch], device) if fitted else contexts

    def samples(amount: int, half: int) -> tuple[Tensor, Tensor]:
        if isinstance(pool, Members):
            x = model.domain.sample(size * amount, generator).view(size, amount, -1)
            return x, loss.rates(x)
        # Support and query come from different halves of a data set, if it has more than one sample.
        rows = [(pool[i], shuffle.choice(halves[i][half % len(pool[i][0])], amount)) for i in batch]
        x, y = (sent(np.stack([data[k][index] for data, index in rows]), device) for k in (0, 1))
        return x, y

    def adapted(support: tuple[Tensor, Tensor] | None, second_order: bool) -> Tensor:
        if support is None:
            return learner.start(contexts.to(learner.adapted[0]))
        return learner.adapt(loss, contexts.detach(), *support, method.inner_steps, second_order)

    def support() -> tuple[Tensor, Tensor] | None:
        return samples(method.support, 0) if learner.takes_gradient_steps else None

    def settle() -> None:
        """Give the objectives the tasks' present weights, as constants."""
        loss.flat = adapted(support(), False).detach()

    # Tasks change when the points that follow their regions move, or at every step if there are none.
    period = min((objective.period for objective in objectives if isinstance(objective, LargeRegion)), default=1)
    choose(0)
    settle()
    with_objectives = (
        sampling(loss, StochasticTraining(method.query), objectives, generator, SPEC_WEIGHT) if objectives else None
    )

    def draw(done: float) -> Evaluate:
        if with_objectives is None:
            if size < len(pool):
                choose(0)
            query = samples(method.query, 1)
        elif next(steps) % period == 0:
            choose(int(size * KEPT))
            settle()
        outer, inner = with_objectives(done) if with_objectives else lambda: loss(*query), support()

        def evaluate() -> Any:
            loss.flat = adapted(inner, not method.first_order)
            return outer()

        return evaluate

    return draw

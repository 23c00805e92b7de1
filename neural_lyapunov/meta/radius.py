"""The Meta-NLF paper's choice of the domain: shrink a ball until every task's adapted V passes the grid check."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import LyapunovError, NotProvedError, require_count, require_number, require_type
from ..sets.domains import Ball
from ..sets.sampling import make_generator
from .grid_check import grid_check, require_nodes
from .model import MetaModel
from .observations import exact_samples


def shrink_radius(
    train: Callable[[Ball], MetaModel],
    ball: Ball,
    tasks: Sequence[Mapping[Any, float]],
    *,
    factor: float = 0.8,
    attempts: int = 8,
    nodes: int = 100,
    samples: int = 50,
    steps: int = 10,
    seed: int = 0,
) -> MetaModel:
    """The model of the first ball on which every task passes; that ball is its `domain`.

    Each radius costs a whole training. One `meta_train`, and `certify` for each system, does without the loop.

    Args:
        train: makes a model on the ball that it is given.
        ball: the first to try.
        tasks: the parameter values of each system to check, as dicts.
        factor, attempts: what a failure multiplies the radius by, and how many radii are tried.
        nodes: of the grid, along each axis.
        samples, steps: of each task's adaptation.
    """
    if not callable(train):
        raise LyapunovError(f"train must be a function from a Ball to a MetaModel, not a {type(train).__name__}.")
    require_type("ball", ball, Ball)
    if not isinstance(tasks, Sequence) or not tasks or not all(isinstance(task, Mapping) for task in tasks):
        raise LyapunovError("tasks must be a list of dicts of parameter values.")
    if not require_number("factor", factor, above=0) < 1:
        raise LyapunovError(f"factor must be below 1, not {factor!r}.")
    require_count("attempts", attempts)
    require_nodes(nodes, ball.dim)
    require_count("samples", samples)
    require_count("steps", steps, least=0)
    generator, failures = make_generator(seed), []
    for attempt in range(attempts):
        domain = Ball(ball.center, ball.radius * factor**attempt)
        if not isinstance(model := train(domain), MetaModel):
            raise LyapunovError(f"train must return a MetaModel, not a {type(model).__name__}.")
        for i, task in enumerate(tasks):
            system, x = model.system.with_parameters(task), domain.sample(samples, generator).numpy()
            if not grid_check(model.adapt(x, exact_samples(system, x), steps), system, domain, nodes):
                failures.append(f"tasks[{i}] at {domain.radius:.3g}")
                break
        else:
            return model
    raise NotProvedError(
        f"No radius passes the grid check, which fails for {', '.join(failures)}. Use more nodes or more attempts, "
        "or give each adapted V to certify, which needs it to hold only below a level."
    )

"""`train`: from a problem and a network to a candidate V."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ..candidate import LyapunovFunction
from ..errors import LyapunovError, require_number, require_type
from ..problem import Problem
from ..sets.sampling import make_generator
from .loop import Logger, descend, with_gradients
from .loss import Loss
from .mending import mend
from .objective import Objective
from .optimizers import Adam, Weights, as_stages
from .preparation import prepare_network
from .recipe import Recipe, region_plan
from .sampling import sampling
from .strategies import StochasticTraining, Strategy


@dataclass(frozen=True, repr=False)
class TrainingResult:
    """A trained candidate. `history` is each step's loss; `stopped` says why training ended early, if it did."""

    V: LyapunovFunction
    history: np.ndarray
    seconds: float
    stopped: str | None = None

    @property
    def network(self) -> nn.Module:
        return self.V.network

    def __repr__(self) -> str:
        losses = f", loss {self.history[0]:.3g} → {self.history[-1]:.3g}" if len(self.history) else ""
        stopped = f", stopped: {self.stopped}" if self.stopped else ""
        return (
            f"TrainingResult({len(self.history)} steps in {self.seconds:.3g} s{losses}{stopped}; V is not proved yet)"
        )


@with_gradients
def train(
    problem: Problem,
    *,
    network: Any = None,
    strategy: Strategy | None = None,
    objectives: Sequence[Objective] = (),
    spec_weight: float | None = None,
    optimizer: Any = None,
    seed: int = 0,
    dtype: torch.dtype | None = None,
    device: Any = None,
    time_limit: float | None = None,
    logger: Logger | None = None,
    log_frequency: int = 50,
    progress: bool | None = None,
) -> TrainingResult:
    """Train a network on the problem's conditions. The result is a candidate: `certify` or `verify` proves it.

    With the default spec, and none of `strategy`, `objectives`, `spec_weight` and `optimizer`, it trains for the
    largest region, as `find_roa` does. Otherwise it descends the spec's loss, plus any objectives.

    Args:
        network: a module with the structure's `network_dim` outputs, or a list whose outputs add up to that. A copy
            is trained, in evaluation mode.
        strategy: where the conditions are sampled. The default is 1,024 fresh uniform points a step.
        objectives: loss terms beyond the spec's.
        spec_weight: the factor on the spec's residuals, beside the objectives. The default is 1.
        optimizer: a stage such as `Adam(0.01, steps=500)`, or a list of stages that run in turn.
        dtype, device: where the network is trained; by default where it already is.
        time_limit: a cap in seconds. Like Ctrl-C, it ends training with the best weights so far.
        logger: called as `logger(step, loss)` every `log_frequency` steps.
        progress: whether to show a bar on stderr; by default, only on a terminal or in a notebook.
    """
    require_type("problem", problem, Problem)
    unguided = not objectives and all(given is None for given in (strategy, spec_weight, optimizer))
    strategy = StochasticTraining(1024) if strategy is None else strategy
    if not isinstance(strategy, Strategy):
        raise LyapunovError(f"strategy must be one such as QuasiRandomTraining(1000), not {strategy!r}.")
    if not isinstance(objectives, Sequence) or not all(isinstance(o, Objective) for o in objectives):
        raise LyapunovError(f"objectives must be a list of Objective, not {objectives!r}.")
    weight = require_number("spec_weight", 1.0 if spec_weight is None else spec_weight, least=0)
    phases = [(objectives, as_stages(Adam(0.01, 2000, final_lr=1e-4) if optimizer is None else optimizer))]
    prepared, start = prepare_network(problem, network, seed, dtype, device), time.perf_counter()
    if recipe := Recipe.for_region(problem) if unguided and problem.spec.is_default else None:
        device = Weights(prepared).flat.device
        first, planned = region_plan(problem, recipe, seed, device)
        prepared = prepare_network(problem, first if network is None else network, seed, dtype, device)
        phases, weight = [(each, [stage]) for each, stage in planned], 0.0
    loss = Loss(problem, prepared)
    if not phases[0][0]:
        loss.require_terms()
    weights = Weights(prepared)
    generator = make_generator(seed + 1, weights.flat.device)
    runs = [
        (partial(sampling, loss, strategy, each, generator, weight, weights.flat), stages) for each, stages in phases
    ]
    history, stopped = descend(weights, runs, time_limit, logger, log_frequency, progress)
    if recipe and not stopped:
        mend(problem, prepared, recipe, seed, [])
    V = LyapunovFunction(problem.spec.structure, prepared, problem.system)
    return TrainingResult(V, history, time.perf_counter() - start, stopped)

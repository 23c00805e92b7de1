"""`train`: from a problem and a network to a candidate V."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ..candidate import LyapunovFunction
from ..conditions.structures import CenteredStructure
from ..errors import LyapunovError, require_number, require_type
from ..networks.defaults import centered_network, plain_network
from ..networks.external import as_network
from ..networks.mlp import MLP
from ..problem import Problem
from ..symbolic.arrays import usable_device
from ..systems.sampling import make_generator
from .loop import Logger, descend
from .loss import Loss
from .objective import Objective
from .optimizers import Adam, Weights, as_stages
from .sampling import sampling
from .strategies import StochasticTraining, Strategy


@dataclass(frozen=True)
class TrainingResult:
    """A trained candidate. `history` is each step's loss; `stopped` says why training ended early, if it did."""

    V: LyapunovFunction
    history: np.ndarray
    seconds: float
    stopped: str | None = None

    @property
    def network(self) -> nn.Module:
        return self.V.network


def prepare_network(problem: Problem, network: Any, seed: int, dtype: Any = None, device: Any = None) -> nn.Module:
    """A copy of the network, or the default one for the problem, initialised from the seed where it has not been."""
    structure, n = problem.spec.structure, problem.system.dim
    if network is None and isinstance(structure, CenteredStructure):
        network = centered_network(2 * np.eye(n), structure.network_dim, seed)
    elif network is None:
        network = plain_network(n, structure.part("network_dim"), structure.control_dim)
    # Each entry of a list is copied on its own, so that [network] * 3 is three networks.
    network = as_network(
        [copy.deepcopy(n) for n in network] if isinstance(network, list | tuple) else copy.deepcopy(network)
    )
    generator = make_generator(seed)
    for module in network.modules():
        if isinstance(module, MLP):
            module.initialise(generator)
    if dtype not in (None, torch.float32, torch.float64):
        raise LyapunovError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}.")
    first = next(network.parameters(), torch.zeros(()))
    return network.to(usable_device(device or first.device), dtype or first.dtype)


def train(
    problem: Problem,
    *,
    network: Any = None,
    strategy: Strategy | None = None,
    objectives: Sequence[Objective] = (),
    spec_weight: float = 1.0,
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

    Args:
        network: a module with the structure's `network_dim` outputs, or a list whose outputs add up to that. A copy
            is trained.
        strategy: where the conditions are sampled. The default is 1,024 fresh uniform points a step.
        objectives: loss terms beyond the spec's.
        spec_weight: the factor on the spec's residuals, beside the objectives.
        optimizer: a stage such as `Adam(0.01, steps=500)`, or a list of stages that run in turn.
        dtype, device: where the network is trained; by default where it already is.
        time_limit: a cap in seconds. Like Ctrl-C, it ends training with the best weights so far.
        logger: called as `logger(step, loss)` every `log_frequency` steps.
        progress: whether to show a bar on stderr; by default, only on a terminal or in a notebook.
    """
    require_type("problem", problem, Problem)
    strategy = StochasticTraining(1024) if strategy is None else strategy
    if not isinstance(strategy, Strategy):
        raise LyapunovError(f"strategy must be one such as QuasiRandomTraining(1000), not {strategy!r}.")
    if not isinstance(objectives, Sequence) or not all(isinstance(o, Objective) for o in objectives):
        raise LyapunovError(f"objectives must be a list of Objective, not {objectives!r}.")
    require_number("spec_weight", spec_weight, least=0)
    stages = as_stages(Adam(0.01, 2000, final_lr=1e-4) if optimizer is None else optimizer)
    network = prepare_network(problem, network, seed, dtype, device)
    loss = Loss(problem, network)
    if not objectives:
        loss.require_terms()
    weights = Weights(network)
    generator = make_generator(seed + 1, weights.flat.device)
    draw = sampling(loss, strategy, objectives, generator, spec_weight, weights.flat)
    start = time.perf_counter()
    history, stopped = descend(weights, draw, stages, time_limit, logger, log_frequency, progress)
    V = LyapunovFunction(problem.spec.structure, network.eval(), problem.system)
    return TrainingResult(V, history, time.perf_counter() - start, stopped)

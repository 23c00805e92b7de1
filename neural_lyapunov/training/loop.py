"""The one training loop."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..candidate import LyapunovFunction
from ..conditions.structures import CenteredStructure
from ..errors import LyapunovError, require_count, require_number
from ..networks.defaults import centered_network, plain_network
from ..networks.external import as_network
from ..networks.mlp import MLP
from ..problem import Problem
from ..symbolic.evaluation import keep_freed_memory
from ..symbolic.tape import native
from .loss import Loss
from .objective import Objective
from .optimizers import Adam, Stage, Weights, as_stages
from .sampling import Draw, Evaluate, sampling
from .strategies import StochasticTraining, Strategy

Logger = Callable[[int, float], Any]  # called with the step's number and its loss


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


def make_generator(seed: int, device: Any = "cpu") -> torch.Generator:
    try:
        generator = torch.Generator(device)
    except (RuntimeError, TypeError) as error:
        raise LyapunovError(f"device {device!r} cannot be used: {str(error).splitlines()[0]}") from None
    return generator.manual_seed(require_count("seed", seed, least=0) % 2**64)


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
    return network.to(make_generator(seed, device or first.device).device, dtype or first.dtype)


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
    if not isinstance(problem, Problem):
        raise LyapunovError(f"problem must be a Problem, not a {type(problem).__name__}.")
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


def descend(
    weights: Weights,
    draw: Draw,
    stages: Sequence[Stage],
    time_limit: float | None = None,
    logger: Logger | None = None,
    log_frequency: int = 50,
    progress: bool | None = None,
) -> tuple[np.ndarray, str | None]:
    """Run the stages on the weights, in place. Returns each step's loss, and why it stopped early if it did.

    Nothing is read back from the device between one record of the log and the next.
    """
    keep_freed_memory()
    require_count("log_frequency", log_frequency)
    limit = math.inf if time_limit is None else require_number("time_limit", time_limit, least=0)
    deadline, total = time.perf_counter() + limit, sum(stage.steps for stage in stages)
    history, done, stopped = native(weights.flat.new_full((total,), math.nan, dtype=torch.float64)), 0, None
    moved: Any = False
    with tqdm(total=total, desc="training", leave=False, disable=None if progress is None else not progress) as bar:
        for stage in stages:
            tracker, step = _Tracker(weights, stage.keep_best), stage.start(weights)
            try:
                for number in range(1, stage.steps + 1):
                    if time.perf_counter() > deadline:
                        stopped = "time limit"
                        break
                    tracker.begin(draw(done / total))
                    step(tracker.closure, number)
                    history[done] = tracker.first
                    done += 1
                    if done % log_frequency == 0 and (logger or not bar.disable):
                        bar.set_postfix(loss=f"{tracker.first:.3g}", refresh=False)
                        bar.update(log_frequency)
                        if logger:
                            logger(done, float(tracker.first))
                tracker.consider_last()
            except KeyboardInterrupt:
                stopped = "interrupted"
            tracker.finish()
            moved = moved | tracker.moved
            if stopped:
                break
    weights.release()
    losses = torch.as_tensor(history[:done]).cpu().numpy()
    if done and not (moved and np.isfinite(losses).any()):
        raise LyapunovError(
            "The loss or its gradient was not finite at any step. A condition or the structure is singular at some "
            "sampled points: look for a division by zero, or a log or a root of a negative number."
        )
    return losses, stopped


class _Tracker:
    """Evaluates one stage's losses, and remembers the weights at the lowest. On a GPU it reads nothing back."""

    def __init__(self, weights: Weights, keep_best: bool) -> None:
        self.weights, self.keep_best, self.best = weights, keep_best, weights.flat.clone()
        self.lowest: Any = math.inf
        self.moved: Any = False
        self.evaluate: Evaluate | None = None

    def begin(self, evaluate: Evaluate) -> None:
        self.evaluate, self.first = evaluate, None

    def closure(self) -> Tensor:
        assert self.evaluate is not None
        with torch.enable_grad():
            found = self.evaluate()
        loss, gradient = found if isinstance(found, tuple) else (found.detach(), self.weights.differentiate(found))
        value, size = _read(loss), _read(gradient.sum())
        finite = size - size == 0  # a gradient that is not finite is dropped whole
        _copy_if(finite, gradient.view(-1), self.weights.gradient.zero_())
        self.moved, self.first = self.moved | finite, value if self.first is None else self.first
        if self.keep_best:
            _copy_if(better := value < self.lowest, self.weights.flat, self.best)
            self.lowest = min(self.lowest, value) if loss.is_cpu else torch.where(better, value, self.lowest)
        return loss

    def consider_last(self) -> None:
        if self.keep_best and self.evaluate is not None:
            self.closure()

    def finish(self) -> None:
        if self.keep_best:
            self.weights.flat.copy_(self.best)


def _read(number: Tensor) -> Any:
    """As a float where that costs nothing."""
    return number.item() if number.is_cpu else number.view(())


def _copy_if(condition: bool | Tensor, source: Tensor, target: Tensor) -> None:
    if isinstance(condition, Tensor):
        torch.where(condition, source, target, out=target)
    elif condition:
        target.copy_(source)

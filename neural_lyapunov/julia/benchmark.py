"""NeuralLyapunov.jl's benchmark: train, then judge V as a classifier of starts against simulation."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ..candidate import LyapunovFunction
from ..conditions.declaration import require_callable
from ..errors import LyapunovError, require_count, require_number, suggestion
from ..graph.arrays import usable_device
from ..meta.kinds import refuse_disturbances
from ..sets.sampling import make_generator
from ..systems.simulation import simulate
from ..training.loggers import NeuralLyapunovBenchmarkLogger
from ..training.optimizers import Stage, as_stages
from ..training.strategies import design
from ..training.trainer import train
from .pde_system import NeuralLyapunovPDESystem

_CLASSES = {"TP": "True Positives", "FP": "False Positives", "TN": "True Negatives", "FN": "False Negatives"}
_SOLVER_OPTIONS = {"reltol": "rtol", "abstol": "atol", "dtmax": "max_step", "maxiters": "max_steps"}


class BenchmarkResult(NamedTuple):
    """What `benchmark` found. "Positive" means predicted to lie in the region of attraction.

    Attributes:
        confusion_matrix: the columns Classification and Count.
        data: a row for each start. Its last column, Simulation, is the status that `simulate` gave it.
        training_time, evaluation_time: seconds in the optimizer's stages, and in the simulations.
        theta, phi: the trained weights by name, and the network that holds them.
        V, dVdt: the trained functions. With policy search, `V.policy` is the controller.
        training_losses: the columns Iteration and Loss.
    """

    confusion_matrix: pd.DataFrame
    data: pd.DataFrame
    training_time: float
    evaluation_time: float
    theta: dict[str, Tensor]
    phi: nn.Module
    V: LyapunovFunction
    dVdt: Callable[[Any], Any]
    training_losses: pd.DataFrame


def benchmark(
    dynamics: Any,
    *arguments: Any,
    n: int,
    simulation_time: float,
    fixed_point: Any = None,
    p: Any = None,
    state_syms: Sequence[Any] = (),
    parameter_syms: Sequence[Any] = (),
    optimization_args: Any = (),
    classifier: Callable[[float, float, np.ndarray], Any] = lambda V, dVdt, x: dVdt < 0,
    endpoint_check: Callable[[np.ndarray], Any] | None = None,
    atol: float = 1e-6,
    ode_solver_args: Any = (),
    sample_alg: str = "latin_hypercube",
    seed: int = 0,
    dtype: torch.dtype | None = None,
    device: Any = None,
    simulation_device: Any = None,
    log_frequency: int = 50,
) -> BenchmarkResult:
    """Train, then simulate `n` starts for `simulation_time`. It measures a classifier, and proves nothing.

    Call it as `benchmark(dynamics, lb, ub, spec, chain, strategy, opt, ...)`, or with `bounds` for `lb, ub`. The
    problem's arguments are those of `NeuralLyapunovPDESystem`. `chain`, `strategy` and `opt` are the network, the
    strategy and the optimizer of `train`.

    Args:
        optimization_args: {"maxiters": steps} for all stages, or a list with one such dict for each.
        classifier: `classifier(V, dVdt, x)` on the numbers of one start. It is predicted to converge if this or
            `endpoint_check` holds for it.
        endpoint_check: whether one state has arrived; by default, whether it is within `atol` of the fixed point.
            A simulation that diverges or cannot be finished has not, wherever it ends.
        ode_solver_args: a dict with any of reltol, abstol, dtmax and maxiters. The defaults are well below `atol`.
        sample_alg: how the starts fill the domain: "latin_hypercube", "sobol" or "uniform".
        dtype: the precision of training. The default is that of the first floating-point value among
            `simulation_time`, `p`, `ub` and `lb`, or else float64.
        device, simulation_device: where to train, and where to simulate. The results are on the CPU.
    """
    if len(arguments) not in (5, 6):
        raise LyapunovError(
            f"Give lb, ub (or bounds), spec, chain, strategy and opt after dynamics, not {len(arguments)} arguments."
        )
    *bounds, spec, chain, strategy, opt = arguments
    problem = NeuralLyapunovPDESystem(
        dynamics, *bounds, spec, fixed_point=fixed_point, p=p, state_syms=state_syms, parameter_syms=parameter_syms
    )
    system, domain = problem.system, problem.domain
    refuse_disturbances("benchmark", system, "one simulation cannot say what a start does under all of them.")
    duration, atol = require_number("simulation_time", simulation_time, above=0), require_number("atol", atol, above=0)
    if endpoint_check is None:
        endpoint_check = lambda x: np.linalg.norm(x - system.fixed_point) <= atol  # noqa: E731
    require_callable("classifier", classifier, "V, dVdt, x")
    require_callable("endpoint_check", endpoint_check, "x")
    solver: dict[str, Any] = {
        "atol": min(1e-10, 1e-3 * atol),
        "device": usable_device(simulation_device),
    }
    solver |= {_SOLVER_OPTIONS[k]: v for k, v in _options("ode_solver_args", ode_solver_args, _SOLVER_OPTIONS).items()}
    cube = design("sample_alg", sample_alg)(require_count("n", n), system.dim, make_generator(seed))()
    starts = domain.from_unit_cube(cube).numpy()
    arrived = _each("endpoint_check", endpoint_check, starts)  # before training, so that a fault in it shows early

    logger = NeuralLyapunovBenchmarkLogger()
    result = train(
        problem,
        network=chain,
        strategy=strategy,
        optimizer=_stages(opt, optimization_args),
        seed=seed,
        dtype=dtype or _float_type(simulation_time, p, *reversed(bounds)),
        device=device,
        logger=logger,
        log_frequency=log_frequency,
    )
    V = LyapunovFunction(spec.structure, result.network.cpu(), system)
    closed = V.closed_loop() if system.inputs else system
    began = time.perf_counter()
    run = simulate(closed, starts, duration, **solver)
    evaluation_time = time.perf_counter() - began

    values, rates = V(starts), V.derivative(starts)
    predicted = _each("classifier", classifier, values, rates, starts) | arrived
    actual = _each("endpoint_check", endpoint_check, run.final) & (run.status == "finished")
    classes = np.where(predicted, np.where(actual, "TP", "FP"), np.where(actual, "FN", "TN"))
    data = {
        **{f"Initial {name}": column for name, column in zip(system.state_names, starts.T, strict=True)},
        **{f"Final {name}": column for name, column in zip(system.state_names, run.final.T, strict=True)},
        "V": values,
        "dVdt": rates,
        "Predicted in RoA": predicted,
        "Actually in RoA": actual,
        "Classification": classes,
        "Simulation": run.status,
    }
    return BenchmarkResult(
        pd.DataFrame({"Classification": _CLASSES.values(), "Count": [(classes == key).sum() for key in _CLASSES]}),
        pd.DataFrame(data),
        result.seconds,
        evaluation_time,
        V.network.state_dict(),
        V.network,
        V,
        V.derivative,
        pd.DataFrame({"Iteration": logger.iterations, "Loss": logger.losses}),
    )


def _each(name: str, test: Callable[..., Any], *columns: np.ndarray) -> np.ndarray:
    """A user's test, on one row at a time."""
    try:
        return np.array([bool(test(*row)) for row in zip(*(column.copy() for column in columns), strict=True)])
    except (TypeError, ValueError, IndexError) as error:
        raise LyapunovError(f"{name} must give true or false for the numbers of one state: {error}") from error


def _options(name: str, options: Any, allowed: Any) -> dict[str, Any]:
    try:
        options = dict(options)
    except (TypeError, ValueError):
        raise LyapunovError(f"{name} must be a dict of options, not {options!r}.") from None
    for key in options.keys() - set(allowed):
        raise LyapunovError(f"{name} has no option {key!r}. {suggestion(str(key), allowed)}")
    return options


def _stages(opt: Any, options: Any) -> list[Stage]:
    stages = [copy.copy(stage) for stage in as_stages(opt)]
    several = isinstance(options, list | tuple) and options and all(isinstance(each, Mapping) for each in options)
    if several and len(options) != len(stages):
        raise LyapunovError(f"optimization_args has {len(options)} sets of options, but opt has {len(stages)} stages.")
    for stage, each in zip(stages, options if several else [options] * len(stages), strict=True):
        steps = _options("optimization_args", each, ["maxiters"]).get("maxiters", stage.steps)
        stage.__dict__["steps"] = require_count("maxiters", steps, least=0)  # on the copy, frozen or not
    return stages


def _float_type(*values: Any) -> torch.dtype:
    for value in values:
        if isinstance(value, list | tuple) and all(isinstance(entry, float | int | np.number) for entry in value):
            value = np.array(value)
        kind = "float64" if type(value) is float else str(getattr(value, "dtype", ""))
        if "float" in kind:
            return torch.float32 if kind.endswith("32") else torch.float64
    return torch.float64

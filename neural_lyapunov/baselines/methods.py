"""The baselines of the Meta-NLF paper. Each returns a V for `certify`; `sos_lf` has a module of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..candidate import LyapunovFunction
from ..errors import LyapunovError, require_count, require_number, require_type
from ..meta.family import as_samples
from ..meta.model import MetaModel
from ..meta.observations import exact_samples
from ..meta.tasks import gaussian
from ..problem import Problem
from ..prover.sampled import sampled_volume
from ..sets.domains import Domain
from ..systems.system import System
from ..workflows.find_roa import find_roa
from .quadratic import QuadraticFunction, get_quadratic_lyapunov_function

STEP_SIZES = 10.0 ** np.arange(-5, 0.1, 0.5)
TRIAL_SYSTEMS = 6


def qlf(system: System) -> QuadraticFunction:
    """QLF(TS): the quadratic from the Lyapunov equation of the linearisation, with Q = I."""
    require_type("system", system, System).require_closed_loop()
    return get_quadratic_lyapunov_function(system)[0]


def nlf(system: System, domain: Domain, *, seed: int = 0, effort: float = 1.0) -> LyapunovFunction:
    """NLF(TS): the V that `find_roa` trains on the system itself. Call that instead to keep its proof as well."""
    V = find_roa(system, domain, seed=seed, effort=effort).trained
    assert V is not None
    return V


def t_nlf(
    problem: Problem,
    x: Any,
    y: Any,
    *,
    steps: int = 10,
    step_size: float | None = None,
    start: LyapunovFunction | None = None,
    seed: int = 0,
    effort: float = 1.0,
) -> LyapunovFunction:
    """T-NLF: `nlf` of the nominal system, after gradient steps on the spec's loss at samples of another, as in `adapt`.

    Args:
        problem: the nominal one.
        step_size: by default the one that gives the largest regions on systems drawn by `problem.sigma`, each adapted
            at the states x. So it is chosen without y.
        start: the nominal system's V, if it is trained already.
    """
    require_type("problem", problem, Problem)
    if not isinstance(start, LyapunovFunction | None):
        raise LyapunovError(f"start must be a trained function, such as that of nlf, not a {type(start).__name__}.")
    x, y = as_samples(x, y, problem.system.dim)
    steps, seed = require_count("steps", steps, least=0), require_count("seed", seed, least=0)
    if step_size is None and not problem.sigma:
        raise LyapunovError("Give step_size, or a problem with sigma, whose systems it can then be chosen on.")
    if step_size is not None:
        require_number("step_size", step_size, least=0)
    start = start or nlf(problem.system, problem.domain, seed=seed, effort=effort)
    own = Problem(problem.system, problem.domain, replace(problem.spec, structure=start.structure))
    if step_size is None:
        drawn = gaussian(problem, problem.sigma, None, TRIAL_SYSTEMS, 1.0, seed)
        systems = [drawn.family.member(context) for context in drawn.contexts]
        models = (MetaModel.from_network(own, start.network, size) for size in STEP_SIZES.tolist())
        model = max(models, key=lambda model: sum(_trial(model, system, x, steps) for system in systems))
    else:
        model = MetaModel.from_network(own, start.network, step_size)
    return model.adapt(x, y, steps)


def _trial(model: MetaModel, system: System, x: np.ndarray, steps: int) -> float:
    try:
        return sampled_volume(model.adapt(x, exact_samples(system, x), steps), system, model.domain)
    except LyapunovError:  # the steps diverged
        return 0.0

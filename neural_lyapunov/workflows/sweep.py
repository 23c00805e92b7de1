"""`find_roa` for many parameter values and seeds, on any executor."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from ..errors import LyapunovError, require_count
from ..problem import Problem
from ..proof.certificate import Certificate
from ..prover.targets import sketch_of
from ..sets.domains import Domain
from ..systems.originals import require_faithful
from ..systems.system import System
from .find_roa import find_roa


def _one(domain: Domain, options: dict[str, Any], system: System, seed: int) -> Certificate:
    return find_roa(system, domain, seed=seed, progress=False, **options)


def sweep(
    system: System,
    domain: Domain,
    parameters: Sequence[Mapping[Any, Any]] = ({},),
    *,
    seeds: Sequence[int] = (0,),
    effort: float = 1.0,
    time_limit: float | None = None,
    device: Any = "cpu",
    executor: Executor | None = None,
) -> list[Certificate]:
    """For each dict of parameter values, the largest region that `find_roa` proves with any of the seeds.

    Each run is one task of the `concurrent.futures` executor, such as a process pool or Dask's `client.get_executor()`.
    If a run fails or its worker dies, the error is raised here. `time_limit` is for each run.
    """
    if not isinstance(parameters, Sequence) or not all(isinstance(values, Mapping) for values in parameters):
        raise LyapunovError('parameters must be a list of dicts, such as [{"mu": 1.0}, {"mu": 2.0}].')
    if not (seeds := [require_count("seeds", seed, least=0) for seed in seeds]):
        raise LyapunovError("seeds must list at least one seed.")
    members = [Problem(system.with_parameters(values), domain) for values in parameters]
    for member in members:  # a mistake in the last is found before the first is trained
        sketch_of(member.system, member.domain)
        require_faithful(member.system, member.domain)  # a worker gets the formula alone
    run = partial(_one, domain, {"effort": effort, "time_limit": time_limit, "device": device})
    systems = [member.system for member in members for _ in seeds]
    found = list((map if executor is None else executor.map)(run, systems, seeds * len(members)))
    return [max(found[i : i + len(seeds)], key=Certificate.log_volume) for i in range(0, len(found), len(seeds))]

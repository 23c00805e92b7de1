"""What is said beyond the proof: whether ρ suits the structure, what is left to gain, and what could hold."""

import math
from dataclasses import replace

import numpy as np
import torch

from ..candidate import LyapunovFunction
from ..clock import until
from ..conditions.roa_aware import make_roa_aware
from ..errors import NotProvedError
from ..networks.mlp import MLP
from ..problem import Problem
from ..proof.certificate import Certificate
from ..proof.verdict import Limit
from ..sets.sampling import make_generator
from ..systems.stability import decay_rate
from ..training.basin import Basin
from ..training.goal import goal_of
from .proofs import Proofs

NEARLY_ALL = 0.95  # of the simulated starts that converge


def _samples(problem: Problem) -> np.ndarray:
    return problem.domain.sample(1024, make_generator(0)).numpy()


def _values(problem: Problem, gain: float, points: np.ndarray) -> np.ndarray:
    """The structure's V, where the outputs of its network are about this large. It is 0 where it is undefined."""
    structure = problem.spec.structure
    network = MLP(problem.system.dim, (8, structure.part("network_dim")), "tanh", seed=0).double()
    with torch.no_grad(), np.errstate(all="ignore"):
        for weights in network[-1].parameters():
            weights *= gain
        return np.nan_to_num(LyapunovFunction(structure, network, problem.system)(points), nan=0.0)


def _ceiling(problem: Problem) -> float:
    return max(float(_values(problem, gain, _samples(problem)).max()) for gain in (-1e4, 0, 1e4))


def with_fitting_level(problem: Problem) -> Problem:
    """A spec that names no ρ is trained for one that its structure can rise above, and has room to stay below."""
    spec = problem.spec
    if hasattr(spec.decrease_condition, "rho"):
        return problem
    rho = max(1.0, 4 * float(np.quantile(_values(problem, 0, _samples(problem)), 0.9)))
    rho = min(rho, 0.8 * ceiling) if (ceiling := _ceiling(problem)) > 0 else rho
    aware = replace(spec, decrease_condition=make_roa_aware(spec.decrease_condition, rho=rho))
    return Problem(problem.system, problem.domain, aware, include=problem.include)


def _misfit_of_rho(problem: Problem, basin: Basin | None) -> Limit | None:
    if problem.spec.is_default:
        return None
    if (ceiling := _ceiling(problem)) <= 1.01 * (rho := problem.spec.rho):
        reason = f"The structure cannot exceed ρ = {rho:g}, so training cannot keep any state out of the region."
        return Limit("rho", reason, f"Give make_roa_aware a rho below {0.9 * ceiling:.2g}.")
    if basin is not None and basin.stays.any():
        floor = _values(problem, 0, basin.starts[basin.stays].cpu().numpy())
        if (above := float(np.mean(floor > rho))) > 1 - NEARLY_ALL:
            reason = (
                f"The structure is above ρ = {rho:g} at {above:.0%} of the starts that converge, before any training."
            )
            return Limit("rho", reason, f"Give make_roa_aware a rho of about {4 * floor.max():.2g}.")
    return None


def advised(proofs: Proofs, basin: Basin | None) -> Certificate:
    """The best certificate, with the remedy that fits a V that was trained; or else the error that says why none is."""
    problem, best = proofs.problem, proofs.best
    with until(math.inf):
        if best is None:
            raise proofs.failure if proofs.unmet is None else _not_met(proofs, proofs.unmet, basin)
        if proofs.covered:
            return best.explained(
                Limit("nothing", "The region covers the set to include.", "Leave include out for more volume.")
            )
        if (limit := best.limit) is None or limit.cause == "nothing":
            return best
        arrivals = np.zeros((0, problem.system.dim)) if basin is None else basin.starts[basin.stays].cpu().numpy()
        held = float(best.contains(arrivals).mean()) if len(arrivals) >= 100 else None
        if (held is None or held < NEARLY_ALL) and (misfit := _misfit_of_rho(problem, basin)):
            limit = misfit
        elif proofs.budget.cut_short:
            limit = Limit("work", "The search was cut short.", "Raise time_limit, or let it run to its end.")
        elif held is not None and held >= NEARLY_ALL:
            wider = " Only a wider domain could hold much more." if limit.cause == "edge" else ""
            limit = replace(limit, remedy=f"Little is left to gain.{wider}")
        elif limit.cause in ("rising", "edge"):
            limit = replace(
                limit, remedy="Raise effort, try another seed, or fit the domain more closely to the basin."
            )
        if problem.include is not None:
            share = f" It holds the set to include if that is scaled by about {proofs.scale:.3g} about the equilibrium."
            limit = replace(limit, reason=limit.reason + share)
        elif held is not None:
            when = " at mid-range" if problem.system.ranges else ""
            share = f" The region holds {held:.1%} of the simulated starts that converge inside the domain{when}."
            limit = replace(limit, reason=limit.reason + share)
    return best.explained(limit)


def _not_met(proofs: Proofs, limit: Limit, basin: Basin | None) -> NotProvedError:
    problem = proofs.problem
    stated = " and ".join(condition.text(problem.system) for condition in proofs.conditions)
    fastest = 0.0 if goal_of(problem).is_flat else 2 * decay_rate(problem.system)
    asked = max(condition.rate for condition in proofs.conditions)
    text = f"No region is proved in which {stated} outside 1% of its volume."
    if asked > fastest == 0:
        return NotProvedError(
            f"{text} Near an equilibrium that is flat, no V falls at a fixed rate. Ask for V̇ < 0 alone."
        )
    if asked >= fastest > 0:
        return NotProvedError(
            f"{text} The rate {asked:g} is too fast. A V that is quadratic near the equilibrium can fall at the rate "
            f"{fastest:.4g} at most, twice that of the slowest mode. Ask for less, such as {fastest / 2:.3g}."
        )
    limit = _misfit_of_rho(problem, basin) or limit
    if limit.cause not in ("condition", "rising", "edge"):
        return NotProvedError(f"{text} {limit}")
    return NotProvedError(
        f"{text} {limit.reason} Raise effort, or ask for less. The fastest possible rate of decay is {fastest:.4g}, "
        "for a structure that can take the shape of any quadratic near the equilibrium, as CenteredStructure can."
    )

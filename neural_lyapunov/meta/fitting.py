"""Which member of a family some samples or a log came from, and how sure that is."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ..errors import EquilibriumError, LyapunovError, require_number, show
from ..graph.arrays import as_vector
from ..sets.domains import Domain
from ..systems.system import System
from .family import Family
from .kinds import refuse_disturbances
from .log_misfit import LogMisfit
from .misfit import Misfit, RateMisfit
from .observations import Observations, Samples
from .profiles import critical_values, profile_box
from .redundancy import Probes, free_parameters
from .residuals import require_noise_like

RISK = 1e-3  # the chance, under Gaussian noise, that the ranges miss the true values
UNLIKELY = 4.0  # in the family's scales: values this far out need no range if nearer ones have the same dynamics
QUIET = 7.0  # in units of the noise: the least that all rows of a log together must lie from the equilibrium


def _misfit(family: Family, data: Observations) -> Misfit:
    return RateMisfit.of(family, data) if isinstance(data, Samples) else LogMisfit.of(family, data)


@np.errstate(all="ignore")
def fit_context(family: Family, data: Observations, steps: int) -> np.ndarray:
    """The context that explains the data best, after so many Gauss-Newton steps from the family's mean.

    A combination of parameters that the data do not determine stays near the mean.
    """
    return _misfit(family, data).guess(steps)[: len(family.names)]


@dataclass(frozen=True, eq=False, repr=False)
class ParameterFit:
    """The parameters that samples or a log point to. A proof for `system` holds for every value in `ranges`.

    `held` names parameters that f does not mention, or for which the others stand in all over the domain. They stay
    at their estimates, and the others' ranges are then those of a member with the same dynamics as the true one.
    `alternatives` are other values, apart from the estimate, that fit the data as well. The ranges cover them too.
    `noise` is the standard deviation of the noise on what was `measured`: the "rates", the "next states" of a
    discrete system, or the "states" of a log.
    """

    estimate: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    held: tuple[str, ...]
    noise: np.ndarray
    system: System
    alternatives: tuple[dict[str, float], ...] = ()
    measured: str = "rates"

    def __repr__(self) -> str:
        lines = [f"{name} in [{low:.8g}, {high:.8g}]" for name, (low, high) in self.ranges.items()]
        lines += [f"{name} = {self.estimate[name]:.8g} (held: the others can stand in for it)" for name in self.held]
        for values in (self.estimate, *self.alternatives[:3]) if self.alternatives else ():
            lines += ["the samples allow " + ", ".join(f"{name} = {values[name]:.6g}" for name in self.ranges)]
        return "\n    ".join(["Fitted parameters:", *lines]) + (
            "\nA region proved for these ranges holds for your system only if its dynamics are those of a member in "
            f"them. That is not proved: it is a {1 - RISK:.1%} confidence statement, for independent Gaussian noise "
            f"on the {self.measured}."
        )


@np.errstate(all="ignore")
def fit_parameters(family: Family, domain: Domain, data: Observations, noise: ArrayLike | None = None) -> ParameterFit:
    """Ranges around all the values that the data allow. `noise` is each column's standard deviation, if known."""
    reason = "what they did is not measured, and may pass for other parameters. Give certify ranges of your own."
    refuse_disturbances("fit", family.system, reason)
    misfit, k = _misfit(family, data), len(family.names)
    if (spare := len(data.x) - k - misfit.runs) < 5:
        lack = f"{len(data.x) - spare + 5} {'rows' if misfit.serial else 'samples'}, not {len(data.x)}"
        raise LyapunovError(
            "The log is too short. " * misfit.serial
            + f"Fitting {k} parameters with their ranges takes at least {lack}."
        )
    misfit, minima, costs = _explained(misfit, noise)
    probes, best = Probes.of(family, domain, data.x), minima[0]
    if misfit.serial:
        _require_motion(misfit, best)
    # No range is known yet, so this allows twice the errors that one for each parameter would.
    generous = 2 * stdtrit(spare, 1 - RISK / 2 / k)
    free = free_parameters(probes, misfit, minima[costs <= costs[0] + generous**2], generous)
    heights = critical_values(misfit, best, free, RISK)
    ceiling = costs[0] + heights[free].max(initial=0) ** 2
    minima = minima[costs <= ceiling]
    minima[:, :k] = _representatives(probes, minima[:, :k], free)
    minima = _separate(misfit, minima, ceiling)
    box = profile_box(misfit, probes, minima, free, heights) if free.any() else minima[:, :k]
    ends, minima = family.mean + family.scale * box, minima[:, :k]
    ranges = {family.names[i]: (float(ends[0, i]), float(ends[1, i])) for i in np.flatnonzero(free)}
    estimate, held = family.values(best[:k]), tuple(name for name in family.names if name not in ranges)
    try:
        system = family.system.with_parameters({**estimate, **ranges})
    except EquilibriumError as error:
        allowed = " and ".join(f"({family.describe(context)})" for context in minima[:4])
        raise EquilibriumError(
            f"The samples allow {allowed}, with the ranges {ranges}. In their middle: {error}"
        ) from None
    alternatives, measured = tuple(map(family.values, minima[1:])), "next states" if family.system.discrete else "rates"
    return ParameterFit(
        estimate, ranges, held, misfit.noise, system, alternatives, "states" if misfit.serial else measured
    )


def _explained(misfit: Misfit, stated: ArrayLike | None) -> tuple[Misfit, np.ndarray, np.ndarray]:
    """The misfit in units of the noise, its minima with the best first, and their costs. The best must leave noise."""
    if stated is not None:
        values = [require_number("noise", value, least=0) for value in as_vector(stated, "noise")]
        if len(values) not in (1, misfit.x.shape[1]):
            raise LyapunovError(f"noise must be one number, or one for each of the {misfit.x.shape[1]} states.")
        misfit = replace(misfit, noise=np.hypot(values, misfit.floor))
    minima, costs = misfit.least(misfit.minima())
    for _ in range(2 if stated is None else 0):  # the noise about the likeliest minimum weights the next fit
        misfit = misfit.reweighted(minima)
        minima, costs = misfit.least(minima)
    if (trusted := misfit.trusted(minima[costs.argmin()])) is not misfit:
        misfit, (minima, costs) = trusted, trusted.least(minima)
    # Of minima that are equally good, the one nearest the mean comes first.
    order = np.lexsort([(minima[:, : misfit.k] ** 2).sum(1), np.maximum(costs, costs.min() + 0.01)])
    require_noise_like(misfit, minima[order[0]], stated is not None)
    return misfit, minima[order], costs[order]


def _require_motion(misfit: Misfit, best: np.ndarray) -> None:
    """A plant at rest fits every member, and following each parameter's profile to show that is slow."""
    distances = (misfit.predicted(best[None])[0] - misfit.family.system.fixed_point) / misfit.noise
    if np.linalg.norm(distances) < QUIET:
        raise LyapunovError(
            f"The log is too short or too quiet to bound {', '.join(misfit.family.names)}: no motion stands out from "
            f"errors of about {show(misfit.noise)}. Start the plant farther from its equilibrium, and log its return."
        )


def _representatives(probes: Probes, minima: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The minima, with members of the same dynamics for those that move a held parameter or are far less likely.

    So a range need not stretch to −l where f has only l², or to a phase that is a whole turn away.
    """
    squares = (minima**2).sum(1)  # a draw from the family is less likely by the factor exp(−squares/2)
    outside = ~probes.family.keeps_signs(minima) | (squares > squares[0] + UNLIKELY**2)
    rows = 1 + np.flatnonzero((outside | (minima != minima[0])[:, ~free].any(1))[1:])
    if len(rows):
        found, done = probes.stand_ins(minima[rows], minima[0], free)
        minima[rows[done]] = found[done]
    return np.where(free, minima, minima[0])


def _separate(misfit: Misfit, minima: np.ndarray, ceiling: float) -> np.ndarray:
    """One minimum of each valley: two are in the same one if the cost is below the ceiling on the line between them."""
    kept, shares = [], np.array([0.11, 0.29, 0.5, 0.63, 0.87])[:, None, None]  # uneven, to fall on no row of aliases
    while len(minima):
        first, rest = minima[0], minima[1:]
        kept.append(first)
        minima = rest[(misfit.costs(first + shares * (rest - first)) > ceiling).any(0)]
    return np.array(kept)

"""By how much a plant departs from the member of a family that fits its samples best."""

from __future__ import annotations

import numpy as np

from ..graph.terms import Term, as_term, concat, linear, variable
from ..problem import Problem
from ..systems.system import System
from .family import moving_by
from .features import RIDGE, Features
from .misfit import sizes
from .observations import Samples

NEGLIGIBLE = 0.01  # a departure of this part of a rate is within the margin that V is trained with
MOST_UNITS, MOST_ROWS = 8, 512
CHANCE = 14.0  # a gain in twice the log-likelihood that the best of the drawn units seldom gets from noise alone


def _score(features: Features, x: np.ndarray, errors: np.ndarray) -> float:
    """Minus twice the log-likelihood, of each error as the others predict it. So one wild row earns nothing."""
    values = features(x)
    leverage = (values * np.linalg.solve(values.T @ values + RIDGE * len(x) * np.eye(values.shape[1]), values.T).T).sum(
        1
    )
    left = features.solve(x, errors)[1][:, 0] / np.maximum(1 - leverage, 1e-3)
    return len(x) * np.log((left**2).mean() + 1e-300)


def _pattern(features: Features, x: np.ndarray, errors: np.ndarray, enough: float) -> Term | None:
    """A function of the state that explains one rate's errors, (N, 1) and of size 1; None if they look like noise."""
    random, n, best = np.random.default_rng(0), x.shape[1], None
    least, each = -CHANCE, (n + 1) * np.log(len(x))  # the price of a unit's own weights
    for count in range(min(MOST_UNITS, len(x) // (2 * n + 4)) + 1):
        if count:
            features = features.with_best_unit(x, errors, random)
            if best is None and _score(features, x, errors) > least and count > 1:
                break
            features = features.trained(x, errors, 40) if _score(features, x, errors) < -CHANCE / 2 else features
        if (score := _score(features, x, errors) + count * each) < least:
            least, best = score, features
            if features.solve(x, errors)[1].std() < enough:
                break
    return None if best is None else linear(best.solve(x, errors)[0].T, best.term(variable(0, n)))


def corrected(member: System, problem: Problem, samples: Samples, tolerance: np.ndarray) -> System | None:
    """The member plus the pattern in its errors at the samples, with the member's equilibrium.

    It is None if the errors are noise, or are within the `tolerance`, which is a part of the size of each rate.
    """
    errors = samples.y - member.motion(samples.x)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(errors).all(1)))[:MOST_ROWS]
    x, errors, parts = samples.x[rows], errors[rows], dict[int, Term]()
    size, negligible = np.sqrt((errors**2).sum(0) / max(len(x), 1)), tolerance * sizes(samples.y)
    for i in np.flatnonzero(size > negligible).tolist() if len(x) >= 5 * member.dim else ():
        start = Features.linear(member.fixed_point, problem)
        if (part := _pattern(start, x, errors[:, [i]] / size[i], negligible[i] / size[i] / 3)) is not None:
            parts[i] = size[i] * part
    if not parts:
        return None
    f = member.motion.field(variable(0, member.dim)) + concat(parts.get(i, as_term(0)) for i in range(member.dim))
    return moving_by(f, member, {})

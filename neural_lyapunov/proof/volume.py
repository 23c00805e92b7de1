"""The volume and the extent of a region, from quasi-random points. They are estimates, and no part of the proof.

In many states a volume overflows or underflows a float, so it is kept as the logarithm of a share of the domain.
"""

import decimal
import math
from collections.abc import Callable

import numpy as np
import scipy.special
import torch

from ..clock import tick
from ..graph.evaluation import Compiled
from ..sets.domains import Ball
from ..sets.ellipsoid import Ellipsoid
from ..theorems.claim import Union

NEIGHBOURHOOD = 0.01  # the most of a region's volume in which its conditions and its rate are not proved
POINTS = 2**16
FEW_POINTS = 2**10  # for a comparison after the time has run out


def _members(whole: Union) -> Callable[[np.ndarray], np.ndarray]:
    """A test of which points are in the set, with no regard to rounding."""
    sublevels, shape = [(Compiled(V), level) for V, level in whole.sublevels], whole.ellipsoid

    def members(x: np.ndarray) -> np.ndarray:
        inside = np.zeros(len(x), bool) if shape is None else shape.norms(x) <= shape.radius
        for V, level in sublevels:
            step = max(256, 2**19 // max(node.width for node in V.program.nodes))
            for start in range(0, len(x), step):
                tick()
                inside[start : start + step] |= V.at(x[start : start + step])[:, 0] <= level
        return inside & whole.domain.contains(x)

    return members


def _sample(whole: Union, count: int) -> tuple[np.ndarray, list[Ellipsoid]]:
    """Points of the set, from the domain's base and from a ladder of ellipsoids, which reach a tiny set too."""
    base, shape, n, members = whole.domain.base, whole.near, whole.domain.dim, _members(whole)
    cube = torch.quasirandom.SobolEngine(n, scramble=True, seed=0).draw(count, dtype=torch.float64)
    points = base.from_unit_cube(cube).numpy()
    found, rungs = [points[members(points)]], list[Ellipsoid]()
    if len(found[0]) < 0.1 * count:
        unit = Ball(np.zeros(n), 1.0).from_unit_cube(cube[: count // 8]).numpy() @ shape.inverse.T
        for rung in (shape.with_radius(shape.radius * max(4 ** (1 / n), 1.15) ** k) for k in range(40)):
            if rung.log_volume >= base.log_volume or (rungs and not len(found[-1])):
                break
            rungs.append(rung)
            found.append((x := shape.center + rung.radius * unit)[members(x)])
    return np.concatenate(found), rungs


def log_share(whole: Union, count: int = POINTS) -> float:
    """The logarithm of the part of the domain that the set fills."""
    domain, shape = whole.domain, whole.whole_ellipsoid
    least = -math.inf if shape is None else shape.log_volume - domain.log_volume
    if not whole.sublevels and (shape is not None or whole.ellipsoid is None):
        return least
    points, rungs = _sample(whole, count)
    norms, base = whole.near.norms(points), domain.base.log_volume
    if shape is not None and (norms <= shape.radius).all():
        return least
    if not rungs:
        share = math.log(len(norms) / count) if len(norms) else -math.inf
    else:
        density = np.full(len(norms), math.log(count))  # of the points, as a logarithm, where the base has the volume 1
        for rung in rungs:
            within = norms <= rung.radius * (1 + 1e-9)
            density[within] = np.logaddexp(density[within], math.log(count // 8) + base - rung.log_volume)
        share = float(scipy.special.logsumexp(np.r_[-density, -math.inf]))
    return max(least, min(0.0, share + (base - domain.log_volume)))


def extent(whole: Union) -> np.ndarray:
    """The least and the greatest value of each state, (n, 2). The outermost samples go on outwards by random steps."""
    n, shape, random = whole.domain.dim, whole.near, np.random.default_rng(0)
    ways, members = np.r_[-np.eye(n), np.eye(n)], _members(whole)
    tips = ways @ shape.inverse
    tips = (
        shape.center + (1 - 1e-9) * shape.radius * tips / np.linalg.norm(tips, axis=1, keepdims=True) @ shape.inverse.T
    )
    sampled = whole.sublevels or whole.whole_ellipsoid is None
    points = np.concatenate([[shape.center], tips[members(tips)], *([_sample(whole, 2**12)[0]] if sampled else [])])
    best, offsets = points[(ways @ points.T).argmax(1)], points - points.mean(0)
    for size in np.geomspace(0.3, 1e-4, 48 if sampled else 0):
        steps = random.normal(size=(2, 2 * n, 24, 1)) * offsets[random.integers(len(points), size=(2, 2 * n, 24))]
        tried = whole.domain.base.project(torch.tensor(best[:, None] + size * steps.sum(0))).numpy()
        gains = ((tried - best[:, None]) * ways[:, None]).sum(-1) * members(tried.reshape(-1, n)).reshape(2 * n, -1)
        best = np.where(gains.max(1, keepdims=True) > 0, tried[np.arange(2 * n), gains.argmax(1)], best)
    return np.c_[best[:n].diagonal(), best[n:].diagonal()]


def exponential_text(logarithm: float, digits: int) -> str:
    """The number with this logarithm, also if no float can hold it."""
    if abs(logarithm) < 700 or logarithm == -math.inf:
        return f"{math.exp(logarithm):.{digits}g}"
    return f"{decimal.Context(digits).exp(decimal.Decimal(logarithm)):g}"

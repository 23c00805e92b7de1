"""A quick guess at the region that a V would prove, for choosing between candidates. It proves nothing."""

import numpy as np

from ..candidate import StateFunction
from ..sets.domains import Domain
from ..sets.sampling import make_generator
from ..systems.system import System
from .extremes import corners, sampled_level
from .shapes import core_shapes, likely_part

POINTS = 8192


def sampled_volume(V: StateFunction, system: System, domain: Domain) -> float:
    """The volume that `certify` would find if V failed only at the points that are sampled."""
    center, n = system.fixed_point, system.dim
    spread = domain.sample(POINTS, make_generator(0))
    # Copies of the sample, each with a quarter of the last one's volume, resolve a small region too.
    scales = 0.25 ** (np.arange(6) / n)
    x = np.vstack([center + scale * (spread.numpy()[:: 4 if scale < 1 else 1] - center) for scale in scales])
    density = sum(domain.contains(center + (x - center) / s) / s**n / 4 for s in scales[1:]) + 1
    core = next(core_shapes(V.frozen(), system, domain, None, common=False), None)
    in_core = core.norms(x) <= likely_part(core, system).radius if core else np.zeros(len(x), bool)
    values, level = sampled_level(V.frozen(), system, domain, x, ~in_core, corners(system, system.disturbances))
    return float((((values < level) | in_core) / density).sum() / POINTS * domain.volume)

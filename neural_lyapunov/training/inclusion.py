"""How large a copy of a set, scaled about the fixed point, a region holds. It is judged on samples."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..sets.sampling import make_generator

SPARE = 1.03  # a copy this large leaves room for the proof


def outline(states: Domain | Ellipsoid, count: int) -> Tensor:
    """Points of the set. Most lie on its boundary, and in its corners."""
    x = states.sample(count, make_generator(0))
    if isinstance(states, Ellipsoid):
        center = torch.tensor(states.center)
        rim = center + (x - center) * (states.radius / states.norms(x))[:, None]
    else:
        rim = states.project(torch.lerp(x.mean(0), x, 1 + 3 * torch.linspace(0, 1, count).to(x)[:, None]))
        rim = torch.where(states.contains(rim)[:, None], rim, x)
    return torch.cat([x[: count // 8], rim[count // 8 :]])


def largest_scale(points: Tensor, center: Tensor, inside: Callable[[Tensor], Tensor], most: float = 1.0) -> float:
    """The largest factor, up to `most`, at which all of the points are inside."""

    def holds(scale: float) -> bool:
        return bool(inside(center + scale * (points - center)).all())

    if holds(most):
        return most
    # A set that lies away from the fixed point may fit at one scale and not at a smaller one.
    low = next((scale for k in range(1, 40) if holds(scale := most * 0.8**k)), 0.0)
    high = low / 0.8
    for _ in range(6):
        low, high = (middle, high) if holds(middle := (low + high) / 2) else (low, middle)
    return low

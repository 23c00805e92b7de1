"""The sets that are drawn with a region: the cuts of its domain, its attractor, and starts that it should hold."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist

from ..proof.certificate import Certificate
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..sets.sampling import make_generator
from .outline import Grid, trace
from .shapes import NODES, Body, body_outline, walked
from .style import INK, PALETTE, fill
from .view import View


def draw_cuts(ax: Any, domain: Domain, view: View, window: np.ndarray) -> list[Artist]:
    """Hatch what the cuts take out of a slice. A projection has none: a point there stands for many states."""
    if not domain.cuts or view.projected:
        return []

    def is_cut(points: np.ndarray) -> np.ndarray:
        return domain.base.contains(x := view.states(points)) & ~domain.contains(x)

    if not len(path := trace(is_cut, Grid.over(window, NODES))):
        return []
    style = {"hatch": "xxx", "edgecolor": "#5d6b78", "linewidth": 0.8, "transform": view.transform(ax), "zorder": 3}
    return [fill(ax, path, "#f2f4f6", 1.0, "cut from the domain", **style)]


def draw_attractor(ax: Any, region: Certificate, view: View, opacity: float = 0.45) -> list[Artist]:
    if (attractor := region.attractor) is None:
        return []
    cloud = walked(attractor.contains, region.domain, region.system.fixed_point)
    if not len(path := body_outline(Body(attractor.contains, region.domain, cloud), view)):
        return []
    return [fill(ax, path, PALETTE[1], opacity, "attractor", edge=1.0, transform=view.transform(ax), zorder=4)]


def draw_starts(ax: Any, starts: Domain | Ellipsoid, domain: Domain, view: View) -> list[Artist]:
    cloud = starts.sample(512, make_generator(0)).numpy()
    if isinstance(starts, Ellipsoid):
        path = body_outline(Body(starts.contains, domain, cloud, ellipsoid=starts), view)
    else:
        path = body_outline(Body(starts.contains, starts, cloud), view, view.window(domain))
    style = {"linestyle": "--", "transform": view.transform(ax), "zorder": 4}
    return [fill(ax, path, INK, 0.0, "starts to include", edge=1.2, **style)] if len(path) else []

"""The picture of a grid check."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from ..meta import grid_check
from .functions import FAILS, HOLDS
from .sets import draw_cuts
from .shapes import region_outline
from .style import BLUE, INK, add_legend, axes, fill
from .view import View

_KINDS = {
    grid_check.HOLDS: (HOLDS, "proved on the cell"),
    grid_check.CORE: (BLUE, "left to the core"),
    grid_check.FAILS: (FAILS, "not proved"),
}


def plot_grid_check(
    check: grid_check.GridCheck,
    *,
    ax: Any = None,
    plane: Any = None,
    at: Mapping[Any, float] | None = None,
    limits: Any = None,
    title: str | None = None,
) -> Any:
    """Colour each cell green if V > 0 and V̇ < 0 are proved on it, blue if the core stands in, and otherwise red.

    Above two states it is a slice. The options are `plot_region`'s.
    """
    region, domain = check.region, check.region.domain
    view = View(region.system, plane, at, limits=limits)
    view.require_meeting(domain)
    low, high = view.corners(domain.lower[view.shown], domain.upper[view.shown])
    edges = np.linspace(low, high, len(check.cells) + 1).T
    kinds = check.at(view.states(np.stack(np.meshgrid(*(edges[:, 1:] + edges[:, :-1]) / 2), -1)))
    ax, window = axes(ax), view.window(domain)
    colors = ListedColormap([_KINDS.get(kind, ("none",))[0] for kind in range(4)])
    ax.pcolormesh(*edges, kinds, cmap=colors, vmin=0, vmax=3, transform=view.transform(ax), rasterized=True)
    entries: list[Any] = [Patch(color=color, label=text) for kind, (color, text) in _KINDS.items() if kind in kinds]
    entries += draw_cuts(ax, domain, view, window)
    outline = region_outline(region, view)
    entries.append(fill(ax, outline, INK, 0.0, "proved region", edge=1.3, transform=view.transform(ax), zorder=4))
    view.label(ax, window, title)
    add_legend(ax, entries)
    return ax

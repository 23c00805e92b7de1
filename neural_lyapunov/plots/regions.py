"""Pictures of proved regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from sympy.logic.boolalg import Boolean

from ..errors import LyapunovError
from ..proof.certificate import Certificate
from ..sets.cuts import as_set
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from .flow import draw_basin, draw_flow
from .sets import draw_attractor, draw_cuts, draw_starts
from .shapes import region_outline, require_region
from .style import BLUE, DASHES, PALETTE, add_legend, axes, fill
from .view import View

SMALL = 0.2  # an axis is magnified if the regions take up less than this part of the domain along it


def plot_region(
    certificate: Certificate,
    *,
    ax: Any = None,
    plane: Any = None,
    at: Mapping[Any, float] | None = None,
    project: bool = False,
    limits: Any = None,
    flow: bool | None = None,
    basin: bool | None = None,
    include: Domain | Ellipsoid | Boolean | None = None,
    title: str | None = None,
) -> Any:
    """Draw a proved region over the phase portrait and the simulated basin of attraction.

    The domain's cuts are hatched, and an attractor is shaded.

    Args:
        ax: the axes to draw in. The default is those of a new pyplot figure.
        plane: the two states to show, by name, symbol or index. The default is the first two.
        at: values for the other states, which choose a slice. The default is those of the fixed point.
        project: show the points of the plane over which some state of the region lies, and not a slice.
        limits: (low, high) for each state shown. The default is the domain, magnified if the region is small.
        flow: whether to draw the phase portrait. By default it is drawn for one or two states; in a slice, its lines
            follow f's components in the plane and are not trajectories.
        basin: whether to simulate the basin. By default it is, except for a projection.
        include: a set of starts to outline, as `find_roa` takes it.
        title: in the place of the system's name.
    """
    region = require_region(certificate, "certificate")
    view = View(region.system, plane, at, project, limits)
    view.require_meeting(region.domain)
    if view.projected and (flow or basin):
        raise LyapunovError("flow and basin need a slice: a point of a projection stands for many states.")
    starts = None if include is None else as_set("include", include, region.domain, region.system.state_names)
    ax, outline = axes(ax), region_outline(region, view)
    window = _window(view, [region.domain], [outline])
    style = {"facecolor": "#c3e0f3", "transform": view.transform(ax), "zorder": 1}
    entries: list[Artist] = [fill(ax, outline, BLUE, 1.0, _label("proved region", outline), edge=1.3, **style)]
    entries += draw_attractor(ax, region, view)
    entries += [] if starts is None else draw_starts(ax, starts, region.domain, view)
    if not view.projected if basin is None else basin:
        entries += draw_basin(ax, region, view, window)
    if not view.hidden if flow is None else flow:
        draw_flow(ax, view, window)
    elif view.is_line:
        ax.set_yticks([])
    entries += [*draw_cuts(ax, region.domain, view, window), *view.outline_domain(ax, region.domain, window)]
    view.mark_fixed_point(ax)
    view.label(ax, window, title)
    add_legend(ax, entries)
    return ax


def plot_regions(
    certificates: Mapping[str, Certificate] | Sequence[Certificate],
    *,
    ax: Any = None,
    plane: Any = None,
    at: Mapping[Any, float] | None = None,
    project: bool = False,
    limits: Any = None,
    flow: bool = False,
    title: str | None = None,
) -> Any:
    """Compare regions with the same states, given as a list or as a dict by label. The legend has their volumes.

    The first supplies the fixed point, the domain and the phase portrait. The options are `plot_region`'s.
    """
    if isinstance(certificates, list | tuple):
        certificates = {f"region {i + 1}": region for i, region in enumerate(certificates)}
    if not isinstance(certificates, Mapping) or not certificates:
        raise LyapunovError("certificates must be a list of Certificates, or a dict of them by label, and not empty.")
    system = None
    for label, region in certificates.items():
        system = require_region(region, f"certificates[{label!r}]", system).system
    first, *_ = regions = list(certificates.values())
    view = View(first.system, plane, at, project, limits)
    view.require_meeting(first.domain)
    if view.projected and flow:
        raise LyapunovError("flow needs a slice: a point of a projection stands for many states.")
    ax, outlines = axes(ax), [region_outline(region, view) for region in regions]
    window, entries = _window(view, [region.domain for region in regions], outlines), []
    for i, (label, region, outline) in enumerate(zip(certificates, regions, outlines, strict=True)):
        # With one state each region has a bar of its own, the first on top.
        bar = Affine2D().scale(1, 0.7).translate(0, len(regions) - i - 0.85).scale(1, 1 / len(regions))
        style = {"transform": bar + view.transform(ax) if view.is_line else ax.transData, "zorder": 2}
        text, dashes = _label(f"{label}, volume {region.volume():.3g}", outline), DASHES[i % len(DASHES)]
        entries.append(fill(ax, outline, PALETTE[i % len(PALETTE)], 0.08, text, edge=1.3, linestyle=dashes, **style))
    if flow:
        draw_flow(ax, view, window)
    elif view.is_line:
        ax.set_yticks([])
    if not view.is_line:
        view.mark_fixed_point(ax)
    view.label(ax, window, title)
    add_legend(
        ax, [*entries, *draw_cuts(ax, first.domain, view, window), *view.outline_domain(ax, first.domain, window)]
    )
    return ax


def _label(text: str, outline: Path) -> str:
    return text if len(outline) else f"{text} (none in view)"


def _window(view: View, domains: Sequence[Domain], outlines: Sequence[Path]) -> np.ndarray:
    corners = np.concatenate([view.window(domain) for domain in domains])
    whole, drawn = np.array([corners.min(0), corners.max(0)]), np.concatenate([path.vertices for path in outlines])
    if view.limits is not None or not len(drawn):
        return whole
    size = np.ptp(drawn, axis=0)
    near = np.array([drawn.min(0) - size / 2, drawn.max(0) + size / 2]).clip(*whole)
    return np.where((size > 0) & (size < SMALL * np.ptp(whole, axis=0)), near, whole)

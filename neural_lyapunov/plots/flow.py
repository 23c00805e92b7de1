"""What the dynamics do in a view: the phase portrait, and the basin of attraction by simulation."""

from typing import Any

import numpy as np
import torch
from matplotlib.artist import Artist

from ..proof.certificate import Certificate
from ..systems.simulation import simulate
from ..systems.stability import decay_rate
from .outline import Grid, trace
from .style import FAINT, INK, fill
from .view import View

LOST, RETURNS, STAYS = range(3)
TIME_CONSTANTS = 30  # of the slowest mode, after which a start that has not arrived counts as lost
FAR = 10  # half-widths of the domain from its centre, beyond which it does too


def draw_flow(ax: Any, view: View, window: np.ndarray) -> None:
    """Streamlines of f's components in the plane, or the graph of f if there is one state."""
    if view.is_line:
        x = np.linspace(window[0, 0], window[1, 0], 400)
        ax.axhline(0, color=FAINT, linewidth=0.8)
        ax.plot(x, view.system(x[:, None])[:, 0], color=INK, zorder=4)
        return
    nodes = Grid.over(window, 100).nodes
    rates = np.ma.masked_invalid(view.system(view.states(nodes))[..., view.shown])
    style = {"color": FAINT, "linewidth": 0.55, "arrowsize": 0.7, "density": 0.9, "zorder": 1.5}
    ax.streamplot(nodes[0, :, 0], nodes[:, 0, 1], rates[..., 0], rates[..., 1], **style)


def fates(region: Certificate, starts: np.ndarray) -> np.ndarray:
    """For each start: whether it reaches the region, and whether it does so without leaving the domain."""
    domain, flat = region.domain, starts.reshape(-1, starts.shape[-1])
    arrived, left = region.contains(flat), ~domain.contains(flat)
    pending = np.flatnonzero(~arrived)

    def watch(index: torch.Tensor, t: Any, before: Any, after: torch.Tensor, dt: Any) -> torch.Tensor:
        x, which = after.numpy(), pending[index.numpy()]
        left[which] |= ~domain.contains(x)
        arrived[which] = region.contains(x)
        return torch.from_numpy(arrived[which] | (np.abs(x - domain.center) > FAR * domain.half_width).any(1))

    if len(pending):
        duration, atol = TIME_CONSTANTS / decay_rate(region.system), 1e-7 * domain.half_width
        simulate(region.system, flat[pending], duration, rtol=1e-6, atol=atol, max_steps=400, watch=watch)
    return np.where(arrived, np.where(left, RETURNS, STAYS), LOST).reshape(starts.shape[:-1])


def draw_basin(ax: Any, region: Certificate, view: View, window: np.ndarray) -> list[Artist]:
    """Shade the starts that converge, and more darkly those that also stay in the domain: no proof can have more."""
    grid, note = Grid.over(window, 56), "simulated at mid-range" if region.system.ranges else "simulated"
    found = fates(region, view.states(grid.nodes))

    def shade(least: int, color: str, label: str) -> Artist:
        path = trace(lambda points: fates(region, view.states(points)) >= least, grid, found >= least)
        return fill(ax, path, color, 1.0, f"{label} ({note})", transform=view.transform(ax), zorder=0.5)

    if not (found == RETURNS).any():
        return [shade(STAYS, "#fbdfa6", "basin")]
    return [shade(RETURNS, "#fef4df", "basin"), shade(STAYS, "#fbdfa6", "basin within the domain")][::-1]

"""What the dynamics do in a view: the phase portrait, and the basin of attraction by simulation."""

from typing import Any

import numpy as np
import torch
from matplotlib.artist import Artist

from ..proof.certificate import Certificate
from ..systems.simulation import simulate, steps_inside
from .outline import Grid, trace
from .paths import allowed_steps, patience
from .style import FAINT, INK, fill, literal
from .view import View

LOST, RETURNS, STAYS = range(3)
FAR = 10  # half-widths of the domain from its centre, beyond which a start counts as lost
ORBITS, ORBIT_STEPS, PARTS = 11, 12, 12  # the starts along each axis, the most steps of each, and the parts of a step


def draw_flow(ax: Any, view: View, window: np.ndarray) -> None:
    """Streamlines of f's components in the plane, or short orbits of a discrete system; with one state, a graph."""
    if view.is_line:
        _draw_graph(ax, view, np.linspace(window[0, 0], window[1, 0], 400))
    elif view.system.discrete:
        _draw_orbits(ax, view, window)
    else:
        nodes = Grid.over(window, 100).nodes
        rates = np.ma.masked_invalid(view.system(view.states(nodes))[..., view.shown])
        style = {"color": FAINT, "linewidth": 0.55, "arrowsize": 0.7, "density": 0.9, "zorder": 1.5}
        ax.streamplot(nodes[0, :, 0], nodes[:, 0, 1], rates[..., 0], rates[..., 1], **style)


def _draw_graph(ax: Any, view: View, x: np.ndarray) -> None:
    """f and the zero line, or the next state and the diagonal."""
    system, (name,) = view.system, view.system.state_names
    if system.discrete:
        ax.plot(x, x, color=FAINT, linewidth=0.8)
        values = simulate(system, x[:, None], system.period, times=[system.period], max_steps=200).states[:, 0]
    else:
        ax.axhline(0, color=FAINT, linewidth=0.8)
        values = system(x[:, None])
    ax.plot(x, values[:, 0], color=INK, zorder=4)
    literal(ax.set_ylabel(f"{name}⁺" if system.discrete else f"d{name}/dt"))


def _draw_orbits(ax: Any, view: View, window: np.ndarray) -> None:
    """Each has a dot at every step, and is cut off by an arrow at the length that keeps it clear of the next."""
    system, cell = view.system, np.ptp(window, axis=0) / ORBITS
    starts = view.states(Grid.over(window + [[0.5], [-0.5]] * cell, ORBITS).nodes.reshape(-1, 2))
    steps = np.arange(ORBIT_STEPS * PARTS + 1) / PARTS
    times, accuracy = steps * system.period, {"rtol": 1e-5, "atol": 1e-6 * cell.min(), "max_steps": 400}
    paths = simulate(system, starts, times[-1], times=times, **accuracy).states[..., view.shown]
    if system.dt:  # a map has no path between its steps, so a straight line joins them
        paths[:, :-PARTS] += (steps % 1)[:-PARTS, None] * np.nan_to_num(paths[:, PARTS:] - paths[:, :-PARTS])
    lengths = np.linalg.norm(np.diff(paths, axis=1) / cell, axis=-1).cumsum(1)
    last = (lengths[:, :-PARTS] <= 1.2).sum(1).clip(1)
    paths[np.arange(len(steps)) > last[:, None]] = np.nan
    style = {"color": FAINT, "zorder": 1.5}
    ax.plot(*paths.reshape(-1, 2).T, linewidth=0.55, marker=".", markersize=3, markevery=_dots(paths), **style)
    tips, before = (paths[np.arange(len(paths)), last - back] for back in (0, 1))
    moving = (sizes := np.linalg.norm((tips - before) / cell, axis=1)) > 0
    heads = 0.15 * (tips - before)[moving] / sizes[moving, None]
    shape = {"width": 0.0015, "headwidth": 7, "headlength": 8, "headaxislength": 7, "minshaft": 0.5}
    ax.quiver(*tips[moving].T, *heads.T, angles="xy", scale_units="xy", scale=1, pivot="mid", **shape, **style)


def _dots(paths: np.ndarray) -> list[int]:
    return np.arange(paths[..., 0].size).reshape(paths.shape[:2])[:, ::PARTS].ravel().tolist()


def fates(region: Certificate, starts: np.ndarray) -> np.ndarray:
    """For each start: whether it reaches the region, and whether it does so without leaving the domain.

    Under a held input only the samples count as arrivals, since only from those is anything proved.
    """
    system, domain, flat = region.system, region.domain, starts.reshape(-1, starts.shape[-1])
    arrived, left = region.contains(flat), ~domain.contains(flat)
    pending = np.flatnonzero(~arrived)

    def watch(index: torch.Tensor, t: torch.Tensor, before: torch.Tensor, after: torch.Tensor, _: Any) -> torch.Tensor:
        x, which, steps = after.numpy(), pending[index.numpy()], t.numpy() / system.period
        left[which] |= ~steps_inside(system, domain, before, after).numpy()
        due = np.abs(steps - steps.round()) < 1e-9 if system.hold else slice(None)
        arrived[which[due]] = region.contains(x[due])
        return torch.from_numpy(arrived[which] | (np.abs(x - domain.center) > FAR * domain.half_width).any(1))

    if len(pending):
        duration, longest = patience(system, domain), system.period / 3 if system.hold else np.inf
        most, atol = allowed_steps(system, duration, 400), 1e-7 * domain.half_width
        simulate(system, flat[pending], duration, rtol=1e-6, atol=atol, max_step=longest, max_steps=most, watch=watch)
    return np.where(arrived, np.where(left, RETURNS, STAYS), LOST).reshape(starts.shape[:-1])


def draw_basin(ax: Any, region: Certificate, view: View, window: np.ndarray) -> list[Artist]:
    """Shade the starts that converge, and more darkly those that also stay in the domain: no proof can have more."""
    grid, system = Grid.over(window, 56), region.system
    note = "simulated at mid-range" if system.ranges else "simulated"
    if system.disturbances and system.ranges == system.disturbances:
        note = f"simulated, {', '.join(map(str, system.disturbances))} at mid-range"
    found = fates(region, view.states(grid.nodes))

    def shade(least: int, color: str, label: str) -> Artist:
        path = trace(lambda points: fates(region, view.states(points)) >= least, grid, found >= least)
        return fill(ax, path, color, 1.0, f"{label} ({note})", transform=view.transform(ax), zorder=0.5)

    if not (found == RETURNS).any():
        return [shade(STAYS, "#fbdfa6", "basin")]
    return [shade(RETURNS, "#fef4df", "basin"), shade(STAYS, "#fbdfa6", "basin within the domain")][::-1]

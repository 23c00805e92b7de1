"""Pictures against time: trajectories, and the loss during training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.ndimage import median_filter

from ..errors import LyapunovError, require_count, require_number
from ..graph.arrays import as_points
from ..proof.certificate import Certificate
from ..systems.runs import ON_TIME
from ..systems.system import System
from .paths import paths_at, settling_time, switched_paths
from .shapes import require_region, scatter
from .style import DASHES, FAINT, PALETTE, add_legend, axes, literal, set_title
from .view import chosen_states

INSTANTS = 500  # the most that a trajectory is drawn at
RUNAWAY = 20  # times the size of the starts, beyond which a trajectory does not set the scale of the picture


def plot_trajectories(
    source: Certificate | System,
    starts: Any = None,
    *,
    ax: Any = None,
    count: int = 10,
    seed: int = 0,
    duration: float | None = None,
    states: Any = None,
    title: str | None = None,
) -> Any:
    """Draw simulated trajectories against time, in one colour for each state.

    A map's steps are points. Disturbances jump at random between the ends of their bounds, anew for each start.

    Args:
        source: a system, or a Certificate for its system.
        starts: of shape (n,) or (N, n). For a Certificate the default is `count` random states inside its region.
        seed: of those states, and of the disturbances.
        duration: the default is the time that the trajectories take to settle.
        states: those to show, by name, symbol or index. The default is all.
    """
    if not isinstance(source, Certificate | System):
        raise LyapunovError(f"source must be a Certificate or a System, not {type(source).__name__}.")
    system, domain = (source.system, source.domain) if isinstance(source, Certificate) else (source, None)
    shown = list(range(system.dim)) if states is None else chosen_states(states, system, "states")
    captions, seed = [], require_count("seed", seed, 0)
    if starts is None:
        if not isinstance(source, Certificate):
            raise LyapunovError("starts must be given for a System. Only a Certificate has a region to draw them from.")
        starts = scatter(require_region(source, "source"), require_count("count", count), seed)
        captions.append("from random starts in the proved region")
    starts = np.array(as_points(starts, system.dim, "starts").tolist(), float).reshape(-1, system.dim)
    if not len(starts):
        raise LyapunovError("starts must hold at least one state.")
    if duration is None:
        duration = settling_time(system, domain, starts) * (2 if system.disturbances else 1)
    times = _instants(system, duration := require_number("duration", duration, above=0))
    if system.disturbances:
        captions.append(f"{', '.join(map(str, system.disturbances))} switching at random within bounds")
    paths = switched_paths(system, starts, times, seed) if system.disturbances else paths_at(system, starts, times)
    stroke = {"linewidth": 0, "marker": "o", "markersize": 2.5} if system.dt else {"linewidth": 1.1}

    ax, entries = axes(ax), []
    for k, i in enumerate(shown):
        style = {"color": PALETTE[k % len(PALETTE)], "linestyle": DASHES[k // len(PALETTE) % len(DASHES)]}
        ax.axhline(system.fixed_point[i], color=FAINT, linewidth=0.6, zorder=1)
        entries += ax.plot(times, paths[..., i].T, alpha=0.85, label=system.state_names[i], **style | stroke)[:1]
    if (lost := _runaway(system, starts, paths)).any():
        kept = np.concatenate([starts, *paths[~lost], system.fixed_point[None]])[:, shown]
        if size := np.nanmax(kept) - np.nanmin(kept):
            ax.set_ylim(np.nanmin(kept) - size / 2, np.nanmax(kept) + size / 2)
    ax.set(xlabel="step" if system.dt is True else "time", xlim=(0, duration))
    literal(ax.set_ylabel(", ".join(system.state_names[i] for i in shown) if len(shown) <= 4 else "states"))
    set_title(ax, system.name if title is None else title, *captions)
    if len(entries) > 1:
        add_legend(ax, entries, columns=6)
    return ax


def _instants(system: System, duration: float) -> np.ndarray:
    if not system.dt:
        return np.linspace(0, duration, INSTANTS)
    steps = np.floor(duration / system.period + ON_TIME)
    return np.unique(np.linspace(0, steps, INSTANTS).round()) * system.period


def _runaway(system: System, starts: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Which trajectories end early, or far from where any began."""
    return ~(np.abs(paths[:, -1] - system.fixed_point).max(1) <= RUNAWAY * np.abs(starts - system.fixed_point).max())


def plot_history(history: Any, *, ax: Any = None, title: str | None = None) -> Any:
    """Draw the loss against the step, on a logarithmic scale if no loss is negative.

    `history` is the result of a training, its array of losses, or a dict of either by label. A long curve is drawn
    faintly, under its running median.
    """
    curves = {
        str(label): _losses(h) for label, h in (history if isinstance(history, Mapping) else {"": history}).items()
    }
    if not curves:
        raise LyapunovError("history is an empty dict.")
    ax, entries = axes(ax), []
    for i, (label, losses) in enumerate(curves.items()):
        steps, color = np.flatnonzero(np.isfinite(losses)) + 1, PALETTE[i % len(PALETTE)]
        losses = losses[steps - 1]
        if len(losses) >= 200:
            ax.plot(steps, losses, color=color, linewidth=0.6, alpha=0.3)
            losses = median_filter(losses, min(len(losses) // 100, 50) * 2 + 1, mode="nearest")
        entries += ax.plot(steps, losses, color=color, label=label, marker="o" if len(losses) == 1 else "")
    everything = np.concatenate(list(curves.values()))
    if (everything > 0).any() and not (everything < 0).any():
        ax.set_yscale("log")
    ax.set(xlabel="step", ylabel="loss")
    ax.grid(color=FAINT, alpha=0.25, linewidth=0.6)
    set_title(ax, title or "")
    if isinstance(history, Mapping):
        add_legend(ax, entries, columns=3)
    return ax


def _losses(history: Any) -> np.ndarray:
    try:
        losses = np.asarray(getattr(history, "history", history), float)
    except (TypeError, ValueError, RuntimeError):
        losses = np.zeros(0)
    if losses.ndim != 1 or not np.isfinite(losses).any():
        raise LyapunovError("history must be the result of a training, or a list of losses with a finite one in it.")
    return losses

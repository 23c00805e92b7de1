"""The plane of the state space that a picture shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.patches import Circle, Rectangle

from ..errors import LyapunovError, require_number
from ..graph.arrays import as_vector
from ..names import positions
from ..sets.domains import Ball, Domain
from ..systems.system import System
from .outline import Grid
from .style import FAINT, INK, literal, set_title


def chosen_states(states: Any, system: System, argument: str) -> list[int]:
    """The positions of states that are given by name, by symbol or by index."""
    names = system.state_names
    keys = list(states) if isinstance(states, list | tuple | range | np.ndarray) else [states]
    if not keys:
        raise LyapunovError(f"{argument} must name some of the states {', '.join(names)}.")
    keys = [names[key] if isinstance(key, int | np.integer) and 0 <= key < len(names) else key for key in keys]
    return positions(keys, names, argument)


class View:
    """Two states that are shown, and values for the others unless they are projected away.

    Points of the view have the shape (..., 2). With one state their second coordinate is the height in the axes, from
    0 to 1, and means nothing: a set is then drawn as upright bands.
    """

    def __init__(
        self, system: System, plane: Any = None, at: Any = None, project: bool = False, limits: Any = None
    ) -> None:
        self.system, count = system, min(2, system.dim)
        self.shown = list(range(count)) if plane is None else chosen_states(plane, system, "plane")
        if len(self.shown) != count:
            raise LyapunovError(
                f"plane must name {count} of the states {', '.join(system.state_names)}, not {plane!r}."
            )
        self.hidden = [i for i in range(system.dim) if i not in self.shown]
        self.projected = bool(project and self.hidden)
        self.held = self._held({} if at is None else at)
        self.origin = np.array([self.held.get(i, value) for i, value in enumerate(system.fixed_point)])
        self.limits = None if limits is None else self._limits(limits)

    def _held(self, at: Any) -> dict[int, float]:
        names = self.system.state_names
        if not isinstance(at, Mapping):
            raise LyapunovError(f"at must be a dict from the states that are not shown to their values, not {at!r}.")
        if at and self.projected:
            raise LyapunovError("at chooses a slice, so it cannot go with project=True.")
        held = dict(zip(positions(list(at), names, "at"), at.values(), strict=True))
        for i in held.keys() & self.shown:
            raise LyapunovError(f"at holds {names[i]}, which is an axis of the picture. Choose another plane.")
        return {i: require_number(f"at[{names[i]!r}]", value) for i, value in held.items()}

    def _limits(self, limits: Any) -> np.ndarray:
        try:
            pairs = np.array(limits, float).reshape(len(self.shown), 2)
        except (TypeError, ValueError):
            raise LyapunovError(f"limits must be (low, high) for each state shown, not {limits!r}.") from None
        if not (np.diff(as_vector(pairs.ravel(), "limits"))[::2] > 0).all():
            raise LyapunovError(f"limits must each be (low, high) with low below high, not {limits!r}.")
        return self.corners(*pairs.T)

    @property
    def is_line(self) -> bool:
        return len(self.shown) == 1

    def corners(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """A window: its lower and upper corner as rows, from the bounds of the states shown."""
        return np.array([[*lower, 0.0][:2], [*upper, 1.0][:2]])

    def window(self, domain: Domain) -> np.ndarray:
        """The limits that were asked for, or else the domain's."""
        whole = self.corners(domain.lower[self.shown], domain.upper[self.shown])
        return whole if self.limits is None else self.limits

    def states(self, points: np.ndarray) -> np.ndarray:
        """The states of the slice at points of the view."""
        x = np.broadcast_to(self.origin, (*points.shape[:-1], self.system.dim)).copy()
        x[..., self.shown] = points[..., : len(self.shown)]
        return x

    def mesh(self, domain: Domain, size: int) -> np.ndarray:
        """Points of shape (size, size, 2) over the window. For a whole ball they are polar, and end at its rim."""
        if not isinstance(domain := domain.base, Ball) or self.limits is not None:
            return Grid.over(self.window(domain), size).nodes
        radii, angles = np.linspace(0, 1 - 1e-7, size) * self._radius(domain), np.linspace(0, 2 * np.pi, size)
        return domain.center[self.shown] + radii[:, None, None] * np.c_[np.cos(angles), np.sin(angles)]

    def _radius(self, ball: Ball) -> float:
        depth = 0 if self.projected else ((self.origin - ball.center)[self.hidden] ** 2).sum()
        return float(np.sqrt(max(ball.radius**2 - depth, 0)))

    def require_meeting(self, domain: Domain) -> None:
        if self.held and not domain.base.contains(self.states(domain.center[self.shown])):
            raise LyapunovError(f"at puts the {self.caption} outside the domain, {domain!r}.")

    @property
    def caption(self) -> str:
        """Which kind of picture this is, if there are more states than it shows."""
        names = self.system.state_names
        if self.projected:
            return f"projection onto ({', '.join(names[i] for i in self.shown)})"
        if not self.held:
            return "slice through the fixed point" if self.hidden else ""
        rest = ", the rest as at the fixed point" if len(self.held) < len(self.hidden) else ""
        return "slice at " + ", ".join(f"{names[i]} = {value:g}" for i, value in self.held.items()) + rest

    def transform(self, ax: Any) -> Any:
        return ax.get_xaxis_transform() if self.is_line else ax.transData

    def label(self, ax: Any, window: np.ndarray, title: str | None, note: str = "") -> None:
        """Name the axes after the states, and set their limits."""
        for i, axis, limits in zip(self.shown, "xy", window.T, strict=False):
            literal(getattr(ax, f"set_{axis}label")(self.system.state_names[i]))
            ax.set(**{f"{axis}lim": limits})
        set_title(ax, self.system.name if title is None else title, self.caption, note)

    def mark_fixed_point(self, ax: Any) -> None:
        """With one state it lies on the zero line, or in a discrete system on the diagonal."""
        point = self.system.fixed_point
        if (self.origin == point).all():
            ax.plot(
                *[*point[self.shown], point[0] * self.system.discrete][:2],
                "o",
                color=INK,
                markersize=5,
                markeredgecolor="white",
                zorder=5,
            )

    def outline_domain(self, ax: Any, domain: Domain, window: np.ndarray) -> Sequence[Artist]:
        """Draw the edge of the domain, unless the frame of the picture is that edge or lies within it."""
        style: dict[str, Any] = {"fill": False, "edgecolor": FAINT, "linestyle": "--", "label": "domain", "zorder": 3}
        low, high = self.corners(domain.lower[self.shown], domain.upper[self.shown])
        if isinstance(domain := domain.base, Ball) and not self.is_line:
            center, radius = domain.center[self.shown], self._radius(domain)
            visible = np.linalg.norm(np.abs(window - center).max(0)) > radius
            return [ax.add_artist(Circle(tuple(center), radius, **style))] if visible else []
        if (window[0] < low).any() or (window[1] > high).any():
            width, height = high - low
            return [ax.add_artist(Rectangle(low, width, height, transform=self.transform(ax), **style))]
        return []

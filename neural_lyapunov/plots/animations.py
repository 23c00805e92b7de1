"""Animations of the pendulums and the quadrotors.

Each function takes arrays with an entry for each frame, or a `Simulation` of one start, which it resamples at `N` even
times. The `..._symbol` keywords name the states to draw, for a system whose states are not in the model's order.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from scipy.spatial.transform import Rotation

from ..conditions.declaration import either
from ..errors import LyapunovError, require_count
from ..graph.arrays import as_vector
from ..names import positions
from ..output import replacing
from ..systems.library import DoublePendulum, Quadrotor3D, QuadrotorPlanar
from ..systems.library.quadrotor_3d import rotor_thrusts
from ..systems.runs import ON_TIME
from ..systems.simulation import Simulation
from ..systems.system import System
from .style import literal

BODY, TRAIL, THRUST = "#22303c", "orange", "red"


class Animation(FuncAnimation):
    """A matplotlib animation at 20 frames a second. `save("name.gif")` writes it, and a notebook plays it."""

    def __init__(self, ax: Any, title: str, times: np.ndarray, path: np.ndarray, pose: Callable[[int], None]) -> None:
        """`pose(i)` moves the body to frame i. `path` has a row for each frame, and is drawn as the trail."""
        self.figure, self.times = ax.figure, times
        literal(ax.set_title(title))
        flat = path.shape[1] == 2
        (trail,) = ax.plot(*path[:1].T, color=TRAIL, linewidth=1.2, zorder=1, label="trail")
        clock = (ax.text if flat else ax.text2D)(0.03, 0.97, "", transform=ax.transAxes, va="top")

        def draw(i: int) -> tuple[()]:
            pose(i)
            (trail.set_data if flat else trail.set_data_3d)(*path[: i + 1].T)
            clock.set_text(f"t = {times[i]:.4g}")
            return ()

        self._draw = draw
        super().__init__(self.figure, draw, frames=len(times), interval=50, cache_frame_data=False)

    def frame(self, index: int) -> Figure:
        """The figure, showing one frame. A negative index counts from the end."""
        count = len(self.times)
        if require_count("index", index, -count) >= count:
            raise LyapunovError(f"index must be below the number of frames, {count}, not {index}.")
        self._draw(index % count)
        self._draw_was_started = True  # matplotlib warns of an animation that was never used
        return self.figure

    def save(self, filename: str | os.PathLike[str], *arguments: Any, **options: Any) -> None:
        """Write the animation atomically. The arguments are those of matplotlib's `Animation.save`."""
        with replacing(filename) as draft:
            super().save(draft, *arguments, **options)

    def _repr_html_(self) -> str:
        return self.to_jshtml()


def plot_pendulum(*data: Any, title: str = "", N: int = 500, angle_symbol: Any = None, ax: Any = None) -> Animation:
    """Animate a rod of length 1: `plot_pendulum(θ, t)` or `plot_pendulum(simulation)`.

    `ax` is the axes to draw in. By default they are in a new figure that pyplot does not manage.
    """
    motion = _Motion(data, {"θ": angle_symbol}, N, has_parameters=False)
    return _links(ax, title, motion.t, motion.pose, np.ones(1), 1.5)


def plot_double_pendulum(
    *data: Any, title: str = "", N: int = 500, angle1_symbol: Any = None, angle2_symbol: Any = None, ax: Any = None
) -> Animation:
    """Animate two links: `plot_double_pendulum(θ1, θ2, p, t)` or `plot_double_pendulum(simulation[, p])`.

    `p` is the parameters as `DoublePendulum` takes them, by default the simulation's. The rest is as `plot_pendulum`.
    """
    motion = _Motion(data, {"θ1": angle1_symbol, "θ2": angle2_symbol}, N)
    lengths = motion.model(DoublePendulum).nominal[2:4]
    return _links(ax, title, motion.t, motion.pose.cumsum(1), lengths, 1.05 * lengths.sum())


def plot_quadrotor_planar(
    *data: Any,
    title: str = "",
    N: int = 500,
    x_symbol: Any = None,
    y_symbol: Any = None,
    theta_symbol: Any = None,
    θ_symbol: Any = None,
    ax: Any = None,
) -> Animation:
    """Animate a bar and its thrusts: `plot_quadrotor_planar(x, y, θ, [u1, u2,] p, t)` or `(simulation[, p])`.

    `p` is the parameters as `QuadrotorPlanar` takes them, by default the simulation's. A simulation's thrusts are read
    from its accelerations; arrays without thrusts get those of hover. The rest is as `plot_pendulum`.
    """
    symbols = {"x": x_symbol, "y": y_symbol, "θ": either("theta_symbol", theta_symbol, θ_symbol, None)}
    motion = _Motion(data, symbols, N, inputs=("u1", "u2"))
    model = motion.model(QuadrotorPlanar)
    m, _, g, r = model.nominal
    hover = m * g / 2
    thrusts = motion.rotor_inputs(model, hover) if motion.inputs is None else motion.inputs
    lengths = 0.75 * r * np.maximum(thrusts, 0) / (hover or 1)
    center, along = motion.pose[:, :2], np.c_[np.cos(motion.pose[:, 2]), np.sin(motion.pose[:, 2])]
    up = np.c_[-along[:, 1], along[:, 0]]
    corners = r * np.array([[1, 0.1], [-1, 0.1], [-1, -0.1], [1, -0.1]])
    rotors = center[:, None] + r * np.array([[0.75], [-0.75]]) * along[:, None]
    arrows = _arrows(rotors, lengths[..., None] * up[:, None], along[:, None])

    ax = _axes(ax, *_cube(center, 1.6 * r))
    bar = ax.add_patch(Polygon(corners, color=BODY, zorder=2, label="body"))
    lines = [ax.plot([], [], color=THRUST, zorder=3, label="thrust")[0] for _ in range(2)]

    def pose(i: int) -> None:
        bar.set_xy(center[i] + corners @ np.array([along[i], up[i]]))
        for line, arrow in zip(lines, arrows[i], strict=True):
            line.set_data(*arrow.T)

    return Animation(ax, title, motion.t, center, pose)


def plot_quadrotor_3d(
    *data: Any,
    title: str = "",
    N: int = 500,
    speed_control: bool = False,
    x_symbol: Any = None,
    y_symbol: Any = None,
    z_symbol: Any = None,
    phi_symbol: Any = None,
    theta_symbol: Any = None,
    psi_symbol: Any = None,
    φ_symbol: Any = None,
    θ_symbol: Any = None,
    ψ_symbol: Any = None,
    ax: Any = None,
) -> Animation:
    """Animate a cross: `plot_quadrotor_3d(x, y, z, φ, θ, ψ, [T, τφ, τθ, τψ,] p, t)` or `(simulation[, p])`.

    `p` is the 8 or 11 parameters of `Quadrotor3D`. With `speed_control`, the four arrays of inputs are the rotors'
    squared speeds. `ax` must be three-dimensional. The rest is as `plot_quadrotor_planar`.
    """
    symbols = {
        "x": x_symbol,
        "y": y_symbol,
        "z": z_symbol,
        "φ": either("phi_symbol", phi_symbol, φ_symbol, None),
        "θ": either("theta_symbol", theta_symbol, θ_symbol, None),
        "ψ": either("psi_symbol", psi_symbol, ψ_symbol, None),
    }
    motion = _Motion(data, symbols, N, inputs=("T", "τφ", "τθ", "τψ"))
    model = motion.model(_speed_controlled)
    m, g, *_, k_F, k_M, L = model.nominal
    if motion.inputs is None:
        thrusts = k_F * motion.rotor_inputs(model, m * g / 4 / k_F)
    elif speed_control:
        thrusts = k_F * motion.inputs
    else:
        thrusts = np.transpose(rotor_thrusts(*(motion.inputs / [1, L, L, k_M / k_F]).T))
    lengths = np.maximum(thrusts, 0) * L / (3 * m * g or 1)
    center, attitude = motion.pose[:, :3], Rotation.from_euler("ZXY", motion.pose[:, [5, 3, 4]]).as_matrix()
    arms = np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]) @ attitude.transpose(0, 2, 1)
    rotors = center[:, None] + L * arms
    arrows = _arrows(rotors, lengths[..., None] * attitude[:, None, :, 2], arms)

    ax = _axes(ax, *_cube(center, 1.2 * L))
    cross = [ax.plot([], [], [], color=BODY, linewidth=3, label="body")[0] for _ in range(2)]
    lines = [ax.plot([], [], [], color=THRUST, label="thrust")[0] for _ in range(4)]

    def pose(i: int) -> None:
        for line, points in zip(cross + lines, [rotors[i, ::2], rotors[i, 1::2], *arrows[i]], strict=True):
            line.set_data_3d(*points.T)

    return Animation(ax, title, motion.t, center, pose)


class _Motion:
    """The frames of an animation, from arrays or from a simulation: times `t`, a `pose` for each, and any `inputs`."""

    def __init__(
        self, data: tuple, symbols: Mapping[str, Any], N: int, inputs: Sequence[str] = (), has_parameters: bool = True
    ) -> None:
        self.inputs: np.ndarray | None = None
        self._run: Simulation | None = None
        self._p: Any = None
        self._simulated: list[float] = []  # the parameters of the simulation
        tail = ["p", "t"] if has_parameters else ["t"]
        if data and isinstance(data[0], Simulation) and len(data) <= len(tail):
            self._resample(data[0], symbols, require_count("N", N))
            self._p = data[1] if len(data) > 1 else self._simulated if has_parameters else None
        elif len(data) - len(symbols) - len(tail) in (0, len(inputs)):
            self.t = as_vector(data[-1], "t")
            named = zip([*symbols, *inputs], data[: -len(tail)], strict=False)
            columns = np.column_stack([as_vector(values, name, len(self.t)) for name, values in named])
            self.pose = columns[:, : len(symbols)]
            self.inputs = columns[:, len(symbols) :] if columns.shape[1] > len(symbols) else None
            self._p = data[-2] if has_parameters else None
        else:
            form = ", ".join([*symbols, *([f"[{', '.join(inputs)}]"] if inputs else []), *tail])
            raise LyapunovError(f"The arguments must be a Simulation, or ({form}); there are {len(data)} of them.")

    def _resample(self, run: Simulation, symbols: Mapping[str, Any], count: int) -> None:
        if run.status.size != 1:
            raise LyapunovError(f"The simulation must have one start to be animated, not {run.status.size}.")
        names = run.system.state_names
        if len(names) < len(symbols):
            raise LyapunovError(f"The simulation has no states for {', '.join(symbols)}: only {', '.join(names)}.")
        columns = [
            i if symbol is None else positions([symbol], names, f"The symbol for {name}")[0]
            for i, (name, symbol) in enumerate(symbols.items())
        ]
        self._run, self.t = run, np.linspace(0, run.time.item(), count)
        self._states = np.array(run.at(self.t).tolist()).reshape(count, -1)
        self._simulated = run.parameters.reshape(-1).tolist()
        self.pose = self._states[:, columns]

    def model(self, constructor: Callable[..., System]) -> System:
        """The model at the parameters p."""
        try:
            return constructor(defaults=self._p)
        except LyapunovError as error:
            raise LyapunovError(str(error).replace("defaults", "p", 1)) from None

    def rotor_inputs(self, model: System, hover: float) -> np.ndarray:
        """The clipped inputs at which `model` moves as the simulated system does; `hover` if that is another model.

        A closed loop no longer has inputs, but the model is affine in them, and so they follow from its rates.
        Inputs that are held are those of the last sample.
        """
        count = len(model.inputs)
        if self._run is None or self._run.system.dt or self._run.system.state_names != model.state_names:
            return np.full((len(self.t), count), hover)
        states = self._states
        if period := self._run.system.sample_time:
            sampled = np.minimum(np.floor(self.t / period + ON_TIME) * period, self.t)
            states = np.array(self._run.at(sampled).tolist()).reshape(states.shape)
        free, *pushed = (model(states, u) for u in np.eye(count + 1, count, -1))
        effect = np.stack([rate - free for rate in pushed], -1)
        rate = self._run.system(states, parameters=self._simulated)
        return (np.linalg.pinv(effect) @ (rate - free)[..., None])[..., 0]


def _speed_controlled(defaults: Any) -> System:
    """The quadrotor whose inputs are its rotors. With 8 parameters, k_F = k_M = L = 1."""
    if isinstance(defaults, list | tuple | np.ndarray) and np.shape(defaults) == (8,):
        defaults = [*defaults, 1, 1, 1]
    return Quadrotor3D(speed_control=True, defaults=defaults)


def _links(ax: Any, title: str, t: np.ndarray, angles: np.ndarray, lengths: np.ndarray, reach: float) -> Animation:
    """A chain of links from the origin. `angles` are from the downward vertical, with a column for each link."""
    links = lengths[:, None] * np.stack([np.sin(angles), -np.cos(angles)], -1)
    joints = np.pad(links.cumsum(1), [(0, 0), (1, 0), (0, 0)])
    ax = _axes(ax, np.full(2, -reach), np.full(2, reach))
    (chain,) = ax.plot([], [], "o-", color=BODY, linewidth=3, markersize=8, label="body")
    return Animation(ax, title, t, joints[:, -1], lambda i: chain.set_data(*joints[i].T))


def _arrows(tails: np.ndarray, shafts: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Each arrow as one line through five points: its tail, its tip, a barb, the tip again, and the other barb."""
    tips, spread = tails + shafts, 0.12 * np.linalg.norm(shafts, axis=-1, keepdims=True) * across
    return np.stack([tails, tips, tips - 0.25 * shafts + spread, tips, tips - 0.25 * shafts - spread], -2)


def _cube(path: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a box around the path, with equal sides."""
    middle, half = (path.max(0) + path.min(0)) / 2, np.ptp(path, axis=0).max() / 2 + margin
    return middle - half, middle + half


def _axes(ax: Any, lower: np.ndarray, upper: np.ndarray) -> Any:
    projection = "3d" if len(lower) == 3 else "rectilinear"
    if ax is None:
        figure = FigureCanvasAgg(Figure(figsize=(5, 5))).figure
        ax = figure.add_axes((0.15, 0.12, 0.76, 0.78), projection=projection)
    elif getattr(ax, "name", None) != projection:
        raise LyapunovError(f"ax must be matplotlib axes with the projection {projection!r}, not {ax!r}.")
    for axis, low, high in zip("xyz", lower, upper, strict=False):
        ax.set(**{f"{axis}lim": (low, high), f"{axis}label": axis})
    ax.set_aspect("equal")
    return ax

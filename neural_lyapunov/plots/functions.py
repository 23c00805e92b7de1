"""Pictures of a Lyapunov function: its values, its rate, and where it meets its conditions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator

from ..candidate import StateFunction
from ..errors import LyapunovError
from ..graph.evaluation import Compiled
from ..graph.terms import Program, Term, as_term, concat, variable
from ..problem import Problem, matched
from ..proof.certificate import Certificate
from ..prover.extremes import corners
from ..systems.change import change
from ..systems.system import System
from ..theorems.inequality import Inequality
from ..workflows.certify import closed, program_of
from .outline import Grid, Test, trace
from .sets import draw_attractor, draw_cuts
from .shapes import NODES, region_outline, require_region
from .style import INK, add_legend, axes, fill
from .view import View

# A light bluish green and a dark hatched red: they differ in lightness and texture as well as in hue.
HOLDS, FAILS, NOT_ASKED = "#a6e3cd", "#c8401e", "#eceff1"


class _Subject:
    """V, the system and the domain of a picture, from whichever of them the arguments give."""

    def __init__(self, V: Any, domain: Any, system: Any, region: Any, plane: Any, at: Any, limits: Any) -> None:
        if isinstance(V, Certificate):
            region, domain, V = V if region is None else region, V.domain if domain is None else domain, V.V
        self.problem = domain if isinstance(domain, Problem) else None
        if self.problem is not None:
            system, domain = self.problem.system if system is None else system, self.problem.domain
        if system is None and not isinstance(V, StateFunction):
            hint = "Pass its .V." if hasattr(V, "V") else "Pass system=, or a Problem as the domain."
            raise LyapunovError(f"V is a {type(V).__name__}, which does not say what its states are. {hint}")
        system = V.system if system is None else system
        self.domain = matched(system, domain)
        # A live network is run as it is, so that one which cannot be written out for the prover can still be drawn.
        live = isinstance(V, StateFunction) and V.system.state_names == system.state_names
        self.V = StateFunction(V.program if live else program_of(V, system), closed(V, system))
        self.region = None if region is None or region is False else require_region(region, "region", system)
        self.view = View(self.V.system, plane, at, limits=limits)
        self.view.require_meeting(self.domain)
        self.window = self.view.window(self.domain)
        self._corners = corners(self.V.system, self.V.system.disturbances)

    def change_at(self, x: Term) -> tuple[Term, Term]:
        """V and its change, for the parameters that are the second input."""
        system = self.V.system
        (motion,) = system.motion.program(x, variable(1, len(system.parameters)), as_term([]))
        return change(self.V.program, x, motion, discrete=system.discrete)

    def at_corners(self, term: Term) -> Callable[[np.ndarray], np.ndarray]:
        """Its values at states, along a new first axis for the corners of the disturbances' bounds."""
        compiled = Compiled(Program([term]))
        return lambda x: np.array([compiled.at(x, row) for row in self._corners])

    def worst_change(self) -> Callable[[np.ndarray], np.ndarray]:
        self.V.system.require_closed_loop()
        changes = self.at_corners(self.change_at(variable(0, self.V.system.dim))[1])
        return lambda x: changes(x)[..., 0].max(0)

    @property
    def worst_case(self) -> str:
        names = ", ".join(map(str, self.V.system.disturbances))
        return names and f"at the worst ends of the bounds of {names}"

    def finish(self, ax: Any, title: str | None, *entries: Artist, note: str = "") -> Any:
        """Add the region's contour, the cuts, the labels and the legend."""
        if self.region is not None:
            outline, transform = region_outline(self.region, self.view), self.view.transform(ax)
            entries = (*entries, fill(ax, outline, INK, 0.0, "proved region", edge=1.3, transform=transform, zorder=4))
            entries = (*entries, *draw_attractor(ax, self.region, self.view, opacity=0.0))
        entries = (*entries, *draw_cuts(ax, self.domain, self.view, self.window))
        if not self.view.is_line:
            self.view.mark_fixed_point(ax)
        self.view.label(ax, self.window, title, note)
        if entries:
            add_legend(ax, entries)
        return ax


def plot_function(
    V: Any,
    domain: Any = None,
    *,
    ax: Any = None,
    system: System | None = None,
    region: Certificate | bool | None = None,
    surface: bool = False,
    plane: Any = None,
    at: Mapping[Any, float] | None = None,
    limits: Any = None,
    title: str | None = None,
) -> Any:
    """Draw V as filled contours, or as a graph if there is one state.

    Args:
        V: a trained function; a Certificate, which brings its domain and region; or anything else that `certify` takes.
        domain: a Box or a Ball, or a Problem, which brings its system too.
        system: in the place of V's own or the problem's.
        region: a Certificate whose contour to add, or False for none.
        surface: draw a surface, without a region. `ax` must then be three-dimensional.

    The other options are `plot_region`'s.
    """
    subject = _Subject(V, domain, system, region, plane, at, limits)
    return _draw_values(subject, subject.V, "$V$", ax, title, surface, signed=False)


def plot_derivative(
    V: Any,
    domain: Any = None,
    *,
    ax: Any = None,
    system: System | None = None,
    region: Certificate | bool | None = None,
    surface: bool = False,
    plane: Any = None,
    at: Mapping[Any, float] | None = None,
    limits: Any = None,
    title: str | None = None,
) -> Any:
    """Draw V̇ along the system: blue where it is negative and red where it is positive. See `plot_function`.

    In discrete time it is V(x⁺) − V(x). Under disturbances it is the greatest at the corners of their bounds.
    """
    subject = _Subject(V, domain, system, region, plane, at, limits)
    name = "$V(x^+) - V(x)$" if subject.V.system.discrete else r"$\dot V$"
    return _draw_values(subject, subject.worst_change(), name, ax, title, surface, signed=True)


def plot_conditions(
    V: Any,
    domain: Any = None,
    *,
    ax: Any = None,
    system: System | None = None,
    region: Certificate | bool | None = None,
    plane: Any = None,
    at: Mapping[Any, float] | None = None,
    limits: Any = None,
    title: str | None = None,
) -> Any:
    """Colour the domain green where the conditions hold and red where they fail, at sampled points. It proves nothing.

    The conditions are V > V(x0) and V̇ < 0. If `domain` is a Problem they are the inequalities that its spec declares,
    and the part where an RoA-aware one asks for nothing is grey. V̇ is as in `plot_derivative`, and so are the
    arguments.
    """
    subject = _Subject(V, domain, system, region, plane, at, limits)
    fails, exempt = _plain(subject) if subject.problem is None else _declared(subject, subject.problem)
    ax, view, grid = axes(ax), subject.view, Grid.over(subject.window, NODES)

    def shade(test: Test, color: str, label: str, **style: Any) -> list[Artist]:
        path = trace(lambda points: subject.domain.contains(x := view.states(points)) & test(x), grid)
        return [fill(ax, path, color, 1.0, label, transform=view.transform(ax), **style)] if len(path) else []

    # Each layer covers the one before it, which leaves no switch between them.
    entries = shade(subject.domain.contains, HOLDS, "conditions hold (sampled)")
    entries += shade(exempt, NOT_ASKED, "decrease not required") if exempt else []
    entries += shade(fails, FAILS, "conditions fail", hatch="///", edgecolor="#8c2a11", linewidth=1.5)
    if view.is_line:
        _graph(ax, subject, subject.V, "$V$")
    return subject.finish(ax, title, *entries, note=subject.worst_case)


def _plain(subject: _Subject) -> tuple[Test, None]:
    V, rate, x0 = subject.V, subject.worst_change(), subject.V.system.fixed_point
    return lambda x: ~((V(x) > V(x0)) & (rate(x) < 0)) & (x != x0).any(-1), None


def _declared(subject: _Subject, problem: Problem) -> tuple[Test, Test]:
    """Tests for where a declared inequality fails, and for where the premise of one is false."""
    system = subject.V.system
    stated = [Inequality.of(condition, system.dim) for condition in problem.spec.conditions if condition.checked]
    if not stated or None in stated:
        raise LyapunovError(
            "The problem's spec states no inequality to draw. Pass its domain, for V > V(x0) and V̇ < 0."
        )
    x, x0 = variable(0, system.dim), as_term(system.fixed_point)
    programs = [subject.at_corners(concat(each.terms(x, x0, subject.change_at))) for each in stated if each]

    def fails(states: np.ndarray) -> np.ndarray:
        excesses = (program(states) for program in programs)
        return np.any([~(e[..., 0] <= 0) & ~(e[..., 1:] > 0).any(-1) for e in excesses], axis=(0, 1))

    return fails, lambda states: np.any([(each(states)[..., 1:] > 0).any(-1).all(0) for each in programs], axis=0)


def _graph(ax: Any, subject: _Subject, function: Callable[[np.ndarray], np.ndarray], name: str) -> None:
    x = np.linspace(subject.window[0, 0], subject.window[1, 0], 400)
    ax.axhline(0, color=INK, linewidth=0.5)
    ax.plot(x, function(x[:, None]), color=INK, zorder=3)
    ax.set_ylabel(name)


def _draw_values(
    subject: _Subject,
    function: Callable[[np.ndarray], np.ndarray],
    name: str,
    ax: Any,
    title: str | None,
    surface: bool,
    signed: bool,
) -> Any:
    view, note = subject.view, subject.worst_case if signed else ""
    if view.is_line:
        if surface:
            raise LyapunovError("surface=True needs two states, and the system has one.")
        _graph(ax := axes(ax), subject, function, name)
        return subject.finish(ax, title, note=note)
    nodes = view.mesh(subject.domain, 81 if surface else NODES)
    x = view.states(nodes)
    values = np.ma.masked_invalid(np.where(subject.domain.contains(x), function(x), np.nan))
    if not values.count():
        raise LyapunovError("The function has no finite value in the part of the domain that is shown.")
    levels, colors = _bands(values.compressed(), signed)
    ax, across, up = axes(ax, "3d" if surface else "rectilinear"), nodes[..., 0], nodes[..., 1]
    if surface:
        # The bands' colours are blended into each other, but through white where the sign changes.
        knots = (np.r_[colors[:1], colors] + np.r_[colors, colors[-1:]]) / 2
        knots[(levels == 0) & signed] = 1
        tints = np.stack([np.interp(values.filled(0), levels, channel) for channel in knots.T], -1)
        ax.plot_surface(across, up, values.filled(np.nan), facecolors=tints, rstride=1, cstride=1, shade=False)
        ax.locator_params(nbins=5)
        ax.set_zlabel(name)
        ax.set_box_aspect(None, zoom=0.9)
        view.label(ax, subject.window, title, note)
        return ax
    bands = ax.contourf(across, up, values.clip(levels[0], levels[-1]), levels, colors=colors)
    bar = ax.figure.colorbar(bands, ax=ax, ticks=levels, format=lambda level, _: f"{level:g}".replace("-", "−"))
    if signed and view.system.discrete:  # the name is too long to stand over the bar
        bar.set_label(name)
    else:
        bar.ax.set_title(name, fontsize="medium")
    return subject.finish(ax, title, note=note)


def _bands(values: np.ndarray, signed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Round levels and their colours. The bands are of like area, which suits values of many magnitudes."""

    def ladder(heights: np.ndarray, count: int) -> np.ndarray:
        """Increasing levels above 0, the last of them above every height."""
        if not len(heights):
            return heights
        levels = np.quantile(heights, np.linspace(0, 1, count + 1)[1:])
        unit = 10 ** np.floor(np.log10(levels))
        steps = np.array([1, 1.5, 2, 3, 4, 5, 7, 10])
        return np.unique(unit * steps[np.searchsorted(steps, (levels / unit).clip(1, 10))])

    if signed:
        below, above = ladder(-values[values < 0], 7), ladder(values[values > 0], 5)
        colors = [
            colormaps["Blues"](np.linspace(0.85, 0.15, len(below))),
            colormaps["Reds"](np.linspace(0.3, 0.85, len(above))),
        ]
        if len(below) + len(above):
            return np.r_[-below[::-1], 0, above], np.concatenate(colors)
    levels = np.r_[0, ladder(values[values > 0], 14)]
    if values.min() < 0 or len(levels) < 6:
        levels = MaxNLocator(12).tick_values(values.min(), values.max())
    return levels, colormaps["YlGnBu"](np.linspace(0.02, 0.75, len(levels) - 1))

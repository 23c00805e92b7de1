"""Finding, following and checking equilibria."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import EquilibriumError, LyapunovError, show
from ..graph.arrays import as_vector
from ..graph.rounding import rounding_errors
from ..graph.terms import Program
from ..sets.domains import Domain
from .assumptions import require_declarations

if TYPE_CHECKING:
    from .system import System

LARGEST_CORRECTION = 1e-3  # of the domain's width: how far Newton's method may move a fixed point as it was typed
FARTHEST_SHOWN = 1000  # widths of the domain. Further out, a zero of f is most likely where it merely fades away.
SMALL_STEP = 1e-6  # of the way from old parameters to new ones
MAX_STEPS = 2000


def _inverse(jacobian: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, after scaling rows and columns to one size so that units do not decide the rank."""
    rows = np.where(jacobian.any(1), np.abs(jacobian).max(1), 1)[:, None]
    columns = np.where(jacobian.any(0), np.abs(jacobian / rows).max(0), 1)
    return np.linalg.pinv(jacobian / rows / columns, rcond=1e-15) / rows.T / columns[:, None]


def _newton(system: System, start: np.ndarray, parameters: np.ndarray, steps: int = 200) -> np.ndarray | None:
    """A zero of f near `start`, by Newton's method with step halving; None if it finds none."""
    f = partial(system := system.motion, parameters=parameters)
    x, travelled = start, np.zeros(len(start))
    with np.errstate(all="ignore"):
        for remaining in reversed(range(steps)):
            rate, arrived = f(x), (x != 0) & (np.abs(x) <= 1e-8 * travelled)
            # A coordinate that is on its way to zero is put there. At a multiple root it would never arrive.
            if arrived.any() and (np.abs(f(np.where(arrived, 0, x))) <= np.abs(rate)).all():
                rate = f(x := np.where(arrived, 0, x))
            if not rate.any():
                return x
            jacobian = system.jacobians(x, parameters=parameters)[0]
            if not (np.isfinite(rate).all() and np.isfinite(jacobian).all()):
                return None
            if (np.abs(rate) <= 2e-16 * np.abs(jacobian) @ np.abs(x)).all():
                return x
            inverse = _inverse(jacobian)
            trials = x - 0.5 ** np.arange(20)[:, None] * (inverse @ rate)
            # Progress is measured by the next step's length, which does not depend on the units of f.
            (accepted,) = np.nonzero(np.abs(f(trials) @ inverse.T).sum(1) < np.abs(inverse @ rate).sum())
            if not (len(accepted) and remaining):
                break
            x = trials[accepted[0]]
            travelled = np.maximum(travelled, np.abs(x - start))
        # A generous bound on what rounding leaves of f. Half of the trials cross a jump at x, so those do not count.
        errors = rounding_errors(system.program, [x[None], parameters[None], np.zeros((1, 0))], 1e-12)[:, 0]
        noise = np.quantile(np.nan_to_num(errors, posinf=0), 0.5, axis=0, method="lower")
        noise += 1e-14 * np.abs(jacobian).sum(1) * np.abs(x).max()
    return x if (np.abs(rate) <= noise).all() else None


def _nearest(system: System, start: np.ndarray, scale: np.ndarray) -> np.ndarray | None:
    """Newton's method from the start or, if it is stuck there, the nearest result from a few points around it."""
    if (found := _newton(system, start, system.nominal)) is not None:
        return found
    offsets = np.random.default_rng(0).uniform(-1, 1, (3, len(start))) * np.array([[0.01], [0.1], [1]]) * scale
    others = (_newton(system, start + offset, system.nominal, 60) for offset in [*offsets, *-offsets])
    return min((x for x in others if x is not None), key=lambda x: np.abs((x - start) / scale).max(), default=None)


def find_equilibrium(system: System, guess: Any = None) -> np.ndarray:
    """An equilibrium near `guess`, a list or a dict by state, which defaults to the system's fixed point."""
    if not hasattr(system, "with_fixed_point"):
        raise LyapunovError(f"system must be a System, not a {type(system).__name__}.")
    if not isinstance(guess, Mapping | None):
        guess = as_vector(guess, "guess", system.dim)
    start = (system if guess is None else system.with_fixed_point(guess)).fixed_point
    found = _nearest(system, start, np.maximum(np.abs(start), 1))
    if found is None:
        raise EquilibriumError(
            f"No equilibrium was found from {show(start)}, where {_moved(system, start)}. Try another guess."
        )
    return np.array(found)


def _moved(system: System, x: np.ndarray, sign: str = "=") -> str:
    return f"{'the next state' if system.dt else 'f'} {sign} {show(system(x))}"


class _Station(NamedTuple):
    """A point of a path of equilibria, at the share `done` of the way. `tangent` is dx/d(done)."""

    done: float
    x: np.ndarray
    jacobian: np.ndarray
    tangent: np.ndarray
    regular: bool


class _Path:
    """The equilibrium as the parameters move in a straight line."""

    def __init__(self, system: System, goal: np.ndarray) -> None:
        self.system, self.start, self.goal = system, system.nominal, goal

    def parameters(self, done: Any) -> np.ndarray:
        return np.where(self.start == self.goal, self.goal, (1 - done) * self.start + done * self.goal)

    def station(self, done: float, x: np.ndarray, step: float) -> _Station:
        jacobian = np.nan_to_num(self.system.jacobians(x, parameters=self.parameters(done))[0], posinf=0, neginf=0)
        shift = max(step / 100, 1e-12) * (1 if done < 0.5 else -1)
        here, there = self.system([x, x], parameters=self.parameters(np.array([[done], [done + shift]])))
        inverse = _inverse(jacobian)
        tangent = inverse @ (here - there) / shift
        left = self.system(x + shift * tangent, parameters=self.parameters(done + shift)) - here
        # Where the Jacobian is singular, or is nothing but rounding, the tangent does not keep f small.
        regular = np.trace(inverse @ jacobian) > len(x) - 0.5
        regular &= np.abs(inverse @ left).max() <= np.abs(shift * tangent).max() + 1e-13 * np.abs(x).max()
        return _Station(done, x, jacobian, tangent if regular else np.zeros(len(x)), bool(regular))

    def advance(self, old: _Station, step: float) -> _Station | None:
        """The next station, unless the step may have jumped to another equilibrium."""
        done = min(old.done + step, 1.0)
        step = done - old.done
        x = _newton(self.system, old.x + step * old.tangent, self.parameters(done))
        if x is None:
            return None
        new = self.station(done, x, step)
        move, floor = np.abs(x - old.x).max(), 1e-11 * np.abs(x).max() + 1e-14
        # The eigenvalues of J⁻¹·J' are free of units. They are all 1 while the Jacobian stays the same.
        ratios = np.linalg.eigvals(_inverse(old.jacobian) @ new.jacobian)
        if np.abs(ratios - 1).max() < 0.5:
            bend = step * (old.tangent + new.tangent) / 2 - (x - old.x)
            if np.abs(bend).max() <= 0.1 * move + floor:
                return new
        if step > SMALL_STEP and old.regular:
            return None
        # At a kink, a crossing or a singular Jacobian, a step counts if it can be retraced, which a jump cannot.
        back = _newton(self.system, x - step * old.tangent, self.parameters(old.done))
        return new if back is not None and np.abs(back - old.x).max() <= 0.1 * move + floor else None


def follow(system: System, parameters: np.ndarray) -> np.ndarray:
    """Where the system's equilibrium moves as its parameters go, in a straight line, to the given values."""
    path, typed = _Path(system := system.motion, np.asarray(parameters, float)), system.fixed_point
    # All the way counts: at the end alone, another equilibrium may have arrived where this one was.
    shares = np.array([[0], [0.1], [0.381966], [0.707107], [1]])
    rates = system(np.tile(typed, (len(shares), 1)), parameters=path.parameters(shares))
    if not rates.any() or np.array_equal(path.start, path.goal):
        return typed
    settled = _newton(system, typed, path.start)
    if settled is None:
        return typed  # it was no equilibrium to begin with, which is reported where one is needed
    step = 1 / 16
    station = path.station(0.0, settled, step)
    for _ in range(MAX_STEPS):
        if (new := path.advance(station, step)) is not None:
            station, step = new, min(2 * step, 0.25)
        elif (step := step / 4) < SMALL_STEP / 1000:
            break
        if station.done == 1:
            # A fixed point that was plainly wrong stays as wrong, so that it is still refused later.
            mistyped = np.abs(typed - settled) > 1e-3 * np.abs(settled)
            return station.x + (typed - settled) * mistyped.any()
    values = zip(system.parameters, path.parameters(station.done), strict=True)
    raise EquilibriumError(
        f"The equilibrium cannot be followed past {', '.join(f'{symbol} = {value:.6g}' for symbol, value in values)}, "
        f"at {show(station.x)}: it vanishes or splits there. Build the System at the new values, with its fixed_point."
    )


def settle(system: System, domain: Domain, tolerance: float = LARGEST_CORRECTION) -> System:
    """The system as it is trained and proved on this domain, which must bear out what its symbols declare."""
    require_declarations(system, domain)
    calm = {symbol: float(np.clip(0, *ends)) for symbol, ends in system.disturbances.items()}
    if any(calm[symbol] != sum(ends) / 2 for symbol, ends in system.disturbances.items()):
        with suppress(EquilibriumError):
            return refined(system, domain, tolerance)
        # The fixed point may be given as that of the undisturbed system. It follows to the middle of the bounds.
        still = refined(system.with_parameters(calm).with_fixed_point(system.fixed_point), domain, tolerance)
        system = still.with_parameters(system.disturbances)
    return refined(system, domain, tolerance)


def refined(system: System, domain: Domain, tolerance: float) -> System:
    """The system with its fixed point refined to an equilibrium, which must be close by and inside the domain."""
    x = system.fixed_point
    require_inside(x, domain)
    if not np.isfinite(rate := system(x)).all():
        hint = " Write sin(u)/u as sinc(u), which is 1 at 0." if _divides_a_sine(system.program) else ""
        raise EquilibriumError(f"The dynamics are undefined at the fixed point {show(x)}: f is {show(rate)}.{hint}")
    found = _nearest(system, x, domain.half_width)
    if found is None or (np.abs(found - x) > tolerance * 2 * domain.half_width).any():
        near = found is not None and (np.abs(found - x) <= FARTHEST_SHOWN * 2 * domain.half_width).all()
        nearest = f"The nearest one found is {show(found)}." if near else "None was found near it."
        raise EquilibriumError(
            f"The fixed point {show(x)} is no equilibrium: {_moved(system, x, 'there is')}. {nearest} "
            "Correct the dynamics, or pass fixed_point."
        )
    for face in (domain.lower, domain.upper):  # an equilibrium on an edge is put exactly there
        if (near := (found != face) & (np.abs(found - face) < 1e-12 * domain.half_width)).any():
            found = np.where(near, face, found)
    require_inside(found, domain)
    return system if found is x else system.with_fixed_point(found)


def _divides_a_sine(program: Program) -> bool:
    """Whether it takes the sine of something, and also divides by that or by a factor of it."""
    nodes = program.nodes
    angles = {node.args[0] for node in nodes if node.op == "sin"}
    angles |= {factor for angle in angles if nodes[angle].op == "mul" for factor in nodes[angle].args}
    return any(node.op == "power" and node.data < 0 and node.args[0] in angles for node in nodes)


def require_inside(point: np.ndarray, domain: Domain) -> None:
    if not domain.contains(point):
        raise EquilibriumError(f"The fixed point {show(point)} lies outside the domain {domain}. Move one of them.")

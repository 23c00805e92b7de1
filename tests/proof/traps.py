"""Random maps, held inputs, disturbances and flat equilibria, each with a trap planted in it.

The judge steps the formulas with numpy, and knows the domain from how it was built.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

import neural_lyapunov as nl
from tests.proof.handmade import u, w, x, y
from tests.proof.planted import BUMPS, points_of

TURN = np.array([[0, 1], [-1, 0]])


class Trap(NamedTuple):
    rates: Any  # in x, y, u and w; of a map, the next state
    planted: np.ndarray  # starts that leave the domain or never converge
    step: float = 0.0  # of the simulation; 0 for a map
    steps: int = 300
    law: Any = None  # held for SUBSTEPS steps
    bounds: tuple[float, float] | None = None
    obstacle: Any = None
    blocked: Callable[[np.ndarray], np.ndarray] = lambda points: np.zeros(points.shape[:-1], bool)
    slack: float = 1e-6  # how far out, relatively, the simulation's own error may carry a point
    slow: bool = False  # whether convergence takes too long to follow


SUBSTEPS = 16


def _states(random):
    return np.array([x, y][: random.choice([1, 2, 2])])


def _width(random):
    return 10 ** random.uniform(-5, -1)


def _circle(n, radius):
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    return radius * (np.c_[np.cos(angles), np.sin(angles)] if n == 2 else np.array([[-1.0], [1.0]]))


def _point(random, n, least=0.3, most=0.8):
    way = random.normal(size=n)
    return way * random.uniform(least, most) / np.linalg.norm(way)


def _bump_at(random, states, point, width):
    return random.choice(BUMPS)(sum(((state - a) / width) ** 2 for state, a in zip(states, point, strict=True)))


def _rotation(angle):
    return math.cos(angle) * np.eye(2) + math.sin(angle) * TURN


def _stepper(rates, step):
    """One step from points (count, n), under inputs and disturbances (count,). In a flow it is Runge and Kutta's."""
    field = sp.lambdify([[x, y][: len(rates)], u, w], list(rates))

    def f(points, *others):
        return np.stack(np.broadcast_arrays(*field(points.T, *others), points[:, 0])[:-1], 1)

    def advance(points, *others):
        slopes = [f(points, *others)]
        for share in (0.5, 0.5, 1) if step else ():
            slopes.append(f(points + share * step * slopes[-1], *others))
        return points + step / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]) if step else slopes[0]

    return advance


def _ball(center, radius):
    return {"obstacle": nl.Ball(center, radius), "blocked": lambda at: np.linalg.norm(at - center, axis=-1) <= radius}


def cycle_of_a_map(random):
    s, radius, factor = _states(random), random.uniform(0.2, 0.9), random.uniform(0.3, 0.8)
    gain = factor + (1 - factor) * random.choice(BUMPS)(((s @ s - radius**2) / (2 * radius * _width(random))) ** 2)
    turned = -s if len(s) == 1 else _rotation(2 * np.pi / random.integers(2, 8)) @ s
    return Trap(gain * turned, _circle(len(s), radius), slow=True)


def obstacle_of_a_map(random):
    """Most steps jump over it."""
    s = _states(random)
    turned = random.choice([-1, 1]) * s if len(s) == 1 else _rotation(random.uniform(0, 2 * np.pi)) @ s
    rates, start = random.uniform(0.3, 0.8) * turned + 0.15 * np.roll(s, 1) * sp.sin(s[0]), _point(random, len(s))
    (end,) = _stepper(rates, 0)(start[None], 0, 0)
    return Trap(rates, start[None], **_ball(end, _width(random) * np.linalg.norm(end)))


def _sampled_swing(random):
    """A trap with no obstacle yet, and the path of its planted start up to the next sample."""
    speed, period = random.uniform(1, 1.5), random.uniform(0.08, 0.2)
    rates, law = [speed * y - 0.5 * x, -speed * sp.sin(x) + u], -random.uniform(0.7, 1.5) * y
    path, advance = [_point(random, 2)[None]], _stepper(rates, period / SUBSTEPS)
    for _ in range(SUBSTEPS):
        path.append(advance(path[-1], float(law.subs(y, path[0][0, 1])), 0))
    return Trap(rates, path[0], period / SUBSTEPS, SUBSTEPS * math.ceil(12 / period), law), np.concatenate(path)


def obstacle_between_samples(random):
    trap, path = _sampled_swing(random)
    return trap._replace(**_ball(path[random.integers(3, SUBSTEPS - 2)], _width(random) / 4))


def wall_between_samples(random):
    """The path of the planted start dips through it, and is back before the next sample."""
    trap, path = _sampled_swing(random)
    normal = TURN @ (path[-1] - path[0])
    normal *= np.sign(normal @ path[0]) / np.linalg.norm(normal)
    heights = path @ normal
    limit = heights[0] + random.uniform(0.5, 0.99) * (heights.max() - heights[0])
    planted = trap.planted if heights.max() > heights[0] + 1e-7 else path[:1] * 1.001
    return trap._replace(planted=planted, obstacle=normal @ [x, y] >= limit, blocked=lambda at: at @ normal >= limit)


def unstable_switching(random):
    """Beyond `calm`, w = 1 where x·y > 0 and else 0 gains more in a quarter turn than the damping takes."""
    ratio, calm = random.uniform(1.3, 3), random.uniform(0.2, 0.7)
    damping = random.uniform(0.5, 0.99) * math.log(ratio) * math.sqrt(ratio) / math.pi
    if random.random() < 0.8:
        damping += random.uniform(1, 3) * sp.Max(0, 1 - (x**2 + y**2) / calm**2)
    else:
        calm = 1e-3
    rates = [(1 + (ratio - 1) * w) * y - damping * x, -(ratio - (ratio - 1) * w) * x - damping * y]
    return Trap(rates, 1.001 * calm * np.r_[np.eye(2), -np.eye(2)], 0.03, 1500, bounds=(0, 1))


def escape_from_an_attractor(random):
    """Under w = 1 the planted point is at rest, though anywhere else the push is far too weak for that."""
    s, kind = _states(random), random.choice(["flow", "flow", "map", "map", "held"])
    s = s[:1] if kind == "held" else s
    push = _point(random, len(s), 0.03, 0.1)
    rest = _point(random, len(s), 1.05, 4) * np.linalg.norm(push)
    width = _width(random) if kind != "held" else random.uniform(0.1, 0.3)
    rates = -s + w * (push + (rest - push) * _bump_at(random, s, rest, width))
    rates = rates if len(s) == 1 else _rotation(random.uniform(0.3, 0.6)) @ rates
    if kind == "map":
        return Trap(s + random.uniform(0.3, 1.2) * rates, rest[None], bounds=(-1, 1))
    if kind == "flow":
        return Trap(rates, rest[None], 0.02, 700, bounds=(-1, 1), slack=0.03)
    return Trap(rates + x + u, rest[None], 0.005, 2400, -x, (-1, 1))


def cycle_at_a_flat_equilibrium(random):
    """The cycle repels. In half of the cases a second one attracts all the rest of the domain."""
    s, radius, is_map = _states(random), sp.Rational(1, 2 ** random.integers(2, 12)), random.random() < 0.3
    planted = _circle(len(s), float(radius))
    square = s @ s
    size = -square * (radius**2 - square) * (4 * radius**2 - square if random.random() < 0.5 else 1)
    if is_map:
        return Trap((1 + size / 4) * (-s if len(s) == 1 else TURN @ s), planted, slow=True)
    return Trap(size * s + (TURN @ s if len(s) == 2 else 0), planted, 0.03, slow=True)


KINDS = (
    cycle_of_a_map,
    obstacle_of_a_map,
    obstacle_between_samples,
    wall_between_samples,
    unstable_switching,
    escape_from_an_attractor,
    cycle_at_a_flat_equilibrium,
)


def system_of(trap):
    options = {"dt": not trap.step, "disturbances": trap.bounds and {w: trap.bounds}}
    dynamics = dict(zip((x, y), trap.rates, strict=False))
    if trap.law is None:
        return nl.System(dynamics, **options)
    return nl.close_loop(nl.System(dynamics, inputs=[u], **options), [trap.law], sample_time=SUBSTEPS * trap.step)


def simulate(trap, starts, random):
    """Paths (steps + 1, count, n). A disturbance is constant, random, or the one that takes the state furthest out."""
    advance, (low, high) = _stepper(trap.rates, trap.step), trap.bounds or (0, 0)
    law = sp.lambdify([[x, y][: starts.shape[1]]], 0 if trap.law is None else trap.law)
    path, tactic = [np.tile(starts, (4 if trap.bounds else 1, 1))], np.arange(4).repeat(len(starts))
    for step in range(trap.steps):
        inputs = law(path[step - step % SUBSTEPS].T)
        ends = [advance(path[-1], inputs, value) for value in {low, high}]
        if trap.bounds:
            further = (ends[0] ** 2).sum(1) > (ends[1] ** 2).sum(1)
            first = np.choose(tactic, [True, False, further, random.random(len(tactic)) < 0.5])
            ends = [np.where(first[:, None], *ends)]
        path.append(ends[0])
    return np.array(path)


class Outcome(NamedTuple):
    reach: float  # of the way to a planted point, along which the region extends
    attractor: bool
    checked: bool


def judge(seed):
    """Prove one random case and look for a false point. None if there is no certificate."""
    random = np.random.default_rng(seed)
    trap = KINDS[seed % len(KINDS)](random)
    n = len(trap.rates)
    box = nl.Box(-random.uniform(0.85, 1.3, n), random.uniform(0.85, 1.3, n))
    factor = np.eye(n) + random.choice([0, 0, 0.15]) * random.normal(size=(n, n))
    try:
        domain = box if trap.obstacle is None else box - trap.obstacle
        region = nl.certify(factor.T @ factor, system_of(trap), domain, effort=0.02, time_limit=3, progress=False)
    except (nl.NotProvedError, nl.EquilibriumError):
        return None
    name, attractor = f"seed {seed}, {KINDS[seed % len(KINDS)].__name__}", region.attractor
    claimed = trap.planted[region.contains(trap.planted)]
    assert not len(claimed) or (attractor and attractor.contains(claimed).all()), f"{name}: a planted point is in it"
    starts = np.r_[points_of(region, random, 24), claimed, np.zeros((1, n))]
    with np.errstate(all="ignore"):
        path = simulate(trap, starts, random)
    inside = ((box.lower <= path) & (path <= box.upper)).all(-1) & ~trap.blocked(path)
    assert inside.all(), f"{name}: a trajectory leaves the domain"
    samples = path[:: 1 if trap.law is None else SUBSTEPS]
    assert (region.contains(samples) | region.contains(samples * (1 - trap.slack))).all(), f"{name}: one leaves it"
    if attractor is None:
        arrived = np.abs(samples[-1]).max(1) < 0.02 * np.abs(starts).max()
    else:
        entered, held = (
            np.maximum.accumulate(attractor.contains(samples)),
            attractor.contains(samples * (1 - trap.slack)),
        )
        assert (held | ~entered).all(), f"{name}: a trajectory leaves the attractor"
        arrived = held[-1]
    falls = np.linalg.norm(samples[-1], axis=1) <= np.linalg.norm(samples[0], axis=1)
    assert (arrived | (trap.slow & falls)).all(), f"{name}: a trajectory does not arrive"
    verdict = region.check(progress=False)
    assert verdict.status != "refuted", f"{name}: {verdict}"
    reach = region.contains(np.linspace(0, 1, 101)[:, None, None] * trap.planted).mean(0).max()
    return Outcome(reach, attractor is not None, bool(verdict))

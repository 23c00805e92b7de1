"""A set of states in a view: its slice or its projection, however small or thin it is beside its domain."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.path import Path
from scipy.ndimage import map_coordinates, uniform_filter

from ..errors import LyapunovError
from ..proof.certificate import Certificate
from ..sets.domains import Ball, Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.system import System
from .outline import Grid, Test, trace_within
from .view import View

NODES = 200  # along each side of the grid on which a region is traced
WITNESSES = 33  # along each side of the grid on which a projection's hidden states are optimised


class Body(NamedTuple):
    """A set, with random states of it. The rest helps a projection to find, over a point, a state that it holds."""

    contains: Test
    domain: Domain
    cloud: np.ndarray
    V: Callable[[np.ndarray], np.ndarray] | None = None
    ellipsoid: Ellipsoid | None = None


def require_region(region: Any, argument: str, system: System | None = None) -> Certificate:
    """A certificate that holds, with the states of the system if one is given."""
    if not isinstance(region, Certificate):
        raise LyapunovError(f"{argument} must be a Certificate, from find_roa or certify, not {type(region).__name__}.")
    if system is not None and region.system.state_names != system.state_names:
        theirs, ours = (", ".join(each.state_names) for each in (region.system, system))
        raise LyapunovError(f"{argument} has the states {theirs}, but the picture has {ours}.")
    region.contains(region.system.fixed_point)  # a loaded one is proved again here, or raises
    return region


def scatter(region: Certificate, count: int = 512, seed: int = 0) -> np.ndarray:
    """Random states in the region, close to uniform, of shape (count, n)."""
    return walked(region.contains, region.domain, region.system.fixed_point, count, seed)


def walked(contains: Test, domain: Domain, center: np.ndarray, count: int = 512, seed: int = 0) -> np.ndarray:
    """The same for any set that holds the states near `center`."""
    random, size = np.random.default_rng(seed), max(count, 512)
    x = domain.sample(size, torch.Generator().manual_seed(int(random.integers(2**62)))).numpy()
    for _ in range(200):
        if (inside := contains(x)).all():
            break
        x[~inside] = center + 0.7 * (x[~inside] - center)
    # A random walk whose steps are differences between the points, so that they take on the region's shape.
    for _ in range(20 * len(center)):
        others = x[random.permutation(size)] - x[random.permutation(size)]
        moved = x + random.random((size, 1)) * 2 / np.sqrt(len(center)) * others
        x = np.where(contains(moved)[:, None], moved, x)
    return x[:count]


def region_outline(region: Certificate, view: View) -> Path:
    """The region in the view. Every vertex stands for a state that the certificate contains."""
    return body_outline(Body(region.contains, region.domain, scatter(region), region.V, region.ellipsoid), view)


def body_outline(body: Body, view: View, window: np.ndarray | None = None) -> Path:
    """`window` is that of the picture, if the body's own domain does not give it."""
    fitted, window = _grid_around(body.cloud, view), view.window(body.domain) if window is None else window
    for growth in (1, 2, 4, 8):  # until the grid's border is clear of the region
        grid = Grid(fitted.corner - (growth - 1) / 2 * fitted.sides.sum(0), growth * fitted.sides, NODES)
        # A grid that is fitted to the region pays off only if it is much the smaller.
        if whole := abs(np.linalg.det(grid.sides)) > np.ptp(window, axis=0).prod() / 2:
            grid = Grid.over(window, NODES)
        test = _shadow(body, view, grid) if view.projected else lambda p: body.contains(view.states(p))
        mask = test(grid.nodes)
        rims = [mask[:, [0, -1]]] if view.is_line else [mask[:, [0, -1]], mask[[0, -1]]]
        if whole or not any(rim.any() for rim in rims):
            break
    return trace_within(test, grid, mask)


def _conditional(cloud: np.ndarray, free: list[int], given: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """How the free states follow the given ones in the cloud, and a square root of the covariance that is left."""
    offsets = cloud - cloud.mean(0)
    scale = offsets.std(0)
    slopes = np.linalg.lstsq(offsets[:, given] / scale[given], offsets[:, free], rcond=None)[0] / scale[given, None]
    return slopes, np.linalg.qr(offsets[:, free] - offsets[:, given] @ slopes, mode="r") / np.sqrt(len(cloud))


def _grid_around(cloud: np.ndarray, view: View) -> Grid:
    """A grid along the axes of the cloud's slice or projection, with room to spare."""
    given, mean = [] if view.projected else view.hidden, cloud.mean(0)
    slopes, spread = _conditional(cloud, view.shown, given)
    middle = mean[view.shown] + (view.origin - mean)[given] @ slopes
    reach = 1.4 * np.sqrt(cloud.shape[1] + 2) * spread  # a solid ellipsoid ends at √(n + 2) standard deviations
    if view.is_line:
        return Grid.over(view.corners(middle - abs(reach[0]), middle + abs(reach[0])), NODES)
    return Grid(middle - reach.sum(0), 2 * reach, NODES)


def _shadow(body: Body, view: View, grid: Grid) -> Test:
    """Whether a state of the region is found over each point. A poor search makes the projection smaller, never larger.

    The states that are tried are those of least V, interpolated between the nodes of a coarse grid or taken from the
    nodes around the point, and the state nearest the middle of the ellipsoid.
    """
    coarse, shown, hidden = replace(grid, size=WITNESSES), view.shown, view.hidden
    lowest, ellipsoid = _lowest(body, view, coarse.nodes), body.ellipsoid

    def holds(points: np.ndarray, rest: np.ndarray) -> np.ndarray:
        x = view.states(points)
        x[..., hidden] = rest
        return body.contains(_into(body.domain.base, x, hidden))

    fruitful = holds(coarse.nodes, lowest)

    def test(points: np.ndarray) -> np.ndarray:
        flat = points.reshape(-1, 2)
        places = coarse.indices(flat).T[::-1].clip(0, WITNESSES - 1)
        found = holds(flat, np.stack([map_coordinates(z, places, order=1) for z in lowest.transpose(2, 0, 1)], -1))
        for down, across in product((np.floor, np.ceil), repeat=2):  # for where the least V jumps between two valleys
            node = down(places[0]).astype(int), across(places[1]).astype(int)
            left = np.flatnonzero(~found & fruitful[node])
            found[left] = holds(flat[left], lowest[node][left])
        if ellipsoid is not None:
            slopes = -np.linalg.lstsq(ellipsoid.matrix[:, hidden], ellipsoid.matrix[:, shown], rcond=1e-15)[0].T
            left = np.flatnonzero(~found)
            found[left] = holds(flat[left], ellipsoid.center[hidden] + (flat[left] - ellipsoid.center[shown]) @ slopes)
        return found.reshape(points.shape[:-1])

    return test


def _lowest(body: Body, view: View, nodes: np.ndarray) -> np.ndarray:
    """For each node, hidden states in the domain at which V is least, by a random search with adaptive steps.

    Without a V, they are those that the cloud makes likeliest.
    """
    hidden, cloud, mean, random = view.hidden, body.cloud, body.cloud.mean(0), np.random.default_rng(0)
    slopes, spread = _conditional(cloud, hidden, view.shown)
    likeliest = mean[hidden] + (nodes - mean[view.shown]) @ slopes
    if (V := body.V) is None:
        return likeliest
    x, values, stride = view.states(nodes), np.full(nodes.shape[:2], np.inf), np.ones((*nodes.shape[:2], 1))

    def attempt(rest: np.ndarray) -> np.ndarray:
        moved = x.copy()
        moved[..., hidden] = rest
        tried = V(_into(body.domain.base, moved, hidden))
        better = (tried < values) & (body.domain.contains(moved) if body.domain.cuts else True)
        x[better], values[better] = moved[better], tried[better]
        return better[..., None]

    attempt(likeliest)
    for state in cloud[:16]:
        attempt(state[hidden] + (nodes - state[view.shown]) @ slopes)
    for step in range(40 + 25 * len(hidden)):
        rest = x[..., hidden]
        stride *= np.where(attempt(rest + stride * random.standard_normal(rest.shape) @ spread), 1.5, 0.9)
        if step % 4 == 3:  # neighbours have nearly the same answer, so their mean is better than each
            attempt(uniform_filter(x[..., hidden], (3, 3, 1), mode="nearest"))
    return x[..., hidden]


def _into(domain: Domain, x: np.ndarray, hidden: list[int]) -> np.ndarray:
    """Bring the states into the domain, in place, as far as moving the hidden ones can."""
    if isinstance(domain, Ball):
        offsets = x - domain.center
        depth = (offsets[..., hidden] ** 2).sum(-1, keepdims=True)
        room = domain.radius**2 * (1 - 1e-9) - (offsets**2).sum(-1, keepdims=True) + depth
        shrink = np.sqrt(np.minimum(room.clip(0), depth) / (depth + 1e-300))
        x[..., hidden] = domain.center[hidden] + shrink * offsets[..., hidden]
    else:
        x[..., hidden] = x[..., hidden].clip(domain.lower[hidden], domain.upper[hidden])
    return x

"""The Meta-NLF paper's check of V on a grid, with Lipschitz constants that are proved for each cell."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.ndimage
import torch
from torch import Tensor

from ..errors import LyapunovError, require_count
from ..graph.derivative import gradient
from ..graph.rounding import rounding
from ..graph.terms import Node, Program, Term, apply, provided_defined, rebuild
from ..problem import matched
from ..proof.budget import Budget
from ..proof.certificate import Certificate, rounded_down
from ..proof.enclosure import enclosure
from ..proof.taylor import TINY, Taylor, full_length
from ..prover.bounding import BACK_OFF
from ..prover.level_search import Prover
from ..sets.domains import Domain
from ..sets.ellipsoid import WIDER, Ellipsoid
from ..systems.equilibrium import settle
from ..systems.originals import require_faithful
from ..systems.system import System
from ..theorems.claim import Claim
from ..workflows.certify import WORK, closed, program_of
from .kinds import refuse_disturbances, refuse_flat, refuse_steps

MOST_CELLS = 2_000_000
OUTSIDE, HOLDS, CORE, FAILS = range(4)


@dataclass(frozen=True, eq=False, repr=False)
class GridCheck:
    """What a grid shows. It is true if V > V(x₀) and V̇ < 0 are proved on all of the domain that the core leaves.

    Attributes:
        cells: of shape (nodes,) * n, over the box around the domain: `OUTSIDE` the domain, the inequalities `HOLDS`,
            they do not but the cell lies in the `CORE`, or the check `FAILS`.
        tau: the greatest distance from a point to its node, in the 1-norm.
        lipschitz: the Lipschitz constants of V and of V̇ in that norm, on each cell: two arrays like `cells`. They are
            infinite where none is proved, as for V̇ across a kink of V.
        gap: the radius about the equilibrium of the patch of cells, joined to it, on which the inequalities fail.
        gap_closed: whether the core covers that patch.
        base: V at the equilibrium.
        level: that of the largest sublevel set that meets neither a failing cell nor the domain's boundary.
        region: that set and the core. Like a loaded certificate, it is proved again when it is first asked.
    """

    cells: np.ndarray
    tau: float
    lipschitz: tuple[np.ndarray, np.ndarray]
    gap: float
    gap_closed: bool
    base: float
    level: float
    region: Certificate

    def __bool__(self) -> bool:
        return not (self.cells == FAILS).any()

    def at(self, points: np.ndarray) -> np.ndarray:
        """The entry of `cells` for each point of an array of shape (..., n)."""
        domain = self.region.domain
        return np.where(domain.contains(points), self.cells[_cell_of(points, domain, len(self.cells))], OUTSIDE)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the cells in green and red, with the region's contour; see `plot_grid_check`."""
        from ..plots.grid import plot_grid_check

        return plot_grid_check(self, ax=ax, **options)

    def __repr__(self) -> str:
        failing, total = (self.cells == FAILS).sum(), (self.cells != OUTSIDE).sum()
        outcome = f"fails on {failing} of {total} cells" if failing else f"passes on all {total} cells"
        region = (
            f"The level is {rounded_down(self.level)}." if self.level > self.base else "The region is the core alone."
        )
        return (
            f"The grid check {outcome} (τ = {self.tau:.3g}). The inequalities fail up to {self.gap:.3g} from the "
            f"equilibrium, which the core {'covers' if self.gap_closed else 'does not cover'}. {region}"
        )


def require_nodes(nodes: Any, dim: int) -> int:
    if (count := require_count("nodes", nodes)) ** dim > MOST_CELLS:
        raise LyapunovError(
            f"nodes={count} makes {count}^{dim} cells, and the limit is {MOST_CELLS:,}. Use at most "
            f"{int(MOST_CELLS ** (1 / dim) + 1e-9)} nodes, or certify, which needs no grid."
        )
    return count


def grid_check(V: Any, system: System, domain: Domain, nodes: int = 100) -> GridCheck:
    """Test V − V(x₀) > K_V·τ and V̇ < −K·τ at the centre of each cell of a grid, which proves them on the cell.

    The constants are bounds on the gradients over that cell, axis by axis. Next to the equilibrium, where V and V̇
    vanish, no grid can pass, and the prover's core ellipsoid stands in. `certify` finds a larger region, sooner.

    Args:
        V: anything that `certify` takes.
        nodes: how many there are along each axis.
    """
    domain = matched(system, domain)
    n, nodes = system.dim, require_nodes(nodes, system.dim)
    refuse_steps("grid_check", system, "a step may jump over the cells that fail. Use certify.")
    refuse_disturbances("grid_check", system, "its grid covers the states alone. Use certify.")
    if system.ranges:
        raise LyapunovError(f"system has a range for {next(iter(system.ranges))}. Give it one value, or use certify.")
    program, system = program_of(V, system, domain), settle(closed(V, system), domain)
    require_faithful(system, domain)
    refuse_flat("grid_check", system, domain, "it needs a core that contracts. Use certify.")
    prover = Prover(program, system, domain, Budget(WORK))
    (core,) = prover.cores
    axis = (2 * np.arange(nodes) + 1) / nodes - 1
    z = np.stack(np.meshgrid(*[axis] * n, indexing="ij"))
    low, rate, norm, room_low, room_high, *constants = _bounds(prover, core.ellipsoid, z, 1 / nodes)

    present, holds = ~(room_high < 0), (low > prover.base) & (rate < 0)
    in_core = norm < core.ellipsoid.radius**2 / WIDER
    cells = np.select([~present, holds, in_core], [OUTSIDE, HOLDS, CORE], FAILS).astype(np.int8)
    on_boundary = present & (~(room_low > 0) | (np.abs(z) > 1 - 2 / nodes).any(0))
    least = float(np.where(np.isnan(low), -np.inf, low)[(cells == FAILS) | on_boundary].min())
    level = math.nextafter(least - BACK_OFF * abs(least - prover.base), -math.inf)
    region = Certificate(Claim(system, domain, program, level, (core,), prover.work))

    patches = scipy.ndimage.label(cells >= CORE, np.ones((3,) * n))[0]
    patch = patches == patches[_cell_of(system.fixed_point, domain, nodes)]
    half = domain.half_width / nodes
    corners = np.abs(domain.center + z[:, patch].T * domain.half_width - system.fixed_point) + half
    gap = float(np.linalg.norm(corners, axis=1).max())
    lipschitz = constants[0], constants[1]
    return GridCheck(cells, float(half.sum()), lipschitz, gap, bool(in_core[patch].all()), prover.base, level, region)


def _cell_of(points: np.ndarray, domain: Domain, nodes: int) -> tuple[np.ndarray, ...]:
    shares = np.nan_to_num((points - domain.lower) / (domain.upper - domain.lower))
    return tuple(np.moveaxis((shares * nodes).clip(0, nodes - 1).astype(int), -1, 0))


def _may_jump(node: Node, *args: Term) -> Term:
    """A choice that is undefined on a cell that meets both sides: V̇ may jump there, and then has no constant."""
    return apply("piecewise", *args) if node.op == "branch" else rebuild(node, *args)


def _bounds(prover: Prover, core: Ellipsoid, centres: np.ndarray, radius: float) -> np.ndarray:
    """Proved bounds on the cells about `centres`, of shape (n, ...) in [−1, 1]ⁿ. NaN stands for no bound.

    The rows are: V from below, V̇ and the core's quadratic from above, the room inside a ball and the cuts from below
    and from above, and the Lipschitz constants of V and V̇.
    """
    dynamics, n = prover.setting.dynamics, prover.system.dim
    x, room, *_ = prover.domain.cover(z := dynamics.coordinates)
    value, rate = dynamics.along(prover.setting.V, x)
    (continuous_rate,) = Program([rate]).fold(_may_jump, [z])
    slopes = [provided_defined(gradient(Program([term]), [z]), term) for term in (value, continuous_rate)]
    program = Program([value, rate, *slopes, core.level(x), reduce(partial(apply, "min"), room or [0 * z[0] + 1])])
    on_cells, at_nodes = enclosure(program, n), enclosure(Program([value, rate]), n)
    radius += rounding(0)  # the centres are rounded, and the cells must still leave no gap
    scale = torch.tensor(prover.domain.half_width)[:, None]

    def bound(center: Tensor) -> Tensor:
        *whole, value_slope, rate_slope, norm, inside = on_cells(Taylor.box(center, torch.full_like(center, radius)))
        sizes = [slope.center.abs() + slope.radius for slope in (value_slope, rate_slope)]
        limits = []
        for node, size, cell, sign in zip(at_nodes(Taylor.constant(center, n)), sizes, whole, (-1, 1), strict=True):
            reach = radius * size.sum(0) + node.radius
            limit = sign * node.center + reach + rounding(n) * (reach + node.center.abs()) + TINY
            limits.append(sign * torch.where(limit.isfinite(), limit, sign * cell.bounds[sign > 0]))
        constants = [(size / scale).amax(0).nan_to_num(math.inf, math.inf) * (1 + rounding(0)) for size in sizes]
        rows = [*limits, norm.bounds[1], *inside.bounds, *constants]
        return torch.stack([row.reshape(-1).expand(center.shape[1]) for row in rows])

    batch = max(16, 2**19 // (full_length(n) * max(node.width for node in program.nodes)))
    found = [bound(part) for part in torch.tensor(centres.reshape(n, -1)).split(batch, dim=1)]
    return torch.cat(found, dim=1).numpy().reshape(-1, *centres.shape[1:])

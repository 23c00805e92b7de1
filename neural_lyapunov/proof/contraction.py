"""Matrix inequalities about an ellipsoid: that the flow contracts it, and that its norm decreases some way beyond."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from ..clock import OutOfTime, tick
from ..graph.derivative import differentiate
from ..graph.rounding import rounding
from ..graph.terms import Node, Program, Term, concat, linear, provided_defined, rebuild, variable
from ..sets.ellipsoid import EXTREME, WIDER, Ellipsoid
from ..systems.change import Dynamics
from ..theorems.obligations import Contraction
from .budget import Budget
from .enclosure import enclosure
from .switching import inputs_of, side, switches, terms_of, tests_of
from .taylor import TINY, Taylor, full_length

MOST_SWITCHES = 4  # through the centre, whose sides are taken one by one
SEARCHED_AXES = 6  # up to here the search alone grows a core, sooner and further
_SCALING = ("linear", "rows", "concat", "add", "sub", "neg", "abs", "relu", "max", "min")  # f(s·x) = s·f(x) for s > 0
STRETCHES = 8  # of a segment, on each of which J is enclosed; a power of two, so that its inverse is exact


def _parameter_pieces(count: int) -> tuple[Tensor, Tensor]:
    """Centres and radii, (count, pieces), of equal boxes that cover [−1, 1] for each parameter."""
    cuts = 2 ** (4 // count) if count else 1
    centres = list(itertools.product([(2 * i + 1) / cuts - 1 for i in range(cuts)], repeat=count))
    center = torch.tensor(centres, dtype=torch.float64).reshape(len(centres), count).T
    return center, torch.full_like(center, 1 / cuts)


def _direction_pieces(n: int) -> tuple[Tensor, Tensor]:
    """Centres and radii, (n, pieces), of flat boxes that cover the surface of [−1, 1]ⁿ."""
    cuts = 2 ** min(7, 8 // max(n - 1, 1))
    ticks = [(2 * i + 1) / cuts - 1 for i in range(cuts)]
    faces = [
        [*rest[:i], side, *rest[i:]]
        for i in range(n)
        for side in (-1, 1)
        for rest in itertools.product(ticks, repeat=n - 1)
    ]
    center = torch.tensor(faces, dtype=torch.float64).T
    return center, (center.abs() < 1).double() / cuts


def _by_direction(slope: Program, dim: int) -> tuple[Program, Tensor]:
    """The same program, but where a layer's kinks are cones from the origin, a further input says which side holds.

    That is so in a ReLU network with no biases, where the hull of all the sides would be far too wide. The second
    result has a column for each choice of sides that some direction may meet: ±1, or 0 where either may hold.
    """
    tests: list[Term] = []
    conical = [node for node in slope.nodes if node.op == "branch" and node.width > 1]
    signs = variable(3, sum(node.width for node in conical))

    def step(node: Node, *args: tuple[Term, bool]) -> tuple[Term, bool]:
        """The term, and whether it scales with x."""
        terms, scaling = [term for term, _ in args], [scales for _, scales in args]
        if node.op == "branch" and node.width > 1 and scaling[0] and terms[0].width == node.width:
            first = sum(test.width for test in tests)
            tests.append(terms[0])
            return rebuild(node, signs[first : first + node.width], *terms[1:]), False
        by_constant = node.op == "mul" and any(scaling) and any(term.op == "constant" for term in terms)
        return rebuild(node, *terms), by_constant or (node.op in _SCALING and all(scaling))

    x, *others = inputs_of(slope)
    chosen = Program(term for term, _ in slope.fold(step, [(x, True), *((other, False) for other in others)]))
    if not tests:
        return slope, torch.zeros(0, 1, dtype=torch.float64)
    # A test that scales with x has one sign all along a ray, so the surface of a cube meets every choice.
    low, high = enclosure(Program([concat(tests)]), dim)(Taylor.box(*_direction_pieces(dim)))[0].bounds
    choices = (low > 0).double() - (high < 0).double()
    for _ in range(MOST_SWITCHES):
        undecided = (choices == 0) & ((choices == 0).cumsum(0) == 1)
        choices = torch.cat([choices + undecided.double(), choices - undecided.double()], dim=1).unique(dim=1)
    return chosen, torch.cat([choices, choices.new_zeros(signs.width - len(choices), choices.shape[1])])


def _positive_definite(matrix: Tensor) -> Tensor:
    """Whether each symmetric matrix is a product RᵀR plus a matrix that its diagonal dominates."""
    n, identity = matrix.shape[-1], torch.eye(matrix.shape[-1], dtype=matrix.dtype)
    margin = 1e3 * n * rounding(n) * matrix.abs().amax((-1, -2), keepdim=True)
    factor = torch.linalg.cholesky_ex((matrix - margin * identity).nan_to_num(0, 0, 0))[0]
    rest = matrix - factor @ factor.mT
    error = rounding(n) * (matrix.abs() + factor.abs() @ factor.abs().mT)
    return (2 * rest.diagonal(0, -1, -2) > (rest.abs() + error).sum(-1)).all(-1)


def _matrices(columns: Taylor, count: int) -> tuple[Tensor, Tensor]:
    """Each n boxes in turn hold the columns of one matrix. These are the middles and the radii of their transposes."""
    n = len(columns.center)
    middle, spread = (x.expand(n, count).T.reshape(-1, n, n) for x in (columns.center, columns.radius))
    return middle, spread


def _contracts(columns: Taylor, alpha: Tensor, steps: Taylor | None = None) -> Tensor:
    """For each matrix M of the columns, and K of the steps: whether vᵀMv + ‖Kv‖²/2 < −α·‖v‖² for all v ≠ 0."""
    middle, spread = _matrices(columns, len(alpha))
    middle, spread, alpha = -(middle + middle.mT) / 2, (spread + spread.mT) / 2, alpha.view(len(middle), -1)
    if steps is not None:  # by Schur's complement
        twice = 2 * torch.eye(alpha.shape[1]).to(alpha).expand_as(middle)
        middle, spread = (
            torch.cat([torch.cat([first, step], 2), torch.cat([step.mT, last], 2)], 1)
            for first, step, last in zip(
                (middle, spread), _matrices(steps, alpha.numel()), (twice, 0 * twice), strict=True
            )
        )
        alpha = torch.cat([alpha, 0 * alpha], 1)
    # For any positive w, Σ spreadᵢⱼ·|vᵢ·vⱼ| ≤ Σ vᵢ²·(spread·w)ᵢ/wᵢ.
    w = middle.diagonal(0, -1, -2).abs().clamp(1e-100, 1e100).rsqrt()
    uncertainty = ((spread @ w[..., None])[..., 0] / w + alpha) * WIDER
    return _positive_definite(middle - torch.diag_embed(uncertainty))


def _needed_rate(offset: Taylor, radius: Tensor | float) -> Tensor:
    """α, from L·f(center). The norm squares its entries, so what is added to it covers their underflow."""
    return (offset.center.abs() + offset.radius).norm(dim=0).add(1e-150) / radius


def _slopes(dynamics: Dynamics, shape: Ellipsoid) -> tuple[list[Program], Tensor]:
    """J(x)·u as programs of x, the parameters, u and a choice of sides, and those choices, as in `_by_direction`.

    At almost every point of a segment, one program holds with one of the choices.

    The hull of the slopes at a kink loses which entries of J change together, so each side of a switch through the
    centre gets a program of its own. That is valid whichever switches are picked.
    """
    n, z = dynamics.dim, dynamics.coordinates
    slope = Program(differentiate(dynamics.program, [variable(0, n), variable(1, z.width - n)], [variable(2, n)])[1])
    signs = torch.zeros(0, 1, dtype=torch.float64)
    if np.abs(shape.center).max() < 1e-12 and n <= SEARCHED_AXES and any(node.op == "branch" for node in slope.nodes):
        slope, signs = _by_direction(slope, n)
    if not (tests := tests_of(slope, "branch")):
        return [slope], signs
    terms, whole = terms_of(slope), torch.ones(z.width, 1, dtype=torch.float64)
    near = linear(shape.inverse, z[:n] * 1e-12) + shape.center
    at_center = Program([concat(terms[test] for test in tests)])(near, dynamics.parameters(z))
    low, high = enclosure(Program(at_center), z.width)(Taylor.box(0 * whole, whole))[0].bounds
    crossing = switches(slope, list(itertools.compress(tests, ((low <= 0) & (high >= 0))[:, 0].tolist())))
    if len(crossing) > MOST_SWITCHES:
        return [slope], signs
    choices = (
        {
            test: sign == positive
            for switch, positive in zip(crossing, sides, strict=True)
            for test, sign in switch.items()
        }
        for sides in itertools.product((True, False), repeat=len(crossing))
    )
    return [Program(side(slope, "branch", choice, True)) for choice in choices], signs


def contracting_radius(wanted: Contraction, radii: Sequence[float]) -> float | None:
    """The first of the radii at which the contraction is proved, for every parameter in the range."""
    dynamics, shape = wanted.dynamics, wanted.ellipsoid
    tick(dynamics.cost)
    n, z = dynamics.dim, dynamics.coordinates
    radius, axis = variable(2), variable(3, n)
    x = shape.with_radius(1.0).frame(z[:n] * radius)
    # Directions are written u = T·v with T ≈ L⁻¹, and each of `columns` is one column of a matrix TᵀPJT.
    programs, signs = _slopes(dynamics, shape)
    sides = variable(4, len(signs))
    slopes = [slope(x, dynamics.parameters(z), linear(shape.inverse, axis), sides)[0] for slope in programs]
    steps = [linear(shape.matrix, slope) for slope in slopes]
    columns = [linear(shape.inverse.T, linear(shape.matrix.T, step)) for step in steps]
    tick(dynamics.cost)
    f, push = dynamics.field(x), linear(shape.matrix, dynamics.field(0 * z[:n] + shape.center))
    columns = [provided_defined(column, f) for column in columns]
    enclose = enclosure(Program([push, *columns, *steps * dynamics.discrete]), z.width)
    radii = [value for value in radii if 1 / EXTREME < value < EXTREME]

    centres, widths = _parameter_pieces(len(dynamics.ranges))
    pieces = centres.shape[1] * signs.shape[1]
    group = max(1, min(8, 2**17 // (n * n * pieces * full_length(z.width))))
    for start in range(0, len(radii), group):
        tried = torch.tensor(radii[start : start + group], dtype=torch.float64)
        which, piece, way, unit = torch.cartesian_prod(
            *map(torch.arange, (len(tried), centres.shape[1], signs.shape[1], n))
        ).T
        states = torch.ones(n, len(which), dtype=torch.float64)
        box = Taylor.box(torch.cat([0 * states, centres[:, piece]]), torch.cat([states, widths[:, piece]]))
        constants = states[:0], tried[which][None], torch.eye(n, dtype=torch.float64)[:, unit]
        chosen = Taylor.constant(signs[:, way], z.width, 1 - signs[:, way].abs())
        offset, *entries = enclose(box, *(Taylor.constant(value, z.width) for value in constants), chosen)
        alpha = _needed_rate(offset, tried[which] * wanted.offset).clamp_min(wanted.rate)
        pairs = itertools.zip_longest(entries[: len(columns)], entries[len(columns) :])
        proved = torch.stack([_contracts(M, alpha, K) for M, K in pairs]).all(0).view(len(tried), pieces).all(1)
        if proved.any():
            return float(tried[proved][0])
    return None


def _charges(uncertainty: Tensor, epsilon: Tensor) -> tuple[Tensor, Tensor]:
    """a and b with Σ uncertaintyᵢⱼ·|wᵢ·uⱼ| ≤ Σ aᵢ·wᵢ² + Σ bⱼ·uⱼ². For ε > 0, |w·u| ≤ (ε·w² + u²/ε)/2."""
    epsilon, uncertainty = epsilon.clamp(1 / EXTREME, EXTREME), uncertainty * (WIDER / 2)
    return (uncertainty * epsilon).sum(1) + TINY, (uncertainty / epsilon).sum(0) + TINY


def _falls_within(dynamics: Dynamics, core: Ellipsoid) -> Callable[[float], bool]:
    """A test, with no search, of whether ‖L·d‖ decreases from the core out to a radius. Here d is x − center.

    f(x) = f(center) + A·d, where A is the mean of J along the segment. So it is enough that uᵀ·P·A·u < −α·uᵀ·P·u.
    """
    n, z, L, T = dynamics.dim, dynamics.coordinates, torch.tensor(core.matrix), torch.tensor(core.inverse)
    # The states' own axes keep J sparse. At |z| ≤ radius this box includes the ellipsoid of that radius.
    x = z[:n] * (T.norm(dim=1).numpy() * WIDER) + core.center
    (f,), (column,) = differentiate(dynamics.program, [x, dynamics.parameters(z)], [variable(1, n)])
    tick(dynamics.cost)
    push = linear(core.matrix, dynamics.field(0 * z[:n] + core.center))
    enclose = enclosure(Program([push, provided_defined(column, f)]), z.width)
    axes, directions = Taylor.constant(torch.eye(n, dtype=L.dtype), z.width), Taylor.constant(T, 1)
    weights = directions.mapped(L).mapped(L.T)  # P·T

    def falls(radius: float) -> bool:
        slope = Taylor.constant(0 * L, 1)
        for stretch in range(1, STRETCHES + 1):
            reach = L.new_ones(z.width, 1)
            reach[:n] = radius * stretch / STRETCHES
            offset, J = enclose(Taylor.box(0 * reach.expand(-1, n), reach.expand(-1, n)), axes)
            slope += Taylor.constant(J.center.expand(n, n), 1, J.radius).scaled(L.new_tensor(1 / STRETCHES))
        by_row, by_column = _charges(slope.radius, T.norm(dim=1) / weights.center.norm(dim=1)[:, None])
        inner = directions.mapped(slope.center) + weights.scaled(by_row[:, None])
        columns = (inner.mapped(L).mapped(L.T) + directions.scaled(by_column[:, None])).mapped(T.T)
        return bool(_contracts(columns, _needed_rate(offset, core.radius).expand(n)))

    return falls


def falling_radius(dynamics: Dynamics, core: Ellipsoid, limit: float, budget: Budget) -> float:
    """A radius, from the core's up to `limit`, out to which the norm is proved to decrease by a matrix inequality.

    Its cost grows with a power of the number of states, where that of a search is exponential.
    """
    if dynamics.coordinates.width <= SEARCHED_AXES or dynamics.discrete or not core.radius < limit < EXTREME:
        return core.radius
    low, high = core.radius, limit
    with suppress(OutOfTime):
        falls = _falls_within(dynamics, core)
        if falls(limit):
            return limit
        while high > 1.005 * low and not budget.cut_short:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if falls(middle) else (low, middle)
    return low

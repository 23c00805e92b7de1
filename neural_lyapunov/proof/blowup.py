"""Proving that W decreases right up to an equilibrium at which its rate vanishes faster than any enclosure can follow.

Each state near the equilibrium is reached from a direction v, on the surface of a cube, by a scale ρ in (0, 1]. If
sympy shows that g and its first m − 1 derivatives in ρ are 0 at ρ = 0, then g/ρᵐ is a mean of the m-th, over m!.
That has a margin all the way to ρ = 0, so the ordinary search can bound it.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import sympy as sp

from ..clock import tick
from ..frontends.formulas import written_length
from ..frontends.lowering import lower, to_sympy
from ..graph.derivative import differentiate
from ..graph.terms import Node, Program, Term, apply, concat, provided_defined, rebuild, variable
from ..sets.cover import Cover
from ..sets.ellipsoid import WIDER
from ..systems.change import change
from ..theorems.obligations import Bound, Vanishing, homogeneous_function
from .identities import is_zero
from .switching import SYMPY_CANNOT, inputs_of, reading

HIGHEST_ORDER = 12
LONGEST = 20_000  # numbers, names and signs in a formula that sympy is asked to expand
HIGHEST_DEGREE, MOST_MONOMIALS = 100, 50_000  # of such a formula, once it is expanded
SCALE = sp.Symbol("rho", positive=True)


@dataclass(frozen=True)
class Quotient(Bound):
    """The objective and the set are given. The last two coordinates place ρ, and the part of it at which a mean is."""

    objective: Term
    cover: Cover = field(compare=False)  # a term compares by identity, so the objective tells one bound from another

    @property
    def statement(self) -> str:
        return "the lowest-order terms make the equilibrium attractive"

    @property
    def coordinates(self) -> Term:
        return variable(0, self.dynamics.coordinates.width + 2)

    def terms(self) -> tuple[Term, Cover]:
        return self.objective, self.cover


def _can_expand(program: Program, unknowns: int) -> bool:
    """A short formula may have a vast expansion, and no deadline stops sympy."""

    def degree(node: Node, *args: float) -> float:
        if node.op == "constant":
            return 0.01  # its powers are written out too
        if node.op == "pow":
            return math.inf
        if node.op == "mul":
            return sum(args)
        return max(args) * (2 if node.op == "square" else max(1, abs(node.data)) if node.op == "power" else 1)

    highest = max(program.fold(degree, [1.0] * len(inputs_of(program))))
    return highest <= HIGHEST_DEGREE and math.comb(int(highest) + unknowns, unknowns) <= MOST_MONOMIALS


def _scale_outside(e: sp.Expr) -> sp.Expr:
    """The expression with ρ taken out of the kinks and roots at the equilibrium, where it only scales them."""

    def parts(*args: sp.Expr) -> tuple[sp.Expr, list[sp.Expr]]:
        sums = [sp.expand(arg) for arg in args]
        power = min((t.as_coeff_exponent(SCALE)[1] for s in sums for t in sp.Add.make_args(s) if t != 0), default=0)
        return SCALE**power, [sp.expand(each / SCALE**power) for each in sums]

    def step(part: sp.Basic) -> sp.Basic:
        if isinstance(part, sp.Rel):
            return part.func(parts(part.lhs - part.rhs)[1][0], 0)
        factor, inner = parts(*(part.args[:1] if part.is_Pow else part.args))
        return factor**part.exp * inner[0] ** part.exp if part.is_Pow else factor * part.func(*inner)

    kinks = (sp.Abs, sp.Max, sp.Min, sp.Rel)
    return e.replace(lambda p: p.has(SCALE) and (isinstance(p, kinks) or (p.is_Pow and not p.exp.is_integer)), step)


def _split(e: sp.Expr, order: int) -> tuple[sp.Expr, sp.Expr]:
    """low and high, such that the expanded expression is low + ρ^order·high."""
    terms = sp.Add.make_args(e)
    high = [term for term in terms if term.as_coeff_exponent(SCALE)[1] >= order]
    return e - sp.Add(*high), sp.Add(*(term / SCALE**order for term in high))


def _order(expressions: list[sp.Expr]) -> int:
    """How many of the first derivatives in ρ, from the value on, are zero at ρ = 0 in all of the expressions."""
    for order in range(HIGHEST_ORDER):
        tick(0.01)
        if not all(is_zero(sp.diff(_split(e, order + 1)[0], SCALE, order).subs(SCALE, 0)) for e in expressions):
            return order
    return HIGHEST_ORDER


def _smooth_in_scale(program: Program) -> Program:
    """A choice that ρ can switch must not be crossed. Any other keeps one piece along a ray, so a hull serves."""

    def step(node: Node, *args: tuple[Term, bool]) -> tuple[Term, bool]:
        terms = [term for term, _ in args]
        if node.op in ("branch", "piecewise"):
            return apply("piecewise" if args[0][1] else "branch", *terms), any(scaled for _, scaled in args)
        if node.op == "norm_rate":  # its bound serves for the first derivative alone
            return terms[0] * terms[1] ** -0.5, any(scaled for _, scaled in args)
        return rebuild(node, *terms), any(scaled for _, scaled in args)

    return Program(term for term, _ in program.fold(step, [(x, i == 0) for i, x in enumerate(inputs_of(program))]))


def _divided(expressions: list[sp.Expr], symbols: list[sp.Symbol], rho: Term, part: Term, others: Term) -> Term | None:
    """Values among whose means are the expressions over the highest power of ρ that divides them all, if one does."""
    expressions = [sp.expand(_scale_outside(e)) for e in expressions]
    if not (order := _order(expressions)):
        return None
    inputs = [variable(0), variable(1, len(symbols))]
    known = {SCALE: inputs[0], **dict(zip(symbols, inputs[1].split(), strict=True))}
    low, high = (Program([concat(lower(e, known))]) for e in zip(*(_split(e, order) for e in expressions), strict=True))
    for _ in range(order):
        (value,), (rate,) = differentiate(low, inputs, [1])
        low = _smooth_in_scale(Program([provided_defined(rate, value)]))
    return low(part * rho, others)[0] * (1 / math.factorial(order)) + high(rho, others)[0]


@lru_cache(8)
def quotient(asked: Vanishing) -> Quotient | None:
    """A bound that implies what is asked. None if the formulas do not allow one."""
    dynamics, n = asked.dynamics, asked.dynamics.dim
    if dynamics.held is not None or written_length(dynamics.program) + written_length(asked.function) > LONGEST:
        return None
    if min(asked.weights) < 1 or (asked.homogeneous and (dynamics.discrete or set(asked.weights) != {1})):
        return None
    try:
        with np.errstate(all="ignore"):  # what overflows is undefined, and so fails
            return _quotient(asked, list(sp.symbols(f"v:{n + len(dynamics.ends)}", real=True)))
    except SYMPY_CANNOT:
        return None


def _quotient(asked: Vanishing, symbols: list[sp.Symbol]) -> Quotient | None:
    dynamics, shape, n, modes = asked.dynamics, asked.ellipsoid, asked.dynamics.dim, np.array(asked.modes)
    z = variable(0, len(symbols) + 2)
    rho, part, ranges = (1 + z[-2]) * 0.5, (1 + z[-1]) * 0.5, dynamics.parameters(z)
    state, values = variable(0, n), variable(1, len(dynamics.ends))
    (motion,) = dynamics.program(state, values)
    local = motion if asked.homogeneous else change(asked.function, state, motion, discrete=dynamics.discrete)[1]
    if not _can_expand(Program([motion, local]), len(symbols)):
        return None
    # At ρ = 1 the cube holds the ellipsoid, about the centre as it is read too, and though squares underflow in a norm.
    slack = 1e-14 * np.abs(modes) @ (np.abs(shape.center) + shape.radius * np.abs(shape.inverse).sum(1))
    v = z[:n] * (shape.radius * (np.linalg.norm(modes @ shape.inverse, axis=1) + 1e-150) * WIDER + slack)
    inverse = sp.Matrix([[reading(entry) for entry in row] for row in asked.modes]).inv()
    offsets = inverse * sp.Matrix([SCALE**weight * s for weight, s in zip(asked.weights, symbols, strict=False)])
    point = [reading(entry) + offset for entry, offset in zip(shape.center.tolist(), offsets, strict=True)]
    known = {SCALE: rho, **dict(zip(symbols, v.split(), strict=False))}
    x, direction = concat(lower(point, known)), concat(lower(offsets.subs(SCALE, 1), known))

    def written(*terms: Term) -> list[sp.Expr]:
        return [e for column in to_sympy(Program(terms), [point, symbols[n:]], reading) for e in column]

    if not all(is_zero(e.subs(SCALE, 0)) for e in written(motion)):
        return None
    if (divided := _divided(written(local), symbols, rho, part, concat([v, ranges]))) is None:
        return None
    if asked.homogeneous:
        W = Program([homogeneous_function(asked.function, shape.matrix, state)])
        (value,), (rate,) = differentiate(W, [direction], [divided])
    else:
        (value,), rate = asked.function(x), divided
    # sympy may have cancelled a pole or a jump, so the dynamics must be defined as they are written.
    rate = provided_defined(rate, value, dynamics.program(x, ranges)[0])
    # Beyond an edge nothing is asked. With unequal weights the side of a state may change along its ray.
    straight = [len({w for w, entry in zip(asked.weights, row, strict=True) if entry}) == 1 for row in inverse.tolist()]
    inside = [-side * direction[axis] for axis, side in asked.domain.edges(shape.center) if straight[axis]]
    return Quotient(dynamics, -rate, Cover(x, inside, np.c_[np.eye(n), -np.eye(n)]), threshold=0.0)

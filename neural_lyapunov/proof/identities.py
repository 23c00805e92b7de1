"""What no enclosure can show, since it holds with no margin: that something is exactly zero. sympy decides these."""

from functools import lru_cache

import numpy as np
import sympy as sp

from ..graph.terms import Node, Program, Term, as_term, concat, rebuild, variable
from ..systems.change import Dynamics
from ..theorems.obligations import Rest, Seal
from .switching import SYMPY_CANNOT, formulas, inputs_of, reading, symbols_of

_JUMPING = ("piecewise", "floor", "atan2")
_KEEP_ZERO = ("linear", "rows", "neg", "square", "sin", "tan", "sinh", "tanh", "atan", "abs", "relu", "add", "sub")


def is_zero(e: sp.Expr) -> bool:
    return sp.expand(sp.piecewise_fold(e) if e.has(sp.Piecewise) else e) == 0


def _without_zeros(terms: list[Term]) -> list[Term]:
    """The same values wherever they are defined, with what is plainly zero cut off. sympy is then spared a network."""

    def step(node: Node, *args: Term) -> Term:
        zeros = [arg.op == "constant" and not arg.data.any() for arg in args]
        gone = any(zeros) if node.op == "mul" else node.op in _KEEP_ZERO and all(zeros)
        return as_term(np.zeros(node.width)) if gone else rebuild(node, *args)

    return (program := Program(terms)).fold(step, inputs_of(program))


def _balance(dynamics: Dynamics, x: Term, ranges: Term) -> Term:
    """What is zero at an equilibrium."""
    held = dynamics.held
    return dynamics.program(x, ranges)[0] if held is None else held.plant(x, ranges, *held.law(x, ranges))[0]


@lru_cache(16)
def _rests(dynamics: Dynamics, center: tuple[float, ...]) -> bool:
    n, k = dynamics.dim, len(dynamics.ends)
    x, ranges, others = variable(0, n), variable(1, k), variable(2, k)
    if all(map(is_zero, formulas(_without_zeros(_balance(dynamics, as_term(center), ranges).split())))):
        return True
    # The equilibrium is not known exactly. But an equation such as θ̇ = ω may fix the states on which it matters.
    rates, known = [sp.expand(rate) for rate in formulas(_balance(dynamics, x, ranges).split())], x.split()
    for i, symbol in enumerate(symbols_of(0, n)):
        gap = symbol - reading(center[i])
        if any((c := rate.coeff(symbol)).is_number and c.is_nonzero and is_zero(rate - c * gap) for rate in rates):
            known[i] = as_term(center[i])
    changed = concat((others if i in dynamics.varying else ranges)[i] for i in range(len(dynamics.ends)))
    first, second = (_balance(dynamics, concat(known), each).split() for each in (ranges, changed))
    both = formulas(_without_zeros(first + second))
    return all(is_zero(a - b) for a, b in zip(both[:n], both[n:], strict=True))


def rests(asked: Rest) -> bool:
    center, shape = asked.ellipsoid.center, asked.ellipsoid
    if not shape.holds(center - 4 * np.spacing(np.abs(center)), center + 4 * np.spacing(np.abs(center))):
        return False  # the centre as it is read might lie outside
    try:
        return _rests(asked.dynamics, tuple(center.tolist()))
    except SYMPY_CANNOT:
        return False


@lru_cache(16)
def seals(asked: Seal) -> bool:
    """For a flow, the rate on the face is zero or points inward. For a map, no state is sent beyond the face."""
    dynamics, domain, (axis, side) = asked.dynamics, asked.domain, asked.face
    n, k, held, bound = (
        dynamics.dim,
        len(dynamics.ends),
        dynamics.held,
        (domain.upper if side > 0 else domain.lower)[axis],
    )
    x, ranges = variable(0, n), variable(1, k)
    if dynamics.discrete and held is None:
        gap = x[axis] + dynamics.program(x, ranges)[0][axis] - bound
    else:
        field = dynamics.program if held is None else held.plant
        inputs = variable(2, 0 if held is None else held.law(x, ranges)[0].width)
        # Where the rate is not Lipschitz, a solution may leave a face on which it is zero.
        nodes = Program([field(x, ranges, inputs)[0][axis]]).nodes
        if any(node.op in _JUMPING or (node.op == "power" and 0 < node.data < 1) for node in nodes):
            return False
        gap = field(concat(bound if i == axis else x[i] for i in range(n)), ranges, inputs)[0][axis]
    # Each variable runs over its range as t runs over the positive numbers. The ends follow by continuity.
    ends = [*zip(domain.lower.tolist(), domain.upper.tolist(), strict=True), *dynamics.ends]
    spans = {
        symbol: (reading(low) + reading(high) * t) / (1 + t)
        for symbol, (low, high) in zip(symbols_of(0, n) + symbols_of(1, k), ends, strict=True)
        for t in [sp.Dummy(positive=True)]
    }
    try:
        inward = sp.expand(-side * formulas(_without_zeros([gap]))[0])
        return any(form(inward).xreplace(spans).factor().is_nonnegative for form in (sp.factor_terms, sp.factor))
    except SYMPY_CANNOT:
        return False

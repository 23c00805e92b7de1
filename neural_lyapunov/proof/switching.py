"""Switching surfaces, or *switches*: where a choice of the graph changes sides."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache

import sympy as sp
from sympy.polys.polyerrors import BasePolynomialError

from ..frontends.lowering import to_sympy
from ..graph.terms import Node, Program, Term, rebuild, variable
from .enclosure import CONSTANT_ERROR

SYMPY_CANNOT = (TypeError, ValueError, NotImplementedError, ArithmeticError, BasePolynomialError)
LARGEST_FORMULA = 400  # sympy could take very long over more, so a larger part stands as an unknown of its own


@lru_cache(4096)
def reading(value: float) -> sp.Expr:
    """A simple number that the constant's enclosure includes, so that 3 × 0.1 and 0.3 are the same."""
    exact = Fraction(value)
    if value.is_integer():
        return sp.Rational(exact)
    for candidate in (
        sp.Rational(exact.limit_denominator(10**6)),
        sp.Rational(Fraction(value / math.pi).limit_denominator(360)) * sp.pi,
        sp.Rational(f"{value:.14g}"),
    ):
        if abs(candidate - sp.Rational(exact)).evalf(30) <= 0.99 * CONSTANT_ERROR * abs(value):
            return candidate
    return sp.Rational(exact)


def _size(node: Node, sizes: Sequence[float]) -> float:
    """A rough measure of what sympy would have to expand."""
    if node.op.startswith("guard"):
        return sizes[1]
    if node.op in ("linear", "power"):
        return 2 * sizes[0] * (node.data.shape[1] if node.op == "linear" else max(1, abs(node.data)))
    return (1 + sum(sizes)) * {"square": 2, "exp": 6, "sinh": 6, "cosh": 6, "pow": 40}.get(node.op, 1)


def inputs_of(program: Program) -> list[Term]:
    widths = {node.data: node.width for node in program.nodes if node.op == "input"}
    return [variable(i, widths.get(i, 0)) for i in range(max(widths, default=-1) + 1)]


def formulas(terms: Sequence[Term]) -> list[sp.Expr]:
    """Scalar terms as sympy expressions in common real symbols. Each equals its term wherever that is defined."""
    program = Program(terms)
    inputs = inputs_of(program)
    inputs += [variable(i, 0) for i in range(len(inputs), 3)]  # so that no unknown takes the name of a state or a range

    def step(node: Node, *args: tuple[Term, float]) -> tuple[Term, float]:
        if (size := _size(node, [size for _, size in args])) <= LARGEST_FORMULA:
            return rebuild(node, *(term for term, _ in args)), size
        inputs.append(variable(len(inputs), node.width))
        return inputs[-1], 1.0

    small = Program(term for term, _ in program.fold(step, [(x, 0.0) for x in inputs]))
    symbols = [symbols_of(k, x.width) for k, x in enumerate(inputs)]
    return [column[0] for column in to_sympy(small, symbols, reading)]


def symbols_of(index: int, width: int) -> list[sp.Symbol]:
    """Those that stand for one input in `formulas`."""
    return [sp.Symbol(f"x{index}_{i}", real=True) for i in range(width)]


def terms_of(program: Program, op: str = "", first: Mapping[int, bool] | None = None) -> list[Term]:
    """Every node as a term. A scalar choice `op` whose test is a key of `first` becomes its first or second piece."""
    terms: list[Term] = []
    for node in program.nodes:
        if node.op == "input":
            terms.append(variable(node.data, node.width))
        elif first and node.op == op and node.width == 1 and node.args[0] in first:
            terms.append(terms[node.args[1 if first[node.args[0]] else 2]])
        else:
            terms.append(rebuild(node, *(terms[i] for i in node.args)))
    return terms


def tests_of(program: Program, op: str) -> list[int]:
    """The positions of the tests of the scalar choices `op`."""
    return list(dict.fromkeys(node.args[0] for node in program.nodes if node.op == op and node.width == 1))


def switches(program: Program, tests: Sequence[int]) -> list[dict[int, bool]]:
    """The tests in groups that are constant multiples of each other; with each, whether it has the group's sign."""
    terms = terms_of(program)
    groups: dict[sp.Expr, dict[int, bool]] = {}
    try:
        for test, formula in zip(tests, formulas([terms[test] for test in tests]), strict=True):
            parts = (formula := sp.expand(formula)).as_coefficients_dict()
            factor = parts[max(parts, key=sp.default_sort_key)]
            key = sp.expand(formula / factor) if factor.is_nonzero and not formula.has(sp.nan, sp.zoo) else sp.Dummy()
            groups.setdefault(key, {})[test] = bool(factor.is_positive)
    except SYMPY_CANNOT:
        return [{test: True} for test in tests]
    return list(groups.values())


def side(program: Program, op: str, switch: Mapping[int, bool], positive: bool) -> list[Term]:
    """The program's outputs as they are on one side of the switch."""
    terms = terms_of(program, op, {test: sign == positive for test, sign in switch.items()})
    return [terms[i] for i in program.outputs]

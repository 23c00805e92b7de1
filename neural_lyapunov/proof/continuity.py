"""Showing that an expression is continuous across a switch, so that the prover may pass through it.

Take all the choices in the expression that turn on one test t. Deciding them for t > 0, t < 0 and t = 0 gives three
formulas. If these agree wherever t = 0, the expression is a "branch" between the first two. That reaches a Piecewise
whose pieces meet, and also sign(v)·v², whose jump only the product removes. Whatever is not shown stays a jump.
"""

from collections.abc import Iterator

import sympy as sp

from ..clock import tick
from ..errors import UnsupportedError
from ..graph.operations import ASSERTING
from ..graph.terms import Node, Program, Term, apply, provided_defined, rebuild
from .switching import SYMPY_CANNOT, formulas, inputs_of, side, switches, terms_of, tests_of

MOST_ATTEMPTS = 300  # in one program


def _solutions(test: sp.Expr) -> Iterator[list[tuple[sp.Expr, sp.Expr]]]:
    """Lists of substitutions, each list such that every zero of the test satisfies one of its entries."""
    if not test.free_symbols:
        return
    whole = sp.Poly(test)  # a polynomial in the symbols and in whatever functions of them it holds
    for k, part in enumerate(whole.gens):
        powers = [sp.S.Zero] * (whole.degree(k) + 1)
        for exponents, coefficient in whole.terms():
            others = (other**e for other, e in zip(whole.gens, exponents, strict=True) if other != part)
            powers[exponents[k]] += sp.Mul(coefficient, *others)
        if part.is_number or not (powers[-1].is_number and powers[-1].is_nonzero):
            continue
        if len(powers) == 2:
            yield [(part, -powers[0] / powers[1])]
        elif len(powers) == 3:
            root = sp.sqrt(powers[1] ** 2 - 4 * powers[0] * powers[2])
            yield [(part, (sign * root - powers[1]) / (2 * powers[2])) for sign in (1, -1)]


def _is_zero(value: sp.Expr) -> bool:
    if sp.expand(value) == 0:
        return True
    # Simplifying is slow, above all for a Piecewise, so it is tried only on a plain formula that looks like zero.
    if value.has(sp.Piecewise):
        return False
    sample = value.subs({symbol: 0.1 + 0.07 * i for i, symbol in enumerate(sp.ordered(value.free_symbols))})
    return bool(abs(complex(sample.evalf())) < 1e-12 and sp.simplify(value) == 0)


def _vanishes(gap: sp.Expr, test: sp.Expr) -> bool:
    """Whether the gap is zero wherever the test is."""
    if gap == 0 or (test.is_number and test.is_nonzero):
        return True
    if any(all(_is_zero(gap.subs(*zero)) for zero in zeros) for zeros in _solutions(test)):
        return True
    kinks = list(sp.ordered(test.atoms(sp.Abs, sp.Max, sp.Min)))
    if not 0 < len(kinks) <= 3:
        return False
    kink = kinks[0]
    cases = [kink.args[0], -kink.args[0]] if isinstance(kink, sp.Abs) else kink.args
    return all(_vanishes(gap.xreplace({kink: case}), test.xreplace({kink: case})) for case in cases)


def _bridged(program: Program, switch: dict[int, bool]) -> Term | None:
    """The program's output as a branch, if it is continuous across this switch."""
    terms, (position, sign) = terms_of(program), next(iter(switch.items()))
    (above,), (below,) = (side(program, "piecewise", switch, positive) for positive in (sign, not sign))
    on = terms_of(program, "piecewise", dict.fromkeys(switch, True))[program.outputs[0]]
    try:
        test, a, b, c = formulas([terms[position], above, below, on])
        if test.has(sp.nan, sp.zoo) or not (_vanishes(a - b, test) and _vanishes(a - c, test)):
            return None
    except SYMPY_CANNOT:
        return None
    # sympy may have cancelled a pole, so the tests and the value on the switch must still be defined.
    needed = [terms[other] for other in switch if other != position]
    *pieces, third = Program([above, below, on]).outputs
    return provided_defined(apply("branch", terms[position], above, below), *needed, *[on] * (third not in pieces))


class _Joiner:
    def __init__(self) -> None:
        self.attempts = 0

    def step(self, node: Node, *args: tuple[Term, bool]) -> tuple[Term, bool]:
        """The node's term, and whether it may still jump."""
        term = rebuild(node, *(arg for arg, _ in args))
        if node.op.startswith("guard"):
            return args[1]
        if not (node.op == "piecewise" or any(jumps for _, jumps in args)):
            return term, False
        joined, jumps = self.join(term)
        if jumps and node.op == "piecewise" and (unfolded := self.unfolded(*term.args)) is not None:
            return unfolded, False
        return joined, jumps

    def join(self, term: Term) -> tuple[Term, bool]:
        tick()
        program = Program([term])
        if term.width == 1 and self.attempts < MOST_ATTEMPTS:
            for switch in switches(program, tests_of(program, "piecewise")):
                self.attempts += 1
                if self.attempts <= MOST_ATTEMPTS and (bridged := _bridged(program, switch)) is not None:
                    return self.join(bridged)
        return term, any(node.op == "piecewise" for node in program.nodes)

    def unfolded(self, test: Term, a: Term, b: Term) -> Term | None:
        """A choice on c − |u| or |u| − c, joined for each sign of u alone, since its pieces may test u itself."""
        kink = next((arg for arg in test.args if arg.op == "abs"), None)
        if test.op != "sub" or kink is None or test.width > 1:
            return None
        u = kink.args[0]
        tests = (apply("sub", *(size if arg is kink else arg for arg in test.args)) for size in (u, -u))
        term, jumps = self.join(apply("piecewise", u, *(self.join(apply("piecewise", t, a, b))[0] for t in tests)))
        return None if jumps else term


def join_switches(program: Program) -> Program:
    """The same function, with a branch in the place of each jump that is shown to be none."""
    if all(node.op != "piecewise" for node in program.nodes):
        return program
    return Program(term for term, _ in program.fold(_Joiner().step, [(x, False) for x in inputs_of(program)]))


def require_formula(name: str, program: Program) -> None:
    """Only this module may decide that a choice is a continuous "branch"."""
    for node in program.nodes:
        if node.op == "external" or node.op in ASSERTING:
            why = getattr(node.data, "why_unprovable", "it is not a formula, or holds the derivative of a kink.")
            raise UnsupportedError(f"{name} cannot be proved: {why}")


def provable(name: str, program: Program) -> Program:
    """The program as it is enclosed."""
    require_formula(name, program)
    return join_switches(program)

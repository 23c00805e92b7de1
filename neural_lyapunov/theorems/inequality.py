"""An inequality in V and V̇. This one object is trained on, proved, drawn, stored and printed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..candidate import lower_conditions
from ..conditions.condition import Condition, excess, split_claim
from ..conditions.declaration import V_of, dVdt_of, state_symbols
from ..conditions.notation import as_difference, as_text, in_vectors
from ..frontends.formulas import written_length
from ..frontends.lowering import to_sympy
from ..graph.derivative import differentiate
from ..graph.evaluation import Compiled
from ..graph.terms import Program, Term, apply, as_term, variable
from ..systems.system import System

At = Callable[[Term], tuple[Term, Term]]  # gives V and V̇ at a point
LONGEST_SHOWN = 1000  # operations for each state
VALUE, RATE = 2, 3  # the inputs that are V(x) and V̇(x)


@dataclass(frozen=True, eq=False)
class Inequality:
    """g ≤ 0, or g < 0 if it is `strict`, wherever each of its premises p ≤ 0 holds.

    The programs take x, x₀, V(x) and V̇(x), and then V and V̇ at each of the other `points` that it reads. Each of those
    points is a program of the inputs before its own.
    """

    name: str
    g: Program
    premises: tuple[Program, ...] = ()
    points: tuple[Program, ...] = ()
    strict: bool = False

    @staticmethod
    def of(condition: Condition, dim: int) -> Inequality | None:
        """What a condition states; None if it is not checked, or states residuals alone."""
        if not condition.checked or (claim := condition.claim(*state_symbols(dim))) is None:
            return None
        (premises, comparison), points = split_claim(claim), list[Program]()

        def read(which: int, point: Term) -> Term:
            points.append(Program([point]))
            return variable(which + 2 * len(points))

        x, x0, here = variable(0, dim), variable(1, dim), (variable(VALUE), variable(RATE))
        parts = map(excess, (comparison, *premises))
        g, *others = lower_conditions(parts, x, x0, here, lambda p: read(VALUE, p), lambda p: read(RATE, p))
        strict = comparison.rel_op in ("<", ">")
        return Inequality(condition.kind, Program([g]), tuple(Program([p]) for p in others), tuple(points), strict)

    def with_programs(self, convert: Callable[[Program], Program]) -> Inequality:
        premises, points = (tuple(map(convert, programs)) for programs in (self.premises, self.points))
        return Inequality(self.name, convert(self.g), premises, points, self.strict)

    def inputs(self, x: Term, x0: Term, here: tuple[Term, Term], *at: Callable[[Term], Term]) -> list[Term]:
        """`here` is V and V̇ at x. `at` gives each of them at another point, and is called only if that is read."""
        inputs, read = [x, x0, *here], _read(self.g, *self.premises, *self.points)
        for point in self.points:
            (place,), first = point(*inputs), len(inputs)
            inputs += [function(place) if first + i in read else as_term(0) for i, function in enumerate(at)]
        return inputs

    def terms(self, x: Term, x0: Term, at: At) -> list[Term]:
        """g, and then each premise's p."""
        inputs = self.inputs(x, x0, at(x), lambda point: at(point)[0], lambda point: at(point)[1])
        return [program(*inputs)[0] for program in (self.g, *self.premises)]

    def solved_for(self, which: int, inputs: list[Term]) -> Term:
        """g in the units of `VALUE` or of `RATE`, if it is linear in that, and else as it is. Its sign is unchanged."""
        unknowns = [variable(i, term.width) for i, term in enumerate(inputs)]
        (g,), (slope,) = differentiate(self.g, unknowns, [*[None] * which, 1])
        linear = which not in _read(Program([slope]))
        return Program([g / (apply("abs", slope) + 1e-30) if linear and slope.number != 0 else g])(*inputs)[0]

    @property
    def rate(self) -> float:
        """k, if the inequality reads V̇ + k·V ≤ 0, and 0 if it reads more than V and V̇. It is only ever a hint."""
        if not _read(self.g) <= {VALUE, RATE}:
            return 0.0
        by_value, by_rate = Compiled(self.g).at(*np.eye(4)[:, 2:, None])[:, 0]
        return float(by_value / by_rate) if by_value > 0 and by_rate > 0 else 0.0

    def text(self, system: System) -> str:
        """It is written out from the programs, so it says what is proved whatever a file may call it."""
        if sum(map(written_length, (self.g, *self.premises, *self.points))) > LONGEST_SHOWN * system.dim:
            return f"a {self.name} condition that is too long to show"
        x, x0 = state_symbols(system.dim)
        inputs = [list(x), list(x0), [V_of(x)], [dVdt_of(x)]]
        for point in self.points:
            (place,) = to_sympy(point, inputs)
            inputs += [[V_of(place)], [dVdt_of(place)]]
        parts = (in_vectors(to_sympy(p, inputs)[0][0], x, x0) for p in (self.g, *self.premises))
        g, *premises = (as_text(as_difference(part) if system.discrete else part) for part in parts)
        where = " where " + " and ".join(f"{p} ≤ 0" for p in premises) if premises else ""
        return f"{g} {'<' if self.strict else '≤'} 0{where}"


def _read(*programs: Program) -> set[int]:
    return {node.data for program in programs for node in program.nodes if node.op == "input"}


FALLING = Inequality("", Program([variable(RATE)]), strict=True)  # V̇ < 0, which every region needs

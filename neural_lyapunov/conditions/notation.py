"""Formulas as a paper writes them, in text and in LaTeX: V(x) for V(x1, x2), and ‖x − x₀‖² for a sum of squares."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from ..frontends.lowering import Gate
from ..frontends.verbatim import verbatim

X, X0 = sp.Symbol("x"), sp.Symbol("x_0")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉", "_")
_LATEX_NAMES = {
    "x⁺": "x^{+}",
    "V": "V",
    "V̇": r"\dot V",
    "φ": r"\varphi",
    "φc": r"\varphi^c",
    "ρ": r"\rho",
    "σ": r"\sigma",
}


class Formula(NamedTuple):
    """Mathematics that is no sympy expression, in both of its spellings."""

    text: str
    latex: str


CHAIN_RULE = Formula("V̇(x) = ∇V(x)·ẋ", r"\dot V(x) = \nabla V(x) \cdot \dot x")


class Norm(sp.Function):
    """The Euclidean length of a vector."""


class Difference(sp.Function):
    """V(x⁺) − V(x). It is one term, so that its two parts stay together."""


class Bracketed(sp.Function):
    """A `Difference` as a factor."""


def in_vectors(e: Any, x: np.ndarray, x0: np.ndarray) -> Any:
    """The expression with whole vectors in the place of their entries, wherever it treats all entries alike."""
    places = {entry: (name, i, len(x)) for name, point in ((X, x), (X0, x0)) for i, entry in enumerate(point)}

    def as_entry(part: sp.Expr) -> tuple[sp.Expr, int, int] | None:
        """(v, i, n) if the part is entry i of the vector expression v, of n entries."""
        if isinstance(part, AppliedUndef) and hasattr(part, "place"):
            name, i, n = part.place
            return sp.Function(name)(*part.args), i, n
        if part.is_Add and len(part.args) == 2 and (signs := _difference(part)):
            a, b = map(as_entry, signs)
            return (a[0] - b[0], a[1], a[2]) if a and b and a[1:] == b[1:] and a[0] != b[0] else None
        return places.get(part)

    def fold_squares(terms: list[sp.Expr]) -> list[sp.Expr]:
        squares = defaultdict(list)
        for term in terms:
            scale, rest = term.as_coeff_Mul()
            if rest.is_Pow and rest.exp == 2 and (entry := as_entry(rest.base)):
                squares[scale, entry[0], entry[2]].append((entry[1], term))
        for (scale, vector, n), found in squares.items():
            if sorted(i for i, _ in found) == list(range(n)):
                terms = [term for term in terms if term not in dict(found).values()] + [scale * Norm(vector) ** 2]
        return terms

    def walk(part: Any) -> Any:
        args = [walk(arg) for arg in part.args]
        if isinstance(part, AppliedUndef):
            entries = [as_entry(arg) or (None,) for arg in args]
            if entries == [(entries[0][0], i, len(args)) for i in range(len(args))]:
                args = [entries[0][0]]
        elif part.is_Add:
            args = fold_squares(args)
        elif part.is_Mul and args[0].is_Float and (abs(args[0]) - 1).is_zero:
            return sp.sign(args[0]) * verbatim(sp.Mul, *args[1:])
        elif isinstance(part, Gate):
            return verbatim(sp.Mul, *args)
        elif part.is_Mul and len(args) == 2 and _is_extreme(args[0]) and isinstance(args[1], sp.exp):
            # sympy's own doing: it writes exp(50·(V − 1.0)) as 1.9e-22·exp(50·V).
            return sp.sign(args[0]) * verbatim(sp.exp, args[1].exp + sp.log(abs(args[0])))
        return part if args == list(part.args) else verbatim(part.func, *args)

    return walk(e) if isinstance(e, sp.Basic) else e


def as_difference(e: Any) -> Any:
    """A formula that has been through `in_vectors`, with V(x⁺) − V(x) in the place of V̇(x). Other things pass as is."""
    if not isinstance(e, sp.Basic):
        return e
    if isinstance(e, AppliedUndef) and e.name == "V̇":
        return Difference(*e.args)
    args = [as_difference(arg) for arg in e.args]
    if isinstance(e, sp.Mul | sp.Pow):
        args = [Bracketed(arg) if isinstance(arg, Difference) else arg for arg in args]
    return e if args == list(e.args) else verbatim(e.func, *args)


def _is_extreme(e: sp.Expr) -> bool:
    return bool(e.is_Float and e and not 1e-6 < abs(e) < 1e6)


def _difference(e: sp.Add) -> tuple[sp.Expr, sp.Expr] | None:
    (sign_a, a), (sign_b, b) = (term.as_coeff_Mul() for term in e.args)
    return {(1, -1): (a, b), (-1, 1): (b, a)}.get((sign_a, sign_b))


def _ordered_terms(e: sp.Add) -> list[sp.Expr]:
    """Added terms before subtracted ones, and among them V̇, V, numbers, the network and the rest."""

    def rank(term: sp.Expr) -> tuple[bool, ...]:
        names = {call.name for call in term.atoms(AppliedUndef)} | ({"V̇"} if term.has(Difference) else set())
        return term.could_extract_minus_sign(), "V̇" not in names, "V" not in names, not term.is_Number, not names

    return sorted(e.as_ordered_terms(), key=rank)


def _name(e: Any) -> tuple[str, str]:
    """A symbol's or an opaque function's name and subscript."""
    if hasattr(e, "place") and e.place[2] > 1:
        return e.place[0], str(e.place[1] + 1)
    match = re.fullmatch(r"x(?:(0)_|_)?(\d+)", e.name)
    return ("x", ",".join(filter(None, match.groups()))) if match else (e.name, "")


class _Text(StrPrinter):
    def _as_ordered_terms(self, expr: sp.Add, order: Any = None) -> list[sp.Expr]:
        return _ordered_terms(expr)

    def _print_Float(self, e: sp.Float) -> str:
        return f"{float(e):g}"

    def _print_Symbol(self, e: Any) -> str:
        name, index = _name(e)
        return name + index.translate(_SUBSCRIPTS)

    def _print_Function(self, e: sp.Function) -> str:
        name = self._print_Symbol(e) if isinstance(e, AppliedUndef) else e.func.__name__
        if isinstance(e, Norm | sp.Abs):
            return self._print(e.args[0]).join("‖‖" if isinstance(e, Norm) else "||")
        return f"{name}({self.stringify(e.args, ', ')})"

    def _print_Difference(self, e: Difference) -> str:
        return f"V({'⁺, '.join(map(self._print, e.args))}⁺) - V({self.stringify(e.args, ', ')})"

    def _print_Bracketed(self, e: Bracketed) -> str:
        return f"({self._print(e.args[0])})"

    def _print_LatticeOp(self, e: sp.Expr) -> str:
        return f"{e.func.__name__.lower()}({self.stringify(sorted(e.args, key=sp.default_sort_key), ', ')})"

    def _print_Piecewise(self, e: sp.Piecewise) -> str:
        pieces = [
            self._print(value) + ("" if test == sp.true else f" if {self._print(test)}") for value, test in e.args
        ]
        return f"({', else '.join(pieces)})"


class _Latex(LatexPrinter):
    def _as_ordered_terms(self, expr: sp.Add, order: Any = None) -> list[sp.Expr]:
        return _ordered_terms(expr)

    def _print_Float(self, e: sp.Float) -> str:
        return re.sub(r"(.*)e\+?(-?)0*(\d+)", r"\1 \\cdot 10^{\2\3}", f"{float(e):g}").removeprefix(r"1 \cdot ")

    def _print_Symbol(self, e: Any, style: str = "plain") -> str:
        name, index = _name(e)
        return (_LATEX_NAMES.get(name) or self._deal_with_super_sub(name)) + (f"_{{{index}}}" if index else "")

    def _print_Function(self, e: sp.Function, exp: str | None = None) -> str:
        if not isinstance(e, Norm | AppliedUndef):
            return super()._print_Function(e, exp)
        inner = ", ".join(map(self._print, e.args))
        call = rf"\lVert {inner} \rVert" if isinstance(e, Norm) else f"{self._print_Symbol(e)}({inner})"
        return call if exp is None else f"{call}^{{{exp}}}"

    def _print_Difference(self, e: Difference) -> str:
        states = list(map(self._print, e.args))
        return f"V({'^+, '.join(states)}^+) - V({', '.join(states)})"

    def _print_Bracketed(self, e: Bracketed, exp: str | None = None) -> str:
        return rf"\left({self._print(e.args[0])}\right)" + ("" if exp is None else f"^{{{exp}}}")


def as_text(part: Any) -> str:
    if not isinstance(part, sp.Basic):
        return part.text if isinstance(part, Formula) else str(part)
    text = re.sub(r"\*\*2(?![\d.])", "²", _Text().doprint(part))
    for plain, typeset in (("**", "^"), ("*", "·"), ("<=", "≤"), (">=", "≥")):
        text = text.replace(plain, typeset)
    return re.sub(r"(?<!\de)-", "−", text)


def as_latex(part: Any) -> str:
    if isinstance(part, sp.Basic):
        return _Latex().doprint(part)
    if isinstance(part, Formula):
        return part.latex
    # A notebook puts this into a web page, and renderers differ on escapes inside \text, so those stand outside it.
    words = re.sub(r"[\\^~<>]", " ", str(part))
    return re.sub(r"([{}$%#&_])|([^{}$%#&_]+)", lambda m: f"\\{m[1]}" if m[1] else rf"\text{{{m[2]}}}", words)

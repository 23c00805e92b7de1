"""From the text of a formula to a sympy expression, exactly as written. The text is never run as code."""

import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import sympy as sp

from ..errors import LyapunovError, suggestion
from .tables import cubic_spline, interpolated
from .verbatim import verbatim

T = TypeVar("T")

MAX_LENGTH = 20_000  # characters of one formula
MAX_DEPTH = 64  # operations or brackets inside each other, with the definitions written out
MAX_SIZE = 50_000  # numbers, names and signs of all the formulas of one scope, likewise

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_NAME = rf"[^\W\d{_SUPERSCRIPTS}](?:[^\W{_SUPERSCRIPTS}]|[\u0300-\u036f])*"
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>{_NAME})"
    rf"|(?P<raised>⁻?[{_SUPERSCRIPTS}]+)|(?P<sign>\*\*|[<>=]=|\S)"
)
_TYPOGRAPHY = str.maketrans("−–‐‑×·⋅∙∗÷\u200b", "----*****/ ")
# 9·81 is a product in some countries and 9.81 in others. In 2·10³ and 2·9.81 the dot can only be a product.
_RAISED_POINT = re.compile(rf"[0-9]+[·⋅∙](?!10(?:[⁻^{_SUPERSCRIPTS}]|\*\*))[0-9]++(?!\.)")
_COMPARISONS = {"<": sp.Lt, "<=": sp.Le, "≤": sp.Le, ">": sp.Gt, ">=": sp.Ge, "≥": sp.Ge}
_CONSTANTS = {"pi": sp.pi, "π": sp.pi}


def plain_name(name: str) -> str:
    """One spelling for names that look alike, such as x₁ and x1, or the two forms of µ."""
    return unicodedata.normalize("NFKC", name)


def is_name(text: str) -> bool:
    return re.fullmatch(_NAME, text) is not None


def _is_constant(e: sp.Basic) -> bool:
    return e.is_Number or (e.as_coeff_Mul()[1] if e.is_Mul and len(e.args) == 2 else e) is sp.pi


def _make(operation: Any, *args: sp.Expr) -> sp.Expr:
    """The operation as written; or its value, if the arguments are constants."""
    if not all(map(_is_constant, args)):
        return verbatim(operation, *args)
    if operation is sp.Pow and not (args[1].is_Integer and abs(args[1]) <= 64):
        args = (sp.Float(float(args[0])), args[1])  # an exact power can take for ever
    try:
        value = operation(*args)
        number = float(value)
    except (ArithmeticError, TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise LyapunovError("this is too large for a float" if math.isinf(number) else "this has no real value")
    ratio = value.as_coeff_Mul()[0]
    exact = _is_constant(value) and ratio.is_Rational and max(abs(ratio.p), ratio.q) <= 2**53
    return value if exact else sp.Float(number)


def _chain(operation: Any, operands: list[sp.Expr]) -> sp.Expr:
    """A sum or a product. Its constants are joined and come first, which is where sympy looks for them."""
    flat = [part for e in operands for part in (e.args if e.func is operation is sp.Mul else [e])]
    constant = operation.identity
    for e in filter(_is_constant, flat):
        constant = _make(operation, constant, e)
    leading = sp.Mul.make_args(constant) if operation is sp.Mul else [constant]
    parts = [e for e in leading if e is not operation.identity] + [e for e in flat if not _is_constant(e)]
    return verbatim(operation, *parts)


def _negative(e: sp.Expr) -> sp.Expr:
    return _chain(sp.Mul, [sp.S.NegativeOne, e])


def _quotient(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return _chain(sp.Mul, [a, _make(sp.Pow, b, sp.S.NegativeOne)])


def _one_plus_exp(e: sp.Expr) -> sp.Expr:
    return _make(sp.Add, sp.S.One, _make(sp.exp, e))


def _hypot(*sides: sp.Expr) -> sp.Expr:
    return _make(sp.Pow, _chain(sp.Add, [_make(sp.Pow, side, sp.Integer(2)) for side in sides]), sp.S.Half)


def _round(e: sp.Expr) -> sp.Expr:
    """Languages differ only at a half. No proof passes that jump, so only a constant could be misread."""
    if _is_constant(e) and float(e) % 1 == 0.5:
        raise LyapunovError(f"{float(e)} can be rounded either way. Use floor or ceil")
    return _make(sp.floor, _chain(sp.Add, [e, sp.S.Half]))


def _direct(operation: Any) -> Callable[..., sp.Expr]:
    return lambda *args: _make(operation, *args)


_TRIGONOMETRIC = [stem + h for stem in ("sin", "cos", "tan", "cot", "sec", "csc") for h in ("", "h")]
# For each name, in lower case: the least and the most arguments, and how to build it.
FUNCTIONS: dict[str, tuple[int, float, Callable[..., sp.Expr]]] = {
    **{name: (1, 1, _direct(getattr(sp, name))) for name in [*_TRIGONOMETRIC, "exp", "log", "ln", "sign"]},
    **{name: (1, 1, _direct(getattr(sp, name))) for name in ("erf", "erfc", "sinc", "floor", "ceiling")},
    "ceil": (1, 1, _direct(sp.ceiling)),
    "round": (1, 1, _round),
    "mod": (2, 2, _direct(sp.Mod)),
    "hypot": (2, math.inf, _hypot),
    **{a + name: (1, 1, _direct(getattr(sp, "a" + name))) for name in _TRIGONOMETRIC for a in ("a", "arc")},
    **{name: (2, 2, _direct(sp.atan2)) for name in ("atan2", "arctan2")},
    "abs": (1, 1, _direct(sp.Abs)),
    "max": (2, math.inf, _direct(sp.Max)),
    "min": (2, math.inf, _direct(sp.Min)),
    "clip": (3, 3, lambda e, low, high: _make(sp.Min, _make(sp.Max, e, low), high)),
    "sqrt": (1, 1, lambda e: _make(sp.Pow, e, sp.S.Half)),
    "log10": (1, 1, lambda e: _quotient(_make(sp.log, e), sp.Float(math.log(10)))),
    "relu": (1, 1, lambda e: _make(sp.Max, sp.S.Zero, e)),
    "sigmoid": (1, 1, lambda e: _quotient(sp.S.One, _one_plus_exp(_negative(e)))),
    "softplus": (1, 1, lambda e: _make(sp.log, _one_plus_exp(e))),
    "step": (1, 1, lambda e: _make(sp.Heaviside, e, sp.S.One)),
    "heaviside": (1, 2, _direct(sp.Heaviside)),
}
TABLES = {"interp": interpolated, "spline": cubic_spline}  # of an argument, a list of knots and a list of values
_CALLED = FUNCTIONS | TABLES


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse(text: str, names: Mapping[str, sp.Expr] | None = None) -> sp.Expr:
    """The formula, in which each of `names` stands for its expression. Only constants are worked out."""
    return Scope(names).parse(text)


def parse_number(text: str, names: Mapping[str, float] | None = None) -> float:
    """The value of a constant formula, such as "pi/3"."""
    return float(parse(text, {name: sp.Float(value) for name, value in (names or {}).items()}))


class Scope:
    """Names, and the formulas that use them, which share one limit of size."""

    def __init__(self, names: Mapping[str, sp.Expr] | None = None) -> None:
        self.names = _CONSTANTS | {plain_name(name): value for name, value in (names or {}).items()}
        self.size = 0

    def define(self, name: str, text: str) -> None:
        self.names[plain_name(name)] = self.parse(text)

    def parse(self, text: str) -> sp.Expr:
        return self._read(text, _Parser.formula)

    def parse_inequalities(self, text: str) -> list[sp.Rel]:
        """The comparisons that must all hold, in a text such as "0 <= x <= 1 and y > x"."""
        return self._read(text, _Parser.inequalities)

    def _read(self, text: str, rule: Callable[["_Parser"], T]) -> T:
        if len(text) > MAX_LENGTH:
            raise LyapunovError(f"the formula has {len(text)} characters; the limit is {MAX_LENGTH}.")
        parser = _Parser(text, self)
        try:
            return rule(parser)
        except LyapunovError as error:
            at, cause = parser.last.start, str(error) + "." * (str(error)[-1] not in ".?")
            excerpt = "…" * (at > 30) + text[max(at - 30, 0) : at + 30] + "…" * (len(text) > at + 30)
            raise LyapunovError(f"at character {at + 1} of {excerpt!r}: {cause}") from None

    def spend(self, size: int) -> None:
        self.size += size
        if self.size > MAX_SIZE:
            raise LyapunovError(f"with the definitions written out, there are more parts than the limit of {MAX_SIZE}")


class _Parser:
    """Recursive descent, with one method for each level of precedence. An error is about the token `last`."""

    def __init__(self, text: str, scope: Scope) -> None:
        matches = _TOKEN.finditer(text.translate(_TYPOGRAPHY))
        tokens = [_Token(match.lastgroup or "", match[0], match.start()) for match in matches]
        self.ahead = [_Token("end", "", len(text)), *reversed(tokens)]
        self.last = self.ahead[-1]
        self.text, self.names, self.spend = text, scope.names, scope.spend
        self.depth = 0
        self.measures: dict[sp.Basic, tuple[int, int]] = {}

    def take(self) -> _Token:
        self.last = self.ahead.pop()
        self.spend(1)
        return self.last

    def accept(self, *signs: str) -> str:
        return self.take().text if self.ahead[-1].text in signs else ""

    def expect(self, sign: str) -> None:
        """Pass the given sign, or the end if that is empty."""
        token = self.take()
        if token.text == sign:
            return
        if token.kind in ("name", "number") or token.text == "(":
            raise LyapunovError(f"an operator is missing before {token.text!r}. Write a product with *")
        if token.text == "." and (operator := self.ahead[-1].text) in ("^", "*", "/"):
            raise LyapunovError(f"'.{operator}' is MATLAB's operator for arrays. Write {operator} without the point")
        hint = ". Write decimals with a point" if token.text == "," else ""
        raise LyapunovError(f"{_shown(token.text)} came where {_shown(sign)} was expected{hint}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        _require_shallow(self.depth)
        yield
        self.depth -= 1

    def measure(self, e: sp.Basic) -> tuple[int, int]:
        """The size and the depth of an expression, whose depth must be within the limit."""
        if e not in self.measures:
            sizes, depths = zip((1, 0), *map(self.measure, e.args), strict=True)
            _require_shallow(max(depths))
            self.measures[e] = sum(sizes), max(depths) + 1
        return self.measures[e]

    def checked(self, e: sp.Expr) -> sp.Expr:
        self.measure(e)
        return e

    def formula(self) -> sp.Expr:
        value = self.value()
        self.expect("")
        return value

    def inequalities(self) -> list[sp.Rel]:
        found: list[sp.Rel] = []
        while not found or self.accept("and"):
            left, before = self.sum(), len(found)
            while sign := self.accept(*_COMPARISONS):
                found.append(_COMPARISONS[sign](left, left := self.sum(), evaluate=False))
            if len(found) == before or self.ahead[-1].text in ("or", "&", "|", ","):
                self.take()
                raise LyapunovError(
                    "expected an inequality such as x + y <= 1, or several joined by 'and', with no brackets about "
                    "them. For 'or', give each a line of its own"
                )
        self.expect("")
        return found

    def value(self) -> sp.Expr:
        """A sum, or a comparison, which counts as 0 or 1."""
        left = self.sum()
        if not (sign := self.accept(*_COMPARISONS)):
            return left
        test = _COMPARISONS[sign](left, self.sum(), evaluate=False)
        gap = _chain(sp.Add, [test.gts, _negative(test.lts)])
        return self.checked(_make(sp.Heaviside, gap, sp.Integer("=" in test.rel_op)))

    def sum(self) -> sp.Expr:
        terms = [self.product()]
        while sign := self.accept("+", "-"):
            terms.append(self.product() if sign == "+" else _negative(self.product()))
        return self.checked(_chain(sp.Add, terms))

    def product(self) -> sp.Expr:
        factors = [self.factor()]
        while sign := self.accept("*", "/"):
            factors.append(self.factor() if sign == "*" else _quotient(sp.S.One, self.factor()))
        return _chain(sp.Mul, factors)

    def factor(self) -> sp.Expr:
        with self.nested():
            if sign := self.accept("+", "-"):
                return self.factor() if sign == "+" else _negative(self.factor())
            base = self.atom()
            if self.ahead[-1].kind == "raised":
                digits = plain_name(self.take().text.lstrip("⁻"))
                base = _make(sp.Pow, base, -_number(digits) if "⁻" in self.last.text else _number(digits))
            return _make(sp.Pow, base, self.factor()) if self.accept("^", "**") else base

    def atom(self) -> sp.Expr:
        token = self.take()
        if token.kind == "number":
            if unclear := _RAISED_POINT.match(self.text, token.start):
                raise LyapunovError(f"{unclear[0]} may be a product or a decimal. Write it with * or with a point")
            return _number(token.text)
        if token.text == "(":
            value = self.value()
            self.expect(")")
            return value
        if token.kind != "name":
            raise LyapunovError(f"{_shown(token.text)} came where a number, a name or '(' was expected")
        name = plain_name(token.text)
        if name.lower() not in _CALLED:
            self.refuse_index(name)
        if self.ahead[-1].text == "(":
            return self.call(name)
        if name in self.names:
            self.spend(self.measure(self.names[name])[0] - 1)
            return self.names[name]
        hint = suggestion(name, self.names)
        if name.lower() in _CALLED:
            hint = f"The function is written {name}(...)"
        elif name in ("t", "e", "E"):
            hint = "Nothing here may depend on time" if name == "t" else "Write Euler's number as exp(1)"
        raise LyapunovError(f"the name {name!r} is not defined. {hint}")

    def refuse_index(self, name: str) -> None:
        """MATLAB's x(1) and Python's x[0]."""
        written = "".join(token.text for token in self.ahead[:-4:-1])
        if not re.fullmatch(r"\([0-9]+\)|\[[0-9]+\]", written):
            return
        if name in self.names or not difflib.get_close_matches(name.lower(), _CALLED, cutoff=0.75):
            names = [other for other in self.names if other not in _CONSTANTS]
            choices = f": {', '.join(names[:8])}{', …' * (len(names) > 8)}" if names else ""
            raise LyapunovError(f"{name}{written} is an index, but there are no vectors here. Use a name{choices}")

    def call(self, name: str) -> sp.Expr:
        if name.lower() == "piecewise":
            return verbatim(sp.Piecewise, *self.arguments(self.piece))
        if name.lower() in TABLES:
            return self.table(name)
        if name.lower() not in FUNCTIONS:
            hint = f"Write a product as {name}*(...)" if name in self.names else suggestion(name, _CALLED)
            raise LyapunovError(f"there is no function {name!r}. {hint}")
        least, most, build = FUNCTIONS[name.lower()]
        args = self.arguments(self.value)
        if not least <= len(args) <= most:
            count = least if least == most else f"{least} or more" if math.isinf(most) else f"{least} or {most}"
            raise LyapunovError(f"{name} takes {count} argument{'s' * (most > 1)}, not {len(args)}")
        return build(*args)

    def table(self, name: str) -> sp.Expr:
        args = self.arguments(lambda: self.numbers() if self.accept("[") else self.value())
        if [isinstance(arg, list) for arg in args] != [False, True, True]:
            raise LyapunovError(f"a table is written {name}(x, [knots], [values])")
        return TABLES[name.lower()](*args)

    def numbers(self) -> list[sp.Expr]:
        """The rest of a list, after its opening bracket."""
        entries = [self.value()]
        while self.accept(","):
            entries.append(self.value())
        if self.ahead[-1].kind in ("name", "number") or self.ahead[-1].text == ";":
            raise LyapunovError(f"a comma is missing before {self.take().text!r}")
        self.expect("]")
        return entries

    def arguments(self, entry: Callable[[], Any]) -> list[Any]:
        self.expect("(")
        args = [entry()]
        while self.accept(","):
            args.append(entry())
        self.expect(")")
        return args

    def piece(self) -> sp.Tuple:
        """(value, comparison), or (value, True)."""
        self.expect("(")
        value, condition = self.value(), sp.true
        self.expect(",")
        if not self.accept("True", "true"):
            left = self.sum()
            if not (sign := self.accept(*_COMPARISONS)):
                raise LyapunovError("the condition of a piece must be a comparison with <, <=, > or >=, or True")
            condition = _COMPARISONS[sign](left, self.sum(), evaluate=False)
            if condition.has(sp.Piecewise):  # sympy would rewrite it
                raise LyapunovError("the condition of a piece must not hold another Piecewise")
        self.expect(")")
        return self.checked(sp.Tuple(value, condition))


def _number(text: str) -> sp.Expr:
    number = float(text)
    if math.isinf(number):
        raise LyapunovError("this is too large for a float")
    return sp.Integer(int(number)) if text.isdigit() and number <= 2**53 else sp.Float(number)


def _require_shallow(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LyapunovError(f"the formula is nested more deeply than the limit of {MAX_DEPTH} levels")


def _shown(sign: str) -> str:
    return repr(sign) if sign else "the end"

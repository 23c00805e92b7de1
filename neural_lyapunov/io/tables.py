"""The tables of a problem file: reading its TOML, and checking single keys and values."""

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..errors import LyapunovError, require_number, suggestion
from ..frontends.parsing import parse_number, plain_name
from .text import place

Table = dict[str, Any]
MAX_WORD = 400

_STRING = r'"""(?s:.*?)(?:"""|\Z)|' + r"'''(?s:.*?)(?:'''|\Z)|" + r'"(?:\\.|[^"\\\n])*+"?|' + r"'[^'\n]*+'?"
_PIECE = re.compile(
    rf"(?P<kept>{_STRING}|#.*)|[“”„](?P<curly>[^“”„\"\n]*+)[“”]"
    r"|(?P<word>[\w\u0300-\u036f]++)(?=(?P<key>[^\S\n]*+[=.]))?|[^\x00-\x7f]"
)


def _standard(match: re.Match[str]) -> str:
    """A piece of the file as TOML wants it. It has no bare key θ, no typeset minus and no curly quotes."""
    text = match[0]
    if match["word"] and len(text) > MAX_WORD:
        raise LyapunovError(f"the key or number {brief(text)} is longer than the limit of {MAX_WORD} characters.")
    if match["kept"] or text.isascii():
        return text
    if match["key"] or match["curly"] is not None:
        return f'"{match["word"] or match["curly"]}"'
    return "-" if text in "−–" else " " if text.isspace() else text


def read_tables(text: str) -> Table:
    standard = _PIECE.sub(_standard, text)
    # tomllib takes quadratic time over a dotted key.
    if re.search(r"(?:\.[ \t]*+[\w-]++[ \t]*+){8}", re.sub(f"{_STRING}|#.*", "s", standard)):
        raise LyapunovError("a key has more than the limit of 8 dotted parts.")
    try:
        return tomllib.loads(standard)
    except RecursionError:
        raise LyapunovError("lists or tables are nested too deeply.") from None
    except ValueError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1 if found else -1].strip()
        hint = "Each key may appear once."
        if not re.search("overwrite|twice", str(error)):
            hint = 'Write key = value, with formulas in quotes, as in x = "-2*x", and numbers as in 0.5.'
        raise LyapunovError(f"this is not TOML: {error}{f', in {line[:80]!r}' if line else ''}. {hint}") from None


def as_table(value: Any, known: Iterable[str] | None = None, what: str = "key") -> Table:
    """A table whose keys are all `known`, if that is given. They come back spelt as they are there."""
    if not isinstance(value, dict):
        raise LyapunovError(f"expected a table of key = value lines, not {brief(value)}.")
    spelling = {plain_name(name): name for name in (value if known is None else known)}
    table: Table = {}
    for key, entry in value.items():
        if (name := spelling.get(plain_name(key))) is None:
            raise LyapunovError(f"there is no {what} {brief(key)}. {suggestion(key[:80], spelling)}")
        if name in table:
            raise LyapunovError(f"{name} is given twice.")
        table[name] = entry
    return table


def read_entries(
    title: str, table: Any, read: Callable[[Any], Any], known: Iterable[str] | None = None, what: str = "state"
) -> Table:
    """Each value of a table, passed through `read`."""
    with place(title):
        entries = as_table(table, known, what)
    for key, value in entries.items():
        with place(f"{title} {key}"):
            entries[key] = read(value)
    return entries


def as_number(value: Any, names: Mapping[str, float] | None = None) -> float:
    """A number, or the text of a constant formula."""
    if isinstance(value, str):
        return parse_number(value, names)
    if isinstance(value, bool | list | dict):
        raise LyapunovError(f"expected a number, not {brief(value)}.")
    return require_number("the value", value)


def as_pair(value: Any) -> tuple[float, float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise LyapunovError(f"expected [low, high], not {brief(value)}.")
    low, high = map(as_number, value)
    if low > high:
        raise LyapunovError(f"expected [low, high], but {low:g} is above {high:g}.")
    return low, high


def as_formula(value: Any) -> str:
    """The text of a formula, which may have been written as a bare number."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise LyapunovError(f"expected a formula in quotes, not {brief(value)}.")
    return value if isinstance(value, str) else repr(value if abs(as_number(value)) < 2**53 else float(value))


def brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:60] + "…"

"""What all stored files share: their versions and limits, their numbers and programs, and their errors.

Numbers are exact to the bit, and reading builds terms through the graph's checked constructors. Each other kind of
object has a pair of functions to and from plain data. The second may raise any error of `_DAMAGE` on bad data.
"""

import json
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import FileFormatError, UnsupportedError
from ..output import replacing
from .operations import ASSERTING, OPERATIONS
from .terms import Program, Term, apply, as_term, variable

T = TypeVar("T")

LARGEST_FILE = 64 * 2**20
MOST_NODES = 200_000
MOST_ENTRIES = 2**24  # in all the columns of a file together, since a few bytes can ask for a copy of a wide one
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_STORED_AS = {"guard_if": "shield_if", "guard_else": "shield_else"}
_READ_AS = {stored: op for op, stored in _STORED_AS.items()}
_ARITY = {op: operation.arity for op, operation in OPERATIONS.items() if op not in ASSERTING}
_ARITY |= {"linear": 1, "rows": 1, "power": 1}


class Version(NamedTuple):
    """What a file of one format version may hold. A version that has been released never changes."""

    number: int
    operations: frozenset[str]
    widest: int  # entries in a column
    context: int  # entries in a meta-model's context


_FIRST_OPERATIONS = """
    add sub mul neg pow square exp log sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sech2 sigmoid
    softplus abs relu max min atan2 piecewise guard_if guard_else linear rows power
"""
VERSIONS = (
    Version(1, frozenset(_FIRST_OPERATIONS.split()), 4096, 256),
    Version(2, frozenset(_ARITY), 65_536, 4096),
    Version(3, frozenset(_ARITY), 65_536, 4096),
)


def numbers(value: Any, shape: Sequence[int | None]) -> np.ndarray:
    """Nested lists of finite numbers as an array of the given shape, in which None is any size."""
    entries = np.array(value, dtype=object)
    if entries.size == 0 and 0 in shape:
        return np.zeros([size or 0 for size in shape])
    if entries.ndim != len(shape) or any(
        size not in (None, found) for size, found in zip(shape, entries.shape, strict=True)
    ):
        raise ValueError(f"expected numbers of shape {tuple(shape)}, not {entries.shape}")
    if not all(type(entry) in (int, float) and math.isfinite(entry) for entry in entries.flat):
        raise ValueError("expected finite numbers")
    return entries.astype(float)


def number(value: Any) -> float:
    return float(numbers(value, []))


def limited(what: str, count: int, most: int, least: int = 0) -> int:
    """A count that a file asks for, checked before anything of that size is built."""
    if not least <= count <= most:
        raise ValueError(f"it has {count} {what}; the limit is {least if count < least else most}")
    return count


def program_to_data(program: Program) -> list[dict[str, Any]]:
    """A program with one output, which is its last node."""
    data = []
    for node in program.nodes:
        entry: dict[str, Any] = {"op": _STORED_AS.get(node.op, node.op)}
        entry |= {"args": list(node.args)} if node.args else {}
        data.append(entry if node.data is None else entry | {"data": np.asarray(node.data).tolist()})
    return data


def _indices(values: Any, limit: int) -> list[int]:
    if not isinstance(values, list) or not all(type(value) is int and 0 <= value < limit for value in values):
        raise ValueError(f"expected a list of whole numbers below {limit}")
    return values


class Reader:
    """Builds the programs of one file, within what its version allows."""

    def __init__(self, version: Version) -> None:
        self.version, self._entries = version, 0

    def program(self, data: Any, input_widths: Sequence[int], width: int) -> Program:
        """A program with inputs of these widths, and one output of this width."""
        limited("operations in a program", len(data), MOST_NODES, least=1)
        terms: list[Term] = []
        for entry in data:
            args = [terms[i] for i in _indices(entry.get("args", []), len(terms))]
            terms.append(self._term(entry, args, input_widths))
            self._entries = limited("entries in all", self._entries + self.column(terms[-1].width), MOST_ENTRIES)
        if terms[-1].width != width:
            raise ValueError(f"a program gives {terms[-1].width} values in the place of {width}")
        return Program([terms[-1]])

    def since(self, version: int, data: dict[str, Any], *keys: str) -> None:
        """An older release would pass over these entries, and so read another claim. Its formats must not hold them."""
        if self.version.number < version and (later := data.keys() & keys):
            raise ValueError(f"the entry {min(later)!r} needs format {version}")

    def column(self, width: int) -> int:
        return limited("entries in a column", width, self.version.widest, least=1)

    def _term(self, entry: Any, args: list[Term], input_widths: Sequence[int]) -> Term:
        match op := _READ_AS.get(entry["op"], entry["op"]):
            case "input":
                (index,) = _indices([entry["data"]], len(input_widths))
                return variable(index, input_widths[index])
            case "constant":
                return as_term(numbers(entry["data"], [None]))
            case "concat":
                self.column(sum(arg.width for arg in args))  # before constants are copied
                return apply(op, *args)
        if op not in self.version.operations or _ARITY[op] != len(args):
            raise ValueError(f"there is no operation {str(op)[:40]!r} of {len(args)} arguments")
        if op.startswith("guard") and args[0].width > args[1].width:
            raise ValueError("a guard's test is wider than its value")  # it would not have the width that it declares
        if op == "linear":
            return apply(op, *args, data=numbers(entry["data"], [None, args[0].width]))
        if op == "rows":
            return args[0][_indices(entry["data"], args[0].width)]
        return args[0] ** number(entry["data"]) if op == "power" else apply(op, *args)


def write_json(
    path: str | os.PathLike[str], kind: str, content: dict[str, Any], build: Callable[[Any, Reader], object]
) -> None:
    """Write a file of this kind, one key to a line, in the oldest version as which `build` reads it back."""
    for name in _formats(kind):
        entries = {"format": name} | content
        try:
            lines = [f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in entries.items()]
            _parse(raw := ("{\n" + ",\n".join(lines) + "\n}\n").encode(), kind, build)
        except _DAMAGE as error:
            cause = _cause(error)
        else:
            with replacing(path) as draft:
                draft.write_bytes(raw)
            return
    raise UnsupportedError(f"{path} is not written, because a {kind} file cannot hold this: {cause}.")


def _formats(kind: str) -> dict[str, Version]:
    return {f"neural_lyapunov.{kind}/{version.number}": version for version in VERSIONS}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With a key given twice, a person and the parser could read different claims."""
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("it gives an entry twice")
    return entries


def _parse(raw: bytes, kind: str, build: Callable[[Any, Reader], T]) -> T:
    if len(raw) > LARGEST_FILE:
        raise ValueError(f"it is larger than {LARGEST_FILE // 2**20} MiB")
    data = json.loads(raw, object_pairs_hook=_without_repeats) if raw.strip() else None
    found = data.get("format") if isinstance(data, dict) else None
    if not (isinstance(found, str) and found.startswith("neural_lyapunov.")):
        raise ValueError("it has no format of this library" if raw.strip() else "it is empty")
    if found not in (known := _formats(kind)):
        raise ValueError(f"its format is {found[:60]!r}, and this release reads {', '.join(map(repr, known))}")
    return build(data, Reader(known[found]))


def _cause(error: Exception) -> str:
    cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return f"it is cut off, or is not JSON ({cause})" if isinstance(error, json.JSONDecodeError) else cause


def read_json(path: str | os.PathLike[str], kind: str, build: Callable[[Any, Reader], T]) -> T:
    """`build` applied to the content of a file of this kind. Any damage gets one error that names the file."""
    try:
        with open(path, "rb") as file:
            return _parse(file.read(LARGEST_FILE + 1), kind, build)
    except OSError as error:
        raise FileFormatError(f"{path} cannot be read: {error.strerror}.") from None
    except _DAMAGE as error:
        raise FileFormatError(f"{path} is not a readable {kind} file: {_cause(error)}.") from None

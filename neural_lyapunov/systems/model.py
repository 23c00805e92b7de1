"""What every kind of dynamics is converted to on its way into a `System`."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import sympy as sp

from ..errors import LyapunovError, require_count
from ..frontends.comparison import Original
from ..frontends.lowering import lower_by_name
from ..frontends.verbatim import substitute, symbols_in
from ..graph.terms import Program
from ..names import positions, state_name
from .assumptions import require_values, restrictions, with_declarations

MAX_STATES = 200


class Model(NamedTuple):
    """The program takes the columns of states, parameters and inputs. `rates` are its formulas, if it has any."""

    states: list[sp.Symbol]
    parameters: dict[sp.Symbol, Any]
    inputs: list[sp.Symbol]
    program: Program
    rates: list[sp.Expr] | None = None
    originals: tuple[Original, ...] = ()


def as_symbol(key: Any) -> sp.Symbol:
    if isinstance(key, sp.Symbol):
        return key
    if isinstance(key, sp.core.function.AppliedUndef):
        return sp.Symbol(state_name(key), **restrictions(key))
    if isinstance(key, str | sp.Derivative):
        return sp.Symbol(state_name(key))
    raise LyapunovError(f"States, parameters and inputs are names, sympy symbols or functions of time, not {key!r}.")


def as_keys(keys: Any, what: str) -> list[Any]:
    """States or inputs as a list, from a list, a matrix or a single one."""
    if keys is None:
        return []
    if isinstance(keys, str | sp.Expr) and not isinstance(keys, sp.MatrixBase):
        return [keys]
    if isinstance(keys, set | frozenset) or not hasattr(keys, "__len__"):
        raise LyapunovError(f"{what} must be a list of names or symbols, in order, not {keys!r}.")
    return list(keys)


def numbered(keys: Any, stem: str, count: int | None, what: str) -> list[sp.Symbol]:
    """Symbols from their names, or stem1, stem2, ... from their number. If `count` is known, there must be so many."""
    keys = (count or 0) if keys is None else keys
    if isinstance(keys, Integral):
        if stem == "x":
            require_state_count(int(keys))
        keys = [f"{stem}{i + 1}" for i in range(require_count(what, keys, 0))]
    keys = as_keys(keys, what)
    symbols = [sp.Symbol(state_name(key), real=True) if isinstance(key, str) else as_symbol(key) for key in keys]
    if count not in (None, len(symbols)):
        raise LyapunovError(f"{what} has {len(symbols)} names, but {count} are needed.")
    return symbols


def require_state_count(count: int) -> None:
    if not 0 < count <= MAX_STATES:
        raise LyapunovError(
            f"The dynamics have {count} states; there must be at least one, and the limit is {MAX_STATES}."
        )


def require_distinct(*groups: Sequence[sp.Symbol]) -> None:
    declared = [symbol for group in groups for symbol in group]
    positions(declared, [state_name(symbol) for symbol in declared], "states, parameters, disturbances and inputs")


def from_rates(
    states: list[sp.Symbol], rates: list[sp.Expr], parameters: dict[sp.Symbol, Any], inputs: list[sp.Symbol]
) -> Model:
    """The model with a formula for each state.

    Symbols match by name. The model's own take on what those in the formulas declare, so that it can be checked.
    """
    if len(rates) != len(states):
        raise LyapunovError(f"The dynamics give {len(rates)} values, but there are {len(states)} states.")
    require_state_count(len(states))
    require_distinct(states, list(parameters), inputs)
    used = symbols_in(rates)
    groups = [with_declarations(group, used) for group in (states, list(parameters), inputs)]
    states, parameters, inputs = groups[0], dict(zip(groups[1], parameters.values(), strict=True)), groups[2]
    require_values(parameters)
    by_name = {symbol.name: symbol for group in groups for symbol in group}
    if unknown := sorted({symbol.name for symbol in used} - by_name.keys()):
        hint = "The dynamics must not depend on time." if "t" in unknown else "Give each a value in parameters."
        raise LyapunovError(f"The dynamics mention {', '.join(unknown)}: neither a state nor a parameter. {hint}")
    if renamed := {symbol: by_name[symbol.name] for symbol in used if symbol != by_name[symbol.name]}:
        rates = substitute(rates, renamed)
    return Model(states, parameters, inputs, Program([lower_by_name(rates, *groups)]), rates)

"""The tables of a problem file that state sets: [domain], [avoid] and [include]."""

from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from ..errors import LyapunovError, show
from ..frontends.parsing import Scope
from ..frontends.verbatim import substitute, symbols_in, verbatim
from ..sets.cuts import Cut, CutDomain, as_set
from ..sets.domains import Ball, Box, Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.system import System
from .tables import Table, as_number, as_pair, brief, read_entries
from .text import place


def read_domain(tables: Table, system: System, scope: Scope) -> Domain:
    """The box or the ball, without the states to avoid."""
    domain = whole = _whole(tables["domain"], system)
    point, names = system.fixed_point, tuple(system.state_names)
    for key, shape in _sets("avoid", tables, system, scope).items():
        with place(f"[avoid] {key}"):
            if whole.contains(point) and not CutDomain(whole, (Cut(shape, kept=False),), names).contains(point):
                raise LyapunovError(
                    f"it holds at the fixed point {show(point)}, or is undefined there. The inequality must be true "
                    "of the states to avoid, and false of the others."
                )
            domain = domain - shape
    with place("[avoid]"):
        return domain.for_states(names)


def read_include(tables: Table, system: System, scope: Scope, domain: Domain) -> Domain | Ellipsoid | None:
    """The states of the domain at which any of the inequalities holds."""
    if not (shapes := list(_sets("include", tables, system, scope).values())):
        return None
    with place("[include]"):
        return as_set("include", _joined(sp.Or, shapes), domain, system.state_names)


def _whole(table: Table, system: System) -> Domain:
    states = system.state_names
    if "radius" in table and not ("radius" in states and isinstance(table["radius"], list)):
        with place("[domain] radius"):
            if len(table) > 1:
                other = next(key for key in table if key != "radius")
                raise LyapunovError(f"a ball has only a radius, but {brief(other)} is given too.")
            return Ball(system.fixed_point, as_number(table["radius"]))
    bounds = read_entries("[domain]", table, as_pair, [*states, "radius"], "state or key")
    with place("[domain]"):
        return Box(bounds).for_states(states)


def _sets(title: str, tables: Table, system: System, scope: Scope) -> dict[str, Boolean]:
    """Each named inequality, with the values of the parameters put in."""
    values = {symbol: sp.Float(value) for symbol, value in system.parameters.items() if not isinstance(value, tuple)}

    def read(text: Any) -> Boolean:
        if not isinstance(text, str):
            raise LyapunovError(f'expected an inequality in quotes, such as "x + y >= 1", not {brief(text)}.')
        parts = substitute(scope.parse_inequalities(text), values)
        for name in sorted({symbol.name for symbol in symbols_in(parts)} - set(system.state_names)):
            raise LyapunovError(
                f"{name} has no single value, but the set must be fixed. Use states, and parameters without a range."
            )
        if not all(symbols_in([part]) for part in parts):
            raise LyapunovError("each inequality must mention a state.")
        return _joined(sp.And, parts)

    return read_entries(f"[{title}]", tables.get(title, {}), read)


def _joined(operation: type[Boolean], parts: list[Boolean]) -> Boolean:
    return parts[0] if len(parts) == 1 else verbatim(operation, *parts)

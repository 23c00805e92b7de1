"""The tables of a problem file that state the system: its equations, its inputs and their controller."""

import math
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from ..errors import LyapunovError, require_number
from ..frontends.parsing import Scope, is_name, plain_name
from ..frontends.verbatim import symbols_in, verbatim
from ..systems.control import close_loop
from ..systems.model import MAX_STATES
from ..systems.system import System
from ..systems.values import Value
from .tables import Table, as_formula, as_number, as_pair, brief, read_entries
from .text import place

MAX_NAMES = 1000
Limits = dict[str, tuple[float, float]]


def read_system(tables: Table) -> tuple[System, Scope]:
    """The system with its loop closed, and what each name of the file stands for."""
    title = "update" if "update" in tables else "dynamics"
    _check_names(tables, title)
    values = read_entries("[parameters]", tables.get("parameters", {}), as_parameter)
    bounds = read_entries("[disturbances]", tables.get("disturbances", {}), as_pair)
    limits = read_entries("[inputs]", tables.get("inputs", {}), _limits)
    scope = Scope({key: sp.Symbol(key) for key in [*tables[title], *values, *bounds, *limits]})
    for key, text in tables.get("definitions", {}).items():
        with place(f"[definitions] {key}"):
            scope.define(key, as_formula(text))
    rates = read_entries(f"[{title}]", tables[title], lambda text: scope.parse(as_formula(text)))
    point = _fixed_point(tables, list(rates), values, limits)
    with place(f"[{title}]"):
        system = System(
            rates,
            values,
            point,
            inputs=list(limits),
            name=tables.get("name", ""),
            dt=title == "update",
            disturbances=bounds,
        )
    laws, period = _controller(tables, limits, scope), _sample_time(tables)
    with place("[controller]"):
        return close_loop(system, laws, sample_time=period) if laws else system, scope


def as_parameter(value: Any) -> Value:
    return as_pair(value) if isinstance(value, list | tuple) else as_number(value)


def _check_names(tables: Table, equations: str) -> None:
    homes: dict[str, str] = {}
    for title in (equations, "parameters", "disturbances", "inputs", "definitions"):
        for key in tables.get(title, {}):
            if not is_name(key):
                raise LyapunovError(f"[{title}]: {brief(key)} is no name: a letter, then letters, digits and _.")
            if homes.setdefault(plain_name(key), title) != title:
                raise LyapunovError(f"[{title}]: {key} is already a name in [{homes[plain_name(key)]}].")
    if len(homes) > MAX_NAMES or len(tables[equations]) > MAX_STATES:
        raise LyapunovError(f"the file exceeds the limit of {MAX_STATES} states, or that of {MAX_NAMES} names.")


def _limits(value: Any) -> tuple[float, float]:
    """[low, high], where TOML's -inf and inf leave a side open."""
    if isinstance(value, list) and len(value) == 2 and (value[0] == -math.inf or value[1] == math.inf):
        low, high = (
            end if given == end else as_number(given) for given, end in zip(value, (-math.inf, math.inf), strict=True)
        )
        return low, high
    return as_pair(value)


def _fixed_point(tables: Table, states: list[str], values: dict[str, Value], limits: Limits) -> dict[str, float]:
    """That of the states. An input's value at rest follows from its controller, so here it is only checked."""
    read = partial(as_number, names={key: float(np.mean(value)) for key, value in values.items()})
    what = "state or input" if limits else "state"
    point = read_entries("[fixed_point]", tables.get("fixed_point", {}), read, [*states, *limits], what)
    for key, (low, high) in limits.items():
        if key in point and not low <= (rest := point.pop(key)) <= high:
            raise LyapunovError(f"[fixed_point] {key}: {rest:g} lies outside the input's limits [{low:g}, {high:g}].")
    return point


def _controller(tables: Table, limits: Limits, scope: Scope) -> list[sp.Expr]:
    """The formula of each input, clipped to its limits."""
    if "controller" not in tables:
        if limits:
            raise LyapunovError(
                "[inputs] needs a [controller], with a formula for each input. To find a controller, state the plant "
                "in Python and call learn_controller or lqr."
            )
        return []
    if not limits:
        raise LyapunovError("[controller] needs [inputs], with a line such as u = [-1, 1] for each input that it sets.")

    def read(text: Any) -> sp.Expr:
        law = scope.parse(as_formula(text))
        for name in sorted({symbol.name for symbol in symbols_in([law])} & limits.keys()):
            raise LyapunovError(f"it uses the input {name}. Put what the formulas share into [definitions].")
        return law

    laws = read_entries("[controller]", tables["controller"], read, limits, "input")
    if missing := [key for key in limits if key not in laws]:
        raise LyapunovError(f"[controller] has no formula for {', '.join(missing)}.")
    return [_clipped(laws[key], *ends) for key, ends in limits.items()]


def _clipped(law: sp.Expr, low: float, high: float) -> sp.Expr:
    for operation, end in ((sp.Max, low), (sp.Min, high)):
        law = verbatim(operation, law, sp.Float(end)) if math.isfinite(end) else law
    return law


def _sample_time(tables: Table) -> float | None:
    if "sample_time" not in tables:
        return None
    if "update" in tables:
        raise LyapunovError("sample_time holds the inputs of a flow, but [update] states a map, with steps of its own.")
    if "controller" not in tables:
        raise LyapunovError("sample_time is the period of a controller, so it needs [inputs] and [controller].")
    with place("sample_time"):
        return require_number("the value", as_number(tables["sample_time"]), above=0)

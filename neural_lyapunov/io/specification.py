"""The tables [structure], [minimization], [decrease] and [roa] of a problem file, as a specification."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import sympy as sp

from ..conditions import decrease, minimization, structures
from ..conditions.declaration import squared_distance
from ..conditions.roa_aware import make_roa_aware
from ..conditions.specification import NeuralLyapunovSpecification
from ..conditions.zubov import ZubovEquation
from ..errors import LyapunovError, suggestion
from ..frontends.entrywise import as_expression
from ..frontends.parsing import FUNCTIONS, parse
from ..frontends.tracing import vector
from ..frontends.verbatim import substitute, symbols_in
from ..problem import Problem
from ..systems.system import System
from .tables import Table, as_formula, as_number, as_table, brief
from .text import place

MAX_NETWORK_DIM = 1000


def _by_name(*kinds: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {kind.__name__: kind for kind in kinds}


KINDS = {
    "structure": _by_name(
        structures.CenteredStructure,
        structures.NoAdditionalStructure,
        structures.NonnegativeStructure,
        structures.PositiveSemiDefiniteStructure,
        structures.NeuralLyapunovStructure,
    ),
    "minimization": _by_name(
        minimization.StrictlyPositiveDefinite,
        minimization.PositiveSemiDefinite,
        minimization.DontCheckNonnegativity,
        minimization.LyapunovMinimizationCondition,
    ),
    "decrease": _by_name(
        decrease.AsymptoticStability,
        decrease.ExponentialStability,
        decrease.StabilityISL,
        decrease.DontCheckDecrease,
        decrease.LyapunovDecreaseCondition,
        ZubovEquation,
    ),
    "roa": {"make_roa_aware": make_roa_aware, "RoAAwareDecreaseCondition": make_roa_aware},
}
# The keywords that are functions, and the arguments of each.
_ARGUMENTS = {
    "rectifier": ("t",),
    "sigmoid": ("t",),
    "rate_metric": ("V", "dVdt"),
    "strength": ("x", "x0"),
    "omega": ("x", "x0"),
    "pos_def": ("x", "x0"),
    "non_neg": ("net", "x", "x0"),
    "V": ("net", "x", "x0"),
    "out_of_roa_penalty": ("V", "dVdt", "x", "x0", "rho"),
}


@dataclass(frozen=True)
class _Formula:
    """A function that was given as text. Unlike a closure, it can be pickled."""

    expression: sp.Expr
    arguments: tuple[str, ...]
    states: tuple[sp.Symbol, ...]

    def __call__(self, *values: Any) -> sp.Expr:
        given = dict(zip(self.arguments, values, strict=True))
        net, x, x0 = (given.pop(name, None) for name in ("net", "x", "x0"))
        if x is not None:
            if len(x) != len(self.states):
                raise LyapunovError(f"this formula is written for {len(self.states)} states, not {len(x)}.")
            given |= _coordinates(self.states, x, x0)
        if net is not None:
            given |= _outputs(net(x), net(x0))
        known = {_slot(name): as_expression(value) for name, value in given.items()}
        return substitute(
            [self.expression], known | dict(zip(self.states, [] if x is None else vector(x), strict=False))
        )[0]


def _slot(name: str) -> sp.Symbol:
    """The symbol that holds the place of an argument. No name in a file can equal it."""
    return sp.Symbol(f"<{name}>")


def _coordinates(states: tuple[sp.Symbol, ...], x: Any, x0: Any) -> dict[str, Any]:
    fixed = {f"{state}_0": value for state, value in zip(states, x0, strict=True)}
    return fixed | {"squared_distance": squared_distance(x, x0)}


def _outputs(here: Any, at_fixed_point: Any) -> dict[str, Any]:
    pairs = enumerate(zip(here, at_fixed_point, strict=True), 1)
    return {f"phi{i}{end}": value for i, pair in pairs for end, value in zip(("", "_0"), pair, strict=True)}


def _function(keyword: str, text: str, system: System, names: Mapping[str, sp.Expr], outputs: int) -> _Formula:
    arguments = _ARGUMENTS[keyword]
    own = [name for name in arguments if name not in ("net", "x", "x0")]
    if "x" in arguments:
        own += _coordinates(system.states, system.fixed_point, system.fixed_point)
    if "net" in arguments:
        own += _outputs(range(outputs), range(outputs))
    if arguments == ("t",) and text.strip().lower() in FUNCTIONS:
        text += "(t)"
    slots = {name: _slot(name) for name in own}
    expression = parse(text, {**({"ρ": slots["rho"]} if "rho" in slots else {}), **names, **slots})
    used = symbols_in([expression])
    if inputs := sorted(map(str, used - {*system.states, *system.parameters, *slots.values()})):
        raise LyapunovError(f"a condition cannot use the input {inputs[0]}.")
    if "x" not in arguments and (states := [state.name for state in system.states if state in used]):
        raise LyapunovError(f"this is a function of {' and '.join(own)}, so it cannot use {', '.join(states)}.")
    if "x" in arguments and (both := [name for name in own if name in names and slots[name] in used]):
        raise LyapunovError(f"{both[0]} is an argument of this function, and a name in the system too. Rename that.")
    values = dict(zip(system.parameters, map(sp.Float, system.nominal), strict=True))
    return _Formula(substitute([expression], values)[0], arguments, system.states)


def _plain_value(keyword: str, value: Any) -> Any:
    if re.match("check_|split", keyword):
        if not isinstance(value, bool):
            raise LyapunovError(f"expected true or false, without quotes, not {brief(value)}.")
        return value
    if keyword == "scale" and isinstance(value, list):
        return list(map(as_number, value))
    number = as_number(value)
    if keyword == "network_dim" and not (number.is_integer() and 1 <= number <= MAX_NETWORK_DIM):
        raise LyapunovError(f"expected a whole number from 1 to {MAX_NETWORK_DIM}, not {number:g}.")
    return int(number) if keyword == "network_dim" else number


def _declaration(title: str, entries: Any, system: System, names: Mapping[str, sp.Expr], **fixed: Any) -> Any:
    kinds = KINDS[title]
    with place(f"[{title}]"):
        kind = as_table(entries).get("kind", "make_roa_aware" if title == "roa" else None)
        if kind is None:
            raise LyapunovError(f'kind = "..." is missing. The choices are {", ".join(kinds)}.')
        if not isinstance(kind, str) or kind not in kinds:
            raise LyapunovError(f"there is no kind {brief(kind)}. {suggestion(str(kind)[:80], kinds)}")
        keywords = {k: p for k, p in inspect.signature(kinds[kind]).parameters.items() if k not in (*fixed, "dVdt")}
        given = as_table(entries, ["kind", *keywords])
        given.pop("kind", None)
        if missing := [key for key, p in keywords.items() if p.default is p.empty and key not in given]:
            raise LyapunovError(f"{kind} needs {' and '.join(missing)}.")
    values: Table = {}
    for key in sorted(given, key=lambda key: key in _ARGUMENTS):  # the functions last: they need network_dim
        with place(f"[{title}] {key}"):
            if key in _ARGUMENTS:
                values[key] = _function(key, as_formula(given[key]), system, names, values.get("network_dim", 1))
            else:
                values[key] = _plain_value(key, given[key])
    with place(f"[{title}]"):
        return kinds[kind](**fixed, **values)


def read_specification(tables: Table, plain: Problem, names: Mapping[str, sp.Expr]) -> NeuralLyapunovSpecification:
    """The default specification of the `plain` problem, with the parts that the tables declare replaced."""
    default = plain.spec
    declared = partial(_declaration, system=plain.system, names=names)
    parts = {title: declared(title, tables[title]) for title in KINDS if title in tables and title != "roa"}
    # The default minimization condition checks nothing, which suits only the default structure.
    positive = minimization.StrictlyPositiveDefinite() if "structure" in parts else default.minimization_condition
    falling = parts.get("decrease", default.decrease_condition)
    if "roa" in tables:
        falling = declared("roa", tables["roa"], cond=getattr(falling, "cond", falling))
    reduction = tables.get("reduction", "mean_square" if "decrease" in parts else default.reduction)
    return NeuralLyapunovSpecification(
        parts.get("structure", default.structure), parts.get("minimization", positive), falling, reduction
    )

"""Reading a problem from a TOML file. docs/problem-files.md describes the format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import LyapunovError, require_number
from ..problem import Problem
from ..systems.system import System
from .set_tables import read_domain, read_include
from .specification import KINDS, read_specification
from .system_tables import as_parameter, read_system
from .tables import Table, as_number, as_table, brief, read_entries, read_tables
from .text import Path, place, read_text

MAX_CHARACTERS = 200_000
_SYSTEM = ("dynamics", "update", "parameters", "definitions", "fixed_point", "inputs", "controller", "disturbances")
_TABLES = (*_SYSTEM, "domain", "avoid", "include", *KINDS, "meta")
_TEXTS = ("name", "reduction")


def read_problem(path: Path, parameters: Mapping[Any, Any] | None = None) -> Problem:
    """The problem that a file declares.

    `parameters` replaces some of the file's values, each by a number, a text such as "pi/3", or a range (low, high).
    The fixed point then follows its equilibrium, and a ball moves with it.
    """
    text = read_text(path, MAX_CHARACTERS)
    with place(path):
        tables = _tables(text)
        system, scope = read_system(tables)
    if parameters is not None:
        system = system.with_parameters(_overrides(parameters))
    with place(path):
        domain, sigma = read_domain(tables, system, scope), _sigma(tables, system)
        include = read_include(tables, system, scope, domain)
        problem = Problem(system, domain, sigma=sigma, include=include)
        if tables.keys() & {*KINDS, "reduction"}:
            spec = read_specification(tables, problem, scope.names)
            return Problem(problem.system, domain, spec, sigma=sigma, include=include)
        return problem


def _tables(text: str) -> Table:
    tables = as_table(read_tables(text), (*_TABLES, *_TEXTS, "sample_time"), "table or top-level key")
    for title, value in tables.items():
        if title in _TABLES:
            with place(f"[{title}]"):
                as_table(value)
        elif title in _TEXTS and not isinstance(value, str):
            raise LyapunovError(f"{title} must be text in quotes, not {brief(value)}.")
    if "dynamics" in tables and "update" in tables:
        raise LyapunovError("[dynamics] gives the rates of a flow, and [update] the next values of a map. Keep one.")
    equations = ("update", 'x = "x/2"') if "update" in tables else ("dynamics", 'x = "-x"')
    for title, entry in (equations, ("domain", "x = [-1, 1]")):
        if not tables.get(title):
            raise LyapunovError(f"[{title}] is missing or empty. It has a line such as {entry} for each state.")
    _refuse_stray_sample_time(tables)
    return tables


def _refuse_stray_sample_time(tables: Table) -> None:
    """TOML puts a key into the table above it, where this one would leave the controller continuous."""
    is_continuous_loop = {"dynamics", "controller"} <= tables.keys() and "sample_time" not in tables
    for title in _TABLES:
        if "sample_time" in tables.get(title, {}) and (
            is_continuous_loop or title not in ("parameters", "definitions")
        ):
            raise LyapunovError(
                f"sample_time stands below [{title}], so TOML takes it for a part of that table. To hold the inputs, "
                "move it to the top of the file, above every table. Otherwise give it another name."
            )


def _overrides(parameters: Any) -> dict[Any, Any]:
    if not isinstance(parameters, Mapping):
        raise LyapunovError(f"parameters must be a dict from names to values, not {parameters!r}.")
    values = {}
    for key, value in parameters.items():
        try:
            values[key] = as_parameter(value.tolist() if isinstance(value, np.ndarray) else value)
        except LyapunovError as error:
            raise LyapunovError(f"The parameter {key}: {error}") from None
    return values


def _sigma(tables: Table, system: System) -> dict[str, float]:
    with place("[meta]"):
        table = as_table(tables.get("meta", {}), ["sigma"]).get("sigma", {})
    names = [symbol.name for symbol in system.parameters if symbol not in system.disturbances]
    return read_entries(
        "[meta] sigma", table, lambda value: require_number("the value", as_number(value), least=0), names, "parameter"
    )

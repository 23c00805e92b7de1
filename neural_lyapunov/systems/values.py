"""The numbers that go with a system's formulas: its parameters, the bounds of its disturbances, and its time step."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from ..errors import LyapunovError, require_number
from ..graph.arrays import as_vector
from ..names import state_name
from .model import as_symbol, require_distinct

Value = float | tuple[float, float]


def as_values(pairs: Iterable[tuple[Any, Any]]) -> dict[sp.Symbol, Value]:
    values = [(as_symbol(key), _value(state_name(key), value)) for key, value in pairs]
    require_distinct([symbol for symbol, _ in values])
    return dict(values)


def _value(name: str, value: Any) -> Value:
    if not isinstance(value, list | tuple) and np.ndim(value) == 0:
        return require_number(f"The parameter {name}", value)
    low, high = as_vector(value, f"The range of {name}", 2).tolist()
    if low > high:
        raise LyapunovError(f"The range of {name} must be (low, high), not ({low:g}, {high:g}).")
    return low if low == high else (low, high)


def as_disturbances(disturbances: object) -> dict[Any, Value]:
    if not isinstance(disturbances, Mapping | None):
        raise LyapunovError("disturbances must be a dict from each one's symbol to its bounds (low, high).")
    bounds = {}
    for key, value in (disturbances or {}).items():
        if not isinstance(value, list | tuple) and np.ndim(value) == 0:
            raise LyapunovError(f"The disturbance {state_name(key)} needs bounds (low, high), not {value!r}.")
        bounds[key] = _value(state_name(key), value)
    return bounds


def require_own_names(disturbances: Iterable[object], kind: str, others: Iterable[object], hint: str = "") -> None:
    for name in sorted(set(map(state_name, disturbances)) & set(map(state_name, others))):
        raise LyapunovError(f"{name} is both a disturbance and {kind}. {hint or 'Declare it once, or rename one.'}")


def as_time_step(dt: object) -> float:
    """0 for a flow. For a map it is the time of a step, or True if that is not stated."""
    if dt is None or isinstance(dt, bool | np.bool_):
        return True if dt else 0
    try:
        return require_number("dt", dt, least=0) or 0
    except LyapunovError:
        raise LyapunovError(f"dt must be 0 for a flow, and True or the time of a step for a map; not {dt!r}.") from None

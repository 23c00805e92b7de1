"""Running a program on Taylor models."""

import math
import operator
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..graph.evaluation import row_index
from ..graph.rounding import EPSILON
from ..graph.terms import Machine, Node, Program
from . import functions
from .functions import SMOOTH, maximum, smooth
from .taylor import Taylor, defined_where, stack, where

CONSTANT_ERROR = 2 * EPSILON  # enough for a product of two rounded numbers, rounded again


def _sign(values: Tensor) -> int:
    return 1 if (values >= 0).all() else -1 if (values <= 0).all() else 0


def _constant(value: Tensor, axes: int) -> Taylor:
    """Small whole numbers are exact. Any other, such as π or 0.1, may be wrong by `CONSTANT_ERROR`, relatively."""
    exact = (value == value.round()) & (value.abs() < 2**52)
    result = Taylor.constant(value, axes, value.abs().mul(CONSTANT_ERROR).add(5e-324).masked_fill(exact, 0))
    result.sign = _sign(value)
    return result


def _number(value: float, like: Taylor) -> Taylor:
    return _constant(like.terms.new_full((1, 1), value), like.axes)


def _atan2(y: Taylor, x: Taylor) -> Taylor:
    """Enclosed off its cut, the negative x axis with the origin."""

    def angle(top: Taylor, bottom: Taylor) -> Taylor:
        return smooth(SMOOTH["atan"], top * smooth(functions.power(-1.0), bottom))

    right, above, below = x.bounds[0] > 0, y.bounds[0] > 0, y.bounds[1] < 0
    quarter = _number(math.pi / 2, x)
    return defined_where(
        right | above | below, where(right, angle(y, x), where(above, quarter, -quarter) - angle(x, y))
    )


_RULES: dict[str, Callable[..., Taylor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "square": lambda u: u * u,
    "pow": lambda base, exponent: smooth(SMOOTH["exp"], exponent * smooth(SMOOTH["log"], base)),
    "concat": lambda *parts: stack(parts),
    "abs": functions.absolute,
    "relu": lambda u: maximum(u, _number(0, u)),
    "max": maximum,
    "min": lambda a, b: -maximum(-a, -b),
    "atan2": _atan2,
    "floor": functions.floor,
    "piecewise": functions.piecewise,
    "branch": functions.branch,
    "norm_rate": functions.norm_rate,
    "guard_if": lambda _, value: value,
    "guard_else": lambda _, value: value,
    **{name: partial(smooth, function) for name, function in SMOOTH.items()},
}


def _kernel(axes: int, device: torch.device, roomy: Node | None, node: Node) -> Callable[..., Taylor]:
    match node.op:
        case "constant":
            return lambda: _constant(torch.tensor(node.data, device=device)[:, None], axes)
        case "linear":
            weight = torch.tensor(node.data, device=device)
            return partial(Taylor.mapped, weight=weight, weight_sign=_sign(weight))
        case "rows":
            return operator.itemgetter(row_index(node.data))
        case "power":
            return partial(smooth, functions.power(float(node.data)))
        case "external":
            return partial(node.data.enclose, has_room=node is roomy)
    return _RULES[node.op]


def first_period(program: Program) -> Node | None:
    """The only "external" nodes that reach a proof are those of a `Period`."""
    return next((node for node in program.nodes if node.op == "external"), None)


def enclosure(program: Program, axes: int, device: torch.device | str = "cpu", room: bool = False) -> Machine[Taylor]:
    """The program as a function from Taylor models in this many axes to Taylor models.

    With `room`, the last axes are kept for the errors of its `first_period`, and no input may depend on them.
    """
    return Machine(program, partial(_kernel, axes, torch.device(device), first_period(program) if room else None))

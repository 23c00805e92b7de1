"""The table of entry-by-entry operations: how each is evaluated, written in sympy, and differentiated.

`proof/functions.py` says how each is enclosed.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.special
import sympy as sp
import torch

from . import sinc
from .terms import Term, apply


class Operation(NamedTuple):
    arity: int
    numpy: Callable[..., Any]
    torch: Callable[..., torch.Tensor]
    sympy: Callable[..., sp.Expr]
    slope: Callable[[Term], Term] | None = None  # the derivative of a smooth function of one argument


def _named(name: str, slope: Callable[[Term], Term]) -> Operation:
    numpy_name = "arc" + name[1:] if name.startswith("a") else name
    return Operation(1, getattr(np, numpy_name), getattr(torch, name), getattr(sp, name), slope)


def _sinc(order: int) -> Operation:
    in_numpy, in_torch = (partial(sinc.values, library, order) for library in (np, torch))
    return Operation(1, in_numpy, in_torch, partial(sinc.formula, order), partial(sinc.slope, order))


def _arithmetic(arity: int, function: Callable[..., Any]) -> Operation:
    return Operation(arity, function, function, function)


def _guard(test: torch.Tensor, value: torch.Tensor, *, taken: bool) -> torch.Tensor:
    return torch.where((test >= 0) == taken, value, value.detach()) if value.requires_grad else value


def _guard_operation(taken: bool) -> Operation:
    return Operation(2, lambda _, a: a, lambda test, a: _guard(test, a, taken=taken), lambda _, a: a)


def _choose(test: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    chosen, undefined = np.where(test >= 0, a, b), np.isnan(test)
    return np.where(undefined, np.nan, chosen) if np.count_nonzero(undefined) else chosen


_CHOICE = Operation(
    3,
    _choose,
    lambda test, a, b: torch.where(test >= 0, a, b).masked_fill(test.isnan(), torch.nan),
    lambda test, a, b: sp.Piecewise((a, test >= 0), (b, True)),
)

OPERATIONS: dict[str, Operation] = {
    "add": _arithmetic(2, operator.add),
    "sub": _arithmetic(2, operator.sub),
    "mul": _arithmetic(2, operator.mul),
    "neg": _arithmetic(1, operator.neg),
    "pow": _arithmetic(2, operator.pow),
    "square": Operation(1, np.square, lambda x: x * x, lambda x: x**2, lambda x: 2 * x),
    "exp": _named("exp", lambda x: apply("exp", x)),
    "log": _named("log", lambda x: x**-1),
    "sin": _named("sin", lambda x: apply("cos", x)),
    "cos": _named("cos", lambda x: -apply("sin", x)),
    "tan": _named("tan", lambda x: 1 + apply("tan", x) ** 2),
    "sinh": _named("sinh", lambda x: apply("cosh", x)),
    "cosh": _named("cosh", lambda x: apply("sinh", x)),
    "tanh": _named("tanh", lambda x: apply("sech2", x)),
    "asin": _named("asin", lambda x: (1 - x**2) ** -0.5),
    "acos": _named("acos", lambda x: -((1 - x**2) ** -0.5)),
    "atan": _named("atan", lambda x: (1 + x**2) ** -1),
    # This is 1/√(1 + x²), in a form whose enclosure is defined however wide that of x is.
    "asinh": _named("asinh", lambda x: 2 * apply("exp", apply("asinh", x) - apply("softplus", 2 * apply("asinh", x)))),
    "acosh": _named("acosh", lambda x: (x**2 - 1) ** -0.5),
    "atanh": _named("atanh", lambda x: (1 - x**2) ** -1),
    # The slope of tanh has an entry of its own because it is enclosed more tightly than 1 − tanh².
    "sech2": Operation(
        1,
        lambda x: 1 / np.square(np.cosh(x)),
        lambda x: 4 * torch.sigmoid(2 * x) * torch.sigmoid(-2 * x),
        lambda x: sp.cosh(x) ** -2,
        lambda x: -2 * apply("tanh", x) * apply("sech2", x),
    ),
    "sigmoid": Operation(
        1,
        lambda x: 1 / (1 + np.exp(-x)),
        torch.sigmoid,
        lambda x: 1 / (1 + sp.exp(-x)),
        lambda x: 0.25 * apply("sech2", 0.5 * x),
    ),
    "softplus": Operation(
        1,
        lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),  # several times as fast as logaddexp
        lambda x: torch.nn.functional.softplus(x, threshold=40),  # past 40, log(1 + eˣ) rounds to x
        lambda x: sp.log(1 + sp.exp(x)),
        lambda x: apply("sigmoid", x),
    ),
    "erf": Operation(1, scipy.special.erf, torch.erf, sp.erf, lambda x: 2 / math.sqrt(math.pi) * apply("exp", -(x**2))),
    **{name: _sinc(order) for order, name in enumerate(sinc.SINC)},
    "floor": Operation(1, np.floor, torch.floor, sp.floor),
    "abs": Operation(1, np.abs, torch.abs, sp.Abs),
    "relu": Operation(1, lambda x: np.maximum(x, 0), torch.relu, lambda x: sp.Max(x, 0)),
    "max": Operation(2, np.maximum, torch.maximum, sp.Max),
    "min": Operation(2, np.minimum, torch.minimum, sp.Min),
    "atan2": Operation(2, np.arctan2, torch.atan2, sp.atan2),
    # (test, a, b) is a where test ≥ 0 and b elsewhere. A "piecewise" may jump at test = 0, so the prover stops there.
    # It passes a "branch", which is either the slope at a kink or a piecewise that it has itself shown continuous.
    "piecewise": _CHOICE,
    "branch": _CHOICE,
    # (a, S, Q) is a/√S, and 0 where S = 0. It is the rate of a norm, and asserts that it is at most √Q in magnitude.
    "norm_rate": Operation(
        3,
        lambda a, S, _: a / np.sqrt(np.where(S == 0, np.inf, S)),
        lambda a, S, _: a * S.masked_fill(S == 0, torch.inf).rsqrt(),
        lambda a, S, _: sp.Piecewise((0, sp.Eq(S, 0)), (a / sp.sqrt(S), True)),
    ),
    # (test, a) is a, but passes gradients only where test ≥ 0 (or < 0). Put at the inputs of a piece, it stops the
    # NaN that 0·∞ makes in the backward pass of that piece at points where the other piece is taken.
    "guard_if": _guard_operation(taken=True),
    "guard_else": _guard_operation(taken=False),
}
# The prover believes what these assert, so only the library may make them: never a user or a file.
ASSERTING = frozenset({"branch", "norm_rate"})

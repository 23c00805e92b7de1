"""Writing a network out as terms of the graph, with its weights as constants. This is the form that is proved.

The network's own `forward` runs on a stand-in for a tensor, which records each operation. What the graph lacks is
refused by name. Python can do much that a stand-in cannot see, so the record is then compared with the network itself.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import LyapunovError, UnsupportedError
from ..symbolic.evaluation import Compiled
from ..symbolic.graph import Node, Program, Term, apply, as_term, concat, linear, rebuild, variable
from ..symbolic.operations import OPERATIONS
from .external import Writer

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _term(value: Any) -> Term:
    if isinstance(value, Recorder):
        return value.term
    array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
    if array.dtype.kind not in "biuf" or array.shape[:-1] not in ((), (1,)):
        raise UnsupportedError(f"a constant of shape {array.shape} and type {array.dtype}")
    return as_term(array)


def _operation(name: str, arity: int, *args: Term) -> Term:
    if len(args) != arity:
        raise UnsupportedError(f"{name} with {len(args)} arguments")
    return apply(name, *args)


def _softplus(x: Term, beta: Any = 1, threshold: Any = 20) -> Term:
    # Past its threshold torch returns x. At 20 that is a jump of 2e-9, which is taken as the network's rounding.
    if as_term(threshold).data[0] < 20:
        raise UnsupportedError("a softplus whose threshold is under 20, where it jumps")
    return apply("softplus", x) if as_term(beta).number == 1 else apply("softplus", beta * x) / beta


def _elu(x: Term, alpha: Any = 1.0) -> Term:
    return apply("relu", x) + alpha * (apply("exp", apply("min", x, 0)) - 1)


def _clamp(x: Term, min: Any = None, max: Any = None) -> Term:
    x = x if min is None else apply("max", x, min)
    return x if max is None else apply("min", x, max)


# Operations that work entry by entry, under torch's names for them and their arguments.
_ENTRYWISE: dict[str, Callable[..., Term]] = {
    **{name: partial(_operation, name, operation.arity) for name, operation in OPERATIONS.items()},
    "maximum": partial(_operation, "max", 2),
    "minimum": partial(_operation, "min", 2),
    "leaky_relu": lambda x, negative_slope=0.01: apply("relu", x) - negative_slope * apply("relu", -x),
    "silu": lambda x: x * apply("sigmoid", x),
    "softplus": _softplus,
    "elu": _elu,
    "selu": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "clamp": _clamp,
    "clip": _clamp,
    "hardtanh": lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val),
    "sqrt": lambda x: x**0.5,
    "reciprocal": lambda x: x**-1,
    "log1p": lambda x: apply("log", 1 + x),
    "div": lambda a, b: a / b,
    "clone": lambda x: x,
}
del _ENTRYWISE["max"], _ENTRYWISE["min"]  # in torch these reduce


def _entrywise(name: str, *args: Any, inplace: bool = False, **named: Any) -> Recorder:
    operands = [value for value in (*args, *named.values()) if value is not None]
    ndim = max(np.ndim(value) if isinstance(value, Sequence) else getattr(value, "ndim", 0) for value in operands)
    # One number for each point, shape (points,), would line up with the last axis of anything else.
    flat = any(isinstance(value, Recorder) and value.ndim == 1 for value in operands)
    if flat and (ndim > 1 or any(_term(value).width > 1 for value in operands)):
        raise UnsupportedError("broadcasting across the batch")
    terms = [None if value is None else _term(value) for value in args]
    result = _ENTRYWISE[name](*terms, **{key: _term(value) for key, value in named.items() if value is not None})
    if not inplace:
        return Recorder(result, ndim)
    args[0].term = result
    return args[0]


def _require_columns(x: Any, dim: Any = -1, ndim: int = 2) -> None:
    """Refuse all but an operation on the last axis of a value that has `ndim` axes."""
    if getattr(x, "ndim", None) != ndim or dim not in (-1, 1, (-1,), (1,), [-1], [1]):
        raise UnsupportedError("an operation across the batch, or on more than two axes")


def _linear(x: Any, weight: Any, bias: Any = None) -> Recorder:
    _require_columns(x)
    if not isinstance(weight, Tensor) or weight.ndim not in (1, 2):
        raise UnsupportedError("a product with something other than a constant matrix")
    product = Recorder(linear(np.atleast_2d(weight.detach().numpy()), _term(x)), weight.ndim)
    return product if bias is None else product + bias


def _sum(x: Recorder, dim: Any = None, keepdim: bool = False) -> Recorder:
    _require_columns(x, dim)
    return Recorder(x.term.sum(), 1 + keepdim)


def _join(ndim: int, tensors: Sequence[Any], dim: int = 0) -> Recorder:
    for part in tensors:
        _require_columns(part, dim, ndim)
    return Recorder(concat(map(_term, tensors)))


def _squeeze(x: Recorder, dim: Any = None) -> Recorder:
    _require_columns(x, dim)
    return x if x.term.width > 1 else Recorder(x.term, 1)


def _unbind(x: Recorder, dim: int = 0) -> tuple[Recorder, ...]:
    _require_columns(x, dim)
    return tuple(Recorder(entry, 1) for entry in x.term.split())


def _to(x: Any, *args: Any, **named: Any) -> Any:
    for target in (*args, *named.values()):
        dtype = getattr(target, "dtype", target)
        if isinstance(dtype, torch.dtype) and dtype != torch.float64:
            raise UnsupportedError(f"a conversion to {dtype}")
    return x.double() if isinstance(x, Tensor) else x


def _dropout(x: Recorder, p: float = 0.5, training: bool = True, inplace: bool = False) -> Recorder:
    if training and p:
        raise UnsupportedError("dropout in evaluation mode")
    return x


_RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(_entrywise, name) for name in _ENTRYWISE},
    **dict.fromkeys(("to", "type_as", "double", "contiguous"), _to),
    "linear": _linear,
    "matmul": lambda x, matrix: _linear(x, matrix.t() if isinstance(matrix, Tensor) else matrix),
    "sum": _sum,
    "cat": partial(_join, 2),
    "stack": partial(_join, 1),
    "unsqueeze": lambda x, dim: _join(1, [x], dim),
    "squeeze": _squeeze,
    "unbind": _unbind,
    "dropout": _dropout,
}


def _rule(name: str) -> Callable[..., Any]:
    if name not in _RULES:
        raise UnsupportedError(f"the operation {name}")
    return _RULES[name]


def _operator(name: str, reflected: bool = False, **options: bool) -> Callable[..., Any]:
    return lambda *args: _rule(name)(*(args[::-1] if reflected else args), **options)


_ARITHMETIC = ("add", "sub", "mul", "div", "pow")


class Recorder:
    """Stands in for a float64 tensor of shape (points, width), or (points,) if `ndim` is 1."""

    dtype, device = torch.float64, torch.device("cpu")
    __array_ufunc__ = None  # so that `array * recorder` comes to us
    __add__, __sub__, __mul__, __truediv__, __pow__ = map(_operator, _ARITHMETIC)
    __radd__, __rsub__, __rmul__, __rtruediv__, __rpow__ = map(partial(_operator, reflected=True), _ARITHMETIC)
    __iadd__, __isub__, __imul__, __itruediv__, __ipow__ = map(partial(_operator, inplace=True), _ARITHMETIC)
    __neg__, __abs__, __matmul__ = map(_operator, ("neg", "abs", "matmul"))

    def __init__(self, term: Term, ndim: int = 2) -> None:
        self.term, self.ndim = term, ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, self.term.width)[: self.ndim]

    def __getitem__(self, index: Any) -> Recorder:
        if not (isinstance(index, tuple) and len(index) == 2 and (index[0] is ... or index[0] == slice(None))):
            raise UnsupportedError("indexing across the batch")
        if index[1] is None:
            return _join(1, [self], -1)
        _require_columns(self)
        rows = torch.arange(self.term.width)[index[1]]
        if rows.ndim > 1:
            raise UnsupportedError("indexing that adds an axis")
        return Recorder(self.term[rows.reshape(-1).tolist()], 1 + rows.ndim)

    def _compare(self, *_: Any) -> NoReturn:
        raise UnsupportedError("a comparison or a branch on the input's value")

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compare
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(_rule(name), self)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return _rule(function.__name__)(*args, **(kwargs or {}))


def _agrees(program: Program, network: nn.Module, dim: int) -> bool:
    """Whether the two give the same values, but for rounding, at points of several sizes."""
    points = np.random.default_rng(0).normal(size=(48, dim)) * np.logspace(-2, 2, 48)[:, None]
    recorded, actual = Compiled(program).at(points), network(torch.tensor(points)).numpy()
    actual = actual[:, None] if actual.ndim == 1 else actual
    if actual.shape != recorded.shape:
        return False
    close = np.isclose(recorded, actual, rtol=1e-6, atol=1e-6)
    return bool((close | ~(np.isfinite(recorded) | np.isfinite(actual))).all())


def network_program(network: nn.Module, dim: int) -> Program:
    """The network, in evaluation mode, as a program of one column of `dim` inputs."""
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise LyapunovError("The network has weights that are not finite: its training diverged.")
    try:
        network = copy.deepcopy(network).to("cpu", torch.float64).eval()
        with torch.no_grad():
            program = Program([_term(network(Recorder(variable(0, dim))))])
            if not all(np.isfinite(node.data).all() for node in program.nodes if isinstance(node.data, np.ndarray)):
                raise UnsupportedError("a constant that is not finite")
            if _agrees(program, network, dim):
                return program
        cause = "its forward computes something other than the operations that it was seen to use"
    except UnsupportedError as error:
        cause = f"it uses {error}"
    except (TypeError, AttributeError, ValueError, RuntimeError, IndexError) as error:
        cause = f"its forward could not be traced ({error})"
    layers = sorted({type(module).__name__ for module in network.modules() if not list(module.children())})
    raise UnsupportedError(
        f"The network cannot be proved: {cause}. Its layers are {', '.join(layers)}. "
        "Use Linear layers with Tanh, Sigmoid, Softplus or ReLU."
    )


def written_out(program: Program, inputs: Sequence[Term], write: Writer) -> Program:
    """The program with each network written out by `write`. Other external nodes stay as they are."""

    def step(node: Node, *args: Term) -> Term:
        return node.data.written_out(write, *args) if hasattr(node.data, "written_out") else rebuild(node, *args)

    return Program(program.fold(step, program.arguments(inputs)))


def freeze(program: Program, inputs: Sequence[Term]) -> Program:
    """The program with each network written out at its present weights."""
    return written_out(program, inputs, cache(network_program))

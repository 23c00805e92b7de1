"""Which argument of a user's function is the state, which the inputs, which the parameters and which the time."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from ..errors import LyapunovError
from ..names import state_name

Function = Callable[..., Any]
Role = Literal["x", "u", "p", "t", "w"] | int  # a number is the position of one parameter
# How all the parameters arrive in one argument: as a vector, as one number, or with these names.
Packing = Literal["vector", "scalar"] | tuple[str, ...]

_NAMED: dict[str, Role] = {"x": "x", "state": "x", "states": "x", "p": "p", "params": "p", "parameters": "p"}
_MEANINGS = {"x": "the state", "u": "the inputs", "p": "the parameters", "t": "the time", "w": "the disturbances"}
_DISTURBANCES = ("w", "disturbance", "disturbances")  # an argument that takes them all
_STEPS = ("k", "n", "step")  # what a map may call its time


class NamedValues(tuple):
    """Parameters that were given in a dict. They unpack and index as a tuple, and by name as well."""

    names: Sequence[str]

    def __getitem__(self, key: Any) -> Any:
        is_name = isinstance(key, str) or hasattr(key, "is_Symbol")
        return dict(self.items())[state_name(key)] if is_name else super().__getitem__(key)

    def keys(self) -> Sequence[str]:
        return self.names

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self.names, self, strict=True)

    def get(self, name: str, default: Any = None) -> Any:
        return dict(self.items()).get(name, default)


class Order(NamedTuple):
    """One way to read a function's arguments."""

    roles: tuple[Role, ...]
    words: str  # for a message
    in_w: tuple[int, ...] = ()  # the positions of the disturbances among the parameters
    in_p: tuple[int, ...] | None = None  # those that p holds, if some disturbances arrive on their own


def call(f: Function, order: Order, packing: Packing, as_row: bool, x: Any, u: Any, p: Any, t: Any) -> Any:
    """f with its arguments arranged. With `as_row`, one point is passed as a batch of one."""
    own = p if order.in_p is None else p[list(order.in_p)]
    whole = own if packing == "vector" else own[0] if packing == "scalar" else NamedValues(own)
    if isinstance(whole, NamedValues):
        whole.names = packing if order.in_p is None else [packing[i] for i in order.in_p]
    values = {"x": x, "u": u} | ({"w": p[list(order.in_w)]} if "w" in order.roles else {})
    if as_row and x.ndim == 1:
        values = {role: value[None] for role, value in values.items()}
    elif "w" in values and x.ndim > 1:
        values["w"] = values["w"] + 0 * x[:, :1]  # a row for each point
    return f(*(p[role] if isinstance(role, int) else (values | {"p": whole, "t": t})[role] for role in order.roles))


def _signature(f: Function) -> list[inspect.Parameter]:
    try:
        found = inspect.signature(f.forward if isinstance(f, torch.nn.Module) else f).parameters.values()
    except (ValueError, TypeError):  # a function written in C
        return [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)]
    return [a for a in found if a.kind not in (a.KEYWORD_ONLY, a.VAR_KEYWORD)]


def libraries(f: Function) -> tuple[bool, bool]:
    """Whether the function may take numpy's arrays, and whether tensors, going by its type and its annotations."""
    hints = " ".join(str(argument.annotation) for argument in _signature(f))
    takes_arrays, takes_tensors = "ndarray" in hints.lower(), "Tensor" in hints or isinstance(f, torch.nn.Module)
    return takes_arrays or not takes_tensors, takes_tensors or not takes_arrays


class Declared(NamedTuple):
    """What there is to pass to a function that is called `name`."""

    name: str
    states: Sequence[str]
    parameters: Sequence[str]
    has_inputs: bool = False
    needs_parameters: bool = True  # a controller or a V may leave the plant's parameters alone
    disturbances: Sequence[str] = ()  # which are the last of the parameters
    is_map: bool = False


def orders(f: Function, declared: Declared) -> list[Order]:
    """The documented order, and then those of scipy's integrators, unless the arguments' names rule them out."""
    arguments = _signature(f)
    if arguments and arguments[0].kind is inspect.Parameter.VAR_POSITIONAL:
        every: tuple[Role, ...] = ("x", "u", "p", "t") if declared.has_inputs else ("x", "p", "t")
        return [Order(every[:count], "") for count in range(len(every), declared.has_inputs, -1)]
    names = [argument.name.strip("_") for argument in arguments]
    if declared.is_map and declared.parameters and len(names) == 2 + declared.has_inputs:
        last = arguments[-1]
        if last.name in _STEPS and last.name not in declared.parameters and last.default is last.empty:
            raise LyapunovError(
                f"The argument {last.name} of {declared.name} could be the parameters, or the number of the step. Call "
                "the parameters p, or take each by its own name."
            )
    timed = [i for i, name in enumerate(names) if name in ("t", "time") and name not in declared.parameters]
    others = [i for i, a in enumerate(arguments) if i in (0, 1 + declared.has_inputs) and a.default is a.empty]
    places = timed[:1] if timed and len(names) > 1 else [None, *others]
    found, errors = [], []
    for place in places:
        try:
            found.append(_order(arguments, place, declared))
        except LyapunovError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    receiving = [order for order in found if not set(order.roles) <= {"x", "u", "t"}]
    return list(dict.fromkeys(receiving if receiving and declared.parameters and declared.needs_parameters else found))


def _order(arguments: list[inspect.Parameter], time: int | None, declared: Declared) -> Order:
    """The roles, if the time stands at this place or else last."""
    names = declared.parameters
    written = f"{declared.name}({', '.join(str(a.replace(annotation=a.empty, default=a.empty)) for a in arguments)})"
    usual = f"{declared.name}(x, {'u, ' * declared.has_inputs}p, t)"
    waiting: list[Role] = ["x", "u", "p"] if declared.has_inputs else ["x", "p"]
    waiting += ["t"] if time is None else []
    roles: list[Role] = []
    for place, argument in enumerate(arguments):
        name, due = argument.name, waiting[0] if waiting else None
        optional = argument.default is not argument.empty
        meant = _NAMED.get(name, "u" if name in ("u", "inputs") and declared.has_inputs else None)
        if argument.kind is argument.VAR_POSITIONAL:  # as odeint passes its args
            roles += [i for i in range(len(names)) if i not in roles] if declared.needs_parameters else []
            break
        if (
            name == "u"
            and not (declared.has_inputs or optional or name in names)
            and (place == time or (due == "p" and (not names or declared.disturbances)))
        ):
            raise LyapunovError(f"{written} takes inputs u, but the system has none. Give inputs= or input_dim=.")
        if place == time:
            role: Role = "t"
        elif optional and due not in ("x", "u") and not declared.needs_parameters and meant != "p":
            break  # its default is the controller's own, whatever the plant's parameters are called
        elif name in names and due not in ("x", "u") and name != "p":
            role, meant = names.index(name), None
        elif name in _DISTURBANCES and declared.disturbances and due not in ("x", "u") and not optional:
            role = "w"
        elif optional and (
            due in (None, "t") or (due == "p" and (not names or "w" in roles or int in map(type, roles)))
        ):
            break
        elif due is None:
            raise LyapunovError(f"{written} has too many arguments: it must be {usual}, or leave out the last of them.")
        else:
            role = waiting.pop(0)
        if declared.disturbances and role in ("x", "u", "t") and name in (*declared.disturbances, *_DISTURBANCES):
            meant = "w"
        if meant not in (None, role):
            raise LyapunovError(
                f"{written} could be read two ways: by its name {name} is {_MEANINGS[str(meant)]}, but by its place it "
                f"is {_MEANINGS[str(role)]}. Write the arguments in the order {usual}."
            )
        if role in ("u", "p", "t") and meant is None and name in declared.states and name != "t":
            raise LyapunovError(f"{written} takes the state {name} on its own. Take all the states as one vector x.")
        if declared.disturbances and meant is None and _is_unclear(name, role, declared):
            raise LyapunovError(
                f"{written} does not say what {name} is. Take the disturbances by their own names "
                f"({', '.join(declared.disturbances)}), or as one vector w, or after the parameters in p: {usual}."
            )
        # With no parameters to pass, an argument that is used can only be the time.
        roles.append("t" if role == "p" and not names and meant is None else role)
    if "x" in waiting or "u" in waiting:
        raise LyapunovError(f"{written} must take the state x{' and then the inputs u' * declared.has_inputs}.")
    words = (f"{a.name} as {_MEANINGS[r]}" for a, r in zip(arguments, roles, strict=False) if isinstance(r, str))
    in_w = tuple(range(len(names) - len(declared.disturbances), len(names)))
    in_p = tuple(i for i in range(len(names)) if not (i in in_w and (i in roles or "w" in roles)))
    return Order(tuple(roles), ", ".join(words), in_w, in_p if len(in_p) < len(names) else None)


def _is_unclear(name: str, role: Role, declared: Declared) -> bool:
    """Whether an argument that has this role by its place alone may have been meant for the disturbances."""
    if role == "p":
        return len(declared.parameters) > len(declared.disturbances)
    return role == "t" and name.strip("_") not in ("", "t", "time", *_STEPS)


def probes(near: np.ndarray, nominal: Sequence[float], inputs: int) -> np.ndarray:
    """Points (x, p, u) at three distances from the fixed point, eight at each."""
    random, scale = np.random.default_rng(0), np.repeat([0.1, 1.0, 10.0], 8)[:, None]
    x = near + scale * np.maximum(0.1 * np.abs(near), 1) * random.uniform(-1, 1, (len(scale), len(near)))
    changed = (np.arange(len(scale)) % 2)[:, None]
    p = np.array(nominal) * (1 + changed * random.uniform(-0.1, 0.1, (len(scale), len(nominal))))
    u = scale * random.uniform(-1, 1, (len(scale), inputs))
    x[0], x[-1], u[0] = near, 0, 0  # where a test for equality is most likely to hold
    return np.c_[x, p, u]

"""Structures: how V, and a controller if there is one, are made from the outputs φ of a network.

A structure's `V(net, x, x0)` is called once, on symbols. `net` is a function of a state, and may be called at several.
V̇ follows by the chain rule, unless the structure supplies its own `dVdt(net, J_net, x, dxdt, x0)`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from ..errors import LyapunovError, require_count, require_number
from ..frontends.tracing import trace, trace_scalar, vector
from ..graph.arrays import as_vector
from .declaration import Declaration, Function, Line, bind, either, kind_of, require_callable, squared_distance, titled
from .notation import CHAIN_RULE, Formula


def opaque_network(name: str, width: int) -> tuple[list[Any], Function]:
    """A sympy function for each output of a network, and the function of a state that returns them all."""
    outputs = [
        sp.Function(f"{name}{i + 1}" if width > 1 else name, real=True, place=(name, i, width)) for i in range(width)
    ]
    return outputs, lambda point: vector(output(*vector(np.ravel(point))) for output in outputs)


class AbstractNeuralLyapunovStructure(Declaration):
    """Subclass this for a structure of your own, and give it `V` and `network_dim`.

    One with a controller also has `control_dim` above zero and `control_structure(net_c, x, x0)`. The last
    `control_dim` of the `network_dim` outputs are then the controller's, and V sees only the others.
    """

    V: Function
    network_dim: int
    control_structure: Function
    dVdt: Function | None = None
    control_dim: int = 0
    # True if V also accepts whole columns of the graph for x and x0, which compiles to fewer operations.
    on_columns: bool = False

    def part(self, name: str) -> Any:
        """A member of the interface, with a clear error if the subclass leaves it out."""
        if not hasattr(self, name):
            raise LyapunovError(f"The structure {type(self).__name__} does not define {name}.")
        return (
            require_count(name, self.network_dim, self.control_dim + 1)
            if name == "network_dim"
            else getattr(self, name)
        )

    def traced_V(self, x: np.ndarray, x0: np.ndarray) -> sp.Expr:
        """V at a symbolic state, in terms of the opaque outputs φ."""
        _, net = opaque_network("φ", self.part("network_dim") - self.control_dim)
        return trace_scalar("the structure's V", self.part("V"), net, x, x0)

    def traced_control(self, x: np.ndarray, x0: np.ndarray) -> list[sp.Expr]:
        """The controller's inputs at a symbolic state, in terms of the opaque outputs φc."""
        _, net = opaque_network("φc", self.control_dim)
        return trace("control_structure", self.part("control_structure"), net, x, x0)

    def _definition(self, x: np.ndarray, x0: np.ndarray) -> Line:
        return Formula("V(x) =", "V(x) ="), self.traced_V(x, x0)

    def describe(self, x: np.ndarray, x0: np.ndarray) -> list[Line]:
        supplied = (Formula("V̇(x)", r"\dot V(x)"), "is supplied by the structure")
        lines = [(f"Network dimension: {self.part('network_dim')}",), self._definition(x, x0)]
        lines.append((CHAIN_RULE,) if self.dVdt is None else supplied)
        if self.control_dim:
            u = self.traced_control(x, x0)
            lines.append((Formula("u(x) =", "u(x) ="), u[0] if len(u) == 1 else sp.Tuple(*u)))
        return lines


@dataclass(frozen=True, repr=False, init=False)
class NeuralLyapunovStructure(AbstractNeuralLyapunovStructure):
    """Any V(net, x, x0). Leave `dVdt` as None, and it is derived."""

    V: Function
    dVdt: Function | None
    network_dim: int

    def __init__(self, V: Function, dVdt: Function | None = None, network_dim: int = 1) -> None:
        require_callable("V", V, "net, x, x0")
        if dVdt is not None:
            require_callable("dVdt", dVdt, "net, J_net, x, dxdt, x0")
        self.__dict__.update(V=V, dVdt=dVdt, network_dim=require_count("network_dim", network_dim))


@dataclass(frozen=True, repr=False, init=False)
class NeuralLyapunovControlStructure(AbstractNeuralLyapunovStructure):
    """A structure with a controller u = control_structure(net_c, x, x0). `network_dim` counts all outputs."""

    V: Function
    dVdt: Function | None
    control_structure: Function
    network_dim: int
    control_dim: int

    def __init__(
        self, V: Function, dVdt: Function | None, control_structure: Function, network_dim: int, control_dim: int
    ) -> None:
        require_callable("control_structure", control_structure, "net_c, x, x0")
        control_dim = require_count("control_dim", control_dim)
        plain = NeuralLyapunovStructure(V, dVdt, require_count("network_dim", network_dim, control_dim + 1))
        self.__dict__.update(vars(plain), control_structure=control_structure, control_dim=control_dim)

    def _definition(self, x: np.ndarray, x0: np.ndarray) -> Line:
        return self.__dict__.get("_base", super())._definition(x, x0)  # `add_policy_search` leaves its V's source


def _first_output(net: Function, x: np.ndarray, x0: np.ndarray) -> Any:
    return net(x)[0]


def _log_distance(x: np.ndarray, x0: np.ndarray) -> Any:
    return sp.log(1 + squared_distance(x, x0))


def _squares(offset: int, net: Function, x: np.ndarray, x0: np.ndarray) -> Any:
    return offset + (np.asarray(net(x)) ** 2).sum()


def _nonnegative(delta: float, pos_def: Function, net: Function, x: np.ndarray, x0: np.ndarray) -> Any:
    return _squares(0, net, x, x0) + (delta * trace_scalar("pos_def", pos_def, x, x0) if delta else 0)


def _product(pos_def: Function, non_neg: Function, net: Function, x: np.ndarray, x0: np.ndarray) -> Any:
    return trace_scalar("pos_def", pos_def, x, x0) * trace_scalar("non_neg", non_neg, net, x, x0)


def _outputs(net: Function, x: np.ndarray, x0: np.ndarray) -> Any:
    return net(x)


def NoAdditionalStructure() -> NeuralLyapunovStructure:
    """V = φ(x)."""
    return titled("NoAdditionalStructure", NeuralLyapunovStructure(_first_output, None, 1))


def NonnegativeStructure(
    network_dim: int, *, delta: float | None = None, pos_def: Function = _log_distance, δ: float | None = None
) -> NeuralLyapunovStructure:
    """V = ‖φ(x)‖² + δ·pos_def(x, x0). By default δ = 0 and pos_def = log(1 + ‖x − x0‖²). V(x0) = 0 is not built in."""
    require_callable("pos_def", pos_def, "x, x0")
    delta = require_number("delta", either("delta", delta, δ, 0), least=0)
    return titled(
        "NonnegativeStructure", NeuralLyapunovStructure(bind(_nonnegative, delta, pos_def), None, network_dim)
    )


def PositiveSemiDefiniteStructure(
    network_dim: int, *, pos_def: Function = _log_distance, non_neg: Function | None = None
) -> NeuralLyapunovStructure:
    """V = pos_def(x, x0)·non_neg(net, x, x0). By default these are log(1 + ‖x − x0‖²) and 1 + ‖φ(x)‖²."""
    non_neg = bind(_squares, 1) if non_neg is None else non_neg
    require_callable("pos_def", pos_def, "x, x0")
    require_callable("non_neg", non_neg, "net, x, x0")
    structure = NeuralLyapunovStructure(bind(_product, pos_def, non_neg), None, network_dim)
    return titled("PositiveSemiDefiniteStructure", structure)


@dataclass(frozen=True, repr=False, init=False)
class CenteredStructure(AbstractNeuralLyapunovStructure):
    """V = ‖φ(z) − φ(0)‖², where z = (x − x0)/scale. It is the default structure.

    V is nonnegative and zero at x0 by construction, and the network sees inputs of one size whatever the units.
    `scale` is one number, or one for each state.
    """

    network_dim: int
    scale: tuple[float, ...]
    on_columns = True

    def __init__(self, network_dim: int, scale: Any = 1.0) -> None:
        scale = tuple(require_number("scale", entry, above=0) for entry in as_vector(scale, "scale"))
        self.__dict__.update(network_dim=require_count("network_dim", network_dim), scale=scale)

    def V(self, net: Function, x: Any, x0: Any) -> Any:
        size = x.width if hasattr(x, "width") else len(x)
        if len(self.scale) not in (1, size):
            raise LyapunovError(f"scale has {len(self.scale)} entries, but there are {size} states.")
        return ((net((x - x0) * (1 / np.array(self.scale))) - net(np.zeros(size, int))) ** 2).sum()

    def _definition(self, x: np.ndarray, x0: np.ndarray) -> Line:
        formula = Formula(
            "V(x) = ‖φ(z) − φ(0)‖², z = (x − x₀) /",
            r"V(x) = \lVert \varphi(z) - \varphi(0) \rVert^2,\ z = (x - x_0) /",
        )
        return formula, sp.Tuple(*self.scale) if len(self.scale) > 1 else sp.Float(self.scale[0])


def add_policy_search(
    lyapunov_structure: AbstractNeuralLyapunovStructure, new_dims: int, *, control_structure: Function = _outputs
) -> NeuralLyapunovControlStructure:
    """The same V, and `new_dims` more outputs for a controller control_structure(net_c, x, x0), by default φc(x)."""
    structure = lyapunov_structure
    if not isinstance(structure, AbstractNeuralLyapunovStructure):
        raise LyapunovError(f"lyapunov_structure must be a structure, not {kind_of(structure)}.")
    if structure.control_dim:
        raise LyapunovError("lyapunov_structure already has a controller.")
    total = structure.part("network_dim") + require_count("new_dims", new_dims)
    result = NeuralLyapunovControlStructure(structure.part("V"), structure.dVdt, control_structure, total, new_dims)
    result.__dict__.update(_base=structure, on_columns=structure.on_columns)
    return titled(f"{structure.title} with policy search", result)

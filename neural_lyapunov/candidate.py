"""LyapunovFunction: a structure filled with a network. It is what training returns and what the prover takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp
from torch import nn

from .conditions.declaration import RATE_SYMBOL, V_SYMBOL, kind_of, state_symbols
from .conditions.structures import AbstractNeuralLyapunovStructure, opaque_network
from .errors import LyapunovError, require_number, require_type
from .frontends.lowering import lower
from .frontends.tracing import symbols, trace_scalar
from .graph.arrays import as_points
from .graph.derivative import differentiate
from .graph.evaluation import Compiled
from .graph.terms import Program, Term, apply, as_term, concat, linear, variable
from .networks.evaluation import evaluate
from .networks.external import NetworkCall, as_network, output_width
from .networks.freezing import freeze
from .networks.layers import Parallel, Run, parts_of
from .systems.change import change
from .systems.system import System


def _order(kind: str, own: Sequence[sp.Symbol], other: Sequence[sp.Symbol]) -> list[int]:
    """Where each of V's own states or inputs stands among as many of another system.

    The same names are matched in any order. Names that all differ are matched by their places.
    """
    ours, theirs = [symbol.name for symbol in own], [symbol.name for symbol in other]
    if set(ours) == set(theirs):
        return [theirs.index(name) for name in ours]
    if not set(ours).isdisjoint(theirs):
        raise LyapunovError(
            f"V was made for the {kind} {', '.join(ours)}, but the system has {', '.join(theirs)}. Only some of the "
            "names agree, so it is unclear which is which. Give the system the same names, in any order."
        )
    return list(range(len(theirs)))


def _bind(pairs: Iterable[tuple[np.ndarray, Term]]) -> dict[Any, Any]:
    return {s: entry for names, column in pairs for s, entry in zip(names, column.split(), strict=True)}


def _entries(functions: Sequence[Any], dim: int, column_at: Callable[[Term], Term]) -> dict[Any, Any]:
    """For `lower`: the i-th function is the i-th entry of a column that depends on a point of `dim` entries."""
    columns: dict[tuple[int, ...], tuple[Any, Term]] = {}

    def entry(i: int, *point: Term) -> Term:
        if len(point) != dim:
            raise LyapunovError(f"{functions[i]} takes a state of {dim} numbers, but is called on {len(point)}.")
        key = tuple(map(id, point))
        if key not in columns:
            columns[key] = point, column_at(concat(point))  # the point is kept so that its ids stay its own
        return columns[key][1][i]

    return {function: partial(entry, i) for i, function in enumerate(functions)}


def _split(
    network: nn.Module, dim: int, own: int, controls: int, call: Callable[[nn.Module, int], NetworkCall]
) -> tuple[Callable[[Term], Term], Callable[[Term], Term]]:
    """V's outputs and the controller's, as functions of a point. Separate networks for the two are run separately."""
    parts = parts_of(network)
    ends = np.cumsum([output_width(part, dim) for part in parts]).tolist()
    if ends[-1] != own + controls:
        raise LyapunovError(f"network has {ends[-1]} outputs, but the structure's network_dim is {own + controls}.")
    if controls and own in ends:
        cut = ends.index(own) + 1
        first, second = call(Parallel(parts[:cut]), own), call(Parallel(parts[cut:]), controls)
        return partial(apply, "external", data=first), partial(apply, "external", data=second)
    whole = partial(apply, "external", data=call(network, own + controls))
    return lambda x: whole(x)[:own], lambda x: whole(x)[own:]


class Formulas:
    """V, V̇ and the controller of one structure and one network, as terms of the graph.

    `run` says how the network is evaluated; see `NetworkCall`.
    """

    def __init__(
        self,
        structure: AbstractNeuralLyapunovStructure,
        network: nn.Module,
        dim: int,
        run: Run = evaluate,
        discrete: bool = False,
    ) -> None:
        self.structure, self.dim, self.discrete = structure, dim, discrete
        controls = structure.control_dim
        own = structure.part("network_dim") - controls
        self._net, control_net = _split(network, dim, own, controls, partial(NetworkCall, run=run))
        columns = variable(0, dim), variable(1, dim)
        self._symbols = state_symbols(dim)
        known = _bind(zip(self._symbols, columns, strict=True))
        self._outputs, self._opaque = opaque_network("φ", own)
        self._known_outputs = _entries(self._outputs, dim, self._net)
        if structure.on_columns:
            self.value = Program([structure.V(self._net, *columns)])
        else:
            self.value = Program(lower([structure.traced_V(*self._symbols)], known | self._known_outputs))
        self.control: Program | None = None
        if controls:
            known |= _entries(opaque_network("φc", controls)[0], dim, control_net)
            self.control = Program([concat(lower(structure.traced_control(*self._symbols), known))])

    @cached_property
    def vanishes_at_fixed_point(self) -> bool:
        """Whether V(x0) = 0 whatever the network, so that there is nothing to train for there."""
        x0 = self._symbols[1]
        return bool(self.structure.traced_V(x0, x0).is_zero)

    def field(self, system: System, x: Term, x0: Term) -> Term:
        """The motion at x, with the loop closed by the controller if the system has inputs."""
        if self.control is None or not system.inputs:
            return system.motion.field(x)
        (u,) = self.control(x, x0)
        if u.width != len(system.inputs):
            raise LyapunovError(f"control_structure gives {u.width} inputs, but the system has {len(system.inputs)}.")
        return system.motion.field(x, u=u)

    def value_and_rate(self, x: Term, dxdt: Term, x0: Term) -> tuple[Term, Term]:
        """V and V̇, which in a flow is the structure's own if it has one."""
        if self.structure.dVdt is None or self.discrete:
            return change(self.value, x, dxdt, x0, discrete=self.discrete)
        rates, net = symbols("dxdt", self.dim), Program([self._net(variable(0, self.dim))])
        partials = [opaque_network(f"∂{i + 1}φ", len(self._outputs)) for i in range(self.dim)]
        known = _bind(zip([*self._symbols, rates], [x, x0, dxdt], strict=True)) | self._known_outputs

        def slope(axis: np.ndarray, point: Term) -> Term:
            return differentiate(net, [point], [axis])[1][0]

        for (functions, _), axis in zip(partials, np.eye(self.dim), strict=True):
            known |= _entries(functions, self.dim, partial(slope, axis))

        def jacobian(point: Any) -> np.ndarray:
            return np.stack([opaque(point) for _, opaque in partials], axis=1)

        state, fixed = self._symbols
        rate = trace_scalar("the structure's dVdt", self.structure.dVdt, self._opaque, jacobian, state, rates, fixed)
        return self.value(x, x0)[0], lower([rate], known)[0]


def lower_conditions(
    expressions: Iterable[sp.Expr],
    x: Term,
    x0: Term,
    here: tuple[Term, Term],
    value: Callable[[Term], Term],
    rate: Callable[[Term], Term],
) -> list[Term]:
    """Expressions from conditions as terms. `here` is (V, V̇) at x; `value` and `rate` give them at other points."""
    state, fixed = state_symbols(x.width)
    known = (
        _bind([(state, x), (fixed, x0)]) | _entries([V_SYMBOL], x.width, value) | _entries([RATE_SYMBOL], x.width, rate)
    )
    return lower(expressions, known | {V_SYMBOL(*state): here[0], RATE_SYMBOL(*state): here[1]})


def quadratic_form(P: np.ndarray, system: System) -> Program:
    offset = variable(0, system.dim) - system.fixed_point
    return Program([(offset * linear(P, offset)).sum()])


class StateFunction:
    """A scalar function V of the state, given as a program of one column, with its derivative along a system."""

    def __init__(self, program: Program, system: System) -> None:
        self.program, self.system = program, system
        self._value = Compiled(program)
        self._rates: list[tuple[System, Compiled]] = []  # for the two systems last asked about

    def __call__(self, points: Any) -> Any:
        """V at points of shape (n,) or (..., n). Arrays come back for arrays, and tensors for tensors."""
        return self._value.at(as_points(points, self.system.dim))[..., 0][()]

    def derivative(self, points: Any, system: System | None = None) -> Any:
        """V̇ at the points, along the system that V was made for or another. In discrete time it is V(x⁺) − V(x).

        The points are in the order of V's own states. Another system's states are matched with them by name.
        """
        return self.value_and_derivative(points, system)[1]

    def value_and_derivative(self, points: Any, system: System | None = None) -> tuple[Any, Any]:
        """V and V̇ together, for the cost of V̇ alone."""
        system = self.system if system is None else system
        both = next((both for known, both in self._rates if known is system), None)
        if both is None:
            both = Compiled(self._along(system, variable(0, system.dim)))
            self._rates = [(system, both), *self._rates[:1]]
        values = both.at(as_points(points, system.dim))
        return values[..., 0][()], values[..., 1][()]

    def own_state(self, system: System, x: Term) -> Term:
        """A column in the order of the system's states, put in the order of V's."""
        return x[self._state_order(system)]

    def _state_order(self, system: System) -> list[int]:
        if require_type("system", system, System).dim != self.system.dim:
            raise LyapunovError(f"V takes {self.system.dim} states, but the system has {system.dim}.")
        return _order("states", self.system.states, system.states)

    def _field(self, system: System, x: Term, u: Term | None = None) -> Term:
        """The system's motion at x, both in the order of V's states."""
        order = self._state_order(system)
        return system.motion.field(x[np.argsort(order).tolist()], u=u)[order]

    def _along(self, system: System, x: Term) -> Program:
        return Program([concat(change(self.program, x, self._field(system, x), discrete=system.discrete))])

    def frozen(self) -> Program:
        """V with any network written out at its present weights: what is proved and what is saved."""
        return freeze(self.program, [variable(0, self.system.dim)])


class LyapunovFunction(StateFunction):
    """A candidate V: a structure filled with a network, for a system and its fixed point. It proves nothing yet.

    `offset` is subtracted from the structure's value.
    """

    def __init__(
        self, structure: AbstractNeuralLyapunovStructure, network: Any, system: System, offset: float = 0.0
    ) -> None:
        if not isinstance(structure, AbstractNeuralLyapunovStructure):
            raise LyapunovError(f"structure must be one such as NonnegativeStructure(3), not {kind_of(structure)}.")
        require_type("system", system, System)
        self.structure, self.network, self.offset = structure, as_network(network), require_number("offset", offset)
        self.formulas = Formulas(structure, self.network, system.dim, discrete=system.discrete)
        self._x, self._x0 = variable(0, system.dim), as_term(system.fixed_point)
        super().__init__(Program([self.formulas.value(self._x, self._x0)[0] - self.offset]), system)

    def __reduce__(self) -> tuple[Any, ...]:
        return LyapunovFunction, (self.structure, self.network, self.system, self.offset)

    def _along(self, system: System, x: Term) -> Program:
        controlled = self.formulas.control is not None and require_type("system", system, System).inputs
        field = self._field(system, x, self._inputs(system, self._control.program(x)[0]) if controlled else None)
        value, rate = change(self.formulas.value, x, field, self._x0, discrete=system.discrete)
        return Program([concat([value - self.offset, rate])])

    def _inputs(self, system: System, u: Term) -> Term:
        """The controller's inputs, put in the order of the system's."""
        if u.width != len(system.inputs):
            raise LyapunovError(f"The controller gives {u.width} inputs, but the system has {len(system.inputs)}.")
        return u[np.argsort(_order("inputs", self.system.inputs, system.inputs)).tolist()]

    @cached_property
    def _control(self) -> Compiled:
        if self.formulas.control is None:
            raise LyapunovError("This structure has no controller. Add one with add_policy_search.")
        return Compiled(Program(self.formulas.control(self._x, self._x0)))

    def policy(self, points: Any) -> Any:
        """The learned controller's inputs at the points, of shape (..., m)."""
        return self._control.at(as_points(points, self.system.dim))

    def closed_loop(self, system: System | None = None) -> System:
        """The system, by default V's own, under the learned controller at its present weights.

        Another system's states and inputs are matched with V's by name, and keep their own order in the result.
        """
        system = self.system if system is None else system
        u = self._inputs(system, freeze(self._control.program, [self._x])(self.own_state(system, self._x))[0])
        return system.closed(u)

    def __repr__(self) -> str:
        return f"LyapunovFunction of {', '.join(self.system.state_names)}: {self.structure!r}"

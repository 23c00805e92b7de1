"""The one representation of a dynamical system."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import sympy as sp
from torch import Tensor

from ..errors import LyapunovError, require_count, require_number
from ..frontends.cells import cells_of
from ..frontends.comparison import Original
from ..frontends.formulas import Formulas, written_length
from ..frontends.lowering import Layers, to_sympy
from ..frontends.verbatim import from_steps, has_operation, to_steps
from ..graph.arrays import as_points, as_vector
from ..graph.derivative import differentiate
from ..graph.evaluation import Compiled
from ..graph.terms import Program, Term, as_term, concat, variable
from ..names import ByName, positions, state_name
from . import equilibrium
from .assumptions import require_values, with_declarations
from .equations import from_sympy
from .functions import from_function
from .hold import Hold
from .model import Model, as_symbol, numbered, require_state_count
from .python_control import from_python_control, is_python_control, state_symbols, time_step
from .values import Value, as_disturbances, as_time_step, as_values, require_own_names

LONGEST_SHOWN = 1000  # numbers, names and signs in the printed rate of a state, on average


class System:
    """An autonomous system ẋ = f(x), or the map x⁺ = f(x); f takes inputs u too if it has any. It is immutable.

    Args:
        dynamics: one of these, which docs/systems.md describes:
            a dict from each state to its time derivative, in the order of the states;
            a list or matrix of those derivatives, with `states`; or the square matrix A of ẋ = Ax;
            differential equations of any order in functions of time, or a KanesMethod or LagrangesMethod;
            a function f(x, p, t) or f(x, u, p, t) in numpy, torch or sympy, or a torch module, with `states`;
            a state-space, nonlinear or interconnected system of python-control.
        parameters: a number for each other symbol, or a pair (low, high) to prove over that whole range.
        fixed_point: the equilibrium of interest, as a list or by name. States left out are 0.
        states: the states in order. For a function, their number will do.
        inputs: the symbols that a controller sets. For a function, their number will do.
        name: a title for plots.
        dt: as in python-control. With True, or the time of a step, the dynamics give each state's next value.
        disturbances: bounds (low, high) for each symbol that may vary in time in any way. A disturbance is a parameter
            that need not be constant, so it follows the others in `parameters`. A function takes it as an argument
            of the same name, or in one vector w of all the disturbances; or else it follows the parameters in p.
    """

    states: tuple[sp.Symbol, ...]
    inputs: tuple[sp.Symbol, ...]
    fixed_point: np.ndarray
    name: str
    program: Program  # f as one column, of the columns of states, of parameters and of inputs
    originals: tuple[Original, ...]  # the Python functions that it was traced from, to compare before a proof
    dt: float = 0  # of a map; True if it is not stated
    hold: Hold | None = None  # if the inputs are sampled. `program` is then the rate just after a sample.
    _values: dict[sp.Symbol, Value]
    _varying: frozenset[str] = frozenset()  # the names of the disturbances

    def __init__(
        self,
        dynamics: Any,
        parameters: Mapping[Any, Any] | None = None,
        fixed_point: Any = None,
        *,
        states: Any = None,
        inputs: Any = None,
        name: str = "",
        dt: float | None = None,
        disturbances: Mapping[Any, Any] | None = None,
    ) -> None:
        if not isinstance(parameters, Mapping | None):
            raise LyapunovError("parameters must be a dict from each parameter's symbol to its value.")
        disturbances, step = as_disturbances(disturbances), as_time_step(dt)
        require_own_names(disturbances, "a parameter", parameters or {})
        values, varying = (
            as_values([*(parameters or {}).items(), *disturbances.items()]),
            [*map(state_name, disturbances)],
        )
        parameters = {**(parameters or {}), **disturbances} if disturbances else parameters
        if is_python_control(dynamics):
            x, step = state_symbols(dynamics, states), time_step(dynamics, dt)
            model = from_python_control(dynamics, x, values, inputs, _point(fixed_point, x), varying)
        elif callable(dynamics) and not isinstance(dynamics, sp.Basic):
            _require_plain(dynamics)
            if states is None and fixed_point is None:
                raise LyapunovError("A function does not say how many states it has. Give states=2, or their names.")
            x = numbered(len(as_vector(fixed_point, "fixed_point")) if states is None else states, "x", None, "states")
            u = numbered(inputs, "u", None, "inputs")
            model = from_function(dynamics, x, values, u, parameters, _point(fixed_point, x), varying, bool(step))
        else:
            model = from_sympy(dynamics, states, values, inputs, bool(step))
        self._set(model, fixed_point, name)
        self.__dict__.update(dt=step, _varying=frozenset(varying))

    @classmethod
    def from_function(
        cls,
        f: Callable[..., Any],
        dim: int,
        *,
        p: Any = None,
        input_dim: int = 0,
        state_names: Sequence[Any] | None = None,
        parameter_names: Sequence[Any] | None = None,
        fixed_point: Any = None,
        name: str = "",
        dt: float | None = None,
        disturbances: Mapping[Any, Any] | None = None,
    ) -> System:
        """The system of f(x, p, t), or of f(x, u, p, t) if it has inputs. f may leave out t, or both p and t.

        `p` is a list, a dict or one number, and f receives it in that form. The default names are x1, p1, u1 and so on.
        `dt` and `disturbances` are as in `System`.
        """
        _require_plain(f)
        dim, input_dim = require_count("dim", dim), require_count("input_dim", input_dim, 0)
        x, u = numbered(state_names, "x", dim, "state_names"), numbered(None, "u", input_dim, "inputs")
        p = p.tolist() if hasattr(p, "tolist") else p
        if isinstance(p, Mapping):
            parameter_names = list(p) if parameter_names is None else parameter_names
            given = [*p.values()]
        else:
            given = [] if p is None else list(p) if hasattr(p, "__len__") else [p]
        values = as_values(zip(numbered(parameter_names, "p", len(given), "parameter_names"), given, strict=True))
        bounds, step = as_values(as_disturbances(disturbances).items()), as_time_step(dt)
        require_own_names(bounds, "a parameter", values)
        varying = [symbol.name for symbol in bounds]
        model = from_function(f, x, values | bounds, u, p, _point(fixed_point, x), varying, bool(step))
        return cls._of(model, fixed_point, name)._with(dt=step, _varying=frozenset(varying))

    @classmethod
    def from_program(
        cls,
        program: Program,
        states: Sequence[Any],
        parameters: Mapping[Any, Any],
        fixed_point: Any = None,
        *,
        inputs: Sequence[Any] = (),
        name: str = "",
        originals: tuple[Original, ...] = (),
        dt: float = 0,
        varying: Iterable[str] = (),
    ) -> System:
        """A system whose dynamics are a program of three columns: states, parameters and inputs.

        `varying` names the parameters that are disturbances.
        """
        x, u = list(map(as_symbol, states)), list(map(as_symbol, inputs))
        system = cls._of(Model(x, as_values(parameters.items()), u, program, None, originals), fixed_point, name)
        return system._with(dt=as_time_step(dt), _varying=frozenset(varying))

    @classmethod
    def _of(cls, model: Model, fixed_point: Any, name: str) -> System:
        system = object.__new__(cls)
        system._set(model, fixed_point, name)
        return system

    def _set(self, model: Model, fixed_point: Any, name: str) -> None:
        if not isinstance(name, str):
            raise LyapunovError(f"name must be text, not {name!r}.")
        self.__dict__.update(
            states=tuple(model.states),
            inputs=tuple(model.inputs),
            _values=as_values(model.parameters.items()),
            fixed_point=_point(fixed_point, model.states),
            name=name,
            program=model.program,
            originals=model.originals,
        )
        if model.rates is not None and not has_operation(model.rates, Layers):
            self.__dict__["dynamics"] = self._by_state(model.rates)

    def _by_state(self, rates: Iterable[sp.Expr]) -> Mapping[sp.Symbol, sp.Expr]:
        return MappingProxyType(ByName(zip(self.states, rates, strict=True)))

    def _with(self, **changes: Any) -> System:
        """A copy that shares the formulas and whatever has been compiled from them."""
        system = object.__new__(type(self))
        system.__dict__.update(self.__dict__ | changes)
        return system

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A System is immutable. Use with_parameters or with_fixed_point to get a changed one.")

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"originals": ()}  # a copy elsewhere is the formula alone: few functions pickle
        state.pop("_motion", None)
        if "dynamics" in state:  # sympy simplifies what it unpickles
            state["dynamics"] = to_steps(self.dynamics.values())
        return state

    def __deepcopy__(self, _: object = None) -> System:
        return self

    __copy__ = __deepcopy__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, fixed_point=as_vector(state["fixed_point"], "fixed_point"))
        if "dynamics" in state:
            self.__dict__["dynamics"] = self._by_state(from_steps(state["dynamics"]))

    @cached_property
    def dynamics(self) -> Mapping[sp.Symbol, sp.Expr]:
        """Each state's time derivative, or in a map its next value."""
        return self._by_state(to_sympy(self.program, [self.states, list(self._values), self.inputs])[0])

    @property
    def shown_dynamics(self) -> Mapping[sp.Symbol, sp.Expr]:
        """As `dynamics`, for printing. Under a held input they are the plant's, in terms of `shown_controller`."""
        if self.hold is not None:
            return self._shown(self.states, self.hold.plant, list(self.shown_controller))
        return self.dynamics if "dynamics" in self.__dict__ else self._shown(self.states, self.program, self.inputs)

    @property
    def shown_controller(self) -> Mapping[sp.Symbol, sp.Expr]:
        """The value that each held input gets at a sample. They are called u, or u1, u2 and so on."""
        if self.hold is None:
            return {}
        stem, count = "u", self.hold.inputs
        while any(symbol.name.rstrip("0123456789") == stem for symbol in (*self.states, *self._values)):
            stem += "u"
        return self._shown(numbered([stem] if count == 1 else count, stem, None, "inputs"), self.hold.law, ())

    def _shown(self, keys: Sequence[sp.Symbol], program: Program, u: Sequence[sp.Symbol]) -> dict[sp.Symbol, sp.Expr]:
        """The wide layers of a network that would fill pages stand as functions of their inputs."""
        groups = [self.states, list(self._values), u]
        if written_length(program) <= LONGEST_SHOWN * len(keys):
            return dict(zip(keys, to_sympy(program, groups)[0], strict=True))
        formulas = Formulas()
        (values,) = program(*(concat(map(formulas.cell, group)) for group in groups))
        return dict(zip(keys, map(formulas.formula, cells_of(values, (len(keys),))), strict=True))

    @property
    def parameters(self) -> Mapping[sp.Symbol, Value]:
        return MappingProxyType(ByName(self._values))

    @property
    def dim(self) -> int:
        return len(self.states)

    @property
    def state_names(self) -> list[str]:
        return [state.name for state in self.states]

    @property
    def nominal(self) -> np.ndarray:
        """The parameters' values in order, with the middle of each range."""
        return np.array([sum(v) / 2 if isinstance(v, tuple) else v for v in self._values.values()], dtype=float)

    @property
    def ranges(self) -> dict[sp.Symbol, tuple[float, float]]:
        """The parameters that are given as ranges, with the disturbances."""
        return ByName({symbol: value for symbol, value in self._values.items() if isinstance(value, tuple)})

    @property
    def disturbances(self) -> dict[sp.Symbol, tuple[float, float]]:
        """Those of the `ranges` in which the value may vary in time."""
        return ByName({symbol: ends for symbol, ends in self.ranges.items() if symbol.name in self._varying})

    @property
    def sample_time(self) -> float | None:
        return None if self.hold is None else self.hold.period

    @property
    def discrete(self) -> bool:
        """Whether V is compared from one step to the next: in a map, and from sample to sample under a held input."""
        return bool(self.dt) or self.hold is not None

    @property
    def period(self) -> float:
        """The time that one unit of `motion` takes. It is 1 for a flow, and for a map with no stated time step."""
        return float(self.sample_time or self.dt or 1)

    @property
    def motion(self) -> System:
        """The flow whose rate is what moves the state: f itself, or in a `discrete` system x⁺ − x.

        So its zeros are the equilibria. Under a held input it is a numerical solution, on which no proof rests.
        """
        return self._motion._with(_values=self._values, fixed_point=self.fixed_point) if self.discrete else self

    @cached_property
    def _motion(self) -> System:
        x, p, u = variable(0, self.dim), variable(1, len(self._values)), variable(2, len(self.inputs))
        step = self.program(x, p, u)[0] - x if self.hold is None else self.held_motion(x, p)
        model = Model(list(self.states), self._values, list(self.inputs), Program([step]))
        motion = System._of(model, self.fixed_point, self.name)
        return motion._with(compiled=motion.compiled, slope=motion.slope, _varying=self._varying)

    def held_motion(self, x: Term, p: Term, part: float = 1.0) -> Term:
        assert self.hold is not None
        return self.hold.motion(x, p, float(self.hold.speeds(self.fixed_point, self.nominal)), part)

    @property
    def why_unprovable(self) -> str | None:
        """Why the dynamics can be simulated and trained on but not proved, if they are a function with no formula."""
        reasons = (getattr(node.data, "why_unprovable", None) for node in self.program.nodes)
        return next(filter(None, reasons), None)

    def with_fixed_point(self, fixed_point: Any) -> System:
        return self._with(fixed_point=_point(fixed_point, self.states))

    def with_parameters(self, values: Mapping[Any, Any] | None = None, /, **by_name: Any) -> System:
        """The system at other parameter values or ranges. The fixed point follows its equilibrium there."""
        if not isinstance(values, Mapping | None):
            raise LyapunovError(
                f"with_parameters takes a dict or keywords, as in with_parameters(mu=2), not {values!r}."
            )
        changes = [*(values or {}).items(), *by_name.items()]
        symbols = list(self._values)
        where = positions([key for key, _ in changes], [symbol.name for symbol in symbols], "parameters")
        changed = self._with(
            _values=self._values | as_values((symbols[i], v) for i, (_, v) in zip(where, changes, strict=True))
        )
        require_values(changed.parameters)
        if self.hold is not None:  # a faster plant needs more steps in each period
            before, after = (float(self.hold.speeds(self.fixed_point, each.nominal)) for each in (self, changed))
            if after > 1.5 * max(before, 0.5):
                changed.__dict__.pop("_motion", None)
        return changed if self.inputs else changed.with_fixed_point(equilibrium.follow(self, changed.nominal))

    def field(self, x: Term, *, ranges: Term | None = None, u: Term | None = None) -> Term:
        """f as a term. `ranges` stands for the parameters that have a range; without it they take their middles."""
        if u is None:
            self.require_closed_loop()
        return self.program(x, self.parameter_column(ranges), as_term([]) if u is None else u)[0]

    def parameter_column(self, ranges: Term | None = None) -> Term:
        free = {} if ranges is None else dict(zip(self.ranges, ranges.split(), strict=True))
        return concat(free.get(symbol, value) for symbol, value in zip(self._values, self.nominal, strict=True))

    def closed(
        self,
        u: Term,
        originals: tuple[Original, ...] = (),
        used: Iterable[sp.Symbol] = (),
        name: str | None = None,
        sample_time: float | None = None,
    ) -> System:
        """The loop under inputs that are a term of its states and parameters.

        It is closed in the graph: substituting in sympy could cancel a pole of the controller out of sight. The loop
        keeps the functions that the controller was traced from, and what is declared of the symbols that it `used`.
        """
        columns = variable(0, self.dim), variable(1, len(self._values)), u
        uses = [columns]
        if sample_time is not None:  # between samples the plant gets an input that belongs to an earlier state
            (x, p), period = columns[:2], require_number("sample_time", sample_time, above=0)
            uses.append((x, p, Program([u])(x - period * self.program(*columns)[0], p)[0]))
        originals = (*originals, *(original.within(*use) for use in uses for original in self.originals))
        symbols = with_declarations([*self.states, *self._values], used)
        values = dict(zip(symbols[self.dim :], self._values.values(), strict=True))
        model = Model(symbols[: self.dim], values, [], Program(self.program(*columns)), None, originals)
        loop = System._of(model, self.fixed_point, self.name if name is None else name)
        hold = None if sample_time is None else self._hold(Program([u]), sample_time)
        return loop._with(dt=self.dt, hold=hold, _varying=self._varying)

    def _hold(self, law: Program, sample_time: float) -> Hold:
        if self.dt:
            raise LyapunovError("sample_time holds the inputs of a flow. This system is a map, with steps of its own.")
        hold, names = Hold(self.program, law, require_number("sample_time", sample_time, above=0)), [*self._values]
        values = concat(variable(2 + i) for i in range(len(names)))
        for node in Program(law(variable(0, self.dim), values)).nodes:
            if node.op == "input" and node.data >= 2 and names[node.data - 2].name in self._varying:
                raise LyapunovError(f"A sampled controller must not read the disturbance {names[node.data - 2]}.")
        return hold

    def require_closed_loop(self) -> None:
        if self.inputs:
            raise LyapunovError(
                f"The system has the inputs {', '.join(map(str, self.inputs))} but no controller. Close the loop with "
                "close_loop, or learn one with learn_controller or add_policy_search. For the reference inputs of a "
                "loop from python-control, System(loop, inputs=[]) holds them at zero."
            )

    @cached_property
    def compiled(self) -> Compiled:
        """f as a function of the columns of states, parameters and inputs."""
        return Compiled(self.program)

    @cached_property
    def slope(self) -> Compiled:
        """The rate of change of f, given those three columns and then the rates of the states and of the inputs."""
        columns = [variable(0, self.dim), variable(1, len(self._values)), variable(2, len(self.inputs))]
        rates = [variable(3, self.dim), None, variable(4, len(self.inputs))]
        return Compiled(Program(differentiate(self.program, columns, rates)[1]))

    def __call__(self, points: Any, u: Any = None, *, parameters: Any = None) -> Any:
        """f at points of shape (..., n), for inputs `u` of shape (..., m) if the system has any.

        For a map that is the next state. `parameters` of shape (..., k) replaces the nominal values, point by point.
        """
        return self.compiled.at(as_points(points, self.dim), *self._arguments(u, parameters))

    def jacobians(self, point: Any = None, u: Any = None, *, parameters: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """∂f/∂x and ∂f/∂u, of shapes (..., n, n) and (..., n, m), at points (..., n) or else at the fixed point.

        `u` and `parameters` are as in a call. At a kink the slopes are those of one side.
        """
        x = self.fixed_point if point is None else as_points(point, self.dim, "point")
        given = (
            np.asarray(v.tolist() if isinstance(v, Tensor) else v, float) for v in (x, *self._arguments(u, parameters))
        )
        x, *others = (values[..., None, :] if i == 0 or values.ndim > 1 else values for i, values in enumerate(given))
        axes = np.eye(self.dim + len(self.inputs))
        slopes = self.slope.at(x, *others, axes[:, : self.dim], axes[:, self.dim :]).swapaxes(-1, -2)
        return slopes[..., : self.dim], slopes[..., self.dim :]

    def _arguments(self, u: Any, parameters: Any) -> tuple[Any, Any]:
        if u is None:
            self.require_closed_loop()
        values = self.nominal if parameters is None else as_points(parameters, len(self._values), "parameters")
        return values, np.zeros(0) if u is None else as_points(u, len(self.inputs), "u")

    def __repr__(self) -> str:
        form = "{}⁺ = {}" if self.dt else "d{}/dt = {}"
        lines = [form.format(state, rate) for state, rate in self.shown_dynamics.items()]
        lines += [f"{u} = {law}" for u, law in self.shown_controller.items()]
        for s, v in self._values.items():
            varies = ", varying in time" * (s.name in self._varying)
            lines.append(f"{s} in {list(v)}{varies}" if isinstance(v, tuple) else f"{s} = {v:g}")
        if self.hold is not None:
            lines.append(f"the controller is sampled every {self.period:g}, and held in between")
        elif self.dt and self.dt is not True:
            lines.append(f"time step: {self.dt:g}")
        if self.inputs:
            lines.append(f"inputs: {', '.join(map(str, self.inputs))}")
        lines.append(f"fixed point: {equilibrium.show(self.fixed_point)}")
        return "\n    ".join([f"System {self.name}".strip(), *lines])


def _require_plain(f: object) -> None:
    if isinstance(f, System) and (f.discrete or f.disturbances):
        raise LyapunovError(
            "The dynamics are a System already. As a function it would lose its time step and its disturbances, so "
            "use it as it is."
        )


def _point(point: Any, states: Sequence[sp.Symbol]) -> np.ndarray:
    """The fixed point, from a list or by name."""
    require_state_count(len(states))
    if isinstance(point, Mapping):
        given = dict(
            zip(positions(list(point), list(map(state_name, states)), "fixed_point"), point.values(), strict=True)
        )
        point = [given.get(i, 0) for i in range(len(states))]
    return as_vector(np.zeros(len(states)) if point is None else point, "fixed_point", len(states))

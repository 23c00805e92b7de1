"""The kinds of dynamics that NeuralLyapunov.jl accepts, and the door at which each becomes a `System`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from ..conditions.declaration import Function, require_callable, state_symbols
from ..conditions.structures import AbstractNeuralLyapunovStructure
from ..errors import LyapunovError
from ..frontends.lowering import to_sympy
from ..frontends.tracing import trace, vector
from ..graph.arrays import as_vector
from ..meta.kinds import refuse_steps
from ..systems.model import numbered
from ..systems.system import System

_ARGUMENTS = {False: "x, p, t", True: "x, u, p, t"}


def as_array(values: Sequence[Any]) -> np.ndarray:
    """Sympy expressions as an array: of floats, if they are all numbers."""
    return np.array(values, dtype=float if all(value.is_number for value in values) else object)


@dataclass(frozen=True)
class _Wrapper:
    f: Any
    _: KW_ONLY
    state_syms: Sequence[Any] = ()
    parameter_syms: Sequence[Any] = ()
    jac: Function | None = None
    mass_matrix: Any = None
    driven: ClassVar[bool]

    def __post_init__(self) -> None:
        if not isinstance(self.f, System):
            require_callable("f", self.f, _ARGUMENTS[self.driven])
        elif bool(self.f.inputs) != self.driven:
            raise LyapunovError("f must have inputs for an ODEInputFunction, and none for an ODEFunction.")
        else:
            refuse_steps(type(self).__name__, self.f, "it stands for ẋ = f(x). Pass the System itself.")
        for name in ("jac", "controljac"):
            if (function := getattr(self, name, None)) is not None:
                require_callable(name, function, _ARGUMENTS[self.driven])
        if self.mass_matrix is not None and not np.array_equal(
            mass := np.atleast_2d(self.mass_matrix), np.eye(len(mass))
        ):
            raise LyapunovError("mass_matrix must be the identity. Solve the equations for ẋ first.")

    def to_system(self, dim: int, p: np.ndarray | None) -> System:
        """The system to simulate, for starts of `dim` entries and the parameters p."""
        return as_system(self, known_sizes(self)[0] or dim, 0, p=p, cause="a simulation has {} controller")

    def _call(self, x: Any, u: Any, p: Any, t: Any) -> np.ndarray:
        """f on numbers or on symbols, at one state."""
        if isinstance(self.f, System):
            p = self.f.nominal if p is None else p
            rates = to_sympy(self.f.program, [list(vector(values)) for values in (x, p, u)])[0]
        else:
            vectors = [np.atleast_1d(values) for values in (x, *[u] * self.driven, () if p is None else p)]
            rates = trace("f", self.f, *vectors, t)
        return as_array(rates)


@dataclass(frozen=True)
class ODEFunction(_Wrapper):
    """A function f(x, p, t), or a `System` without inputs, with optional names and its Jacobian `jac(x, p, t)`."""

    driven = False

    def __call__(self, x: Any, p: Any = None, t: Any = 0) -> np.ndarray:
        return self._call(x, (), p, t)


@dataclass(frozen=True, kw_only=True)
class ODEInputFunction(_Wrapper):
    """A function f(x, u, p, t), or a `System` with inputs. `jac` and `controljac` give ∂f/∂x and ∂f/∂u."""

    controljac: Function | None = None
    driven = True

    def __call__(self, x: Any, u: Any, p: Any = None, t: Any = 0) -> np.ndarray:
        return self._call(x, np.atleast_1d(u), p, t)


def known_sizes(dynamics: Any) -> tuple[int | None, int | None]:
    """The numbers of states and of inputs, where the dynamics themselves tell them."""
    inner = dynamics.f if isinstance(dynamics, _Wrapper) else dynamics
    if isinstance(inner, System):
        return inner.dim, len(inner.inputs)
    if isinstance(dynamics, _Wrapper):
        return len(dynamics.state_syms) or None, None if dynamics.driven else 0
    return None, None


def input_count(structure: AbstractNeuralLyapunovStructure, dim: int) -> int:
    """How many inputs the structure's controller sets. It need not be the number of its network's outputs."""
    return len(structure.traced_control(*state_symbols(dim))) if structure.control_dim else 0


def as_system(
    dynamics: Any,
    dim: int,
    inputs: int,
    *,
    fixed_point: Any = None,
    p: Any = None,
    state_syms: Sequence[Any] = (),
    parameter_syms: Sequence[Any] = (),
    name: str = "",
    cause: str = "the structure has {} controller",
) -> System:
    """Dynamics of any kind as a `System` of `dim` states and `inputs` inputs. The keywords override what they hold.

    `cause` tells in error messages what asks for inputs or for none; "a" or "no" is filled in.
    """
    cause = cause.format("a" if inputs else "no")
    if isinstance(dynamics, _Wrapper):
        if dynamics.driven != bool(inputs):
            kind = "ODEInputFunction" if inputs else "ODEFunction"
            raise LyapunovError(f"dynamics must be an {kind}, not an {type(dynamics).__name__}, because {cause}.")
        state_syms = state_syms if len(state_syms) else dynamics.state_syms
        parameter_syms = parameter_syms if len(parameter_syms) else dynamics.parameter_syms
        dynamics = dynamics.f
    values = None if p is None or not np.size(p) else as_vector(p, "p").tolist()
    if isinstance(dynamics, System):
        if len(dynamics.inputs) != inputs:
            raise LyapunovError(f"dynamics has {len(dynamics.inputs)} inputs, but {inputs} are set: {cause}.")
        if values is not None:
            given = as_vector(values, "p", len(dynamics.parameters))
            dynamics = dynamics.with_parameters(dict(zip(dynamics.parameters, given, strict=True)))
        parameters = _names(parameter_syms, dynamics.parameters, "parameter_syms")
        renamed = System.from_program(
            dynamics.program,
            _names(state_syms, dynamics.states, "state_syms"),
            dict(zip(parameters, dynamics.parameters.values(), strict=True)),
            dynamics.fixed_point if fixed_point is None else fixed_point,
            inputs=dynamics.inputs,
            name=name or dynamics.name,
            originals=dynamics.originals,
            dt=dynamics.dt,
            varying=[
                str(new)
                for new, old in zip(parameters, dynamics.parameters, strict=True)
                if old in dynamics.disturbances
            ],
        )
        return renamed._with(hold=dynamics.hold)
    require_callable(f"Because {cause}, dynamics", dynamics, _ARGUMENTS[bool(inputs)])
    if len(parameter_syms) and values is None:
        raise LyapunovError("parameter_syms names parameters, but p gives them no values.")
    return System.from_function(
        dynamics,
        dim,
        p=values,
        input_dim=inputs,
        state_names=numbered(list(state_syms) or None, "x", dim, "state_syms"),
        parameter_names=numbered(list(parameter_syms) or None, "p", len(values or ()), "parameter_syms"),
        fixed_point=fixed_point,
        name=name,
    )


def _names(given: Sequence[Any], present: Any, what: str) -> list[Any]:
    return numbered(given, "", len(present), what) if len(given) else list(present)

"""A system, a domain and a specification, checked against each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from .conditions.declaration import Declaration, Line, Row, kind_of, state_symbols
from .conditions.default import default_specification
from .conditions.notation import CHAIN_RULE, Formula, as_difference, as_latex, as_text
from .conditions.specification import NeuralLyapunovSpecification
from .errors import LyapunovError, require_number, require_type, show
from .names import positions
from .sets.cuts import as_set
from .sets.domains import Domain
from .sets.ellipsoid import Ellipsoid
from .systems.assumptions import require_declarations
from .systems.equilibrium import require_inside, settle
from .systems.system import System


def matched(system: Any, domain: Any) -> Domain:
    """The domain in the order of the system's states, after checking what both arguments are."""
    require_type("system", system, System)
    if not isinstance(domain, Domain):
        hint = " A box that is cut by it, Box(...) & it, is a domain." * isinstance(domain, Ellipsoid | sp.Rel)
        raise LyapunovError(f"domain must be a Box or a Ball, not a {type(domain).__name__}.{hint}")
    return domain.for_states(system.state_names)


def _require_fit(spec: NeuralLyapunovSpecification, system: System) -> None:
    """Call each of the spec's functions on this system's number of states, so that a fault shows before training."""
    states = state_symbols(system.dim)
    spec.structure.traced_V(*states)
    spec.minimization_condition.residuals(*states)
    spec.decrease_condition.residuals(*states)
    if spec.structure.control_dim and (count := len(spec.structure.traced_control(*states))) != len(system.inputs):
        raise LyapunovError(f"control_structure gives {count} inputs, but the system has {len(system.inputs)}.")


def _spreads(sigma: Any, system: System) -> dict[str, float]:
    if not isinstance(sigma, Mapping | None):
        raise LyapunovError(f"sigma must be a dict from parameters to their standard deviations, not {sigma!r}.")
    sigma, names = sigma or {}, [symbol.name for symbol in system.parameters]
    pairs = zip(positions(list(sigma), names, "sigma"), sigma.values(), strict=True)
    return {names[i]: require_number(f"sigma of {names[i]}", value, least=0) for i, value in pairs}


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Problem(Declaration):
    """What `train` trains on, and what `verify` proves. Without a `spec` it takes the default one.

    `system` is kept with its fixed point refined to the equilibrium. `sigma` says by how much named parameters vary,
    for `meta_train`. `include` is a set of starts that training is for, in the place of volume, as in `find_roa`.
    """

    system: System
    domain: Domain
    spec: NeuralLyapunovSpecification
    sigma: Mapping[str, float]
    include: Domain | Ellipsoid | None

    def __init__(
        self,
        system: System,
        domain: Domain,
        spec: NeuralLyapunovSpecification | None = None,
        *,
        sigma: Mapping[str, float] | None = None,
        include: Domain | Ellipsoid | Boolean | None = None,
    ) -> None:
        domain = matched(system, domain)
        if not isinstance(spec, NeuralLyapunovSpecification | None):
            raise LyapunovError(f"spec must be a NeuralLyapunovSpecification, not {kind_of(spec)}.")
        if spec is not None and spec.structure.control_dim:
            if not system.inputs:
                raise LyapunovError("spec has a controller, but the system has no inputs for it to set.")
            require_declarations(system, domain)
            require_inside(system.fixed_point, domain)  # training makes it an equilibrium
        else:
            system = settle(system, domain)
        if spec is None:
            spec = default_specification(system, domain)
        else:
            _require_fit(spec, system)
        self.__dict__.update(system=system, domain=domain, spec=spec, sigma=MappingProxyType(_spreads(sigma, system)))
        self.__dict__["include"] = None if include is None else as_set("include", include, domain, system.state_names)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"sigma": dict(self.sigma)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, sigma=MappingProxyType(state["sigma"]))

    def _rows(self, dim: int | None = None) -> list[Row]:
        rows = super()._rows(self.system.dim)
        if not self.system.discrete:
            return rows
        return [(depth, tuple(map(as_difference, row))) for depth, row in rows if row != (CHAIN_RULE,)]

    def describe(self, x: np.ndarray, x0: np.ndarray) -> list[Line]:
        system, equals = self.system, Formula("=", "=")
        text, latex = ("{}⁺ =", "{{{}}}^+ =") if system.dt else ("d{}/dt =", r"\dot{{{}}} =")
        lines: list[Line] = [
            (Formula(text.format(as_text(state)), latex.format(as_latex(state))), rate)
            for state, rate in system.shown_dynamics.items()
        ]
        lines += [(u, equals, law) for u, law in system.shown_controller.items()]
        for symbol, value in system.parameters.items():
            shown = [f"from {value[0]:g} to {value[1]:g}"] if isinstance(value, tuple) else [equals, sp.Float(value)]
            shown += ["(a disturbance: it may vary in time)"] * (symbol in system.disturbances)
            spread = [f"(standard deviation {self.sigma[symbol.name]:g})"] if symbol.name in self.sigma else []
            lines.append((symbol, *shown, *spread))
        if system.sample_time:
            held = f"Sample time: {system.sample_time:g}. The inputs are held in between, and"
            lines.append((held, Formula("x⁺", "x^+"), "is the state at the next sample"))
        elif system.dt and system.dt is not True:
            lines.append((f"Time step: {system.dt:g}",))
        lines += [(f"Fixed point: {show(system.fixed_point)}",), (f"Domain: {self.domain!r}",)]
        return [*lines, *([] if self.include is None else [(f"Include: {self.include!r}",)]), self.spec]

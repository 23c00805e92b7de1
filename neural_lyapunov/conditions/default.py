"""The specification that is used when none is given."""

from functools import partial
from typing import Any

import sympy as sp

from ..sets.domains import Domain
from ..systems.stability import decay_rate
from ..systems.system import System
from .declaration import relu, zero
from .decrease import LyapunovDecreaseCondition
from .minimization import DontCheckNonnegativity
from .roa_aware import make_roa_aware
from .specification import NeuralLyapunovSpecification
from .structures import CenteredStructure


def _relative_rate(rate: float, V: Any, dVdt: Any) -> Any:
    return dVdt / rate / (V + 1e-5)


def _tempered_hinge(t: Any) -> Any:
    return sp.log(1 + relu(t + 1 / 200))


def _gate(t: Any) -> Any:
    return 1 / (1 + sp.exp(-100 * t))


def _pull(V: Any, dVdt: Any, x: Any, x0: Any, rho: float) -> Any:
    return V / (100 * (rho + V))


def default_specification(system: System, domain: Domain) -> NeuralLyapunovSpecification:
    """V = ‖φ(z) − φ(0)‖² decreases where V ≤ 1, with a margin, and a light penalty draws the other points in.

    States are measured in half-widths of the domain, and time by the slowest decay rate of the linearisation, so the
    loss does not depend on units. It needs only samples (x, f(x)).
    """
    return with_outputs(system, domain, system.dim + 2)


def with_outputs(system: System, domain: Domain, outputs: int) -> NeuralLyapunovSpecification:
    decay = LyapunovDecreaseCondition(True, partial(_relative_rate, decay_rate(system)), zero, _tempered_hinge)
    spec = NeuralLyapunovSpecification(
        CenteredStructure(outputs, domain.half_width),
        DontCheckNonnegativity(check_fixed_point=False),
        make_roa_aware(decay, sigmoid=_gate, out_of_roa_penalty=_pull),
        reduction="mean",
    )
    spec.__dict__["is_default"] = True
    return spec

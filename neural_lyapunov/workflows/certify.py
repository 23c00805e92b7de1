"""`certify`: the largest region of attraction that a given V proves."""

from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

import numpy as np
import sympy as sp
from torch import nn

from ..candidate import LyapunovFunction, StateFunction, quadratic_form
from ..errors import EquilibriumError, LyapunovError
from ..frontends.lowering import lower
from ..frontends.modules import evaluating
from ..frontends.tracing import as_expressions
from ..frontends.verbatim import symbols_in
from ..graph.arrays import as_points, as_vector
from ..graph.terms import Program, variable
from ..problem import matched
from ..proof.budget import proving
from ..proof.certificate import Certificate
from ..prover.level_search import Prover
from ..prover.targets import sketch_of
from ..sets.domains import Domain, require_box_or_ball
from ..systems.assumptions import require_declarations
from ..systems.equilibrium import require_inside, settle
from ..systems.originals import read_state_function, require_faithful
from ..systems.system import System

_SEVERAL_OUTPUTS = "V must return one output, but gives {} values. LyapunovFunction gives a network a structure."
WORK = 60.0  # at an effort of 1


def program_of(V: Any, system: System, domain: Domain | None = None) -> Program:
    """V as a program of the state, from any of the forms in which users give it.

    A Python function or a module is compared with that program over the domain, if there is one.
    """
    if isinstance(V, StateFunction):
        return Program(V.frozen()(V.own_state(system, variable(0, system.dim))))
    if isinstance(V, np.ndarray) and V.dtype != object and V.shape == (system.dim,) * 2:
        return quadratic_form(as_vector(np.ravel(V), "V").reshape(V.shape), system)
    if isinstance(V, sp.Basic | sp.MatrixBase | np.ndarray):
        expressions = as_expressions(V)
    elif callable(V):
        with evaluating(V) if isinstance(V, nn.Module) else nullcontext():
            reading = read_state_function("V", V, system, 1, _SEVERAL_OUTPUTS.format)
            expressions = reading.require_formulas()
            if domain is not None:
                require_faithful(system, domain, reading.originals)
    else:
        hint = " Pass its .V." if hasattr(V, "V") else ""
        raise LyapunovError(
            f"V must be a trained function, a sympy expression or a torch module, not a {type(V).__name__}.{hint}"
        )
    if len(expressions) != 1:
        raise LyapunovError(f"V must be one expression, not {len(expressions)}.")
    values: dict[str, Any] = {s.name: value for s, value in system.parameters.items() if s not in system.ranges}
    values |= dict(zip(system.state_names, variable(0, system.dim).split(), strict=True))
    used = symbols_in(expressions)
    if domain is not None:
        require_declarations(system, domain, used)
    if unknown := sorted({symbol.name for symbol in used} - values.keys()):
        raise LyapunovError(f"V mentions {', '.join(unknown)}: neither a state nor a parameter with one value.")
    return Program(lower(expressions, {symbol: values[symbol.name] for symbol in used}))


def closed(V: Any, system: System) -> System:
    """The system under V's controller, if it has inputs and V has one."""
    if system.inputs and isinstance(V, LyapunovFunction) and V.structure.control_dim:
        return V.closed_loop(system)
    system.require_closed_loop()
    return system


def _settled_loop(V: Any, system: System, domain: Domain) -> System:
    """The closed loop with its fixed point refined. A learned controller gets no more tolerance than any other."""
    loop = closed(V, system)
    require_faithful(loop, domain)
    require_inside(loop.fixed_point, domain)
    try:
        return settle(loop, domain)
    except EquilibriumError as error:
        if loop is system:
            raise
        raise EquilibriumError(
            f"The learned controller does not hold the fixed point. {error} To prove a region about the controller's "
            "own equilibrium, pass system.with_fixed_point(find_equilibrium(V.closed_loop(system))). To hold the one "
            "that you asked for, wrap the controller's network in ShiftTo, or use learn_controller."
        ) from None


def certify(
    V: Any,
    system: System,
    domain: Domain,
    *,
    core: Any = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    device: Any = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Prove the largest region of attraction that V supports. Nothing is trained.

    Args:
        V: a trained function, a sympy expression in the states, a torch module with one output, or an array P for
            (x − x₀)ᵀ·P·(x − x₀). If the system has inputs, V's learned controller closes the loop.
        core: a matrix P, so that xᵀPx is tried for the ellipsoid about the equilibrium, beside the usual choices.
        effort: scales the work allowed. The search stops sooner once the level is within about 0.1% of the best.
        time_limit: a cap in seconds, from the start of the call. Like Ctrl-C, it yields the region that is proved
            by then. If that is none, it raises `NotProvedError`.
        executor: a `concurrent.futures` executor to bound batches of boxes on. The result does not depend on it.
    """
    with proving(WORK, effort, time_limit, device, executor, progress) as budget:
        require_box_or_ball(domain := matched(system, domain))
        program, loop, n = program_of(V, system, domain), _settled_loop(V, system, domain), system.dim
        sketch_of(loop, domain)
        if core is not None and (core := np.asarray(as_points(core, n, "core"), float)).shape != (n, n):
            raise LyapunovError(f"core must be a matrix of shape ({n}, {n}), not {core.shape}.")
        prover = Prover(program, loop, domain, budget, core)
        claim = prover.claim()
        return Certificate.issue(
            claim, prover.checker, prover.limit(claim), V if isinstance(V, LyapunovFunction) else None
        )

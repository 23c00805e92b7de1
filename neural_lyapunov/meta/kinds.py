"""Refusing, by name, a kind of system that a method has no meaning for."""

from ..errors import UnsupportedError
from ..prover.shapes import linearisation
from ..sets.domains import Domain
from ..systems.stability import UndecidedError
from ..systems.system import System


def _refusal(subject: str, kind: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{subject} does not take {kind}: {reason}")


def refuse_steps(subject: str, system: System, reason: str) -> None:
    if system.discrete:
        raise _refusal(subject, "a map" if system.dt else "a loop with a sample_time", reason)


def refuse_disturbances(subject: str, system: System, reason: str) -> None:
    if system.disturbances:
        raise _refusal(subject, f"a system with disturbances ({', '.join(map(str, system.disturbances))})", reason)


def refuse_flat(subject: str, system: System, domain: Domain, reason: str) -> None:
    """An unstable equilibrium gets its usual error."""
    try:
        linearisation(system, domain)
    except UndecidedError as error:
        raise _refusal(subject, "a flat equilibrium", f"{reason} {error}") from None

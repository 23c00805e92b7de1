"""From a system to the programs that its proofs enclose."""

from functools import lru_cache

import numpy as np

from ..errors import LyapunovError, UnsupportedError
from ..graph.terms import Program, Term, apply, as_term, concat, linear, variable
from ..sets.domains import Domain
from ..sets.sampling import make_generator
from ..systems.change import Dynamics, Held
from ..systems.hold import MOST_SUBSTEPS, Hold, step_jacobian
from ..systems.system import System
from .continuity import provable
from .period import Period

MOST_AXES = 50  # states and parameter ranges together


@lru_cache(4)  # systems and domains are immutable, and compare by identity
def dynamics_of(system: System, domain: Domain) -> Dynamics:
    n, k = system.dim, len(system.ranges)
    if n + k > MOST_AXES:
        raise LyapunovError(f"A proof takes at most {MOST_AXES} states and parameter ranges in all, not {n + k}.")
    x, ranges = variable(0, n), variable(1, k)
    varying = tuple(i for i, symbol in enumerate(system.ranges) if symbol in system.disturbances)
    if system.hold is None:
        program, held = provable("The dynamics", Program([system.motion.field(x, ranges=ranges)])), None
    else:
        program, held = _held(system, system.hold, domain, varying)
    return Dynamics(program, n, tuple(system.ranges.values()), system.discrete, varying, held)


def _held(system: System, hold: Hold, domain: Domain, varying: tuple[int, ...]) -> tuple[Program, Held]:
    n, k, m = system.dim, len(system.ranges), hold.inputs
    x, ranges, bounds = variable(0, n), variable(1, k), np.array([*system.disturbances.values()]).reshape(-1, 2)
    p, constant = system.parameter_column(ranges), [i for i in range(k) if i not in varying]
    plant = provable("The dynamics", Program(hold.plant(x, p, variable(2, m))))
    law = provable("The controller", Program(hold.law(x, p)))
    points = np.vstack([system.fixed_point, domain.sample(256, make_generator(0)).numpy()])
    speeds = hold.speeds(points, system.nominal)
    if speeds[0] > MOST_SUBSTEPS / 2:
        raise UnsupportedError(
            f"The sample_time {hold.period:g} is {speeds[0]:.3g} of the plant's fastest time constants, and a proof "
            f"can follow {MOST_SUBSTEPS // 2}. Replace the fastest states by the values at which they settle."
        )
    speed = float(max(speeds[0], np.quantile(speeds, 0.9)))

    def motion(*part: Term) -> Term:
        """Over the whole period, or over a part of it, which is held like an input."""
        kept = concat([*law(x, ranges), *(ranges[i] for i in constant), *part])
        own, w = variable(1, kept.width), variable(2, len(varying))
        values = concat(w[varying.index(i)] if i in varying else own[m + constant.index(i)] for i in range(k))
        field = plant(x, values, own[:m])[0] * (hold.period * own[-1] if part else as_term(hold.period))
        return apply("external", concat([x, kept]), data=Period(Program([field]), kept.width, bounds, speed))

    # With this matrix the rate at a sample becomes the step itself, to first order.
    weight = step_jacobian(hold.plant_jacobians(system.fixed_point, system.nominal), np.eye(n), hold.period)
    balance = Program([linear(weight, plant(x, ranges, *law(x, ranges))[0])])
    return Program([motion()]), Held(hold.period, plant, law, Program([x + motion(variable(2))]), balance)

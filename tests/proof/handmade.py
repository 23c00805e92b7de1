"""Claims that no search has found, for the checker alone."""

import math

import numpy as np
import sympy as sp

import neural_lyapunov as nl
from neural_lyapunov.sets.ellipsoid import Ellipsoid
from neural_lyapunov.theorems.claim import Claim, Core, Funnel
from neural_lyapunov.workflows.certify import program_of

x, y, u, w, p = sp.symbols("x y u w p", real=True)


def held(rates, law, period, **options):
    return nl.close_loop(nl.System(rates, inputs=[u], **options), [law], sample_time=period)


def gusty(rates, size=0.1, **options):
    return nl.System(rates, disturbances={w: (-size, size)}, **options)


def claim(system, domain, radius, *, level=-math.inf, inner=None, matrix=None, funnel=None):
    """V is the squared distance from the fixed point. A funnel is given as its function, its top and its end."""
    V = program_of(np.eye(system.dim), system)
    shape = Ellipsoid.of(system.fixed_point, np.eye(system.dim) if matrix is None else matrix, radius)
    funnel = funnel and Funnel(program_of(funnel[0], system), *funnel[1:])
    core = Core(np.reshape([*system.ranges.values()], (-1, 2)), shape, inner or radius, funnel=funnel)
    return Claim(system, domain.for_states(system.state_names), V, level, (core,), 0.0)

"""Where trajectories should end: in a core that contracts, or in a funnel to the equilibrium or to an attractor."""

from functools import lru_cache

import numpy as np

from ..errors import EquilibriumError, NotProvedError
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.stability import UndecidedError, decay_rate
from ..systems.system import System
from .attractors import attractor_sketch
from .extremes import corners, motions
from .homogeneous import Leading
from .series import series_sketch, unstable
from .shapes import linearisation, plain_shapes, widest
from .sketch import Sketch
from .weighted import weighted_sketch


def is_pushed(system: System, domain: Domain) -> bool:
    """Whether the disturbances move the state away from the equilibrium, by more than rounding."""
    x = system.fixed_point + np.array([[0], [1e-3]]) * (domain.center + 0.7 * domain.half_width - system.fixed_point)
    moves = np.abs(motions(system, x, corners(system, system.disturbances)) / domain.half_width)
    return bool(system.disturbances) and not moves[:, 0].max() <= 1e-9 * np.nan_to_num(moves[:, 1]).max()


@lru_cache(4)  # systems and domains are immutable, and compare by identity
def sketch_of(system: System, domain: Domain) -> Sketch | None:
    """None if a core that contracts should serve. It raises if no region can be expected."""
    try:
        linearisation(system, domain)
    except UndecidedError as error:
        return attractor_sketch(system, domain) if is_pushed(system, domain) else _flat(system, domain, error)
    if not system.disturbances:
        return None
    if is_pushed(system, domain):
        return attractor_sketch(system, domain)
    if (shape := plain_shapes(system, domain)[0]).radius > 1e-4 * shape.largest_radius(domain):
        return None
    if (sketch := Leading(system, domain, widest(shape, domain)).sketch()) is None:
        names = ", ".join(map(str, system.disturbances))
        raise NotProvedError(
            f"No function is found that decreases near the equilibrium for all values of {names}. "
            "A system that is stable for each constant value may be unstable when the value varies. If it is in fact "
            "constant, give its range in parameters."
        )
    return sketch


def _flat(system: System, domain: Domain, cause: UndecidedError) -> Sketch:
    leading = Leading(system, domain, Ellipsoid.of(system.fixed_point, np.diag(1 / domain.half_width), 1.0))
    for row in corners(system, system.ranges) if system.ranges else ():  # it raises if one of these is unstable
        sketch_of(system.with_parameters(dict(zip(system.parameters, row.tolist(), strict=True))), domain)
    if leading.uniform and leading.order > 1 and leading.is_lowest:
        if (sketch := leading.sketch()) is None and leading.repels:
            raise unstable(system)
    else:
        sketch = series_sketch(system, domain) or weighted_sketch(system, domain)
    if sketch is None:
        raise EquilibriumError(
            f"{cause} Nor do its lowest-order terms show it to be stable. Use train to find a V, and verify to prove "
            "that it decreases outside a small ball."
        )
    return sketch


def first_shapes(system: System, domain: Domain) -> list[Ellipsoid]:
    """Ellipsoids that are likely to lie in the region, the largest first."""
    return plain_shapes(system, domain) if (sketch := sketch_of(system, domain)) is None else [sketch.shape]


def likely_sketch(system: System, domain: Domain) -> Sketch | None:
    """As `sketch_of`, for training, which may go ahead where no proof will."""
    try:
        return sketch_of(system, domain)
    except (EquilibriumError, NotProvedError):
        return None


def pace(system: System, domain: Domain) -> float:
    """The slowest rate at which states approach their end, for each unit of time or for each step."""
    return ((sketch := likely_sketch(system, domain)) and sketch.rate) or decay_rate(system)

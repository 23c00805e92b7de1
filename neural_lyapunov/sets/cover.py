"""A set as a proof sees it: the image of a cube, cut by constraints."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..graph.terms import Term


class Cover(NamedTuple):
    """Each state of the set is `point` for some z in [−1, 1]ⁿ, and there all the constraints h ≥ 0 hold."""

    point: Term
    constraints: Sequence[Term] = ()
    faces: np.ndarray | None = (
        None  # if z lies on faces of the cube: their normals, as columns. Input 1 is one of them.
    )
    surface: Term | None = None  # if the constraints hold only where this is just under 0: examples are sought there

    def cut(self, *constraints: Term) -> "Cover":
        return self._replace(constraints=[*constraints, *self.constraints])

    def on(self, wall: Term) -> "Cover":
        """The part where a wall of about unit size is 0. A thin shell stands for it, in which examples can be found."""
        return self.cut(wall + 1e-4, -wall)._replace(surface=wall)


def between(lower: np.ndarray, upper: np.ndarray, z: Term) -> Term:
    """Exactly `lower` at z = −1 and `upper` at z = 1."""
    return 0.5 * ((1 - z) * lower + (1 + z) * upper)

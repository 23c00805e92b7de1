"""What kept a region from being larger, read from the searches that bounded its level."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import show
from ..proof.budget import Budget
from ..proof.contraction import SEARCHED_AXES
from ..proof.search import Search
from ..proof.verdict import Limit
from ..theorems.claim import Claim
from ..theorems.obligations import Bound, Holds

SETTLED = 0.97  # a level this far along the way to a point that fails is limited by that point, and not by the work


def limit_of(
    claim: Claim, searches: Sequence[tuple[Bound, Search]], base: float, level: float, budget: Budget
) -> Limit:
    """`level` is the least bound of the searches, and `base` is V at the equilibrium."""
    if claim.level < level:
        reason = "V does not decrease on a higher level for all values of the parameters."
        return Limit("parameters", reason, "Prove narrower ranges one by one.")
    stops = [(stop, bound) for bound, search in searches if (stop := search.found.stop) is not None]
    stop, bound = min(stops, key=lambda pair: pair[0].value, default=(None, None))
    if stop is None or (stop.value > base and level < base + SETTLED * (stop.value - base)):
        return _work(claim, budget)
    where = np.array(stop.point)
    at = f"({', '.join(claim.system.state_names)}) = {show(np.array([float(f'{entry:.4g}') for entry in where]))}"
    if not stop.defined:
        reason = f"The dynamics or V jump, or are undefined, near {at}."
        return Limit(
            "jump", reason, "Write that step as a steep smooth function, or keep the domain clear of it.", where
        )
    if not isinstance(bound, Holds):
        reason = f"The region meets the domain's edge at {at}, where the flow leaves the domain."
        if claim.system.discrete:
            reason = f"The region reaches {at}, from which the state leaves the domain within one step."
        return Limit("edge", reason, "Widen the domain there, if the states may go farther.", where)
    if name := bound.inequality.name:
        reason = f"The {name} condition fails at {at}."
        return Limit("condition", reason, "Ask for less, such as a slower rate, or raise effort.", where)
    return Limit("rising", f"V stops decreasing at {at}.", "Another V may prove more: find_roa trains one.", where)


def _work(claim: Claim, budget: Budget) -> Limit:
    if budget.interrupted:
        return Limit("work", "The proof was interrupted.", "Let it run to its end.")
    if budget.deadline < math.inf and budget.cut_short:
        return Limit("work", "The time limit ran out.", "Raise time_limit.")
    remedy = "Raise effort."
    if (axes := claim.system.dim + len(claim.system.ranges)) > SEARCHED_AXES:
        remedy = f"Raise effort, though in {axes} states and ranges that buys little. A smaller model buys far more."
    return Limit("work", "The work allowed ran out before the proof met a point that fails.", remedy)

"""No certificate of a random map, held input, disturbed system or flat equilibrium has a false point."""

from collections import defaultdict

import numpy as np
import pytest

from neural_lyapunov.graph.terms import as_term
from neural_lyapunov.sets.cover import Cover
from neural_lyapunov.theorems.obligations import Holds, Passage
from tests.proof.traps import (
    KINDS,
    cycle_of_a_map,
    judge,
    obstacle_between_samples,
    obstacle_of_a_map,
    unstable_switching,
    wall_between_samples,
)


@pytest.mark.parametrize(
    "seeds", [pytest.param(range(7), id="slice"), pytest.param(range(210), id="whole", marks=pytest.mark.slow)]
)
def test_no_certificate_falls_into_a_trap(seeds):
    outcomes, failures = defaultdict(list), []
    for seed in seeds:
        try:
            outcomes[KINDS[seed % len(KINDS)].__name__].append(judge(seed))
        except AssertionError as error:
            failures.append(str(error))
    for name, own in outcomes.items():
        reach, attractor, checked = np.reshape([each for each in own if each], (-1, 3)).T
        print(
            f"{name}: {len(own)} systems, {len(reach)} certificates, {attractor.sum():.0f} with an attractor, "
            f"{checked.sum():.0f} proved again, {(reach > 0.8).sum()} reach over 80% of the way to a planted point."
        )
    assert not failures, "\n".join(failures)
    found = [each for own in outcomes.values() for each in own if each]
    # Empty regions would have no false point either.
    assert all(each.checked for each in found) and sum(each.reach > 0.8 for each in found) > len(seeds) / 3


@pytest.mark.parametrize(
    ("left_out", "kind"),
    [
        (Passage, obstacle_of_a_map),
        (Holds, cycle_of_a_map),
        (Passage, obstacle_between_samples),
        (Passage, wall_between_samples),
        (Holds, unstable_switching),
    ],
)
def test_the_judge_sees_a_trap_that_the_proof_leaves_out(monkeypatch, left_out, kind):
    monkeypatch.setattr(left_out, "terms", lambda self: (self.z[0], Cover(self.z, [as_term(-1)])))
    with pytest.raises(AssertionError, match=r"planted point is in|leaves"):
        for seed in range(KINDS.index(kind), 5 * len(KINDS), len(KINDS)):
            judge(seed)

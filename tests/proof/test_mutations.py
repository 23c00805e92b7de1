"""With one part of the proof taken out, a test of soundness fails."""

import pytest

from neural_lyapunov.graph.terms import as_term
from neural_lyapunov.proof import checker, functions, taylor
from neural_lyapunov.sets.cover import Cover
from neural_lyapunov.theorems.obligations import Outflow
from tests.proof.enclosures import assert_operation_enclosed
from tests.proof.planted import judge

NOT_ENCLOSED = "out of bounds|off in the box"
FALSE_POINT = "planted point is in|leaves|does not converge"


@pytest.mark.parametrize("operation", ["add", "mul", "square"])
def test_without_the_rounding_term(monkeypatch, operation):
    monkeypatch.setattr(taylor, "rounding", lambda terms: 0.0)
    with pytest.raises(AssertionError, match=NOT_ENCLOSED):
        assert_operation_enclosed(operation)


@pytest.mark.parametrize("operation", [*functions.SMOOTH, 3, -1, 0.5])
def test_without_the_remainder(monkeypatch, operation):
    monkeypatch.setattr(functions, "remainder", lambda function, span, radius: 0 * radius)
    with pytest.raises(AssertionError, match=NOT_ENCLOSED):
        assert_operation_enclosed(operation)


def assert_the_campaign_fails(match):
    with pytest.raises(AssertionError, match=match):
        for seed in range(24):
            judge(seed)


def test_without_the_boundary_rule(monkeypatch):
    monkeypatch.setattr(Outflow, "terms", lambda self: (self.z[0], Cover(self.z, [as_term(-1)])))
    assert_the_campaign_fails("leaves the domain")


def test_without_the_check_of_the_core(monkeypatch):
    monkeypatch.setattr(checker, "contracting_radius", lambda wanted, radii: radii[0])
    assert_the_campaign_fails(FALSE_POINT)

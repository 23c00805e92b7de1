"""The enclosure of one period holds scipy's solution, and its derivative, whatever the disturbances do."""

import itertools

import numpy as np
import pytest
import scipy.integrate
import sympy as sp
import torch

from neural_lyapunov.graph.derivative import differentiate
from neural_lyapunov.graph.terms import Program, as_term, concat, variable
from neural_lyapunov.proof.dynamics import dynamics_of
from neural_lyapunov.proof.enclosure import enclosure, first_period
from neural_lyapunov.proof.taylor import Taylor
from tests.proof.common import cube
from tests.proof.handmade import held, u, w, x, y

LAW, DIRECTION = -1.5 * sp.tanh(x + y), np.array([0.6, -0.8])
WIDTHS = np.array([0, 1e-9, 1e-5, 1e-3, 1e-2, 0.05, 0.3, 3])
ERROR = 1e-9  # of scipy's solution
# For each: the rates, and the period.
PLANTS = {
    "smooth": ([y + 0.2 * w, sp.sin(x) - 0.3 * y * x**2 + u], 0.3),
    "nonlinear in the disturbance": ([y * sp.exp(w), -x * (1 + sp.sin(5 * w)) + u + w**2], 0.25),
    "kinked": ([y, -y * sp.Abs(y) - 2 * sp.Max(x, 0) + u + w * sp.Abs(x)], 0.2),
    "joined pieces": ([y, sp.Piecewise((-x, x > 0), (-3 * x, True)) + sp.Min(u, 0.2) + w], 0.15),
    "stiff": ([y, -60 * (y - u) + x**2 + 10 * w], 0.1),
}


def solutions(rates, period, starts, signal):
    """The change of the state and of its derivative along DIRECTION, (4, starts), under equally long values of w."""
    dx, dy, du = sp.symbols("dx dy du")
    slopes = sp.Matrix(rates).jacobian([x, y, u]) @ sp.Matrix([dx, dy, du])
    field = sp.lambdify([x, y, dx, dy, u, du, w], [*rates, *slopes])
    inputs = sp.lambdify([x, y], [LAW, LAW.diff(x) * DIRECTION[0] + LAW.diff(y) * DIRECTION[1]])(*starts)
    first = state = np.r_[starts, DIRECTION[:, None] + 0 * starts]
    for values in signal:

        def rate(_, flat, values=values):
            return np.ravel(field(*flat.reshape(4, -1), *inputs, values))

        run = scipy.integrate.solve_ivp(
            rate, (0, period / len(signal)), state.ravel(), "DOP853", rtol=1e-12, atol=1e-13
        )
        state = run.y[:, -1].reshape(4, -1)
    return state - first


def models(program, centres, widths, room):
    """Over boxes in the two states. With `room`, the errors have axes of their own, as in a search."""
    spare = np.zeros((first_period(program).width * room, len(widths)))
    box = Taylor.box(torch.tensor(np.r_[centres, spare]), torch.tensor(np.r_[[widths, widths], spare]))
    return enclosure(program, box.axes, room=room)(box[slice(2)])[0]


def assert_holds(model, places, truth, error):
    """At each place in its box the polynomial is within its error, and that on the spare axes, of the truth."""
    spare = model.axes - 2
    middle = model.at(torch.tensor(np.r_[places, np.zeros((spare, places.shape[1]))]))
    signs = itertools.product((-1.0, 1.0), repeat=spare)
    corners = [torch.tensor(np.r_[places, np.outer(sign, np.ones(places.shape[1]))]) for sign in signs]
    reach = model.error + torch.stack([(model.at(corner) - middle).abs() for corner in corners]).amax(0)
    assert not ((middle - torch.tensor(truth)).abs() > reach + error).any()


@pytest.mark.parametrize("size", [0.0, 0.3], ids=["calm", "disturbed"])
@pytest.mark.parametrize("name", PLANTS)
def test_a_period_holds_the_true_solution(name, size):
    random, (rates, period) = np.random.default_rng(0), PLANTS[name]
    rates = rates if size else [sp.sympify(rate).subs(w, 0) for rate in rates]
    system = held(
        dict(zip((x, y), rates, strict=True)), LAW, period, disturbances={w: (-size, size / 2)} if size else {}
    )
    dynamics, state = dynamics_of(system, cube(1, 2)), variable(0, 2)
    ranges = as_term([0.0] * bool(size))
    step = Program(dynamics.program(state, ranges))
    both = Program([concat(term for (term,) in differentiate(dynamics.program, [state, ranges], [DIRECTION]))])
    widths = np.tile(WIDTHS, 2)
    centres = random.uniform(-1, 1, (2, len(widths)))
    centres[0, len(WIDTHS) :] = -centres[1, len(WIDTHS) :] * period / 2  # these cross the kink at x = 0
    enclosed = [models(step, centres, widths, room) for room in (False, True)] + [models(both, centres, widths, False)]
    for model in enclosed:  # a model that said nothing would hold anything
        assert model.error[:, widths <= 1e-2].isfinite().all()
    assert enclosed[0].radius[:, widths == 0].max() < (
        10 * size * period if size else 0.02 if name == "stiff" else 2e-3
    )
    signals = [np.full((1, 1), -size), np.full((1, 1), size / 2), random.choice([-size, size / 2], (5, len(widths)))]
    for signal in [*signals, random.uniform(-size, size / 2, (3, len(widths)))] if size else signals[:2]:
        places = random.choice([-1, -1, -0.4, 0, 0.7, 1, 1], centres.shape)
        truth = solutions(rates, period, centres + widths * places, signal)
        for model in enclosed:
            assert_holds(model, places, truth[: len(model.center)], ERROR if len(model.center) == 2 else 100 * ERROR)


def test_the_path_between_samples_is_enclosed():
    (rates, period), parts = PLANTS["smooth"], np.array([0, 0.1, 0.5, 1])
    rates, start = [sp.sympify(rate).subs(w, 0) for rate in rates], np.array([[0.8], [-0.5]])
    path = dynamics_of(held(dict(zip((x, y), rates, strict=True)), LAW, period), cube(1, 2)).held.path
    times = Taylor.constant(torch.tensor(parts[None]), 1)
    low, high = enclosure(Program(path(start[:, 0], [], variable(0))), 1)(times)[0].bounds
    truth = torch.tensor(start + np.hstack([solutions(rates, period * part, start, [0])[:2] for part in parts]))
    assert ((low - ERROR <= truth) & (truth <= high + ERROR)).all() and (high - low).max() < 1e-4


@pytest.mark.parametrize(
    "rate",
    [x**2 * 4 + u, u + 1 + 1e-9 / (x - 1.3), u + 1 + 1e-9 * sp.sign(x - 1.3), u + 1 + 1e-9 * sp.sqrt(1.3 - x)],
    ids=["escapes to infinity", "pole", "jump", "undefined"],
)
def test_a_path_with_no_solution_or_with_a_jump_is_not_enclosed(rate):
    program = dynamics_of(held({x: rate}, 0, 0.5), cube(2)).program
    starts = Taylor.constant(torch.tensor([[0.0, 1.0]], dtype=torch.float64), 1)
    (step,) = enclosure(Program(program(variable(0), [])), 1)(starts)
    assert step.radius.isfinite()[0].tolist() == [True, False]

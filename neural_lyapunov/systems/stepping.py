"""One trial step of a batch of trajectories, by an explicit or a linearly implicit method.

States and rates are columns, of shape (n, M), and each of the M trajectories has its own step size.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.integrate import DOP853, RK45
from torch import Tensor

from .rates import Rates, Setting, pick

HIGH_ORDER_BELOW = 1e-6  # the relative tolerance under which order 8 needs fewer evaluations than order 5
ENTRIES = 2**18  # numbers in the states, or the Jacobians, of one pass: this bounds the memory of any batch

# Steinebach's RODASP: a Rosenbrock pair of order 4(3), L-stable, which keeps its order on stiff linear parts. With
# y = x + Σ a·k over the earlier stages, a stage solves (I/(γh) − J)·k = f(y) + Σ c·k/h. The last one is the error.
_GAMMA = 0.25
_A5 = [-7.170454962423024, -4.741636671481785, -16.31002631330971, -1.062004044111401]
_A = [
    [3.0],
    [1.831036793486759, 0.4955183967433795],
    [2.304376582692669, -0.05249275245743001, -1.176798761832782],
    _A5,
    [*_A5, 1.0],
]
_C = [
    [-12.0],
    [-8.791795173947035, -2.207865586973518],
    [10.81793056857153, 6.780270611428266, 19.53485944642410],
    [34.19095006749676, 15.49671153725963, 54.74760875964130, 14.16005392148534],
    [34.62605830930532, 15.30084976114473, 56.99955578662667, 18.40807009793095, -5.714285714285717],
]
# The same stages for the time, as a state whose rate is 1, in units of h; and the share of the step at which each is.
_TIME_STAGES = [0.25, -0.5, -0.023504, -0.0362, 0.0, 0.0]
_SHARES = [0.75, 0.21, 0.63, 1.0, 1.0]


class Trial(NamedTuple):
    """Where a step leads, and how good it was."""

    x: Tensor
    rate: Tensor  # f at the new state
    slack: Tensor  # the factor on the step size that would just meet the tolerance; 0 where a value is undefined
    stiffness: Tensor  # the step size times the largest eigenvalue of the Jacobian, in magnitude


class Stepper:
    """Steps of one system at one tolerance."""

    def __init__(self, rates: Rates, rtol: float, atol: np.ndarray, device: torch.device) -> None:
        tensor = partial(torch.tensor, dtype=torch.float64, device=device)
        self.rate, self._rtol, system = rates, rtol, rates.system
        self._center = tensor(system.fixed_point[:, None])
        # No error can be held below the spacing of floats at the fixed point.
        self._atol = tensor((atol + 8 * np.spacing(np.abs(system.fixed_point)))[:, None])
        self._high = rtol < HIGH_ORDER_BELOW
        method = DOP853 if self._high else RK45
        self._weights = [tensor(row[:i]) for i, row in enumerate(method.A) if i] + [tensor(method.B)]
        self._shares = [*method.C[1:].tolist(), 1.0]  # of the step, at which each stage is
        self._estimators = tensor(np.array([DOP853.E5, DOP853.E3] if self._high else [RK45.E]))
        self._order = method.error_estimator_order + 1
        self._rodas = [tensor([a, c]) for a, c in zip(_A, _C, strict=True)]

    def first_step(self, x: Tensor, rate: Tensor) -> Tensor:
        """A step size that moves x by a hundredth of its distance from the fixed point; 0 where f is undefined."""
        scale = self._tolerance(x)
        distance = ((x - self._center).abs() / scale).amax(0).clamp_min(100)
        return (0.01 * distance / (rate.abs() / scale).amax(0)).nan_to_num(0.0)

    def _tolerance(self, x: Tensor) -> Tensor:
        """The error allowed in each state. It is relative to the fixed point, so that moving both changes nothing."""
        return torch.add(self._atol, (x - self._center).abs_(), alpha=self._rtol)

    def __call__(self, x: Tensor, rate: Tensor, h: Tensor, at: Setting, stiff: Tensor, *, probe: bool = False) -> Trial:
        """A step of size h from x, implicit where `stiff`. The stiffness is estimated only if `probe` is set."""
        n, count = x.shape
        if 0 < x.numel() <= ENTRIES and not stiff.any():
            return self._explicit(x, rate, h, at, probe)
        if 0 < x.numel() * n <= ENTRIES and stiff.all():
            return self._implicit(x, rate, h, at, probe)
        trial = Trial(x.new_empty(n, count), x.new_empty(n, count), h.new_empty(count), h.new_empty(count))
        for method, chosen, size in ((self._explicit, ~stiff, n), (self._implicit, stiff, n * n)):
            for i in chosen.nonzero()[:, 0].split(ENTRIES // size):
                if len(i):
                    part = method(pick(x, i), pick(rate, i), pick(h, i), at.of(i), probe)
                    for whole, values in zip(trial, part, strict=True):
                        whole.index_copy_(-1, i, values)
        return trial

    def _explicit(self, x: Tensor, rate: Tensor, h: Tensor, at: Setting, probe: bool) -> Trial:
        """Dormand and Prince's pair. Its last stage is f at the new state, and the one before is at the same time."""
        stages = x.new_empty(len(self._weights) + 1, *x.shape)
        flat = stages.view(len(stages), -1).T
        stages[0] = rate
        y = x
        for i, weights in enumerate(self._weights, 1):
            earlier, y = y, torch.addcmul(x, h, torch.mv(flat[:, :i], weights).view(x.shape))
            stages[i] = self.rate(y, at, h, self._shares[i - 1])
        scale = self._scale(x, y)
        squares = (self._estimators @ flat.T).view(-1, *x.shape).div_(scale).square_().sum(1)
        error = squares[0]
        if self._high:  # estimates of orders 5 and 3 combine into one of order 7
            error = error * (error / torch.add(error, squares[1], alpha=0.01).clamp_min_(1e-300))
        stiffness = h
        if probe:
            change = ((stages[-1] - stages[-2]) / scale).square_().sum(0) / ((y - earlier) / scale).square_().sum(0)
            stiffness = h * change.sqrt_()
        return Trial(y, stages[-1], _slack(error * h * h / len(x), self._order), stiffness)

    def _implicit(self, x: Tensor, rate: Tensor, h: Tensor, at: Setting, probe: bool) -> Trial:
        jacobian = self.rate.jacobian(x, rate, at)
        drift = h * self.rate.drift(x, rate, at, h) if self.rate.signals else None
        matrix = -jacobian
        matrix.diagonal(dim1=1, dim2=2).add_((1 / (_GAMMA * h))[:, None])
        factors, pivots, _ = torch.linalg.lu_factor_ex(matrix)  # a singular matrix gives a rejected step

        def solve(right: Tensor, stage: int) -> Tensor:
            right = right if drift is None else torch.add(right, drift, alpha=_TIME_STAGES[stage])
            return torch.linalg.lu_solve(factors, pivots, right.T[..., None])[..., 0].T

        stages = x.new_empty(len(self._rodas) + 1, *x.shape)
        stages[0] = solve(rate, 0)
        for i, weights in enumerate(self._rodas, 1):
            shift, memory = (weights @ stages[:i].view(i, -1)).view(2, *x.shape)
            y = x + shift
            stages[i] = solve(torch.addcdiv(self.rate(y, at, h, _SHARES[i - 1]), memory, h), i)
        y = y + stages[-1]
        rate = self.rate(y, at, h, 1.0)
        # 0·rate is NaN where f is undefined at the new state, which the stages have not seen.
        error = (stages[-1] / self._scale(x, y) + 0 * rate).square_().mean(0)
        stiffness = h
        if probe:  # Gelfand's formula: a high power forgets the states' units, which a norm of J itself does not
            stiffness = torch.linalg.matrix_power(h[:, None, None] * jacobian, 32).abs_().amax((1, 2)) ** (1 / 32)
        return Trial(y, rate, _slack(error, 4), stiffness)

    def _scale(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.maximum(self._tolerance(x), self._tolerance(y))


def _slack(squared_error: Tensor, order: int) -> Tensor:
    return squared_error.log_().mul_(-0.5 / order).exp_().nan_to_num_(0.0)

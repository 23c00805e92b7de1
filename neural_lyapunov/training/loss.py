"""A problem's conditions, compiled to a torch loss."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import sympy as sp
import torch
from torch import Tensor, nn

from ..candidate import Formulas, LyapunovFunction, lower_conditions
from ..conditions.declaration import state_symbols
from ..errors import LyapunovError
from ..graph.evaluation import Compiled
from ..graph.tape.recording import Input
from ..graph.terms import Program, Term, apply, as_term, variable
from ..problem import Problem
from ..prover.targets import pace
from ..sets.sampling import make_generator
from ..systems.equilibrium import follow
from ..systems.stability import decay_rate
from .declared import excesses, other_charges
from .live import LiveNetwork, LiveProgram, joined, trainable
from .speed_limit import slowed, speed_limit


class Values(NamedTuple):
    """What is known at a batch of points: one number for each."""

    V: Tensor
    dVdt: Tensor
    violation: Tensor  # the spec's residuals, each squared or not as its reduction says, and summed
    too_low: Tensor  # by how much V fails the minimization condition; it is negative where that holds
    too_slow: Tensor  # by how much V̇ fails the decrease condition, or else V̇ < 0
    penalty: Tensor  # the part of the violation that comes from no inequality

    @classmethod
    def of(cls, names: Sequence[str], rows: Sequence[Tensor]) -> "Values":
        return cls._make(map(dict(zip(names, rows, strict=True)).get, cls._fields))


class Loss:
    """The spec's loss for one network, as a function of samples (x, f(x)).

    Points have the shape (..., n). The network runs in its own dtype, and all around it in that of the points.
    `centers` (systems, n) and `decay` (systems,) are the fixed point and the slowest rate of each system in training.
    """

    flat: Tensor | None = None  # weights, (size,) or (systems, size), that stand in for the network's trainable ones
    moving = False  # whether the fixed point is an input, and not a constant
    changes_systems = False  # from one step to the next
    _live_network = LiveNetwork

    def __init__(self, problem: Problem, network: nn.Module) -> None:
        system, spec, n = problem.system, problem.spec, problem.system.dim
        self.problem, self.network, self._run = problem, network, self._live_network(network)
        self.centers = system.fixed_point[None]
        first = next(network.parameters(), torch.zeros(()))
        self.members = first.new_zeros(1, dtype=torch.long)  # where those systems stand among all that are trained on
        formulas = Formulas(spec.structure, network, n, self._run, system.discrete)
        x, y, x0 = variable(0, n), variable(1, n), variable(2, n) if self.moving else as_term(system.fixed_point)
        self.controlled = formulas.control is not None

        def value(point: Term) -> Term:
            return formulas.value(point, x0)[0]

        self._f = formulas.field(system, x, as_term(system.fixed_point))
        here = formulas.value_and_rate(x, self._slowed(self._f) if self.controlled else y, x0)
        elsewhere = partial(self._rate_elsewhere, formulas, x0)

        def lowered(equations: list[sp.Expr]) -> list[Term]:
            return lower_conditions([e for e in equations if not e.is_zero], x, x0, here, value, elsewhere)

        def reduced(terms: list[Term]) -> Term:
            return sum((r**2 if spec.reduction == "mean_square" else _magnitude(r) for r in terms), as_term(0))

        residuals = lowered([e for condition in spec.conditions for e in condition.residuals(*state_symbols(n))])
        self._parts = lambda: [*excesses(spec, x, x0, here, value, elsewhere), reduced(lowered(other_charges(spec, n)))]
        anchored = spec.minimization_condition.check_fixed_point and not formulas.vanishes_at_fixed_point
        at_fixed_point = [value(x0)] if anchored else []
        at_fixed_point += [formulas.field(system, x0, x0)] if self.controlled else []
        self.is_empty = not any(_has_network(term) for term in residuals + at_fixed_point)
        anchor = sum(((term**2).sum() for term in at_fixed_point), as_term(0))
        self._programs: dict[Sequence[str], LiveProgram] = {}
        self._terms, self._V, self._signed = [*here, reduced(residuals), anchor], value(x), residuals

    @cached_property
    def decay(self) -> np.ndarray:
        system, structure = self.problem.system, self.problem.spec.structure
        loop = LyapunovFunction(structure, self.network, system).closed_loop() if self.controlled else system
        return np.array([decay_rate(loop) if self.controlled else pace(loop, self.problem.domain)])

    def _live(self, outputs: list[Term], *others: Input) -> LiveProgram:
        point = Input((self.problem.system.dim,))
        inputs = [point, point, *[point._replace(per_point=False)] * self.moving, *others]
        return LiveProgram(Program(outputs), inputs, self._run)

    def _program(self, read: Sequence[str]) -> LiveProgram:
        """These fields of `Values`, and then the loss at the fixed point."""
        if read not in self._programs:
            terms = self._terms[:3] + ([] if set(read) <= set(Values._fields[:3]) else self._parts())
            self._programs[read] = self._live([*(terms[Values._fields.index(name)] for name in read), self._terms[3]])
        return self._programs[read]

    @cached_property
    def _value(self) -> LiveProgram:
        return self._live([self._V])

    @cached_property
    def _residuals(self) -> LiveProgram:
        return self._live(self._signed)

    @cached_property
    def _charge(self) -> LiveProgram:
        """Each point's part of the loss. Its two further inputs are its shares of the violation and of the anchor."""
        (violation, anchor), first = self._terms[2:], 2 + self.moving
        charge = violation * variable(first) + anchor * variable(first + 1)
        return self._live([charge], Input((1,)), Input((1,), per_point=False))

    def _rate_elsewhere(self, formulas: Formulas, x0: Term, point: Term) -> Term:
        return formulas.value_and_rate(point, self._slowed(formulas.field(self.problem.system, point, x0)), x0)[1]

    @cached_property
    def _speed_limit(self) -> float:
        return speed_limit(self._field.at, self.problem.domain, self.problem.system.fixed_point, self.members.device)

    @cached_property
    def _limiter(self) -> Compiled:
        return Compiled(Program([slowed(variable(0, self.problem.system.dim), self.problem.domain, self._speed_limit)]))

    def _slowed(self, f: Term) -> Term:
        """An f that is part of the loss. Slowing it adds a tenth to every step, so that is done only if it is fast."""
        with torch.no_grad():
            y = self._field.at(self.problem.domain.sample(4096, make_generator(0)).to(self.members.device))
        return f if torch.equal(self.limited(y), y) else slowed(f, self.problem.domain, self._speed_limit)

    def limited(self, y: Tensor) -> Tensor:
        """Values of f as they are trained on: 0 where f is undefined, so that V cannot decrease there, and slowed."""
        (columns,) = self._limiter.tensors(y.nan_to_num(0).reshape(-1, y.shape[-1]).T)
        return columns.T.reshape(y.shape)

    def _inputs(self, x: Tensor, y: Tensor) -> list[Tensor]:
        return [p if p.ndim == 3 and len(p) == 1 else p.reshape(1, -1, x.shape[-1]) for p in (x, y)]

    @contextmanager
    def held(self) -> Iterator[None]:
        """In this block the weights are constants, so that a gradient in the points costs less."""
        live = self.flat
        self.flat = (joined(trainable(self.network)) if live is None else live).detach()
        try:
            yield
        finally:
            self.flat = live

    def weights(self) -> dict[int, Tensor]:
        """For the `id` of each of the network's parameters, what now stands for it."""
        return self._run.weights(self.flat)

    @property
    def is_compiled(self) -> bool:
        """Whether it runs as a kernel. Each point's values then depend on that point alone."""
        return self._charge.is_compiled

    def value(self, x: Tensor) -> Tensor:
        """V alone."""
        return _per_point(self._value(self._inputs(x, x), self.flat)[0], x)

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """The spec's residuals with their signs, of shape (..., equations), at samples y = f(x)."""
        return torch.stack([_per_point(row, x) for row in self._residuals(self._inputs(x, y), self.flat)], dim=-1)

    @cached_property
    def _parameters(self) -> np.ndarray:
        """Rows of parameter values that span the system's ranges. Most are corners, where faults usually lie."""
        system, generator = self.problem.system, np.random.default_rng(0)
        low, high = np.array([np.broadcast_to(value, 2) for value in system.parameters.values()]).T
        shares = generator.random((97, len(low)))
        return low + (high - low) * np.where(generator.random((97, 1)) < 0.75, shares.round(), shares)

    def drift(self) -> np.ndarray:
        """Some of the offsets by which the equilibrium moves over the system's ranges of parameters, (count, n)."""
        system = self.problem.system
        moves = system.ranges != system.disturbances and not self.controlled
        varying = [symbol in system.disturbances for symbol in system.parameters]
        moved = (
            [follow(system, np.where(varying, system.nominal, row)) for row in self._parameters[:16]] if moves else []
        )
        return np.array([system.fixed_point, *moved]) - system.fixed_point

    def parameters_at(self, x: Tensor) -> np.ndarray | Tensor:
        """Where there are ranges, each point takes values of its own, which depend only on its place in the batch."""
        system = self.problem.system
        return np.resize(self._parameters, (x.shape[-2], len(system.parameters))) if system.ranges else system.nominal

    def rates(self, x: Tensor) -> Tensor:
        """The motion at the points, `limited`: f, or in discrete time x⁺ − x."""
        system = self.problem.system
        if self.controlled:
            rows = self._closed_loop(self._inputs(x, x), self.flat)
            return self.limited(torch.stack([_per_point(row, x) for row in rows], dim=-1))
        if system.ranges:
            return self.limited(system.motion(x, parameters=self.parameters_at(x)))
        (columns,) = self._field.tensors(x.reshape(-1, x.shape[-1]).T)
        return self.limited(columns.T.expand(x.shape[:-1].numel(), -1).reshape(x.shape))

    @cached_property
    def _field(self) -> Compiled:
        return Compiled(Program([self._f]))

    @cached_property
    def _closed_loop(self) -> LiveProgram:
        return self._live(self._f.split())

    def samples(self, x: Tensor) -> Tensor:
        """The `y` that goes with the points. A controller's f is part of the loss, so there `y` is not read."""
        return x if self.controlled else self.rates(x)

    def evaluate(
        self, x: Tensor, y: Tensor | None = None, read: Sequence[str] = Values._fields
    ) -> tuple[Values, Tensor]:
        """The values at each point, and the loss at the fixed point. `y` is f(x), if it is already known.

        Only the values that `read` names are computed, and the others are None.
        """
        *rows, anchor = self._program(tuple(read))(self._inputs(x, self.samples(x) if y is None else y), self.flat)
        return Values.of(read, [_per_point(row, x) for row in rows]), anchor.mean()

    def apart(self, x: Tensor, y: Tensor, flat: Tensor, read: Sequence[str]) -> Values:
        """The values at points (N, 1, n), each with weights of its own, (N, size). The loss must be compiled."""
        return Values.of(read, self._program(tuple(read))([x, y], flat)[:-1])

    def with_gradient(self, flat: Tensor, x: Tensor, y: Tensor, shares: Tensor | float) -> tuple[Tensor, Tensor]:
        """For each system, Σ shares·violation plus the loss at the fixed point, and its gradient in the flat weights.

        Points have the shape (systems, N, n), and `shares` is one number or N.
        """
        inputs = [*self._inputs(x, y), shares[None, :, None] if isinstance(shares, Tensor) else shares, 1 / x.shape[1]]
        return self._charge.with_gradient(inputs, flat)

    def __call__(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        values, anchor = self.evaluate(x, y, ["violation"])
        return values.violation.mean() + anchor

    def require_terms(self) -> None:
        if self.is_empty:
            raise LyapunovError(
                "spec leaves nothing to train on: no condition that depends on the network is checked. "
                "Check a decrease or a minimization condition."
            )


def _per_point(row: Tensor, points: Tensor) -> Tensor:
    shape = points.shape[:-1]
    if row.numel() == shape.numel():
        return row if row.shape == shape else row.reshape(shape)
    return (row if points.ndim == 3 else row.squeeze((0, 1))).expand(shape)


def _has_network(term: Term) -> bool:
    return any(node.op == "external" for node in Program([term]).nodes)


def _magnitude(residual: Term) -> Term:
    return residual if residual.op == "relu" else apply("abs", residual)

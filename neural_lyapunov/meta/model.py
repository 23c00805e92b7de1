"""A meta-trained model, and adaptation."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..candidate import LyapunovFunction
from ..errors import EquilibriumError, LyapunovError, UnexplainedSamplesError, require_count, require_type
from ..problem import Problem
from ..sets.domains import Domain
from ..systems.equilibrium import require_inside
from ..systems.system import System
from ..training.live import stand_ins
from ..training.loop import with_gradients
from ..training.preparation import copied, prepare_network
from .batching import TaskLoss, inner_problem
from .departure import NEGLIGIBLE, corrected
from .family import Family
from .fields import Learned
from .fitting import ParameterFit, fit_context, fit_parameters
from .learner import Learner, named_family
from .method import MAML, MetaMethod
from .model_file import read_model, write_model
from .observations import Observations, Run, Samples, as_observations
from .refinement import refined


def _zero_at_fixed_point(V: LyapunovFunction) -> LyapunovFunction:
    if not np.isfinite(rest := float(V(V.system.fixed_point))):
        raise LyapunovError("V is not finite at the fixed point. Check the spec's structure and the network.")
    return LyapunovFunction(V.structure, V.network, V.system, V.offset + rest) if rest else V


class MetaModel:
    """A starting point from which a few samples of a new system give its Lyapunov function. It proves nothing itself.

    `history` is the outer loss at each step of meta-training, and `stopped` says why that ended early, if it did.
    """

    def __init__(
        self, problem: Problem, learner: Learner, family: Family | None, learned: Learned | None = None
    ) -> None:
        self.problem, self.learner, self.family, self.learned = problem, learner, family, learned
        self._named = named_family(learner.method, family, learned)
        self.history: np.ndarray = np.zeros(0)
        self.stopped: str | None = None
        self._idle: list[TaskLoss] = []  # a compiled loss holds the weights of one adaptation at a time

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_idle": []}

    @classmethod
    @with_gradients
    def from_network(cls, problem: Problem, network: Any, step_size: float) -> MetaModel:
        """An ordinary network as the starting point of plain gradient steps."""
        require_type("problem", problem, Problem)
        network = prepare_network(problem, network, 0, device="cpu")
        model = cls(problem, Learner(network, MAML(step_size=step_size, tasks=1), 0, torch.Generator()), None)
        model._idle.append(model._loss())  # which checks that the network fits the spec
        return model

    @property
    def system(self) -> System:
        """The nominal system."""
        return self.problem.system

    @property
    def domain(self) -> Domain:
        return self.problem.domain

    @property
    def method(self) -> MetaMethod:
        return self.learner.method

    def _loss(self) -> TaskLoss:
        try:
            return self._idle.pop()
        except IndexError:
            return TaskLoss(inner_problem(self.problem, self.method), self.learner.network, self.method.fits_a_member)

    @property
    def V(self) -> LyapunovFunction:
        """V before any adaptation."""
        return self.at(np.zeros(self.learner.context_dim))

    def at(self, context: Any) -> LyapunovFunction:
        """V for a context, before any gradient step."""
        if (context := np.array(context, dtype=float)).shape != (self.learner.context_dim,):
            raise LyapunovError(f"context must have {self.learner.context_dim} entries, not the shape {context.shape}.")
        with torch.no_grad():
            weights = self.learner.start(torch.tensor(context[None]).to(self.learner.adapted[0]))
        return self._function(weights, self._member(context))

    @with_gradients
    def adapt(
        self,
        x: ArrayLike | None = None,
        y: ArrayLike | None = None,
        steps: int = 10,
        *,
        trajectories: Iterable[Run] | Run | None = None,
        refine: int = 300,
        fit: ParameterFit | None = None,
    ) -> LyapunovFunction:
        """V for the system of which y = f(x) are samples, both of shape (N, n). The model itself does not change.

        For a map y is the next state, and under a held input the state at the next sample.
        In their place, `trajectories` is a log: a pair (t, x) of times (T,) and states (T, n) for each run.
        `steps` counts the Gauss-Newton steps or the gradient steps that the method takes. V then takes `refine` more
        gradient steps if the samples depart from the family by more than noise, or if a log leaves the parameters so
        uncertain that V would lose a tenth of its region. `fit` is what `MetaModel.fit` gave for that log; without it
        the ranges are found here, with the noise estimated.
        """
        data = as_observations(x, y, trajectories, self.system)
        if fit is not None:
            require_type("fit", fit, ParameterFit)
        steps, context = require_count("steps", steps, least=0), np.zeros(self.learner.context_dim)
        refine = require_count("refine", refine, least=0)
        if self._named is not None:
            context = fit_context(self._named, data, steps)
        elif self.learner.takes_gradient_steps and not isinstance(data, Samples):
            raise LyapunovError(
                "This model adapts by gradient steps on samples (x, y) of the rates, so it cannot use trajectories. "
                'Meta-train with context="parameters" or context="fields".'
            )
        V = self._stepped(context, data, steps) if self.learner.takes_gradient_steps else self.at(context)
        if steps and refine and self._named and self.method.region and (plant := self._plant(V.system, data, fit)):
            return _zero_at_fixed_point(refined(V, plant, self.problem, refine))
        return V

    def _plant(self, member: System, data: Observations, fit: ParameterFit | None) -> System | None:
        """What V must serve, if that is more than the member which fits best."""
        if self.system.disturbances:  # what the member leaves unexplained may be their doing
            return None
        if isinstance(data, Samples):
            tolerance = NEGLIGIBLE + (3 * self.learned.error if self.learned else np.zeros(member.dim))
            return corrected(member, self.problem, data, tolerance)
        with suppress(LyapunovError):  # `fit` says why it gives no ranges
            if self.family and not self.learned:
                return (fit or fit_parameters(self.family, self.domain, data)).system
        return None

    def _stepped(self, context: np.ndarray, data: Observations, steps: int) -> LyapunovFunction:
        system, like = self._member(context), self.learner.adapted[0]
        x, y = data.x, data.y if isinstance(data, Samples) else system.motion(data.x)
        loss = self._loss()
        loss.center_on(system.fixed_point[None])
        start, states, rates = (torch.tensor(array[None], device=like.device) for array in (context, x, y))
        weights = self.learner.adapt(loss, start, states, rates := loss.limited(rates), steps, second_order=False)
        loss.flat = weights.detach()
        finite = bool(loss(states, rates).isfinite())
        self._idle.append(loss)
        if not finite:
            raise LyapunovError("Adaptation diverged: the loss is not finite. Use a smaller step_size, or fewer steps.")
        return self._function(weights, system)

    def _member(self, context: np.ndarray) -> System:
        if self._named is None:
            return self.system
        try:
            system = self._named.member(context)
            require_inside(system.fixed_point, self.domain)
        except EquilibriumError as error:
            member = "a system far from all the tasks" if self.learned else self._named.values(context)
            raise UnexplainedSamplesError(f"The samples point to {member}. {error}") from None
        return system

    def _function(self, weights: torch.Tensor, system: System) -> LyapunovFunction:
        parts = stand_ins(weights[0].detach(), self.learner.adapted)
        network = copied(self.learner.network, {key: torch.nn.Parameter(part.clone()) for key, part in parts.items()})
        return _zero_at_fixed_point(LyapunovFunction(self.problem.spec.structure, network.eval(), system))

    def fit(
        self,
        x: ArrayLike | None = None,
        y: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        *,
        trajectories: Iterable[Run] | Run | None = None,
    ) -> ParameterFit:
        """Ranges of the varied parameters that samples or a log, as in `adapt`, allow. Give its `system` to `certify`.

        `noise` is the standard deviation of the noise on y, or on the states of a log: one number, or one for each
        state. By default it is estimated. Raises `UnexplainedSamplesError` if no member of the family explains them.
        """
        if self.family is None:
            raise LyapunovError("This model was not trained on a family of parameters, so there are none to fit.")
        return fit_parameters(self.family, self.domain, as_observations(x, y, trajectories, self.system), noise)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, atomically."""
        write_model(path, self.problem, self.learner, self.family, self.learned)

    @classmethod
    @with_gradients
    def load(cls, path: str | os.PathLike[str]) -> MetaModel:
        """Read a saved model. Nothing in the file is executed."""
        return cls(*read_model(path))

    def __repr__(self) -> str:
        varied = "" if self.family is None else f" over {', '.join(self.family.names)}"
        return f"MetaModel of {', '.join(self.system.state_names)}{varied}: {self.method}"

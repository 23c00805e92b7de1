"""`find_roa`: the main job. It trains one candidate after another, and keeps the best certificate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np
import scipy.linalg
import torch
from sympy.logic.boolalg import Boolean
from torch import nn

from ..candidate import LyapunovFunction
from ..clock import STOPS
from ..conditions.specification import NeuralLyapunovSpecification
from ..conditions.structures import CenteredStructure
from ..errors import LyapunovError, NotProvedError, require_count, require_number, require_type
from ..problem import Problem
from ..proof.budget import Budget, proving
from ..proof.certificate import Certificate
from ..proof.continuity import provable
from ..proof.contraction import SEARCHED_AXES
from ..proof.dynamics import dynamics_of
from ..prover.level_search import OUT_OF_REACH, Prover
from ..prover.shapes import round_shapes, textbook_shape
from ..prover.targets import first_shapes, sketch_of
from ..sets.domains import Domain, require_box_or_ball
from ..sets.ellipsoid import Ellipsoid
from ..systems.originals import require_faithful
from ..systems.system import System
from ..training.basin import Basin
from ..training.chart import Chart
from ..training.first_networks import quadratic_network
from ..training.mending import mend
from ..training.optimizers import Weights
from ..training.preparation import prepare_network
from ..training.recipe import Phase, Recipe, first_network
from ..training.settings import HOPELESS_LOAD, SPARE_ROUNDS, settings_for
from ..training.trainer import train
from .advice import advised, with_fitting_level
from .certify import WORK
from .proofs import Proofs


def find_roa(
    system: System,
    domain: Domain,
    *,
    spec: NeuralLyapunovSpecification | None = None,
    include: Domain | Ellipsoid | Boolean | None = None,
    network: nn.Module | Sequence[nn.Module] | None = None,
    seed: int = 0,
    effort: float = 1.0,
    time_limit: float | None = None,
    device: str | torch.device = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Train a Lyapunov function, and prove as large a region of attraction as it supports.

    Quadratics are optimised and proved first, if the structure can hold one, and then a network. The result is the
    largest region that was proved. If anything fails after that, the cause is logged and the region is kept.

    Args:
        spec: the structure of V, and the conditions that it is trained for. Their inequalities are proved in all of
            the region but its `neighbourhood`, which has at most 1% of the volume.
        include: the starts that matter, as for `Certificate.covers`. Training is then for holding them, and it ends
            once they are covered. If they cannot be, it is for the largest copy that is scaled about the fixed point.
        network: the network for that structure.
        effort: scales the work of training and proof. More gives a larger region.
        time_limit: a cap in seconds, from the start of the call. Like Ctrl-C, it yields the best region that is
            proved by then. Without a spec, that is at least the region of the quadratic with AᵀP + PA = −I.
        executor: a `concurrent.futures` executor for the proofs' boxes.

    Raises:
        NotProvedError: if no region is proved in which the spec's inequalities hold. It says what could hold.
    """
    if isinstance(spec, NeuralLyapunovSpecification) and spec.structure.control_dim:
        raise LyapunovError(
            "find_roa learns no controller. Use learn_controller or train, then find_roa(V.closed_loop(), domain)."
        )
    work = settings_for(require_type("system", system, System).dim).proof_work
    with proving(work, effort, time_limit, device, executor, progress) as budget:
        problem = Problem(system, domain, spec, include=include)
        require_box_or_ball(problem.domain)
        sketch_of(problem.system, problem.domain)
        require_faithful(problem.system, problem.domain)
        dynamics_of(problem.system, problem.domain)  # refuses what cannot be proved
        require_count("seed", seed, least=0)
        if network is not None or spec is not None:
            _require_trainable(problem, prepare_network(problem, network, seed))
        return _Search(with_fitting_level(problem), seed, effort, budget, progress).run(network)


def _require_trainable(problem: Problem, network: nn.Module) -> None:
    """Find the user's mistakes now. Later they would count as a failure of training, which only ends a stage."""
    require_number("rho", problem.spec.rho, above=0)
    provable("V", LyapunovFunction(problem.spec.structure, network, problem.system).frozen())
    Weights(network)


def best_quadratic(system: System, domain: Domain, seed: int, budget: Budget) -> np.ndarray:
    """The matrix L of a quadratic ‖L·(x − x0)‖² that is trained for the largest region at the level 1."""
    search = _Search(Problem(system, domain), seed, 1.0, budget, False)
    start = search.start_of(first_shapes(search.system, search.domain)[0])
    return _symmetric(search.trained_quadratic(start)[0]) / domain.half_width


class _Search:
    """A matrix here is the L of a quadratic ‖L·z‖² with the level 1, where z is in half-widths of the domain."""

    def __init__(self, problem: Problem, seed: int, effort: float, budget: Budget, progress: bool | None) -> None:
        self.problem, self.seed, self.effort, self.budget, self.progress = problem, seed, effort, budget, progress
        self.system, self.domain, self.settings = problem.system, problem.domain, settings_for(problem.system.dim)
        self.proofs = Proofs(problem, budget)
        self.basin: Basin | None = None
        structure = problem.spec.structure
        self.holds_quadratics = type(structure) is CenteredStructure and structure.network_dim >= self.system.dim
        self.least_load = 0.0  # of the quadratics: the work that a proof would take, as a part of that allowed

    def run(self, network: nn.Module | Sequence[nn.Module] | None) -> Certificate:
        proofs, scale = self.proofs, self.domain.half_width
        try:
            shapes = first_shapes(self.system, self.domain)
            matrix = self.start_of(shapes[0])
            if self.holds_quadratics:
                with proofs.stage("the proof of a quadratic"):
                    self.plain_quadratics(shapes)
            if proofs.wants_more:
                with proofs.stage("the training or the proof of a quadratic"):
                    matrix, V = self.trained_quadratic(matrix)
                    if self.holds_quadratics:
                        proofs.prove(V, proofs.prover(V, 0.2))
            proofs.core = matrix.T @ matrix / scale / scale[:, None]
            # A network's proof is seldom shorter than a quadratic's.
            if proofs.wants_more and (self.least_load < OUT_OF_REACH or network is not None):
                with proofs.stage("the training or the proof of a network"):
                    self.networks(_symmetric(matrix) / scale, network)
            proofs.finish()
        except STOPS:
            if proofs.best is None:
                raise
        except Exception as error:
            proofs.survive("the search", error)
        return advised(proofs, self.basin)

    def fit(self, problem: Problem, network: nn.Module | Sequence[nn.Module], phase: Phase) -> LyapunovFunction:
        self.seed += 7919
        limit = 0.6 * self.budget.seconds_left if self.budget.deadline < math.inf else None  # the rest is the proof's
        result = train(
            problem,
            network=network,
            objectives=phase[0],
            spec_weight=0,
            optimizer=phase[1],
            seed=self.seed,
            device=self.budget.device,
            time_limit=limit,
            progress=self.progress,
        )
        if result.stopped == "interrupted":
            raise KeyboardInterrupt
        return result.V

    def start_of(self, shape: Ellipsoid) -> np.ndarray:
        return _symmetric(shape.matrix / shape.radius * self.domain.half_width)

    def quadratic(self, matrix: np.ndarray) -> tuple[Problem, nn.Module, np.ndarray]:
        """The problem in which a quadratic is trained, its network, and the factors by which that has the matrix."""
        problem = (
            self.problem if self.holds_quadratics else Problem(self.system, self.domain, include=self.problem.include)
        )
        structure = problem.spec.structure
        assert isinstance(structure, CenteredStructure)
        factors = math.sqrt(problem.spec.rho) * (np.array(structure.scale) / self.domain.half_width)
        return problem, quadratic_network(_symmetric(matrix) * factors, structure.network_dim), factors

    def trained_quadratic(self, matrix: np.ndarray) -> tuple[np.ndarray, LyapunovFunction]:
        for _ in range(self.settings.quadratic_rounds):
            problem, network, factors = self.quadratic(matrix)
            V = self.fit(problem, network, Recipe.of(self.settings.quadratic).phase())
            fixed, learned = (weight.detach().cpu().double().numpy() for weight in V.network.parameters())
            matrix = learned @ fixed / factors
        return matrix, V

    def plain_quadratics(self, shapes: list[Ellipsoid]) -> None:
        """Prove the linearisation's quadratics, and a sum of squares that promises more, with little work for each."""
        proofs, tried, provers = self.proofs, list[np.ndarray](), list[Prover]()
        for shape, share in self.plain_candidates(shapes):
            if proofs.best is not None and (not proofs.wants_more or proofs.known.work > 0.02 * self.budget.work):
                break  # where a core is slow to prove, one will do
            if not any(np.allclose(self.start_of(shape), other, rtol=1e-3) for other in tried):
                tried.append(self.start_of(shape))
                V = LyapunovFunction(self.problem.spec.structure, self.quadratic(tried[-1])[1], self.system)
                provers.append(proofs.prover(V, share))
                proofs.prove(V, provers[-1])
        if proofs.best is None and proofs.unmet is None and self.system.ranges == self.system.disturbances:
            raise proofs.failure  # the obstacle is at the equilibrium, where no V helps
        if proofs.best and proofs.wants_more and self.system.dim > SEARCHED_AXES and not self.system.ranges:
            self.least_load = min(prover.forecast()[1] for prover in provers) / self.budget.work

    def plain_candidates(self, shapes: list[Ellipsoid]) -> Iterator[tuple[Ellipsoid, float]]:
        """Each with its part of the work."""
        if sketch_of(self.system, self.domain) is not None:
            yield shapes[0], 0.03
            return
        if self.budget.deadline < math.inf and (first := textbook_shape(self.system, self.domain)):
            # Time may run out at any moment, so this one comes first, with all the work that `certify` would give it.
            yield first, WORK / self.settings.proof_work
        yield from ((shape, 0.03) for shape in shapes)
        for shape in round_shapes(self.system, self.domain):
            if shape.log_volume > shapes[0].log_volume + 0.02:
                yield shape, 0.03

    def networks(self, matrix: np.ndarray, network: nn.Module | Sequence[nn.Module] | None) -> None:
        """Train a network in rounds. Each is told where the last one failed, and how long its proof would be."""
        proofs, settings, chart = self.proofs, self.settings, Chart(self.problem, allowed=network is None)
        problem = chart.problem
        if chart.axes:
            matrix = best_quadratic(problem.system, problem.domain, self.seed, self.budget)
        recipe, counterexamples = Recipe.for_region(problem, self.effort), list[list[float]]()
        simulate = partial(Basin.simulate, seed=self.seed, device=self.budget.device)
        self.basin = simulate(self.problem)
        basin = simulate(problem) if chart.axes else self.basin
        warm = recipe.starts_warm(problem, basin)
        if network is None:
            network = first_network(problem, basin if warm else None, lambda: matrix, self.seed)
        if warm:
            basin = basin.with_edge(problem, recipe.edge_starts, self.seed)
            network = self.fit(problem, network, recipe.warm_phase(basin)).network
        for number in range(1, settings.rounds + SPARE_ROUNDS + 1):
            V = self.fit(problem, network, recipe.phase(basin, counterexamples))
            mend(problem, V.network, recipe, self.seed, counterexamples)
            network, V = V.network, chart.function(V)
            prover = proofs.prover(V)
            try:
                level, work = prover.forecast()
            except NotProvedError as error:
                proofs.failure = error
                break
            self.budget.interrupted |= prover.budget.interrupted
            load = work / self.budget.work
            if load < 0.05 or self.budget.seconds_left < 2 * work:
                proofs.prove(V, prover)
            else:
                proofs.postpone(V, prover)
            if not proofs.wants_more:
                return
            counterexamples += chart.points(prover.counterexamples)
            failed = level < recipe.good_level * problem.spec.rho
            if number >= 2 and load > (HOPELESS_LOAD if number == 2 else settings.tolerable_load):
                break  # even the smoother rounds are out of reach
            if number >= settings.rounds and not (failed or load > 1):
                break
            recipe = recipe.next(load, failed)


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    """The symmetric L with the same ‖L·z‖."""
    return scipy.linalg.polar(matrix)[1]

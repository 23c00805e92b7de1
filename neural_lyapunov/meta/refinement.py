"""Gradient steps that take an adapted V from the member that it was made for to a system that is only like it."""

from __future__ import annotations

import numpy as np

from ..candidate import LyapunovFunction
from ..errors import EquilibriumError
from ..problem import Problem
from ..prover.sampled import sampled_volume
from ..prover.shapes import linearisation
from ..sets.domains import Domain
from ..systems.system import System
from ..training.basin import Basin
from ..training.recipe import Recipe
from ..training.trainer import train

CORNERS = 4  # pairs of opposite ones, of a box of ranges
ENOUGH = 0.9  # over ranges, a V that keeps this part of its region is left as it is


def _least_volume(V: LyapunovFunction, system: System, domain: Domain) -> float:
    """A guess at the region that V would prove: the least at some corners of the system's ranges."""
    ranges, drawn = system.ranges, np.random.default_rng(0).integers(2, size=(CORNERS, len(system.ranges)))
    corners = (
        {name: ranges[name][side] for name, side in zip(ranges, sides, strict=True)}
        for sides in {*map(tuple, [*drawn, *1 - drawn])}
    )
    return min(sampled_volume(V, system.with_parameters(corner), domain) for corner in corners)


def refined(V: LyapunovFunction, system: System, problem: Problem, steps: int) -> LyapunovFunction:
    """V after gradient steps on the problem's conditions along this system; or V itself, if that does as well there."""
    domain = problem.domain
    try:
        own = Problem(system, domain, problem.spec, include=problem.include)
        linearisation(system, domain)
        before = _least_volume(V, system, domain)
        if system.ranges and before >= ENOUGH * sampled_volume(V, V.system, domain):
            return V
        basin = Basin.simulate(own, 1024, device=next(V.network.parameters()).device)
        objectives, stage = Recipe.refinement(system.dim, steps).phase(basin)
        found = train(own, network=V.network, objectives=objectives, spec_weight=0, optimizer=stage, progress=False)
    except EquilibriumError:  # no V can serve it, and whether the plant is really so is for the proof to say
        return V
    if found.stopped == "interrupted":
        raise KeyboardInterrupt
    # Volume is no measure of a V that is trained to include a set.
    return found.V if problem.include is not None or _least_volume(found.V, system, domain) > before else V

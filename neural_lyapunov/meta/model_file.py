"""A meta-model as a JSON file. docs/meta-nlf.md describes the format."""

import os
from typing import Any

import torch

from ..conditions.default import default_specification
from ..conditions.storage import decrease_from_data, decrease_to_data, specification_from_data, specification_to_data
from ..graph.storage import LARGEST_FILE, Reader, limited, numbers, read_json, write_json
from ..networks.storage import network_from_data, network_to_data
from ..problem import Problem
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.storage import domain_from_data, domain_to_data, system_from_data, system_to_data
from ..systems.system import System
from .batching import TaskLoss
from .family import Family
from .fields import Learned
from .learner import Learner, context_size
from .method import MetaMethod

Parts = tuple[Problem, Learner, Family | None, Learned | None]


def _own(learner: Learner) -> dict[str, torch.nn.Parameter]:
    return {name: p for name, p in learner.named_parameters() if not name.startswith("network.")}


def write_model(
    path: str | os.PathLike[str], problem: Problem, learner: Learner, family: Family | None, learned: Learned | None
) -> None:
    method, dim = dict(vars(learner.method)), problem.system.dim
    content = {
        "system": system_to_data(problem.system),
        "domain": domain_to_data(problem.domain),
        "family": family and {"names": family.names, "mean": family.mean.tolist(), "scale": family.scale.tolist()},
        "method": method,
        "spec": specification_to_data(problem.spec, dim),
        "network": network_to_data(learner.network),
        "learner": {name: parameter.tolist() for name, parameter in _own(learner).items()},
    }
    if (condition := method.pop("condition")) is not None:
        content["condition"] = decrease_to_data(condition, dim)
    if isinstance(include := problem.include, Ellipsoid):
        content["include"] = {"center": include.center.tolist(), "P": include.P.tolist()}
    elif include is not None:
        content["include"] = domain_to_data(include)
    if learned is not None:
        content["fields"] = {"system": system_to_data(learned.family.system), "error": learned.error.tolist()}
    write_json(path, "meta-model", content, _model)


def _include(data: Any, system: System, reader: Reader) -> Domain | Ellipsoid:
    if "P" in data:
        return Ellipsoid(numbers(data["center"], [system.dim]), numbers(data["P"], [system.dim] * 2))
    return domain_from_data(data, system, reader)


def _problem(data: Any, reader: Reader) -> Problem:
    """The default spec is made afresh, so that it has its inequalities."""
    system = system_from_data(data["system"], reader)
    domain, spec = (
        domain_from_data(data["domain"], system, reader),
        specification_from_data(data["spec"], system.dim, reader),
    )
    default = default_specification(system, domain)
    spec = default if specification_to_data(default, system.dim) == data["spec"] else spec
    reader.since(3, data, "include")
    return Problem(
        system, domain, spec, include=_include(data["include"], system, reader) if "include" in data else None
    )


def _learned(data: Any, problem: Problem, reader: Reader) -> Learned:
    system = system_from_data(data["system"], reader)
    names = tuple(symbol.name for symbol in system.parameters)
    if system.state_names != problem.system.state_names or not names or system.ranges:
        raise ValueError("its fields are not a family on the system's states")
    if system.discrete != problem.system.discrete:
        raise ValueError("only one of its system and its fields is in discrete time")
    return Learned(Family.unscaled(system, names), numbers(data["error"], [system.dim]))


def _model(data: Any, reader: Reader) -> Parts:
    if reader.version.number == 1 and ("condition" in data or "fields" in data):
        raise ValueError("version 1 has no condition and no fields")
    problem, family = _problem(data, reader), None
    system = problem.system
    condition = decrease_from_data(data["condition"], system.dim, reader) if "condition" in data else None
    method = MetaMethod(**data["method"], condition=condition)
    if data["family"] is not None:
        names = tuple(data["family"]["names"])
        mean, scale = (numbers(data["family"][key], [len(names)]) for key in ("mean", "scale"))
        family = Family(system, names, mean, scale)
        if not names or not (family.scale > 0).all() or family.context({}) is None:
            raise ValueError("its family has no parameters, or a scale that is not positive")
    learned = _learned(data["fields"], problem, reader) if method.context == "fields" else None
    context_dim = limited("entries in its context", context_size(method, family, learned), reader.version.context)
    network = network_from_data(data["network"], system.dim)
    # The learner sets aside a copy of the weights for each entry of the context, before those are read.
    weights = sum(p.numel() for p in network.parameters() if p.requires_grad)
    limited("weights for its context", context_dim * weights, LARGEST_FILE // 2)
    learner = Learner(network, method, context_dim, torch.Generator())
    for name, parameter in _own(learner).items():
        parameter.data.copy_(torch.from_numpy(numbers(data["learner"][name], parameter.shape)))
    TaskLoss(problem, learner.network)  # the network must fit the structure
    return problem, learner, family, learned


def read_model(path: str | os.PathLike[str]) -> Parts:
    return read_json(path, "meta-model", _model)

"""What each command does."""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from ..candidate import StateFunction
from ..errors import EquilibriumError, LyapunovError, NotProvedError
from ..frontends.parsing import parse
from ..graph.arrays import usable_device
from ..io.problem_file import read_problem
from ..io.samples import holds_logs, read_samples, read_trajectories
from ..io.tables import as_number
from ..io.text import place
from ..meta import trainer
from ..meta.model import MetaModel
from ..output import replacing
from ..problem import Problem
from ..proof.certificate import Certificate
from ..proof.verdict import Verdict
from ..sets.domains import Domain
from ..sets.ellipsoid import Ellipsoid
from ..systems.system import System
from ..training.trainer import train
from ..workflows import verify as verification
from ..workflows.certify import certify
from ..workflows.find_roa import find_roa
from .console import Console, Exit
from .reports import describe_inclusion, describe_region, describe_system, listed


def run(options: Namespace, console: Console) -> Exit:
    problem = read_problem(options.problem, options.parameters or None)
    system, domain = problem.system, problem.domain
    settings = _settings(options, system)
    console.note(f"Training and proving: {system.name or options.problem}. Ctrl-C keeps the best region so far.")
    start = time.perf_counter()
    region = find_roa(system, domain, spec=problem.spec, include=problem.include, seed=options.seed, **settings)
    return _deliver(region, options, console, start, {"seed": options.seed}, include=problem.include)


def check(options: Namespace, console: Console) -> Exit:
    region = Certificate.load(options.certificate)
    settings = _settings(options, region.system)
    console.note(f"Proving again: {options.certificate}.")
    start = time.perf_counter()
    verdict = region.check(**settings)
    if verdict:
        return _deliver(region, options, console, start, {"verdict": verdict.status})
    return _not_proved(verdict, "The claim", console)


def verify(options: Namespace, console: Console) -> Exit:
    problem = read_problem(options.problem, options.parameters or None)
    settings, start = _settings(options, problem.system), time.perf_counter()
    V = _function(options, problem, console)
    if options.time_limit is not None:
        settings["time_limit"] = max(1e-3, options.time_limit - (time.perf_counter() - start))
    console.note(f"Verifying the conditions of {problem.system.name or options.problem}.")
    verdict = verification.verify(V, problem, exclude_radius=options.exclude_radius, **settings)
    if not verdict:
        return _not_proved(verdict, "The problem's spec", console)
    console.ignore_interrupts()
    seconds, (data, rows) = time.perf_counter() - start, describe_system(problem.system)
    conditions = [inequality.text(problem.system) for inequality in verification.inequalities(problem)]
    data |= {"verdict": verdict.status, "conditions": conditions, "exclude_radius": options.exclude_radius}
    data |= {"value_at_fixed_point": verdict.value_at_fixed_point, "seconds": seconds}
    rows |= {"domain": repr(problem.domain), "conditions": " and ".join(conditions)}
    rows |= {"V(x0)": f"{verdict.value_at_fixed_point:.6g}", "time": _duration(seconds, console)}
    console.report({"status": "proved", **data}, f"Proved. {verdict.reason}", rows)
    return Exit.DONE


def _function(options: Namespace, problem: Problem, console: Console) -> StateFunction | sp.Expr:
    """The V that `verify` is asked about."""
    if options.function is None:
        console.note("Training a V, since none is given.")
        limit = options.time_limit and 0.6 * options.time_limit
        result = train(problem, seed=options.seed, device=options.device, time_limit=limit, progress=options.progress)
        if result.stopped == "interrupted":
            raise KeyboardInterrupt
        return result.V
    if options.function.lower().endswith(".json"):
        return Certificate.load(options.function).V
    with place("V"):
        return parse(options.function, {s.name: s for s in (*problem.system.states, *problem.system.parameters)})


def _not_proved(verdict: Verdict, subject: str, console: Console) -> Exit:
    if console.interrupted and verdict.status == "undecided":
        raise KeyboardInterrupt
    point = None if verdict.counterexample is None else verdict.counterexample.tolist()
    data = {"status": "not proved", "verdict": verdict.status, "reason": verdict.reason, "counterexample": point}
    console.report(data, f"Not proved. {subject} is {verdict}", {})
    return Exit.NOT_PROVED


def meta_train(options: Namespace, console: Console) -> Exit:
    problem = read_problem(options.problem, options.parameters or None)
    settings = _settings(options, problem.system)
    sigma = {name: _spread(name, text) for name, text in options.sigma.items()} or dict(problem.sigma)
    if not sigma:
        raise LyapunovError(f"No parameter varies: {options.problem} has no [meta] sigma. Give --sigma NAME=VALUE.")
    console.note(f"Meta-training: {problem.system.name or options.problem}.")
    start = time.perf_counter()
    model = trainer.meta_train(problem, sigma=sigma, seed=options.seed, **settings)
    console.ignore_interrupts()
    seconds, steps = time.perf_counter() - start, len(model.history)
    model.save(options.output)
    data, rows = describe_system(problem.system)
    data |= {"sigma": sigma, "seed": options.seed, "steps": steps, "seconds": seconds, "model": options.output}
    rows |= {"sigma": listed(sigma), "steps": str(steps), "time": _duration(seconds, console), "model": options.output}
    console.report({"status": "trained", **data}, "Trained a model. It proves nothing until it is adapted.", rows)
    return Exit.DONE


def adapt(options: Namespace, console: Console) -> Exit:
    model = MetaModel.load(options.model)
    measured, counts = _measurements(options.measurements, model.system)
    settings = _settings(options, model.system)
    console.note(f"Adapting to {counts['samples']} samples, and proving.")
    start = time.perf_counter()
    try:
        fit = model.fit(**measured, noise=options.noise)
        region = certify(model.adapt(**measured, steps=options.steps, fit=fit), fit.system, model.domain, **settings)
    except EquilibriumError as error:  # the files are in order; it is the measured system that is not stable
        raise NotProvedError(f"At the parameters that fit the samples: {error}") from None
    data = {**counts, "estimate": dict(fit.estimate), "ranges": dict(fit.ranges), "assumption": str(fit)}
    return _deliver(region, options, console, start, data, str(fit))


def _measurements(paths: list[str], system: System) -> tuple[dict[str, Any], dict[str, int]]:
    """The keywords of `adapt` and `fit` for what the files hold, and how much that is."""
    if holds_logs(paths, system):
        runs = read_trajectories(paths, system)
        return {"trajectories": runs}, {"samples": sum(len(t) for t, _ in runs), "runs": len(runs)}
    x, y = map(np.vstack, zip(*(read_samples(path, system) for path in paths), strict=True))
    return {"x": x, "y": y}, {"samples": len(x)}


COMMANDS: dict[str, Callable[[Namespace, Console], Exit]] = {
    "run": run,
    "check": check,
    "verify": verify,
    "meta-train": meta_train,
    "adapt": adapt,
}


def _settings(options: Namespace, system: System) -> dict[str, Any]:
    """The keywords that every job takes, once the options that could spoil its end have been checked."""
    usable_device(options.device)
    if getattr(options, "plane", None):
        from ..plots.view import View

        View(system, options.plane)
    return {key: getattr(options, key) for key in ("effort", "time_limit", "device", "progress")}


def _spread(name: str, text: Any) -> float:
    try:
        return as_number(text)
    except LyapunovError as error:
        raise LyapunovError(f"--sigma {name}: {error}") from None


def _duration(seconds: float, console: Console) -> str:
    return f"{seconds:.1f} s" + (", cut short by Ctrl-C" if console.interrupted else "")


def _deliver(
    region: Certificate,
    options: Namespace,
    console: Console,
    start: float,
    extra: dict[str, Any],
    caveat: str = "",
    include: Domain | Ellipsoid | None = None,
) -> Exit:
    """Write the files and print the result. The certificate comes first, so that no other failure can cost it."""
    console.ignore_interrupts()
    seconds, written = time.perf_counter() - start, {}
    files: list[tuple[str, str | None, Callable[[str], None]]] = [
        ("certificate", getattr(options, "save", None), region.save),
        ("picture", options.plot, lambda path: _write_picture(region, path, options)),
    ]
    for key, path, write in files:
        if path is not None:
            with console.delivering(f"the {key} is not written"):
                write(path)
                written[key] = path
    data, rows = describe_region(region)
    if include is not None:
        with console.delivering("[include] is not checked"):
            answer, lines = describe_inclusion(include, region.covers(include, effort=options.effort))
            data, rows = data | answer, rows | lines
    data |= {"seconds": seconds, **extra, **written}
    rows |= {"time": _duration(seconds, console), **written}
    console.report({"status": "proved", **data}, f"Proved. {region.statement}", rows, caveat)
    return Exit.DONE


def _write_picture(region: Certificate, path: str, options: Namespace) -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from PIL import Image

    from ..plots.style import FIGURE

    figure = Figure(dpi=130, **FIGURE)
    region.plot(figure.add_subplot(), plane=options.plane, project=options.project)
    with replacing(path) as draft:
        if draft.suffix.lower() == ".png":  # the picture has few hues, so a palette cuts its size to a third
            pixels, size = FigureCanvasAgg(figure).print_to_buffer()
            Image.frombytes("RGBA", size, pixels).convert("RGB").quantize(128).save(draft, optimize=True)
        else:
            figure.savefig(draft, dpi="figure")

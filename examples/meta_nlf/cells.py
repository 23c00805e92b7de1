"""One cell of the table: one method on one row with one seed. A finished cell is a file, which is never made twice."""

import json
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

import neural_lyapunov as nl
from neural_lyapunov.output import replacing
from neural_lyapunov.plots.shapes import scatter
from neural_lyapunov.prover.sampled import sampled_volume
from neural_lyapunov.systems.stability import decay_rate

from . import recipe
from .rows import STEPS, Row, sampled

SHORT = 0.05  # of the proof's work; it is all that a hopeless V gets
DATA_SETS, ROWS = 40, 200  # of the column that is trained on data alone
BEFORE = "-before"  # after a column's name: its model's V before adaptation
STARTS = 2000  # of the simulations that look for false points
_NOMINAL: dict[object, nl.LyapunovFunction] = {}


@dataclass(frozen=True)
class Cell:
    row: Row
    column: str
    seed: int
    effort: float
    results: Path

    def path(self, suffix: str = "json") -> Path:
        """Efforts have folders of their own, and a method that draws nothing has one cell for all seeds."""
        name = self.column if self.column in ("qlf", "sos") else f"{self.column}-{self.seed}"
        return self.results / f"effort-{self.effort:g}" / self.row.folder / f"{name}.{suffix}"

    def read(self) -> dict[str, Any] | None:
        return json.loads(self.path().read_text()) if self.path().exists() else None

    def lock(self, suffix: str) -> FileLock:
        self.path().parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path(suffix))

    def model(self) -> tuple[nl.MetaModel, dict[str, Any]]:
        """The column's meta-model, with the seconds of its training and any settings that were chosen for it."""
        if self.column.endswith(BEFORE):
            return replace(self, column=self.column.removesuffix(BEFORE)).model()
        with self.lock("model.lock"):
            if not self.path("model.json").exists():
                (model, record), seconds = timed(train, self)
                with replacing(self.path("record.json")) as draft:
                    draft.write_text(json.dumps(record | {"training": seconds}))
                model.save(self.path("model.json"))
        return nl.MetaModel.load(self.path("model.json")), json.loads(self.path("record.json").read_text())


def set_up(threads: int | None = None) -> None:
    """For each process that makes cells."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if threads:
        torch.set_num_threads(threads)


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    """With the seconds that this thread worked, which other workers do not change."""
    start = time.thread_time()
    return function(*arguments, **options), time.thread_time() - start


def zubov_method(problem: nl.Problem) -> nl.MetaMethod:
    """ω is the squared distance in half-widths, times the slowest decay rate. The ceiling lies a little above ρ = 1."""
    C = decay_rate(problem.system) / (problem.domain.half_width**2).mean()
    return nl.MetaMethod(context=4, condition=nl.ZubovEquation(C=C, ceiling=1.2), inner_steps=2)


def train(cell: Cell) -> tuple[nl.MetaModel, dict[str, Any]]:
    row, seed, effort, offline = cell.row, cell.seed, cell.effort, cell.row.offline
    if cell.column == "paper":
        model, chosen, passed = recipe.tuned(row, seed, effort)
        return model, chosen._asdict() | {"passed": passed}
    if cell.column == "data":
        systems = enumerate(map(offline.system.with_parameters, row.drawn(DATA_SETS, seed)))
        sets = [sampled(system, offline.domain, ROWS, i) for i, system in systems]
        return nl.meta_train(offline, tasks=sets, seed=seed, effort=effort), {}
    method = {"fields": nl.MetaMethod(context="fields"), "zubov": zubov_method(offline)}.get(cell.column)
    return nl.meta_train(offline, method=method, seed=seed, effort=effort), {}


def nominal_function(cell: Cell) -> nl.LyapunovFunction:
    """T-NLF's start. Rows that differ only in what varies share it."""
    row = cell.row
    if (key := (row.problem, row.radius, *row.nominal.items(), cell.seed, cell.effort)) not in _NOMINAL:
        _NOMINAL[key] = nl.nlf(row.offline.system, row.offline.domain, seed=cell.seed, effort=cell.effort)
    return _NOMINAL[key]


def prove(V: Any, row: Row, effort: float, system: nl.System | None = None) -> nl.Certificate:
    """`certify` on the test system. If a short proof reaches what samples allow, no long one is made."""
    system, domain = system or row.test_system, row.offline.domain
    first = nl.certify(V, system, domain, effort=SHORT * effort)
    if sampled_volume(V, system, domain) < 1.03 * first.volume():
        return first
    return max(first, nl.certify(V, system, domain, effort=effort), key=nl.Certificate.volume)


def false_points(region: nl.Certificate) -> int:
    """How many random starts in the region leave it, or do not come to the equilibrium, in simulation."""
    system, domain, starts = region.system, region.domain, scatter(region, STARTS)
    left = np.zeros(STARTS, bool)

    def watch(index: Any, t: Any, before: Any, after: Any, dt: Any) -> Any:
        left[index.numpy()] |= ~region.contains(after.numpy())
        return (after - after.new_tensor(system.fixed_point)).abs().amax(1) < 1e-3 * domain.half_width.min()

    run = nl.simulate(system, starts, 1000 / decay_rate(system), watch=watch)
    return int((left | (run.status != "stopped")).sum())


def measure(cell: Cell) -> tuple[nl.Certificate, dict[str, float]]:
    row, seed, effort = cell.row, cell.seed, cell.effort
    system, domain = row.test_system, row.offline.domain
    match cell.column:
        case "nlf":
            region, seconds = timed(nl.find_roa, system, domain, seed=seed, effort=effort)
            return region, {"training": seconds}
        case "qlf":
            V, seconds = timed(nl.qlf, system)
        case "sos":
            V, seconds = timed(nl.sos_lf, system, domain, iterations=max(1, round(30 * effort)))
        case "tnlf":
            start = nominal_function(cell)
            V, seconds = timed(nl.t_nlf, row.offline, *row.samples(seed), steps=STEPS, start=start, seed=seed)
        case column if column.endswith(BEFORE):
            V, seconds = cell.model()[0].V, 0.0
        case _:
            model, record = cell.model()
            samples = row.samples(seed, model.domain)
            model.adapt(*samples, steps=STEPS)  # the first call compiles
            V, adaptation = timed(model.adapt, *samples, steps=STEPS)
            region, proof = timed(prove, V, row, effort)
            assert region.ellipsoid is not None
            found = {"core": region.ellipsoid.volume, "false": false_points(region)}
            return region, record | found | {"adaptation": adaptation, "proof": proof}
    region, proof = timed(prove, V, row, effort)
    return region, {"training": seconds, "proof": proof}


def run(cell: Cell) -> str:
    """Make the cell, unless it is made or another process is making it. Returns a line for the log.

    The library answers Ctrl-C with the best result so far, which must not be kept as a cell. So the commands make
    Ctrl-C end the process at once; see `set_up`.
    """
    try:
        with cell.lock("lock").acquire(blocking=False):
            if cell.read() is None:
                write(cell)
    except Timeout:
        return "is in the hands of another process"
    return json.dumps(cell.read())


def write(cell: Cell) -> None:
    try:
        region, record = measure(cell)
        region.save(cell.path("certificate.json"))
        content: dict[str, Any] = {"volume": region.volume(), **record}
    except nl.LyapunovError as error:
        if cell.column not in ("paper", "tnlf") or "diverged" not in str(error):
            raise
        content = {"volume": 0.0, "error": str(error)}
    with replacing(cell.path()) as draft:
        draft.write_text(json.dumps(content))

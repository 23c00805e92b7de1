"""Reading measurements from CSV files: samples of the rates, or logs of the states. docs/problem-files.md has both."""

import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from ..errors import FileFormatError, LyapunovError, require_type
from ..systems.system import System
from .sheets import Layout, Row, Sheet, heading_key, meanings, picked, read_lines
from .tables import brief
from .text import Path, place
from .units import is_row_of_units, require_one_clock, require_same_scales

# The spellings of a state's derivative, for headings without spaces. The last has a dot above it.
_RATES = "{}_dot {}dot dot_{} dot({}) {}' {}_t d{} d_{} d{}/dt d({})/dt d{}_dt d{}dt {}\u0307".split()
_NEXT_VALUES = "{}_next {}next next_{} next({}) {}+ {}_plus".split()  # of a map
_TIMES = "t time timestamp time_stamp datetime elapsed elapsed_time elapsedtime seconds t_s time_s time_sec t/s time/s"
_RUNS = "run run_id runid run_no run_number trajectory trajectory_id traj trial experiment episode"

Runs = list[tuple[np.ndarray, np.ndarray]]


def _sample_layout(system: System) -> Layout:
    states, forms = system.state_names, _NEXT_VALUES if system.dt else _RATES
    return Layout(
        [*states, *map(forms[0].format, states)],
        meanings(states, [[form.format(heading_key(state)) for form in forms] for state in states]),
        lambda cells, own: is_row_of_units(cells, own[len(states) :]),
        lambda units: require_same_scales(states, units),
    )


def _log_layout(states: Sequence[str]) -> Layout:
    return Layout(
        [*states, "time" if "t" in states else "t"],
        meanings(states, [_TIMES.split(), _RUNS.split()]),
        lambda cells, own: is_row_of_units(cells, own[:-1], own[-1]),
        lambda units: require_one_clock(states, units),
        optional=("run",),
    )


def read_samples(path: Path, system: System) -> tuple[np.ndarray, np.ndarray]:
    """The states x and their time derivatives y in a CSV file, as two arrays of shape (samples, states).

    A heading row names the columns, in any order: `x1` for a state and `x1_dot`, `dx1`, `dx1/dt` or `x1'` for its
    derivative. For a map, y is the next state, headed `x1_next` or `x1+`. Other columns are passed over.
    A row that may hold a sample is either read or named in an error.
    """
    require_type("system", system, System)
    lines = read_lines(path)
    with place(path):
        sheet = Sheet(lines, _sample_layout(system))
        values = sheet.numbers(sheet.rows())
    return values[:, : system.dim].copy(), values[:, system.dim :].copy()


def read_trajectories(path: Path | Iterable[Path], system: System) -> Runs:
    """The runs in a CSV file, or in a list of files, as the `trajectories` of `MetaModel.adapt` and `MetaModel.fit`.

    A heading row names a column `t` or `time` and one for each state, in any order. A column `run` tells several runs
    apart; without one, a new run begins where the time starts again. Other columns are passed over.

    Returns:
        A pair (t, x) for each run: its times, of shape (T,), and its states, (T, n). Dates become seconds.
    """
    require_type("system", system, System)
    paths = list(path) if isinstance(path, Iterable) and not isinstance(path, str | bytes | os.PathLike) else [path]
    if not paths:
        raise LyapunovError("path must be the name of a file, or a list of them, but the list is empty.")
    runs: Runs = []
    units: dict[str, str] = {}
    for each in paths:
        lines = read_lines(each)
        with place(each):
            sheet = Sheet(lines, _log_layout(system.state_names))
            runs += _runs(sheet)
            for name, unit in zip(sheet.layout.names, sheet.units, strict=True):
                if unit and units.setdefault(name, unit) != unit:
                    raise LyapunovError(f"{name} is in {unit}, but in {units[name]} in an earlier file. Use one unit.")
    return runs


def _seconds(cell: str) -> str:
    """An ISO 8601 date and time, or a time of day, as seconds. Anything else stays as it is."""
    try:
        moment = datetime.fromisoformat(f"1970-01-01T{cell}" if cell[2:3] == ":" else cell) if ":" in cell else None
    except ValueError:
        return cell
    # With no decimal mark, the number suits a file of either kind.
    return cell if moment is None else f"{round(1e6 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())}e-6"


def _runs(sheet: Sheet) -> Runs:
    rows, clock, (label,) = list(sheet.rows()), sheet.columns[-1], sheet.optional
    values = sheet.numbers(
        (line, [_seconds(cell) if column == clock else cell for column, cell in enumerate(cells)])
        for line, cells in rows
    )
    t, runs = values[:, -1], _labelled(rows, label) if label is not None else _restarted(values[:, -1])
    for run in runs:
        for before, after in pairwise(run):
            if t[after] <= t[before]:
                what = "repeats. Keep one row for each time"
                if t[after] < t[before]:
                    what = "goes backwards. Sort the rows, or give each run a value of its own in a column `run`"
                raise LyapunovError(f"row {rows[after][0]}: the time {what}.")
        if len(run) == 1:
            raise LyapunovError(f"row {rows[run[0]][0]} is the only one of its run, which so shows no motion.")
    return [(t[run], values[run, :-1]) for run in runs]


def _labelled(rows: list[Row], column: int) -> list[list[int]]:
    runs: dict[str, list[int]] = {}
    for i, (line, cells) in enumerate(rows):
        if not (label := picked(cells, [column])[0]):
            raise LyapunovError(f"row {line} does not say which run it belongs to.")
        runs.setdefault(label, []).append(i)
    return list(runs.values())


def _restarted(t: np.ndarray) -> list[list[int]]:
    """The time starts again if it falls back by most of its run. A smaller fall is a row out of order."""
    runs = [[0]]
    for i in range(1, len(t)):
        if len(runs[-1]) > 1 and t[i] < min(t[i - 1], (t[runs[-1][0]] + t[i - 1]) / 2):
            runs.append([])
        runs[-1].append(i)
    return runs


def holds_logs(paths: Sequence[Path], system: System) -> bool:
    """Whether the files are logs and not samples. One with a column for every derivative holds samples."""
    kinds = {_is_log(path, system): path for path in paths}
    if len(kinds) > 1:
        raise FileFormatError(f"{kinds[True]} is a log, but {kinds[False]} holds rates. Give files of one kind.")
    return True in kinds


def _is_log(path: Path, system: System) -> bool:
    states, values = system.state_names, "next values" if system.dt else "derivatives"
    lines, samples, log = read_lines(path), _sample_layout(system), _log_layout(states)
    with place(path):
        _, (line, cells), columns = samples.heading(lines)
        rates, timed = columns[len(states) :], bool(log.heading(lines)[2][len(states)])
        missing = ", ".join(name for name, found in zip(samples.names[len(states) :], rates, strict=True) if not found)
        if missing and any(rates) and timed:
            raise LyapunovError(
                f"row {line} has a time and some {values}, but no column for {missing}. Add it to give samples, "
                f"or remove the other {values} to give a log."
            )
        if not any(rates) and not timed:
            raise LyapunovError(
                f"row {line} has no column for {missing}, as samples have, and none for the time {log.names[-1]}, as "
                f"a log has; it has {brief(cells)}."
            )
    return bool(missing) and timed

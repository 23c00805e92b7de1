"""The command's dealings with its user: the result on stdout, all else on stderr, Ctrl-C and the exit code."""

import io
import json
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from enum import IntEnum
from typing import Any

from ..errors import LyapunovError, NotProvedError
from ..output import Messages, printable


class Exit(IntEnum):
    DONE = 0
    NOT_PROVED = 1
    BAD_INPUT = 2
    CRASHED = 70
    INTERRUPTED = 130


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Nothing that befalls stdout or stderr ends the work, or replaces the exit code."""
    streams = [stream for stream in (sys.stdout, sys.stderr) if isinstance(stream, io.TextIOWrapper)]
    for stream in streams:
        stream.reconfigure(errors="backslashreplace")  # a terminal that has no θ is no reason to lose a result
    try:
        with redirect_stderr(Messages(sys.stderr)):
            yield
    finally:
        for stream in streams:
            try:
                stream.flush()
            except OSError:
                with suppress(OSError):
                    stream.close()  # or Python would try again as it exits, and then exit with 120


def diagnose(error: Exception) -> tuple[Exit, str]:
    """The exit code and the message for an error. A fault in the program also gets its traceback."""
    if isinstance(error, LyapunovError):
        return Exit.NOT_PROVED if isinstance(error, NotProvedError) else Exit.BAD_INPUT, str(error)
    traceback.print_exception(error)  # Python's own exit code would be that of "not proved"
    return Exit.CRASHED, f"This is no fault of the input: {error!r}"


class Console:
    def __init__(self, as_json: bool) -> None:
        self.as_json, self.quiet, self.interrupted = as_json, False, False
        self.shortfall = Exit.DONE  # the exit code for a result that was reached, if a part of it was not delivered
        self._ignoring = False

    def note(self, text: str) -> None:
        """A line of progress."""
        if not self.quiet:
            self.warn(text)

    def warn(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def report(self, data: Mapping[str, Any], headline: str, rows: Mapping[str, str], footnote: str = "") -> None:
        """The result: `data` as JSON, or the headline over a table and a footnote."""
        if self.as_json:
            lines = [json.dumps({**data, "interrupted": self.interrupted}, allow_nan=False)]
        else:
            table = (f"  {key:<12} {value}" for key, value in rows.items())
            lines = [printable(line) for line in [headline, *table, *footnote.splitlines()]]
        try:
            print("\n".join(lines), flush=True)
        except BrokenPipeError:
            pass  # the reader has seen enough
        except OSError as error:
            self._fall_short(Exit.BAD_INPUT, f"the result is not printed: {error.strerror}.")

    @contextmanager
    def delivering(self, otherwise: str) -> Iterator[None]:
        """One part of a result. If it fails, as on a full disk, the user is told `otherwise`, and the rest goes on."""
        try:
            yield
        except Exception as error:
            code, message = diagnose(error)
            self._fall_short(code, f"{otherwise}: {message}")

    def _fall_short(self, code: Exit, message: str) -> None:
        self.warn(f"neural-lyapunov: {message}")
        self.shortfall = max(self.shortfall, code, Exit.BAD_INPUT)

    def fail(self, code: Exit, message: str) -> Exit:
        status = code.name.lower().replace("_", " ")
        self.warn(f"neural-lyapunov: {status}: {message}")
        if self.as_json:
            self.report({"status": status, "reason": message}, "", {})
        return code

    @contextmanager
    def watching_interrupts(self) -> Iterator[None]:
        """Note each Ctrl-C. The library answers one with the best that it has, and does not say that it came."""

        def handle(*_: Any) -> None:
            self.interrupted = True
            if not self._ignoring:
                raise KeyboardInterrupt

        ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if ours := ours and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def ignore_interrupts(self) -> None:
        """From here on Ctrl-C is only noted: a result exists, and delivering it takes a second or two."""
        self._ignoring = True

"""The terminal: results on standard output, all else on standard error, and early endings."""

import contextlib
import datetime
import io
import json
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table

SECONDS_BETWEEN_LOG_LINES = 10


def say(message: str) -> None:
    _console(stderr=True).print(message, soft_wrap=True)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(title=title, title_justify="left", box=None, min_width=len(title))
    for index, column in enumerate(columns):
        table.add_column(column, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console(stderr=False).print(table)


@contextlib.contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields `report(done, note="")`: a bar on a terminal, an occasional line in a log.

    The time left is worked out from the first report on, so report only after compilation.
    """
    console = _console(stderr=True)
    columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn()
    status = TextColumn("{task.description}", markup=False)
    first: tuple[float, int] | None = None
    logged = -float("inf")
    has_bar = console.is_terminal and threading.current_thread() is threading.main_thread()
    with Progress(*columns, status, console=console, disable=not has_bar) as bar:
        task = bar.add_task("compiling", total=total)

        def report(done: int, note: str = "") -> None:
            nonlocal first, logged
            now = time.monotonic()
            first = first or (now, done)
            if done > first[1]:
                left = (now - first[0]) * (total - done) / (done - first[1])
                note = f"{datetime.timedelta(seconds=round(left))} left  {note}"
            bar.update(task, completed=done, description=note)
            if not has_bar and (now - logged > SECONDS_BETWEEN_LOG_LINES or done == total):
                logged = now
                say(f"{label}: {done:,}/{total:,}  {note}".rstrip())

        yield report


def tolerate_any_encoding() -> None:
    """A stream such as cp1252 has no α. It gets an escape, and not an exception."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
            stream.reconfigure(errors="backslashreplace")


def _console(stderr: bool) -> Console:
    tolerate_any_encoding()
    # Paths and keys are users' text, never markup.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


class Diverged(ArithmeticError):
    """A loss or a weight is no longer finite."""


class Stopped(Exception):
    """A signal ended the run, after it was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextlib.contextmanager
def deferred_signals(received: list[int]) -> Iterator[None]:
    """Collects Ctrl-C and SIGTERM in the list. A second Ctrl-C interrupts at once."""

    def collect(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Only the main thread may set handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, collect) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

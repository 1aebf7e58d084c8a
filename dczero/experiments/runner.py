"""Runs the cells that a folder lacks. Any number of processes may work in one folder at once."""

import abc
import bisect
import contextlib
import dataclasses
import hashlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Literal, NoReturn

from dczero.plurals import counted
from dczero.runs.folder import InUse, hold_lock
from dczero.runs.terminal import Diverged, Stopped, say
from envs.errors import InputError

Status = Literal["waiting", "started", "finished", "failed"]
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
POLL_SECONDS, WAITING_SECONDS = 0.1, 1.0
_FAILURES = InputError, Diverged, OSError


class Cell(abc.ABC):
    """A piece of an experiment that is run, and saved, on its own."""

    name: str
    expected_seconds: float = 0.0  # on one 2 GHz core; 0 if unknown
    in_process: bool = True  # False if `run` only starts a command, so that a thread can wait for it

    @property
    def needs(self) -> Sequence["Cell"]:
        """The cells that must have finished before it can start."""
        return ()

    @abc.abstractmethod
    def status(self) -> Status:
        """What the folder says. Writes nothing, and raises InputError if the cell cannot run there."""

    @abc.abstractmethod
    def run(self) -> None:
        """Finishes the cell. A signal interrupts it, unless it defers signals, saves and raises Stopped."""

    def stop(self) -> None:  # noqa: B027
        """In place of the signal, for a cell that is not `in_process`."""

    def describe(self) -> dict[str, Any]:
        """For `--json`."""
        return {"name": self.name}


@dataclasses.dataclass(eq=False)
class CellState:
    index: int
    cell: Cell
    status: Status = "waiting"
    error: Exception | None = None  # why it failed

    @property
    def pending(self) -> bool:
        return self.status in ("waiting", "started")

    def update(self) -> None:
        with self.catching_failure():
            self.status = self.cell.status()

    @contextlib.contextmanager
    def catching_failure(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            self.status, self.error = "failed", error


def survey(cells: Sequence[Cell], only: int | None = None) -> list[CellState]:
    """The state of every cell, or of the one that `--cell` names."""
    if only is not None and not 0 <= only < len(cells):
        raise InputError(f"--cell must be from 0 to {len(cells) - 1} for this grid, got {only}")
    states = [CellState(index, cell) for index, cell in enumerate(cells) if only in (None, index)]
    for state in states:
        state.update()
    return states


Choose = Callable[[Iterator[CellState], Sequence[CellState]], CellState | None]


def one_at_a_time(ready: Iterator[CellState], running: Sequence[CellState]) -> CellState | None:
    return None if running else next(ready, None)


def run_cells(
    states: Sequence[CellState], folder: Path, waits: bool = False, choose: Choose = one_at_a_time
) -> None:
    """Runs the pending cells, each after those that it needs, and keeps `states` current.

    `choose` picks the next of those that are ready, given those that are running. A cell that fails stops
    only those that need it. One that another process holds fails with `InUse`, unless this one `waits`.
    Raises Stopped after a signal.
    """
    for broken in (state for state in states if state.error):
        say(f"warning: cell {broken.index} cannot run: {broken.error}")
    left, pace, has_waited = [state for state in states if state.pending], _Pace(), False
    held: dict[int, Exception] = {}  # why other processes have some of those that are left
    running: dict[Future, CellState] = {}

    def settle(state: CellState) -> None:
        nonlocal has_waited
        if waits and isinstance(state.error, InUse):
            held[state.index], state.error, state.status = state.error, None, "started"
            bisect.insort(left, state, key=lambda state: state.index)
            return
        has_waited = False
        if state.error and not isinstance(state.error, InUse) and (left or running):
            say(f"warning: cell {state.index} failed: {state.error}")

    with _signals_stop() as signals, ThreadPoolExecutor(len(states) + 1) as pool, _stopping(states):
        while not signals:
            ready = (state for state in left if state.index not in held and _is_ready(state))
            if state := choose(ready, list(running.values())):
                to_go = f"{len(left):,} of {counted(len(states), 'cell')} to go{pace.time_left(left)}"
                left.remove(state)
                if state.cell.in_process:  # in this thread, which gets the signals
                    _attend(state, folder, to_go, pace)
                    settle(state)
                else:
                    running[pool.submit(_attend, state, folder, to_go, pace)] = state
            elif running:
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    future.result()
                    settle(running.pop(future))
            elif held:
                if not has_waited:
                    say(f"Waiting for another process: {held.popitem()[1]}")
                time.sleep(WAITING_SECONDS)
                held.clear()
                has_waited = True
            else:
                return


def _is_ready(state: CellState) -> bool:
    return all(cell.status() == "finished" for cell in state.cell.needs)


def _attend(state: CellState, folder: Path, to_go: str, pace: "_Pace") -> None:
    """Holds one cell and runs it, and notes how that went in `state`."""
    with state.catching_failure(), _hold(state, folder):
        # Another process may have finished it since the survey.
        state.update()
        if state.pending:
            say(f"{to_go}. Cell {state.index}: {state.cell.name}")
            _run(state, pace)


@contextlib.contextmanager
def _stopping(states: Sequence[CellState]) -> Iterator[None]:
    """Tells every cell, since a signal may come between starting one and noting that."""
    try:
        yield
    except BaseException:
        for state in states:
            state.cell.stop()
        raise


def raise_failure(states: Sequence[CellState]) -> None:
    """Raises the error of the first cell that failed, if one did, with the names of the others."""
    if not (failed := [state for state in states if state.error]):
        return
    first, *others = failed
    message = str(first.error) if first.cell.name in str(first.error) else f"{first.cell.name}: {first.error}"
    if others:
        message += f" (failed too: {', '.join(state.cell.name for state in others)})"
    raise (Diverged if isinstance(first.error, Diverged) else InputError)(message)


class _Pace:
    """This machine's speed against the cells' own estimates."""

    expected = spent = 0.0

    def time_left(self, states: Sequence[CellState]) -> str:
        seconds = sum(state.cell.expected_seconds for state in states)
        if not seconds:
            return ""
        seconds *= self.spent / self.expected if self.expected else 1
        span = f"{seconds / 3600:.1f} hours" if seconds > 7200 else f"{max(seconds / 60, 1):.0f} min"
        return f": about {span} " + ("at this machine's pace" if self.expected else "on one 2 GHz core")


def _run(state: CellState, pace: _Pace) -> None:
    fresh, started = state.status == "waiting", time.monotonic()
    try:
        state.cell.run()
    except (Stopped, KeyboardInterrupt):
        state.update()
        raise
    state.status = "finished"
    if fresh:
        pace.expected += state.cell.expected_seconds
        pace.spent += time.monotonic() - started


@contextlib.contextmanager
def _hold(state: CellState, folder: Path) -> Iterator[None]:
    # A cell's name may hold anything, a slash included.
    lock = folder / f".cell-{hashlib.sha256(ascii(state.cell.name).encode()).hexdigest()[:12]}.lock"
    with hold_lock(lock, state.cell.name):
        yield
    # Only now is it safe to delete: two processes could then hold the cell, but neither would run it.
    if state.status == "finished":
        with contextlib.suppress(OSError):
            lock.unlink()


@contextlib.contextmanager
def _signals_stop() -> Iterator[list[int]]:
    received: list[int] = []

    def interrupt(number: int, frame: Any) -> NoReturn:
        received.append(number)
        # Not Stopped, which a library's `except Exception` could swallow.
        raise KeyboardInterrupt

    # Only the main thread may set handlers.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield received
        if received:  # Python drops what is raised inside a callback of its garbage collector
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        number = (*received, signal.SIGINT)[0]
        raise Stopped("the finished cells are saved; run the same command to go on", number) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

"""Runs the cells that a folder lacks. Each has a lock, so any number of processes may share the folder."""

import abc
import contextlib
import dataclasses
import hashlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn

from dczero.core.wording import counted
from dczero.runs.config.train import TrainConfig
from dczero.runs.folder import InUse, hold_lock
from dczero.runs.terminal import Diverged, Stopped, say
from envs.errors import InputError

if TYPE_CHECKING:
    from dczero.runs.batch import Tested

Status = Literal["waiting", "started", "finished", "failed"]
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_POLL_SECONDS = 0.1  # a signal that reaches another thread does not wake the main one


class Training(NamedTuple):
    """The run that a cell begins with, and the episodes on which the cell then tests it."""

    folder: Path
    config: TrainConfig
    test_episodes: int = 0
    test_seed: int = 0


class Batched(NamedTuple):
    """What a batch has done for one of its cells, and that cell's share of the time."""

    tested: "Tested"
    seconds: float
    cpu_seconds: float


class Cell(abc.ABC):
    """A piece of an experiment that is run, and saved, on its own."""

    name: str
    batched: Batched | None = None  # set while `run` goes on from a batch

    @abc.abstractmethod
    def status(self) -> Status:
        """What the folder says. Writes nothing, and raises InputError if the cell cannot run there."""

    @abc.abstractmethod
    def run(self) -> None:
        """Finishes the cell. A signal interrupts it, unless it defers signals, saves and raises Stopped."""

    def is_ready(self) -> bool:
        """Whether the cells that it builds on have finished."""
        return True

    def training(self) -> Training | None:
        """What a batch may do for the cell before `run`."""
        return None

    def stop(self) -> None:  # noqa: B027
        """Takes the place of the signal, for a cell that runs in a thread."""

    def describe(self) -> dict[str, Any]:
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

    @property
    def is_ready(self) -> bool:
        return self.pending and self.cell.is_ready()

    def update(self) -> None:
        with self.catching_failure():
            self.status = self.cell.status()

    @contextlib.contextmanager
    def catching_failure(self) -> Iterator[None]:
        try:
            yield
        except (InputError, Diverged, OSError) as error:
            self.status = "failed"
            self.error = error

    def to_json(self) -> dict[str, Any]:
        reason = str(self.error) if self.error else None
        return {"index": self.index, **self.cell.describe(), "status": self.status, "reason": reason}


def survey(cells: Sequence[Cell], only: int | None = None) -> list[CellState]:
    """The state of every cell, or of the one that `--cell` names."""
    if only is not None and not 0 <= only < len(cells):
        raise InputError(f"--cell must be from 0 to {len(cells) - 1} for this grid, got {only}")
    states = [CellState(index, cell) for index, cell in enumerate(cells) if only in (None, index)]
    for state in states:
        state.update()
    return states


def run_cells(states: Sequence[CellState], folder: Path, threads: int = 0) -> None:
    """Runs the pending cells that are ready, in order, and keeps `states` current.

    Without `threads` they run in this one. A cell that fails stops no other, and one that another process
    holds fails with `InUse`. Raises Stopped after a signal.
    """
    with running(states) as stopping:

        def attend_if_ready(state: CellState) -> None:
            if state.is_ready and not stopping.is_set():
                attend(state, states, folder)

        if threads:
            _in_threads(attend_if_ready, states, threads, stopping)
        else:
            for state in states:
                attend_if_ready(state)


def raise_failure(states: Sequence[CellState]) -> None:
    """Raises the error of the first cell that failed, if one did, with the names of the others."""
    if not (failed := [state for state in states if state.error]):
        return
    first, *others = failed
    message = str(first.error) if first.cell.name in str(first.error) else f"{first.cell.name}: {first.error}"
    if others:
        message += f" (failed too: {', '.join(state.cell.name for state in others)})"
    raise (Diverged if isinstance(first.error, Diverged) else InputError)(message)


def lock_of(cell: Cell, folder: Path) -> Path:
    # A cell's name may hold anything, a slash included.
    return folder / f".cell-{hashlib.sha256(ascii(cell.name).encode()).hexdigest()[:12]}.lock"


def attend(state: CellState, states: Sequence[CellState], folder: Path) -> None:
    """Runs one cell of `states`, which then has finished or failed."""
    name = state.cell.name
    lock = lock_of(state.cell, folder)
    with state.catching_failure(), hold_lock(lock, name):
        state.update()  # another process may have finished it since the survey
        if state.pending:
            left = sum(other.pending for other in states)
            say(f"{left:,} of {counted(len(states), 'cell')} to go. Cell {state.index}: {name}")
            state.status = "started"
            state.cell.run()
            state.status = "finished"

    if state.status == "finished":
        # Only now is it safe to delete: two processes could then hold the cell, but neither would run it.
        with contextlib.suppress(OSError):
            lock.unlink()
    elif not isinstance(state.error, InUse) and any(other.pending for other in states):
        say(f"warning: cell {state.index} failed: {state.error}")


def _in_threads(
    attend: Callable[[CellState], None], states: Sequence[CellState], threads: int, stopping: threading.Event
) -> None:
    def attend_or_stop_all(state: CellState) -> None:
        try:
            attend(state)
        except BaseException:
            stopping.set()
            raise

    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(attend_or_stop_all, state) for state in states]:
                while not future.done():
                    wait([future], _POLL_SECONDS)
                future.result()
        except BaseException:
            stopping.set()
            for state in states:
                state.cell.stop()
            raise


@contextlib.contextmanager
def running(states: Sequence[CellState]) -> Iterator[threading.Event]:
    """Names the cells that cannot run, and turns a signal into Stopped. The event tells that one has come."""
    for state in states:
        if state.error:
            say(f"warning: cell {state.index} cannot run: {state.error}")
    stopping = threading.Event()
    received: list[int] = []

    def interrupt(number: int, frame: Any) -> NoReturn:
        received.append(number)
        stopping.set()
        # Not Stopped, which a library's `except Exception` could swallow.
        raise KeyboardInterrupt

    # Only the main thread may set handlers.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield stopping
        if received:  # Python drops what is raised inside a callback of its garbage collector
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        number = received[0] if received else signal.SIGINT
        raise Stopped("the finished cells are saved; run the same command to go on", number) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

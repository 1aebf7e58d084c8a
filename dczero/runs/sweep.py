"""Trains the cells of a grid one after another, each in a process of its own."""

import contextlib
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from dczero.config.grid import Cell
from dczero.config.loading import dump_config
from dczero.config.train import TrainConfig
from dczero.runs import run_folder
from dczero.runs.env_source import source_for_run
from dczero.runs.folder import claim_folder
from dczero.runs.stopping import deferred_signals
from dczero.runs.terminal import say
from envs.errors import InputError

KIND = "sweep"
TRAIN_COMMAND = (sys.executable, "-m", "dczero", "train")
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_POLL_SECONDS = 0.1


class CellState(NamedTuple):
    status: Literal["waiting", "started", "finished", "failed"]
    reason: str | None = None  # for a failure


def run_sweep(cells: Sequence[Cell], folder: Path) -> tuple[list[CellState], int | None]:
    """The state in which each cell was left, and the signal that stopped the sweep, if one did."""
    # The jobs of an array share the folder, so it is held only to mark it. Each run locks its own.
    with claim_folder(folder, KIND, wait=True):
        pass
    states = [cell_state(cell, folder) for cell in cells]
    for cell, state in zip(cells, states, strict=True):
        if state.status == "failed":
            say(f"warning: cell {cell.index} cannot run: {state.reason}")
    with deferred_signals() as signals:
        for place, cell in enumerate(cells):
            if signals:
                break
            if cell.config is None or states[place].status in ("finished", "failed"):
                continue
            say(f"Cell {cell.index} ({place + 1} of {len(cells)}): {cell.name}")
            status = _train(cell.config, folder / cell.name, signals)
            signals += [number for number in _STOP_SIGNALS if status in (-number, 128 + number)]
            states[place] = cell_state(cell, folder)
            if status and not signals:
                reason = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
                states[place] = CellState("failed", reason)
    return states, signals[0] if signals else None


def cell_state(cell: Cell, folder: Path) -> CellState:
    """What the cell's folder says. Writes nothing there."""
    if cell.config is None:
        return CellState("failed", cell.error)
    run = folder / cell.name
    try:
        run_folder.check_resumable(run, cell.config)
        if run_folder.is_finished(run, cell.config):
            # Refuses a run whose model file or ratings have changed since.
            source_for_run(run, cell.config.env)
            return CellState("finished")
    except (InputError, OSError) as error:
        return CellState("failed", str(error))
    return CellState("started" if (run / run_folder.CONFIG).is_file() else "waiting")


def _train(config: TrainConfig, run: Path, signals: list[int]) -> int:
    """The exit status of `dczero train`. Its output goes to standard error, with the progress."""
    with (
        _config_file(config) as path,
        subprocess.Popen([*TRAIN_COMMAND, str(path), f"--out={run}"], stdout=2) as process,
    ):
        try:
            while process.poll() is None and not signals:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        finally:
            # Never SIGINT: a terminal has sent the cell one already, and a second would cut its save short.
            process.terminate()
        return process.wait()


@contextlib.contextmanager
def _config_file(config: TrainConfig) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, run_folder.CONFIG)
        path.write_bytes(dump_config(config).encode())
        yield path

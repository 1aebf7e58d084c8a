"""Runs the cells that a study's folder lacks. Several processes can share one folder."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock

from dczero.config.loading import changed_keys, validate
from dczero.config.train import TrainConfig
from dczero.runs.request import Request
from dczero.runs.results import Measured, Results
from dczero.runs.stopping import Diverged
from dczero.runs.terminal import say
from dczero.studies.cells import Cell
from dczero.studies.duration import expected_seconds, in_words
from envs.errors import InputError

RUNS = "runs"
TABLES = "curves", "episodes"


def complete(request: Request, cells: Sequence[Cell]) -> Results | None:
    """The study's tables, or None if other processes are still at work on them."""
    with request.claim(wait=True):
        if request.reuse:
            _copy_cells(request.reuse, Results(request.folder), cells)
    expected = spent = 0.0
    diverged: list[str] = []
    while claimed := _claim(request.folder, [cell for cell in cells if cell.name not in diverged]):
        cell, lock = claimed
        with lock:
            missing, run = _missing(request.folder, cells), request.folder / RUNS / cell.name
            left = sum(map(expected_seconds, missing)) * (spent / expected if expected else 1)
            basis = "at this machine's pace" if expected else "on one 2 GHz core"
            say(f"\n{len(missing)} of {len(cells)} cells to go: {in_words(left)} {basis}. Next: {cell.name}")
            fresh, started = not run.exists(), time.monotonic()
            try:
                record, tables = _run(cell, run)
            except Diverged as error:
                say(f"warning: {cell.name}: {str(error).partition(';')[0]}")
                diverged.append(cell.name)
                continue
            seconds = time.monotonic() - started
            if fresh:
                expected, spent = expected + expected_seconds(cell), spent + seconds
            with request.claim(wait=True):
                Results(request.folder).add(cell.name, record | {"seconds": round(seconds)}, tables)
    if diverged:
        raise Diverged(f"training was not finite in {', '.join(diverged)}; the other cells are saved")
    if missing := _missing(request.folder, cells):
        say(f"Other processes have the last {len(missing)} cells. The last to finish draws the figures.")
        return None
    return Results(request.folder)


def _claim(folder: Path, cells: Sequence[Cell]) -> tuple[Cell, filelock.AcquireReturnProxy] | None:
    """The first missing cell that no other process holds, and its lock."""
    for cell in _missing(folder, cells):
        (folder / RUNS).mkdir(exist_ok=True)
        with contextlib.suppress(filelock.Timeout):
            lock = filelock.FileLock(folder / RUNS / f"{cell.name}.lock").acquire(blocking=False)
            # Its last holder may have finished it just now.
            if _missing(folder, [cell]):
                return cell, lock
            lock.lock.release()
    return None


def _missing(folder: Path, cells: Sequence[Cell]) -> list[Cell]:
    finished = Results(folder).finished
    for cell in cells:
        if cell.name in finished and (keys := _differences(finished[cell.name], cell)):
            raise InputError(
                f"{folder} holds {cell.name} with another {', '.join(keys)}; choose another --out"
            )
    return [cell for cell in cells if cell.name not in finished]


def _differences(record: dict[str, Any], cell: Cell) -> list[str]:
    """Goes through the config class, so that a key added since the cell ran counts as its default."""
    keys = list(changed_keys(validate(TrainConfig, record["settings"]), cell.config))
    return keys + ["number of test episodes"] * (record["test_episodes"] != cell.test_episodes)


def _copy_cells(folder: Path, results: Results, cells: Sequence[Cell]) -> None:
    """A seed's result does not depend on the seeds beside it, so a cell with more of them will do."""
    other = Results(folder)
    if not other.finished:
        raise InputError(f"--reuse: {folder} holds no finished cell of `dczero reproduce`")
    for cell in _missing(results.folder, cells):
        record, seeds = other.finished.get(cell.name), list(cell.config.seeds)
        if not (record and _differences(record, cell) in ([], ["seeds"])):
            continue
        if set(seeds) <= set(record["settings"]["seeds"]):
            tables = {name: other.rows(name, cell.name) for name in TABLES}
            kept = {name: rows[rows.seed.isna() | rows.seed.isin(seeds)] for name, rows in tables.items()}
            results.add(cell.name, record | {"settings": record["settings"] | {"seeds": seeds}}, kept)
            say(f"Took {cell.name} from {folder}.")


def _run(cell: Cell, run: Path) -> Measured:
    # Redrawing needs no JAX.
    from dczero.studies.measurement import measure

    return measure(cell, run)

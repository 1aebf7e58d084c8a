"""Runs a sweep's cells at the same time, as far as the cores and the memory allow.

Cells are alike if they differ only in real numbers, so they need the same programs and the same memory. The
first of its kind starts alone. Once it has trained, its programs are in the cache and its memory is known.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import cast

import psutil

from dczero.experiments.runner import CellState, attend, run_cells, warn_of_failures
from dczero.experiments.sweep import POLL_SECONDS, SweepCell
from dczero.plurals import counted
from dczero.runs.stopping import Stopped, deferred_signals
from dczero.runs.terminal import say
from envs.memory_limits import total_memory

MEMORY_MARGIN = 1.5


def run_side_by_side(states: Sequence[CellState], folder: Path, jobs: int | None) -> None:
    """As `run_cells`, with at most `jobs` at once. The default is one for each core."""
    jobs, waiting = jobs or _cores(), [state for state in states if state.pending]
    if jobs == 1 or len({_cell(state).kind for state in waiting}) == len(waiting):
        return run_cells(states, folder)
    warn_of_failures(states)
    needs: dict[str, int] = {}  # bytes, by kind
    running: dict[Future, CellState] = {}
    stop = threading.Event()
    with deferred_signals() as signals, ThreadPoolExecutor(jobs) as pool:
        try:
            while (waiting or running) and not signals:
                for future, state in list(running.items()):
                    cell, done = _cell(state), future.done()
                    if cell.shows_its_needs():
                        needs[cell.kind] = max(needs.get(cell.kind, 0), cell.peak_bytes)
                    if done:
                        del running[future]
                        future.result()
                others = [_cell(state) for state in running.values()]
                fitting = (state for state in waiting if not others or _fits(_cell(state), others, needs))
                if len(others) < jobs and (chosen := next(fitting, None)):
                    to_go = f"{len(waiting):,} of {counted(len(states), 'cell')} to start"
                    waiting.remove(chosen)
                    _cell(chosen).run_beside(f"[{chosen.index}] ", stop)
                    running[pool.submit(_attend, chosen, folder, to_go)] = chosen
                else:
                    time.sleep(POLL_SECONDS)
        finally:
            stop.set()
    if signals:
        raise Stopped("run the same command to go on", signals[0])


def _attend(state: CellState, folder: Path, to_go: str) -> None:
    attend(state, folder, to_go)
    if state.error:
        say(f"warning: cell {state.index} failed: {state.error}")


def _fits(cell: SweepCell, others: Sequence[SweepCell], needs: dict[str, int]) -> bool:
    if any(each.kind not in needs for each in (cell, *others)):
        return False
    held = sum(each.bytes_now for each in others)
    room = min(psutil.virtual_memory().available + held, total_memory())
    return MEMORY_MARGIN * sum(needs[each.kind] for each in (cell, *others)) <= room


def _cell(state: CellState) -> SweepCell:
    return cast(SweepCell, state.cell)


def _cores() -> int:
    """Those that this process may use, which a scheduler limits."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1

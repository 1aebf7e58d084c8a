"""Which of a sweep's cells may run at the same time, by the cores and the memory that there are.

Cells are alike if they differ only in real numbers, so they need the same programs and the same memory. The
first of its kind starts alone. Once it has trained, its programs are in the cache and its memory is known.
"""

from collections.abc import Iterator, Sequence
from typing import cast

import psutil

from dczero.experiments.runner import CellState, Choose, one_at_a_time
from dczero.experiments.sweep import SweepCell
from envs.memory_limits import total_memory, usable_cores

MEMORY_MARGIN = 1.5


def as_room_allows(states: Sequence[CellState], jobs: int | None) -> Choose:
    """At most `jobs` at once. The default is one for each core."""
    most, waiting = jobs or usable_cores(), [state for state in states if state.pending]
    if most == 1 or len({_cell(state).kind for state in waiting}) == len(waiting):
        return one_at_a_time
    for state in waiting:
        _cell(state).prefix = f"[{state.index}] "
    needs: dict[str, int] = {}  # bytes, by kind

    def choose(ready: Iterator[CellState], running: Sequence[CellState]) -> CellState | None:
        others = [_cell(state) for state in running]
        for cell in filter(SweepCell.shows_its_needs, others):
            needs[cell.kind] = max(needs.get(cell.kind, 0), cell.peak_bytes)
        fitting = (state for state in ready if not others or _fits(_cell(state), others, needs))
        return next(fitting, None) if len(others) < most else None

    return choose


def _fits(cell: SweepCell, others: Sequence[SweepCell], needs: dict[str, int]) -> bool:
    if any(each.kind not in needs for each in (cell, *others)):
        return False
    held = sum(each.bytes_now for each in others)
    room = min(psutil.virtual_memory().available + held, total_memory())
    return MEMORY_MARGIN * sum(needs[each.kind] for each in (cell, *others)) <= room


def _cell(state: CellState) -> SweepCell:
    return cast(SweepCell, state.cell)

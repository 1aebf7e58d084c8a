"""Trains the cells that differ only in numbers as one batch, before each is finished on its own.

A batch only saves time. Whatever it cannot do, such as a run that diverges, the cell's own `run` takes up
from the last checkpoint, and reports in the usual way.
"""

import contextlib
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dczero.core.wording import counted
from dczero.experiments.runner import Batched, CellState, Training, attend, lock_of, run_cells, running
from dczero.runs.folder import InUse, hold_lock
from dczero.runs.launch import Launch
from dczero.runs.terminal import Stopped, say
from envs import machine

if TYPE_CHECKING:
    from dczero.runs.batch import Batch
    from dczero.runs.training_run import TrainingRun

MOST_CELLS = 128  # that are open at once. Each holds three files, and a process may have only 1,024


class _Member(NamedTuple):
    state: CellState
    training: Training
    run: "TrainingRun"


Group = Sequence[_Member]


def run_together(states: Sequence[CellState], folder: Path, most: int | None) -> None:
    """`run_cells`, with up to `most` cells in a batch.

    Unset: as many as fit on an accelerator. A CPU gains little, since its seeds take turns anyway.
    """
    if not any(state.pending for state in states):
        run_cells(states, folder)
        return

    from dczero.core.programs import sharing_programs

    most = most or (MOST_CELLS if machine.has_accelerator() else 1)
    with sharing_programs():
        if most == 1:
            run_cells(states, folder)
        else:
            _run_in_batches(states, folder, most)


def _run_in_batches(states: Sequence[CellState], folder: Path, most: int) -> None:
    references: dict[Hashable, Any] = {}
    with running(states) as stopping:
        while (ready := [state for state in states if state.is_ready][:MOST_CELLS]) and not stopping.is_set():
            for group, batch in _compiled(_groups(ready, most)):
                if stopping.is_set():
                    return
                with _or_alone(group):
                    _train(group, batch, folder, references)
                for member in group:
                    attend(member.state, states, folder)
                    member.state.cell.batched = None
            for state in ready:
                if state.pending and not stopping.is_set():
                    attend(state, states, folder)


def _groups(states: Sequence[CellState], most: int) -> list[Group]:
    from dczero.runs.batch import likeness
    from dczero.runs.training_run import TrainingRun
    from envs.host_env import HostEnv

    alike: dict[Hashable, list[_Member]] = {}
    for state in states:
        with contextlib.suppress(Exception):  # the cell's own `run` meets it again
            if not (training := state.cell.training()):
                continue
            launch = Launch.checked(training.folder, training.config)
            if not launch.finished_results() and not isinstance((run := TrainingRun(launch)).env, HostEnv):
                key = likeness(run), training.test_episodes, training.test_seed
                alike.setdefault(key, []).append(_Member(state, training, run))
    return [part for group in alike.values() for part in _split(group, math.ceil(len(group) / most))]


def _split(group: Group, parts: int) -> list[Group]:
    """Into equal ones as far as may be, since those share their programs."""
    size = math.ceil(len(group) / parts)
    return [group[first : first + size] for first in range(0, len(group), size)]


def _compiled(groups: list[Group]) -> Iterator[tuple[Group, "Batch"]]:
    """As many compile side by side as there are cores. One that does not fit in memory is split."""
    from dczero.runs.batch import Batch

    while groups:
        compiling = []
        for group in groups[: machine.usable_cores()]:
            say(f"Compiling a batch of {_named(group)}.")
            with _or_alone(group):
                compiling.append((group, Batch([member.run for member in group])))
        groups = groups[machine.usable_cores() :]
        fitting = []
        for group, batch in compiling:
            with _or_alone(group):
                if (parts := batch.parts_needed()) == 1:
                    fitting.append((group, batch))
                elif len(group) > 1:
                    groups = _split(group, parts) + groups
        yield from fitting


def _train(group: Group, batch: "Batch", folder: Path, references: dict[Hashable, Any]) -> None:
    from dczero.runs.batch import Batch

    with contextlib.ExitStack() as locks:
        held = []
        for member in group:
            with contextlib.suppress(InUse):
                locks.enter_context(hold_lock(lock_of(member.state.cell, folder), member.state.cell.name))
                member.state.update()  # another process may have finished it since the survey
                if member.state.pending:
                    member.state.status = "started"
                    held.append(member)
        if not held:
            return
        if len(held) < len(group):
            batch = Batch([member.run for member in held])
        say(f"Training a batch of {_named(held)}, with {counted(len(batch.trainer.seeds), 'seed')}.")
        started = time.monotonic()
        cpu_started = time.process_time()
        tested = batch.train(held[0].training.test_episodes, held[0].training.test_seed, references)
        seconds = time.monotonic() - started
        cpu_seconds = time.process_time() - cpu_started
    for member in held:
        if member.run in tested:
            share = len(member.run.trainer.seeds) / len(batch.trainer.seeds)
            member.state.cell.batched = Batched(tested[member.run], share * seconds, share * cpu_seconds)


@contextlib.contextmanager
def _or_alone(group: Group) -> Iterator[None]:
    try:
        yield
    except Stopped:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:300] or type(error).__name__
        say(f"warning: the batch of {_named(group)} failed, so each goes on alone: {cause}")


def _named(group: Group) -> str:
    return f"{counted(len(group), 'cell')} ({', '.join(str(member.state.index) for member in group)})"

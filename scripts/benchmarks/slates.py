"""The memory for slates of 10 from 1,000 items, and the time with ten times the items or the positions."""

import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from dczero.core.trainer import Trainer

from .rows import Row, row, run_command
from .trainers import new_trainer

TASK = f"env.factory={Path(__file__).with_name('catalogue.py')}:make"
TENFOLD = {"items": "env.actions=10000", "positions": "env.options.slate_size=100"}
MOST_GIGABYTES = 2
MOST_GROWTH = 12  # of the time, for ten times the work
REPEATS = 3


def large_slates() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        usage = run_command(["train", "default", TASK, "steps=4800", "--out", f"{folder}/run"], Path(folder))
    yield row("slates of 10 from 1,000: peak memory", usage.peak_bytes / 1e9, "GB", MOST_GIGABYTES)

    base = new_trainer("default", TASK, "env.horizon=30")
    for what, override in TENFOLD.items():
        small, large = _seconds_an_iteration([base, new_trainer("default", TASK, "env.horizon=30", override)])
        note = f"{large:.3g} s against {small:.3g} s"
        yield row(f"10 × {what}, slates", large / small, "times", MOST_GROWTH, note=note)


def _seconds_an_iteration(trainers: Sequence[Trainer]) -> list[float]:
    """The median of each, after one that compiles. They take turns, so that noise falls on all alike."""
    states = [trainer.iterate(trainer.init(), 0)[0] for trainer in trainers]
    seconds: list[list[float]] = [[] for _ in trainers]
    for _ in range(REPEATS):
        for place, trainer in enumerate(trainers):
            started = time.perf_counter()
            states[place], _ = trainer.iterate(states[place], 0)
            seconds[place].append(time.perf_counter() - started)
    return [statistics.median(own) for own in seconds]

"""The rows of `metrics.csv`, and the TensorBoard log that mirrors them."""

import csv
import io
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dczero.runs import run_folder
from dczero.runs.stored_files import store

# tensorboardX sets this variable as it loads, and the environment is the user's.
_was_set = "CRC32C_SW_MODE" in os.environ
from tensorboardX.event_file_writer import EventsWriter  # noqa: E402
from tensorboardX.proto.event_pb2 import Event  # noqa: E402
from tensorboardX.summary import scalar  # noqa: E402

if not _was_set:
    os.environ.pop("CRC32C_SW_MODE", None)

Row = dict[str, float]
WALL_TIME = "wall_time"  # for TensorBoard
# A seed's share of the playing and learning so far. The prefix keeps it apart from an agent's metrics.
CPU_SECONDS = "dczero/cpu_seconds"
# Only checkpoints hold these, so that the CSV of a resumed run equals that of one left alone.
CLOCKS = WALL_TIME, CPU_SECONDS
EPISODES = "train_episodes"  # a column only where they may end early


class Tally(NamedTuple):
    """How far one seed has got."""

    iterations: int
    steps: int
    latest: Row  # the measures of its last iteration


def with_evaluation(
    rows: list[Row], seeds: Sequence[int], tallies: Sequence[Tally], evaluation: dict[str, np.ndarray]
) -> list[Row]:
    """Adds a row for each seed that has moved on, from an evaluation's sums, [seeds, episodes]."""
    sums = dict(evaluation)
    returns, lengths = sums.pop("return"), sums.pop("length")
    columns = {"eval_return": returns.mean(1), "eval_length": lengths.mean(1)}
    columns |= {name: values.sum(1) / lengths.sum(1) for name, values in sums.items()}
    held, added = set(map(place_of, rows)), []
    for index, (seed, tally) in enumerate(zip(seeds, tallies, strict=True)):
        if (seed, tally.steps) not in held:
            measured = {name: values[index] for name, values in columns.items()} | tally.latest
            added.append(
                {"seed": seed, "step": tally.steps, WALL_TIME: time.time(), CPU_SECONDS: 0.0}
                | {
                    name: value if name == EPISODES else float(f"{value:.8g}")
                    for name, value in measured.items()
                }
            )
    return in_order(rows + added, seeds)


def in_order(rows: list[Row], seeds: Sequence[int]) -> list[Row]:
    return sorted(rows, key=lambda row: (row["step"], seeds.index(int(row["seed"]))))


def place_of(row: Row) -> tuple[int, int]:
    return int(row["seed"]), int(row["step"])


class MetricsLog:
    """Both logs are rebuilt from the checkpoint's rows, so a resumed run doubles and loses none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        events = folder / run_folder.TENSORBOARD
        events.mkdir(exist_ok=True)
        for old in events.glob("events.out.tfevents.*"):
            old.unlink()
        self._events = EventsWriter(str(events / "events"))
        self._logged: set[tuple[int, int]] = set()

    def write(self, rows: list[Row]) -> None:
        text = io.StringIO()
        names = list({name: None for row in rows for name in row if name not in CLOCKS})
        table = csv.DictWriter(text, names, extrasaction="ignore", lineterminator="\n")
        table.writeheader()
        table.writerows(rows)
        store(self._folder, run_folder.METRICS, text.getvalue())
        for row in [row for row in rows if place_of(row) not in self._logged]:
            for name in row.keys() - {"seed", "step", *CLOCKS}:
                summary = scalar(f"{name}/seed_{row['seed']}", row[name])
                self._events.write_event(
                    Event(wall_time=row[WALL_TIME], step=int(row["step"]), summary=summary)
                )
        self._events.flush()
        self._logged = set(map(place_of, rows))

    def close(self) -> None:
        self._events.close()

"""The rows of `metrics.csv`, and where else they go: TensorBoard, Weights & Biases and callbacks."""

import contextlib
import csv
import importlib.util
import io
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dczero.runs import run_folder
from dczero.runs.config.train import TrainConfig
from dczero.runs.folder import store, write_whole
from dczero.runs.terminal import say
from envs.errors import InputError

# tensorboardX sets this variable as it loads, and the environment is the user's.
_was_set = "CRC32C_SW_MODE" in os.environ
from tensorboardX.event_file_writer import EventsWriter  # noqa: E402
from tensorboardX.proto.event_pb2 import Event  # noqa: E402
from tensorboardX.summary import scalar  # noqa: E402

if not _was_set:
    os.environ.pop("CRC32C_SW_MODE", None)

Callback = Callable[[dict[str, Any]], object]
Row = dict[str, float]
WALL_TIME = "wall_time"  # for TensorBoard
# A seed's share of the playing and learning so far. The prefix keeps it apart from an agent's metrics.
CPU_SECONDS = "dczero/cpu_seconds"
# Only checkpoints hold these, so that the CSV of a resumed run equals that of one left alone.
CLOCKS = WALL_TIME, CPU_SECONDS
EPISODES = "train_episodes"  # a column only where they may end early
_WANDB_ID = "wandb_id.txt"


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
    returns = sums.pop("return")
    lengths = sums.pop("length")
    columns = {"eval_return": returns.mean(1), "eval_length": lengths.mean(1)}
    columns |= {name: values.sum(1) / lengths.sum(1) for name, values in sums.items()}
    held = set(map(place_of, rows))
    added = []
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


class WandbLog:
    """One W&B run for each run folder, with a curve for each metric and seed, as TensorBoard has.

    `options` reach `wandb.init`.
    """

    def __init__(self, project: str = "dczero", **options: Any) -> None:
        if importlib.util.find_spec("wandb") is None:
            raise InputError("wandb is not installed; add the extra, as in pip install -e '.[wandb]'")
        self._options = {"project": project} | options
        self._run: Any = None

    def open(self, folder: Path, config: TrainConfig) -> None:
        import wandb

        # Kept in the folder, so that a run which resumes goes on in the same curves.
        if not (path := folder / _WANDB_ID).is_file():
            write_whole(path, uuid.uuid4().hex + "\n")
        options: dict[str, Any] = {"id": path.read_text().strip(), "resume": "allow", "reinit": "create_new"}
        options.update({"name": folder.resolve().name, "dir": str(folder)}, **self._options)
        self._run = wandb.init(**options)
        # `steps` and `seeds` may have grown.
        self._run.config.update(config.model_dump(mode="json"), allow_val_change=True)
        # W&B's own step cannot go back, as it must for a seed that is added later.
        self._run.define_metric("*", step_metric="step")

    def __call__(self, row: dict[str, Any]) -> None:
        names = row.keys() - {"seed", "step"}
        self._run.log({"step": row["step"]} | {f"{name}/seed_{row['seed']}": row[name] for name in names})

    def close(self) -> None:
        run = self._run
        self._run = None
        if run is not None:
            run.finish()


def checked_callbacks(callbacks: Callback | Iterable[Callback]) -> tuple[Callback, ...]:
    listed = tuple(callbacks) if isinstance(callbacks, Iterable) else (callbacks,)
    for each in listed:
        if not callable(each):
            raise InputError(f"a callback must be a function of a row, got {type(each).__name__}")
    return listed


@contextlib.contextmanager
def calling_back(
    callbacks: Sequence[Callback], folder: Path, config: TrainConfig
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields the function that calls them all. None of them can fail the run."""
    warned: set[int] = set()

    def attempt(callback: Callback, function: Callable[..., object], *arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception as error:
            if id(callback) not in warned:
                warned.add(id(callback))
                name = getattr(callback, "__name__", type(callback).__name__)
                cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
                say(f"warning: the callback {name} failed ({cause}); the run goes on, and warns only once")

    def call_all(row: dict[str, Any]) -> None:
        for callback in callbacks:
            attempt(callback, callback, dict(row))

    with contextlib.ExitStack() as stack:
        for log in callbacks:
            if isinstance(log, WandbLog):
                stack.callback(attempt, log, log.close)
                attempt(log, log.open, folder, config)
        yield call_all

"""Checks a device: that runs resume and learn on it, and the speed and memory of the large presets."""

import json
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from dczero.core.rollout import Stream
from dczero.core.trainer import Trainer
from dczero.core.wording import counted
from dczero.experiments.studies.paper_plans import SIZES, figure2

from .rows import Row, row, run_command
from .trainers import new_trainer, seconds_of

MOST_GIGABYTES = 16
FIGURE_2_MINUTES = 30
MANY_SEEDS = 64
TIMES_A_CPU = 50
_RECORDED = Path(__file__).parents[2] / "docs" / "results" / "benchmark.csv"


class Times(NamedTuple):
    iterating: float
    playing: float  # a batch of evaluation episodes


def check_device() -> Iterator[Row]:
    """The commands come first, while this process does not hold the device."""
    yield _resumes()
    yield _learns()
    on_cpu = jax.default_backend() == "cpu"
    recorded = pd.read_csv(_RECORDED).query("measurement == 'accelerator' and devices == 'CPU'")
    of_cpu = {} if on_cpu else dict(zip(recorded.name, recorded.value, strict=True))
    for each in _speeds(on_cpu):
        if (usual := of_cpu.get(each["name"])) is not None:
            each["note"] += f"; two CPU cores had {usual:,.4g}"
        yield each
        if usual and each["name"] == "accelerator: speed":
            yield row("accelerator, over two CPU cores", each["value"] / usual, "times", TIMES_A_CPU)


def _speeds(on_cpu: bool) -> Iterator[Row]:
    """A CPU runs one seed of each preset, and an eighth of `accelerator`'s lanes."""
    fewer = ["seeds=1"] * on_cpu
    seeds = 4 if on_cpu else MANY_SEEDS
    narrower = ["actor.episodes=32", "forecast.lanes=4", "forecast.replay_megabytes=16"] * on_cpu
    plans = figure2(SIZES["full"])
    # One agent's cells differ only in numbers.
    agents = {plan.contender: plan for plan in reversed(plans)}
    presets = [("accelerator", *fewer, *narrower), ("default",), ("default", f"seeds={seeds}")]
    trainers = [
        new_trainer(*words)
        for words in (*presets, *(plan.with_overrides(*fewer).arguments for plan in agents.values()))
    ]
    # An accelerator's compiler is slow, and its host has many cores.
    for trainer in () if on_cpu else trainers:
        trainer.start_compiling(from_scratch=True)

    yield from _rows("accelerator", trainers[0], _time(trainers[0]))
    one, many = (_time(trainer).iterating for trainer in trainers[1:3])
    note = f"{seeds} seeds take {many:.3g} s, and one {one:.3g} s"
    yield row(
        "an iteration of default: many seeds over one", many / one, "times", None if on_cpu else 2, note=note
    )

    seconds = {}
    for (name, plan), trainer in zip(agents.items(), trainers[3:], strict=True):
        times = _time(trainer)
        config = plan.config
        yield from _rows(f"full, {plan.label}", trainer, times)
        episodes = (
            config.steps // config.evaluation.every + 1
        ) * config.evaluation.episodes + plan.test_episodes
        training = config.steps / trainer.steps_per_iteration * times.iterating
        seconds[name] = (training + episodes / trainer.episodes * times.playing) / len(trainer.seeds)
    minutes = sum(seconds[plan.contender] * len(plan.config.seeds) for plan in plans) / 60
    note = f"{len(plans)} cells one after another, estimated from one iteration; compiling apart"
    yield row("Figure 2 at --size full", minutes, "min", FIGURE_2_MINUTES, note=note)


def _resumes() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        for name, steps in ("whole", 1280), ("halves", 640), ("halves", 1280):
            run_command(["train", "debug", f"steps={steps}", "--out", f"{folder}/{name}"], Path(folder))
        whole, halves = (
            pd.read_csv(f"{folder}/{name}/metrics.csv").eval_return for name in ("whole", "halves")
        )
    difference = float(np.abs(halves / whole - 1).max())
    assert difference == 0, f"a resumed run differs from a whole one by {difference:.2g} of its return"
    return row("a resumed run's returns differ from a whole one's by", 100 * difference, "%", None)


def _learns() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        usage = run_command(
            ["train", "default", "steps=2400", "--json", "--out", f"{folder}/run"], Path(folder)
        )
    returns = json.loads(usage.output)["returns"]
    score = 100 * (returns["agent"] - returns["myopic"]) / (returns["best_constant"] - returns["myopic"])
    assert score >= 88, f"default closed only {score:.0f}% of Attraction's gap"
    return row(
        "default's score on Attraction after 2,400 steps", score, "%", 88, note=f"{usage.seconds:.0f} s"
    )


def _time(trainer: Trainer) -> Times:
    """Of the second iteration, since the first has more updates than the rest."""
    trainer.finish_compiling()
    learnt = trainer.iterate(trainer.init(), 0)[0]
    playing = seconds_of(lambda: trainer.evaluate(learnt.weights, trainer.episodes, Stream.TESTING))
    started = time.perf_counter()
    losses = trainer.iterate(learnt, 1)[1]
    assert all(map(math.isfinite, np.concatenate(list(losses.values())))), "a loss is not finite"
    return Times(time.perf_counter() - started, playing)


def _rows(name: str, trainer: Trainer, times: Times) -> Iterator[Row]:
    note = f"{counted(len(trainer.seeds), 'seed')} with {trainer.episodes} episodes each"
    yield row(
        f"{name}: speed",
        len(trainer.seeds) * trainer.steps_per_iteration / times.iterating,
        "steps/s",
        None,
        note=note,
    )
    yield row(
        f"{name}: memory on a device",
        trainer.memory_needed() / 1e9,
        "GB",
        MOST_GIGABYTES,
        note=f"{note}, by the compiler's analysis",
    )

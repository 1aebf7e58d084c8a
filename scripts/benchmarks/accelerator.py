"""Checks a device: that runs resume and learn on it, and the speed and memory of the large presets."""

import json
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from dczero.experiments.training import figure2
from dczero.experiments.training.plans import SIZES
from dczero.keys import Stream
from dczero.trainer import Trainer

from .rows import Row, row, run_command
from .trainers import new_trainer, seconds_of

MOST_GIGABYTES, FIGURE_2_MINUTES = 16, 30
_ROUNDING = 0.02  # a GPU may sum in another order each time


def check_device() -> list[Row]:
    """The commands come first, while this process does not hold the device."""
    rows = [_resumes(), _learns()]
    rows += _preset("accelerator", new_trainer("accelerator"))[0]
    plans, seconds = figure2.plan(SIZES["full"]), {}
    for plan in plans:
        # One agent's cells differ only in numbers and in f.
        if plan.contender not in seconds:
            trainer, config = new_trainer(*plan.arguments), plan.config
            more, iterating, playing = _preset(f"full, {plan.label}", trainer)
            episodes = (config.steps // config.evaluation.every + 1) * config.evaluation.episodes
            batches = (episodes + plan.test_episodes) / trainer.episodes
            seconds[plan.contender] = (
                config.steps / trainer.steps_per_iteration * iterating + batches * playing
            )
            rows += more
    minutes = sum(seconds[plan.contender] for plan in plans) / 60
    note = f"{len(plans)} cells of {SIZES['full'].seeds} seeds, estimated from one iteration; compiling apart"
    return [*rows, row("Figure 2 at --size full", minutes, "min", FIGURE_2_MINUTES, note=note)]


def _resumes() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        for name, steps in ("whole", 1280), ("halves", 640), ("halves", 1280):
            run_command(["train", "debug", f"steps={steps}", "--out", f"{folder}/{name}"], Path(folder))
        whole, halves = (
            pd.read_csv(f"{folder}/{name}/metrics.csv").eval_return for name in ("whole", "halves")
        )
    difference = float(np.abs(halves / whole - 1).max())
    assert difference <= _ROUNDING, f"a resumed run differs from a whole one by {difference:.1%}"
    return row("a resumed run's returns differ from a whole one's by", 100 * difference, "%", 100 * _ROUNDING)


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


def _preset(name: str, trainer: Trainer) -> tuple[list[Row], float, float]:
    """Also the seconds of an iteration, and of a batch of evaluation episodes."""
    # As an accelerator runs them, so that a CPU's figures for memory stand for its.
    trainer.seeds_take_turns = False
    started = time.perf_counter()
    play, learn = (
        program.start(*shapes).result().memory_analysis() for program, shapes in trainer.programs()
    )
    compile_s, learnt = time.perf_counter() - started, trainer.init()
    # The learner's arguments stay in memory while the agent plays.
    working = (
        each.temp_size_in_bytes + each.output_size_in_bytes - each.alias_size_in_bytes
        for each in (play, learn)
    )
    gigabytes = (learn.argument_size_in_bytes + max(working)) / 1e9

    playing = seconds_of(lambda: trainer.evaluate(learnt.weights, trainer.episodes, Stream.TESTING))
    started = time.perf_counter()
    _, losses = trainer.iterate(learnt, 0)
    seconds = time.perf_counter() - started
    assert all(map(math.isfinite, np.concatenate(list(losses.values())))), f"{name}: a loss is not finite"
    rate, note = (
        len(trainer.seeds) * trainer.steps_per_iteration / seconds,
        f"{len(trainer.seeds)} seeds together",
    )
    rows = [
        row(f"{name}: speed", rate, "steps/s", None, compile_s, note),
        row(
            f"{name}: memory on a device", gigabytes, "GB", MOST_GIGABYTES, note="by the compiler's analysis"
        ),
    ]
    return rows, seconds, playing

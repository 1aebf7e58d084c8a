"""The time from a cold start to a score on two outside tasks, for `default` and for other libraries.

A run that is not timed finds the steps that a seed needs. The timed command trains for just those, so no
contender pays for the frequent evaluations. Each figure is the median of three seeds.
"""

import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dczero.core.rollout import Stream
from dczero.runs.comparison import reference_returns
from envs.outside.satisfaction import long_term_satisfaction

from .rows import Row, row, run_python

SEEDS = 0, 1, 2
EPISODES = 64
STRIDE = 960  # the steps between the evaluations that look for the score
MOST_STEPS = 96_000
PEERS = "memorax", "sb3"
PATIENCE = 2  # a peer gets this many times our time
SATISFACTION_LEAD = 100  # over `random`: 60% of the way to the best fixed rule
# Our PPO's. Nobody is tuned, but the peers are told the size of the rewards.
PEER_SETTINGS = {
    "width": 32,
    "episodes": 16,
    "minibatches": 4,
    "epochs": 3,
    "discount": 0.99,
    "gae_lambda": 0.95,
    "entropy_weight": 0.01,
    "learning_rate": 0.003,
}


class Task(NamedTuple):
    name: str
    overrides: tuple[str, ...]  # of `default`
    goal: float
    reward_scale: float  # for the peers


class Times(NamedTuple):
    """Infinite if the score was not reached."""

    cold: float
    warm: float
    steps: float


def race_outside() -> Iterator[Row]:
    random = reference_returns(long_term_satisfaction(), EPISODES, Stream.MONITORING)["random"]
    goal = float(random.mean()) + SATISFACTION_LEAD
    chain = "env.factory=gymnax:MemoryChain-bsuite", "env.options.memory_length=5"
    tasks = [
        Task("satisfaction", ("env.factory=outside:long_term_satisfaction",), goal, reward_scale=0.01),
        Task("memory_chain", chain, goal=0.9, reward_scale=1),
    ]
    for task in tasks:
        seeds = [_seed_times(task, seed) for seed in SEEDS]
        ours = Times(*map(statistics.median, zip(*seeds, strict=True)))
        steps = f"{ours.steps:,.0f} steps" if math.isfinite(ours.steps) else ""
        yield _row(f"{task.name}: default, cold", ours.cold, "s", None, steps)
        yield _row(f"{task.name}: default, warm", ours.warm, "s", None)
        for peer in PEERS:
            yield _peer_row(peer, task, ours.cold)


def _seed_times(task: Task, seed: int) -> Times:
    train = ["-m", "dczero", "train", "default", *task.overrides, f"seeds=[{seed}]", "--json"]
    with tempfile.TemporaryDirectory() as folder:
        if (steps := _steps_needed(train, task.goal, Path(folder, "scout"))) is None:
            return Times(math.inf, math.inf, math.inf)
        seconds = {}
        for name in "cold", "warm":
            command = [*train, f"steps={steps}", "--out", f"{folder}/{name}"]
            usage = run_python(command, {"DCZERO_CACHE": f"{folder}/cache"})
            assert json.loads(usage.output)["returns"]["agent"] >= task.goal, "the timed run fell short"
            seconds[name] = usage.seconds
    return Times(seconds["cold"], seconds["warm"], steps)


def _steps_needed(train: list[str], goal: float, out: Path) -> int | None:
    """Stops the run at the first evaluation that reaches the goal."""
    search = [f"steps={MOST_STEPS}", f"evaluation.every={STRIDE}", "--out", str(out)]
    metrics = out / "metrics.csv"
    with subprocess.Popen([sys.executable, *train, *search], stdout=subprocess.DEVNULL) as run:
        try:
            while True:
                status = run.poll()
                rows = csv.DictReader(metrics.read_text().splitlines() if metrics.exists() else [])
                if reached := [int(each["step"]) for each in rows if float(each["eval_return"]) >= goal]:
                    return reached[0]
                if status:
                    raise subprocess.CalledProcessError(status, run.args)
                if status == 0:
                    return None
                time.sleep(0.2)
        finally:
            run.kill()


def _peer_row(peer: str, task: Task, our_seconds: float) -> Row:
    name = f"{task.name}: {peer} over default, cold"
    variable = f"DCZERO_{peer.upper()}_PYTHON"
    if not (python := os.environ.get(variable)):
        return row(name, None, "", None, note=f"skipped: {variable} is not set")
    limit = PATIENCE * our_seconds
    settings = PEER_SETTINGS | {"reward_scale": task.reward_scale}
    race = {"task": task.name, "goal": task.goal, "limit": limit, "settings": settings}
    seconds = []
    reached = []
    for seed in SEEDS:
        run = _run_peer(python, peer, race | {"seed": seed})
        seconds.append(run["seconds"] if run["return"] >= task.goal else math.inf)
        reached.append(f"{run['return']:.1f} in {run['steps']:,} steps")
        if seconds.count(math.inf) == 2:
            break  # The third seed could not change the median.
    note = f"best returns within {limit:.0f} s: {', '.join(reached)}; the goal is {task.goal:.1f}"
    return _row(name, statistics.median(seconds) / our_seconds, "times", PATIENCE, note)


def _run_peer(python: str, peer: str, race: dict[str, Any]) -> dict[str, Any]:
    variables = {"PYTHONPATH": str(Path(__file__).parents[2]), "JAX_COMPILATION_CACHE_DIR": ""}
    script = Path(__file__).with_name("peers") / f"{peer}_peer.py"
    command = [python, str(script), json.dumps(race | {"started": time.time()})]
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def _row(name: str, value: float, unit: str, target: float | None, note: str = "") -> Row:
    if math.isfinite(value):
        return row(name, value, unit, target, note=note)
    return row(name, None, unit, target, note=f"score not reached; {note}".removesuffix("; "))

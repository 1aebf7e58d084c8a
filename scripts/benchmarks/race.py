"""The time from a cold start to a score, on Attraction and Novelty, and on two outside tasks.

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

from dczero.experiments.suite.scores import strongest_naive
from dczero.keys import Stream
from dczero.runs.comparison import reference_returns
from envs.movielens import MovieLensEnv
from envs.outside.satisfaction import long_term_satisfaction
from envs.suite.catalogue import TASKS

from .rivals import PPO_SETTINGS, python_of, run_peer, skipped
from .rows import Row, row, run_python

SCORES = {"attraction": 0.88, "novelty": 0.97}
SEEDS = 0, 1, 2
EPISODES = 64
PATIENCE, OUTSIDE_PATIENCE = 10, 2  # a peer gets this many times our time
# The best trial of each peer on each task; docs/results/peer_trials.csv has them all. On the outside tasks
# nobody is tuned, but the peers are told the size of the rewards.
_WIDE = {"learning_rate": 0.01, "episodes": 64, "minibatches": 2, "epochs": 4}
_OUTSIDE: dict[str, dict[str, Any]] = {
    "satisfaction": {"reward_scale": 0.01},
    "memory_chain": {"reward_scale": 1},
}
PEERS: dict[str, dict[str, dict[str, Any]]] = {
    "memorax": {
        "attraction": {"discount": 0.9, "reward_scale": 0.3, "memory": "min_gru"},
        "novelty": {"discount": 0.5, "reward_scale": 1},
        **_OUTSIDE,
    },
    "sb3": {
        "attraction": {"discount": 0.7, "reward_scale": 0.5, **_WIDE},
        "novelty": {"discount": 0, "reward_scale": 1, **_WIDE},
        **_OUTSIDE,
    },
}


class Contender(NamedTuple):
    python: str
    words: tuple[str, ...]  # of `dczero train`
    stride: int  # the steps between the evaluations that look for the score
    most_steps: int


class Times(NamedTuple):
    """Infinite if the score was not reached."""

    cold: float
    warm: float
    steps: float


def time_to_the_score() -> list[Row]:
    return [each for dynamics in SCORES for each in _race(dynamics)]


def race_outside() -> Iterator[Row]:
    """On RecSim's satisfaction, the goal is 60% of the way from `random` to the best fixed rule."""
    random = reference_returns(long_term_satisfaction(), EPISODES, Stream.MONITORING)["random"]
    tasks = {
        "satisfaction": (float(random.mean()) + 100, ["env.factory=outside:long_term_satisfaction"]),
        "memory_chain": (0.9, ["env.factory=gymnax:MemoryChain-bsuite", "env.options.memory_length=5"]),
    }
    for task, (goal, words) in tasks.items():
        ours = _times(Contender(sys.executable, ("default", *words), 960, 96_000), goal)
        yield from _own_rows(f"{task}: default", ours)
        yield from (_peer_row(peer, task, goal, ours.cold, OUTSIDE_PATIENCE) for peer in PEERS)


def _race(dynamics: str) -> list[Row]:
    goal, task = _goal(dynamics), ("default", f"env.dynamics={dynamics}")
    ours = _times(Contender(sys.executable, task, 2400, 96_000), goal)
    rows = _own_rows(f"{dynamics}: default", ours)
    ppo = _times(Contender(sys.executable, (*task, "agent.name=ppo"), 9600, 1_920_000), goal)
    rows += [
        *_own_rows(f"{dynamics}: our PPO", ppo),
        _row(f"{dynamics}: our PPO over default, cold", ppo.cold / ours.cold, "times", 1),
        _row(f"{dynamics}: our PPO over default, warm", ppo.warm / ours.warm, "times", 1),
    ]
    return rows + [_peer_row(peer, dynamics, goal, ours.cold, PATIENCE) for peer in PEERS]


def _goal(dynamics: str) -> float:
    """The return at the score, on the episodes that `dczero train` evaluates."""
    returns = reference_returns(MovieLensEnv(dynamics), EPISODES, Stream.MONITORING)
    means, task = {name: float(each.mean()) for name, each in returns.items()}, TASKS[dynamics]
    naive = means[strongest_naive(task, means)]
    return naive + SCORES[dynamics] * (means[task.top] - naive)


def _times(contender: Contender, goal: float) -> Times:
    seeds = [_seed_times(contender, seed, goal) for seed in SEEDS]
    return Times(*map(statistics.median, zip(*seeds, strict=True)))


def _seed_times(contender: Contender, seed: int, goal: float) -> Times:
    train = ["-m", "dczero", "train", *contender.words, f"seeds=[{seed}]", "--json"]
    with tempfile.TemporaryDirectory() as folder:
        if (steps := _steps_needed(contender, train, goal, Path(folder, "scout"))) is None:
            return Times(math.inf, math.inf, math.inf)
        seconds = []
        for name in "cold", "warm":
            command = [*train, f"steps={steps}", "--out", f"{folder}/{name}"]
            usage = run_python(command, _variables(f"{folder}/cache"), python=contender.python)
            assert json.loads(usage.output)["returns"]["agent"] >= goal, "the timed run fell short"
            seconds.append(usage.seconds)
    return Times(seconds[0], seconds[1], steps)


def _steps_needed(contender: Contender, train: list[str], goal: float, out: Path) -> int | None:
    """Stops the run at the first evaluation that reaches the goal."""
    search = [f"steps={contender.most_steps}", f"evaluation.every={contender.stride}", "--out", str(out)]
    variables = os.environ | _variables(os.environ["DCZERO_CACHE"])
    with subprocess.Popen(
        [contender.python, *train, *search], env=variables, stdout=subprocess.DEVNULL
    ) as run:
        try:
            while True:
                status, metrics = run.poll(), out / "metrics.csv"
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


def _variables(cache: str) -> dict[str, str]:
    """Each Python must find the dczero that is installed in it, and not this folder."""
    return {"DCZERO_CACHE": cache, "PYTHONSAFEPATH": "1", "PYTHONPATH": ""}


def _peer_row(peer: str, task: str, goal: float, ours: float, patience: int) -> Row:
    name = f"{task}: {peer} over default, cold"
    if not python_of(peer):
        return skipped(name, peer)
    race = {"task": task, "goal": goal, "limit": patience * ours}
    runs, seconds = [], []
    for seed in SEEDS:
        runs.append(run_peer(peer, race | {"seed": seed, "settings": PPO_SETTINGS | PEERS[peer][task]}))
        seconds.append(runs[-1]["seconds"] if runs[-1]["return"] >= goal else math.inf)
        if seconds.count(math.inf) == 2:
            break  # The third seed could not change the median.
    reached = ", ".join(f"{run['return']:.1f} in {run['steps']:,} steps" for run in runs)
    note = f"best returns within {patience * ours:.0f} s: {reached}; the goal is {goal:.1f}"
    return _row(name, statistics.median(seconds) / ours, "times", patience, note)


def _own_rows(name: str, times: Times) -> list[Row]:
    note = f"{times.steps:,.0f} steps" if math.isfinite(times.steps) else ""
    return [_row(f"{name}, cold", times.cold, "s", None, note), _row(f"{name}, warm", times.warm, "s", None)]


def _row(name: str, value: float, unit: str, target: float | None, note: str = "") -> Row:
    if math.isfinite(value):
        return row(name, value, unit, target, note=note)
    return row(name, None, unit, target, note=f"score not reached; {note}".removesuffix("; "))

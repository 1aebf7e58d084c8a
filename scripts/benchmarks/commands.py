"""The time of whole commands."""

import json
import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dczero.config.loading import load_config
from dczero.config.train import TrainConfig

from .rows import Row, row, run_command


def start_up() -> list[Row]:
    with tempfile.TemporaryDirectory() as cache:
        commands = {"dczero --help": (["--help"], 0), "a config error": (["train", "debug", "oops=1"], 2)}
        return [
            row(
                name,
                statistics.median(run_command(words, Path(cache), status).seconds for _ in range(3)),
                "s",
                1,
            )
            for name, (words, status) in commands.items()
        ]


def debug_run() -> list[Row]:
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            commands = (["train", "debug", "--out", f"{folder}/{name}"] for name in ("cold", "warm"))
            times.append([run_command(command, Path(folder)).seconds for command in commands])
    cold, warm = map(statistics.median, zip(*times, strict=True))
    return [row("dczero train debug, cold", cold, "s", 15), row("dczero train debug, warm", warm, "s", 5)]


def usual_waits() -> Iterator[Row]:
    """Cold. PPO gets the steps that it needs to do as well on Attraction."""
    tutorial = (Path(__file__).parents[2] / "docs" / "tutorials" / "your-simulator.md").read_text()
    trainings = {
        "the README's first command": "steps=2400",
        "PPO to the same goal": "agent.name=ppo steps=86400",
        "Novelty, 20 new items a step": "env.dynamics=novelty env.fresh_slate=true env.actions=20 steps=1e5",
    }
    with tempfile.TemporaryDirectory() as folder:

        def timed(name: str, words: list[str]) -> Row:
            usage = run_command([*words, "--json"], Path(tempfile.mkdtemp(dir=folder)))
            return row(
                name,
                usage.seconds,
                "s",
                None,
                note=f"return {json.loads(usage.output)['returns']['agent']:.1f}",
            )

        for place, (name, words) in enumerate(trainings.items()):
            yield timed(name, ["train", "default", *words.split(), "--out", f"{folder}/{place}"])
        Path(folder, "shop.py").write_text(re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)[1])
        shop = [f"env.factory={folder}/shop.py:make", "steps=20000", "--out", f"{folder}/shop"]
        yield timed("training in the tutorial's shop", ["train", "default", *shop])
        yield timed("evaluating there on 1,000 episodes", ["evaluate", f"{folder}/shop"])


def whole_runs() -> list[Row]:
    """96,000 steps on Attraction, cold."""
    rows = []
    for name in "default", "attraction":
        with tempfile.TemporaryDirectory() as folder:
            usage = run_command(["train", name, "--out", f"{folder}/run"], cache=Path(folder))
        rows.append(row(f"{name}: a whole seed", usage.seconds, "s", 300))
        rows.append(row(f"{name}: peak memory", usage.peak_bytes / 1e9, "GB", 3))
    return rows


def sweep_over_numbers() -> list[Row]:
    grid = "env.alpha=0.5,0.99", "optimizer.learning_rate=0.001,0.003", "learner.value_weight=30,300"
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as eight:
        alone = run_command(["train", "debug", "--out", f"{one}/run"], Path(one)).seconds
        swept = run_command(["sweep", "debug", *grid, "--out", f"{eight}/run"], Path(eight)).seconds
        entries = [len(list(Path(folder, "compiled").glob("jit__lambda*-cache"))) for folder in (one, eight)]
    return [
        row("a sweep of eight cells of debug, cold", swept, "s", None, note=f"one cell takes {alone:.1f} s"),
        row("programs that it compiles", entries[1], "programs", entries[0], note="the target is one cell's"),
    ]


def long_run() -> list[Row]:
    """`dczero train tabular` and ten times its steps, checkpoints included, after a run that compiles."""
    steps = load_config(TrainConfig, "tabular").steps
    with tempfile.TemporaryDirectory() as folder:
        _, short, long = (
            run_command(["train", "tabular", f"steps={count}", "--out", f"{folder}/{count}"], Path(folder))
            for count in (1, steps, 10 * steps)
        )
    times = f"{long.seconds:.0f} s against {short.seconds:.0f} s"
    peaks = f"{long.peak_bytes / 1e9:.2f} GB against {short.peak_bytes / 1e9:.2f} GB"
    return [
        row("10 × steps: time", long.seconds / short.seconds, "times", 12, note=times),
        row("10 × steps: peak memory", long.peak_bytes / short.peak_bytes, "times", 1, note=peaks),
    ]


def memory_for_many_actions() -> list[Row]:
    """An iteration of Attraction."""
    rows = []
    for name in "dczero", "ppo":
        with tempfile.TemporaryDirectory() as folder:
            settings = [f"agent.name={name}", "env.actions=1000", "steps=4800", "evaluation.episodes=16"]
            usage = run_command(["train", "attraction", *settings, "--out", f"{folder}/run"], Path(folder))
        rows.append(row(f"1,000 actions, {name}: peak memory", usage.peak_bytes / 1e9, "GB", 2))
    return rows

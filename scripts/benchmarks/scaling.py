"""The time of an iteration with ten times as much of one thing, on Attraction cut to H = 30."""

import functools
import tempfile
from pathlib import Path

from dczero.trainer import Learnt, Trainer

from .rows import Row, row, run_command
from .trainers import in_turns, new_trainer

# For each: the most that the time may grow, and the override that makes it tenfold.
Growth = dict[str, tuple[float, str]]
_SHARED: Growth = {
    "contexts": (12, "env.contexts=70"),
    "actions": (12, "env.actions=60"),
}
_RECIPES: dict[str, tuple[tuple[str, ...], Growth]] = {
    "default": (("default",), _SHARED | {"replay": (1.2, "forecast.replay_megabytes=160")}),
    "the paper's recipe": (
        ("attraction",),
        _SHARED
        | {
            "replay": (1.2, "learner.replay_episodes=1280"),
            "simulations": (12, "search.simulations=80"),
            "seeds": (12, "seeds=10"),
            "horizon": (12, "env.horizon=300"),
        },
    ),
    "ppo": (("default", "agent.name=ppo"), _SHARED),
}


def tenfold() -> list[Row]:
    return [each for label, recipe in _RECIPES.items() for each in _tenfold(label, *recipe)]


def large_slates() -> list[Row]:
    """Slates of 10 from 1,000 items, in `catalogue.py`."""
    task = f"env.factory={Path(__file__).with_name('catalogue.py')}:make"
    with tempfile.TemporaryDirectory() as folder:
        peak = run_command(
            ["train", "default", task, "steps=4800", "--out", f"{folder}/run"], Path(folder)
        ).peak_bytes
    growths: Growth = {"items": (12, "env.actions=10000"), "positions": (12, "env.options.slate_size=100")}
    return [
        row("slates of 10 from 1,000: peak memory", peak / 1e9, "GB", 2),
        *_tenfold("slates", ("default", task), growths),
    ]


def _tenfold(label: str, config: tuple[str, ...], growths: Growth) -> list[Row]:
    rows = []
    words = [*config, "env.horizon=30"]
    base = new_trainer(*words)
    for what, (target, override) in growths.items():
        pair = base, new_trainer(*words, override)
        small, large = in_turns([functools.partial(_iterate, each, [each.init()]) for each in pair], 3)
        note = f"{large:.3g} s against {small:.3g} s"
        rows.append(row(f"10 × {what}, {label}", large / small, "times", target, note=note))
    return rows


def _iterate(trainer: Trainer, latest: list[Learnt]) -> None:
    latest.append(trainer.iterate(latest.pop(), 0)[0])

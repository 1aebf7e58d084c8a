"""The time and memory that `dczero fit` and `dczero estimate` need, on generated logs and on a real one."""

import os
import resource
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from .rows import Row, row, run_command

_ITEMS, _TOPICS, _STEPS, _FEATURES = 2000, 40, 100, 20
_FLAGS = "--user student --time time --action blank --group sentence --response outcome --given study"


def cloze() -> list[Row]:
    if not (path := os.environ.get("DCZERO_CLOZE")):
        return [row("fit cloze", None, "s", 60, note="skipped: DCZERO_CLOZE names no log")]
    return [
        row("fit cloze: CPU time", _fit(Path(path))[0], "s", 60, note="the whole command, nothing cached")
    ]


def million_rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        logs = [_write_log(Path(folder, f"{rows}.csv"), rows) for rows in (100_000, 1_000_000)]
        (small, _), (large, peak) = map(_fit, logs)
    return [
        row(
            "fit a million rows: CPU time", large, "s", 300, note=f"{_ITEMS:,} actions in groups, with dates"
        ),
        row("fit a million rows: peak memory", peak / 1e9, "GB", 3),
        row("fit ten times the rows", large / small, "times", 12, note=f"{small:.0f} s for 100,000"),
    ]


def million_estimated() -> list[Row]:
    """With 20 features. The agent's score has no bearing on the time, so it is hardly trained."""
    features = ",".join(f"feature_{place}" for place in range(_FEATURES))
    with tempfile.TemporaryDirectory() as folder:
        old, new = (_write_shop(Path(folder, f"{seed}.parquet"), seed) for seed in range(2))
        columns = f"--user user --action item --response click --propensity chance --features {features}"
        fit = _timed(f"fit {old} {columns} --out {folder}/fit")
        _timed(f"train default env.fit={folder}/fit env.reward=response steps=80 --out {folder}/run")
        estimate = _timed(f"estimate {folder}/run {new}")
    return [
        row("fit a million rows with features: CPU time", fit[0], "s", 300),
        row("fit a million rows with features: peak memory", fit[1] / 1e9, "GB", 3),
        row("estimate on a million rows: CPU time", estimate[0], "s", 60),
    ]


def hundred_million_rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        log = _write_days(Path(folder, "log"))
        columns = "--user user --time time --action item --response click --propensity chance"
        seconds, peak = _timed(f"fit {log} {columns} --out {folder}/fit")
    note = "Parquet, in a folder for each day; every user has rows in all of them"
    return [
        row("fit 100 million rows: CPU time", seconds, "s", None, note=note),
        row("fit 100 million rows: peak memory", peak / 1e9, "GB", 4),
    ]


def _fit(log: Path) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        return _timed(f"fit {shlex.quote(str(log))} {_FLAGS} --out {folder}/fit")


def _timed(command: str) -> tuple[float, int]:
    """The CPU seconds and the peak bytes, with nothing compiled."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as cache:
        usage = run_command(shlex.split(command), Path(cache))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, usage.peak_bytes


def _write_shop(path: Path, seed: int, users: int = 100_000, steps: int = 10, items: int = 5) -> Path:
    """Each item suits one feature of the moment, and a click makes the next likelier."""
    rng, clicks = np.random.default_rng(seed), np.zeros((users, steps), int)
    features, item = (
        rng.normal(size=(users, steps, _FEATURES)).round(3),
        rng.integers(items, size=(users, steps)),
    )
    for step in range(steps):
        liking = features[np.arange(users), step, item[:, step]] + clicks[:, step - 1] - 1
        clicks[:, step] = rng.logistic(size=users) < liking
    table = pd.DataFrame(features.reshape(-1, _FEATURES)).add_prefix("feature_")
    user = np.repeat(seed * users + np.arange(users), steps)
    table.assign(user=user, item=item.ravel(), click=clicks.ravel(), chance=1 / items).to_parquet(path)
    return path


def _write_days(folder: Path, users: int = 2_000_000, days: int = 50, items: int = 20) -> Path:
    """A row for each user on each day. A click makes the next likelier."""
    rng = np.random.default_rng(0)
    ids = pd.Series(rng.permutation(users)).map("user-{:08x}".format)
    clicked = np.zeros(users, bool)
    for day in pd.date_range("2025-01-01", periods=days):
        item = rng.integers(items, size=users)
        clicked = rng.logistic(size=users) < item / items + clicked - 2
        time = day + pd.to_timedelta(np.sort(rng.integers(86_400, size=users)), "s")
        table = pd.DataFrame({"user": ids, "time": time, "item": item, "click": clicked, "chance": 1 / items})
        (partition := folder / f"day={day:%Y-%m-%d}").mkdir(parents=True)
        table.to_parquet(partition / "part-0.parquet")
    return folder


def _write_log(path: Path, rows: int) -> Path:
    """Pupils who learn a topic by practice, and forget it with time. Practice pays less and less."""
    rng, users = np.random.default_rng(0), np.arange(rows // _STEPS)
    ease, talent = rng.normal(size=_ITEMS), rng.normal(size=len(users))
    skill, clock, steps = np.zeros((len(users), _TOPICS)), rng.uniform(0, 3e7, len(users)), []
    for _ in range(_STEPS):
        item, gap = (
            (_ITEMS * rng.random(len(users)) ** 2).astype(int),
            rng.lognormal(3.5, 1.5, len(users)) + 1,
        )
        skill, clock, topic = skill * np.exp(-gap / 5000)[:, None], clock + gap, item % _TOPICS
        is_right = rng.logistic(size=len(users)) < ease[item] + talent + 2 * np.tanh(skill[users, topic]) - 1
        outcome = np.where(rng.random(len(users)) < 0.05, "study", np.where(is_right, "correct", "incorrect"))
        skill[users, topic] += 0.5 + is_right
        time = pd.to_datetime(clock.round(), unit="s", origin="2024-01-01")
        steps.append(
            pd.DataFrame(
                {"student": users, "time": time, "sentence": topic, "blank": item, "outcome": outcome}
            )
        )
    pd.concat(steps).to_csv(path, index=False)
    return path

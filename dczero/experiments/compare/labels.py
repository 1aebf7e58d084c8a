"""Sorts what was played into tasks, pools the seeds of equal runs, and names each by what sets it apart."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dczero.config.grid import setting_text
from dczero.experiments.compare.entries import Entry
from dczero.experiments.compare.played import Played, Task
from dczero.runs.terminal import say

MAX_KEYS = 3  # in a label


def labelled_entries(played: Sequence[Played]) -> list[Entry]:
    tasks: dict[Task, list[Played]] = {}
    for each in played:
        tasks.setdefault(next((task for task in tasks if task.is_same(each.task)), each.task), []).append(
            each
        )
    pools = {task: _pools(runs) for task, runs in tasks.items()}
    if (
        all(len(own) == 1 for own in pools.values())
        and len(tasks) == 1
        and all(run.named_as for run in played)
    ):
        # The user can only have meant one run against the other.
        pools = {task: [[run] for run in runs] for task, runs in tasks.items()}
    # The same keys on every task, so that an agent has one label on all.
    keys: dict[str, set[str]] = collections.defaultdict(set)
    for own in pools.values():
        for agent in {pool[0].entry.agent for pool in own}:
            keys[agent] |= set(_differing([pool[0].settings for pool in own if pool[0].entry.agent == agent]))
    entries = []
    for name, (task, own) in zip(_task_names(list(pools)), pools.items(), strict=True):
        labels = [
            pool[0].named_as
            if pool[0].named_as and len(pool) == len(pools) == 1
            else _label(pool[0].entry.agent, pool[0].settings, sorted(keys[pool[0].entry.agent]))
            for pool in own
        ]
        for label, pool in zip(labels, own, strict=True):
            apart = label if labels.count(label) == 1 else f"{label} ({pool[0].entry.source})"
            entries.append(dataclasses.replace(_pooled(pool), task=name, agent=apart, scale=task.scale))
    return entries


def _pools(runs: Iterable[Played]) -> list[list[Played]]:
    pools: dict[str, list[Played]] = {}
    for run in runs:
        identity = run.entry.agent, sorted(run.settings.items()), run.code, len(run.entry.episodes or ())
        pools.setdefault(repr(identity), []).append(run)
    return list(pools.values())


def _pooled(runs: Sequence[Played]) -> Entry:
    returns: dict[str, np.ndarray] = {}
    for run in runs:
        for seed, own in zip(run.entry.seeds, run.entry.returns, strict=True):
            # A seed that was run twice is one sample; counting both would narrow the interval.
            if returns.setdefault(seed, own) is not own:
                say(f"warning: left out seed {seed} of {run.entry.source}, which another run repeats")
    source = ", ".join(run.entry.source for run in runs)
    return dataclasses.replace(
        runs[0].entry, returns=np.stack(list(returns.values())), seeds=tuple(returns), source=source
    )


def _task_names(tasks: Sequence[Task]) -> list[str]:
    names: list[str] = []
    for task in tasks:
        name = _label(
            task.name, task.keys, _differing([each.keys for each in tasks if each.name == task.name])
        )
        numbered = (f"{name} #{number}" for number in itertools.count(2))
        names.append(next(each for each in itertools.chain([name], numbered) if each not in names))
    return names


def _differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def _label(name: str, settings: dict[str, Any], keys: Sequence[str]) -> str:
    if len(keys) > MAX_KEYS:
        keys = [key for key in keys if key == "agent.recipe"]
    spelled = [f"{key}={setting_text(settings[key])}" for key in keys if settings.get(key) is not None]
    return " ".join([name, *spelled])

"""From the folders and files that `dczero compare` is given to one entry for each agent on each task."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dczero.experiments.grid import setting_text
from dczero.experiments.results.outside import NO_TASK, outside_entries
from dczero.experiments.results.pools import (
    Pool,
    Result,
    Settings,
    differing_keys,
    env_settings,
    find_folders,
    pool,
    run_checksums,
)
from dczero.experiments.results.statistics import Entry, Scale, by_task, episode_names
from dczero.experiments.studies.study import Results, read_results
from dczero.runs import run_folder
from dczero.runs.config.loading import validate
from dczero.runs.config.train import TrainConfig, read_settings
from dczero.runs.env_source import env_name
from dczero.runs.folder import folder_kind
from dczero.runs.terminal import progress, say
from envs.errors import InputError

MAX_KEYS = 3  # in a label
# What MovieLens takes for unset keys. The config `default` leaves them unset, and `attraction` sets them.
MOVIELENS_DEFAULTS = {"env.dynamics": "attraction", "env.horizon": 300, "env.alpha": 0.99}


class Source(NamedTuple):
    path: Path
    label: str | None


@dataclasses.dataclass(frozen=True, eq=False)
class Played(Result):
    """Returns on test episodes. Its settings hold its agent's name as `agent`."""

    task: str
    scale: Scale | None
    is_named: bool = False  # whether the user named this very run, and gave it no label


def gather(sources: Sequence[Source], episodes: int, seed: int) -> tuple[list[Entry], list[str]]:
    """The entries, and notes on what had to be taken on trust. Runs play `episodes` that `seed` chooses."""
    # Every mistake that costs nothing to find comes before the first run is played.
    outside = []
    folders: dict[tuple[Path, str | None], tuple[Path, bool]] = {}
    for path, label in sources:
        if path.is_dir():
            folders |= {(each.resolve(), label): (each, each == path) for each in _folders_with_results(path)}
        else:
            outside += outside_entries(path, label)

    played: list[Played] = []
    scored: list[Entry] = []
    for (_, label), (folder, is_named) in folders.items():
        if folder_kind(folder) == run_folder.KIND:
            played.append(_play(folder, label, is_named, episodes, seed))
            continue
        results = read_results(folder)
        prefix = f"{label}: " if label else ""
        if "episodes" not in results.tables:
            scored += _scored_cells(results, folder, prefix)
        elif seed:
            raise InputError(f"{folder} holds the test episodes of seed 0 alone, not those of {seed}")
        else:
            played += _played_cells(results, folder, prefix)
    return _joined(labelled_entries(played) + scored, outside)


def labelled_entries(played: Sequence[Played]) -> list[Entry]:
    """An entry for each pool of seeds, named by what sets it apart."""
    pools = pool(played) if played else []
    if len(pools) == 1 and all(run.is_named for run in played):
        # The user can only have meant one run against the other.
        pools = [Pool(pools[0].settings, [run]) for run in played]
    tasks = _task_names(pools)
    table = pd.DataFrame({"pool": pools, "task": tasks, "agent": [each.settings["agent"] for each in pools]})
    # The same keys on every task, so that an agent has one label on all.
    keys: dict[str, set[str]] = {agent: set() for agent in table.agent}
    for (_, agent), rows in table.groupby(["task", "agent"]):
        keys[agent].update(differing_keys([each.settings for each in rows.pool]))

    labels = []
    for each, agent in zip(pools, table.agent, strict=True):
        first, *others = each.results
        if first.is_named and not others and len(set(tasks)) == 1:
            labels.append(first.source)
        else:
            labels.append(_label(agent, each.settings, sorted(keys[agent] - {"episodes"})))
    is_ambiguous = table.assign(label=labels).duplicated(["task", "label"], keep=False)
    return [
        _entry(each, task, f"{label} ({each.results[0].source})" if ambiguous else label)
        for each, task, label, ambiguous in zip(pools, tasks, labels, is_ambiguous, strict=True)
    ]


def _folders_with_results(parent: Path) -> list[Path]:
    found = []
    for folder in find_folders(parent, [run_folder.KIND, "reproduce"]):
        if folder_kind(folder) != run_folder.KIND:
            if "curves" in read_results(folder).tables:
                found.append(folder)
        elif (folder / run_folder.WEIGHTS).exists():
            found.append(folder)
        else:
            say(f"warning: left out {folder}, which has no weights")
    if not found:
        raise InputError(f"{parent} holds no trained run, and no study of agents by `dczero reproduce`")
    return found


def _play(folder: Path, label: str | None, is_named: bool, episodes: int, seed: int) -> Played:
    """Plays the test episodes of `dczero evaluate`."""
    from dczero.runs.trained import Run

    run = Run(folder)
    config = run.config
    if not run_folder.is_finished(folder, config):
        say(f"warning: {folder} is not finished; it has {run.steps:,} of {config.steps:,} steps")
    with progress(f"testing {folder}", episodes) as report:
        returns, references = run.episode_returns(episodes, seed, report=report)
    agent = label or config.agent.label.rpartition(":")[2]
    names = episode_names(episodes, seed)
    return Played(
        source=str(folder),
        settings=_settings(config, agent, episodes) | {"steps": int(run.steps)},
        by_seed={own: pd.Series(values, names, np.float64) for own, values in returns.items()},
        checksums=run_checksums(folder, config),
        task=env_name(config.env),
        scale=_scale(references),
        is_named=is_named and not label,
    )


def _played_cells(results: Results, folder: Path, prefix: str) -> Iterator[Played]:
    """Of a study that keeps its test episodes."""
    for cell, record in results.finished.items():
        setting, _, contender = cell.rpartition("-")
        rows = results.rows("episodes", cell)
        returns = rows.filter(regex=r"^\d+$")
        is_agent = rows.policy == "agent"
        config = validate(TrainConfig, record["settings"])
        yield Played(
            source=f"{folder} ({cell})",
            settings=_settings(config, prefix + contender, len(returns.columns)),
            by_seed={int(seed): returns.loc[row] for row, seed in rows.seed[is_agent].items()},
            checksums={},
            task=setting,
            scale=_scale({name: returns.loc[row].to_numpy() for row, name in rows.policy[~is_agent].items()}),
        )


def _scored_cells(results: Results, folder: Path, prefix: str) -> Iterator[Entry]:
    """Of a study on a table of tasks, which keeps one score or one mean return for each seed."""
    for cell, record in results.finished.items():
        is_scored = "seed_scores" in record
        values = record["seed_scores" if is_scored else "seed_returns"]
        if None not in values:
            yield Entry(
                task=f"{record['task']} ({'score' if is_scored else 'mean return'})",
                agent=prefix + record["label"],
                returns=np.array(values)[:, None],
                seeds=tuple(map(str, record["settings"]["seeds"])),
                episodes=None,
                source=f"{folder} ({cell})",
                scale=Scale(0, 1) if is_scored else None,
            )


def _settings(config: TrainConfig, agent: str, episodes: int) -> Settings:
    settings = read_settings(config, but=("seeds", "evaluation", "checkpoint", "compiler"))
    if not (config.env.model or config.env.factory or config.env.fit):
        settings |= {key: usual for key, usual in MOVIELENS_DEFAULTS.items() if settings[key] is None}
    # A user's file counts by its checksum, and not by its path.
    return settings | {
        "agent": agent,
        "agent.name": config.agent.name.rpartition(":")[2],
        "episodes": episodes,
    }


def _scale(references: Mapping[str, np.ndarray]) -> Scale | None:
    """From `random` to the best reference."""
    means = {name: float(returns.mean(dtype=np.float64)) for name, returns in references.items()}
    best = max(means.values())
    return Scale(means["random"], best) if best > means["random"] else None


def _task_names(pools: Sequence[Pool[Played]]) -> list[str]:
    """For each pool. Pools share a task if their `env` keys and files are the same."""
    identities = [json.dumps(env_settings(each.settings), sort_keys=True) for each in pools]
    first = dict(reversed(list(zip(identities, pools, strict=True))))
    names: dict[str, str] = {}
    for identity in dict.fromkeys(identities):
        task = first[identity].results[0].task
        namesakes = [env_settings(each.settings) for each in first.values() if each.results[0].task == task]
        name = _label(task, first[identity].settings, differing_keys(namesakes))
        names[identity] = f"{name} #{len(names) + 1}" if name in names.values() else name
    return [names[identity] for identity in identities]


def _label(name: str, settings: Settings, keys: Sequence[str]) -> str:
    if len(keys) > MAX_KEYS:
        keys = [key for key in keys if key == "agent.recipe"]
    spelled = [f"{key}={setting_text(settings[key])}" for key in keys if settings.get(key) is not None]
    return " ".join([name, *spelled])


def _entry(pooled: Pool[Played], task: str, agent: str) -> Entry:
    table = pd.DataFrame(pooled.by_seed())  # [episodes, seeds]
    source = ", ".join(each.source for each in pooled.results)
    seeds = tuple(map(str, table.columns))
    return Entry(task, agent, table.to_numpy().T, seeds, tuple(table.index), source, pooled.results[0].scale)


def _joined(own: list[Entry], outside: list[Entry]) -> tuple[list[Entry], list[str]]:
    tasks = list(dict.fromkeys(entry.task for entry in own + outside if entry.task != NO_TASK)) or ["task"]
    for entry in outside:
        if entry.task == NO_TASK and len(tasks) > 1:
            raise InputError(
                f"{entry.source} needs a column called task, with one of: {', '.join(tasks)[:300]}"
            )
    outside = [dataclasses.replace(entry, task=entry.task or tasks[0]) for entry in outside]
    entries = own + outside
    kept = by_task(entries)
    for entry in entries:
        if (other := kept[entry.task][entry.agent]) is not entry:
            raise InputError(
                f"{entry.source} and {other.source} both have {entry.agent!r} on {entry.task!r}; "
                "label one, as in LABEL=PATH"
            )
    # One scale for each task: that of the first entry to have one.
    scales = {entry.task: entry.scale for entry in reversed(entries) if entry.scale}
    entries = [dataclasses.replace(entry, scale=scales.get(entry.task)) for entry in entries]

    mixed = [each.source for each in outside if len({other.source for other in kept[each.task].values()}) > 1]
    if not mixed:
        return entries, []
    files = ", ".join(dict.fromkeys(mixed))
    return entries, [f"Taken on trust: the tasks and episodes in {files} are the others' of the same name."]

"""The test returns of runs and of studies' cells, before they are sorted into tasks and labelled."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dczero.config.loading import validate
from dczero.config.train import TrainConfig, read_settings
from dczero.experiments.compare.entries import Entry, Scale, episode_names
from dczero.experiments.study_folder import Results
from dczero.runs import run_folder
from dczero.runs.env_source import env_name
from dczero.runs.terminal import progress, say

_PATHS = "env.model", "env.factory", "env.ratings", "env.fit"
_STORED_ROUNDING = 0.006  # a study keeps two decimals


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """An environment, known by how it plays, since two configs can spell one in many ways."""

    name: str
    keys: dict[str, Any]  # the `env` keys, with the values that the environment took for those left unset
    references: Mapping[str, np.ndarray]  # their returns on the test episodes
    fingerprint: dict[str, Any] | None = None  # checksums of the modules that a factory imports
    rounded: bool = False

    def is_same(self, other: "Task") -> bool:
        if self.references.keys() != other.references.keys() or any(
            value != other.keys[key]
            for key, value in self.keys.items()
            if key not in _PATHS and None not in (value, other.keys.get(key))
        ):
            return False
        if self.fingerprint and other.fingerprint and self.fingerprint != other.fingerprint:
            return False
        count = min(len(task.references["random"]) for task in (self, other))
        ours, theirs = ([task.references[name][:count] for name in self.references] for task in (self, other))
        if self.rounded or other.rounded:
            # Another machine played these, and its rounding may turn a draw.
            return bool(np.isclose(ours, theirs, rtol=1e-4, atol=_STORED_ROUNDING).mean() > 0.95)
        return bool(np.allclose(ours, theirs, rtol=1e-4, atol=0))

    @property
    def scale(self) -> Scale | None:
        """From `random` to the best reference."""
        means = {name: float(each.mean(dtype=np.float64)) for name, each in self.references.items()}
        return Scale(means["random"], best) if (best := max(means.values())) > means["random"] else None


@dataclasses.dataclass(frozen=True, eq=False)
class Played:
    entry: Entry  # its names are provisional
    task: Task
    settings: dict[str, Any]  # those that the agent reads
    code: str = ""  # a checksum of a user's agent
    named_as: str | None = None  # the folder, if the user named this very run


def played_run(folder: Path, label: str | None, directly: bool, episodes: int, seed: int) -> Played:
    """Plays the test episodes of `dczero evaluate`."""
    from dczero.runs.trained import Run

    run = Run(folder)
    config, spec = run.config, run.env.spec
    if not run_folder.is_finished(folder, config):
        say(f"warning: {folder} is not finished; it has {run.steps:,} of {config.steps:,} steps")
    with progress(f"testing {folder}", episodes) as report:
        agent, references = run.episode_returns(episodes, seed, report=report)
    kept = {name: folder / name for name in (run_folder.FINGERPRINT, run_folder.AGENT)}
    fingerprint, code = (path.read_bytes() if path.is_file() else b"{}" for path in kept.values())
    found = json.loads(fingerprint)
    taken = {"env.horizon": spec.horizon, "env.alpha": float(spec.alpha)}
    task = Task(env_name(config.env), _env_keys(config) | taken, references, found.get("environment_modules"))
    returns, names = np.array(list(agent.values()), np.float64), episode_names(episodes, seed)
    entry = Entry(
        task.name, label or _agent_name(config), returns, tuple(map(str, agent)), names, str(folder)
    )
    checksum = hashlib.sha256(ascii((code.splitlines(), found.get("agent_modules"))).encode()).hexdigest()
    settings = _agent_settings(config) | {"steps": int(run.steps)}
    return Played(entry, task, settings, checksum, str(folder) if directly and not label else None)


def played_cells(results: Results, source: str) -> Iterator[Played]:
    """Of a study that keeps its test episodes."""
    episodes = results.tables["episodes"]
    for cell, record in results.finished.items():
        config, (setting, _, contender) = validate(TrainConfig, record["settings"]), cell.rpartition("-")
        rows = episodes[episodes.cell == cell]
        returns = rows.filter(regex=r"^\d+$").dropna(axis=1).to_numpy()
        is_agent = (rows.policy == "agent").to_numpy()
        references = dict(zip(rows.policy[~is_agent], returns[~is_agent], strict=True))
        seeds, names = tuple(str(int(seed)) for seed in rows.seed[is_agent]), episode_names(returns.shape[1])
        entry = Entry(setting, contender, returns[is_agent], seeds, names, f"{source} ({cell})")
        yield Played(
            entry, Task(setting, _env_keys(config), references, rounded=True), _agent_settings(config)
        )


def scored_cells(results: Results, source: str) -> Iterator[Entry]:
    """Of a study on the suite, which keeps one score for each seed."""
    for cell, record in results.finished.items():
        if None not in record["seed_scores"]:
            scores, seeds = (
                np.array(record["seed_scores"])[:, None],
                tuple(map(str, record["settings"]["seeds"])),
            )
            yield Entry(
                f"{record['task']} (score)",
                record["label"],
                scores,
                seeds,
                None,
                f"{source} ({cell})",
                Scale(0, 1),
            )


def _agent_name(config: TrainConfig) -> str:
    return config.agent.label.rpartition(":")[2]


def _env_keys(config: TrainConfig) -> dict[str, Any]:
    return {key: value for key, value in read_settings(config).items() if key.startswith("env.")}


def _agent_settings(config: TrainConfig) -> dict[str, Any]:
    settings = read_settings(config, but=("seeds", "env", "evaluation", "checkpoint", "compiler"))
    return settings | {"agent.name": config.agent.name.rpartition(":")[2]}

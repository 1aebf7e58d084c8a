"""One table of results, in which those that differ only in their seeds are pooled."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import pandas as pd

from dczero.runs import run_folder
from dczero.runs.config.train import TrainConfig
from dczero.runs.folder import folder_kind
from dczero.runs.terminal import say
from envs.documents import is_option
from envs.embeddings import load_embeddings
from envs.errors import InputError
from envs.user_code import is_shipped_task

Settings = dict[str, Any]  # by dotted key


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What one folder, or one cell of a study, holds of one agent."""

    source: str  # for messages
    settings: Settings  # of the keys that the agent reads
    by_seed: dict[int, pd.Series]  # a metric by step, or the returns by episode
    checksums: dict[str, str]  # of the files behind the settings, by a name in `env.` or `agent.`


ResultT = TypeVar("ResultT", bound=Result)


@dataclasses.dataclass(frozen=True, eq=False)
class Pool(Generic[ResultT]):
    settings: Settings  # with `env.version` and `agent.version`, which number the states of the files
    results: list[ResultT]

    def by_seed(self) -> dict[int, pd.Series]:
        """A seed that was run twice is one sample, since counting both would narrow the interval."""
        kept: dict[int, pd.Series] = {}
        for result in self.results:
            for seed, values in result.by_seed.items():
                if seed in kept:
                    say(f"warning: left out seed {seed} of {result.source}, which another run repeats")
                kept.setdefault(seed, values)
        return kept


def pool(results: Sequence[ResultT]) -> list[Pool[ResultT]]:
    """A config names a model, ratings and code by path, so equal settings need equal files too."""
    table = pd.DataFrame({"result": results})
    for side in "env", "agent":
        table[side] = [json.dumps(_side(each.settings, side), sort_keys=True) for each in results]
        table[f"{side}.version"] = table.groupby(side).result.transform(_versions, side).astype(int)
    return [
        Pool(rows.result.iloc[0].settings | {"env.version": env, "agent.version": agent}, list(rows.result))
        for (_, _, env, agent), rows in table.groupby(
            ["env", "agent", "env.version", "agent.version"], sort=False
        )
    ]


def env_settings(settings: Settings) -> Settings:
    return _side(settings, "env")


def differing_keys(settings: Sequence[Settings]) -> list[str]:
    """A key that an agent ignores sets nothing apart. An option that only some give does."""
    differing = []
    for key in dict.fromkeys(key for each in settings for key in each):
        values = [json.dumps(each[key]) for each in settings if key in each]
        if len(set(values)) > 1 or (is_option(key) and len(values) < len(settings)):
            differing.append(key)
    return differing


def find_folders(folder: Path, commands: Collection[str]) -> Iterator[Path]:
    """The output folders of those commands that `folder` is, or holds at any depth."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    for parent, children, _ in os.walk(folder):
        children.sort()
        if (command := _command(Path(parent))) in commands:
            children.clear()
            yield Path(parent)
        elif command == "tune":
            children.clear()  # its runs are on the seeds that were tuned on
        # The walk follows no links, which could loop, but linking to runs is a common way to pick some.
        links = (Path(parent, child) for child in children if Path(parent, child).is_symlink())
        yield from (link for link in links if _command(link) in commands)


def run_checksums(folder: Path, config: TrainConfig) -> dict[str, str]:
    copies = {"env.model": run_folder.MODEL, "env.fit": run_folder.FIT, "agent.file": run_folder.AGENT}
    if not is_shipped_task(config.env.factory or ""):
        copies["env.file"] = run_folder.FACTORY
    checksums = file_checksums(folder, copies)
    modules = run_folder.module_checksums(folder)
    for name, kept_as in ("env.modules", "environment_modules"), ("agent.modules", "agent_modules"):
        if kept_as in modules:
            checksums[name] = json.dumps(modules[kept_as], sort_keys=True)
    if config.env.ratings:
        # Another machine's linear algebra may round an embedding otherwise.
        values = load_embeddings(folder / run_folder.EMBEDDINGS).singular_values
        checksums["env.ratings"] = " ".join(f"{value:.5g}" for value in values)
    return checksums


def file_checksums(folder: Path, files: dict[str, str]) -> dict[str, str]:
    """Of those that the folder has. Git and some transfers change line ends."""
    return {
        name: hashlib.sha256((folder / file).read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for name, file in files.items()
        if (folder / file).is_file()
    }


def _side(by_key: dict[str, Any], side: str) -> dict[str, Any]:
    """The agent's side has every key that is not the environment's."""
    return {key: value for key, value in by_key.items() if key.startswith("env.") == (side == "env")}


def _versions(results: pd.Series, side: str) -> list[int]:
    """Counted from 1. A checksum that was not kept, as in a study, is taken to be its neighbour's."""
    checksums = pd.DataFrame([_side(each.checksums, side) for each in results]).ffill().bfill()
    if checksums.columns.empty:
        return [1] * len(results)
    versions = checksums.groupby(list(checksums), sort=False).ngroup() + 1
    if versions.max() > 1:
        first = results.iloc[0].source
        other = results.iloc[versions.idxmax()].source
        say(f"warning: {first} and {other} had different models, ratings or code; see `{side}.version`")
    return versions.tolist()


def _command(folder: Path) -> str:
    return (folder_kind(folder) or "").partition(" ")[0]

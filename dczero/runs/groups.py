"""Pools the seeds of runs whose configs agree, and names each pool by what sets it apart."""

import dataclasses
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dczero.config.train import read_settings
from dczero.figures.groups import Group
from dczero.figures.learning_curve import aligned
from dczero.intervals import mean_interval
from dczero.runs import run_folder
from dczero.runs.folder import Damaged, folder_kind
from dczero.runs.terminal import say
from envs.documents import is_option
from envs.embeddings import load_embeddings
from envs.errors import InputError, suggestion


@dataclasses.dataclass(frozen=True, eq=False)
class Curves:
    """What one folder holds of one agent."""

    folder: Path
    settings: dict[str, Any]  # of the keys that the agent reads
    metrics: pd.DataFrame  # `seed`, `step`, and a column for each metric
    sources: tuple[bytes | None, ...]  # the copies of the files that the config names by path


def find_folders(folders: Sequence[Path], kind: str) -> list[list[Path]]:
    """For each of `folders`, the output folders of that kind that it is, or holds at any depth."""
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
    return [list(_folders_below(folder, kind)) for folder in folders]


def training_curves(folders: Sequence[Path]) -> Iterator[Curves]:
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if (metrics := _read_metrics(folder)) is None:
            say(f"warning: left out {folder}, which has not been evaluated yet")
            continue
        config = run_folder.stored_config(folder)
        if damaged := run_folder.damaged_files(folder):
            say(f"warning: {Damaged(folder / damaged[0])}")
        elif not run_folder.is_finished(folder, config):
            say(f"warning: {folder} is not finished")
        # When a run is saved has no bearing on its numbers.
        read = read_settings(config, but=("seeds", "checkpoint", "compiler"))
        paths = (folder / name for name in (run_folder.MODEL, run_folder.FACTORY, run_folder.AGENT))
        yield Curves(
            folder, read, metrics, tuple(path.read_bytes() if path.is_file() else None for path in paths)
        )


def pool_curves(curves: Iterable[Curves], metric: str) -> list[Group]:
    if not (runs := list(curves)):
        raise InputError("no run has been evaluated yet")
    known = {name for run in runs for name in run.metrics.dropna(axis=1, how="all") if name.isidentifier()}
    known -= {"seed", "step"}
    if metric not in known:
        raise InputError(f"no run has the metric {metric!r}{suggestion(metric, sorted(known))}")

    _check_one_environment(runs)
    keys = _differing_keys(runs)
    pools: dict[tuple[Any, ...], list[Curves]] = {}
    for run in runs:
        if metric in run.metrics and run.metrics[metric].notna().any():
            place = tuple(_place(run.settings[key]) if key in run.settings else () for key in keys)
            pools.setdefault(place, []).append(run)
        else:
            say(f"warning: left out {run.folder}, which has no {metric}")
    return [_pool(pools[place], keys, metric) for place in sorted(pools)]


def _folders_below(folder: Path, kind: str) -> Iterator[Path]:
    for parent, children, _ in os.walk(folder):
        children.sort()
        if folder_kind(Path(parent)) == kind:
            children.clear()
            yield Path(parent)
        elif folder_kind(Path(parent)) == "tune":
            children.clear()  # its runs are on the seeds that were tuned on
        # The walk follows no links, which could loop, but linking to runs is a common way to pick some.
        links = (Path(parent, child) for child in children if Path(parent, child).is_symlink())
        yield from (link for link in links if folder_kind(link) == kind)


def _read_metrics(folder: Path) -> pd.DataFrame | None:
    path = folder / run_folder.METRICS
    if (content := run_folder.read_file(folder, run_folder.METRICS)) is None:
        return None
    try:
        metrics = pd.read_csv(io.BytesIO(content), dtype=float).dropna(how="all")
        metrics = metrics.astype({"seed": int, "step": int})
    except (ValueError, KeyError):
        raise InputError(f"{path} is damaged: expected columns of numbers, with seed and step") from None
    if metrics.duplicated(["seed", "step"]).any():
        raise InputError(f"{path} is damaged: it has two rows for one seed and step")
    return metrics


def _check_one_environment(runs: Sequence[Curves]) -> None:
    """Runs with the same `env` keys share a panel, so a module that their factory reads must be the same."""
    first: dict[str, Curves] = {}
    for run in runs:
        if (own := run_folder.module_checksums(run.folder).get("environment_modules")) is not None:
            keys = repr([item for item in run.settings.items() if item[0].startswith("env.")])
            other = first.setdefault(keys, run)
            if run_folder.module_checksums(other.folder)["environment_modules"] != own:
                raise InputError(
                    f"{other.folder} and {run.folder} have the same `env` keys, but a module that "
                    "env.factory imports changed between them"
                )


def _differing_keys(runs: Sequence[Curves]) -> list[str]:
    """A key that an agent ignores sets nothing apart. An option that only some runs give does."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    return [
        key
        for key in keys
        if len({_place(run.settings[key]) for run in runs if key in run.settings}) > 1
        or (is_option(key) and any(key not in run.settings for run in runs))
    ]


def _place(value: Any) -> tuple[int, Any]:
    """Orders values of any types: unset first, then numbers, text and lists."""
    if value is None or isinstance(value, bool):
        return 0, -1 if value is None else value
    if isinstance(value, int | float):
        return 1, value
    if isinstance(value, list):
        return 3, tuple(map(_place, value))
    return 2, str(value)


def _pool(runs: list[Curves], keys: Sequence[str], metric: str) -> Group:
    curves: dict[int, dict[int, float]] = {}
    for run in sorted(runs, key=lambda run: -run.metrics["step"].max()):
        if not _same_data(run, runs[0]):
            raise InputError(
                f"{runs[0].folder} and {run.folder} have one config but different models, ratings or code"
            )
        for seed, rows in run.metrics.groupby("seed"):
            # A seed that was run twice is one sample; counting both would narrow the interval.
            if seed in curves:
                say(f"warning: left out seed {seed} of {run.folder}, which another run repeats")
            else:
                curves[seed] = rows.set_index("step")[metric].to_dict()
    if any("train_episodes" in run.metrics for run in runs):
        curves = aligned(curves)
    table = pd.DataFrame(curves).sort_index().replace([np.inf, -np.inf], np.nan)
    # A mean over whichever seeds got that far would hide the ones that diverged.
    shared = table.dropna()
    if shared.empty:
        raise InputError(
            f"the seeds pooled with {runs[0].folder} have no step with a value of {metric} in common"
        )
    if shared.index[-1] < table.dropna(how="all").index[-1]:
        say(
            f"warning: the curve with {runs[0].folder} ends at step {shared.index[-1]:,}, where one seed ends"
        )
    settings = {key: runs[0].settings[key] for key in keys if key in runs[0].settings}
    return Group(settings, len(curves), shared.index.to_numpy(), *mean_interval(shared.to_numpy().T))


def _same_data(first: Curves, second: Curves) -> bool:
    """A config names its model, ratings and code by path, and a file may have changed between two runs."""
    for pair in zip(first.sources, second.sources, strict=True):
        if len({source.replace(b"\r\n", b"\n") for source in pair if source is not None}) > 1:
            return False
    stored = (run_folder.module_checksums(run.folder) for run in (first, second))
    modules = [found["agent_modules"] for found in stored if "agent_modules" in found]
    if modules and modules[0] != modules[-1]:
        return False
    embeddings = [run.folder / run_folder.EMBEDDINGS for run in (first, second)]
    if all(path.is_file() for path in embeddings):
        one, other = (load_embeddings(path).singular_values for path in embeddings)
        return one.shape == other.shape and np.allclose(one, other, rtol=1e-8)
    return True

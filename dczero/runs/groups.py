"""Pools the seeds of runs whose configs agree, and names each pool by what sets it apart."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dczero.config.loading import flatten
from dczero.intervals import mean_interval
from dczero.runs import run_folder
from dczero.runs.folder import folder_kind
from dczero.runs.terminal import say
from envs.embeddings import load_embeddings
from envs.errors import InputError, suggestion


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    settings: dict[str, Any]  # of the keys in which the groups differ
    seeds: int
    steps: np.ndarray  # [T], at which every seed has a value
    mean: np.ndarray  # [T]
    half_width: np.ndarray  # [T], NaN for one seed


@dataclasses.dataclass(frozen=True, eq=False)
class _Run:
    folder: Path
    settings: dict[str, Any]
    metrics: pd.DataFrame


def load_groups(folders: Sequence[Path], metric: str) -> list[Group]:
    """`folders` are runs, or hold runs at any depth."""
    runs = [run for folder in _run_folders(folders) if (run := _read_run(folder))]
    if not runs:
        raise InputError("no run has been evaluated yet")
    known = {name for run in runs for name in run.metrics.dropna(axis=1, how="all") if name.isidentifier()}
    known -= {"seed", "step"}
    if metric not in known:
        raise InputError(f"no run has the metric {metric!r}{suggestion(metric, sorted(known))}")

    keys = [key for key in runs[0].settings if len({run.settings[key] for run in runs}) > 1]
    pools: dict[tuple[Any, ...], list[_Run]] = {}
    for run in runs:
        if metric in run.metrics and run.metrics[metric].notna().any():
            pools.setdefault(tuple(run.settings[key] for key in keys), []).append(run)
        else:
            say(f"warning: left out {run.folder}, which has no {metric}")
    # An unset value sorts first.
    order = sorted(pools, key=lambda values: [(value is not None, value) for value in values])
    return [_pool(pools[values], dict(zip(keys, values, strict=True)), metric) for values in order]


def _run_folders(folders: Sequence[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
        runs = list(_runs_below(folder))
        if not runs:
            raise InputError(f"{folder} holds no run of `dczero train`")
        found |= {run.resolve(): run for run in runs}
    return list(found.values())


def _runs_below(folder: Path) -> Iterator[Path]:
    for parent, children, _ in os.walk(folder):
        children.sort()
        if folder_kind(Path(parent)) == run_folder.KIND:
            children.clear()
            yield Path(parent)
        # The walk follows no links, which could loop, but linking to runs is a common way to pick some.
        links = (Path(parent, child) for child in children if Path(parent, child).is_symlink())
        yield from (link for link in links if folder_kind(link) == run_folder.KIND)


def _read_run(folder: Path) -> _Run | None:
    path = folder / run_folder.METRICS
    if not path.is_file():
        say(f"warning: left out {folder}, which has not been evaluated yet")
        return None
    config = run_folder.stored_config(folder)
    if not run_folder.is_finished(folder, config):
        say(f"warning: {folder} is not finished")
    try:
        metrics = pd.read_csv(path, dtype=float).dropna(how="all")
        metrics = metrics.astype({"seed": int, "step": int})
    except (ValueError, KeyError):
        raise InputError(f"{path} is damaged: expected columns of numbers, with seed and step") from None
    if metrics.duplicated(["seed", "step"]).any():
        raise InputError(f"{path} is damaged: it has two rows for one seed and step")
    # When a run is saved has no bearing on its numbers.
    return _Run(folder, flatten(config.model_dump(mode="json", exclude={"seeds", "checkpoint"})), metrics)


def _pool(runs: list[_Run], settings: dict[str, Any], metric: str) -> Group:
    curves: dict[int, pd.Series] = {}
    for run in sorted(runs, key=lambda run: -run.metrics["step"].max()):
        if not _same_data(run.folder, runs[0].folder):
            raise InputError(
                f"{runs[0].folder} and {run.folder} have one config but different models, ratings or code"
            )
        for seed, rows in run.metrics.groupby("seed"):
            # A seed that was run twice is one sample; counting both would narrow the interval.
            if seed in curves:
                say(f"warning: left out seed {seed} of {run.folder}, which another run repeats")
            else:
                curves[seed] = rows.set_index("step")[metric]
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
    return Group(settings, len(curves), shared.index.to_numpy(), *mean_interval(shared.to_numpy().T))


def _same_data(first: Path, second: Path) -> bool:
    """A config names its model file or ratings by path, and the file may have changed between two runs."""
    names = run_folder.MODEL, run_folder.FACTORY, run_folder.EMBEDDINGS
    *exact, embeddings = ([first / name, second / name] for name in names)
    for paths in exact:
        if all(path.is_file() for path in paths):
            return paths[0].read_bytes() == paths[1].read_bytes()
    if all(path.is_file() for path in embeddings):
        one, other = (load_embeddings(path).singular_values for path in embeddings)
        return np.allclose(one, other, rtol=1e-8)
    return True

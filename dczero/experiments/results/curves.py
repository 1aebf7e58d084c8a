"""`dczero plot`: a metric of runs, or the regret of learners, as a curve for each pool of seeds."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dczero.core.intervals import mean_interval
from dczero.experiments.figures.curves import EPISODES, STEPS, Axis, Group, draw_groups, groups_csv
from dczero.experiments.regret import experiment as regret
from dczero.experiments.results.pools import (
    Pool,
    Result,
    Settings,
    differing_keys,
    file_checksums,
    find_folders,
    pool,
    run_checksums,
)
from dczero.runs import run_folder
from dczero.runs.config.loading import flatten
from dczero.runs.config.train import read_settings
from dczero.runs.figures.learning_curve import aligned
from dczero.runs.figures.style import save_figure
from dczero.runs.folder import Damaged, claim_folder, folder_kind, write_whole
from dczero.runs.terminal import say
from envs.errors import InputError, suggestion

DEFAULT_METRIC = "eval_return"
_ENDS_EARLY = "train_episodes"  # a metric only where episodes may, so that the seeds' steps differ


class Curves(NamedTuple):
    groups: list[Group]
    metric: str
    axis: Axis


class _Metrics(NamedTuple):
    folder: Path
    settings: Settings
    checksums: dict[str, str]
    table: pd.DataFrame  # `seed`, `step`, and a column for each metric


def read_curves(folders: Sequence[Path], metric: str = DEFAULT_METRIC) -> Curves:
    runs = {folder: list(find_folders(folder, [run_folder.KIND])) for folder in folders}
    regrets = {folder: list(find_folders(folder, [regret.KIND])) for folder in folders}
    of_regret = any(regrets.values()) and (metric == "regret" or not any(runs.values()))
    distinct: dict[Path, Path] = {}
    for folder, found in (regrets if of_regret else runs).items():
        if not found:
            raise InputError(
                f"{folder} holds no run of `dczero {regret.KIND if of_regret else run_folder.KIND}`"
            )
        distinct |= {each.resolve(): each for each in found}
    read = _of_learners if of_regret else _of_run
    metrics = [each for folder in distinct.values() for each in read(folder)]
    if of_regret and metric == DEFAULT_METRIC:
        metric = "regret"
    return Curves(_groups(metrics, metric), metric, EPISODES if of_regret else STEPS)


def write_curves(curves: Curves, out: Path) -> None:
    kind = "sweep" if folder_kind(out) == "sweep" else "plot"
    with claim_folder(out, kind, wait=True):
        write_whole(out / f"{curves.metric}.csv", groups_csv(curves.groups, curves.axis))
        save_figure(draw_groups(curves.groups, curves.metric, curves.axis), out / curves.metric)


def _of_run(folder: Path) -> Iterator[_Metrics]:
    if (content := run_folder.read_file(folder, run_folder.METRICS)) is None:
        say(f"warning: left out {folder}, which has not been evaluated yet")
        return
    try:
        table = pd.read_csv(io.BytesIO(content), dtype=float).dropna(how="all")
        table = table.astype({"seed": int, "step": int})
    except (ValueError, KeyError):
        raise Damaged(folder / run_folder.METRICS) from None
    if table.duplicated(["seed", "step"]).any():
        raise Damaged(folder / run_folder.METRICS)
    config = run_folder.stored_config(folder)
    if damaged := run_folder.damaged_files(folder):
        say(f"warning: {Damaged(folder / damaged[0])}")
    elif not run_folder.is_finished(folder, config):
        say(f"warning: {folder} is not finished")
    # When a run is saved has no bearing on its numbers.
    settings = read_settings(config, but=("seeds", "checkpoint", "compiler"))
    yield _Metrics(folder, settings, run_checksums(folder, config), table)


def _of_learners(folder: Path) -> Iterator[_Metrics]:
    if not (tables := regret.stored_tables(folder)):
        say(f"warning: left out {folder}, where no agent has finished yet")
        return
    config = regret.stored_config(folder)
    if tables.keys() != set(config.agents):
        say(f"warning: {folder} is not finished")
    settings = flatten(config.model_dump(mode="json", exclude={"seeds", "agents"}))
    for agent, rows in tables.items():
        files = {
            "env.model": regret.MODEL,
            "agent.file": regret.copy_name(agent),
            "agent.modules": regret.copy_name(agent, ".json"),
        }
        table = rows.drop(columns="agent").rename(columns={"episode": "step"})
        yield _Metrics(folder, settings | {"agent": agent}, file_checksums(folder, files), table)


def _groups(runs: Sequence[_Metrics], metric: str) -> list[Group]:
    if not runs:
        raise InputError("no run has been evaluated yet")
    known = {name for run in runs for name in run.table.dropna(axis=1, how="all") if name.isidentifier()}
    known -= {"seed", "step"}
    if metric not in known:
        raise InputError(f"no run has the metric {metric!r}{suggestion(metric, sorted(known))}")

    results = []
    ending_early = set()
    # The longest first, since of a seed that was run twice the first is kept.
    for run in sorted(runs, key=lambda run: -run.table["step"].max()):
        if metric not in run.table or run.table[metric].isna().all():
            say(f"warning: left out {run.folder}, which has no {metric}")
            continue
        by_seed = {seed: rows.set_index("step")[metric] for seed, rows in run.table.groupby("seed")}
        results.append(Result(str(run.folder), run.settings, by_seed, run.checksums))
        if _ENDS_EARLY in run.table:
            ending_early.add(results[-1])
    pools = pool(results)
    keys = differing_keys([each.settings for each in pools])
    pools.sort(key=lambda each: [_place(each.settings[key]) if key in each.settings else () for key in keys])
    return [_group(each, keys, metric, align=not ending_early.isdisjoint(each.results)) for each in pools]


def _group(pooled: Pool[Result], keys: Sequence[str], metric: str, align: bool) -> Group:
    curves = {seed: curve.to_dict() for seed, curve in pooled.by_seed().items()}
    table = pd.DataFrame(aligned(curves) if align else curves).sort_index().replace([np.inf, -np.inf], np.nan)
    # A mean over whichever seeds got that far would hide the ones that diverged.
    shared = table.dropna()
    source = pooled.results[0].source
    if shared.empty:
        raise InputError(f"the seeds pooled with {source} have no step with a value of {metric} in common")
    if shared.index[-1] < table.dropna(how="all").index[-1]:
        say(f"warning: the curve with {source} ends at step {shared.index[-1]:,}, where one seed ends")
    settings = {key: pooled.settings[key] for key in keys if key in pooled.settings}
    return Group(settings, len(curves), shared.index.to_numpy(), *mean_interval(shared.to_numpy().T))


def _place(value: Any) -> tuple[int, Any]:
    """Orders values of any types: unset first, then numbers, text and lists."""
    if value is None or isinstance(value, bool):
        return 0, -1 if value is None else value
    if isinstance(value, int | float):
        return 1, value
    if isinstance(value, list):
        return 3, tuple(map(_place, value))
    return 2, str(value)

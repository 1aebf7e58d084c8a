"""Reads the experiments' folders of format 1. They have no checksums, so files are checked by content."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dczero.config.loading import load_config
from dczero.config.regret import RegretConfig
from dczero.runs.folder import Damaged
from envs.errors import InputError

_RESTORE = "restore it from a copy, or choose another --out"
_Record = dict[str, Any]


def check_regret_config(path: Path) -> None:
    """A config cut at the end of a line would still load, with defaults for the keys that it lost."""
    try:
        load_config(RegretConfig, path)
    except InputError:
        raise Damaged(path, _RESTORE) from None
    text = path.read_bytes()
    if not (text.endswith(b"\n") and b"\nevaluation_cells:" in text):
        raise Damaged(path, _RESTORE)


def regret_model(path: Path, config: RegretConfig) -> Any:
    """The stored model's document, or None if it is lost and the config alone fixes the model."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        if Path(str(config.env.model)).expanduser().exists():
            raise Damaged(path, _RESTORE) from None
        return None


def check_regret_table(path: Path, config: RegretConfig, episodes: np.ndarray) -> None:
    """Each agent must have a regret for every seed and each of `episodes`."""
    table = _read_table(path)
    columns = ["agent", "seed", "episode", "regret", "standard_error"]
    if table is None or table.empty or list(table) != columns or not _are_numbers(table[columns[1:]]):
        raise Damaged(path)
    expected = pd.MultiIndex.from_product([config.seeds, episodes]).to_frame()
    for agent, rows in table.groupby("agent", dropna=False):
        if agent not in config.agents or not np.array_equal(rows[["seed", "episode"]], expected):
            raise Damaged(path)


def read_study(folder: Path) -> tuple[dict[str, _Record], dict[str, pd.DataFrame], tuple[str, ...]]:
    """The records and tables of the cells that are whole, and a line on each damaged file.

    A cell that is not whole can be rebuilt from its folder in `runs/`. Without one, the file is refused.
    """
    paths = {name: folder / f"{name}.csv" for name in _CHECKS}
    read = {name: _read_table(path, whole=False) for name, path in paths.items()}
    tables = {name: table for name, table in read.items() if table is not None and "cell" in table}
    records = _read_records(folder / "cells.json")
    recorded = records or {}
    lost = {
        paths[name]: [
            cell
            for cell, record in recorded.items()
            if name in _tables_of(cell) and not _is_whole(check, tables.get(name), cell, record)
        ]
        for name, check in _CHECKS.items()
    }
    if records is None:
        lost[folder / "cells.json"] = list({cell: 0 for table in tables.values() for cell in table.cell})

    damage = []
    for path, cells in lost.items():
        if not all((folder / "runs" / str(cell)).is_dir() for cell in cells):
            raise Damaged(path, _RESTORE)
        if cells:
            damage.append(str(Damaged(path, f"rebuilding {', '.join(cells)} from {folder / 'runs'}")))
    finished = {
        cell: record for cell, record in recorded.items() if all(cell not in c for c in lost.values())
    }
    kept = {name: table[table.cell.isin(finished)] for name, table in tables.items()}
    return finished, {name: table for name, table in kept.items() if len(table)}, tuple(damage)


def _read_records(path: Path) -> dict[str, _Record] | None:
    try:
        records = json.loads(path.read_bytes())
        return records if all(isinstance(each["settings"], dict) for each in records.values()) else None
    except (FileNotFoundError, ValueError, AttributeError, KeyError, TypeError):
        return None


def _read_table(path: Path, whole: bool = True) -> pd.DataFrame | None:
    """A last line without its end may have lost digits. It is left out, or with `whole`, the table is."""
    try:
        lines, end, rest = path.read_bytes().rpartition(b"\n")
        return None if whole and rest else pd.read_csv(io.BytesIO(lines + end), dtype={"commit": str}).copy()
    except (FileNotFoundError, ValueError):
        return None


def _tables_of(cell: str) -> tuple[str, ...]:
    study, slash, _ = cell.partition("/")
    if not slash:
        return ("timing",) if cell == "timing" else ("curves", "episodes")
    if study == "sweep":
        return "regret", "theorems"
    return ("regret", "features") if cell.endswith("/tractable_ldc_ucb") else ("regret",)


def _is_whole(check: Callable[..., bool], table: pd.DataFrame | None, cell: str, record: _Record) -> bool:
    try:
        return table is not None and check(table[table.cell == cell].drop(columns="cell"), record)
    except (KeyError, AttributeError, TypeError, ValueError):
        return False


def _are_numbers(rows: pd.DataFrame) -> bool:
    numeric = all(map(pd.api.types.is_numeric_dtype, rows.dtypes))
    return numeric and not rows.empty and bool(np.isfinite(rows.to_numpy(float)).all())


def _whole_curves(rows: pd.DataFrame, record: _Record) -> bool:
    settings = record["settings"]
    returns = rows.pivot(index="step", columns="seed", values="eval_return")
    return (
        _are_numbers(returns)
        and set(returns.columns) == set(settings["seeds"])
        and returns.index[0] == 0
        and returns.index[-1] >= settings["steps"]
    )


def _whole_episodes(rows: pd.DataFrame, record: _Record) -> bool:
    seeds = record["settings"]["seeds"]
    return (
        sorted(rows.policy) == sorted(["agent"] * len(seeds) + list(record["monitored_references"]))
        and set(rows.seed.dropna()) == set(seeds)
        and _are_numbers(rows[[str(episode) for episode in range(record["test_episodes"])]])
    )


def _whole_regret(rows: pd.DataFrame, record: _Record) -> bool:
    last = record["settings"]["episodes"]
    episodes = [first * 10**power for power in range(len(str(last))) for first in (1, 2, 3, 5)]
    columns = [str(episode) for episode in episodes if episode <= last]
    return list(rows.seed) == record["settings"]["seeds"] and _are_numbers(rows[columns])


def _whole_features(rows: pd.DataFrame, record: _Record) -> bool:
    # There is a row for each refit, and one comes whenever the episodes have grown by a tenth.
    refits = [1]
    while (following := refits[-1] + max(1, int(refits[-1] * 0.1))) < record["settings"]["episodes"]:
        refits.append(following)
    return list(rows.episode) == refits and _are_numbers(rows)


def _whole_theorems(rows: pd.DataFrame, record: _Record) -> bool:
    return len(rows) == 1 and _are_numbers(rows[["theorem_4_1", "theorem_5_7"]])


def _whole_timing(rows: pd.DataFrame, record: _Record) -> bool:
    sizes = record["settings"]
    expected = 2 * len(sizes["features"]) + len(sizes["exact"]) + len(sizes["grid"])
    return len(rows) == expected and _are_numbers(rows[["size", "seconds"]])


_CHECKS = {
    "curves": _whole_curves,
    "episodes": _whole_episodes,
    "regret": _whole_regret,
    "features": _whole_features,
    "theorems": _whole_theorems,
    "timing": _whole_timing,
}

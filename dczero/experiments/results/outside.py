"""Returns from elsewhere: a table with a row for each seed and episode."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dczero.experiments.results.statistics import Entry, Scale
from dczero.logs.columns import MAX_ROWS
from dczero.runs.tables import as_text
from dczero.runs.terminal import say
from envs.errors import InputError
from envs.tables.files import files_in, stem
from envs.tables.header import Wanted, called, place_of
from envs.tables.reading import SUMMARIES, Column, ordered_ids, read_numbers, read_table

NO_TASK = ""
# The names that each column may have. The first that the header has is taken.
COLUMNS = {
    "task": ("task", "env", "environment"),
    "agent": ("agent", "algorithm", "method", "policy", "label"),
    "seed": ("seed", "run"),
    "episode": ("episode",),
    "return": ("return", "returns", "episode_return", "score", "reward"),
    "floor": ("floor",),
    "ceiling": ("ceiling",),
}


def outside_entries(path: Path, label: str | None) -> list[Entry]:
    """An agent is called by its column, by `label`, or after the file."""
    rows = _read_rows(path)
    if label and "agent" in rows and rows.agent.nunique() > 1:
        rows["agent"] = f"{label}: " + rows.agent
    elif label or "agent" not in rows:
        rows["agent"] = label or stem(path.name)
    rows["task"] = rows.get("task", NO_TASK)
    return [_entry(own, str(path)) for _, own in rows.groupby(["task", "agent"], sort=False)]


class _Header(Wanted):
    def count_among(self, names: Sequence[str]) -> int:
        return len(self._found(names))

    def places(self, names: Sequence[str]) -> dict[str, int]:
        found = self._found(names)
        if "return" not in found or not found.keys() & {"seed", "episode"}:
            raise InputError(
                f"needs a header with the columns seed, episode and return; it has {', '.join(names)[:120]!r}"
            )
        return {role: place_of(name, names, role) for role, name in found.items()}

    def _found(self, names: Sequence[str]) -> dict[str, str]:
        matches = {role: [name for name in known if called(name, names)] for role, known in COLUMNS.items()}
        return {role: known[0] for role, known in matches.items() if known}


def _read_rows(path: Path) -> pd.DataFrame:
    """A column for each role. The index says where each row is in the file."""
    if len(files := files_in(path)) > 1:
        raise InputError(f"{path} holds {len(files)} tables; pass each by itself")
    table = read_table(files, _Header(), MAX_ROWS)
    for column in table.values():
        text = column.texts[last := column.codes[-1]]
        if text.lower().rstrip(":") in SUMMARIES and np.sum(column.codes == last) == 1 < len(column.codes):
            say(f"warning: left out the last row of {path}, which is called {text!r}")
            table = {role: each.of_rows(slice(-1)) for role, each in table.items()}
            break
    rows = pd.DataFrame({role: _values(role, column) for role, column in table.items()})
    places = table["return"].places
    return rows.set_index(pd.MultiIndex.from_product([places.sources, places.number]))


def _values(role: str, column: Column) -> Any:
    if role in ("return", *Scale._fields):
        values = read_numbers(column, role)
        if role == "return" and np.isnan(values).any():
            raise InputError(f"{column.where(np.isnan(values))} is no return; write a finite number")
        return values[column.codes]
    if role in ("seed", "episode"):
        ids, places = ordered_ids(column)
        if (places < 0).any():
            raise InputError(f"{column.where(places < 0)} names no {role}")
        return pd.Categorical.from_codes(places[column.codes], ids.astype(str))
    plain = column.texts.str.normalize("NFKC").str.casefold()
    if (empty := plain.str.strip() == "").any():
        raise InputError(f"{column.where(empty)} names no {role}")
    if (again := plain.duplicated()).any():
        raise InputError(f"{column.where(again)} is also spelled another way; spell it one way")
    # Takes off the apostrophe that our own `returns.csv` puts before what looks like a formula.
    return np.array([text[1:] if as_text(text[1:]) == text else text for text in column.texts], object)[
        column.codes
    ]


def _refuse(texts: pd.Series, wrong: np.ndarray | pd.Series, fault: str) -> None:
    if wrong.any():
        (unit, number), text = next(texts[wrong].items())
        raise InputError(f"{unit} {number:,}: the {texts.name} {f'{text[:40]!r} ' * bool(text)}{fault}")


def _entry(rows: pd.DataFrame, source: str) -> Entry:
    task = rows.task.iloc[0]
    agent = rows.agent.iloc[0]
    numbered = "episode" in rows
    rows = rows.assign(seed=rows.get("seed", "0"), episode=rows.get("episode", "0"))
    if (repeats := rows.duplicated(["seed", "episode"])).any():
        fault = "comes twice with one episode" if numbered else "comes twice"
        remedy = "add a column called agent or task" if numbered else "add a column called episode"
        _refuse(rows.seed, repeats, f"{fault}; {remedy} that tells the rows apart")
    counts = rows.groupby("seed", observed=True).size()
    if counts.nunique() > 1:
        raise InputError(
            f"{source}: the seeds of {agent[:40]!r} must have as many episodes each, "
            f"but seed {counts.idxmin()} has "
            f"{counts.min():,} and seed {counts.idxmax()} has {counts.max():,}; a row may be missing"
        )
    rows = rows.sort_values(["seed", "episode"])
    returns, episodes = (rows[name].to_numpy().reshape(len(counts), -1) for name in ("return", "episode"))
    shared = tuple(episodes[0]) if numbered and (episodes == episodes[0]).all() else None
    return Entry(task, agent, returns, tuple(counts.index), shared, source, _scale(rows, source))


def _scale(rows: pd.DataFrame, source: str) -> Scale | None:
    ends = rows.reindex(columns=Scale._fields).dropna(how="all").drop_duplicates()
    if len(ends) > 1 or not (ends.floor < ends.ceiling).all():
        raise InputError(f"{source}: a task must have one floor, and one ceiling above it")
    return Scale(*ends.iloc[0]) if len(ends) else None

"""Returns from elsewhere: a table with a row for each seed and episode."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dczero.experiments.compare.entries import Entry, Scale
from dczero.figures.spreadsheet import as_text
from dczero.logs.columns import MAX_ROWS, called
from dczero.logs.table import file_chunks
from dczero.runs.terminal import say
from envs.errors import InputError
from envs.ratings.cells import SUMMARIES, ordered_ids, rating_values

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
    try:
        rows = _read_rows(path)
        if label and "agent" in rows and rows.agent.nunique() > 1:
            rows["agent"] = f"{label}: " + rows.agent
        elif label or "agent" not in rows:
            rows["agent"] = label or re.sub(r"(?<=.)\.\w+(\.(gz|bz2|xz|zip))?$", "", path.name)
        rows["task"] = rows.get("task", NO_TASK)
        return [_entry(own, str(path)) for _, own in rows.groupby(["task", "agent"], sort=False)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class _Header:
    """Notes which of the columns the file has."""

    roles: Sequence[str] = ()

    def count_among(self, names: Sequence[str]) -> int:
        return len(self._found(names))

    def places(self, names: Sequence[str]) -> tuple[int, ...]:
        found = self._found(names)
        if "return" not in found or not found.keys() & {"seed", "episode"}:
            raise InputError(
                f"needs a header with the columns seed, episode and return; it has {', '.join(names)[:120]!r}"
            )
        for places in found.values():
            if len(places) > 1:
                raise InputError(f"has {len(places)} columns called {names[places[0]]!r}; rename all but one")
        self.roles = list(found)
        return tuple(places[0] for places in found.values())

    def _found(self, names: Sequence[str]) -> dict[str, list[int]]:
        matches = {
            role: [at for name in known if (at := called(name, names))] for role, known in COLUMNS.items()
        }
        return {role: places[0] for role, places in matches.items() if places}


def _read_rows(path: Path) -> pd.DataFrame:
    """A column for each role. The index says where each row is in the file."""
    header, parts = _Header(), []
    for chunk in file_chunks(path, header, say):
        texts = [np.array(cells.texts, object)[cells.codes] for cells in chunk.columns]
        part = pd.DataFrame(dict(zip(header.roles, texts, strict=True)), dtype=object)
        part.index = pd.MultiIndex.from_product([[chunk.unit], chunk.first + part.index])
        parts.append(part[(part != "").any(axis=1)])
        if sum(map(len, parts)) > MAX_ROWS:
            raise InputError(f"has more than the limit of {MAX_ROWS:,} rows")
    if not sum(map(len, parts)):
        raise InputError("has no rows")
    rows = pd.concat(parts)
    for role, text in rows.iloc[-1].items():
        if len(rows) > 1 and text.lower().rstrip(":") in SUMMARIES and (rows[role] == text).sum() == 1:
            say(f"warning: left out the last row of {path}, which is called {text!r}")
            rows = rows.iloc[:-1].copy()
            break
    for role in rows:
        if role not in Scale._fields:
            _refuse(rows[role], rows[role] == "", "is empty")
        rows[role] = (_numbers if role in ("return", *Scale._fields) else _names)(rows[role])
    return rows


def _numbers(texts: pd.Series) -> np.ndarray:
    # One number such as 0,25 shows that the commas of the column are decimal ones.
    commas = texts.str.fullmatch(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))").any()
    spelled = (texts.str.replace(",", ".") if commas else texts).str.replace("\u2212", "-")
    values = rating_values(list(spelled), np.float64)[0]
    _refuse(texts, np.isnan(values) & (texts != ""), "should be a finite number, with no thousands separator")
    return values


def _names(texts: pd.Series) -> pd.Series:
    if texts.name in ("task", "agent"):
        spellings: dict[str, str] = {}
        for text in texts.unique():
            if (first := spellings.setdefault(unicodedata.normalize("NFKC", text).casefold(), text)) != text:
                _refuse(texts, texts == text, f"is also spelled {first[:40]!r}; spell it one way")
        # Takes off the apostrophe that our own `returns.csv` puts before what looks like a formula.
        return texts.map({text: text[1:] if as_text(text[1:]) == text else text for text in set(texts)})
    codes, distinct = pd.factorize(texts)
    ids, places = ordered_ids(list(distinct), str(texts.name))
    _refuse(texts, places[codes] < 0, f"names no {texts.name}")
    return pd.Series(pd.Categorical.from_codes(places[codes], ids.astype(str)), texts.index)


def _refuse(texts: pd.Series, wrong: np.ndarray | pd.Series, fault: str) -> None:
    if wrong.any():
        (unit, number), text = next(texts[wrong].items())
        raise InputError(f"{unit} {number:,}: the {texts.name} {f'{text[:40]!r} ' * bool(text)}{fault}")


def _entry(rows: pd.DataFrame, source: str) -> Entry:
    task, agent, numbered = rows.task.iloc[0], rows.agent.iloc[0], "episode" in rows
    rows = rows.assign(seed=rows.get("seed", "0"), episode=rows.get("episode", "0"))
    if (repeats := rows.duplicated(["seed", "episode"])).any():
        fault = "comes twice with one episode" if numbered else "comes twice"
        remedy = "add a column called agent or task" if numbered else "add a column called episode"
        _refuse(rows.seed, repeats, f"{fault}; {remedy} that tells the rows apart")
    counts = rows.groupby("seed", observed=True).size()
    if counts.nunique() > 1:
        raise InputError(
            f"the seeds of {agent[:40]!r} must have as many episodes each, but seed {counts.idxmin()} has "
            f"{counts.min():,} and seed {counts.idxmax()} has {counts.max():,}; a row may be missing"
        )
    rows = rows.sort_values(["seed", "episode"])
    returns, episodes = (rows[name].to_numpy().reshape(len(counts), -1) for name in ("return", "episode"))
    shared = tuple(episodes[0]) if numbered and (episodes == episodes[0]).all() else None
    return Entry(task, agent, returns, tuple(counts.index), shared, source, _scale(rows))


def _scale(rows: pd.DataFrame) -> Scale | None:
    ends = rows.reindex(columns=Scale._fields).dropna(how="all").drop_duplicates()
    if len(ends) > 1 or not (ends.floor < ends.ceiling).all():
        raise InputError("a task must have one floor, and one ceiling above it")
    return Scale(*ends.iloc[0]) if len(ends) else None

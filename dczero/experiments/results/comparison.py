"""`dczero compare`: its tables, what a reader must know about them, and the files that hold both."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dczero.core.wording import counted, decimals
from dczero.experiments.results.entries import Source, gather
from dczero.experiments.results.statistics import (
    Entry,
    Pair,
    aggregate_tables,
    by_task,
    difference_table,
    mean_table,
    pair_up,
)
from dczero.runs.folder import check_folder, claim_folder, write_whole
from dczero.runs.tables import to_csv, to_latex, to_markdown
from envs.errors import InputError, suggestion

KIND = "compare"
TITLES = {
    "means": "Mean return",
    "differences": "Difference in return, a - b",
    "iqm": "Interquartile mean of the scores, across tasks",
    "improvement": "Probability that a seed of a beats a seed of b, across tasks",
}
_LABELS = "task", "agent", "a", "b"
_FORMATS = "csv", "md", "tex"
_NAMES_IN_A_NOTE = 6


def compare(
    sources: Sequence[str | Path] | Mapping[str, str | Path] | str | Path,
    *,
    baseline: str | None = None,
    episodes: int = 1000,
    seed: int = 0,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """`dczero compare`: by how much each agent beats each other one, with intervals.

    Args:
        sources: runs, sweeps, studies, or tables of returns. A mapping gives each a label.
        baseline: the label of the one agent that the others are compared with.
        episodes: how many each run plays.
        seed: chooses those episodes.
        out: a folder for the tables. Without it nothing is written.

    Returns:
        What `--json` prints: the rows of `means`, `differences`, `iqm` and `improvement`, and `notes`.
    """
    if isinstance(sources, Mapping):
        named = [Source(Path(path).expanduser(), str(label)) for label, path in sources.items()]
    else:
        paths = [sources] if isinstance(sources, str | os.PathLike) else sources
        named = [Source(Path(path).expanduser(), None) for path in paths]
    folder = None if out is None else Path(out).expanduser()
    return compare_sources(named, baseline, episodes, seed, folder).to_json()


def compare_sources(
    sources: Sequence[Source], baseline: str | None, episodes: int, seed: int, out: Path | None
) -> "Comparison":
    if not sources:
        raise InputError("there is nothing to compare; name some runs or tables")
    for path, _ in sources:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if out and path.resolve().is_relative_to(out.resolve()):
            raise InputError(f"{path} is inside {out}, and would be written over; choose another --out")
    if out:
        check_folder(out, KIND)
    entries, notes = gather(list(dict.fromkeys(sources)), episodes, seed)
    comparison = Comparison.of(entries, baseline, notes)
    if out:
        with claim_folder(out, KIND, wait=True):
            _write(out, comparison, entries)
    return comparison


class Comparison(NamedTuple):
    tables: dict[str, pd.DataFrame]  # some of TITLES
    notes: list[str]

    @classmethod
    def of(
        cls, entries: Sequence[Entry], baseline: str | None = None, notes: Iterable[str] = ()
    ) -> "Comparison":
        agents = list(dict.fromkeys(entry.agent for entry in entries))
        if baseline is not None and baseline not in agents:
            raise InputError(
                f"--baseline: no agent is called {baseline[:80]!r}{suggestion(baseline[:80], agents)}"
            )
        if not (pairs := pair_up(entries, baseline)):
            raise InputError(_why_no_pair(entries))
        tables = {"means": mean_table(entries), "differences": difference_table(pairs)}
        tables |= aggregate_tables(entries, baseline)
        return cls(tables, [*notes, *_cautions(entries, pairs, "iqm" in tables)])

    def to_json(self) -> dict[str, Any]:
        tables = {name: self.tables.get(name, pd.DataFrame()).replace(np.nan, None) for name in TITLES}
        return {name: table.to_dict("records") for name, table in tables.items()} | {"notes": self.notes}

    def spelled(self, name: str) -> pd.DataFrame:
        """A table for the eye, in which every cell is text."""
        rows = []
        for row in self.tables[name].to_dict("records"):
            key = next(key for key in ("mean", "iqm", "probability") if key in row)
            places = decimals(row["high"] - row["low"] if row["high"] > row["low"] else abs(row[key]) / 10)
            cells = {key: str(row[key]) for key in (*_LABELS, "tasks", "seeds", "episodes") if key in row}
            cells |= {
                key: f"{row[key]:.{places}f}",
                "95% interval": _interval(row["low"], row["high"], places),
            }
            if "p" in row:
                cells["corrected interval"] = _interval(row["corrected_low"], row["corrected_high"], places)
                p = row["corrected_p"]
                cells["corrected p"] = "n/a" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
            rows.append(cells)
        return pd.DataFrame(rows)

    def files(self, name: str) -> dict[str, str]:
        """One table in each format, by the file's name."""
        spelled = self.spelled(name)
        notes = [f"{TITLES[name]}.", *self.notes]
        labels = [column for column in spelled if column in _LABELS]
        texts = (
            to_csv(self.tables[name], "%.10g"),
            to_markdown(spelled, labels, notes),
            to_latex(spelled, labels, notes),
        )
        return {f"{name}.{form}": text for form, text in zip(_FORMATS, texts, strict=True)}


def _write(folder: Path, comparison: Comparison, entries: Sequence[Entry]) -> None:
    files = {file: text for name in comparison.tables for file, text in comparison.files(name).items()}
    for file, text in (files | {"returns.csv": to_csv(pd.concat(map(_raw_returns, entries)))}).items():
        write_whole(folder / file, text.encode(errors="backslashreplace"))
    # Those of an earlier comparison would pass for this one's.
    for name in TITLES.keys() - comparison.tables.keys():
        for form in _FORMATS:
            (folder / f"{name}.{form}").unlink(missing_ok=True)


def _raw_returns(entry: Entry) -> pd.DataFrame:
    """As `outside_entries` reads them."""
    seeds, count = entry.returns.shape
    # Episodes that pair with no others get names that no others have.
    unshared = (f"{entry.agent} {number}" for number in range(seeds * count))
    floor, ceiling = entry.scale or (np.nan, np.nan)
    columns = {
        "task": entry.task,
        "agent": entry.agent,
        "seed": np.repeat(entry.seeds, count),
        "episode": list(entry.episodes * seeds if entry.episodes else unshared),
        "return": entry.returns.ravel(),
        "floor": floor,
        "ceiling": ceiling,
    }
    return pd.DataFrame(columns)


def _why_no_pair(entries: Sequence[Entry]) -> str:
    if not entries:
        return "there is no result to compare"
    if len(by_task(entries)) == 1:
        return f"there is only one agent to compare, {entries[0].agent!r}; name another run or file"
    where = _some(f"{entry.source} is on {entry.task}" for entry in entries)
    return f"returns on different environments cannot be paired, and no two agents share one: {where}"


def _cautions(entries: Sequence[Entry], pairs: Sequence[Pair], has_iqm: bool) -> Iterator[str]:
    tasks = by_task(entries)
    compared = {entry for pair in pairs for entry in pair}
    if len(tasks) > 1:
        yield f"There are {len(tasks)} different environments. Agents are paired only within each."
    if alone := _some(f"{each.agent} on {each.task}" for each in entries if each not in compared):
        yield f"Paired with no other agent: {alone}."
    if single := _some(each.agent for each in entries if len(each.seeds) == 1):
        yield (
            f"Only one seed: {single}. An interval then says how that one trained agent does, "
            "and not how training it again would turn out."
        )
    apart = [
        (a, b)
        for a, b in pairs
        if not a.shares_episodes(b) and a.returns.size + b.returns.size > len(a.seeds + b.seeds)
    ]
    if unpaired := _some(
        f"{a.agent} ({a.returns.shape[1]:,}) and {b.agent} ({b.returns.shape[1]:,})" for a, b in apart
    ):
        yield f"Played different episodes, so not paired, which widens the interval: {unpaired}."
    if means := _some(each.agent for each in entries if each.returns.shape[1] == 1):
        yield f"Only one number for each seed, so the luck of the test episodes is left out: {means}."
    if has_iqm and (raw := _some(each.task for each in entries if each.scale is None)):
        yield f"No floor and ceiling, so the interquartile mean takes the returns for scores: {raw}."
    if len(pairs) > 1:
        yield f"The corrected columns allow for all {counted(len(pairs), 'difference')} at once."


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _NAMES_IN_A_NOTE
    shown = "; ".join(distinct[:_NAMES_IN_A_NOTE])
    return f"{shown}; and {rest:,} more" if rest > 0 else shown


def _interval(low: float, high: float, places: int) -> str:
    return "n/a" if math.isnan(low) else f"[{low:.{places}f}, {high:.{places}f}]"

"""The folder of `dczero reproduce`: a record of the finished cells, and the tables that its figures need."""

import contextlib
import dataclasses
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from dczero.figures.style import save_figure
from dczero.legacy.experiments import unrecorded_study
from dczero.runs.folder import (
    MARKER,
    check_folder,
    claim_folder,
    folder_kind,
    is_recorded,
    read_stored,
    store,
    write_whole,
)
from dczero.runs.terminal import say

RECORDS = "cells.json"
RUNS = "runs"
NOT_A_RESULT = "smoke test: not a result"
TABLES = "curves", "episodes", "regret", "features", "theorems", "timing"

Record = dict[str, Any]
Tables = dict[str, pd.DataFrame]


@dataclasses.dataclass(frozen=True)
class Results:
    finished: dict[str, Record]  # by cell
    tables: Tables  # a row's `cell` names the cell that it came from
    damage: tuple[str, ...] = ()  # what was left out of these, and will be rebuilt from `runs/`

    def rows(self, table: str, cell: str) -> pd.DataFrame:
        """As they were added."""
        return self.tables[table].query("cell == @cell").drop(columns="cell").dropna(axis=1, how="all")


def read_results(folder: Path) -> Results:
    """Writes nothing, and needs no lock."""
    if folder_kind(folder) is None:
        return Results({}, {})
    if unrecorded := unrecorded_study(folder / RECORDS):
        return Results(*unrecorded)
    # The record first: whoever adds a cell writes it last.
    finished = json.loads(read_stored(folder, RECORDS) or "")
    files = {
        name: read_stored(folder, f"{name}.csv") for name in TABLES if is_recorded(folder, f"{name}.csv")
    }
    tables = {name: parse_table(text or b"") for name, text in files.items()}
    return Results(finished, tables)


def parse_table(content: bytes) -> pd.DataFrame:
    # The copy joins the columns into one array, without which a table of many episodes is slow to filter.
    return pd.read_csv(io.BytesIO(content), dtype={"commit": str}).copy()


class StudyFolder:
    def __init__(self, path: Path, study: str, size: str) -> None:
        self.path, self.study, self.size = path, study, size
        self._kind = f"reproduce {study} --size {size}"
        self._marker: bytes | None = None
        self._results = Results({}, {})
        check_folder(path, self._kind)
        _ = self.results  # refuses a damaged folder

    @property
    def results(self) -> Results:
        """Read again whenever some process has stored a file, which changes the marker."""
        if (self.path / MARKER).is_file() and (marker := (self.path / MARKER).read_bytes()) != self._marker:
            self._results, self._marker = read_results(self.path), marker
        return self._results

    def prepare(self) -> None:
        with self._claim():
            for damage in self.results.damage:
                say(f"warning: {damage}")

    def add(self, cell: str, record: Record, tables: Tables) -> None:
        """The record goes last, so a cell that was cut short runs again, and its rows are replaced."""
        with self._claim():
            before = self.results
            if not is_recorded(self.path, RECORDS):
                self._store(before.finished, before.tables)
            joined = {}
            for name, rows in tables.items():
                rows = rows.rename(columns=str)
                rows.insert(0, "cell", cell)
                others = [before.tables[name].query("cell != @cell")] if name in before.tables else []
                joined[name] = pd.concat([*others, rows])
            self._store(before.finished | {cell: record}, joined)

    def write_report(self, tables: Mapping[str, pd.DataFrame], figures: Mapping[str, Figure]) -> None:
        """What is worked out from the results, anew at every call."""
        smoke = self.size == "smoke"
        with self._claim():
            for name, table in tables.items():
                labelled = table.assign(note=NOT_A_RESULT) if smoke else table
                write_whole(self.path / f"{name}.csv", labelled.to_csv(index=False, float_format="%.4g"))
            for name, figure in figures.items():
                if smoke:
                    figure.suptitle("Smoke test: not a result")
                save_figure(figure, self.path / name)
        say(f"wrote {self.path}")

    def write_texts(self, texts: Mapping[str, str]) -> None:
        """Further parts of the report, by their files' names."""
        with self._claim():
            for name, text in texts.items():
                write_whole(self.path / name, text)

    def _store(self, finished: dict[str, Record], tables: Tables) -> None:
        for name, table in tables.items():
            store(self.path, f"{name}.csv", table.to_csv(index=False, float_format="%.6g"))
        lines = [f"{json.dumps(name)}: {json.dumps(record)}" for name, record in finished.items()]
        store(self.path, RECORDS, "{\n" + ",\n".join(lines) + "\n}\n")

    def _claim(self) -> contextlib.AbstractContextManager[None]:
        return claim_folder(self.path, self._kind, wait=True)

"""The tables of `dczero reproduce`. They are all that its figures need."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from dczero.runs.folder import write_whole
from envs.errors import InputError

_FINISHED = "cells.json"

Measured = tuple[dict[str, Any], dict[str, pd.DataFrame]]  # notes for a cell's record, and its rows by table


class Results:
    """CSV files whose `cell` column names the run that a row came from, and a record of the finished runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.finished = (
                json.loads((folder / _FINISHED).read_bytes()) if (folder / _FINISHED).exists() else {}
            )
        except ValueError:
            raise InputError(f"{folder / _FINISHED} is damaged; delete it to run everything again") from None

    def holds(self, cell: str, settings: dict[str, Any]) -> bool:
        """Whether `cell` has finished. Refuses one that ran with other settings."""
        if cell in self.finished and self.finished[cell]["settings"] != settings:
            raise InputError(f"{self.folder} holds {cell} with other settings; choose another --out")
        return cell in self.finished

    def add(self, cell: str, record: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
        """The record goes last, so a cell that was cut short runs again, and its rows are replaced."""
        for name, rows in tables.items():
            rows = rows.rename(columns=str)
            rows.insert(0, "cell", cell)
            if (self.folder / f"{name}.csv").exists():
                rows = pd.concat([self.table(name).query("cell != @cell"), rows])
            write_whole(self.folder / f"{name}.csv", rows.to_csv(index=False, float_format="%.6g"))
        self.finished[cell] = record
        lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in self.finished.items()]
        write_whole(self.folder / _FINISHED, "{\n" + ",\n".join(lines) + "\n}\n")

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.folder / f"{name}.csv", dtype={"commit": str})

    def rows(self, name: str, cell: str) -> pd.DataFrame:
        """As they were added."""
        return self.table(name).query("cell == @cell").drop(columns="cell").dropna(axis=1, how="all")

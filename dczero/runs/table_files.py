"""Writes a table in the format that its file's name asks for."""

import gzip
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from dczero.runs.figures.tables import as_text
from dczero.runs.folder import write_whole
from envs.errors import InputError

_NAME = re.compile(r"\.(?:(csv|tsv|jsonl)(\.gz)?|(parquet))$", re.IGNORECASE)


def check_target(path: Path, columns: Sequence[str], force: bool) -> None:
    """Before the work: refuses a file that cannot be an earlier output, since it has other columns."""
    form, packing = _format(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; --out takes a file, such as next.csv")
    if force or not (path.exists() and path.stat().st_size):
        return
    try:
        if form == "parquet":
            found = pq.read_schema(path).names
        elif form == "jsonl":
            found = list(pd.read_json(path, lines=True, nrows=1, compression=packing))
        else:
            found = list(pd.read_csv(path, sep=_separator(form), nrows=0, compression=packing))
    except (ValueError, OSError, EOFError):
        found = []
    if found[: len(columns)] != list(columns):
        raise _taken(path)


def write_table(table: pd.DataFrame, path: Path, force: bool) -> None:
    """The same command gives the same bytes from the same input, so any other content is the user's."""
    form, packing = _format(path)
    if form == "parquet":
        content = table.to_parquet(index=False)
    elif form == "jsonl":
        content = table.to_json(orient="records", lines=True).encode()
    else:
        texts = {
            name: table[name].map(_cell) for name in table if not pd.api.types.is_numeric_dtype(table[name])
        }
        content = table.assign(**texts).to_csv(sep=_separator(form), index=False).encode()
    content = gzip.compress(content, 6, mtime=0) if packing else content
    if not force and path.exists() and path.read_bytes() not in (content, b""):
        raise _taken(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)


def _taken(path: Path) -> InputError:
    return InputError(
        f"{path} is not this command's output from this input; choose another --out, or pass --force"
    )


def _cell(text: str) -> str:
    """No spreadsheet runs a negative number."""
    return text if re.fullmatch(r"-\d+(\.\d+)?", text) else as_text(text)


def _format(path: Path) -> tuple[str, str | None]:
    if not (found := _NAME.search(path.name)):
        raise InputError(
            f"{path}: --out must end in .csv, .tsv or .jsonl, each with .gz or not, or in .parquet"
        )
    return (found[1] or found[3]).lower(), found[2] and "gzip"


def _separator(form: str) -> str:
    return "\t" if form == "tsv" else ","

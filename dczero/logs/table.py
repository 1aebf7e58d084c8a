"""The named columns of a log, as text, from a file of any format or from a DataFrame."""

import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from dczero.logs.columns import MAX_ACTIONS, MAX_RESPONSES, MAX_ROWS, LogColumns
from envs.errors import InputError
from envs.ratings.cells import Cells, Chunk
from envs.ratings.delimited import delimited_chunks
from envs.ratings.json_lines import is_json, json_chunks, json_keys
from envs.ratings.layout import HEAD_LINES, SEPARATORS, Layout, split_line
from envs.ratings.location import RatingsFile, find_ratings
from envs.ratings.parquet import is_parquet, parquet_chunks

CHUNK_ROWS = 250_000
_SPELLINGS = 4  # of one id, which reading allows for before it gives up on a column with too many
_LIMITS = {"action": MAX_ACTIONS, "response": MAX_RESPONSES}


class Wanted(Protocol):
    """Finds the columns to read among the names of a header."""

    def count_among(self, names: Sequence[str]) -> int: ...

    def places(self, names: Sequence[str]) -> tuple[int, ...]: ...


class Column(NamedTuple):
    name: str
    texts: pd.Index  # the distinct ones
    codes: np.ndarray  # [N], each row's place among them
    lines: np.ndarray  # [N], for messages
    unit: str

    def where(self, wrong: np.ndarray) -> str:
        """The start of a message about the first row whose text is one of the `wrong` ones."""
        row = int(wrong[self.codes].argmax())
        return f"{self.unit} {self.lines[row]:,}, column {self.name!r}: {self.texts[self.codes[row]][:40]!r}"


def read_table(
    log: Path | pd.DataFrame, columns: LogColumns, say: Callable[[str], None]
) -> dict[str, Column]:
    """By role, without the rows that are empty."""
    chunks = _frame_chunks(log, columns) if isinstance(log, pd.DataFrame) else file_chunks(log, columns, say)
    parts: dict[str, list[tuple[pd.Index, np.ndarray]]] = {role: [] for role in columns.named}
    lines, unit = [], "line"
    for chunk in chunks:
        filled = ~np.all([cells.equal("") for cells in chunk.columns], axis=0)
        lines.append(chunk.first + np.flatnonzero(filled))
        unit = chunk.unit
        if sum(map(len, lines)) > MAX_ROWS:
            raise InputError(f"has more than the limit of {MAX_ROWS:,} rows; keep a sample of the users")
        for (role, name), cells in zip(columns.named.items(), chunk.columns, strict=True):
            codes, used = pd.factorize(cells.codes[filled])
            parts[role].append((pd.Index(cells.texts, dtype=str)[used], codes.astype(np.int32)))
            if len(used) > _SPELLINGS * _LIMITS.get(role, MAX_ROWS):
                raise too_many(role, name)
    if not sum(map(len, lines)):
        raise InputError("has no rows")
    numbers = np.concatenate(lines)
    return {role: Column(name, *_joined(parts[role]), numbers, unit) for role, name in columns.named.items()}


def too_many(role: str, name: str) -> InputError:
    remedy = "put its values into a few classes" if role == "response" else "merge the rare ones"
    return InputError(f"the column {name!r} has more than the limit of {_LIMITS[role]:,} {role}s; {remedy}")


def _joined(parts: list[tuple[pd.Index, np.ndarray]]) -> tuple[pd.Index, np.ndarray]:
    places, texts = parts[0][0].append([texts for texts, _ in parts[1:]]).factorize()
    starts = np.cumsum([0, *(len(texts) for texts, _ in parts)])
    codes = [places[start + codes].astype(np.int32) for start, (_, codes) in zip(starts, parts, strict=False)]
    return texts, np.concatenate(codes)


def file_chunks(path: Path, columns: Wanted, say: Callable[[str], None]) -> Iterator[Chunk]:
    if not path.is_file():
        raise InputError("is a folder, not a file" if path.is_dir() else "no such file")
    file = find_ratings(path)
    with file.open() as text:
        head = text.read(2**20)
    if is_parquet(head):
        return parquet_chunks(file, columns.places, CHUNK_ROWS)
    if is_json(head):
        return _json_chunks(file, columns)
    return delimited_chunks(file, _layout(head, columns), CHUNK_ROWS, say)


def _json_chunks(file: RatingsFile, columns: Wanted) -> Iterator[Chunk]:
    keys = json_keys(file, CHUNK_ROWS)
    return json_chunks(file, [keys[place] for place in columns.places(keys)], CHUNK_ROWS, truth_values=True)


def _layout(head: str, columns: Wanted) -> Layout:
    """The header is the first line that has the most of the names, whichever separator shows them."""
    if "\0" in head:
        raise InputError("is not a table in UTF-8 text; save it as 'CSV UTF-8'")
    if not head.strip():
        raise InputError("is empty")
    lines = [line[: csv.field_size_limit()] for line in head.split("\n")[:HEAD_LINES]]
    splits = [
        (place, mark, split_line(line, mark)) for place, line in enumerate(lines) for mark in SEPARATORS
    ]
    # A title may hold the names too, as words with spaces between them.
    place, separator, names = max(
        splits, key=lambda each: (columns.count_among(each[2]), each[1] != " " and len(each[2]) > 1)
    )
    return Layout(separator, place + 1, len(names), columns.places(names), names, rated=False)


def _frame_chunks(frame: pd.DataFrame, columns: LogColumns) -> Iterator[Chunk]:
    def cells(column: pd.Series) -> Cells:
        try:
            codes, distinct = pd.factorize(column)
        except TypeError:
            raise InputError(f"the column {column.name!r} holds lists or records") from None
        return Cells([*(str(value).strip() for value in distinct), ""], codes % (len(distinct) + 1))

    places = columns.places([str(name) for name in frame.columns])
    for start in range(0, len(frame), CHUNK_ROWS):
        yield Chunk([cells(frame.iloc[start : start + CHUNK_ROWS, place]) for place in places], start, "row")

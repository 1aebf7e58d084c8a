"""Reads the formats that are not text tables. All values become text, and mean what they do in a CSV file."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from envs.errors import InputError
from envs.tables.header import HEAD_LINES, Wanted

CHUNK_ROWS = 250_000
# Numbers stay text, so that a long id keeps its digits.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_JSON = re.compile(rb"""\s*\[\s*([\[{]|\d+\s*,)|(.*\n){0,4}\s*\{\s*["'][^"']*["']\s*:""")


def is_json(head: bytes) -> bool:
    """Also where the first lines are something else, since JSON split at its commas looks like a header."""
    return bool(_JSON.match(head.removeprefix(b"\xef\xbb\xbf")))


def frame_chunks(frame: pd.DataFrame, wanted: Wanted) -> Iterator[pd.DataFrame]:
    names = [str(name) for name in frame.columns]
    places = wanted.places(names)
    chunk = frame.iloc[:, list(places.values())].set_axis(list(places), axis=1).reset_index(drop=True)
    chunk.attrs = {role: names[place] for role, place in places.items()}
    yield chunk


def parquet_chunks(stream: IO[bytes], wanted: Wanted) -> Iterator[pd.DataFrame]:
    try:
        file = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
        if not file.metadata.num_rows:
            return
        names = _flat_table(pa.Table.from_batches([], file.schema_arrow)).column_names
        # pandas stores row numbers under such a name.
        names = [name for name in names if not name.startswith("__index_level_")]
        chosen = {role: names[place] for role, place in wanted.places(names).items()}
        first = 1
        for batch in file.iter_batches(CHUNK_ROWS, columns=list(dict.fromkeys(chosen.values()))):
            table = _flat_table(pa.Table.from_batches([batch]))
            chunk = pd.DataFrame(
                {role: pd.arrays.ArrowExtensionArray(table[name]) for role, name in chosen.items()}
            )
            chunk.index += first
            chunk.attrs = chosen
            first += len(batch)
            yield chunk
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise InputError(f"cannot be read as Parquet: {' '.join(str(error).split())[:120]}") from None


def _flat_table(table: pa.Table) -> pa.Table:
    """A field of a record becomes a column with a dotted name."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _flat_object(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flat_object(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def json_chunks(text: IO[str], wanted: Wanted) -> Iterator[pd.DataFrame]:
    # An object may leave out a key, so only the whole file shows which there are.
    keys = list(dict.fromkeys(key for row in _objects(text) for key in row))
    chosen = {role: keys[place] for role, place in wanted.places_of_keys(keys).items()}
    text.seek(0)
    rows = ([row.get(key) for key in chosen.values()] for row in _objects(text))
    first = 1
    while some := list(itertools.islice(rows, CHUNK_ROWS)):
        chunk = pd.DataFrame(some, range(first, first + len(some)), list(chosen), dtype=object)
        chunk.attrs = chosen
        first += len(some)
        yield chunk


def _objects(text: IO[str]) -> Iterator[dict[str, Any]]:
    """One for each line, also for an empty one."""
    for number, line in enumerate(text, 1):
        try:
            found = _DECODER.decode(line.lstrip("\ufeff").strip() or "{}")
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            fault = "opens a JSON array" if line.lstrip().startswith("[") else "is not one whole JSON object"
            raise InputError(
                f'line {number:,} {fault}; put one object on each line, such as {{"user": 1, "item": 2}}'
            )
        yield _flat_object(found)


def sheet_as_text(stream: IO[bytes], wanted: Wanted) -> IO[str]:
    """The sheet of a workbook that has the columns."""
    try:
        book = CalamineWorkbook.from_filelike(stream)
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"cannot be read as an .xlsx file: {' '.join(str(error).split())[:120]}") from None
    counts = {
        name: max(wanted.count_among([str(cell).strip() for cell in row]) for row in rows[:HEAD_LINES])
        for name, rows in sheets.items()
        if rows
    }
    if len(best := [name for name, count in counts.items() if count == max(counts.values())]) > 1:
        raise InputError(
            f"the sheets {best[0]!r} and {best[1]!r} could both be the table; save each by itself"
        )
    text = io.StringIO()
    rows = ([_cell(cell) for cell in row] for name in best for row in sheets[name])
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    text.seek(0)
    return text


def _cell(value: object) -> str:
    """A workbook keeps every number as a float, with 15 digits."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.5E}" if abs(value) >= 1e15 else str(value).removesuffix(".0")

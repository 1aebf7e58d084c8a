"""Splits a log that is too large for memory into parts with whole users, by a hash of their ids."""

import contextlib
import math
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dczero.logs.columns import MAX_ROWS, LogColumns
from envs.errors import InputError
from envs.tables.files import File
from envs.tables.reading import Chunk, Column, clean, distinct_texts, id_of, joined, scan

PART_ROWS = 2_000_000
Files: TypeAlias = list[File] | pd.DataFrame
Table = dict[str, Column]


def sampled_table(files: Files, columns: LogColumns, say: Callable[[str], None]) -> tuple[Table, int]:
    """The whole log, or one part of a log past the limit; and the number of rows in the whole."""
    chunks, rows = _whole_or_count(files, columns, MAX_ROWS)
    if chunks:
        table = joined(chunks)
        return table, len(table["action"].codes)
    parts = math.ceil(rows / PART_ROWS)
    sample = (chunk._replace(cells=chunk.cells[part == 0]) for chunk, part in _parted(files, columns, parts))
    table = _joined_part(list(sample))
    say(
        f"the log has {rows:,} rows, so a random sample of one user in {parts:,} is read, "
        f"with all their {len(table['action'].codes):,} rows"
    )
    return table, rows


def table_parts(files: Files, columns: LogColumns) -> Iterator[Table]:
    """One scan sorts the rows into temporary files, and each of those is then read by itself."""
    chunks, rows = _whole_or_count(files, columns, PART_ROWS)
    if chunks:
        table = joined(chunks)
        chunks.clear()
        yield table
        return
    with tempfile.TemporaryDirectory(prefix="dczero-") as folder:
        paths = [Path(folder, f"{part}.parquet") for part in range(math.ceil(rows / PART_ROWS))]
        for path, origins in _write_parts(files, columns, paths).items():
            with pq.ParquetFile(path) as file:
                table = _joined_part(
                    [_read_back(file.read_row_group(group), each) for group, each in enumerate(origins)]
                )
            yield table


def _whole_or_count(files: Files, columns: LogColumns, most_rows: int) -> tuple[list[Chunk], int]:
    """The chunks, or none of them if they have over `most_rows`; and the number of their rows."""
    chunks = []
    rows = 0
    for chunk in scan(files, columns):
        rows += len(chunk.cells)
        chunks.append(chunk)
        if rows > most_rows:
            chunks.clear()
    return chunks, rows


def _parted(files: Files, columns: LogColumns, parts: int) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Each chunk, with the part of each of its rows."""
    owner = "slate" if columns.slate and not columns.user else "user"
    rows = 0
    for chunk in scan(files, columns):
        if owner not in chunk.cells:
            numbers = pd.arrays.ArrowExtensionArray(pa.array(rows + 1 + np.arange(len(chunk.cells))))
            chunk = chunk._replace(
                cells=chunk.cells.assign(user=numbers), names={**chunk.names, "user": "row"}
            )
        rows += len(chunk.cells)
        codes, texts = distinct_texts(chunk, owner)
        yield chunk, (_hashes(texts) % parts)[codes]


def _hashes(ids: pa.Array) -> np.ndarray:
    """The same for all spellings of an id, and for ids that differ in letter case only."""
    plain = pc.ascii_lower(ids).to_numpy(zero_copy_only=False)
    # Most ids have only one spelling, and Python is too slow to look at them all.
    may_vary = pc.match_substring_regex(ids, r"[^\w@-]").to_numpy(zero_copy_only=False)
    plain[may_vary] = [
        unicodedata.normalize("NFKC", id_of(clean(text))).casefold() for text in plain[may_vary]
    ]
    return pd.util.hash_array(plain, categorize=False)


def _write_parts(files: Files, columns: LogColumns, paths: list[Path]) -> dict[Path, list[Chunk]]:
    """For each file that got rows, the chunk that each of its row groups came from, without the cells."""
    origins: dict[Path, list[Chunk]] = {}
    writers = {}
    with contextlib.ExitStack() as stack:
        for chunk, part in _parted(files, columns, len(paths)):
            cells = {"number": pa.array(chunk.cells.index.to_numpy(np.int64))}
            for role in sorted(chunk.cells):
                codes, texts = distinct_texts(chunk, role)
                cells[role] = texts.take(codes)
            table = pa.table(cells)
            for place, rows in pd.Series(part).groupby(part).indices.items():
                path = paths[place]
                if path not in writers:
                    writers[path] = stack.enter_context(pq.ParquetWriter(path, table.schema))
                writers[path].write_table(table.take(rows), row_group_size=len(rows))
                origins.setdefault(path, []).append(chunk._replace(cells=None))
    return dict(sorted(origins.items()))


def _read_back(rows: pa.Table, origin: Chunk) -> Chunk:
    return origin._replace(cells=rows.to_pandas(types_mapper=pd.ArrowDtype).set_index("number"))


def _joined_part(chunks: list[Chunk]) -> Table:
    if not 0 < sum(len(chunk.cells) for chunk in chunks) <= MAX_ROWS:
        raise InputError(
            f"the log is read some users at a time, and a few of them have over {MAX_ROWS // 2:,} rows; "
            "leave those out, or name their episodes as --user"
        )
    return joined(chunks)

"""Reads a table of ratings into a sparse matrix, a million rows at a time."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
import pandas as pd
import scipy.sparse

from envs.errors import InputError
from envs.ratings.cells import ordered_ids, rating_values
from envs.ratings.layout import Layout, find_layout, find_swallowed_row
from envs.ratings.location import RatingsFile
from envs.ratings.matrix import Ratings

CHUNK_ROWS = 1_000_000


def read_ratings(file: RatingsFile, say: Callable[[str], None]) -> Ratings:
    """Says what it read and what it dropped. A repeated (user, movie) pair gets the mean of its ratings."""
    with file.open() as text:
        layout = find_layout(text)
    say(f"layout: {layout}")
    with file.open() as text:
        users, movies, values, rows = _read_columns(text, layout, say)
    (user_ids, user_codes), (movie_ids, movie_codes) = users.finish(), movies.finish()
    complete = (user_codes >= 0) & (movie_codes >= 0)
    count = np.count_nonzero(complete)
    if count < rows:
        say(f"dropped rows that lack a user, a movie or a rating: {rows - count:,}")
        values, user_codes, movie_codes = values[complete], user_codes[complete], movie_codes[complete]
        user_ids, user_codes = _in_use(user_ids, user_codes)
        movie_ids, movie_codes = _in_use(movie_ids, movie_codes)
    if not count:
        raise InputError("holds no ratings")
    say(
        f"read {count:,} ratings from {values.min():g} to {values.max():g}, "
        f"of {len(movie_ids):,} movies by {len(user_ids):,} users"
    )
    matrix = _mean_per_pair(values, (user_codes, movie_codes), (len(user_ids), len(movie_ids)))
    if matrix.nnz < count:
        say(f"rows that repeat a (user, movie) pair: {count - matrix.nnz:,}; each pair gets its mean rating")
    return Ratings(matrix, movie_ids)


class _Cells:
    """A column of a chunk, as its distinct texts and each row's place among them."""

    def __init__(self, column: pd.Series) -> None:
        self.codes, distinct = pd.factorize(column.to_numpy())
        self.texts = [text.strip() for text in distinct]

    def equal(self, text: str | None) -> np.ndarray:
        return (np.array(self.texts, object) == text)[self.codes]


class _IdColumn:
    """Collects a column as small integers, so that memory holds each id's text once."""

    def __init__(self, role: str) -> None:
        self.role = role
        self.numbers: dict[str, int] = {}
        self.chunks = [np.empty(0, np.int32)]

    def add(self, cells: _Cells, rows: np.ndarray) -> None:
        codes = cells.codes[rows]
        used = np.flatnonzero(np.bincount(codes))
        numbers = np.zeros(len(cells.texts), np.int32)
        numbers[used] = [self.numbers.setdefault(cells.texts[i], len(self.numbers)) for i in used.tolist()]
        self.chunks.append(numbers[codes])

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids in order, and each row's place among them."""
        ids, places = ordered_ids(list(self.numbers), self.role)
        numbers, self.chunks = np.concatenate(self.chunks), []
        return ids, places[numbers]


def _read_columns(
    text: IO[str], layout: Layout, say: Callable[[str], None]
) -> tuple[_IdColumn, _IdColumn, np.ndarray, int]:
    """The three columns of the rows that have a rating, and the number of rows that are not empty."""
    users, movies, values = _IdColumn("user"), _IdColumn("movie"), [np.empty(0, np.float32)]
    body, records, rows = _Body(text, layout), 0, 0
    for chunk in _chunks(body, layout):
        first_line = layout.skipped_lines + records + 1
        user, movie, rating, surplus = (_Cells(chunk[column]) for column in (*layout.columns, layout.width))
        if not (fits := surplus.equal("")).all():
            raise _too_many_fields(first_line + int(fits.argmin()), layout)
        numbers, unreadable = (array[rating.codes] for array in rating_values(rating.texts))
        # Files joined end to end repeat their header.
        header = rating.equal(layout.names[2] if layout.names else None)
        no_user, no_movie = user.equal(""), movie.equal("")
        if (wrong := unreadable & ~(header | no_user | no_movie)).any():
            row = wrong.argmax()
            cell = rating.texts[rating.codes[row]]
            raise InputError(
                f"line {first_line + row:,}: the rating {cell[:40]!r} is not a plain, finite number"
            )
        rated = ~(np.isnan(numbers) | no_user | no_movie)
        users.add(user, rated)
        movies.add(movie, rated)
        values.append(numbers[rated])
        records += len(chunk)
        rows += int(np.count_nonzero(~(header | no_user & no_movie & rating.equal(""))))
    if body.lines > records:
        text.seek(0)
        if line := find_swallowed_row(text, layout):
            raise InputError(
                f"line {line:,} is inside quotes opened above it; remove or double the stray quote"
            )
        say(f"lines inside quotes, read as part of the row above: {body.lines - records:,}")
    return users, movies, np.concatenate(values), rows


class _Body(io.TextIOBase):
    """The lines below the header. `::` becomes one character, as pandas' fast parser needs."""

    def __init__(self, text: IO[str], layout: Layout) -> None:
        for _ in range(layout.skipped_lines):
            text.readline()
        self.text, self.colons, self.lines = text, layout.separator == "::", 0

    def read(self, size: int | None = -1, /) -> str:
        block = self.text.read(size or -1) + self.text.readline()
        if "\0" in block:
            raise InputError(f"holds bytes that are not text, after line {self.lines:,}; is it damaged?")
        self.lines += block.count("\n") + (block[-1:] not in "\n")
        return block.replace("::", "\x1f") if self.colons else block


def _chunks(body: _Body, layout: Layout) -> Iterator[pd.DataFrame]:
    # One column more than the header has catches rows whose fields have shifted. Of the columns that are
    # not needed, one byte is kept.
    dtypes = dict.fromkeys(range(layout.width), "S1") | dict.fromkeys(
        [*layout.columns, layout.width], "object"
    )
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
            yield from pd.read_csv(
                body,
                sep={"::": "\x1f", " ": r"\s+"}.get(layout.separator, layout.separator),
                names=range(layout.width + 1),
                dtype=dtypes,
                index_col=False,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=max(1, min(CHUNK_ROWS, 5 * CHUNK_ROWS // layout.width)),
            )
    except pd.errors.ParserError as error:
        if long_row := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_fields(layout.skipped_lines + int(long_row[1]), layout) from None
        if quote := re.search(r"inside string starting at row (\d+)", str(error)):
            line = layout.skipped_lines + int(quote[1]) + 1
            raise InputError(f"line {line:,} opens a quote that is never closed") from None
        raise InputError(" ".join(str(error).split())) from None


def _too_many_fields(line: int, layout: Layout) -> InputError:
    return InputError(
        f"line {line:,} has more than the table's {layout.width} fields; "
        "put quotes around a value that holds the separator"
    )


def _in_use(ids: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    used = np.bincount(codes, minlength=len(ids)) > 0
    return ids[used], (np.cumsum(used, dtype=np.int32) - 1)[codes]


def _mean_per_pair(
    values: np.ndarray, pairs: tuple[np.ndarray, np.ndarray], shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    # scipy adds up the entries of a repeated pair.
    matrix = scipy.sparse.csr_array((values.astype(np.float64), pairs), shape)
    if matrix.nnz < len(values):
        matrix.data /= scipy.sparse.csr_array((np.ones(len(values), np.int32), pairs), shape).data
    matrix.data = matrix.data.astype(np.float32)
    return matrix

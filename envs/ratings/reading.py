"""Reads a file of ratings or clicks into a sparse matrix."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse

from envs.errors import InputError
from envs.ratings.columns import Columns
from envs.tables.cells import ordered_ids, read_numbers
from envs.tables.files import File, files_in, stem
from envs.tables.reading import read_table

_MOVIELENS = Columns(listed=("user", "item", "rating", "-"))  # of the releases that have no header


@dataclasses.dataclass(frozen=True, eq=False)
class Ratings:
    """Rows and columns are in the order of their ids. A rating of 0 is stored like any other."""

    matrix: scipy.sparse.csr_array  # [users, movies]
    movie_ids: np.ndarray  # [movies]
    user_ids: np.ndarray  # [users]
    are_clicks: bool  # then every stored entry is 1


def find_ratings(path: Path) -> File:
    """Among several tables, the one that is named as in a release of MovieLens."""
    files = files_in(path)
    named = [file for file in files if stem(file.name.lower()) == "ratings" or file.name == "u.data"] or files
    if len(named) > 1:
        listed = ", ".join(file.name for file in named[:4]) + ", ..." * (len(named) > 4)
        raise InputError(f"{path}: several files could be the ratings ({listed}); pass one by itself")
    return named[0]


def read_ratings(file: File, say: Callable[[str], None], columns: Columns) -> Ratings:
    """Says what it read and what it dropped. A repeated (user, movie) pair gets the mean of its ratings."""
    table = read_table([file], _MOVIELENS if columns == Columns() and _is_movielens(file) else columns)
    say(f"columns: {', '.join(f'the {role} is {column.name!r}' for role, column in table.items())}")
    (user_ids, user_codes), (movie_ids, movie_codes) = (ordered_ids(table[role]) for role in ("user", "item"))
    user_codes, movie_codes = user_codes[table["user"].codes], movie_codes[table["item"].codes]
    values = np.ones(rows := len(user_codes), np.float32)
    if rating := table.get("rating"):
        values = read_numbers(rating, "rating").astype(np.float32)[rating.codes]
    del table, rating
    complete = (user_codes >= 0) & (movie_codes >= 0) & ~np.isnan(values)
    count = np.count_nonzero(complete)
    if count < rows:
        say(f"dropped rows that lack a user, a movie or a rating: {rows - count:,}")
        values, user_codes, movie_codes = values[complete], user_codes[complete], movie_codes[complete]
        user_ids, user_codes = _in_use(user_ids, user_codes)
        movie_ids, movie_codes = _in_use(movie_ids, movie_codes)
    if not count:
        raise InputError(f"{file}: each of its {rows:,} rows lacks a user, a movie or a rating")
    _mention_stray_ids(user_ids, "user", say)
    _mention_stray_ids(movie_ids, "movie", say)
    clicks = bool(values.min() == values.max() == 1)
    what = "clicks" if clicks else f"ratings from {values.min():g} to {values.max():g}"
    say(f"read {count:,} {what}, of {len(movie_ids):,} movies by {len(user_ids):,} users")
    if clicks:
        say("no rating is read, or every rating is 1, so a movie counts 1 if clicked and 0 if not")
    matrix = _mean_per_pair(values, (user_codes, movie_codes), (len(user_ids), len(movie_ids)))
    if matrix.nnz < count:
        effect = "counts once" if clicks else "gets its mean rating"
        say(f"rows that repeat a (user, movie) pair: {count - matrix.nnz:,}; each pair {effect}")
    return Ratings(matrix, movie_ids, user_ids, clicks)


def _is_movielens(file: File) -> bool:
    """Whether it begins with a user, a movie, a rating and a time, as `ratings.dat` and `u.data` do."""
    with file.open() as text:
        return bool(re.match(r"\d+(::|\t)\d+\1\d(\.\d)?\1\d{9,10}\s", text.read(100)))


def _mention_stray_ids(ids: np.ndarray, role: str, say: Callable[[str], None]) -> None:
    """A few words among numbers are more likely slips than names."""
    words = [text for text in ids if not text.isdecimal()] if ids.dtype == object else []
    if 0 < len(words) <= len(ids) / 20:
        say(f"warning: {role} ids that are not numbers: {len(words):,}, such as {words[0][:40]!r}")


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

"""Reads a file of ratings or clicks into a sparse matrix, and fetches the MovieLens releases by name."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pooch
import requests
import scipy.sparse

from envs.errors import InputError
from envs.ratings.columns import Columns
from envs.tables.files import File, files_in, stem
from envs.tables.reading import ordered_ids, read_numbers, read_table

_MOVIELENS = Columns(listed=("user", "item", "rating", "-"))  # of the releases that have no header
BASE_URL = "https://files.grouplens.org/datasets/movielens/"
SHA256 = {
    "ml-latest-small": "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    "ml-100k": "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    "ml-1m": "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    "ml-10m": "813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862",
    "ml-20m": "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
    "ml-25m": "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    "ml-32m": "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee",
}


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
    user_codes = user_codes[table["user"].codes]
    movie_codes = movie_codes[table["item"].codes]
    values = np.ones(rows := len(user_codes), np.float32)
    if rating := table.get("rating"):
        values = read_numbers(rating, "rating").astype(np.float32)[rating.codes]
    del table, rating
    complete = (user_codes >= 0) & (movie_codes >= 0) & ~np.isnan(values)
    count = np.count_nonzero(complete)
    if count < rows:
        say(f"dropped rows that lack a user, a movie or a rating: {rows - count:,}")
        values = values[complete]
        user_codes = user_codes[complete]
        movie_codes = movie_codes[complete]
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


def fetch_release(name: str, folder: Path, say: Callable[[str], None]) -> Path:
    """The zip of a release, downloaded unless `folder` already holds it with the right checksum."""
    url = f"{BASE_URL}{name}.zip"
    downloader = pooch.HTTPDownloader(progressbar=_Progress(name, say), chunk_size=2**16)
    try:
        return Path(pooch.retrieve(url, SHA256[name], f"{name}.zip", folder, downloader=downloader))
    except requests.exceptions.SSLError:
        cause = "the server's certificate could not be verified"
    except requests.HTTPError as error:
        cause = f"the server answered with status {getattr(error.response, 'status_code', '?')}"
    except requests.RequestException:
        cause = "the connection failed"
    except ValueError:
        cause = "its SHA-256 checksum is not the published one"
    raise InputError(
        f"could not download {url}: {cause}. Download it by hand and pass the zip's path in place of '{name}'"
    )


class _Progress:
    """What pooch asks of a progress bar. Says a line at each tenth, or each 10 MB if the size is unknown."""

    def __init__(self, name: str, say: Callable[[str], None]) -> None:
        self.name = name
        self.say = say
        self.total = self.done = 0

    def update(self, count: int) -> None:
        before = self.done
        self.done = self.done + count
        stride = self.total / 10 or 10**7
        if before // stride < self.done // stride and (not self.total or before < self.total):
            share = f"{min(self.done / self.total, 1):.0%} of " if self.total else ""
            self.say(f"downloading {self.name}: {share}{(self.total or self.done) / 10**6:.1f} MB")

    def reset(self) -> None:
        """pooch counts the whole file again at the end, which `update` passes over."""

    def close(self) -> None:
        self.say(f"checking the checksum of {self.name}")

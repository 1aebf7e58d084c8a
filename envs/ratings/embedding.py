"""Embeddings by a truncated SVD of the centred ratings or clicks, made once for each content and settings."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds

from envs.embeddings import Embeddings, load_embeddings
from envs.errors import InputError
from envs.machine import cache_folder
from envs.ratings.columns import OPTION, Columns, parse_columns
from envs.ratings.reading import SHA256, Ratings, fetch_release, find_ratings, read_ratings
from envs.tables.files import File

# Raise this when a change to reading or factorising gives other embeddings for the same file.
METHOD_VERSION = 3
# Relative to the largest of its kind, a singular value or a vector below this is rounding error.
_NEGLIGIBLE = 1e-7


def embed_ratings(
    source: str, rank: int, min_ratings: int, say: Callable[[str], None], columns: str | None = None
) -> Embeddings:
    """`source` is a file, folder or zip, or else the name of a release."""
    wanted = parse_columns(columns)
    cache = cache_folder()
    file = find_ratings(_local_path(source, cache / "downloads", say))
    say(f"ratings: {file}")
    entry = cache / "embeddings" / _key(file, rank, min_ratings, wanted)
    # An entry that is absent or damaged is made again.
    with contextlib.suppress(InputError, OSError, UnicodeError):
        embeddings = load_embeddings(entry.with_suffix(".npz"))
        for note in entry.with_suffix(".txt").read_bytes().decode().splitlines():
            say(note)
        say("took the embeddings from the cache")
        return embeddings

    notes: list[str] = []

    def say_and_keep(note: str) -> None:
        notes.append(note)
        say(note)

    ratings = read_ratings(file, say_and_keep, wanted)
    try:
        embeddings = factorise(ratings, rank, min_ratings, say_and_keep)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    try:
        _store(entry.with_suffix(".txt"), "\n".join(notes).encode())
        _store(entry.with_suffix(".npz"), embeddings.to_bytes())
    except OSError as error:
        say(f"warning: not cached in {cache} ({error.strerror}); DCZERO_CACHE moves the cache")
    return embeddings


def _local_path(source: str, downloads: Path, say: Callable[[str], None]) -> Path:
    path = Path(os.path.expanduser(source))
    if source and (path.is_file() or path.is_dir()):
        return path
    if source.lower() in SHA256:
        return fetch_release(source.lower(), downloads, say)
    raise InputError(f"{source}: no such file, folder or release; the releases are {', '.join(SHA256)}")


def _key(file: File, rank: int, min_ratings: int, columns: Columns) -> str:
    with file.path.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
    digest.update(repr((METHOD_VERSION, rank, min_ratings, columns)).encode())
    return digest.hexdigest()


def _store(path: Path, content: bytes) -> None:
    # The jobs of a sweep may store the same entry at once, so each writes under a name of its own.
    path.parent.mkdir(parents=True, exist_ok=True)
    own = path.with_name(uuid.uuid4().hex)
    try:
        own.write_bytes(content)
        own.replace(path)
    finally:
        own.unlink(missing_ok=True)


def factorise(ratings: Ratings, rank: int, min_ratings: int, say: Callable[[str], None]) -> Embeddings:
    """The rows of U √Σ and V √Σ, scaled to length 1, where U Σ Vᵀ approximates the centred ratings."""
    matrix, user_ids, movie_ids = _popular_movies(ratings, min_ratings)
    what = "clicks" if ratings.are_clicks else "ratings"
    say(f"kept {matrix.nnz:,} {what} of the {len(movie_ids):,} movies that have at least {min_ratings:,}")
    if rare := len(ratings.movie_ids) - len(movie_ids):
        say(f"dropped movies with fewer: {rare:,}; their {what}: {ratings.matrix.nnz - matrix.nnz:,}")
    if min(matrix.shape) <= rank:
        raise InputError(
            f"too small for rank {rank}, which needs more than {rank} users and movies: {matrix.shape[1]:,} "
            f"of {len(ratings.movie_ids):,} movies have at least {min_ratings:,} {what}, from "
            f"{matrix.shape[0]:,} users; lower the rank or min_ratings"
        )
    centred = _centred_clicks(matrix) if ratings.are_clicks else _centred(matrix)
    users, singular_values, movies = _truncated_svd(centred, rank)
    users, kept_users = _unit_rows(users * np.sqrt(singular_values))
    movies, kept = _unit_rows(movies * np.sqrt(singular_values))
    lost_users = ratings.matrix.shape[0] - len(users)
    lost_movies = len(kept) - len(movies)
    if lost_users or lost_movies:
        say(f"users dropped because their vector is zero: {lost_users:,}; movies: {lost_movies:,}")
    # By way of a list, text becomes an array that needs no pickle.
    user_ids = np.array(user_ids[kept_users].tolist())
    movie_ids = np.array(movie_ids[kept].tolist())
    return Embeddings(users, movies, movie_ids, singular_values, matrix.nnz, min_ratings, user_ids)


def _popular_movies(
    ratings: Ratings, min_ratings: int
) -> tuple[scipy.sparse.csr_array, np.ndarray, np.ndarray]:
    """Their ratings, the ids of the users who rated any of them, and their own ids."""
    popular = np.bincount(ratings.matrix.indices, minlength=len(ratings.movie_ids)) >= min_ratings
    matrix = ratings.matrix[:, popular]
    active = np.diff(matrix.indptr) > 0
    return matrix[active], ratings.user_ids[active], ratings.movie_ids[popular]


def _centred(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    starts = matrix.indptr[:-1]
    counts = np.diff(matrix.indptr)
    values = matrix.data.astype(np.float64)
    values -= np.repeat(np.add.reduceat(values, starts) / counts, counts)
    if not values.any():
        raise InputError(
            "no user's ratings vary, so nothing is left once each user's mean is subtracted; "
            f"to read the rows as clicks, write - for the rating in {OPTION}"
        )
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _centred_clicks(matrix: scipy.sparse.csr_array) -> LinearOperator:
    """A movie that was not clicked counts as 0. The result is dense, so it is left as a difference."""
    users, movies = matrix.shape
    if matrix.nnz == users * movies:
        raise InputError("every user clicked every movie that is kept, so nothing tells them apart")
    means = np.diff(matrix.indptr)[:, None] / movies
    baseline = aslinearoperator(means) @ aslinearoperator(np.ones((1, movies)))
    return aslinearoperator(matrix.astype(np.float64)) - baseline


def _truncated_svd(
    matrix: scipy.sparse.csr_array | LinearOperator, rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    start = np.random.RandomState(0).standard_normal(min(matrix.shape))
    left, values, right = svds(matrix, rank, v0=start)
    order = np.argsort(-values, kind="stable")
    left = left[:, order]
    values = values[order]
    right = right.T[:, order]
    found = np.count_nonzero(values > _NEGLIGIBLE * values[0])
    if found < rank:
        raise InputError(f"the ratings span only {found} dimensions, too few for rank {rank}; lower the rank")
    # An SVD leaves each component's sign open: make its largest entry among the movies positive. Rounding
    # hands a tie to the first movie.
    signs = np.sign(right[np.abs(right).round(9).argmax(0), np.arange(rank)])
    return left * signs, values, right * signs


def _unit_rows(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.linalg.norm(vectors, axis=1)
    kept = lengths > _NEGLIGIBLE * lengths.max()
    return np.ascontiguousarray(vectors[kept] / lengths[kept, None], np.float32), kept

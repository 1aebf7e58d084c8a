"""Embeddings by a truncated SVD of the centred ratings."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from envs.embeddings import Embeddings
from envs.errors import InputError
from envs.ratings.matrix import Ratings

# Relative to the largest of its kind, a singular value or a vector below this is rounding error.
_NEGLIGIBLE = 1e-7


def factorise(ratings: Ratings, rank: int, min_ratings: int, say: Callable[[str], None]) -> Embeddings:
    """The rows of U √Σ and V √Σ, scaled to length 1, where U Σ Vᵀ approximates the centred ratings."""
    matrix, movie_ids = _popular_movies(ratings, min_ratings)
    say(f"kept {matrix.nnz:,} ratings of the {len(movie_ids):,} movies that have at least {min_ratings:,}")
    if rare := len(ratings.movie_ids) - len(movie_ids):
        say(f"dropped movies with fewer: {rare:,}; their ratings: {ratings.matrix.nnz - matrix.nnz:,}")
    if min(matrix.shape) <= rank:
        raise InputError(
            f"too small for rank {rank}, which needs more than {rank} users and movies: {matrix.shape[1]:,} "
            f"of {len(ratings.movie_ids):,} movies have at least {min_ratings:,} ratings, from "
            f"{matrix.shape[0]:,} users; lower the rank or min_ratings"
        )
    users, singular_values, movies = _truncated_svd(_centred(matrix), rank)
    users, _ = _unit_rows(users * np.sqrt(singular_values))
    movies, kept = _unit_rows(movies * np.sqrt(singular_values))
    lost_users, lost_movies = ratings.matrix.shape[0] - len(users), len(kept) - len(movies)
    if lost_users or lost_movies:
        say(f"users dropped because their vector is zero: {lost_users:,}; movies: {lost_movies:,}")
    ids = np.array(movie_ids[kept].tolist())
    return Embeddings(users, movies, ids, singular_values, matrix.nnz, min_ratings)


def _popular_movies(ratings: Ratings, min_ratings: int) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    popular = np.bincount(ratings.matrix.indices, minlength=len(ratings.movie_ids)) >= min_ratings
    matrix = ratings.matrix[:, popular]
    return matrix[np.diff(matrix.indptr) > 0], ratings.movie_ids[popular]


def _centred(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    starts, counts = matrix.indptr[:-1], np.diff(matrix.indptr)
    values = matrix.data.astype(np.float64)
    values -= np.repeat(np.add.reduceat(values, starts) / counts, counts)
    if not values.any():
        raise InputError("no user's ratings vary, so nothing is left once each user's mean is subtracted")
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _truncated_svd(matrix: scipy.sparse.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    start = np.random.RandomState(0).standard_normal(min(matrix.shape))
    left, values, right = scipy.sparse.linalg.svds(matrix, rank, v0=start)
    order = np.argsort(-values, kind="stable")
    left, values, right = left[:, order], values[order], right.T[:, order]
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

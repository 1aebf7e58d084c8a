"""Embeddings by a truncated SVD of the centred ratings or clicks."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds

from envs.embeddings import Embeddings
from envs.errors import InputError
from envs.ratings.columns import OPTION
from envs.ratings.reading import Ratings

# Relative to the largest of its kind, a singular value or a vector below this is rounding error.
_NEGLIGIBLE = 1e-7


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
    lost_users, lost_movies = ratings.matrix.shape[0] - len(users), len(kept) - len(movies)
    if lost_users or lost_movies:
        say(f"users dropped because their vector is zero: {lost_users:,}; movies: {lost_movies:,}")
    # By way of a list, text becomes an array that needs no pickle.
    user_ids, movie_ids = np.array(user_ids[kept_users].tolist()), np.array(movie_ids[kept].tolist())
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
    starts, counts = matrix.indptr[:-1], np.diff(matrix.indptr)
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

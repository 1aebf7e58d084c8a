"""Between a model's tables and the one array [M, D] of features that the likelihood works on."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from tabular.counts import Counts
from tabular.episodes import Episode
from tabular.learner import Known
from tabular.tables import Tables
from tabular.widths import Widths


def pack(initial: Array | np.ndarray, table: Array | np.ndarray) -> Array:
    """From [M] and [T, S, A, X, M] to [M, D]."""
    return jnp.concatenate([initial[None], table.reshape(-1, len(initial))]).T


def unpack(known: Known, features: Array) -> tuple[Array, Array]:
    """From [M, D] to [M] and [T, S, A, X, M]."""
    return features[:, 0], features[:, 1:].T.reshape(*known.shape, -1)


def num_columns(known: Known) -> int:
    """D."""
    return 1 + math.prod(known.shape)


def packed_bound(known: Known) -> Array:
    """The box of Eq. 2, [M, D]."""
    return pack(known.initial_bound, known.feature_bound)


def table_entries(known: Known, episode: Episode) -> tuple[Array, ...]:
    """Where each step of an episode falls in a table [T, S, A, X]."""
    return known.table_of_step(), episode.state, episode.action, episode.context


def step_columns(known: Known, episode: Episode) -> Array:
    """The column of the features that each step adds to σ, [H]."""
    return 1 + jnp.ravel_multi_index(table_entries(known, episode), known.shape, mode="clip")


def optimistic_tables(known: Known, widths: Widths, counts: Counts, features: Array, radius: Array) -> Tables:
    """The model that a learner plans in: r̄, P̂, and the features [M, D] to ± a radius [M, D]."""
    reward, transition = counts.optimistic_model(widths)
    initial_sigma, features = unpack(known, features)
    initial_radius, radius = unpack(known, radius)
    return Tables(
        reward=reward,
        transition=transition,
        features=features,
        radius=radius,
        initial_sigma=initial_sigma,
        initial_radius=initial_radius,
        initial_state=known.initial_state,
        terminal=counts.terminal,
        alpha=known.alpha,
        temperature=known.temperature,
        horizon=known.horizon,
    )

"""The contexts seen so far, in two forms that give the same likelihood.

`EpisodeLog` grows with the episodes and suits any horizon. `PastCounts` grows with the histories of the model
instead, which is far less for a small model and a long run.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from envs.dcmdp import aggregate
from tabular.episodes import Episode
from tabular.feature_vector import num_columns, step_columns, unpack
from tabular.history_tree import HistoryTree
from tabular.learner import Known
from tabular.likelihood import Expansion, add_expansions, data_expansion, penalty_expansion
from tabular.limits import STEPS_PER_PAGE, counts_by_past

Likelihood = Callable[[Array], Expansion]


def empty_data(known: Known, episodes: int) -> "EpisodeLog | PastCounts":
    """Whichever form is the quicker to read."""
    _, states, actions, contexts = known.shape
    small = counts_by_past(states, actions, contexts, known.horizon, episodes)
    return PastCounts.empty(known) if small else EpisodeLog.empty(known, episodes)


class EpisodeLog(NamedTuple):
    """Pages of C episodes. The likelihood reads only those in use, so its cost follows the episodes seen."""

    columns: Array  # [pages, H, C], the column of the features that each step added to σ
    contexts: Array  # [pages, H, C], -1 where no step was taken

    @classmethod
    def empty(cls, known: Known, episodes: int) -> "EpisodeLog":
        per_page = max(1, STEPS_PER_PAGE >> known.horizon.bit_length())  # a power of 2 indexes fastest
        shape = (-(-episodes // per_page), known.horizon, per_page)
        return cls(jnp.zeros(shape, jnp.int32), jnp.full(shape, -1, jnp.int32))

    def add(self, known: Known, episode: Episode, index: Array) -> "EpisodeLog":
        page, place = divmod(index, self.columns.shape[2])
        return EpisodeLog(
            self.columns.at[page, :, place].set(step_columns(known, episode)),
            self.contexts.at[page, :, place].set(jnp.where(episode.valid, episode.context, -1)),
        )

    def likelihood(self, known: Known, regularisation: Array, seen: Array) -> Likelihood:
        """-L of the first `seen` episodes, with its derivatives, as a function of the features."""

        def expand(features: Array) -> Expansion:
            def add_page(page: Array, so_far: Expansion) -> Expansion:
                design = _design(known, self.columns[page])
                contexts = jax.nn.one_hot(self.contexts[page].ravel(), known.shape[3], axis=0)
                return add_expansions(so_far, data_expansion(features, design, contexts, known.temperature))

            pages = -(-seen // self.columns.shape[2])
            return jax.lax.fori_loop(0, pages, add_page, penalty_expansion(features, regularisation))

        return expand


class PastCounts(NamedTuple):
    contexts: Array  # [X, pasts], how often each context followed each past

    @classmethod
    def empty(cls, known: Known) -> "PastCounts":
        return cls(jnp.zeros((known.shape[3], sum(_tree(known).pasts)), jnp.int32))

    def add(self, known: Known, episode: Episode, index: Array) -> "PastCounts":
        tree, steps = _tree(known), jnp.arange(known.horizon)
        # The number of a past is the sum of what each of its steps adds.
        added = tree.grow(jnp.int32(0), steps, episode.state, episode.action, episode.context)
        pasts = tree.past_index(jnp.cumsum(added) - added, steps)
        return PastCounts(self.contexts.at[episode.context, pasts].add(episode.valid.astype(jnp.int32)))

    def likelihood(self, known: Known, regularisation: Array, seen: Array) -> Likelihood:
        """-L with its derivatives, as a function of the features."""
        # σ of a model whose features are the unit vectors is the design vector.
        units = unpack(known, jnp.eye(num_columns(known)))
        design = jnp.concatenate(_tree(known).aggregate(*units, known.alpha), 1)
        contexts = self.contexts.astype(jnp.float32)
        return lambda features: add_expansions(
            data_expansion(features, design, contexts, known.temperature),
            penalty_expansion(features, regularisation),
        )


def _design(known: Known, columns: Array) -> Array:
    """The design vectors [D, H C] of a page."""
    every_column = jnp.arange(num_columns(known))[:, None]

    def visit(step: Array, design: Array) -> Array:
        return design.at[:, step + 1].set(
            aggregate(design[:, step], columns[step] == every_column, known.alpha)
        )

    start = jnp.zeros((len(every_column), *columns.shape)).at[0, 0].set(1)
    return jax.lax.fori_loop(0, known.horizon - 1, visit, start).reshape(len(start), -1)


def _tree(known: Known) -> HistoryTree:
    return HistoryTree(known.initial_state, known.horizon, known.shape[1:])

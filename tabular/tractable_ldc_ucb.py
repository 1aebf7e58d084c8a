"""Tractable LDC-UCB (Algorithm 2). With widths of 0 it is the greedy baseline."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tabular.context_data import EpisodeLog, PastCounts, empty_data
from tabular.counts import Counts
from tabular.episodes import Episode
from tabular.exact_planner import plan_exact
from tabular.feature_vector import num_columns, optimistic_tables, packed_bound, step_columns, table_entries
from tabular.grid_planner import plan_grid
from tabular.learner import Known, Learner
from tabular.likelihood import maximise_likelihood
from tabular.policy import EpsilonGreedy, Policy
from tabular.pytree import pytree, static
from tabular.widths import Widths


class Estimate(NamedTuple):
    """The features as last fitted. The radius is as old as the fit: newer visits have not moved it yet."""

    features: Array  # [M, D], f̂
    radius: Array  # [D], before it is cut to the feature bound
    visits: Array  # [D], n'


class TractableState(NamedTuple):
    counts: Counts
    data: EpisodeLog | PastCounts
    revealing_visits: Array  # [D], the visits that another step followed; a last step reveals nothing of f
    estimate: Estimate


@pytree
class TractableLdcUcb(Learner):
    known: Known
    widths: Widths
    epsilon: Array | float = 0.0  # the share of uniform actions; the paper has none
    grid: tuple[int, int] | None = static(default=None)  # `plan_grid`'s cells and radius_cells; None: exact
    replans: bool = static(default=True)

    def start(self, episodes: int) -> TractableState:
        visits = jnp.zeros(num_columns(self.known), jnp.int32)
        estimate = Estimate(
            0 * packed_bound(self.known), self.widths.feature_radius(visits, jnp.int32(0)), visits
        )
        return TractableState(
            Counts.empty(self.known.shape), empty_data(self.known, episodes), visits, estimate
        )

    def refit(self, state: TractableState, seen: Array, key: Array) -> TractableState:
        """Line 5, and the radii of Lemma 5.2."""
        expand = state.data.likelihood(self.known, self.widths.regularisation, seen)
        features = maximise_likelihood(expand, state.estimate.features, packed_bound(self.known))
        visits = state.revealing_visits
        return state._replace(estimate=Estimate(features, self.widths.feature_radius(visits, seen), visits))

    def plan(self, state: TractableState) -> Policy:
        """Lines 2 and 3."""
        bound, (features, radius, _) = packed_bound(self.known), state.estimate
        lower, upper = jnp.maximum(features - radius, -bound), jnp.minimum(features + radius, bound)
        tables = optimistic_tables(
            self.known, self.widths, state.counts, (upper + lower) / 2, (upper - lower) / 2
        )
        cap = self.known.horizon
        policy = (
            plan_exact(tables, cap)[1] if self.grid is None else plan_grid(tables, *self.grid, cap).policy
        )
        return EpsilonGreedy(policy, self.epsilon)

    def observe(self, state: TractableState, episode: Episode, index: Array) -> TractableState:
        """Line 6."""
        # Each context reveals the column added just before it; the first reveals `initial_sigma`.
        revealed = jnp.pad(step_columns(self.known, episode)[:-1], (1, 0))
        return state._replace(
            counts=state.counts.add(table_entries(self.known, episode), episode, self.known.reward_bound),
            data=state.data.add(self.known, episode, index),
            revealing_visits=state.revealing_visits.at[revealed].add(episode.valid.astype(jnp.int32)),
        )

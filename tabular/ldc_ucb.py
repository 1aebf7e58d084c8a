"""LDC-UCB (Algorithm 1), for small models."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tabular.confidence_set import ConfidenceSet, most_optimistic
from tabular.context_data import PastCounts
from tabular.counts import Counts
from tabular.episodes import Episode
from tabular.exact_planner import plan_exact
from tabular.feature_vector import optimistic_tables, packed_bound, table_entries
from tabular.learner import Known, Learner
from tabular.likelihood import maximise_likelihood
from tabular.policy import Policy
from tabular.pytree import pytree, static
from tabular.widths import Widths


class LdcUcbState(NamedTuple):
    counts: Counts
    data: PastCounts  # the search reads it hundreds of times, so its size must not grow with K
    estimate: Array  # [M, D], f̂
    optimistic: Array  # [M, D], the features that it plans with


@pytree
class LdcUcb(Learner):
    """Searches the confidence set at each refit, and plans in the model that it found until the next."""

    known: Known
    widths: Widths
    replans: bool = static(default=True)

    def start(self, episodes: int) -> LdcUcbState:
        features = 0 * packed_bound(self.known)
        return LdcUcbState(Counts.empty(self.known.shape), PastCounts.empty(self.known), features, features)

    def refit(self, state: LdcUcbState, seen: Array, key: Array) -> LdcUcbState:
        """Line 5, and the search of line 3."""
        region = self.confidence_set(state, seen)
        best = most_optimistic(region, lambda features: self.solve(state, features)[0], state.optimistic, key)
        return state._replace(estimate=region.centre, optimistic=best)

    def plan(self, state: LdcUcbState) -> Policy:
        return self.solve(state, state.optimistic)[1]

    def observe(self, state: LdcUcbState, episode: Episode, index: Array) -> LdcUcbState:
        return state._replace(
            counts=state.counts.add(table_entries(self.known, episode), episode, self.known.reward_bound),
            data=state.data.add(self.known, episode, index),
        )

    def confidence_set(self, state: LdcUcbState, seen: Array) -> ConfidenceSet:
        """Eq. 5, around the most likely features in the box."""
        expand, bound = (
            state.data.likelihood(self.known, self.widths.regularisation, seen),
            packed_bound(self.known),
        )
        centre = maximise_likelihood(expand, state.estimate, bound)
        return ConfidenceSet(expand, centre, expand(centre), self.widths.beta[seen], bound)

    def solve(self, state: LdcUcbState, features: Array) -> tuple[Array, Policy]:
        """The optimal value and policy of one model of Eq. 6."""
        tables = optimistic_tables(self.known, self.widths, state.counts, features, jnp.zeros_like(features))
        return plan_exact(tables, self.known.horizon)

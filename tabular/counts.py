"""The empirical rewards and transitions of §4, and the bonuses on top of them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tabular.episodes import Episode
from tabular.short_axes import largest, total
from tabular.widths import Widths


class Counts(NamedTuple):
    """Statistics for each entry of a table [T, S, ...]: (s, a) for UCBVI, (s, a, x) for LDC-UCB."""

    mean_reward: Array  # [T, S, ...]
    arrivals: Array  # [T, S, ..., S]
    terminal: Array  # [S], the states seen to end an episode

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Counts":
        return cls(jnp.zeros(shape), jnp.zeros((*shape, shape[1]), jnp.int32), jnp.zeros(shape[1], bool))

    @property
    def visits(self) -> Array:
        return total(self.arrivals, -1)

    def add(self, entries: tuple[Array, ...], episode: Episode, reward_bound: Array) -> "Counts":
        """Counts an episode whose steps fell on `entries`, an index into the table."""
        arrivals = self.arrivals.at[(*entries, episode.next_state)].add(episode.valid.astype(jnp.int32))
        # A running mean: a sum in float32 would drift once it dwarfs one reward.
        surprise = jnp.where(episode.valid, episode.reward / reward_bound - self.mean_reward[entries], 0)
        mean_reward = self.mean_reward.at[entries].add(
            surprise / jnp.maximum(total(arrivals[entries], -1), 1)
        )
        ended = (episode.next_state[:, None] == jnp.arange(len(self.terminal))) & episode.terminated[:, None]
        return Counts(mean_reward, arrivals, self.terminal | largest(ended))

    def optimistic_model(self, widths: Widths) -> tuple[Array, Array]:
        """r̄ = r̂ + b^r + b^p (line 2 of Algorithms 1 and 2), and P̂, which is uniform where nothing was tried.

        A state seen to end the episode pays nothing and leads nowhere.
        """
        visits = self.visits
        reward = self.mean_reward + widths.reward_bonus(visits) + widths.transition_bonus(visits)
        transition = jnp.where(
            visits[..., None] > 0, self.arrivals / jnp.maximum(visits, 1)[..., None], 1 / len(self.terminal)
        )
        live = ~self.terminal.reshape(-1, *[1] * (visits.ndim - 2))
        return reward * live, transition * live[..., None]

"""A ring of N whole episodes, on the device. Each step is stored once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.training.acting import Episode


class Replay(NamedTuple):
    episodes: Episode  # each field starts with [N, H]; empty slots have no valid step
    bootstrap: Array  # [N, B], how often each member of the ensemble counts an episode
    cursor: Array  # [], the slot that is overwritten next
    filled: Array  # []


def empty_replay(episode: Episode, capacity: int, members: int) -> Replay:
    """`episode` gives only shapes and types."""
    episodes = jax.tree.map(lambda part: jnp.zeros((capacity, *part.shape), part.dtype), episode)
    return Replay(episodes, jnp.zeros((capacity, members)), jnp.int32(0), jnp.int32(0))


def add_episodes(key: Array, replay: Replay, episodes: Episode) -> Replay:
    count, (capacity, members) = len(episodes.action), replay.bootstrap.shape
    slots = (replay.cursor + jnp.arange(count)) % capacity
    # The Bayesian bootstrap. A lone member has no spread to gain from it.
    bootstrap = jax.random.exponential(key, (count, members)) if members > 1 else 1.0
    return Replay(
        episodes=jax.tree.map(lambda old, new: old.at[slots].set(new), replay.episodes, episodes),
        bootstrap=replay.bootstrap.at[slots].set(bootstrap),
        cursor=(replay.cursor + count) % capacity,
        filled=jnp.minimum(replay.filled + count, capacity),
    )


def sample_episodes(key: Array, replay: Replay, shape: tuple[int, ...]) -> Array:
    return jax.random.randint(key, shape, 0, replay.filled)


def sample_positions(key: Array, replay: Replay, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Slots and steps, uniform over the valid steps."""
    lengths = replay.episodes.feedback.valid.sum(-1)
    ends = jnp.cumsum(lengths)
    drawn = jax.random.randint(key, shape, 0, ends[-1])
    slots = jnp.searchsorted(ends, drawn, side="right")
    return slots, drawn - (ends - lengths)[slots]

"""The memory, for an agent that has plain observations."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dczero.history.dense import Draws
from dczero.history.memory import Memory, Moment, Recall, Remembered
from dczero.history.scales import squash
from dczero.slate import item_vectors, read_slate
from envs.dcmdp import Observation, Spec


@dataclasses.dataclass(frozen=True)
class History:
    """Remembers observations, responses, rewards and each item's own past. `width` is an even number.

    A recall has `state`, [S], and `rows`, [A, R], with a row for each action.
    """

    spec: Spec
    width: int

    def init(self, key: Array, observation: Observation) -> Any:
        """The first weights."""
        return self._memory.init(Draws(key), self._moment(observation, self._items(observation)))

    def empty(self, observation: Observation) -> tuple[Remembered, Array]:
        """What is remembered before an episode's first observation."""
        items = self._items(observation)
        return self._memory.empty(self._moment(observation, items)), items

    def step(self, weights: Any, before: Any, observation: Observation) -> tuple[Any, Recall]:
        """What is remembered after one more observation, and its recall."""
        remembered, recall = self._memory.step(weights, before[0], self._moment(observation, before[1]))
        return (remembered, self._items(observation)), recall

    def scan(self, weights: Any, observations: Observation) -> Recall:
        """The recalls of a whole episode. Every array starts with [H]."""
        earlier = jnp.roll(jax.vmap(self._items)(observations), 1, 0)
        return self._memory.scan(weights, jax.vmap(self._moment)(observations, earlier))

    @property
    def _memory(self) -> Memory:
        return Memory(self.spec, self.width)

    def _items(self, seen: Observation) -> Array:
        return squash(item_vectors(read_slate(seen), self.spec.num_actions))

    def _moment(self, seen: Observation, last_items: Array) -> Moment:
        ids, action = jnp.arange(self.spec.num_actions), jnp.asarray(seen.last_action)
        last = (
            action,
            last_items[action],
            jnp.asarray(seen.last_context),
            squash(jnp.asarray(seen.last_reward)),
        )
        return Moment(squash(seen.shared), self._items(seen), ids, jnp.asarray(seen.step), *last)

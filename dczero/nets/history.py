"""The memory of `default` as plain functions of observations, with a row for each action."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.nets.candidates import Picks
from dczero.nets.layers import with_axes
from dczero.nets.memory import Events, Last, Memory
from dczero.nets.normalisation import symlog
from dczero.nets.scorer import ledger_rows
from envs.dcmdp import Observation, Spec


class Recalled(NamedTuple):
    state: Array  # [S]
    rows: Array  # [A, R]


@dataclasses.dataclass(frozen=True)
class History:
    """Remembers observations, responses, rewards and each item's own past. Inputs count by their arcsinh.

    A recall has `state`, [S], and `rows`, [A, R], with a row for each action. With controls, R is 0.
    """

    spec: Spec
    width: int

    def init(self, key: Array, observation: Observation) -> Any:
        """The first weights."""
        events = with_axes(self._events(observation, observation))
        return Memory(self.spec, self.width).init(key, None, events)["params"]

    def empty(self, observation: Observation) -> tuple[Any, Observation]:
        """What is remembered before an episode's first observation."""

        def after_a_step() -> Any:
            return self.step(self.init(jax.random.key(0), observation), (None, observation), observation)[0]

        return jax.tree.map(jnp.zeros_like, jax.eval_shape(after_a_step))

    def step(self, weights: Any, before: Any, observation: Observation) -> tuple[Any, Recalled]:
        """What is remembered after one more observation, and its recall."""
        past, earlier = before
        past, recall = self._read(weights, past, with_axes(earlier), with_axes(observation))
        return (past, observation), jax.tree.map(lambda part: part[0], recall)

    def scan(self, weights: Any, observations: Observation) -> Recalled:
        """The recalls of a whole episode. Every array starts with [H]."""
        earlier = jax.tree.map(lambda part: jnp.roll(part, 1, 0), observations)
        return self._read(weights, None, earlier, observations)[1]

    def _read(self, weights: Any, past: Any, earlier: Observation, seen: Observation) -> tuple[Any, Recalled]:
        memory = Memory(self.spec, self.width).bind({"params": weights})
        past, recall = memory(past, jax.vmap(self._events)(earlier, seen))
        if self.spec.controls:
            return past, Recalled(recall.state, jnp.zeros((len(recall.state), self.spec.num_actions, 0)))
        catalogue = jax.tree.map(lambda part: part[:, None], jax.vmap(self._catalogue)(seen))
        recalled = ledger_rows(Picks.of(self.spec, seen), recall.ledger, catalogue)
        rows = jnp.concatenate([catalogue.features, recalled], -1)
        return past, Recalled(recall.state, rows[:, 0])

    def _events(self, earlier: Observation, seen: Observation) -> Events:
        picks = Picks.of(self.spec, seen)
        reward = jnp.asarray(seen.last_reward)
        last = Last.of(picks, seen, symlog(earlier.shared), self._catalogue(earlier), reward)
        return Events.of(picks, symlog(seen.shared), seen.step, last)

    def _catalogue(self, seen: Observation) -> Any:
        catalogue = Picks.of(self.spec, seen).catalogue(seen)
        return catalogue and catalogue._replace(features=symlog(catalogue.features))

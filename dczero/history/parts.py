"""The interface of a memory's parts: an event turns a part's state into `decays * state + added`."""

import abc
from typing import Any

import jax
from jax import Array

from dczero.scans import fade


class Part(abc.ABC):
    """Holds settings only. An episode's first event has decays of 0, so one scan can cross many episodes."""

    @abc.abstractmethod
    def effect(self, weights: Any, state: Array, event: Any) -> tuple[Array, Array]:
        """The decays and the additions. Those of a linear part do not depend on the state."""

    def step(self, weights: Any, state: Array, event: Any) -> Array:
        decays, added = self.effect(weights, state, event)
        return decays * state + added

    def scan(self, weights: Any, state: Array, events: Any) -> Array:
        """The state after each of T events. Only a product and a sum are left in the loop."""
        return fade(state, *jax.vmap(self.effect, (None, None, 0))(weights, state, events))

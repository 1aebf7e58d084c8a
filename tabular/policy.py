"""Policies that may depend on the whole history, through a memory of their own."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tabular.pytree import pytree, static


class Policy(abc.ABC):
    """A subclass writes `action_probs`; one that remembers writes `first_memory` and `remember` too."""

    def first_memory(self) -> Any:
        """Any tree of arrays."""
        return jnp.int32(0)

    def remember(self, memory: Any, step: Array, state: Array, action: Array, context: Array) -> Any:
        """The memory after a step."""
        return memory

    @abc.abstractmethod
    def action_probs(self, memory: Any, step: Array, state: Array) -> Array:
        """[A]."""


@pytree
class UniformPolicy(Policy):
    num_actions: int = static()

    def action_probs(self, memory: Any, step: Array, state: Array) -> Array:
        return jnp.full(self.num_actions, 1 / self.num_actions)


@pytree
class EpsilonGreedy(Policy):
    """Follows `policy`, but takes a uniform action at a share `epsilon` of the steps."""

    policy: Policy
    epsilon: Array | float

    def first_memory(self) -> Any:
        return self.policy.first_memory()

    def remember(self, memory: Any, step: Array, state: Array, action: Array, context: Array) -> Any:
        return self.policy.remember(memory, step, state, action, context)

    def action_probs(self, memory: Any, step: Array, state: Array) -> Array:
        probs = self.policy.action_probs(memory, step, state)
        return (1 - self.epsilon) * probs + self.epsilon / len(probs)


def certain(action: Array, num_actions: int) -> Array:
    """The probabilities [A] of a deterministic choice."""
    return jax.nn.one_hot(action, num_actions)

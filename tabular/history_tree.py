"""Numbers every history of a small model, so that a step of dynamic programming is one array operation.

A past is the (s, a, x) of the steps so far; with the current state it makes a history. There are P pasts at
a step, and the one numbered p grows into ((s A + a) X + x) P + p. At the first step there is one past and one
state, the initial one, which counts as state 0.
"""

import itertools

import jax.numpy as jnp
from jax import Array

from envs.dcmdp import aggregate
from tabular.pytree import pytree, static
from tabular.tables import Tables, at_step


@pytree
class HistoryTree:
    initial_state: Array  # []
    horizon: int = static()
    shape: tuple[int, ...] = static()  # S, A, X

    @classmethod
    def of(cls, tables: Tables) -> "HistoryTree":
        return cls(tables.initial_state, tables.horizon, tables.reward.shape[1:])

    @property
    def pasts(self) -> list[int]:
        """P at each step."""
        states, actions, contexts = self.shape
        return [1] + [(actions * contexts) ** h * states ** (h - 1) for h in range(1, self.horizon)]

    def states(self, step: int) -> Array:
        """The states that a step can be in."""
        return jnp.arange(self.shape[0]) if step else self.initial_state[None]

    def rows(self, table: Array, step: int) -> Array:
        """From [T, S, ...] to the rows of `states(step)`."""
        return at_step(table, step) if step else table[0][self.initial_state][None]

    def grow(self, past: Array, step: Array, state: Array, action: Array, context: Array) -> Array:
        """The number of the next past."""
        _, actions, contexts = self.shape
        branch = (jnp.where(step > 0, state, 0) * actions + action) * contexts + context
        return branch * jnp.array(self.pasts)[step] + past

    def past_index(self, past: Array, step: Array) -> Array:
        """Where a past lies when the pasts of all steps are laid end to end."""
        return jnp.array([0, *itertools.accumulate(self.pasts[:-1])])[step] + past

    def history_index(self, past: Array, step: Array, state: Array) -> Array:
        """Where a history lies when the [S, P] arrays of all steps are laid end to end."""
        later = 1 + (self.past_index(jnp.int32(0), step) - 1) * self.shape[0]
        return jnp.where(step > 0, later + state * jnp.array(self.pasts)[step] + past, 0)

    def aggregate(self, initial: Array, features: Array, alpha: Array) -> list[Array]:
        """σ of every past, [M, P] for each step, from its first value [M] and features [T, S, A, X, M]."""
        levels = [initial[:, None]]
        for step in range(self.horizon - 1):
            added = self.rows(features, step).reshape(-1, len(initial)).T
            levels.append(aggregate(levels[-1][:, None], added[..., None], alpha).reshape(len(initial), -1))
        return levels

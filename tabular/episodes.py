"""Plays a policy in the true model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from envs.dcmdp import aggregate
from tabular.policy import Policy
from tabular.short_axes import context_weights, total
from tabular.tables import Tables, at_step


class Episode(NamedTuple):
    """All that a learner sees. Every field is [H]."""

    state: Array
    action: Array
    context: Array
    reward: Array
    next_state: Array
    terminated: Array  # the next state ends the episode
    valid: Array  # false for steps after the end, which a learner must ignore


def play(tables: Tables, policy: Policy, key: Array) -> Episode:
    def step(carry: tuple[Array, Array, Any], inputs: tuple[Array, Array]) -> tuple[Any, Array]:
        (state, sigma, memory), (index, noise) = carry, inputs
        action = _draw(policy.action_probs(memory, index, state), noise[0])
        context = _draw(context_weights(sigma, tables.temperature), noise[1])
        next_state = _draw(at_step(tables.transition, index)[state, action, context], noise[2])
        sigma = aggregate(sigma, at_step(tables.features, index)[state, action, context], tables.alpha)
        memory = policy.remember(memory, index, state, action, context)
        return (next_state, sigma, memory), jnp.stack([state, action, context, next_state])

    steps = jnp.arange(tables.horizon)
    start = tables.initial_state, tables.initial_sigma, policy.first_memory()
    noise = jax.random.uniform(key, (tables.horizon, 3))
    state, action, context, next_state = jax.lax.scan(step, start, (steps, noise))[1].T
    reward = tables.reward[steps % len(tables.reward), state, action, context]
    return Episode(
        state, action, context, reward, next_state, tables.terminal[next_state], ~tables.terminal[state]
    )


def _draw(weights: Array | list[Array], uniform: Array) -> Array:
    """The index at which the running share of `weights` passes `uniform`; never one of weight 0."""
    running = jnp.cumsum(jnp.asarray(weights))
    return total((running <= uniform * running[-1]).astype(jnp.int32))

"""Plays a few seeded episodes of several policies in one program, to see how an environment behaves."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.compiler_flags import quick_to_compile
from envs.dcmdp import Environment, Feedback, Reference, State
from envs.tracing import episodes_at_once

MAX_STEPS = 1000


class Move(NamedTuple):
    key: Array
    state: State
    action: Array
    moved: State
    feedback: Feedback


def probe(
    env: Environment, policies: Mapping[str, Reference], episodes: int, record: Callable[[Move], Any]
) -> Any:
    """What `record` makes of each step. Every array starts with [policies, episodes, steps]."""

    def play(policy: Array, key: Array) -> Any:
        keys = jax.random.split(key, 1 + min(env.spec.horizon, MAX_STEPS))
        first = env.reset(keys[0])
        planned = [reference(first) for reference in policies.values()]

        def step(state: State, key: Array) -> tuple[State, Any]:
            choices = [jnp.asarray(each(jax.random.fold_in(key, 2), state), jnp.int32) for each in planned]
            action = jnp.stack(choices)[policy]
            moved, feedback = env.step(key, state, action)
            return moved, record(Move(key, state, action, moved, feedback))

        return jax.lax.scan(step, first, keys[1:])[1]

    keys, size = jax.random.split(jax.random.key(0), episodes), episodes_at_once(env, episodes)
    batch = jax.jit(jax.vmap(play, (None, 0)), compiler_options=quick_to_compile())

    def of_policy(policy: int) -> Any:
        places = (np.arange(first, first + size) % episodes for first in range(0, episodes, size))
        parts = [batch(policy, keys[chosen]) for chosen in places]
        return jax.tree.map(lambda *each: np.concatenate(each)[:episodes], *parts)

    with jax.default_matmul_precision("highest"):
        return jax.tree.map(lambda *each: np.stack(each), *map(of_policy, range(len(policies))))

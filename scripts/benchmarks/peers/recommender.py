"""The tasks as the peers see them, and the clock that they race against.

A peer runs in its own Python, with this checkout on its path. Its one argument is a JSON object: `task`,
`seed`, `settings`, the `goal` return, the `limit` in seconds, and the time at which it was `started`.
"""

import json
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from dczero.core.rollout import Stream, stream_key
from envs.dcmdp import Environment, State, episode_keys
from envs.outside.satisfaction import long_term_satisfaction


def environment(task: str) -> Environment:
    """All of them have episodes of one length."""
    if task == "memory_chain":
        from envs import GymnaxEnv

        return GymnaxEnv("MemoryChain-bsuite", memory_length=5)
    return long_term_satisfaction()


RACE = json.loads(sys.argv[1])
ENV = environment(RACE["task"])
SPEC = ENV.spec
EPISODES = 64
GROWTH = 1.2  # of the steps, between evaluations


def inputs(state: State) -> Array:
    """What our agents read."""
    seen = ENV.observe(state)
    action = jax.nn.one_hot(seen.last_action, SPEC.num_actions)
    context = jax.nn.one_hot(seen.last_context, SPEC.num_contexts)
    features = jnp.zeros(0) if seen.action_features is None else seen.action_features.ravel()
    reward = RACE["settings"]["reward_scale"] * seen.last_reward
    return jnp.hstack([seen.shared, features, reward, action, context, seen.step / SPEC.horizon])


INPUTS = jax.eval_shape(lambda: inputs(ENV.reset(jax.random.key(0)))).size


def step_or_restart(key: Array, state: State, action: Array, fresh: State) -> tuple[State, Array, Array]:
    """The next state, the reward, and whether the episode ended, in which case the state is `fresh`."""
    state, feedback = ENV.step(key, state, action)
    following = jax.tree.map(lambda new, old: jnp.where(state.done, new, old), fresh, state)
    return following, feedback.reward, state.done


@jax.jit
def evaluation_episodes() -> tuple[State, Array]:
    """The first states and the keys of each step, [H, episodes], on which `dczero train` evaluates."""

    def begin(number: Array) -> tuple[State, Array]:
        reset_key, step_keys, _ = episode_keys(stream_key(0, Stream.MONITORING, number), SPEC.horizon)
        return ENV.reset(reset_key), step_keys

    return jax.vmap(begin, out_axes=(0, 1))(jnp.arange(EPISODES))


def race(train: Callable[[], int], evaluate: Callable[[], float]) -> None:
    """Trains until the goal or the limit, and prints one JSON line. Evaluations are not on the clock."""
    steps = evaluated_at = 0
    seconds = evaluating = 0.0
    best = -float("inf")
    while best < RACE["goal"] and seconds < RACE["limit"]:
        steps += train()
        seconds = time.time() - RACE["started"] - evaluating
        if steps > GROWTH * evaluated_at or seconds >= RACE["limit"]:
            began = time.time()
            best = max(best, evaluate())
            evaluated_at = steps
            evaluating += time.time() - began
    print(json.dumps({"seconds": seconds, "steps": steps, "return": best}))

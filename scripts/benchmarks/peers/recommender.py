"""Attraction and Novelty as the peers see them, and the clock that they race against.

A peer runs in its own Python, with this checkout on its path. Its one argument is a JSON object: `dynamics`,
`seed`, `settings`, the `goal` return, the `limit` in seconds, and the time at which it was `started`.
With `rounds`, it trains at least that many times, so that their median rate leaves compiling out.
"""

import json
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from dczero.keys import Stream, stream_key
from envs.dcmdp import State, episode_keys
from envs.movielens import MovieLensEnv

RACE = json.loads(sys.argv[1])
ENV = MovieLensEnv(RACE["dynamics"])
SPEC = ENV.spec
INPUTS = (SPEC.num_actions + 2) * SPEC.num_contexts + 2 * SPEC.num_actions + 1
EPISODES = 64
SECONDS_BETWEEN_EVALUATIONS = 5.0


def inputs(state: State) -> Array:
    """The dot products that our agents read, those of the last movie and context again, and the past."""
    seen = ENV.observe(state)
    assert seen.per_action is not None and seen.per_context is not None
    products = seen.per_action @ seen.per_context.T
    action = jax.nn.one_hot(seen.last_action, SPEC.num_actions)
    context = jax.nn.one_hot(seen.last_context, SPEC.num_contexts)
    parts = products.ravel(), action @ products, products @ context, action, context
    return jnp.append(jnp.concatenate(parts), seen.step / SPEC.horizon)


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


def race(train: Callable[[], int], evaluate: Callable[[], float], weights: int) -> None:
    """Trains until the goal or the limit, and prints one JSON line. Evaluations are not on the clock."""
    steps, best, stopped, evaluated_at, seconds = 0, -float("inf"), 0.0, 0.0, 0.0
    rounds: list[float] = []
    while best < RACE["goal"] and (seconds < RACE["limit"] or len(rounds) < RACE.get("rounds", 0)):
        began = time.time()
        steps += (added := train())
        rounds.append(added / (time.time() - began))
        seconds = time.time() - RACE["started"] - stopped
        if seconds - evaluated_at > SECONDS_BETWEEN_EVALUATIONS or seconds >= RACE["limit"] > 0:
            began, evaluated_at = time.time(), seconds
            best = max(best, evaluate())
            stopped += time.time() - began
    rate = sorted(rounds)[len(rounds) // 2]
    reached = {"seconds": seconds, "steps": steps, "return": best}
    print(json.dumps(reached | {"steps_per_second": rate, "weights": weights}))

"""Plays a batch of B episodes in simulators. The choices are compiled, from `dczero.rollout`'s actors."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agent import Choice
from dczero.host.batch import Batch
from dczero.programs import Program
from dczero.rollout import Actor, Trace, padded
from dczero.trajectory import Trajectory
from envs.dcmdp import State, keys_of_step
from envs.host_env import HostEnv
from envs.user_code import users_code


class HostRollout:
    """For each episode's number n, `summarise(*play_episode(env, actor(given), key(given, n)))`.

    `given` is any tree of arrays, such as the weights. `who` is what messages call the actor.
    """

    def __init__(
        self,
        env: HostEnv,
        actor: Callable[[Any], Actor],
        key: Callable[[Any, Array], Array],
        summarise: Callable[[Trajectory, Trace], Any],
        who: str,
    ) -> None:
        self._env, self._actor, self._key, self._summarise, self._who = env, actor, key, summarise, who
        self._seeds = _batched(lambda given, number: simulator_seed(key(given, number)))
        self._first_memory = _batched(lambda given, first: actor(given)(first)[1])
        self._choose, self._finish = _batched(self._choice), _batched(self._summary)

    def __call__(self, given: Any, numbers: np.ndarray) -> Any:
        given, numbers = jax.device_put((given, numbers))
        seeds, slate_changes = np.asarray(self._seeds(given, numbers)).tolist(), self._env.spec.slate_changes
        with users_code():
            batch = Batch(self._env, seeds)
        first = jax.device_put(batch.state())
        memory, choices = self._first_memory(given, first), []
        choose = self._choose.start(given, numbers, first, memory, batch.state(slate_changes)).result()
        with users_code():
            while batch.playing:
                choice, memory = choose(given, numbers, first, memory, batch.state(slate_changes))
                batch.step(np.asarray(choice.action), self._who)
                choices.append(choice)
        return self._finish(given, batch.episodes(), _along_time(choices, self._env.spec.horizon))

    def _choice(
        self, given: Any, number: Array, first: State, memory: Any, state: State
    ) -> tuple[Choice, Any]:
        if not self._env.spec.slate_changes:
            state = state._replace(world=first.world._replace(shared=state.world.shared))
        choose, _ = self._actor(given)(first)
        choice, memory = choose(memory, state, keys_of_step(self._key(given, number), state.step)[1])
        return choice._replace(action=jnp.asarray(choice.action, jnp.int32)), memory

    def _summary(self, given: Any, episode: Trajectory, choices: Choice) -> Any:
        # A fault has stopped the batch by now.
        trace = Trace(None, None, choices.estimates, fault=jnp.zeros_like(episode.valid, int))
        return self._summarise(padded(episode._replace(probs=choices.probs, extras=choices.extras)), trace)


def simulator_seed(key: Array) -> Array:
    """Of the episode that has this key. It is below 2³¹, which every generator takes."""
    return jax.random.bits(jax.random.split(key, 3)[0], dtype=jnp.uint32) >> 1


def _along_time(choices: Sequence[Choice], horizon: int) -> Choice:
    """From [B, ...] for each step to [B, H, ...], with zeros after the last."""

    def stack(*steps: Array) -> np.ndarray:
        stacked = np.zeros((len(steps[0]), horizon, *steps[0].shape[1:]), steps[0].dtype)
        for number, part in enumerate(steps):
            stacked[:, number] = part
        return stacked

    return jax.tree.map(stack, *choices)


def _batched(function: Callable[..., Any]) -> Program:
    """Over all its arguments but the first."""

    def over_episodes(given: Any, *episodes: Any) -> Any:
        return jax.vmap(lambda *own: function(given, *own))(*episodes)

    return Program(over_episodes, "actor.episodes or env.horizon")

"""Plays a batch of B episodes in simulators. The choices are compiled, from `dczero.rollout`'s actors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agent import Choice
from dczero.host.batch import Batch
from dczero.keys import stream_key
from dczero.programs import Program
from dczero.rollout import Actor, Summarise, Trace, padded
from dczero.trajectory import Trajectory
from envs.dcmdp import State, keys_of_step
from envs.host_env import HostEnv
from envs.user_code import users_code


class _Given(NamedTuple):
    """What the episodes of a batch share."""

    for_the_actor: Any
    seed: Any
    stream: Any

    def key(self, number: Array) -> Array:
        return stream_key(self.seed, self.stream, number)


class HostRollout:
    """`dczero.rollout.play_batch` in simulators, which raises at the first fault.

    `actor` makes the actor from a tree of arrays, such as the weights. `who` is what messages call it.
    """

    def __init__(self, env: HostEnv, actor: Callable[[Any], Actor], summarise: Summarise, who: str) -> None:
        self._env = env
        self._actor = actor
        self._summarise = summarise
        self._who = who
        self._seeds = _batched(lambda given, number: simulator_seed(given.key(number)))
        self._first_memory = _batched(lambda given, first: actor(given.for_the_actor)(first)[1])
        self._choose = _batched(self._choice)
        self._finish = _batched(self._summary)

    def __call__(self, for_the_actor: Any, seed: Any, stream: Any, numbers: np.ndarray) -> Any:
        given, numbers = jax.device_put((_Given(for_the_actor, seed, stream), numbers))
        seeds = np.asarray(self._seeds(given, numbers)).tolist()
        slate_changes = self._env.spec.slate_changes
        with users_code():
            batch = Batch(self._env, seeds)
        first = jax.device_put(batch.state())
        memory = self._first_memory(given, first)
        choices = []
        choose = self._choose.start(given, numbers, first, memory, batch.state(slate_changes)).result()
        with users_code():
            while batch.playing:
                choice, memory = choose(given, numbers, first, memory, batch.state(slate_changes))
                batch.step(np.asarray(choice.action), self._who)
                choices.append(choice)
        return self._finish(given, batch.episodes(), _along_time(choices, self._env.spec.horizon))

    def _choice(
        self, given: _Given, number: Array, first: State, memory: Any, state: State
    ) -> tuple[Choice, Any]:
        if not self._env.spec.slate_changes:
            state = state._replace(world=first.world._replace(shared=state.world.shared))
        choose, _ = self._actor(given.for_the_actor)(first)
        choice, memory = choose(memory, state, keys_of_step(given.key(number), state.step)[1])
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

"""The trainer for simulators. Only the playing differs: the seeds take turns at it, on every host alike."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import ArrayLike

from dczero.host.rollout import HostRollout
from dczero.programs import Program
from dczero.rollout import Stream, agent_actor, diagnose
from dczero.trainer import Measures, Trainer
from dczero.trajectory import Trajectory, blank_episodes
from envs.dcmdp import SLATE
from envs.host_env import HostEnv


class _Given(NamedTuple):
    weights: Any  # of one seed
    explore: Any
    numbers: Any  # of the agent's template


class HostTrainer(Trainer):
    env: HostEnv

    def programs(self) -> Iterator[tuple[Program, tuple[Any, ...]]]:
        """Learning alone. The programs of playing are small, and the first batch compiles them."""
        counts = self.seeds.astype(np.uint32)
        active = self.seeds >= 0
        episodes = jax.eval_shape(jax.vmap(self._blank_batch), self.shapes().weights)
        yield self.compiled_learn, (self.shapes(), episodes, self.seeds, counts, active, self._numbers)

    def batches_at_once(self) -> int:
        """There is one set of simulators."""
        return 1

    def _play_batch(
        self, weights: Any, seeds: np.ndarray, stream: Stream, first: ArrayLike, active: ArrayLike
    ) -> tuple[Trajectory, Measures]:
        if jax.process_count() > 1:
            weights = multihost_utils.process_allgather(weights, tiled=True)
        weights = jax.device_get(weights)
        firsts = np.broadcast_to(first, seeds.shape)
        played = {}
        for place in np.flatnonzero(np.broadcast_to(active, seeds.shape)).tolist():
            own = jax.tree.map(lambda part, place=place: part[place], weights)
            numbers = (firsts[place] + np.arange(self.episodes)).astype(np.uint32)
            given = _Given(own, np.bool_(stream == Stream.ACTING), self._numbers[0])
            played[place] = self._rollout(given, seeds[place], np.uint32(stream), numbers)
        # Nothing is learnt from the episodes of a seed that waits, so any will do.
        each = [played.get(place, played[min(played)]) for place in range(len(seeds))]
        episodes, measures = jax.tree.map(lambda *parts: np.stack(parts), *each)
        return jax.tree.map(self._spread, episodes), measures

    @functools.cached_property
    def _rollout(self) -> HostRollout:
        def actor(given: _Given) -> Any:
            agent = self._templates[0].filled(given.numbers)
            return agent_actor(self.env, agent, given.weights, given.explore)

        return HostRollout(
            self.env,
            actor,
            lambda episode, trace: (episode, diagnose(episode, trace, self.agent.discount)),
            "the agent",
        )

    def _blank_batch(self, weights: Any) -> Trajectory:
        key = jax.random.key(0)
        spec = self.env.spec
        first = self.env.example_state(key)
        choose, memory = agent_actor(self.env, self.agent, weights, jnp.bool_(True))(first)
        seen = self.env.observe(first)
        choice = choose(memory, first, key)[0]
        episodes, once = (
            blank_episodes(seen, self.episodes, length, choice.probs, choice.extras)
            for length in (spec.horizon, 1)
        )
        slate = {} if spec.slate_changes else {name: getattr(once.observation, name) for name in SLATE}
        return episodes._replace(observation=episodes.observation._replace(**slate))

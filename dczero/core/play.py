"""Plays numbered episodes outside training, in JAX or in simulators, and keeps a summary of each.

An episode follows from its seed, its stream and its number. So an agent, a reference and a user's policy all
meet the same users, in an evaluation, a log, a prediction and an inspection alike.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from dczero.core.host import HostRollout
from dczero.core.programs import Program
from dczero.core.rollout import Actor, Stream, Summarise, Trace, play_batch
from dczero.core.trajectory import Trajectory
from envs.dcmdp import Environment
from envs.faults import refuse_faults
from envs.host_env import HostEnv
from envs.tracing import episodes_at_once

EPISODES_AT_ONCE = 256


class Rollout:
    """One actor in one environment. It compiles once for all values of `given`, a tree of arrays.

    Args:
        actor: makes the actor from `given`.
        who: what messages call the actor.
        varied: makes from `given` the environment that is played. Unset: `env` itself.
        at_once: the most episodes to play side by side.
    """

    def __init__(
        self,
        env: Environment,
        actor: Callable[[Any], Actor],
        summarise: Summarise,
        who: str,
        *,
        varied: Callable[[Any], Environment] | None = None,
        at_once: int = EPISODES_AT_ONCE,
        runs_briefly: bool = False,
    ) -> None:
        def batch(given: Any, seed: Array, stream: Array, numbers: Array) -> tuple[Any, Array]:
            return play_batch(
                varied(given) if varied else env, actor(given), summarise, seed, stream, numbers
            )

        self._spec = env.spec
        self._who = who
        self._at_once = episodes_at_once(env, at_once)
        self._on_host = HostRollout(env, actor, summarise, who) if isinstance(env, HostEnv) else None
        self._compiled = Program(batch, "env.horizon or env.actions", runs_briefly=runs_briefly)

    def play(
        self,
        episodes: int,
        seed: int,
        given: Any = None,
        *,
        stream: Stream = Stream.TESTING,
        first: int = 0,
        report: Callable[[int], None] | None = None,
    ) -> Any:
        """The summaries, as NumPy arrays that start with [episodes]. Raises InputError at a fault."""
        size = min(episodes, self._at_once)
        batches = []
        for done in range(0, episodes, size):
            arguments = (
                given,
                np.int32(seed),
                np.uint32(stream),
                first + done + np.arange(size, dtype=np.int32),
            )
            if self._on_host:
                summaries = self._on_host(*arguments)
            else:
                summaries, faults = self._compiled(*arguments)
                refuse_faults(self._spec, np.asarray(faults)[: episodes - done], self._who)
            batches.append(jax.device_get(summaries))
            if report:
                report(min(done + size, episodes))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:episodes], *batches)


def episode_return(episode: Trajectory, trace: Trace) -> Array:
    """The commonest summary."""
    return episode.reward.sum()

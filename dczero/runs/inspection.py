"""What a trained agent believed in some episodes, beside the truth."""

import jax
import jax.numpy as jnp
from jax import Array

from dczero.figures.inspection import Inspection
from dczero.keys import Stream, stream_key
from dczero.rollout import agent_actor, at_every_step, play_episode
from dczero.runs.player import Player
from envs.errors import InputError
from envs.faults import first_fault, refuse_faults
from envs.host_env import HostEnv


def inspect_episodes(player: Player, first: int, count: int) -> Inspection:
    """Plays those episodes of `dczero evaluate`."""
    env = player.env
    if env.spec.slate_size > 1:
        raise InputError("inspect draws one action and one context for each step, so it cannot show slates")
    if isinstance(env, HostEnv) or not env.tells_logits:
        silent = "a simulator in Python" if isinstance(env, HostEnv) else "an environment with `draw_context`"
        raise InputError(f"inspect draws the true chances of the contexts, which {silent} does not tell")

    def inspect(number: Array) -> tuple[Inspection, Array]:
        actor = agent_actor(env, player.agent, player.weights, jnp.bool_(False))
        episode, trace = play_episode(env, actor, stream_key(0, Stream.TESTING, number))
        assert trace.logits is not None and trace.history_logits is not None
        drawn_from, history = (part[:, :-1] - part[:, -1:] for part in (trace.logits, trace.history_logits))
        features = _steps_of(history, episode.valid, env.spec.alpha)
        seen = Inspection(episode.action, episode.reward, episode.valid, drawn_from, features)
        if "context_logits" in trace.estimates and env.spec.num_features:
            mean = trace.estimates["context_logits"]
            mean = mean[:, :-1] - mean[:, -1:]
            # Several traces have no one f. Take off what the action truly adds, and read f as above.
            learnt = _steps_of(mean - (drawn_from - history), episode.valid, env.spec.alpha)
            seen = seen._replace(logits=mean, features=learnt)
        if "context_spread" in trace.estimates and env.spec.num_features:
            batch = at_every_step(jax.tree.map(lambda part: part[None], episode))
            if (by_member := player.agent.members_features(player.weights, batch)) is not None:
                seen = seen._replace(spread=trace.estimates["context_spread"][:, :-1], features=by_member)
        return seen, first_fault(trace.fault, episode.action)

    with jax.default_matmul_precision("highest"):
        inspection, faults = jax.device_get(
            jax.jit(lambda numbers: jax.lax.map(inspect, numbers))(first + jnp.arange(count))
        )
    refuse_faults(env.spec, faults, "the agent")
    return inspection


def _steps_of(logits: Array, valid: Array, alpha: float) -> Array:
    """The ηf that would lead from each step's logits to the next's."""
    following = jnp.where(valid[:, None], logits, jnp.nan)[1:]
    return jnp.pad(following - alpha * logits[:-1], ((0, 1), (0, 0)), constant_values=jnp.nan)

"""An agent beside the reference policies, on the same episodes."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.host.rollout import HostRollout
from dczero.intervals import mean_interval
from dczero.keys import Stream, stream_key
from dczero.programs import Program
from dczero.rollout import Actor, play_episode, reference_actor
from dczero.templates import Template, env_template
from envs.dcmdp import Environment
from envs.errors import InputError
from envs.faults import first_fault, refuse_faults
from envs.host_env import HostEnv
from envs.tracing import episodes_at_once

EPISODES_AT_ONCE = 1024
_BRIEF_WORK = 200_000


def reference_returns(
    env: Environment, episodes: int, stream: Stream, seed: int = 0
) -> dict[str, np.ndarray]:
    """Each reference's returns, [episodes], on the episodes that `Trainer.evaluate` plays."""

    def actors(env: Environment) -> dict[str, Actor]:
        return {f"the reference '{name}'": reference_actor(each) for name, each in env.references().items()}

    returns = _paired_returns(env_template(env), actors, episodes, stream, seed)
    return dict(zip(env.references(), returns, strict=True))


def paired_returns(
    env: Environment, actors: Mapping[str, Actor], episodes: int, stream: Stream, seed: int
) -> np.ndarray:
    """[actors, episodes]. An actor's name is what messages call it."""
    return _paired_returns(Template.fixed(env), lambda env: actors, episodes, stream, seed)


def _paired_returns(
    template: Template[Environment],
    actors: Callable[[Environment], Mapping[str, Actor]],
    episodes: int,
    stream: Stream,
    seed: int,
) -> np.ndarray:
    @functools.partial(jax.vmap, in_axes=(None, None, None, 0), out_axes=1)
    def play(numbers: Array, stream: Array, seed: Array, episode: Array) -> tuple[Array, Array]:
        env, key = template.filled(numbers), stream_key(seed, stream, episode)
        with jax.default_matmul_precision("highest"):
            played = [play_episode(env, actor, key) for actor in actors(env).values()]
        faults = [first_fault(trace.fault, episode.action) for episode, trace in played]
        return jnp.stack([episode.reward.sum() for episode, _ in played]), jnp.stack(faults)

    env = template.value
    size = episodes_at_once(env, min(episodes, EPISODES_AT_ONCE))
    if isinstance(env, HostEnv):
        each = (_returns_on_host(env, *named, episodes, size, stream, seed) for named in actors(env).items())
        return np.stack(list(each))
    # Only of shipped environments is it known that a step is cheap.
    brief = bool(template.identity) and episodes * env.spec.horizon * env.spec.num_actions <= _BRIEF_WORK
    program = Program(play, "env.horizon or env.actions", runs_briefly=brief)
    given = template.values, np.uint32(stream), np.int32(seed)
    batches = [
        program(*given, np.arange(first, first + size, dtype=np.int32)) for first in range(0, episodes, size)
    ]
    returns, faults = (np.concatenate(parts, axis=1)[:, :episodes] for parts in zip(*batches, strict=True))
    for name, own_returns, own_faults in zip(actors(env), returns, faults, strict=True):
        refuse_faults(env.spec, own_faults, name)
        if not np.isfinite(own_returns).all():
            raise InputError(f"the return of {name} is not finite in float32; scale the rewards down")
    return returns


def _returns_on_host(
    env: HostEnv, who: str, actor: Actor, episodes: int, size: int, stream: Stream, seed: int
) -> np.ndarray:
    """The returns, from batches of `size` episodes."""
    play = HostRollout(
        env,
        lambda given: actor,
        lambda given, number: stream_key(given[0], given[1], number),
        lambda episode, trace: episode.reward.sum(),
        who,
    )
    given, firsts = (np.int32(seed), np.uint32(stream)), range(0, episodes, size)
    batches = [play(given, first + np.arange(size, dtype=np.int32)) for first in firsts]
    return np.concatenate(batches)[:episodes]


def check_episodes(episodes: int, seed: int) -> None:
    for name, value, least, most in ("episodes", episodes, 1, 10**7), ("seed", seed, 0, 2**31 - 1):
        if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
            raise InputError(
                f"{name} must be a whole number of at least {least} and at most {most:,}, got {value!r}"
            )


def compare(
    env: Environment, references: dict[str, np.ndarray], agent: dict[int, np.ndarray] | None = None
) -> dict[str, Any]:
    """Means with 95% intervals over episodes. `agent` has each seed's returns; the agent is their mean."""
    returns = ({"agent": np.mean(list(agent.values()), axis=0)} if agent else {}) | references
    result: dict[str, Any] = {"episodes": len(references["random"]), "returns": _means(returns)}
    result["intervals"] = {name: return_interval(env, values) for name, values in returns.items()}
    if agent:
        leads = {name: returns["agent"] - values for name, values in references.items()}
        result["leads"] = _means(leads)
        result["lead_intervals"] = {
            name: return_interval(env, values, True) for name, values in leads.items()
        }
        result["seed_returns"] = {str(seed): float(values.mean()) for seed, values in agent.items()}
        result["seed_interval"] = return_interval(env, list(result["seed_returns"].values()))
    return result


def return_interval(env: Environment, samples: Any, of_leads: bool = False) -> list[float] | None:
    mean, half_width = map(float, mean_interval(samples))
    if math.isnan(half_width):
        return None
    if (bounds := env.return_bounds()) is None:
        return [mean - half_width, mean + half_width]
    low, high = (bounds[0] - bounds[1], bounds[1] - bounds[0]) if of_leads else bounds
    # A reward that no episode met may still come in three of as many episodes.
    half_width = half_width or 3 * env.spec.reward_bound / len(samples)
    return np.clip([mean - half_width, mean + half_width], low, high).tolist()


def _means(samples: dict[str, np.ndarray]) -> dict[str, float]:
    return {name: float(values.mean(dtype=np.float64)) for name, values in samples.items()}

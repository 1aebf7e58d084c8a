"""Scores a policy that was made elsewhere, on the episodes on which our runs are scored."""

import copy
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agent import Choice
from dczero.config.env import EnvConfig
from dczero.config.loading import load_config
from dczero.config.train import TrainConfig
from dczero.host.batch import Batch
from dczero.host.rollout import simulator_seed
from dczero.keys import Stream, stream_key
from dczero.logs.prediction import predict_returns
from dczero.rollout import Actor, advance
from dczero.runs.comparison import check_episodes, compare, paired_returns, reference_returns
from dczero.runs.env_building import build_env
from dczero.runs.env_source import EnvObject, load_source
from envs.dcmdp import Environment, Observation, Spec, State, episode_keys, keys_of_step
from envs.errors import InputError
from envs.faults import refuse_faults
from envs.host_env import HostEnv
from envs.tracing import check_repeatable

if TYPE_CHECKING:
    import gymnasium

Policy = Callable[[Any, Observation, Array], tuple[Any, Any]]
_WHO = "the policy"


def evaluate(
    policy: Policy,
    env: "Environment | gymnasium.Env | str | Path",
    *,
    memory: Any = None,
    episodes: int = 1000,
    seed: int = 0,
    jit: bool = True,
) -> dict[str, Any]:
    """What `Run.evaluate` gives, on the same episodes, with the policy in the place of the agent.

    Args:
        policy: (memory, observation, key) -> (action, memory). It never sees the hidden state.
        env: an environment, such as `run.env` or one of Gymnasium's, or the name or path of a config.
        memory: what the policy starts each episode with, or a function from the first observation to that.
        jit: whether the policy is a pure JAX function. If not, it is called from Python with NumPy arrays,
            one episode after another, which is far slower.
    """
    check_episodes(episodes, seed)
    if isinstance(env, str | os.PathLike):
        config = load_config(TrainConfig, env).env
        env = build_env(config, load_source(config))
    elif isinstance(env, HostEnv) or not isinstance(env, Environment):
        env = build_env(EnvConfig(), EnvObject(env))
    first_memory = memory if callable(memory) else lambda seen: copy.deepcopy(memory)
    play: Any = _compiled_returns if jit else _host_returns if isinstance(env, HostEnv) else _python_returns
    checked = functools.partial(checked_choice, env.spec, policy)
    returns = play(env, checked, first_memory, episodes, seed)
    result = compare(env, reference_returns(env, episodes, Stream.TESTING, seed), {0: returns})
    if jit:
        result |= predict_returns(env, episodes, seed, lambda _: _actor(env, checked, first_memory))
    return {key: value for key, value in result.items() if not key.startswith("seed_")}


def checked_choice(spec: Spec, policy: Policy, memory: Any, seen: Observation, key: Array) -> tuple[Any, Any]:
    result = policy(memory, seen, key)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise InputError("the policy must return (action, memory)")
    is_jax = any(isinstance(part, Array) for part in jax.tree.leaves(result[0]))
    action = (jnp if is_jax else np).asarray(result[0])
    if action.shape != spec.action_shape or not jnp.issubdtype(action.dtype, jnp.integer):
        raise InputError(
            f"the policy's action must be {spec.action_in_words}, got {action.dtype}{list(action.shape)}"
        )
    return action, result[1]


def _actor(env: Environment, policy: Policy, first_memory: Callable[[Observation], Any]) -> Actor:
    def choose(memory: Any, state: State, key: Array) -> tuple[Choice, Any]:
        action, memory = policy(memory, env.observe(state), key)
        return Choice(action), memory

    return lambda first: (choose, first_memory(env.observe(first)))


def _compiled_returns(
    env: Environment, policy: Policy, first_memory: Callable[[Observation], Any], episodes: int, seed: int
) -> np.ndarray:
    def first_step(key: Array) -> Any:
        seen = env.observe(env.example_state(key))
        return policy(first_memory(seen), seen, key)

    try:
        check_repeatable(first_step, jax.random.key(0), tries=12)
        actor = _actor(env, policy, first_memory)
        return paired_returns(env, {_WHO: actor}, episodes, Stream.TESTING, seed)[0]
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            "the policy cannot be compiled by JAX; pass jit=False to call it from Python"
        ) from error


def _python_returns(
    env: Environment, policy: Policy, first_memory: Callable[[Observation], Any], episodes: int, seed: int
) -> np.ndarray:
    @jax.jit
    def begin(number: Array) -> tuple[State, Observation, Array, Array]:
        reset_key, *keys = episode_keys(stream_key(seed, Stream.TESTING, number), env.spec.horizon)
        state = env.reset(reset_key)
        return state, env.observe(state), jnp.stack(keys, 1), keys[1][0]

    @jax.jit
    def move(keys: Array, state: State, action: Array) -> tuple[Any, ...]:
        moved, feedback, _, fault = advance(env, keys[state.step, 0], state, action)
        return moved, keys[moved.step, 1], (env.observe(moved), feedback.reward, moved.done, fault)

    returns = np.zeros(episodes)
    for number in range(episodes):
        state, seen, keys, key = begin(number)
        seen = jax.device_get(seen)
        memory = first_memory(seen)
        for step in range(env.spec.horizon):
            action, memory = policy(memory, seen, key)
            with jax.default_matmul_precision("highest"):
                state, key, outcome = move(keys, state, np.int32(np.clip(action, -1, 2**31 - 1)))
            seen, reward, done, fault = jax.device_get(outcome)
            refuse_faults(env.spec, np.append([fault, step], action), _WHO)
            returns[number] += reward
            if done:
                break
    return returns


def _host_returns(
    env: HostEnv, policy: Policy, first_memory: Callable[[Observation], Any], episodes: int, seed: int
) -> np.ndarray:
    @jax.jit
    def look(key: Array, states: State) -> tuple[Observation, Array]:
        state = jax.tree.map(lambda part: part[0], states)
        return env.observe(state), keys_of_step(key, state.step)[1]

    returns = np.zeros(episodes)
    for number in range(episodes):
        episode_key = stream_key(seed, Stream.TESTING, number)
        batch = Batch(env, [int(simulator_seed(episode_key))])
        memory = first_memory(jax.device_get(look(episode_key, batch.state())[0]))
        while batch.playing:
            seen, key = look(episode_key, batch.state())
            action, memory = policy(memory, jax.device_get(seen), key)
            batch.step(np.array([action]), _WHO)
        returns[number] = batch.episodes().reward.sum()
    return returns

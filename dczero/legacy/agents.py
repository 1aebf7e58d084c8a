"""The agents of formats 1 and 2, which saw no reward. The arrays of `default` and PPO were others too.

This file carries stored arrays over to today's agents, so unlike the frozen agents it imports those.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dczero.agents.default import learning
from dczero.agents.default.agent import DefaultAgent
from dczero.agents.ppo import PPO
from dczero.core.agent import Agent
from dczero.core.trainer import Learnt, Trainer
from dczero.legacy.configs import began_by
from dczero.legacy.forecaster.agent import Forecaster
from dczero.legacy.without_reward import WithoutReward
from dczero.nets.slate import Slate
from dczero.runs.config.train import AGENTS, TrainConfig
from dczero.runs.named_arrays import Arrays, name_leaves
from dczero.runs.terminal import say
from envs.dcmdp import Observation, Spec
from envs.errors import InputError
from envs.machine import repeatable_jit

MakeAgent = Callable[[TrainConfig, Spec], Agent]
OLD_WEIGHTS = "weights.format_2.npz"
_OF_A_FORECASTER = "weights.usual_gap"  # an array that only the `default` of format 2 has
_REPLAY = "state.replay.episodes."


def as_stored(make: MakeAgent, folder: Path, weights: Arrays | None) -> MakeAgent:
    def make_stored(config: TrainConfig, spec: Spec) -> Agent:
        if weights and _are_a_forecasters(config, weights):
            return Forecaster(config, spec, weights)
        agent = make(config, spec)
        if weights and config.agent.name == "ppo" and _lack_memory(weights):
            return WithoutReward(agent, stand_in=0.0)
        if config.agent.name not in AGENTS and began_by(folder, 2):
            return WithoutReward(agent)
        return agent

    return make_stored


def upgraded(arrays: Arrays, trainer: Trainer) -> Arrays:
    agent = trainer.agent.agent if isinstance(trainer.agent, WithoutReward) else trainer.agent
    if isinstance(agent, PPO) and _lack_memory(arrays):
        return _with_memory(arrays, agent, _example_observation(trainer))
    if not (isinstance(agent, DefaultAgent) and _OF_A_FORECASTER in arrays):
        return arrays
    if _REPLAY + "valid" not in arrays:
        raise InputError(
            "start_from: those weights are of release 2's `default`; first resume their run with "
            "slightly more `steps`, which gives it today's"
        )
    say(f"Today's `default` learns from this older run's replay. {OLD_WEIGHTS} keeps the old weights.")
    return _relearnt(arrays, agent, _example_observation(trainer), trainer.episodes)


def keep_old_weights(weights: Path, config: TrainConfig) -> None:
    if not (weights.exists() and config.agent.forecasts):
        return
    with np.load(weights) as arrays:
        if _are_a_forecasters(config, arrays):
            shutil.copyfile(weights, weights.with_name(OLD_WEIGHTS))


def _are_a_forecasters(config: TrainConfig, arrays: Arrays) -> bool:
    return config.agent.forecasts and _OF_A_FORECASTER in arrays


def _lack_memory(arrays: Arrays) -> bool:
    """For PPO's weights."""
    return "weights.decay" in arrays and "weights.recalled_rows.kernel" not in arrays


def _example_observation(trainer: Trainer) -> Observation:
    return trainer.env.observe(trainer.env.example_state(jax.random.key(0)))


def _with_memory(arrays: Arrays, agent: PPO, seen: Observation) -> Arrays:
    """The layers that read the new memory start at zero, so the policy is the same."""
    seeds = len(arrays["weights.decay"])
    fresh = Learnt(*repeatable_jit(agent.init)(jax.random.key(0), seen))
    added = {}
    for name, part in name_leaves(fresh).items():
        if "recalled" in name:
            added[name] = np.zeros((seeds, *part.shape), part.dtype)
        elif ".memory." in name:
            added[name] = np.stack([part] * seeds)
    return added | dict(arrays)


def _relearnt(arrays: Arrays, agent: DefaultAgent, seen: Observation, batch_size: int) -> Arrays:
    """What today's agent learns from each seed's stored replay, a batch of episodes at a time."""

    @repeatable_jit
    def learn(learnt: Learnt, old: dict[str, Any], key: jax.Array) -> Learnt:
        slate = Slate(*(old.get(f"view.slate.{name}") for name in Slate._fields))
        if not agent.spec.slate_changes:
            slate = jax.tree.map(lambda part: part[:, None], slate)
        shared = old.get("view.shared", jnp.zeros((*old["valid"].shape, 0)))
        happened = [old[name] for name in ("action", "context", "reward", "terminated", "valid", "action")]
        episodes = agent.stored(jax.random.fold_in(key, 0), shared, slate, happened)
        weights, state, _ = learning.learn(jax.random.fold_in(key, 1), agent.parts(seen), *learnt, episodes)
        return Learnt(weights, state)

    by_seed = []
    for place, held in enumerate(arrays["state.replay.held"]):
        learnt = Learnt(*repeatable_jit(agent.init)(jax.random.fold_in(jax.random.key(0), place), seen))
        replay = {name.removeprefix(_REPLAY): part[place] for name, part in arrays.items() if _REPLAY in name}
        for first in range(0, held, batch_size):
            slots = (first + np.arange(batch_size)) % held
            batch = {name: part[slots] for name, part in replay.items()}
            with jax.default_matmul_precision("highest"):
                learnt = learn(learnt, batch, jax.random.key(first))
        by_seed.append(learnt)
    return name_leaves(jax.tree.map(lambda *parts: np.stack(parts), *by_seed))

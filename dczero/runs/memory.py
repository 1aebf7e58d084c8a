"""Refuses a run that cannot fit in memory, from its sizes alone."""

import math

import jax
import psutil

from dczero.networks.percept import perceive
from dczero.training.trainer import SEED_AXIS, Trainer
from envs.errors import InputError

BYTES_PER_NUMBER = 4


def check_memory(trainer: Trainer) -> None:
    needs = estimate_memory(trainer)
    total, limit = sum(needs.values()), memory_limit()
    if total > limit:
        largest = max(needs, key=needs.__getitem__)
        seeds = "seeds or " if len(trainer.seeds) > 1 else ""
        raise InputError(
            f"this run needs about {total / 1e9:,.1f} GB of memory, and a device has {limit / 1e9:,.1f} GB; "
            f"lower {seeds}{largest}"
        )


def estimate_memory(trainer: Trainer) -> dict[str, int]:
    """Bytes on one device, by the keys that lower them. The small factors count copies and gradients."""
    config, env, spec, agent = trainer.config, trainer.env, trainer.env.spec, trainer.agent
    percept = jax.eval_shape(lambda: perceive(env.observe(env.reset(jax.random.key(0)))))
    observed = sum(part.size for part in jax.tree.leaves(percept))
    actions, contexts, width = spec.num_actions, spec.num_contexts, config.network.width
    pair = 2 if percept.affinity is not None else actions + contexts
    scene = actions * contexts * (3 * width + pair)
    stack = agent.history * (observed + 12 * width * config.agent.history_layers)
    node = 6 * actions + width + 2 * contexts
    step = observed + actions + 4 * contexts + 8
    member = config.ensemble.width * config.ensemble.layers * config.ensemble.size if agent.ensemble else 0
    playing, learner = config.actor.episodes, config.learner

    stored = {
        "learner.replay_episodes or env.horizon": 3 * learner.replay_episodes * spec.horizon * step,
        "network.width": 8 * (4 * contexts + 12) * width**2,
    }
    working = {
        "search.simulations or actor.episodes": 3 * playing * (config.search.simulations + 1) * node,
        "actor.episodes or env.actions": playing * (2 * spec.horizon * step + contexts * scene + stack),
        "learner.batch_size": 4 * learner.batch_size * ((learner.unroll + 1) * scene + stack),
        "learner.replay_ratio": 8 * trainer.learner.model_updates * learner.batch_size,
        "ensemble.size, ensemble.width or ensemble.batch_size": (
            4 * max(config.ensemble.batch_size, playing) * spec.horizon * contexts * member + 2 * member**2
        ),
    }
    seeds = math.ceil(len(trainer.seeds) / trainer.mesh.shape[SEED_AXIS])
    at_once = 1 if trainer.seeds_take_turns else seeds
    numbers = {key: seeds * n for key, n in stored.items()} | {key: at_once * n for key, n in working.items()}
    return {key: BYTES_PER_NUMBER * count for key, count in numbers.items()}


def memory_limit() -> int:
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return on_device or psutil.virtual_memory().total // jax.local_device_count()

"""Refuses a run that cannot fit in memory, from its sizes alone."""

import functools
import math

import jax

from dczero.agent import MemoryNeeds
from dczero.agent_contract import Sizes, check_agent
from dczero.programs import remembered
from dczero.trainer import SEED_AXIS, Trainer
from envs.errors import InputError
from envs.memory_limits import total_memory
from envs.tracing import array_bytes, told_spec

BYTES_PER_NUMBER = 4
Needs = dict[str, int]  # bytes for one seed, by the keys that lower them


def check_memory(trainer: Trainer, learns: bool) -> None:
    """An agent that does not state its needs is sized by tracing it, which checks the protocol too."""
    env, spec, agent = trainer.env, told_spec(trainer.env), trainer.agent
    seen = jax.eval_shape(lambda: env.observe(env.example_state(jax.random.key(0))))
    observed = array_bytes(seen if spec.slate_changes else seen.shared)
    step = observed + BYTES_PER_NUMBER * spec.slate_size * (spec.num_actions + 4 * spec.num_contexts + 8)
    played = {
        "actor.episodes or env.horizon": 2 * trainer.episodes * (spec.horizon * step + array_bytes(seen))
    }
    if (needs := agent.stated_memory_needs(seen)) is None:
        # Tracing sizes that overflow an index would fail with a message of its own.
        _refuse_if_too_large(trainer, played, {})
        needs = _traced_needs(trainer, learns)
    kept, working = (needs.kept, needs.playing | needs.learning) if learns else ({}, needs.playing)
    _refuse_if_too_large(trainer, played | kept, working)


def _traced_needs(trainer: Trainer, learns: bool) -> MemoryNeeds:
    steps = trainer.agent.steps_in_an_update
    traces_learn = learns and steps is None
    check = functools.partial(check_agent, trainer.agent, trainer.env, trainer.episodes, traces_learn)
    sizes = Sizes(*remembered(trainer.identity(f"sizes {traces_learn}"), check))
    return MemoryNeeds(
        {"the size of the agent's weights and state": 3 * sizes.kept},
        {"actor.episodes or the size of the agent's networks": 2 * trainer.episodes * sizes.playing},
        {
            "the size of the agent's batches, or actor.episodes": sizes.learning
            or int((steps or 0) * sizes.playing)
        },
    )


def _refuse_if_too_large(trainer: Trainer, kept: Needs, working: Needs) -> None:
    seeds = math.ceil(len(trainer.seeds) / trainer.mesh.shape[SEED_AXIS])
    at_once = 1 if trainer.seeds_take_turns else seeds
    needs = {key: seeds * n for key, n in kept.items()} | {key: at_once * n for key, n in working.items()}
    total, limit = sum(needs.values()), _memory_limit()
    if total > limit:
        fewer = "seeds or " if len(trainer.seeds) > 1 else ""
        raise InputError(
            f"this run needs about {total / 1e9:,.1f} GB of memory, and a device has {limit / 1e9:,.1f} GB; "
            f"lower {fewer}{max(needs, key=needs.__getitem__)}"
        )


def _memory_limit() -> int:
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return on_device or total_memory() // jax.local_device_count()

"""How much memory a MuZero takes, and how its work is cut up to take less. Sizes count numbers."""

import math

import jax

from dczero.agents.muzero.model import LatentModel
from dczero.config.train import TrainConfig
from dczero.slate import read_slate
from envs.dcmdp import Observation

NUMBERS_AT_ONCE = 2**25  # a batch that would hold more is worked through in parts


def positions_at_once(model: LatentModel) -> int:
    """When each is valued in every context."""
    return max(1, NUMBERS_AT_ONCE // (2 * _encoded_slate(model) + _stack(model)))


def unrolls_at_once(model: LatentModel) -> int:
    return max(1, NUMBERS_AT_ONCE // _unroll(model))


def recalled_episodes(config: TrainConfig) -> int:
    """The most that an iteration learns from, so that a larger replay costs it no more time.

    They hold eight steps for each position that it draws, so few positions come twice.
    """
    return config.actor.episodes * math.ceil(8 * max(config.learner.replay_ratio, 1))


def even_share(count: int, at_most: int) -> int:
    """The largest divisor of `count` up to `at_most`. A remainder would be compiled a second time."""
    pairs = ((low, count // low) for low in range(1, math.isqrt(count) + 1) if count % low == 0)
    return max((size for pair in pairs for size in pair if size <= at_most), default=1)


def memory_needs(model: LatentModel, observation: Observation) -> tuple[dict[str, int], ...]:
    """What a seed keeps, what it needs to play and what it needs to learn, by the keys that lower each.

    The small factors count copies and gradients.
    """
    config, spec = model.config, model.spec
    actions, contexts, width = spec.num_actions, spec.num_contexts, config.network.width
    slate = sum(math.prod(part.shape) for part in jax.tree.leaves(jax.eval_shape(read_slate, observation)))
    step = observation.shared.size + actions + 4 * contexts + 8
    episode = spec.horizon * (step + slate * spec.slate_changes) + slate
    node = 6 * actions + width + 2 * contexts
    member = config.ensemble.width * config.ensemble.layers * config.ensemble.size if model.ensemble else 0
    playing, learner = config.actor.episodes, config.learner
    kept = {
        "learner.replay_episodes or env.horizon": 3 * learner.replay_episodes * episode,
        "network.width": 8 * (4 * contexts + 12) * width**2,
    }
    to_play = {
        "search.simulations or actor.episodes": 3 * playing * (config.search.simulations + 1) * node,
        "actor.episodes or env.actions": playing
        * (_expansions(model) * _encoded_slate(model) + _stack(model)),
    }
    to_learn = {
        "env.actions or learner.unroll": 2 * min(learner.batch_size, unrolls_at_once(model)) * _unroll(model),
        "learner.batch_size or learner.replay_ratio": 8
        * max(learner.batch_size, round(learner.replay_ratio * playing * spec.horizon)),
        "learner.reanalyse": round((1 + learner.reanalyse) * playing * episode),
        "ensemble.size, ensemble.width or ensemble.batch_size": (
            4 * max(config.ensemble.batch_size, playing) * spec.horizon * contexts * member + 2 * member**2
        ),
    }
    return kept, to_play, to_learn


def _expansions(model: LatentModel) -> int:
    """Side by side in one search."""
    search, actions = model.config.search, model.spec.num_actions
    if search.simulations and not model.slate_changes:
        return 2
    return 1 + (actions if search.every_action else min(actions, search.considered_actions))


def _encoded_slate(model: LatentModel) -> int:
    spec = model.spec
    return spec.num_actions * spec.num_contexts * 3 * model.config.network.width


def _stack(model: LatentModel) -> int:
    return model.history * 12 * model.config.network.width * model.config.agent.history_layers


def _unroll(model: LatentModel) -> int:
    slates = model.config.learner.unroll + 1 if model.slate_changes else 1
    return (slates + 1) * _encoded_slate(model) + _stack(model)

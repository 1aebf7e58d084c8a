"""How a MuZero's work is cut up to take less memory. Sizes count numbers."""

import math

from dczero.agents.muzero.config import PaperConfig
from dczero.agents.muzero.model import LatentModel

NUMBERS_AT_ONCE = 2**25  # a batch that would hold more is worked through in parts


def positions_at_once(model: LatentModel) -> int:
    """When each is valued in every context."""
    return max(1, NUMBERS_AT_ONCE // (2 * _encoded_slate(model) + _stack(model)))


def unrolls_at_once(model: LatentModel) -> int:
    return max(1, NUMBERS_AT_ONCE // _unroll(model))


def recalled_episodes(config: PaperConfig) -> int:
    """The most that an iteration learns from, so that a larger replay costs it no more time.

    They hold eight steps for each position that it draws, so few positions come twice.
    """
    return config.actor.episodes * math.ceil(8 * max(config.learner.replay_ratio, 1))


def even_share(count: int, at_most: int) -> int:
    """The largest divisor of `count` up to `at_most`. A remainder would be compiled a second time."""
    pairs = ((low, count // low) for low in range(1, math.isqrt(count) + 1) if count % low == 0)
    return max((size for pair in pairs for size in pair if size <= at_most), default=1)


def _encoded_slate(model: LatentModel) -> int:
    spec = model.spec
    return spec.num_actions * spec.num_contexts * 3 * model.config.network.width


def _stack(model: LatentModel) -> int:
    return model.history * 12 * model.config.network.width * model.config.agent.history_layers


def _unroll(model: LatentModel) -> int:
    slates = model.config.learner.unroll + 1 if model.slate_changes else 1
    return (slates + 1) * _encoded_slate(model) + _stack(model)

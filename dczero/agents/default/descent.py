"""How many updates are made, and how each moves the weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from dczero.agents.default.config import DefaultConfig
from dczero.agents.paper.descent import Moments

BATCH_STEPS = 256
UPDATES = 4.0  # for each root of a real step, at a replay ratio of 1
STEADY_STEPS = 100_000  # from about here on, the work grows in proportion to the real steps
LARGEST_GRADIENT, WEIGHT_DECAY, FULL_SPEED_UPDATES = 3.0, 0.01, 300
AVERAGING, ENSEMBLE_AVERAGING = 0.004, 0.05  # the shares of an update in the weights that act


def due(config: DefaultConfig, steps: Array, per_root_step: float) -> Array:
    """How many are owed after so many steps. The first users teach the most, so it grows as a root."""
    steps = steps / config.forecast.lanes
    owed = config.learner.replay_ratio * per_root_step * jnp.sqrt(steps * (1 + steps / STEADY_STEPS))
    return jnp.ceil(owed).astype(int)


def descend(
    config: DefaultConfig,
    like: dict[str, Any],
    gradient: Array,
    networks: Array,
    mean: Array,
    moments: Moments,
) -> tuple[Array, Array, Moments]:
    """A step of Adam. The networks and their running `mean` are vectors, made from a tree `like` this.

    Each network is clipped apart, so that one's surprise slows no other. The step size falls with the root of
    the updates, which needs no knowledge of the run's length.
    """
    sizes = {name: sum(part.size for part in jax.tree.leaves(own)) for name, own in sorted(like.items())}
    each = jnp.split(gradient, np.cumsum(list(sizes.values()))[:-1])
    clipped = jnp.concatenate(
        [part / jnp.maximum(jnp.linalg.norm(part) / LARGEST_GRADIENT, 1) for part in each]
    )
    direction, adam = optax.scale_by_adam(b2=0.99).update(clipped, optax.ScaleByAdamState(*moments))
    model, value = config.ensemble.learning_rate, config.optimizer.learning_rate
    rate = _by_network(
        sizes,
        model,
        traces=0.4 * model,
        critics=0.5 * value,
        ensemble=0.6 * model,
        value=value,
        memory=0.4 * value,
        correction=0.4 * value,
    )
    step = rate / jnp.sqrt(1 + moments.updates / FULL_SPEED_UPDATES)
    networks, moments = networks - step * (direction + WEIGHT_DECAY * networks), Moments(*adam)
    share = jnp.maximum(early_share(moments), _by_network(sizes, AVERAGING, ensemble=ENSEMBLE_AVERAGING))
    return networks, optax.incremental_update(networks, mean, share), moments


def early_share(moments: Moments) -> Array:
    """Of the latest update in a running mean, while there have been few."""
    return 8 / (7 + moments.updates)


def inherited(learner: Any, networks: Any) -> Any:
    """With networks that are good already. A run's first updates would replace their running mean at once."""
    moments = learner.moments._replace(updates=learner.moments.updates + 100)
    return learner._replace(networks=ravel_pytree(networks)[0], moments=moments)


def _by_network(sizes: dict[str, int], otherwise: float, **numbers: float) -> Array:
    """A number for each of the weights."""
    return jnp.concatenate([jnp.full(size, numbers.get(name, otherwise)) for name, size in sizes.items()])

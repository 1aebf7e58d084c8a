"""An update learns from L *lanes* of replayed steps, side by side. The devices of a seed share them out."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default.config import DefaultConfig
from dczero.core.agent import BATCH_AXIS


def split_batches(config: DefaultConfig) -> dict[str, int]:
    """A single lane cannot be split, so each device then repeats it."""
    return {"forecast.lanes": config.forecast.lanes} if config.forecast.lanes > 1 else {}


def each_lane(config: DefaultConfig, draw: Callable[[Array, Array], Any], key: Array) -> Any:
    """What `draw` makes of a key and a lane's number. Every array starts with [L]."""
    if (lanes := config.forecast.lanes) == 1:
        return jax.tree.map(lambda part: part[None], draw(key, jnp.int32(0)))
    return jax.vmap(draw)(jax.random.split(key, lanes), jnp.arange(lanes))


def over_lanes(
    loss: Callable[[Array, Any], tuple[Array, Any]], weights: Array, lanes: Any
) -> tuple[Callable[[], Array], Any]:
    """A function that gives the gradient of the mean loss, and all else that `loss` gave, for each lane."""
    if len(jax.tree.leaves(lanes)[0]) == 1:
        _, backward, found = jax.vjp(
            lambda own: loss(own, jax.tree.map(lambda part: part[0], lanes)), weights, has_aux=True
        )
        return lambda: backward(jnp.ones(()))[0], jax.tree.map(lambda part: part[None], found)

    def share(part: Array) -> Array:
        devices = jax.lax.axis_size(BATCH_AXIS)
        return part.reshape(devices, len(part) // devices, *part.shape[1:])[jax.lax.axis_index(BATCH_AXIS)]

    def mean_loss(weights: Array) -> tuple[Array, Any]:
        losses, found = jax.vmap(loss, (None, 0))(weights, jax.tree.map(share, lanes))
        return losses.mean(), found

    _, backward, found = jax.vjp(mean_loss, weights, has_aux=True)
    return lambda: jax.lax.pmean(backward(jnp.ones(()))[0], BATCH_AXIS), jax.lax.all_gather(
        found, BATCH_AXIS, tiled=True
    )

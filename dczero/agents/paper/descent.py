"""Many steps of AdamW in one loop, with each batch split over the devices of a seed."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from dczero.agents.paper.model import even_share
from dczero.core.agent import BATCH_AXIS

Losses = dict[str, Array]


class Moments(NamedTuple):
    """Adam's state, in the shape of the weights. The field names are those in stored files."""

    updates: Array  # []
    mean: Any
    mean_square: Any

    @classmethod
    def start(cls, weights: Any) -> "Moments":
        return cls(jnp.int32(0), optax.tree.zeros_like(weights), optax.tree.zeros_like(weights))


@dataclasses.dataclass(frozen=True)
class Descent:
    schedule: optax.Schedule
    at_once: int  # the most samples whose gradients are held in memory together
    weight_decay: float = 0.0
    max_grad_norm: float = math.inf

    def run(
        self,
        loss: Callable[[Any, Any], tuple[Array, Losses]],
        weights: Any,
        moments: Moments,
        samples: Any,
        updates: Array | int,
    ) -> tuple[Any, Moments, Losses]:
        """An update for the first `updates` rows of `samples`, [rows, batch], and each loss's mean."""
        devices = jax.lax.axis_size(BATCH_AXIS)
        device = jax.lax.axis_index(BATCH_AXIS)
        # One long vector: a CPU spends longer starting an operation on a small array than doing it.
        flat, unflatten = ravel_pytree(weights)

        def gradient(flat: Array, batch: Any) -> tuple[Array, Losses]:
            def mean_loss(weights: Any) -> tuple[Array, Losses]:
                return jax.tree.map(jnp.mean, jax.vmap(loss, (None, 0))(weights, batch))

            gradients, losses = jax.grad(mean_loss, has_aux=True)(unflatten(flat))
            return ravel_pytree(gradients)[0], losses

        def update(carry: tuple[Array, Any], batches: Any) -> tuple[tuple[Array, Any], Losses]:
            flat, adam = carry
            each = jax.lax.map(lambda batch: gradient(flat, batch), batches)
            gradients, losses = jax.lax.pmean(jax.tree.map(lambda part: part.mean(0), each), BATCH_AXIS)
            clipped, _ = optax.clip_by_global_norm(self.max_grad_norm).update(gradients, optax.EmptyState())
            direction, moved = optax.scale_by_adam().update(clipped, adam)
            return (flat - self.schedule(adam.count) * (direction + self.weight_decay * flat), moved), losses

        def own_share(part: Array) -> Array:
            share = part.reshape(len(part), devices, -1)[:, device]
            return share.reshape(len(part), -1, even_share(share.shape[1], self.at_once))

        adam = optax.ScaleByAdamState(moments.updates, *(ravel_pytree(part)[0] for part in moments[1:]))
        samples = jax.tree.map(own_share, samples)
        if isinstance(updates, int):
            (flat, adam), losses = jax.lax.scan(update, (flat, adam), samples)
        else:
            (flat, adam), losses = _scan_first(updates, update, (flat, adam), samples)
        moments = Moments(adam.count, unflatten(adam.mu), unflatten(adam.nu))
        return unflatten(flat), moments, jax.tree.map(lambda each: each.sum() / updates, losses)


def _scan_first(count: Array, step: Callable[[Any, Any], Any], carry: Any, rows: Any) -> Any:
    """Like a scan, but it stops after `count` rows. The results of the others are 0."""

    def row(number: Array | int) -> Any:
        return jax.tree.map(lambda part: part[number], rows)

    def advance(number: Array, both: Any) -> Any:
        carry, result = step(both[0], row(number))
        return carry, jax.tree.map(lambda part, value: part.at[number].set(value), both[1], result)

    step, size = jax.jit(step), len(jax.tree.leaves(rows)[0])  # so that it is traced once
    results = jax.tree.map(lambda part: jnp.zeros(size, part.dtype), jax.eval_shape(step, carry, row(0))[1])
    return jax.lax.fori_loop(0, count, advance, (carry, results))

"""Traces: sums of what past events added, each of which fades at a rate of its own.

The paper's σ is one trace, with the decay α. DCZero's ensemble and the models of logs keep several.
"""

import jax
import jax.numpy as jnp
from jax import Array


def accumulate(first: Array, decays: Array, added: Array) -> Array:
    """The traces before each of T events, [T, ...], where an event does `traces = decay * traces + added`.

    `added` is [T, ...]. `decays` broadcasts against it, so it may differ by trace and by event.
    """
    # Decays that every event shares stay out of the scan, whose gradient would store them for each.
    own = jnp.broadcast_to(decays, added.shape) if jnp.ndim(decays) == added.ndim else None

    def step(traces: Array, event: tuple[Array | None, Array]) -> tuple[Array, Array]:
        return (decays if event[0] is None else event[0]) * traces + event[1], traces

    return jax.lax.scan(step, jnp.broadcast_to(first, added.shape[1:]), (own, added))[1]


def repeat(traces: Array, decays: Array, added: Array, times: Array) -> Array:
    """The traces after the same event has happened `times` times. All four broadcast."""
    rate = jnp.log(jnp.clip(decays, 1e-6, 1 - 1e-6))
    return jnp.exp(times * rate) * traces + jnp.expm1(times * rate) / jnp.expm1(rate) * added


def discounted_steps(steps: Array, discount: float) -> Array:
    """1 + γ + γ² + …, with this many terms."""
    steps = steps.astype(float)
    return jnp.where(discount == 1, steps, (1 - discount**steps) / jnp.maximum(1 - discount, 1e-30))


def gru_event(traces: Array, drive: Array, recurrent: Array) -> tuple[Array, Array]:
    """A GRU's step as the decays and the additions of an event, both [..., K].

    `drive`, [..., 3K], is what the inputs give the three gates. `recurrent`, [K, 3K], weighs the traces.
    """
    given, own = jnp.split(drive, 3, axis=-1), jnp.split(traces @ recurrent, 3, axis=-1)
    decays, reset = jax.nn.sigmoid(given[0] + own[0]), jax.nn.sigmoid(given[1] + own[1])
    return decays, (1 - decays) * jnp.tanh(given[2] + reset * own[2])

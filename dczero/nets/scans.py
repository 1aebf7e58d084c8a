"""Recurrences over T steps. A CPU is quickest step by step, and an accelerator by halves, in log T steps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

Operation = Callable[[Array, Array], Array]


def fade(state: Array, decays: Array, added: Array) -> Array:
    """`decays * state + added` after each of T events, [T, ...].

    `added` starts with [T], and so does `decays`, whose other axes broadcast against it.
    """
    decays = jnp.broadcast_to(
        decays.reshape(len(added), *[1] * (added.ndim - decays.ndim), *decays.shape[1:]), added.shape
    )
    return _fade(decays, added.at[0].add(decays[0] * state))


def fade_back(decays: Array, added: Array) -> Array:
    """From the last event to the first, as a return is summed."""
    return fade(jnp.zeros(()), decays[::-1], added[::-1])[::-1]


def peak_back(falls: Array, floors: Array) -> Array:
    """Likewise, with `max(later + falls, floors)` at each event. All are [T]."""
    return _scan(jnp.add, jnp.maximum, -jnp.inf, falls[::-1], floors[::-1])[::-1]


def _scan(times: Operation, plus: Operation, start: float, factors: Array, terms: Array) -> Array:
    def step(state: Array, event: tuple[Array, Array]) -> tuple[Array, Array]:
        return (plus(times(event[0], state), event[1]),) * 2

    def join(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return times(first[0], second[0]), step(first[1], second)[0]

    if jax.default_backend() == "cpu":
        return jax.lax.scan(step, jnp.full_like(terms[0], start), (factors, terms))[1]
    return jax.lax.associative_scan(join, (factors, terms))[1]


@jax.custom_vjp
def _fade(decays: Array, added: Array) -> Array:
    return _scan(jnp.multiply, jnp.add, 0.0, decays, added)


def _fade_forward(decays: Array, added: Array) -> tuple[Array, tuple[Array, Array]]:
    states = _fade(decays, added)
    return states, (decays, states)


def _fade_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """The gradient is the same recurrence, run backwards."""
    decays, states = saved
    of_added = _fade(jnp.roll(decays, -1, 0)[::-1], gradient[::-1])[::-1]
    return of_added * jnp.concatenate([jnp.zeros_like(states[:1]), states[:-1]]), of_added


_fade.defvjp(_fade_forward, _fade_backward)

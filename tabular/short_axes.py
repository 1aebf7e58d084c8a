"""Reductions over a short axis, such as a tabular model's actions or an ensemble's members.

XLA's CPU backend runs a reduction over a short axis 20 to 50 times slower than the same sum written out term
by term, which it fuses with its neighbours. These functions write short axes out and leave long ones alone.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

LONGEST_WRITTEN_OUT = 32


def total(values: Array, axis: int = 0) -> Array:
    return _reduce(jnp.add, jnp.sum, values, axis)


def largest(values: Array, axis: int = 0) -> Array:
    return _reduce(jnp.maximum, jnp.max, values, axis)


def first_largest(values: Array, axis: int = 0) -> Array:
    """`argmax`: the lowest index wins a tie."""
    values = jnp.moveaxis(values, axis, 0)
    index = jnp.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return -largest(jnp.where(values == largest(values), -index, 1 - len(values)))


def context_weights(sigma: Array | Sequence[Array], temperature: ArrayLike) -> list[Array]:
    """X weights in proportion to `envs.dcmdp.context_probs`, from the M entries along σ's first axis."""
    return [jnp.exp(logit) for logit in _shifted_logits(sigma, temperature)]


def context_log_probs(sigma: Array, temperature: ArrayLike) -> Array:
    """The log of `envs.dcmdp.context_probs` along the first axis: from [M, ...] to [X, ...]."""
    normaliser = jnp.log(sum(context_weights(sigma, temperature)))
    return jnp.stack([logit - normaliser for logit in _shifted_logits(sigma, temperature)])


def _shifted_logits(sigma: Array | Sequence[Array], temperature: ArrayLike) -> list[Array]:
    logits = [temperature * entry for entry in sigma]
    peak = functools.reduce(jnp.maximum, logits, jnp.float32(0))
    return [logit - peak for logit in logits] + [-peak]


def _reduce(join: Callable[..., Array], reduce: Callable[..., Array], values: Array, axis: int) -> Array:
    if values.shape[axis] > LONGEST_WRITTEN_OUT:
        return reduce(values, axis)
    terms = [jax.lax.index_in_dim(values, index, axis, keepdims=False) for index in range(values.shape[axis])]
    return functools.reduce(join, terms)

"""Threshold optimism (§5.2): the best expected value over a box of sufficient statistics."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from envs.logistic import context_probs


def optimistic_value(q: Array, lower: Array, upper: Array, temperature: ArrayLike) -> Array:
    """The maximum of Σᵢ zᵢ(σ) Qᵢ over lower ≤ σ ≤ upper (Eq. 9, by Lemma 5.6).

    Raising σᵢ helps exactly when Qᵢ is above the expectation, so the best corner raises the contexts above
    some threshold and lowers the rest. Each Qᵢ is tried as that threshold. This yields the corners of
    Definition 5.5's midpoints of the sorted Q, and needs no sort.

    Args:
        q: [X], the value of each context.
        lower: [M].
        upper: [M].
    """
    chex.assert_shape([lower, upper], (len(q) - 1,))
    corners = jnp.where(q[None, :-1] >= q[:, None], upper, lower)
    return jnp.max(jnp.sum(context_probs(corners, temperature) * q, axis=-1))

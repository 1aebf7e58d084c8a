"""The regularised likelihood of the features (Eq. 3 and 11), and its maximum over the box of Eq. 2.

The features are one array [M, D]: column 0 is `initial_sigma`, and the others are the D - 1 entries of the
table [T, S, A, X]. σ is linear in them: σ = features @ d, for a design vector d (Appendix A) that holds the
discounted visits of the past.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tabular.short_axes import context_log_probs, total

MAX_EVALUATIONS = 60
# In nats. Newton's method converges quadratically, so the step that falls below this is the last.
_SMALLEST_GAIN = 1e-3
_LOSS_ROUNDING = 1e-6
_NEAR_BOUND = 1e-3


class Expansion(NamedTuple):
    """-L and its derivatives at some features."""

    loss: Array  # []
    gradient: Array  # [M, D], the paper's g less a constant
    hessian: Array  # [M D, M D], the paper's H


def data_expansion(features: Array, design: Array, contexts: Array, temperature: Array) -> Expansion:
    """The data's part, from N design vectors [D, N] and how often each context followed each, [X, N]."""
    log_probs = context_log_probs(_product(features, design), temperature)
    probs, visits = jnp.exp(log_probs[:-1]), total(contexts)
    covariance = visits * probs[:, None] * (jnp.eye(len(probs))[..., None] - probs)  # [M, M, N]
    hessian = _product(covariance[:, :, None] * design, design.T).transpose(0, 2, 1, 3)
    return Expansion(
        loss=-total(contexts * log_probs).sum(),
        gradient=temperature * _product(visits * probs - contexts[:-1], design.T),
        hessian=temperature**2 * hessian.reshape(features.size, features.size),
    )


def penalty_expansion(features: Array, regularisation: Array) -> Expansion:
    """The part of (λ / 2) ‖f‖²."""
    loss = regularisation / 2 * jnp.sum(features**2)
    return Expansion(loss, regularisation * features, regularisation * jnp.eye(features.size))


def add_expansions(first: Expansion, second: Expansion) -> Expansion:
    return jax.tree.map(jnp.add, first, second)


class _Search(NamedTuple):
    features: Array  # the best so far
    loss: Array
    step: Array  # from there to the next candidate
    gain: Array  # what that step should gain, to first order
    evaluations: Array
    finished: Array


def maximise_likelihood(expand: Callable[[Array], Expansion], start: Array, bound: Array) -> Array:
    """The features within ± `bound` with the least loss, by projected Newton steps (Bertsekas, 1982)."""

    def improve(search: _Search) -> _Search:
        candidate = jnp.clip(search.features + search.step, -bound, bound)
        here = expand(candidate)
        step = newton_step(here.gradient, here.hessian, candidate, bound)
        pinned = _pinned(here.gradient, candidate, bound)
        gain = -jnp.sum(
            here.gradient * jnp.where(pinned, jnp.clip(candidate + step, -bound, bound) - candidate, step)
        )
        # Even the last step is checked: where the softmax is flat, one that promises little can be long.
        last, evaluations = search.gain <= _SMALLEST_GAIN, search.evaluations + 1
        accepted = _Search(candidate, here.loss, step, gain, evaluations, last)
        shortened = search._replace(
            step=search.step / 4, gain=search.gain / 4, evaluations=evaluations, finished=last
        )
        allowed = search.loss * (1 + _LOSS_ROUNDING) + last * _SMALLEST_GAIN
        better = (here.loss <= allowed) & jnp.isfinite(gain)
        return jax.tree.map(lambda yes, no: jnp.where(better, yes, no), accepted, shortened)

    def unfinished(search: _Search) -> Array:
        return ~search.finished & (search.evaluations < MAX_EVALUATIONS)

    infinite = jnp.float32(jnp.inf)
    first = _Search(start, infinite, 0 * start, infinite, jnp.int32(0), jnp.bool_(False))
    return jax.lax.while_loop(unfinished, improve, first).features


def newton_step(gradient: Array, hessian: Array, features: Array, bound: Array) -> Array:
    """-H⁻¹ g, in which a feature that the gradient presses against its bound is cut loose from the rest."""
    free = ~_pinned(gradient, features, bound).ravel()
    coupled = (free[:, None] & free) | jnp.eye(len(free), dtype=bool)
    return -solve_positive(jnp.where(coupled, hessian, 0), gradient.ravel()).reshape(gradient.shape)


def solve_positive(matrix: Array, vector: Array) -> Array:
    """matrix⁻¹ vector, for a positive definite matrix."""
    # In a long run λ drowns in the rounding of the data's part, and Cholesky's method would break down.
    padded = matrix * (1 + 1e-6 * jnp.eye(len(matrix)))
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(padded), vector)


def _pinned(gradient: Array, features: Array, bound: Array) -> Array:
    return -jnp.sign(gradient) * features >= bound * (1 - _NEAR_BOUND)


def _product(left: Array, right: Array) -> Array:
    # GPUs and TPUs round the inputs of a product unless told not to.
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)

"""Choosing an action, one pick after another. Each is scored given those above it.

Letters: d picks, C candidates, A actions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.nets.candidates import Candidates, Picks
from dczero.nets.scorer import Above

POOL = 128  # a slate is filled from so many of a larger catalogue, or from four times its size


class Drawn(NamedTuple):
    """How the picks of a step were drawn."""

    values: Array  # [d, C]: actions of the catalogue, or values of the controls
    chances: Array  # [d, C]
    taken: Array  # [d], a place among the C

    @classmethod
    def of_probs(cls, picks: Picks, probs: Array, action: Array) -> "Drawn":
        """Of N steps without a continuous control, from their `Choice`s. It undoes `action_probs`."""
        chances = probs.reshape(len(action), picks.count, -1)
        every = jnp.broadcast_to(jnp.arange(chances.shape[-1]), chances.shape)
        return cls(every, chances, action.reshape(len(action), picks.count).astype(int))


class Scored(NamedTuple):
    logits: Array  # [C], by which a candidate is drawn in training; an evaluation takes the highest
    found: Any  # whatever else the scorer has to tell


def pick_action(
    picks: Picks,
    catalogue: Candidates | None,
    available: Array | None,
    score: Callable[[Above, Candidates], Scored],
    adds_above: Callable[[Array, Candidates], Above],
    key: Array,
    explore: Array,
) -> tuple[Array, Drawn, Any]:
    """The action, how it was drawn, and what `score` found at each pick. `available` is the observation's."""

    def masked_score(above: Above, candidates: Candidates) -> Scored:
        logits, found = score(above, candidates)
        return Scored(jnp.where(candidates.available, logits, -jnp.inf), found)

    spec = picks.spec
    uniforms, shifts = jax.random.uniform(key, (2, picks.count))
    example = picks.picked(catalogue, jnp.zeros(picks.count, spec.action_dtype)).at(jnp.int32(0))
    nothing_above = jax.tree.map(jnp.zeros_like, adds_above(jnp.int32(0), example))
    pool = catalogue
    if catalogue is not None and picks.count > 1 and spec.num_actions > (size := max(POOL, 4 * picks.count)):
        noise = jnp.where(explore, jax.random.gumbel(jax.random.fold_in(key, 1), catalogue.ids.shape), 0)
        pool = catalogue.at(jax.lax.top_k(masked_score(nothing_above, catalogue).logits + noise, size)[1])

    def offered(above: Above, action: Array) -> tuple[Array, Candidates]:
        if pool is not None:
            return pool.ids, pool.without(action, above.position)
        shift = jnp.where(explore, shifts[above.position] - 0.5, 0)
        values = picks.values(above.position, shift)
        if picks.has_continuous:
            best = values[
                masked_score(above, picks.of_control(above.position, values, available)).logits.argmax()
            ]
            values = picks.values(above.position, shift, around=best)
        return values, picks.of_control(above.position, values, available)

    def pick(carry: tuple[Above, Array], uniform: Array) -> tuple[tuple[Above, Array], tuple[Drawn, Any]]:
        above, action = carry
        values, candidates = offered(above, action)
        logits, found = masked_score(above, candidates)
        chances = jnp.where(explore, jax.nn.softmax(logits), jax.nn.one_hot(logits.argmax(), len(logits)))
        taken = draw_from(chances, uniform)
        action = action.at[above.position].set(values[taken])
        above = jax.tree.map(jnp.add, above, adds_above(above.position, candidates.at(taken)))
        return (above, action), (Drawn(values, chances, taken), found)

    start = nothing_above, jnp.zeros(picks.count, spec.action_dtype)
    (_, action), (drawn, found) = jax.lax.scan(pick, start, uniforms)
    return action.reshape(spec.action_shape), drawn, found


def action_probs(picks: Picks, drawn: Drawn) -> Array | None:
    """As a `Choice` has them."""
    if picks.has_continuous:
        return None
    probs = drawn.chances
    if probs.shape[1] < picks.spec.num_actions:
        rows = jnp.arange(picks.count)[:, None]
        probs = jnp.zeros((picks.count, picks.spec.num_actions)).at[rows, drawn.values].set(probs)
    return probs.reshape(*picks.spec.action_shape, -1)


def draw_from(chances: Array, uniform: Array) -> Array:
    """A place, by its chance. It is never one whose chance is 0."""
    totals = jnp.cumsum(chances)
    is_past = (totals > uniform * totals[-1]) & (chances > 0)
    return jnp.where(is_past.any(), is_past.argmax(), chances.argmax())

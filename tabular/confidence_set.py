"""The confidence set of Eq. 5, and a search in it for the features with the greatest value (Eq. 6).

The set is not convex and the value is not concave, so the search is local and approximate. It climbs from
several starts. Every point that it keeps is in the set, so it can only fall short of the true maximum.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tabular.likelihood import Expansion, newton_step, solve_positive

STARTS = 4
CLIMBS = 8
BISECTIONS = 7


class ConfidenceSet(NamedTuple):
    expand: Callable[[Array], Expansion]
    centre: Array  # [M, D], f̂
    at_centre: Expansion
    beta: Array  # []
    bound: Array  # [M, D]

    def distance(self, features: Array) -> Array:
        """‖g(f) - g(f̂)‖ in the norm of H(f)⁻¹."""
        here = self.expand(features)
        difference = (here.gradient - self.at_centre.gradient).ravel()
        return jnp.sqrt(jnp.sum(difference * solve_positive(here.hessian, difference)))

    def pull_in(self, features: Array) -> Array:
        """`features` clipped to the box and, if outside the set, moved toward f̂ as far as its edge."""
        offset = jnp.clip(features, -self.bound, self.bound) - self.centre

        def bisect(_: Array, shares: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            inside, outside, tried = shares
            member = self.distance(self.centre + tried * offset) <= self.beta
            inside, outside = jnp.where(member, tried, inside), jnp.where(member, outside, tried)
            return inside, outside, (inside + outside) / 2

        one = jnp.float32(1)
        return self.centre + jax.lax.fori_loop(0, 1 + BISECTIONS, bisect, (0 * one, one, one))[0] * offset

    def stride(self, features: Array, slope: Array) -> Array:
        """The step along `slope` that would span the set's radius if the likelihood were quadratic."""
        step = newton_step(-slope, self.at_centre.hessian, features, self.bound)
        moves = jnp.clip(features + step, -self.bound, self.bound) != features
        length = jnp.sqrt(jnp.sum(jnp.where(moves, slope * step, 0)))
        # The paper's β can dwarf the box.
        scale = jnp.minimum(self.beta / length, 1e3 * self.bound.max() / jnp.abs(step).max())
        return jnp.where(length > 0, scale * step, 0)


def most_optimistic(
    region: ConfidenceSet, value: Callable[[Array], Array], previous: Array, key: Array
) -> Array:
    """The best features found, from f̂, from the `previous` best, and from random points on the set's edge."""

    def climb(index: Array, point: tuple[Array, ...]) -> tuple[Array, ...]:
        features, worth, slope, reach = point
        target = features + reach * region.stride(features, slope)
        candidate = region.pull_in(target)
        new_worth, new_slope = jax.value_and_grad(value)(candidate)
        better = new_worth > worth
        moved, stayed = (candidate, new_worth, new_slope, reach), (features, worth, slope, reach / 3)
        return jax.tree.map(lambda yes, no: jnp.where(better, yes, no), moved, stayed)

    def search_from(start: Array) -> tuple[Array, ...]:
        start = region.pull_in(start)
        return jax.lax.fori_loop(0, CLIMBS, climb, (start, *jax.value_and_grad(value)(start), jnp.float32(1)))

    slopes = jax.random.normal(key, (STARTS - 2, *previous.shape))
    scattered = region.centre + jax.vmap(region.stride, (None, 0))(region.centre, slopes)
    features, worth, *_ = jax.vmap(search_from)(
        jnp.concatenate([jnp.stack([region.centre, previous]), scattered])
    )
    return features[jnp.argmax(worth)]

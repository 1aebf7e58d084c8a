"""Backward induction in a finite-horizon MDP."""

import jax
import jax.numpy as jnp
from jax import Array

from tabular.short_axes import first_largest, largest, total
from tabular.tables import at_step


def plan_mdp(reward: Array, transition: Array, horizon: int, cap: float = jnp.inf) -> tuple[Array, Array]:
    """The optimal values [S] at the first step, and the optimal actions [H, S].

    Args:
        reward: [T, S, A].
        transition: [T, S, A, S].
        cap: values are clipped here before the step before reads them.
    """
    # With the states last, every operation below runs along the longest axis.
    reward, transition = reward.transpose(0, 2, 1), transition.transpose(0, 3, 2, 1)

    def back_up(next_values: Array, step: Array) -> tuple[Array, Array]:
        q = at_step(reward, step) + total(
            at_step(transition, step) * jnp.minimum(next_values, cap)[:, None, None]
        )
        return largest(q), q

    values, q = jax.lax.scan(back_up, jnp.zeros(reward.shape[-1]), jnp.arange(horizon), reverse=True)
    return values, first_largest(q, 1)

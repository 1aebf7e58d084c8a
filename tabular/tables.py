"""A tabular model as the arrays that jitted code reads.

Letters: H steps, S states, A actions, X = M + 1 contexts, M features. T is H for a table that changes with
the step, and 1 for one that does not.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.tabular_model import TabularModel
from tabular.pytree import pytree, static
from tabular.short_axes import total


@pytree
class Tables:
    """A logistic DCMDP whose features are known to ± a radius: the true model, or a learner's picture."""

    reward: Array  # [T, S, A, X]
    transition: Array  # [T, S, A, X, S]
    features: Array  # [T, S, A, X, M]
    radius: Array  # [T, S, A, X, M]
    initial_sigma: Array  # [M]
    initial_radius: Array  # [M]
    initial_state: Array  # []
    terminal: Array  # [S], whether entering the state ends the episode
    alpha: Array  # []
    temperature: Array  # []
    horizon: int = static()

    @classmethod
    def of(cls, model: TabularModel, radius: float = 0.0) -> "Tables":
        """The model itself, with every feature known to ± `radius` and `initial_sigma` known exactly."""
        return cls(
            reward=single(model.reward),
            # A model file's rows may be off by 1e-4, which would compound over the steps.
            transition=single(model.transition / model.transition.sum(-1, keepdims=True)),
            features=single(model.features),
            radius=single(np.full_like(model.features, radius)),
            initial_sigma=single(model.initial_sigma),
            initial_radius=single(np.zeros_like(model.initial_sigma)),
            initial_state=jax.device_put(np.int32(model.initial_state)),
            terminal=jax.device_put(np.isin(np.arange(model.num_states), model.terminal_states)),
            alpha=single(model.alpha),
            temperature=single(model.temperature),
            horizon=model.horizon,
        )


def single(values: float | np.ndarray) -> Array:
    """In float32, rounded on the host so that nothing compiles."""
    return jax.device_put(np.asarray(values, np.float32))


def at_step(table: Array, step: Array | int) -> Array:
    """From [T, ...] to [...]."""
    return table[0] if len(table) == 1 else table[step]


def expect_next(transition: Array, values: Array) -> Array:
    """Σ P(s' | s, a, x) V(s', ...): from [S, A, X, S'] and [S', S or 1, A or 1, X or 1, N] to [S, A, X, N].

    No matrix product, so no accelerator rounds it.
    """
    return total(jnp.moveaxis(transition, -1, 0)[..., None] * values)

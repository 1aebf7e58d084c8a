"""A task with slates whose sizes can be set, and whose own steps cost next to nothing."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs import LogisticEnv, Observation

FEATURES = 10


def make(actions: int = 1000, slate_size: int = 10, horizon: int = 30) -> LogisticEnv:
    """A user clicks by a hidden taste, and less often further down."""
    items = jnp.asarray(np.random.RandomState(0).normal(size=(actions, FEATURES)), float)

    def action_logits(taste: Array, slate: Array) -> Array:
        return items[slate] @ taste / FEATURES**0.5 - jnp.log(1.0 + jnp.arange(slate_size))

    return LogisticEnv(
        start=lambda key: jax.random.normal(key, (FEATURES,)),
        reward=lambda taste, slate, context: jnp.sum(context == 0),
        transition=lambda key, taste, slate, context: taste,
        observe=lambda taste: Observation(jnp.zeros(0), action_features=items),
        action_logits=action_logits,
        horizon=horizon,
        actions=actions,
        contexts=2,
        slate_size=slate_size,
    )

"""The prediction network that every agent shares."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from dczero.networks.layers import output_layer


class Prediction(nn.Module):
    width: int

    @nn.compact
    def __call__(self, actions: Array, situation: Array) -> tuple[Array, Array]:
        """Policy logits, [A], and the reward per step left, [].

        Args:
            actions: [A, W], what attention made of each action.
            situation: [D], what is known apart from the actions.
        """
        hidden = nn.relu(nn.Dense(self.width)(actions) + nn.Dense(self.width)(situation))
        pooled = jnp.concatenate([hidden.max(0), hidden.mean(0), situation])
        summary = nn.relu(nn.Dense(self.width)(pooled))
        return output_layer(1)(hidden)[:, 0], output_layer(1)(summary)[0]

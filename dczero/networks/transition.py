"""The latent transition, with the reward and the chance that the episode ends."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from dczero.networks.layers import output_layer


class Transition(nn.Module):
    width: int

    @nn.compact
    def __call__(self, latent: Array, action: Array) -> tuple[Array, Array, Array]:
        """The next latent state, [W], the reward and the logit of an ending, from an action's encoding."""
        hidden = nn.relu(nn.Dense(self.width)(jnp.concatenate([latent, action])))
        output = output_layer(len(latent) + 2)(hidden)
        return latent + output[2:], output[0], output[1]

"""Networks that read a stack of L observations, oldest first. `seen` is false before an episode's start."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from dczero.networks.layers import input_layer


class StackMLP(nn.Module):
    width: int

    @nn.compact
    def __call__(self, stack: Array, seen: Array) -> Array:
        """[W], from `stack`, [L, D], and `seen`, [L]."""
        entries = jnp.where(seen[:, None], jnp.column_stack([stack, seen]), 0.0)
        return nn.Dense(self.width)(nn.relu(input_layer(self.width)(entries.ravel())))


class StackTransformer(nn.Module):
    """Pre-norm blocks with learnt positions. The output is that of the newest observation."""

    width: int
    heads: int
    layers: int

    @nn.compact
    def __call__(self, stack: Array, seen: Array) -> Array:
        """[W], from `stack`, [L, D], and `seen`, [L]."""
        positions = self.param("positions", nn.initializers.normal(0.1), (len(stack), self.width))
        entries = nn.relu(input_layer(self.width)(stack)) + positions
        for layer in range(self.layers):
            normed = nn.LayerNorm()(entries)
            # Nothing reads the last block's other outputs.
            asked = slice(-1, None) if layer == self.layers - 1 else slice(None)
            attention = nn.MultiHeadDotProductAttention(self.heads)
            entries = entries[asked] + attention(normed[asked], normed, mask=seen[None, None])
            entries += nn.Dense(self.width)(nn.relu(nn.Dense(2 * self.width)(nn.LayerNorm()(entries))))
        return entries[-1]

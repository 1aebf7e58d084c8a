"""Layers that several networks use."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


def input_layer(width: int) -> nn.Dense:
    """A first layer whose kinks spread over the inputs' range, which a zero bias would put all at 0."""
    return nn.Dense(
        width,
        kernel_init=nn.initializers.variance_scaling(2.0, "fan_in", "normal"),
        bias_init=nn.initializers.normal(0.3),
    )


def output_layer(size: int) -> nn.Dense:
    """A last layer that starts at zero, so that an untrained search prefers no action."""
    return nn.Dense(size, kernel_init=nn.initializers.zeros)


def with_constant(vector: Array) -> Array:
    """`vector`, which may be empty, as the input of a layer."""
    return jnp.append(vector, 1.0)

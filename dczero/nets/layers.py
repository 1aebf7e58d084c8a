"""Layers that several networks use. Every layer is named by hand, since its name is part of stored files."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The kinks of a first layer spread over the inputs' range; a zero bias would put them all at 0.
INPUT_KERNEL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
INPUT_BIAS = nn.initializers.normal(0.3)
GATE_GAIN = 10.0  # a gate has further to go than other weights


def input_layer(width: int, name: str = "input") -> nn.Dense:
    return nn.Dense(width, kernel_init=INPUT_KERNEL, bias_init=INPUT_BIAS, name=name)


class PiecewiseInputLayer(nn.Module):
    """`input_layer` on pieces that are broadcast and joined. A piece that rows share is multiplied once."""

    width: int

    @nn.compact
    def __call__(self, *pieces: Array) -> Array:
        ends = np.cumsum([piece.shape[-1] for piece in pieces])
        kernels = jnp.split(self.param("kernel", INPUT_KERNEL, (int(ends[-1]), self.width)), ends[:-1])
        products = [
            piece * kernel[0] if len(kernel) == 1 else piece @ kernel
            for piece, kernel in zip(pieces, kernels, strict=True)
        ]
        return sum(products, self.param("bias", INPUT_BIAS, (self.width,)))


def output_layer(size: int, name: str | None = None) -> nn.Dense:
    """A last layer that starts at zero, so that an untrained search prefers no action."""
    return nn.Dense(size, kernel_init=nn.initializers.zeros, name=name)


class Gate(nn.Module):
    """A learnt factor for each input. It starts small, and grows exponentially where the input is of use.

    Hundreds of inputs about the past would otherwise drown the few that matter, and the noise that they fit
    would decide between actions.
    """

    start: float

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        opening = self.param("opening", nn.initializers.zeros, inputs.shape[-1:])
        return self.start * jnp.exp(GATE_GAIN * opening) * inputs


def with_axes(tree: Any, count: int = 1) -> Any:
    """Every array gets so many first axes of size 1, so that one step looks like a row of steps."""
    return jax.tree.map(lambda part: jnp.expand_dims(part, range(count)), tree)

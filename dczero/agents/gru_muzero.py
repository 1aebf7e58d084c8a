"""The recurrent baseline."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.muzero import MuZero
from dczero.networks.layers import input_layer
from dczero.networks.percept import Percept, describe_steps


class GruMuZero(MuZero):
    """MuZero on a GRU that has read the whole episode. Gradients go back `agent.history` steps."""

    keeps_stack = True

    @nn.nowrap
    def reader(self) -> nn.Module:
        return Gru(self.config.network.width, self.spec.horizon)

    @nn.nowrap
    def first_digest(self) -> Array:
        return jnp.zeros(self.config.network.width)

    def digest(self, stack: Percept, seen: Array, digest: Array | None) -> Array:
        return self.representation(describe_steps(stack, self.spec), seen, digest)

    def represent(self, stack: Percept, seen: Array, digest: Array | None = None) -> Array:
        return self.digest(stack, seen, digest)[-1]


class Gru(nn.Module):
    """Not Flax's cell, so that the inputs' products leave the loop, and each unit has its own time scale."""

    width: int
    horizon: int

    @nn.compact
    def __call__(self, entries: Array, seen: Array, state: Array) -> Array:
        """The state after each entry, [L, W], from `entries`, [L, D], `seen`, [L], and the state before."""
        driven = nn.Dense(3 * self.width)(nn.relu(input_layer(self.width)(entries)))
        kernel = self.param("recurrent", nn.initializers.orthogonal(), (self.width, 3 * self.width))
        # Units start out remembering from 2 to H + 1 steps (Tallec and Ollivier, 2018). With the usual
        # zero bias, all would forget within a few.
        patience = jnp.linspace(0.0, jnp.log(self.horizon), self.width)

        def step(state: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
            inputs, recurrent = jnp.split(entry[0], 3), jnp.split(state @ kernel, 3)
            reset = nn.sigmoid(inputs[0] + recurrent[0])
            update = entry[1] * nn.sigmoid(inputs[1] + recurrent[1] - patience)
            state += update * (nn.tanh(inputs[2] + reset * recurrent[2]) - state)
            return state, state

        return jax.lax.scan(step, state, (driven, seen))[1]

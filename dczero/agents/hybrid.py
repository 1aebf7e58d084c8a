"""The paper's §8 proposal: a dense model of recent history beside the aggregate of all of it."""

import flax.linen as nn
from jax import Array

from dczero.agents.dczero import DCZero
from dczero.networks.history import stack_reader
from dczero.networks.percept import Percept, describe_steps


class Hybrid(DCZero):
    """DCZero whose latent state is Hist-MuZero's: a reading of the last `agent.history` observations."""

    @property
    def history(self) -> int:
        return self.config.agent.history

    @nn.nowrap
    def reader(self) -> nn.Module:
        return stack_reader(self.config)

    def represent(self, stack: Percept, seen: Array, digest: Array | None = None) -> Array:
        return nn.tanh(self.representation(describe_steps(stack, self.spec), seen))

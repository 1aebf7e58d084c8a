"""The baselines: MuZero on the current observation, the paper's Hist-MuZero, and a recurrent one."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from dczero.agents.paper.model import (
    AtRoot,
    Edge,
    EncodedSlate,
    LatentModel,
    Node,
    Step,
    Successor,
    describe_steps,
)
from dczero.agents.paper.networks import Gru, Transition, attend
from dczero.nets.layers import output_layer


class MuZero(LatentModel):
    """The plain baseline: MuZero on the current observation, which includes the last action and context.

    One transition network and no ensemble. What it knows of the contexts is in its latent state.
    """

    def setup(self) -> None:
        super().setup()
        self.transition = Transition(self.config.network.width)
        self.action_logits = output_layer(self.spec.num_contexts)

    def follow(
        self, slate: EncodedSlate, node: Node, action: Array, context: Array | None = None
    ) -> Successor:
        belief = self.belief(node)
        encoding = jnp.concatenate(
            [attend(slate.tokens, belief)[action], self.describe(slate, action).ravel()]
        )
        latent, reward, ending = self.transition(node.latent, encoding)
        logits = belief[:, 0]
        if self.spec.contexts_follow_action:
            logits += self.action_logits(jnp.concatenate([encoding, latent]))
        return Successor(Node(latent, node.step + 1), reward, ending, context_logits=logits)

    def expand(
        self,
        slate: EncodedSlate,
        node: Node,
        action: Array,
        draw: Array,
        explore: Array,
        at_root: AtRoot | None,
    ) -> Edge:
        return self.edge(slate, self.evaluate(slate, action, self.follow(slate, node, action)))


class HistMuZero(MuZero):
    """The paper's baseline with a history.

    MuZero that reads its last `agent.history` observations.
    """

    keeps_stack = True


class GruMuZero(MuZero):
    """The recurrent baseline.

    MuZero on a GRU that has read the whole episode. Gradients go back `agent.history` steps.
    """

    keeps_stack = True

    @nn.nowrap
    def reader(self) -> nn.Module:
        return Gru(self.config.network.width, self.spec.horizon)

    @nn.nowrap
    def first_recurrent_state(self) -> Array:
        return jnp.zeros(self.config.network.width)

    def recurrent_states(self, steps: Step, before: Array | None) -> Array:
        return self.representation(describe_steps(steps, self.spec), steps.number >= 0, before)

    def represent(self, stack: Step, recurrent_state: Array | None) -> Array:
        return self.recurrent_states(stack, recurrent_state)[-1]

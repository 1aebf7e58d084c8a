"""The baselines: MuZero on the current observation, and on a stack of recent ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.agent import Agent, Edge, Node, Scene, Successor
from dczero.networks.encoder import attend
from dczero.networks.history import StackMLP, StackTransformer
from dczero.networks.percept import Percept, describe_action
from dczero.networks.transition import Transition


class MuZero(Agent):
    """One transition network and no ensemble. What it knows of the contexts is in its latent state."""

    def setup(self) -> None:
        super().setup()
        self.representation = self.stack_reader()
        self.transition = Transition(self.config.network.width)

    @nn.nowrap
    def stack_reader(self) -> nn.Module:
        return StackMLP(self.config.network.width)

    def represent(self, stack: Percept, seen: Array) -> Array:
        def entry(percept: Percept) -> Array:
            # An episode's first step has no last action or context: both are -1, and all of this is zero.
            drawn = jax.nn.one_hot(percept.last_context, self.spec.num_contexts)
            pairs = describe_action(percept, self.spec, percept.last_action) * (percept.last_action >= 0)
            return jnp.concatenate([percept.shared, drawn, pairs.ravel(), pairs[percept.last_context]])

        return nn.tanh(self.representation(jax.vmap(entry)(stack), seen))

    def follow(self, scene: Scene, node: Node, action: Array, context: Array | None = None) -> Successor:
        encoding = jnp.concatenate(
            [attend(scene.tokens, self.belief(node))[action], scene.pairs[action].ravel()]
        )
        latent, reward, ending = self.transition(node.latent, encoding)
        return Successor(Node(latent, node.step + 1), reward, ending)

    def expand(
        self, luck: Array, scene: Scene, node: Node, action: Array, explore: Array, known: None
    ) -> Edge:
        return self.evaluate(scene, self.follow(scene, node, action))


class HistMuZero(MuZero):
    """MuZero that reads its last `agent.history` observations."""

    @property
    def history(self) -> int:
        return self.config.agent.history

    @nn.nowrap
    def stack_reader(self) -> nn.Module:
        if self.config.agent.history_network == "mlp":
            return super().stack_reader()
        network = self.config.network
        return StackTransformer(network.width, network.heads, self.config.agent.history_layers)

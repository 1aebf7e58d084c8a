"""The baselines: MuZero on the current observation, and on a stack of recent ones."""

import jax.numpy as jnp
from jax import Array

from dczero.agents.agent import Agent, Edge, Node, Scene, Successor
from dczero.networks.encoder import attend
from dczero.networks.transition import Transition


class MuZero(Agent):
    """One transition network and no ensemble. What it knows of the contexts is in its latent state."""

    def setup(self) -> None:
        super().setup()
        self.transition = Transition(self.config.network.width)

    def follow(self, scene: Scene, node: Node, action: Array, context: Array | None = None) -> Successor:
        belief = self.belief(node)
        encoding = jnp.concatenate([attend(scene.tokens, belief)[action], scene.pairs[action].ravel()])
        latent, reward, ending = self.transition(node.latent, encoding)
        return Successor(Node(latent, node.step + 1), reward, ending, context_logits=belief[:, 0])

    def expand(
        self, luck: Array, scene: Scene, node: Node, action: Array, explore: Array, known: None
    ) -> Edge:
        return self.evaluate(scene, self.follow(scene, node, action))


class HistMuZero(MuZero):
    """MuZero that reads its last `agent.history` observations."""

    keeps_stack = True

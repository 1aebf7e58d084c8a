"""DCZero's model and its optimistic backup (Algorithm 3, lines 6 and 7)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.agent import Agent, Edge, Node, Scene, Successor
from dczero.agents.ensemble import Box, Ensemble
from dczero.networks.features import FeatureNetworks
from dczero.networks.layers import input_layer, with_constant
from dczero.networks.percept import Percept
from dczero.networks.transition import Transition
from envs.logistic import context_logits, context_probs
from tabular.threshold import optimistic_value


class DCZero(Agent):
    """Its state is the current observation and a box around σ, which together are sufficient (Def. 3.2)."""

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.config, self.spec)

    def setup(self) -> None:
        super().setup()
        width, heads = self.config.network.width, self.config.network.heads
        per_context = nn.vmap(
            Transition, in_axes=(None, 0), variable_axes={"params": 0}, split_rngs={"params": True}
        )
        self.transitions = per_context(width)
        self.stand_in = FeatureNetworks(members=2, width=self.config.ensemble.width, layers=1)
        # Heads start out trusting σ̂ to different degrees: it fades as a head looks further ahead.
        self.trust = self.param("trust", lambda key: jnp.stack([0.6 ** jnp.arange(heads), jnp.zeros(heads)]))

    @nn.nowrap
    def reader(self) -> nn.Module:
        width = self.config.network.width
        return nn.Sequential([input_layer(width), nn.relu, nn.Dense(width)])

    def represent(self, stack: Percept, seen: Array, digest: Array | None = None) -> Array:
        return nn.tanh(self.representation(with_constant(stack.shared[-1])))

    def belief(self, node: Node) -> Array:
        assert node.box is not None
        mean, spread = (context_logits(part, self.spec.temperature)[:, None] for part in node.box)
        shown = self.config.agent.sigma != "backup_only"
        return super().belief(node) + shown * mean * self.trust[0] + spread * self.trust[1]

    def situation(self, node: Node) -> Array:
        assert node.box is not None
        return jnp.append(super().situation(node), jnp.tanh(self.spec.temperature * node.box.spread.mean()))

    def follow(self, scene: Scene, node: Node, action: Array, context: Array) -> Successor:
        outputs = self.transitions(node.latent, scene.tokens.values[action])
        stand_in = self.guess_features(scene, node, action, context)
        return self.successor(node, tuple(part[context] for part in outputs), stand_in)

    def guess_features(self, scene: Scene, node: Node, action: Array, context: Array) -> Box:
        """Stands in for the ensemble, which reads observations: there are none below the root."""
        guess = self.spec.feature_bound * self.stand_in(node.latent, scene.pairs[action], context)
        return Box(mean=guess[0], spread=guess[1])

    def successor(self, node: Node, outputs: tuple[Array, ...], features: Box) -> Successor:
        assert node.box is not None
        latent, reward, ending = outputs
        # Only the ensemble teaches the stand-in; the value must not bend it.
        fixed = jax.lax.stop_gradient(Box(features.mean, jnp.maximum(features.spread, 0.0)))
        return Successor(
            Node(latent, node.step + 1, node.box.advance(fixed, self.spec.alpha)), reward, ending, features
        )

    def expand(
        self, luck: Array, scene: Scene, node: Node, action: Array, explore: Array, known: tuple[Box, Array]
    ) -> Edge:
        """Q̄ over all X contexts at once. The child is that of a context drawn from z(σ̂)."""
        assert node.box is not None
        root_features, root_step = known

        def in_context(context: Array, outputs: tuple[Array, ...]) -> Edge:
            features = jax.tree.map(
                lambda exact, guess: jnp.where(node.step == root_step, exact[action, context], guess),
                root_features,
                self.guess_features(scene, node, action, context),
            )
            return self.evaluate(scene, self.successor(node, outputs, features))

        outputs = self.transitions(node.latent, scene.tokens.values[action])
        edges = jax.vmap(in_context)(jnp.arange(self.spec.num_contexts), outputs)
        temperature, radius = self.spec.temperature, self.config.agent.optimism * node.box.spread
        probs = context_probs(node.box.mean, temperature)
        expected = jnp.sum(probs * edges.q)
        optimistic = optimistic_value(edges.q, node.box.mean - radius, node.box.mean + radius, temperature)
        context = jnp.sum(jnp.cumsum(probs[:-1]) <= luck)
        edge = jax.tree.map(lambda part: part[context], edges)
        return edge._replace(
            q=jnp.where(explore, optimistic, expected),
            q_by_context=edges.q,
            optimism_gap=optimistic - expected,
        )

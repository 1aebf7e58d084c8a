"""DCZero's model with its optimistic backup (Algorithm 3, lines 6 and 7), and the hybrid that §8 proposes."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.paper.ensemble import Box, Ensemble
from dczero.agents.paper.model import (
    AtRoot,
    Edge,
    EncodedSlate,
    Evaluated,
    LatentModel,
    Node,
    Step,
    Successor,
)
from dczero.agents.paper.networks import FeatureNetworks, StateReader, Transition
from envs.dcmdp import context_logits, context_probs
from tabular.threshold import optimistic_value


class DCZero(LatentModel):
    """Its state is the current observation and a box around σ, which together are sufficient (Def. 3.2)."""

    @property
    def ensemble(self) -> Ensemble:
        sizes = self.config.ensemble
        agent = self.config.agent
        return Ensemble(
            self.spec, sizes.size, sizes.width, sizes.layers, agent.learn_alpha, agent.sigma == "zero"
        )

    def expand(
        self,
        slate: EncodedSlate,
        node: Node,
        action: Array,
        draw: Array,
        explore: Array,
        at_root: AtRoot | None,
    ) -> Edge:
        """Q̄ over all X contexts at once. The child is that of a context drawn from z(σ̂)."""
        assert node.box is not None
        chex.assert_shape(node.box, (self.spec.num_features,))

        def in_context(outputs: tuple[Array, ...], features: Box) -> Evaluated:
            return self.evaluate(slate, action, self.successor(node, outputs, features))

        if at_root:
            features = at_root.features
            added = at_root.action_logits
        else:
            contexts = jnp.arange(self.spec.num_contexts)
            features = jax.vmap(lambda context: self.guess_features(slate, node, action, context))(contexts)
            added = self.guess_action_logits(slate, node, action)
        children = jax.vmap(in_context)(self.transitions(node.latent, slate.tokens.values[action]), features)
        temperature = self.spec.temperature
        sigma, spread = node.box.shifted(added, temperature)
        radius = self.config.agent.optimism * jnp.maximum(spread, 0.0)
        probs = context_probs(sigma, temperature)
        expected = jnp.sum(probs * children.q)
        optimistic = optimistic_value(children.q, sigma - radius, sigma + radius, temperature)
        context = jnp.sum(jnp.cumsum(probs[:-1]) <= draw)
        edge = self.edge(slate, jax.tree.map(lambda part: part[context], children))
        return edge._replace(
            q=jnp.where(explore, optimistic, expected),
            q_by_context=children.q,
            optimism_gap=optimistic - expected,
        )

    def follow(self, slate: EncodedSlate, node: Node, action: Array, context: Array) -> Successor:
        outputs = self.transitions(node.latent, slate.tokens.values[action])
        features = self.guess_features(slate, node, action, context)
        successor = self.successor(node, tuple(part[context] for part in outputs), features)
        return successor._replace(action_logits=self.guess_action_logits(slate, node, action))

    def successor(self, node: Node, outputs: tuple[Array, ...], features: Box) -> Successor:
        assert node.box is not None
        latent, reward, ending = outputs
        # Only the ensemble teaches the stand-in; the value must not bend it.
        fixed = jax.lax.stop_gradient(Box(features.mean, jnp.maximum(features.spread, 0.0)))
        return Successor(
            Node(latent, node.step + 1, node.box.advance(fixed, self.spec.alpha)), reward, ending, features
        )

    def guess_features(self, slate: EncodedSlate, node: Node, action: Array, context: Array) -> Box:
        """Stands in for the ensemble, which reads observations: there are none below the root."""
        return Box(
            *self.spec.feature_bound * self.stand_in(node.latent, self.describe(slate, action), context)
        )

    def guess_action_logits(self, slate: EncodedSlate, node: Node, action: Array) -> Box | None:
        if not self.spec.contexts_follow_action:
            return None
        return Box(*self.action_stand_in(node.latent, self.describe(slate, action), None))

    def setup(self) -> None:
        super().setup()
        width = self.config.network.width
        heads = self.config.network.heads
        per_context = nn.vmap(
            Transition, in_axes=(None, 0), variable_axes={"params": 0}, split_rngs={"params": True}
        )
        self.transitions = per_context(width)
        # Two outputs each: the mean and the spread.
        self.stand_in = FeatureNetworks(members=2, width=self.config.ensemble.width, layers=1)
        self.action_stand_in = FeatureNetworks(members=2, width=self.config.ensemble.width, layers=1)
        # Heads start out trusting σ̂ to different degrees: it fades as a head looks further ahead.
        self.trust = self.param("trust", lambda key: jnp.stack([0.6 ** jnp.arange(heads), jnp.zeros(heads)]))

    @nn.nowrap
    def reader(self) -> nn.Module:
        return StateReader(self.config.network.width)

    def represent(self, stack: Step, recurrent_state: Array | None) -> Array:
        return nn.tanh(self.representation(stack.shared[-1]))

    def belief(self, node: Node) -> Array:
        assert node.box is not None
        mean, spread = (context_logits(part, self.spec.temperature)[:, None] for part in node.box)
        shown = self.config.agent.sigma != "backup_only"
        return super().belief(node) + shown * mean * self.trust[0] + spread * self.trust[1]

    def summary(self, node: Node) -> Array:
        assert node.box is not None
        spread = node.box.spread.sum() / max(self.spec.num_features, 1)
        return jnp.append(super().summary(node), jnp.tanh(self.spec.temperature * spread))


class Hybrid(DCZero):
    """The paper's §8 proposal: a dense model of recent history beside the aggregate of all of it.

    DCZero whose latent state is Hist-MuZero's: a reading of the last `agent.history` observations.
    """

    keeps_stack = True
    reader = LatentModel.reader
    represent = LatentModel.represent

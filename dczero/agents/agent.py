"""What the search and the losses ask of an agent, and the parts that all agents have in common.

Rewards and values are in units of the environment's reward bound.
"""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.ensemble import Box, Ensemble, Members
from dczero.config.train import AgentConfig, TrainConfig
from dczero.networks.encoder import PairEncoder, Tokens, attend
from dczero.networks.history import StackMLP, StackTransformer
from dczero.networks.layers import output_layer
from dczero.networks.percept import Percept, describe_pairs, describe_steps
from dczero.networks.prediction import Prediction
from envs.dcmdp import Spec
from envs.errors import InputError


class Scene(NamedTuple):
    """What stays as it is throughout a search."""

    pairs: Array  # [A, X, P]
    tokens: Tokens


class Node(NamedTuple):
    """A state of the latent model."""

    latent: Array  # [W]
    step: Array  # []
    box: Box | None = None  # around σ, for agents that have an ensemble


class Successor(NamedTuple):
    """What the latent model expects of an action."""

    node: Node
    reward: Array  # []
    ending: Array  # [], the logit that the environment ends the episode
    features: Box | None = None  # the stand-in for the ensemble's features
    context_logits: Array | None = None  # [X], from a model that has no ensemble to predict the context


class Edge(NamedTuple):
    """An action as the search sees it."""

    q: Array  # []
    q_by_context: Array  # [X], all equal to `q` if the model does not tell contexts apart
    optimism_gap: Array  # [], how much the box adds to Q, or would add
    child: Node
    child_logits: Array  # [A]
    child_value: Array  # []
    discount: Array  # [], on the child's value


class Agent(nn.Module):
    """A subclass writes `follow` and `expand`. Call methods on `agent.bind(weights)`."""

    config: TrainConfig
    spec: Spec  # as the agent is told it
    keeps_stack: ClassVar[bool] = False  # of the last `agent.history` observations

    @classmethod
    def create(cls, config: TrainConfig, spec: Spec) -> Self:
        """The agent for an environment with `spec`, of which it is told what `config` allows."""
        if config.agent.learn_alpha:
            # NaN, so that any use of either before `believing` spoils the run and cannot go unnoticed.
            spec = dataclasses.replace(spec, alpha=math.nan, temperature=math.nan)
        elif config.agent.alpha is not None:
            spec = dataclasses.replace(spec, alpha=config.agent.alpha)
        agent = cls(config, spec)
        for key in "alpha", "learn_alpha", "sigma":
            if not agent.ensemble and getattr(config.agent, key) != getattr(AgentConfig(), key):
                raise InputError(f"agent.{key} needs an agent with an ensemble; {config.agent.name} has none")
        return agent

    @nn.nowrap
    def believing(self, members: Members | None) -> Self:
        """The agent with the α and η that its ensemble has learnt, if it learns them."""
        return self.clone(spec=self.ensemble.believed(members)) if self.ensemble and members else self

    @property
    def history(self) -> int:
        """How many observations `represent` gets."""
        return self.config.agent.history if self.keeps_stack else 1

    @property
    def ensemble(self) -> Ensemble | None:
        """The feature ensemble, if the agent has one. Its weights are learnt and kept apart."""
        return None

    @nn.nowrap
    def reader(self) -> nn.Module:
        """The network that `represent` finds at `self.representation`."""
        network, agent = self.config.network, self.config.agent
        if self.keeps_stack and agent.history_network == "transformer":
            return StackTransformer(network.width, network.heads, agent.history_layers)
        return StackMLP(network.width)

    def represent(self, stack: Percept, seen: Array, digest: Array | None = None) -> Array:
        """The latent state, [W], of the last L observations. `seen`, [L], is false before the first."""
        return nn.tanh(self.representation(describe_steps(stack, self.spec), seen))

    @nn.nowrap
    def first_digest(self) -> Array | None:
        """A recurrent agent keeps a digest of the observations that have left its stack. It starts so."""
        return None

    def digest(self, stack: Percept, seen: Array, digest: Array | None) -> Array:
        """The digest after each observation of `stack`, of any length. Only a recurrent agent is asked."""
        raise NotImplementedError

    def follow(self, scene: Scene, node: Node, action: Array, context: Array) -> Successor:
        """One latent step, along a replayed action and context."""
        raise NotImplementedError

    def expand(
        self, luck: Array, scene: Scene, node: Node, action: Array, explore: Array, known: Any
    ) -> Edge:
        """Q of `action` and one child.

        `luck` is uniform on [0, 1), for drawing the child. `known` is the ensemble's features at the root,
        and the root's step.
        """
        raise NotImplementedError

    def setup(self) -> None:
        network = self.config.network
        self.encoder = PairEncoder(network.width, network.heads)
        self.representation = self.reader()
        self.prediction = Prediction(network.width)
        self.context_head = output_layer(self.spec.num_contexts * network.heads)

    def root(
        self, stack: Percept, seen: Array, box: Box | None, digest: Array | None = None
    ) -> tuple[Scene, Node]:
        current = jax.tree.map(lambda part: part[-1], stack)
        pairs = describe_pairs(current, self.spec)
        return Scene(pairs, self.encoder(pairs)), Node(self.represent(stack, seen, digest), current.step, box)

    def predict(self, scene: Scene, node: Node) -> tuple[Array, Array]:
        """Policy logits, [A], and the value, [], which is 0 past the horizon."""
        logits, rate = self.prediction(attend(scene.tokens, self.belief(node)), self.situation(node))
        return logits, rate * self.discounted_steps_left(node.step)

    def belief(self, node: Node) -> Array:
        """Logits over the contexts for each attention head, [X, K]."""
        return self.context_head(node.latent).reshape(self.spec.num_contexts, -1)

    def situation(self, node: Node) -> Array:
        """What the prediction network is told besides the actions."""
        left = jnp.maximum(self.spec.horizon - node.step, 1)
        share = left / self.spec.horizon
        return jnp.concatenate([node.latent, jnp.stack([2 * share - 1, jnp.exp(-5 * share), 1 / left])])

    def discounted_steps_left(self, step: Array) -> Array:
        left, discount = jnp.maximum(self.spec.horizon - step, 0), self.config.agent.discount
        return left.astype(float) if discount == 1 else (1 - discount**left) / (1 - discount)

    def evaluate(self, scene: Scene, successor: Successor) -> Edge:
        """Q = r + γ V(s') of one successor."""
        logits, value = self.predict(scene, successor.node)
        going_on = nn.sigmoid(-successor.ending) if self.spec.terminates else jnp.ones(())
        discount = self.config.agent.discount * going_on
        # A tree can reach past the horizon, where nothing is paid.
        reward = jnp.where(successor.node.step <= self.spec.horizon, successor.reward, 0.0)
        q = reward + discount * value
        return Edge(
            q, jnp.full(self.spec.num_contexts, q), jnp.zeros(()), successor.node, logits, value, discount
        )

    def __call__(self, stack: Percept, seen: Array, box: Box | None) -> Edge:
        """Touches every weight once, for `init`."""
        scene, node = self.root(stack, seen, box, self.first_digest())
        return self.evaluate(scene, self.follow(scene, node, jnp.int32(0), jnp.int32(0)))

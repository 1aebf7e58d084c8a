"""The latent model: what the search and the losses ask of one, and the parts that all have in common.

Rewards and values are in units of the environment's reward bound. Sizes count numbers.
"""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.config import AgentConfig
from dczero.agents.paper.config import PaperConfig
from dczero.agents.paper.ensemble import Box, Ensemble, Members
from dczero.agents.paper.networks import (
    PairEncoder,
    Predicted,
    Prediction,
    SlateChange,
    StackMLP,
    StackTransformer,
    Tokens,
    attend,
)
from dczero.core.trajectory import discounted_steps
from dczero.nets.layers import output_layer
from dczero.nets.slate import Item, Slate, describe_item, describe_pairs, pick
from envs.dcmdp import Spec
from envs.errors import InputError

NUMBERS_AT_ONCE = 2**25  # a batch that would hold more is worked through in parts


class Weights(NamedTuple):
    """The field names are those in stored files."""

    model: Any
    ensemble: Members | None


class Step(NamedTuple):
    """What an observation adds to the history. In a stack of L, each array starts with [L]."""

    shared: Array  # [D]
    last_item: Item  # its action is -1 at an episode's first step
    last_context: Array  # [], likewise
    number: Array  # [], from 0; negative in the places of a stack that lie before the episode


class EncodedSlate(NamedTuple):
    slate: Slate
    tokens: Tokens


class Node(NamedTuple):
    """A state of the latent model."""

    latent: Array  # [W]
    step: Array  # []
    box: Box | None = None  # around σ, for models that have an ensemble


class Successor(NamedTuple):
    """What the latent model expects of an action."""

    node: Node
    reward: Array  # []
    ending: Array  # [], the logit that the environment ends the episode
    features: Box | None = None  # the stand-in for the ensemble's features
    action_logits: Box | None = None  # likewise, where the contexts follow the action
    context_logits: Array | None = None  # [X], from a model that has no ensemble to predict the context


class Evaluated(NamedTuple):
    """A successor and its worth."""

    node: Node
    q: Array  # []
    value: Array  # [], the node's
    discount: Array  # [], on that value
    per_action: Array  # [A, W], what the node's policy is read from


class Edge(NamedTuple):
    """An action as the search sees it."""

    q: Array  # []
    q_by_context: Array  # [X], all equal to `q` if the model does not tell contexts apart
    optimism_gap: Array  # [], how much the box adds to Q, or would add
    child: Node
    child_logits: Array  # [A]
    child_value: Array  # []
    discount: Array  # [], on the child's value


class AtRoot(NamedTuple):
    """What the ensemble says of one action at the root of a search, where there is an observation to read."""

    features: Box  # [X, M]
    action_logits: Box | None  # [M]


class LatentModel(nn.Module):
    """A subclass writes `follow` and `expand`. Call methods on `model.bound(weights)`."""

    config: PaperConfig
    spec: Spec  # as the agent is told it
    keeps_stack: ClassVar[bool] = False  # of the last `agent.history` observations

    @classmethod
    def create(cls, config: PaperConfig, spec: Spec) -> Self:
        """The model for an environment with `spec`, of which it is told what `config` allows."""
        if config.agent.learn_alpha:
            # NaN, so that any use of either before `with_learnt_alpha` spoils the run and is noticed.
            spec = dataclasses.replace(spec, alpha=math.nan, temperature=math.nan)
        elif config.agent.alpha is not None:
            spec = dataclasses.replace(spec, alpha=config.agent.alpha)
        model = cls(config, spec)
        for key in "alpha", "learn_alpha", "sigma":
            if not model.ensemble and getattr(config.agent, key) != getattr(AgentConfig(), key):
                raise InputError(f"agent.{key} needs an agent with an ensemble; {config.agent.name} has none")
        return model

    @nn.nowrap
    def with_learnt_alpha(self, members: Members | None) -> Self:
        """The model with the α and η that its ensemble has learnt, if it learns them."""
        return self.clone(spec=self.ensemble.learnt_spec(members)) if self.ensemble and members else self

    @nn.nowrap
    def bound(self, weights: Any) -> Self:
        return self.bind({"params": weights})

    @property
    def history(self) -> int:
        """How many steps `represent` gets."""
        return self.config.agent.history if self.keeps_stack else 1

    @property
    def slate_changes(self) -> bool:
        return self.spec.slate_changes and not self.config.agent.fixed_slate

    @property
    def ensemble(self) -> Ensemble | None:
        """The feature ensemble, if the model has one. Its weights are learnt and kept apart."""
        return None

    @nn.nowrap
    def reader(self) -> nn.Module:
        """The network that `represent` finds at `self.representation`."""
        network = self.config.network
        agent = self.config.agent
        if self.keeps_stack and agent.history_network == "transformer":
            return StackTransformer(network.width, network.heads, agent.history_layers)
        return StackMLP(network.width)

    def represent(self, stack: Step, recurrent_state: Array | None) -> Array:
        """The latent state, [W], of the last L steps."""
        return nn.tanh(self.representation(describe_steps(stack, self.spec), stack.number >= 0))

    @nn.nowrap
    def first_recurrent_state(self) -> Array | None:
        """A recurrent model sums up the steps that have left its stack in a state, which starts so."""
        return None

    def recurrent_states(self, steps: Step, before: Array | None) -> Array:
        """The recurrent state after each of any number of steps. Only a recurrent model is asked."""
        raise NotImplementedError

    def follow(self, slate: EncodedSlate, node: Node, action: Array, context: Array) -> Successor:
        """One latent step, along a replayed action and context."""
        raise NotImplementedError

    def expand(
        self,
        slate: EncodedSlate,
        node: Node,
        action: Array,
        draw: Array,
        explore: Array,
        at_root: AtRoot | None,
    ) -> Edge:
        """Q of `action` and one child. `draw` is uniform on [0, 1), and picks the child's context."""
        raise NotImplementedError

    def setup(self) -> None:
        network = self.config.network
        self.encoder = PairEncoder(network.width, network.heads)
        self.representation = self.reader()
        self.prediction = Prediction(network.width)
        self.slate_change = SlateChange(network.width)
        self.context_head = output_layer(self.spec.num_contexts * network.heads)

    def encode(self, slate: Slate) -> EncodedSlate:
        by_index = slate.affinity is None and slate.per_action is None
        return EncodedSlate(slate, self.encoder(describe_pairs(slate, self.spec), by_index))

    def describe(self, slate: EncodedSlate, action: Array) -> Array:
        return describe_item(pick(slate.slate, action), self.spec)

    def predict(self, slate: EncodedSlate, node: Node) -> tuple[Array, Array]:
        """Policy logits, [A], and the value, []."""
        per_action, value = self.assess(slate, node)
        return self.policy_logits(slate, per_action), value

    def assess(self, slate: EncodedSlate, node: Node, taken: Array | None = None) -> tuple[Array, Array]:
        """What the policy is read from, [A, W], and the value, [], which is 0 past the horizon.

        `taken` is the action that led to `node`, if `slate` is still the one that it was taken from. Where
        slates change, the value is then the one to expect before the next is shown.
        """
        actions = attend(slate.tokens, self.belief(node))
        predicted: Predicted = self.prediction(actions, self.summary(node), slate.slate.available)
        value = predicted.rate * self.discounted_steps_left(node.step)
        if self.slate_changes and taken is not None:
            change = self.slate_change(predicted, taken) * (node.step < self.spec.horizon)
            value = jax.lax.stop_gradient(value) + change
        return predicted.per_action, value

    def policy_logits(self, slate: EncodedSlate, per_action: Array) -> Array:
        return self.prediction.logits(per_action, slate.slate.available)

    def belief(self, node: Node) -> Array:
        """Logits over the contexts for each attention head, [X, K]."""
        return self.context_head(node.latent).reshape(self.spec.num_contexts, -1)

    def summary(self, node: Node) -> Array:
        """What the prediction network is told besides the actions."""
        left = jnp.maximum(self.spec.horizon - node.step, 1)
        share = left / self.spec.horizon
        return jnp.concatenate([node.latent, jnp.stack([2 * share - 1, jnp.exp(-5 * share), 1 / left])])

    def discounted_steps_left(self, step: Array) -> Array:
        return discounted_steps(jnp.maximum(self.spec.horizon - step, 0), self.config.agent.discount)

    def evaluate(self, slate: EncodedSlate, action: Array, successor: Successor) -> Evaluated:
        """Q = r + γ V(s') of one successor."""
        per_action, value = self.assess(slate, successor.node, taken=action)
        going_on = nn.sigmoid(-successor.ending) if self.spec.terminates else jnp.ones(())
        discount = self.config.agent.discount * going_on
        # A tree can reach past the horizon, where nothing is paid.
        reward = jnp.where(successor.node.step <= self.spec.horizon, successor.reward, 0.0)
        return Evaluated(successor.node, reward + discount * value, value, discount, per_action)

    def edge(self, slate: EncodedSlate, child: Evaluated) -> Edge:
        """The edge to `child`, as if no other could follow. Only a child that is kept needs a policy."""
        return Edge(
            q=child.q,
            q_by_context=jnp.full(self.spec.num_contexts, child.q),
            optimism_gap=jnp.zeros(()),
            child=child.node,
            child_logits=self.policy_logits(slate, child.per_action),
            child_value=child.value,
            discount=child.discount,
        )

    def __call__(self, stack: Step, slate: Slate, box: Box | None) -> Edge:
        """Touches every weight once, for `init`."""
        encoded = self.encode(slate)
        zero = jnp.int32(0)
        node = Node(self.represent(stack, self.first_recurrent_state()), zero, box)
        return self.edge(encoded, self.evaluate(encoded, zero, self.follow(encoded, node, zero, zero)))


def describe_steps(steps: Step, spec: Spec) -> Array:
    """A vector for each of L steps, [L, D]: its shared part, and the item and the context before it."""

    def describe(step: Step) -> Array:
        # An episode's first step has no last item or context, and their parts are zero.
        drawn = jax.nn.one_hot(step.last_context, spec.num_contexts)
        item = describe_item(step.last_item, spec) * (step.last_item.action >= 0)
        return jnp.concatenate([step.shared, drawn, item.ravel(), item[step.last_context]])

    return jax.vmap(describe)(steps)


def positions_at_once(model: LatentModel) -> int:
    """When each is valued in every context."""
    return max(1, NUMBERS_AT_ONCE // (2 * _encoded_slate(model) + _stack(model)))


def unrolls_at_once(model: LatentModel) -> int:
    return max(1, NUMBERS_AT_ONCE // _unroll(model))


def recalled_episodes(config: PaperConfig) -> int:
    """The most that an iteration learns from, so that a larger replay costs it no more time.

    They hold eight steps for each position that it draws, so few positions come twice.
    """
    return config.actor.episodes * math.ceil(8 * max(config.learner.replay_ratio, 1))


def even_share(count: int, at_most: int) -> int:
    """The largest divisor of `count` up to `at_most`. A remainder would be compiled a second time."""
    pairs = ((low, count // low) for low in range(1, math.isqrt(count) + 1) if count % low == 0)
    return max((size for pair in pairs for size in pair if size <= at_most), default=1)


def _encoded_slate(model: LatentModel) -> int:
    spec = model.spec
    return spec.num_actions * spec.num_contexts * 3 * model.config.network.width


def _stack(model: LatentModel) -> int:
    return model.history * 12 * model.config.network.width * model.config.agent.history_layers


def _unroll(model: LatentModel) -> int:
    slates = model.config.learner.unroll + 1 if model.slate_changes else 1
    return (slates + 1) * _encoded_slate(model) + _stack(model)

"""The bootstrap ensemble of feature networks (Algorithm 3, lines 4 and 5). It has B members."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.config.train import EnsembleConfig
from dczero.networks.features import FeatureNetworks
from dczero.networks.percept import Percept, describe_action
from envs.dcmdp import Spec
from envs.logistic import aggregate, aggregate_episode, context_logits


class Box(NamedTuple):
    """The members' mean and standard deviation of the features, or the aggregates of both."""

    mean: Array  # [..., M]
    spread: Array  # [..., M]

    def advance(self, features: "Box", alpha: float) -> "Box":
        return Box(aggregate(self.mean, features.mean, alpha), aggregate(self.spread, features.spread, alpha))


class Members(NamedTuple):
    """The ensemble's weights."""

    networks: Any
    initial_sigma: Array  # [B, M], in units of the feature bound


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Reads observations and not latent states, so that it does not chase a space that is still moving."""

    config: EnsembleConfig
    spec: Spec

    @property
    def _network(self) -> FeatureNetworks:
        return FeatureNetworks(self.config.size, self.config.width, self.config.layers)

    def init(self, key: Array, percept: Percept) -> Members:
        inputs = percept.shared, describe_action(percept, self.spec, jnp.int32(0)), jnp.int32(0)
        return Members(
            self._network.init(key, *inputs), jnp.zeros((self.config.size, self.spec.num_features))
        )

    def loss(
        self, members: Members, percepts: Percept, actions: Array, contexts: Array, valid: Array
    ) -> Array:
        """Each member's cross-entropy on the contexts of one episode, [B], per step of the horizon."""
        features = jax.vmap(self._member_features, (None, 0, 0, 0))(members, percepts, actions, contexts)
        sigmas = aggregate_episode(self._member_sigmas(members), features, self.spec.alpha)
        drawn = jax.nn.one_hot(contexts, self.spec.num_contexts)[:, None]
        losses = optax.softmax_cross_entropy(context_logits(sigmas, self.spec.temperature), drawn)
        return jnp.mean(jnp.where(valid[:, None], losses, 0.0), axis=0)

    def first_box(self, members: Members) -> Box:
        return _summarise(self._member_sigmas(members))

    def features(self, members: Members, percept: Percept, action: Array, context: Array) -> Box:
        return _summarise(self._member_features(members, percept, action, context))

    def all_features(self, members: Members, percept: Percept) -> Box:
        """The features of every action in every context, [A, X, M]."""
        over_contexts = jax.vmap(self.features, (None, None, None, 0))
        return jax.vmap(over_contexts, (None, None, 0, None))(
            members, percept, jnp.arange(self.spec.num_actions), jnp.arange(self.spec.num_contexts)
        )

    def annotate(
        self, members: Members, percepts: Percept, actions: Array, contexts: Array
    ) -> tuple[Box, Box]:
        """The box before each step of an episode, and the step's features, both [H, M] (line 5)."""
        features = jax.vmap(self.features, (None, 0, 0, 0))(members, percepts, actions, contexts)
        both = aggregate_episode(jnp.stack(self.first_box(members)), jnp.stack(features, 1), self.spec.alpha)
        return Box(both[:, 0], both[:, 1]), features

    def _member_sigmas(self, members: Members) -> Array:
        return self.spec.feature_bound * members.initial_sigma

    def _member_features(self, members: Members, percept: Percept, action: Array, context: Array) -> Array:
        inputs = percept.shared, describe_action(percept, self.spec, action), context
        return self.spec.feature_bound * jnp.asarray(self._network.apply(members.networks, *inputs))


def _summarise(values: Array) -> Box:
    # Sums of slices: a CPU takes many times longer to reduce so short an axis.
    mean = sum(values) / len(values)
    return Box(mean, jnp.sqrt(sum((value - mean) ** 2 for value in values) / len(values)))

"""The bootstrap ensemble of feature networks (Algorithm 3, lines 4 and 5). It has B members."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.config.train import TrainConfig
from dczero.networks.features import FeatureNetworks
from dczero.networks.percept import Percept, describe_action
from envs.dcmdp import Spec
from envs.logistic import aggregate, aggregate_episode, context_logits
from tabular.short_axes import total

# A learnt α is sigmoid(FIRST_LOGIT + LOGIT_GAIN · memory). It starts at 0.9, and the gain lets Adam's steps
# carry it to 0.5 or 0.99 within a few hundred updates.
FIRST_LOGIT, LOGIT_GAIN = 2.2, 5.0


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
    memory: Array | None = None  # [], what a learnt α is made from; the members share it


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Reads observations and not latent states, so that it does not chase a space that is still moving."""

    config: TrainConfig
    spec: Spec

    @property
    def _network(self) -> FeatureNetworks:
        config = self.config.ensemble
        return FeatureNetworks(config.size, config.width, config.layers)

    def init(self, key: Array, percept: Percept) -> Members:
        inputs = percept.shared, describe_action(percept, self.spec, jnp.int32(0)), jnp.int32(0)
        return Members(
            networks=self._network.init(key, *inputs),
            initial_sigma=jnp.zeros((self.config.ensemble.size, self.spec.num_features)),
            memory=jnp.zeros(()) if self.config.agent.learn_alpha else None,
        )

    def believed(self, members: Members) -> Spec:
        """The spec, with the members' own α and η if they learn them.

        Contexts reveal only the product ηf, so any η will do, and the features adapt to it. This one keeps
        the logits at a like size for every α.
        """
        if members.memory is None:
            return self.spec
        alpha: Any = jax.nn.sigmoid(FIRST_LOGIT + LOGIT_GAIN * members.memory)
        temperature: Any = jnp.sqrt(1 - alpha + 0.5 / self.spec.horizon)
        return dataclasses.replace(self.spec, alpha=alpha, temperature=temperature)

    def loss(
        self, members: Members, percepts: Percept, actions: Array, contexts: Array, valid: Array
    ) -> Array:
        """Each member's cross-entropy on the contexts of one episode, [B], per step of the horizon."""
        features = jax.vmap(self._member_features, (None, 0, 0, 0))(members, percepts, actions, contexts)
        spec = self.believed(members)
        sigmas = aggregate_episode(self._member_sigmas(members), features, spec.alpha)
        drawn = jax.nn.one_hot(contexts, self.spec.num_contexts)[:, None]
        losses = optax.softmax_cross_entropy(context_logits(sigmas, spec.temperature), drawn)
        return jnp.mean(jnp.where(valid[:, None], losses, 0.0), axis=0)

    def first_box(self, members: Members) -> Box:
        return self._summarise(self._member_sigmas(members))

    def features(self, members: Members, percept: Percept, action: Array, context: Array) -> Box:
        return self._summarise(self._member_features(members, percept, action, context))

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
        first, alpha = jnp.stack(self.first_box(members)), self.believed(members).alpha
        both = aggregate_episode(first, jnp.stack(features, 1), alpha)
        return Box(both[:, 0], both[:, 1]), features

    def _member_sigmas(self, members: Members) -> Array:
        return self.spec.feature_bound * members.initial_sigma

    def _member_features(self, members: Members, percept: Percept, action: Array, context: Array) -> Array:
        inputs = percept.shared, describe_action(percept, self.spec, action), context
        return self.spec.feature_bound * jnp.asarray(self._network.apply(members.networks, *inputs))

    def _summarise(self, values: Array) -> Box:
        mean = total(values) / len(values)
        spread = jnp.sqrt(total((values - mean) ** 2) / len(values))
        return Box(jnp.zeros_like(mean) if self.config.agent.sigma == "zero" else mean, spread)

"""The bootstrap ensemble of feature networks (Algorithm 3, lines 4 and 5). It has B members."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.agents.paper.networks import FeatureNetworks
from dczero.nets.scans import fade
from dczero.nets.slate import Item, describe_item
from envs.dcmdp import Spec, aggregate, context_logits
from tabular.short_axes import total

# A learnt α is sigmoid(FIRST_LOGIT + LOGIT_GAIN · weight). It starts at 0.9, and the gain lets Adam's steps
# carry it to 0.5 or 0.99 within a few hundred updates.
FIRST_LOGIT = 2.2
LOGIT_GAIN = 5.0


class Event(NamedTuple):
    """The (s, a, x) of a step. For an episode, every array starts with [H]."""

    shared: Array  # [D], of the observation
    item: Item
    context: Array  # []


class Box(NamedTuple):
    """The members' mean and standard deviation of the features, or the aggregates of both."""

    mean: Array  # [..., M]
    spread: Array  # [..., M]

    def advance(self, features: "Box", alpha: float) -> "Box":
        return Box(aggregate(self.mean, features.mean, alpha), aggregate(self.spread, features.spread, alpha))

    def shifted(self, logits: "Box | None", temperature: float) -> "Box":
        """A box around σ, with what the action adds to the logits."""
        return (
            self
            if logits is None
            else jax.tree.map(lambda own, added: own + added / temperature, self, logits)
        )


class Members(NamedTuple):
    """The ensemble's weights. The field names are those in stored files."""

    features: Any
    initial_sigma: Array  # [B, M], in units of the feature bound
    alpha: Array | None = None  # [], what a learnt α is made from; the members share it
    action_logits: Any = None  # where the contexts follow the action


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Reads observations and not latent states, so that it does not chase a space that is still moving."""

    spec: Spec
    size: int
    width: int
    layers: int
    learns_alpha: bool = False
    hides_mean: bool = False  # an ablation, which holds σ̂ at 0

    def init(self, key: Array, event: Event) -> Members:
        inputs = (event.shared, describe_item(event.item, self.spec))
        action_logits = None
        if self.spec.contexts_follow_action:
            action_logits = self._network.init(jax.random.fold_in(key, 1), *inputs, None)["params"]
        return Members(
            features=self._network.init(key, *inputs, event.context)["params"],
            initial_sigma=jnp.zeros((self.size, self.spec.num_features)),
            alpha=jnp.zeros(()) if self.learns_alpha else None,
            action_logits=action_logits,
        )

    def learnt_spec(self, members: Members) -> Spec:
        """The spec, with the members' own α and η if they learn them.

        Contexts reveal only the product ηf, so any η will do, and the features adapt to it. This one keeps
        the logits at a like size for every α.
        """
        if members.alpha is None:
            return self.spec
        alpha: Any = jax.nn.sigmoid(FIRST_LOGIT + LOGIT_GAIN * members.alpha)
        temperature: Any = jnp.sqrt(1 - alpha + 0.5 / self.spec.horizon)
        return dataclasses.replace(self.spec, alpha=alpha, temperature=temperature)

    def loss(self, members: Members, episode: Event, valid: Array) -> Array:
        """Each member's cross-entropy on the contexts of one episode, [B], per step of the horizon."""
        chex.assert_shape([episode.context, valid], (len(episode.shared),))
        features = jax.vmap(self._member_features, (None, 0))(members, episode)
        spec = self.learnt_spec(members)
        sigmas = aggregate_episode(self._member_sigmas(members), features, spec.alpha)
        logits = context_logits(sigmas, spec.temperature)
        if members.action_logits is not None:
            added = jax.vmap(self._apply, (None, 0, 0, None))(members.action_logits, *episode[:2], None)
            logits += context_logits(added, 1.0)
        drawn = jax.nn.one_hot(episode.context, self.spec.num_contexts)[:, None]
        losses = jnp.where(valid[:, None], optax.softmax_cross_entropy(logits, drawn), 0.0)
        return losses.sum(0) / self.spec.horizon

    def first_box(self, members: Members) -> Box:
        return self._summarise(self._member_sigmas(members))

    def features(self, members: Members, event: Event) -> Box:
        return self._summarise(self._member_features(members, event))

    def action_logits(self, members: Members, shared: Array, item: Item) -> Box | None:
        """What taking `item` adds to the logits of this step's context, if the contexts follow the action."""
        if members.action_logits is None:
            return None
        return self._summarise(self._apply(members.action_logits, shared, item, None))

    def boxes(self, members: Members, episode: Event) -> tuple[Box, Box]:
        """The box before each step of an episode, and the step's features, both [H, M] (line 5)."""
        features = jax.vmap(self.features, (None, 0))(members, episode)
        first = jnp.stack(self.first_box(members))
        alpha = self.learnt_spec(members).alpha
        both = aggregate_episode(first, jnp.stack(features, 1), alpha)
        return Box(both[:, 0], both[:, 1]), features

    @property
    def _network(self) -> FeatureNetworks:
        return FeatureNetworks(self.size, self.width, self.layers, parent=None)

    def _apply(self, weights: Any, shared: Array, item: Item, context: Array | None) -> Array:
        inputs = shared, describe_item(item, self.spec), context
        return jnp.asarray(self._network.apply({"params": weights}, *inputs))

    def _member_sigmas(self, members: Members) -> Array:
        return self.spec.feature_bound * members.initial_sigma

    def _member_features(self, members: Members, event: Event) -> Array:
        return self.spec.feature_bound * self._apply(members.features, *event)

    def _summarise(self, values: Array) -> Box:
        mean = total(values) / len(values)
        spread = jnp.sqrt(total((values - mean) ** 2) / len(values))
        return Box(jnp.zeros_like(mean) if self.hides_mean else mean, spread)


def aggregate_episode(first: Array, features: Array, alpha: float) -> Array:
    """σ before each step, [H, ...], from the features of each step, [H, ...]."""
    added = jnp.concatenate([first[None], features[:-1]])
    return fade(jnp.zeros(()), jnp.full(len(added), alpha), added)

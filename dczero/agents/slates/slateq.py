"""SlateQ (Ie et al., 2019), with SARSA's targets and greedy slates, on the networks of `default`.

It assumes what `default` does not: a user makes one choice among the items and nothing, by a softmax that
ignores their positions. A slate's Q is then the mean over that choice of each item's own Q. The commonest
response is taken to mean that an item was passed over. Where several were chosen, each counts as a share of
the choice.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default.config import DefaultConfig
from dczero.agents.slates.agent import SlateAgent
from dczero.agents.slates.model import Lane, Scene, SlateModel, Usual, value_losses
from dczero.nets.dense import Draws, dense, new_layer
from envs.dcmdp import Spec
from envs.errors import InputError


@dataclasses.dataclass(frozen=True)
class ChoiceModel(SlateModel):
    """An item's *gain* is its Q less that of choosing nothing."""

    def new_heads(self, draw: Draws) -> dict[str, Any]:
        return {"item": new_layer(draw, self.width, 2, 0.0)}

    def nothing_above(self) -> Array:
        """The sum of the weights of the choices so far, and that of the weights times the gains."""
        return jnp.array([1.0, 0.0])

    def scores(self, weights: Any, scene: Scene, position: Array, above: Array) -> Array:
        total, gained = above[:, None] + self._sums(weights, scene.vectors.T)
        return gained / total

    def placed(self, weights: Any, scene: Scene, position: Array, above: Array, item: Array) -> Array:
        return above + self._sums(weights, scene.vectors[:, item])

    def losses(self, weights: Any, usual: Usual, lane: Lane, penalty: Array) -> dict[str, Array]:
        logits, gains = jnp.moveaxis(dense(weights["item"], lane.scenes.vectors[..., 0]), -1, 0)
        chosen = lane.context != usual.responses.argmax()
        shares = chosen / jnp.maximum(chosen.sum(1, keepdims=True), 1)
        log_probs = jax.nn.log_softmax(jnp.pad(logits, ((0, 0), (0, 1))))
        # The state's value is the slate's Q, so the item's Q differs from it by the luck of the choice.
        luck = jnp.sum((shares - jax.lax.stop_gradient(jnp.exp(log_probs[:, :-1]))) * gains, 1)
        log_loss = -jnp.sum(jnp.column_stack([shares, 1 - shares.sum(1)]) * log_probs, 1)
        return value_losses(usual, lane, luck) | {"logits": log_loss}

    def _sums(self, weights: Any, vectors: Array) -> Array:
        logits, gains = dense(weights["item"], vectors).T
        weight = jnp.exp(jnp.minimum(logits, 30))
        return jnp.stack([weight, weight * gains])


class SlateQ(SlateAgent):
    model_kind = ChoiceModel
    losses = "logits", "gain", "baseline"

    def __init__(self, config: DefaultConfig, spec: Spec) -> None:
        if spec.slate_size == 1 or spec.num_contexts == 1:
            raise InputError(
                "slateq needs slates of at least 2, and responses that tell which item was chosen"
            )
        super().__init__(config, spec)

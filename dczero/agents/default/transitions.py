"""The next observation, for the tree. It is predicted only where it consists of whole numbers."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from dczero.agents.default.model import Last, Model
from dczero.agents.default.units import Units, View
from dczero.nets.dense import Draws, dense, mlp, new_layer, new_mlp
from envs.dcmdp import SLATE, Observation

LARGEST_CHANGING_SLATE = 128  # numbers


@dataclasses.dataclass(frozen=True)
class Transitions:
    """The network also learns when it gets an observation right. No view here is in units."""

    model: Model

    @classmethod
    def create(cls, model: Model, seen: Observation) -> "Transitions | None":
        slate = jax.tree.leaves([getattr(seen, name) for name in SLATE]) * model.spec.slate_changes
        changing = sum(part.size for part in slate) // jnp.size(seen.step)
        is_of_use = model.spec.state_is_steered and not model.fit and changing <= LARGEST_CHANGING_SLATE
        return cls(model) if is_of_use and changing + seen.shared.size else None

    def init(self, draw: Draws, view: View) -> dict[str, Any]:
        zero, size = jnp.int32(0), len(self.flatten(view))
        state, event = self._inputs(Units.first(view), view, zero, zero, zero)
        width = self.model.width * (4 if size <= 64 else 2)
        return {
            "state": new_layer(draw, len(state), width, bias=0.3),
            "event": new_layer(draw, len(event), 2 * width, 0.7),
            "head": new_mlp(draw, [width, width, size + 1]),
        }

    def flatten(self, view: View) -> Array:
        return jnp.concatenate([part.ravel().astype(float) for part in jax.tree.leaves(self._changing(view))])

    def predict(self, weights: Any, units: Units, view: View, *event: Array) -> tuple[View, Array]:
        """What follows a step, an action and a context, and the chance that it is right."""
        change, logit = self._apply(weights, units, view, *event)
        unflatten = ravel_pytree(jax.tree.map(lambda part: part.astype(float), self._changing(view)))[1]
        shared, slate = unflatten(jnp.round(self.flatten(view) + change))
        if slate and slate.available is not None:
            slate = slate._replace(available=(slate.available > 0) | (slate.available.max() <= 0))
        return view._replace(shared=shared, slate=slate or view.slate), jax.nn.sigmoid(logit)

    def losses(
        self, weights: Any, units: Units, views: View, steps: Array, *happened: Array
    ) -> tuple[Array, Array]:
        """The mean loss on a lane of T steps, with their actions and contexts, and which were foreseen."""
        vectors, follows = jax.vmap(self.flatten)(views), jnp.append(steps[1:] > 0, False)

        def of_whole_numbers() -> tuple[Array, Array]:
            change, logit = jax.vmap(self._apply, (None, None, 0, 0, 0, 0))(
                weights, units, views, steps, *happened
            )
            error = vectors + change - jnp.roll(vectors, -1, 0)
            right = jnp.abs(error).max(1) < 0.5
            losses = optax.huber_loss(error).sum(1) + 0.1 * optax.sigmoid_binary_cross_entropy(
                logit, right.astype(float)
            )
            return jnp.mean(follows * losses), right

        is_whole = jnp.all(vectors == jnp.round(vectors))
        return jax.lax.cond(is_whole, of_whole_numbers, lambda: (jnp.zeros(()), jnp.zeros_like(follows)))

    def _changing(self, view: View) -> Any:
        return view.shared, view.slate if self.model.spec.slate_changes else None

    def _inputs(
        self, units: Units, view: View, step: Array, action: Array, context: Array
    ) -> tuple[Array, Array]:
        measured, spec = units.measure(view), self.model.spec
        rows = self.model.pairs(Last.of(measured, action, context, jnp.zeros(())).item)[0]
        event = [rows[context], 2 * jax.nn.one_hot(view.ids[action], spec.num_actions)]
        return jnp.append(self.flatten(measured), 2 * step / spec.horizon - 1), jnp.concatenate(event)

    def _apply(self, weights: Any, units: Units, view: View, *event: Array) -> tuple[Array, Array]:
        state, happened = self._inputs(units, view, *event)
        gain, shift = jnp.split(dense(weights["event"], happened), 2)
        outputs = mlp(weights["head"], jnp.maximum(dense(weights["state"], state) * (1 + gain) + shift, 0.0))
        return outputs[:-1], outputs[-1]

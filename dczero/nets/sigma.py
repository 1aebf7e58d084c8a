"""Traces: the paper's σ, with several learnt decays. They give the logits of the next context.

Letters: X = M + 1 contexts, and K traces for each of the M logits. With K = 1 the trace is the paper's ησ.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.nets.dense import Draws, dense, mlp, new_layer, new_mlp
from dczero.nets.recurrence import Part
from envs.dcmdp import Spec
from tabular.short_axes import total

# Adam moves every weight at about the same speed, and these have further to go than the others.
FIRST_GAIN, DECAY_GAIN = 4.0, 2.0


class Event(NamedTuple):
    """The (s, a, x) before a step."""

    state: Array  # [S]
    rows: Array  # [X, P], the item in each context
    action: Array  # [], used only if nothing else tells the actions apart
    context: Array  # []
    happened: Array  # [], false at an episode's first step


@dataclasses.dataclass(frozen=True)
class Traces(Part):
    """One network gives the features f of all M logits, so what is learnt of one context holds for all."""

    spec: Spec
    count: int  # K
    width: int
    by_index: bool
    alike: bool  # whether the contexts differ in nothing but their rows

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.num_features, self.count

    def init(self, draw: Draws, event: Event) -> dict[str, Any]:
        size, width = event.rows.shape[-1], self.width
        weights = {
            "state": new_layer(draw, len(event.state), width, bias=0.5),
            "own": new_layer(draw, size, width)["kernel"],
            "last": new_layer(draw, size, width, 0.3)["kernel"],
            "drawn": new_layer(draw, size, width, 0.7)["kernel"],
            "same": 0.7 * draw(width),
            "output": new_layer(draw, width, self.count, 0.1)["kernel"],
            "first": jnp.zeros((1 if self.alike else self.spec.num_features, self.count)),
            "decay": jnp.zeros(self.count),
            "gains": jnp.ones(self.count).at[1:].set(0.3),
            "readout": new_mlp(draw, [self.count, 8, 1]),
        }
        if self.by_index:
            weights["index"] = 0.7 * draw(self.spec.num_actions, width)
        return weights

    def effect(self, weights: Any, state: Array, event: Event) -> tuple[Array, Array]:
        added = jnp.where(event.happened, self.added(weights, event), FIRST_GAIN * weights["first"])
        return event.happened * self.decays(weights), added

    def added(self, weights: Any, event: Event) -> Array:
        """[M, K]."""
        rows = event.rows
        common = dense(weights["state"], event.state) + rows[-1] @ weights["last"]
        common += rows[event.context] @ weights["drawn"]
        if self.by_index:
            common += weights["index"][event.action]
        same = jax.nn.one_hot(event.context, len(rows) - 1)[:, None] * weights["same"]
        outputs = jnp.maximum(rows[:-1] @ weights["own"] + common + same, 0.0) @ weights["output"]
        outputs *= (24 / self.width) ** 0.5
        # The root keeps the traces at a like size for every decay, and the square lets a rare event be huge.
        scale = jnp.sqrt(1 - self.decays(weights) + 0.5 / self.spec.horizon)
        return scale * outputs * (1 + jnp.abs(outputs) / 2)

    def decays(self, weights: Any) -> Array:
        """[K]."""
        return jax.nn.sigmoid(decay_logits(self.spec, self.count) + DECAY_GAIN * weights["decay"])


def decay_logits(spec: Spec, count: int) -> Array:
    """Before any learning. The first decay is α, and the others last from two steps to the whole episode."""
    longest = max(spec.horizon, 4)
    told = 1 / jnp.maximum(1 - spec.alpha, 0.25 / longest)
    return jnp.log(jnp.append(jnp.maximum(told, 1.05), np.geomspace(2, longest, count - 1)) - 1)


def trace_logits(weights: Any, traces: Array) -> Array:
    """From [..., M, K] to [..., X]. The last is 0."""
    logits = total(traces * weights["gains"], axis=-1)
    if traces.shape[-1] > 1:
        logits += mlp(weights["readout"], traces / 2)[..., 0]
    return jnp.concatenate([logits, jnp.zeros_like(logits[..., :1])], axis=-1)


def repeated(traces: Array, decays: Array, added: Array, times: Array) -> Array:
    """The traces after the same event has happened `times` times. All four broadcast."""
    rate = jnp.log(jnp.clip(decays, 1e-6, 1 - 1e-6))
    return jnp.exp(times * rate) * traces + jnp.expm1(times * rate) / jnp.expm1(rate) * added


def repeats(horizon: int, left: Array, count: int) -> tuple[Array, Array]:
    """0 and up to `count` more numbers of repeats, and the share of the steps `left` nearest to each."""
    times = np.append(0.0, np.unique(np.geomspace(1, max(horizon - 1, 1), count).round()))
    reached = jnp.minimum(times, left - 1)
    edges = jnp.concatenate([jnp.full(1, -0.5), (reached[1:] + reached[:-1]) / 2, left[None] - 0.5])
    return reached, jnp.diff(edges) / left

"""An ensemble that predicts the next context from traces of what happened.

Letters: A actions, X = M + 1 contexts, B members, K traces for each of the M logits, W a member's width.
With K = 1 and a linear readout, this is the paper's model, and the trace is ησ.
"""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.history.dense import dense, mlp, new_layer, new_mlp
from dczero.history.traces import accumulate, gru_event
from envs.dcmdp import Spec
from envs.logistic import context_logits
from tabular.short_axes import total

# Adam moves every weight at about the same speed, and these have further to go than the others.
FIRST_GAIN, DECAY_GAIN = 4.0, 2.0

Recurrence = Literal["traces", "gru", "last_step"]


class Shown(NamedTuple):
    """One action, in the state in which it is on offer."""

    state: Array  # [S]
    rows: Array  # [X, P], the item in each context
    action: Array  # [], used only if nothing else tells the actions apart


class Direct(NamedTuple):
    """How the present state and action bear on the logits, beside the history."""

    bias: Array  # [B, M]
    gains: Array  # [M, K], on the traces


@dataclasses.dataclass(frozen=True)
class ResponseModel:
    """Members share their decays and their readout, so the mean of their traces is a trace too."""

    spec: Spec
    recurrence: Recurrence
    members: int
    width: int
    traces: int
    by_index: bool
    alike: bool  # whether the contexts differ in nothing but their rows

    def init(self, key: Array, shown: Shown) -> dict[str, Any]:
        keys = jax.random.split(key, 5)
        size, outputs = self.traces, self.traces * (3 if self.recurrence == "gru" else 1)
        weights = {
            "event": self._new_network(keys[0], shown, outputs, with_context=True),
            "first": jnp.zeros((self.members, 1 if self.alike else self.spec.num_features, size)),
            "gains": jnp.ones(size).at[1:].set(0.3),
        }
        if size > 1:
            weights["readout"] = new_mlp(keys[1], [size, 8, 1])
        if self.recurrence == "traces":
            weights["decay"] = jnp.zeros(size)
        if self.recurrence == "gru":
            weights["recurrent"] = new_layer(keys[2], size, 3 * size, 0.5)["kernel"]
        if self.spec.contexts_follow_action or shown.state.size:
            weights["direct"] = self._new_network(keys[3], shown, 1 + size, with_context=False)
        return weights

    def first_traces(self, weights: Any) -> Array:
        """[B, M, K]."""
        shape = self.members, self.spec.num_features, self.traces
        return jnp.broadcast_to(FIRST_GAIN * weights["first"], shape)

    def drive(self, weights: Any, shown: Shown, context: Array) -> Array:
        """What an event gives the recurrence, [B, M, ·]. For traces that is what it adds to them."""
        network, rows = weights["event"], shown.rows
        drawn = jax.nn.one_hot(context, len(rows) - 1)[:, None] * network["same"]
        outputs = self._apply(network, shown, drawn + rows[context] @ network["drawn"])
        if self.recurrence == "gru":
            return outputs
        # The root keeps the traces at a like size for every decay, and the square lets a rare event be huge.
        scale = jnp.sqrt(1 - self.decays(weights) + 0.5 / self.spec.horizon)
        return scale * outputs * (1 + jnp.abs(outputs) / 2)

    def decays(self, weights: Any) -> Array:
        """[K]. The first starts at α, and the others at lengths from two steps to the whole episode."""
        if self.recurrence != "traces":
            return jnp.zeros(self.traces)
        return jax.nn.sigmoid(self._first_decay_logits + DECAY_GAIN * weights["decay"])

    def effect(self, weights: Any, traces: Array, drive: Array) -> tuple[Array, Array]:
        """An event turns the traces into `decays * traces + added`. These are the two."""
        if self.recurrence == "gru":
            slow = jnp.pad(self._first_decay_logits, (0, 2 * self.traces))
            traces = jnp.broadcast_to(traces, (*drive.shape[:-1], self.traces))
            decays, added = gru_event(traces / FIRST_GAIN, drive + slow, weights["recurrent"])
            return decays, FIRST_GAIN * added
        return self.decays(weights), drive

    def advance(self, weights: Any, traces: Array, drive: Array) -> Array:
        decays, added = self.effect(weights, traces, drive)
        return decays * traces + added

    def unroll(self, weights: Any, first: Array, drives: Array) -> Array:
        """The traces before each event of an episode."""
        if self.recurrence == "gru":
            return jax.lax.scan(lambda old, new: (self.advance(weights, old, new), old), first, drives)[1]
        return accumulate(first, self.decays(weights), drives)

    def direct(self, weights: Any, shown: Shown) -> Direct | None:
        if "direct" not in weights:
            return None
        if not self.spec.contexts_follow_action:
            # Only the marks of the contexts are left, and not even those if the contexts are alike.
            marks = jnp.eye(len(shown.rows), shown.rows.shape[1]) * (not self.alike)
            shown = Shown(shown.state, marks, jnp.int32(0))
        outputs = self._apply(weights["direct"], shown, 0.0)
        return Direct(outputs[..., 0], self.spec.contexts_follow_action * outputs[..., 1:].mean(0))

    def logits(self, weights: Any, traces: Array, direct: Direct | None) -> Array:
        """From [..., M, K] to [..., M]. The parts of `direct` broadcast against those."""
        gains = weights["gains"] if direct is None else weights["gains"] + direct.gains
        logits = total(traces * gains, axis=-1)
        if "readout" in weights:
            logits += mlp(weights["readout"], traces / 2)[..., 0]
        return logits if direct is None else logits + direct.bias

    def losses(self, weights: Any, shown: Shown, contexts: Array) -> Array:
        """Each member's cross-entropy at each step of an episode, [H, B]."""
        drives = jax.vmap(self.drive, (None, 0, 0))(weights, shown, contexts)
        traces = self.unroll(weights, self.first_traces(weights), drives)
        direct = jax.vmap(self.direct, (None, 0))(weights, shown)
        logits = context_logits(jax.vmap(self.logits, (None, 0, 0))(weights, traces, direct), 1.0)
        drawn = jax.nn.one_hot(contexts, self.spec.num_contexts)[:, None]
        return -jnp.sum(drawn * jax.nn.log_softmax(logits), axis=-1)

    @property
    def _first_decay_logits(self) -> Array:
        longest = max(self.spec.horizon, 4)
        told = 1 / jnp.maximum(1 - self.spec.alpha, 0.25 / longest)
        return jnp.log(jnp.append(jnp.maximum(told, 1.05), np.geomspace(2, longest, self.traces - 1)) - 1)

    def _new_network(self, key: Array, shown: Shown, outputs: int, with_context: bool) -> dict[str, Any]:
        keys, wide, size = jax.random.split(key, 7), self.members * self.width, shown.rows.shape[-1]
        network = {
            "state": new_layer(keys[0], len(shown.state), wide, bias=0.5),
            "own": new_layer(keys[1], size, wide)["kernel"],
            "last": new_layer(keys[2], size, wide, 0.3)["kernel"],
            # Small but not zero: members must disagree about what they have no data on.
            "output": new_layer(keys[3], self.width, self.members * outputs, 0.1)["kernel"],
        }
        if with_context:
            network["drawn"] = new_layer(keys[4], size, wide, 0.7)["kernel"]
            network["same"] = 0.7 * jax.random.normal(keys[5], (wide,))
        if self.by_index:
            network["index"] = 0.7 * jax.random.normal(keys[6], (self.spec.num_actions, wide))
        return network

    def _apply(self, network: Any, shown: Shown, more: Array | float) -> Array:
        """B networks side by side, each shared over the M logits: [B, M, outputs]."""
        common = dense(network["state"], shown.state) + shown.rows[-1] @ network["last"]
        if self.by_index:
            common += network["index"][shown.action]
        hidden = jnp.maximum(shown.rows[:-1] @ network["own"] + common + more, 0.0)
        kernels = network["output"].reshape(self.width, self.members, -1)
        blocks = jnp.eye(self.members)[:, None, :, None] * kernels
        outputs = hidden @ blocks.reshape(self.members * self.width, -1)
        return outputs.reshape(len(hidden), self.members, kernels.shape[-1]).swapaxes(0, 1)

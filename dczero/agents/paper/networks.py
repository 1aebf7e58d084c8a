"""The networks of the paper's agents: encoder, heads, transition, readers of a history, and features.

A reader takes a stack of L observations, oldest first. `seen` is false before an episode's start.
"""

import math
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.nets.layers import INPUT_BIAS, INPUT_KERNEL, PiecewiseInputLayer, input_layer, output_layer

# Keeps the attention's denominator, and its square in the gradient, within float32.
LOWEST_LOGIT = -30.0
# Finite, so that a probability of 0 times its logarithm is 0 and not NaN.
UNAVAILABLE_LOGIT = -1e9


class Tokens(NamedTuple):
    """The encoding of each action in each context. A search computes it once, at its root."""

    values: Array  # [A, X, W]
    weighted: Array  # [K, X, A, W / K + 1], each head's share of the values, and a 1, times exp(key)


class PairEncoder(nn.Module):
    """One layer for all actions and contexts."""

    width: int
    heads: int

    @nn.compact
    def __call__(self, pairs: Array, by_index: bool = False) -> Tokens:
        """From `pairs`, [A, X, P]. With `by_index`, each action has a row of the kernel to itself."""
        chex.assert_rank(pairs, 3)
        own_rows = len(pairs) * by_index
        kernel = self.param("kernel", INPUT_KERNEL, (own_rows + pairs.shape[-1], self.width))
        values = pairs @ kernel[own_rows:] + self.param("bias", INPUT_BIAS, (self.width,))
        values = nn.relu(values + kernel[:own_rows, None] if by_index else values)
        weights = _exponentials(nn.Dense(self.heads, name="keys")(values), axis=1)[..., None]
        by_head = values.reshape(*weights.shape[:3], -1)
        return Tokens(values, jnp.concatenate([by_head * weights, weights], axis=-1).transpose(2, 1, 0, 3))


def attend(tokens: Tokens, belief: Array) -> Array:
    """Averages each action's values over the contexts, weighted by softmax(keys + belief): [A, W].

    With the true logits as `belief`, [X, K], and keys of zero, this is the expectation over the next context.
    The keys let a head look ahead, to the contexts that an action would make likely. The softmax is split
    into its two factors, which leaves one small matrix product for each node of a search.
    """
    heads, contexts, actions, _ = tokens.weighted.shape
    chex.assert_shape(belief, (contexts, heads))
    totals = jnp.einsum(
        "xk,kxw->kw", _exponentials(belief, axis=0), tokens.weighted.reshape(heads, contexts, -1)
    )
    totals = totals.reshape(heads, actions, -1)
    return (totals[..., :-1] / totals[..., -1:]).transpose(1, 0, 2).reshape(actions, -1)


def _exponentials(logits: Array, axis: int) -> Array:
    shifted = logits - jax.lax.stop_gradient(logits.max(axis, keepdims=True))
    return jnp.exp(jnp.maximum(shifted, LOWEST_LOGIT))


class Predicted(NamedTuple):
    rate: Array  # [], the reward per step left
    per_action: Array  # [A, W], the hidden layer
    pooled: Array  # [D], what the value is read from


class Prediction(nn.Module):
    width: int

    def setup(self) -> None:
        # These names are those in stored files.
        self.actions = nn.Dense(self.width)
        self.summary = nn.Dense(self.width)
        self.pooled = nn.Dense(self.width)
        self.policy = output_layer(1)
        self.value = output_layer(1)

    def __call__(self, actions: Array, summary: Array, available: Array | None) -> Predicted:
        """The value does not depend on an action that is not available.

        Args:
            actions: [A, W], what attention made of each action.
            summary: [D], what is known apart from the actions.
            available: [A].
        """
        chex.assert_rank([actions, summary], [2, 1])
        hidden = nn.relu(self.actions(actions) + self.summary(summary))
        if available is not None:
            hidden = jnp.where(available[:, None], hidden, 0.0)
        # The mean is over all A and not over those available, so that the value can tell how many are left.
        pooled = jnp.concatenate([hidden.max(0), hidden.mean(0), summary])
        rate = self.value(nn.relu(self.pooled(pooled)))[0]
        return Predicted(rate, hidden, pooled)

    def logits(self, per_action: Array, available: Array | None) -> Array:
        """The policy's, [A], from `Predicted.per_action`."""
        logits = self.policy(per_action)[:, 0]
        return logits if available is None else jnp.where(available, logits, UNAVAILABLE_LOGIT)


class SlateChange(nn.Module):
    """What a state's value gains, on average, when the slate just chosen from gives way to the next one."""

    width: int

    @nn.compact
    def __call__(self, on_old_slate: Predicted, taken: Array) -> Array:
        # It corrects the value, and must not bend the layers that the value is read from.
        inputs = jax.lax.stop_gradient(jnp.concatenate([on_old_slate.per_action[taken], on_old_slate.pooled]))
        return output_layer(1, "output")(nn.relu(nn.Dense(self.width, name="hidden")(inputs)))[0]


class Transition(nn.Module):
    width: int

    @nn.compact
    def __call__(self, latent: Array, action: Array) -> tuple[Array, Array, Array]:
        """The next latent state, [W], the reward and the logit of an ending, from an action's encoding."""
        hidden = nn.relu(nn.Dense(self.width, name="hidden")(jnp.concatenate([latent, action])))
        output = output_layer(2 * len(latent) + 2, "output")(hidden)
        # A gate can shut. An added residual never quite reaches 0, and the value would turn its jitter into
        # a preference between actions.
        gate, candidate = jnp.split(output[2:], 2)
        return latent + nn.sigmoid(gate - 2) * (nn.tanh(candidate) - latent), output[0], output[1]


class StateReader(nn.Module):
    """Reads only the shared part of the newest observation."""

    width: int

    @nn.compact
    def __call__(self, shared: Array) -> Array:
        # The constant gives the layer an input where `shared` is empty.
        return nn.Dense(self.width, name="output")(nn.relu(input_layer(self.width)(jnp.append(shared, 1.0))))


class StackMLP(nn.Module):
    width: int

    @nn.compact
    def __call__(self, stack: Array, seen: Array) -> Array:
        """[W], from `stack`, [L, D], and `seen`, [L]."""
        entries = jnp.where(seen[:, None], jnp.column_stack([stack, seen]), 0.0)
        return nn.Dense(self.width, name="output")(nn.relu(input_layer(self.width)(entries.ravel())))


class StackTransformer(nn.Module):
    """Pre-norm blocks with learnt positions. The output is that of the newest observation."""

    width: int
    heads: int
    layers: int

    @nn.compact
    def __call__(self, stack: Array, seen: Array) -> Array:
        """[W], from `stack`, [L, D], and `seen`, [L]."""
        positions = self.param("positions", nn.initializers.normal(0.1), (len(stack), self.width))
        entries = nn.relu(input_layer(self.width)(stack)) + positions
        for layer in range(self.layers):
            normed = nn.LayerNorm(name=f"attention_norm_{layer}")(entries)
            name = f"attention_{layer}"
            if layer < self.layers - 1:
                entries += nn.MultiHeadDotProductAttention(self.heads, name=name)(
                    normed, mask=seen[None, None]
                )
            else:
                # Nothing reads the last block's other outputs.
                entries = entries[-1:] + NewestAttention(self.heads, name=name)(normed, seen)
            normed = nn.LayerNorm(name=f"hidden_norm_{layer}")(entries)
            hidden = nn.relu(nn.Dense(2 * self.width, name=f"hidden_{layer}")(normed))
            entries += nn.Dense(self.width, name=f"output_{layer}")(hidden)
        return entries[-1]


class NewestAttention(nn.Module):
    """Flax's `MultiHeadDotProductAttention`, with the same weights, for the newest entry's query alone.

    Keys and values are linear in the entries. So the query is carried back through the keys' kernel, and the
    entries are averaged before the values' kernel. That spares both products for each of the L entries.
    """

    heads: int

    @nn.compact
    def __call__(self, entries: Array, seen: Array) -> Array:
        """[W], from `entries`, [L, W], and `seen`, [L]."""
        width = entries.shape[-1]
        by_head = self.heads, width // self.heads
        query = nn.DenseGeneral(by_head, name="query")(entries[-1]) / math.sqrt(width // self.heads)
        # The keys' bias adds the same to every score, and so drops out of the softmax.
        key_kernel, _ = HeadWeights(width, self.heads, name="key")()
        value_kernel, value_bias = HeadWeights(width, self.heads, name="value")()
        scores = jnp.einsum("wkd,kd->kw", key_kernel, query) @ entries.T
        averages = jax.nn.softmax(scores, where=seen) @ entries
        values = jnp.einsum("kw,wkd->kd", averages, value_kernel) + value_bias
        return nn.DenseGeneral(width, axis=(-2, -1), name="out")(values)


class HeadWeights(nn.Module):
    """The kernel, [W, K, W / K], and the bias of a projection onto K heads, as Flax would start them."""

    width: int
    heads: int

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        shape = self.width, self.heads, self.width // self.heads
        start = nn.initializers.lecun_normal(in_axis=0, out_axis=(1, 2))
        return self.param("kernel", start, shape), self.param("bias", nn.initializers.zeros, shape[1:])


class Gru(nn.Module):
    """Not Flax's cell, so that the inputs' products leave the loop, and each unit has its own time scale."""

    width: int
    horizon: int

    @nn.compact
    def __call__(self, entries: Array, seen: Array, state: Array) -> Array:
        """The state after each entry, [L, W], from `entries`, [L, D], `seen`, [L], and the state before."""
        driven = nn.Dense(3 * self.width, name="gates")(nn.relu(input_layer(self.width)(entries)))
        kernel = self.param("recurrent", nn.initializers.orthogonal(), (self.width, 3 * self.width))
        # Units start out remembering from 2 to H + 1 steps (Tallec and Ollivier, 2018). With the usual
        # zero bias, all would forget within a few.
        patience = jnp.linspace(0.0, jnp.log(self.horizon), self.width)

        def step(state: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
            inputs = jnp.split(entry[0], 3)
            recurrent = jnp.split(state @ kernel, 3)
            reset = nn.sigmoid(inputs[0] + recurrent[0])
            update = entry[1] * nn.sigmoid(inputs[1] + recurrent[1] - patience)
            state += update * (nn.tanh(inputs[2] + reset * recurrent[2]) - state)
            return state, state

        return jax.lax.scan(step, state, (driven, seen))[1]


class FeatureNetworks(nn.Module):
    """B independent MLPs. Each shares its weights across the M components of f.

    They sit side by side in wide layers, which is several times faster on a CPU than a `vmap` over weights.
    """

    members: int
    width: int
    layers: int

    @nn.compact
    def __call__(self, state: Array, item: Array, context: Array | None) -> Array:
        """[B, M], from what is known of the state, [D], and an item's vector in each context, [X, P].

        Without a context, it is a function of the state and the action alone.
        """
        chex.assert_rank([state, item], [1, 2])
        inputs: tuple[Array, ...] = item[:-1], state, item[-1]
        if context is not None:
            inputs = item[:-1], jax.nn.one_hot(context, len(item) - 1)[:, None], state, item[context]
        hidden = nn.relu(PiecewiseInputLayer(self.members * self.width, name="input")(*inputs))
        for layer in range(self.layers - 1):
            hidden = nn.relu(self._separate_layer(f"hidden_{layer}", hidden, self.width, gain=1.0))
        # Small but not zero: members must disagree about what they have no data on.
        return self._separate_layer("output", hidden, 1, gain=0.1).T

    def _separate_layer(self, name: str, hidden: Array, size: int, gain: float) -> Array:
        """A dense layer for each member, as one block-diagonal product."""
        spread = nn.initializers.normal(gain / self.width**0.5)
        kernels = self.param(f"{name}_kernel", spread, (self.members, self.width, 1, size))
        blocks = kernels * jnp.eye(self.members)[:, None, :, None]
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (self.members * size,))
        return hidden @ blocks.reshape(self.members * self.width, -1) + bias

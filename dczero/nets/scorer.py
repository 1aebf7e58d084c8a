"""Scores any number of candidates with the same weights.

Letters: N steps, d picks, C candidates, Q keys of a candidate, W the width.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.nets.candidates import MOST_ID_KEYS, Candidates, Picks
from dczero.nets.layers import Gate
from dczero.nets.normalisation import symlog

MOST_DIRECT_IDS = 32  # so many actions get a row of weights each, which is then cheaper than a product
FEATURES_GATE = 2.0  # the first factors on a candidate's own features, and on what the ledger has on it
LEDGER_GATE = 0.15
_ZEROS = nn.initializers.zeros


class Above(NamedTuple):
    """The picks of this step that came before one. Every array starts with [N, d]."""

    position: Array  # their number
    keys: Array  # [Q], the sum of theirs
    vector: Array  # [W], likewise


class Mlp(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        for number, width in enumerate(self.widths):
            inputs = nn.Dense(width, name=f"dense_{number}")(inputs)
            inputs = nn.relu(nn.LayerNorm(name=f"norm_{number}")(inputs))
        return inputs


class Embedding(nn.Module):
    """A vector for each id. For a few it is a product, since the gradient of an index is a slow scatter."""

    count: int
    width: int
    size: float = 1.0  # of the first weights

    @nn.compact
    def __call__(self, ids: Array) -> Array:
        table = self.param("embedding", nn.initializers.normal(self.size), (self.count, self.width))
        return nn.one_hot(ids, self.count) @ table if self.count <= MOST_ID_KEYS else table[ids]


class PickEncoder(nn.Module):
    """What a pick adds to the `Above` of those after it."""

    picks: Picks
    width: int

    @nn.compact
    def __call__(self, position: Array, picked: Candidates) -> Above:
        count = self.picks.count
        keys = self.picks.keys(picked)
        if count == 1:
            return Above(jnp.ones_like(position), keys, keys)
        vector = nn.Dense(self.width, name="keys")(keys)
        vector += Embedding(count, self.width, 0.2, name="position")(position)
        return Above(jnp.ones_like(position), keys, nn.relu(vector) / count**0.5)

    def above(self, picked: Candidates) -> Above:
        """Of each pick of some steps, [N, d]."""
        each = self(jnp.broadcast_to(jnp.arange(self.picks.count), picked.ids.shape), picked)
        return jax.tree.map(lambda part: jnp.cumsum(part, 1) - part, each)


class Scorer(nn.Module):
    """From a state, [N, W], and a ledger, to `outputs` numbers for each of the candidates, [N, d, C].

    They start at 0. It also gives each pick's own state, [N, d, W], which knows the picks above it.
    """

    picks: Picks
    width: int
    outputs: int

    @nn.compact
    def __call__(
        self, state: Array, ledger: Array, above: Above | None, candidates: Candidates
    ) -> tuple[Array, Array]:
        picks = self.picks
        ids = candidates.ids
        state = state[:, None]
        own = [symlog(candidates.features)]
        if candidates.logits is not None:
            own.append(describe_logits(candidates.logits))
        if above and picks.count > 1:
            size = state.shape[-1]
            earlier = nn.Dense(size, name="above")(above.vector)
            earlier += Embedding(picks.count, size, 0.0, name="position")(above.position)
            state = nn.relu(nn.LayerNorm(name="pick_norm")(nn.Dense(size, name="pick")(state) + earlier))
            overlap = jnp.sum(picks.keys(candidates) * above.keys[:, :, None], -1, keepdims=True)
            own.append(symlog(overlap / max(candidates.features.shape[-1], 1)))

        features = Gate(FEATURES_GATE, name="features_gate")(jnp.concatenate(own, -1))
        recalled = Gate(LEDGER_GATE, name="ledger_gate")(ledger_rows(picks, ledger, candidates))
        rows = jnp.concatenate([features, recalled], -1)
        items = nn.Dense(self.width, bias_init=nn.initializers.normal(1.0), name="rows")(rows)
        if picks.by_id:
            items += Embedding(picks.num_ids, self.width, name="ids")(ids)
        scale, shift = jnp.split(nn.Dense(2 * self.width, name="modulation")(state)[:, :, None], 2, -1)
        hidden = Mlp((self.width,), name="hidden")(nn.relu(items * (1 + scale) + shift))
        mixed = nn.Dense(self.outputs, kernel_init=_ZEROS, name="mixed")(hidden)

        # A direct path from the state to each score, without which a useful memory is found far later.
        if picks.by_id and picks.num_ids <= MOST_DIRECT_IDS and not picks.spec.controls:
            marks = nn.one_hot(ids, picks.num_ids)
        else:
            marks = items / self.width
        direct = nn.DenseGeneral((marks.shape[-1], self.outputs), kernel_init=_ZEROS, name="direct")(state)
        return mixed + marks @ direct, state


def ledger_rows(picks: Picks, ledger: Array, candidates: Candidates) -> Array:
    """What the ledger, [N, Q, R], has on each candidate's features and on its id, [N, d, C, ·]."""
    keys = picks.keys(candidates)
    size = candidates.features.shape[-1]
    parts = []
    if size:
        parts.append(jnp.einsum("ndcq,nqr->ndcr", keys[..., :size], ledger[:, :size]) / size)
    if picks.by_id:
        parts.append(jnp.einsum("ndcq,nqr->ndcr", keys[..., size:], ledger[:, size:]))
    return symlog(jnp.concatenate(parts, -1))


def describe_logits(logits: Array) -> Array:
    """Inputs of a size near 1, from [..., X] to [..., 2 X]."""
    return jnp.concatenate([2 * jax.nn.softmax(logits), symlog(jax.nn.log_softmax(logits))], -1)

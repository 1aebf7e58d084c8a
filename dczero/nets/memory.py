"""One memory of an episode's events, read in three ways: by attention, by discounted sums, and as a ledger.

An *event* is the paper's (s, a, x), its reward, and the next observation. The *ledger* sums the picks,
responses and rewards by the candidates' keys. Letters: N steps that are read from, S steps that are read,
d picks, Q keys of a candidate, O = X + 1 outcomes, K decays, J heads.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.nets.candidates import Candidates, Picks
from dczero.nets.layers import Gate
from dczero.nets.normalisation import symlog
from envs.dcmdp import Observation, Spec

DECAYS = np.array([0.0, 0.5, 0.8, 0.95, 1.0], np.float32)
WINDOW = 256  # steps that attention reaches back; the sums reach further
HEADS = 4
HEAD_WIDTH = 8
SUM_WIDTH = 8
STEP_CODE_WIDTH = 32
POSITION_GAIN = 20.0  # a position's logit has further to go than other weights
ATTENDED_GAIN = 4.0  # makes a mean under attention about as large as a sum
LARGEST_WHOLE_LEDGER = 256  # numbers; of more, the state shows only the totals
OBSERVATION_LENGTH = 7.0  # in the state, where it then weighs about as much as its token
STATE_GATE = 0.3  # the first factors on what is recalled
TOTALS_GATE = 0.05
_MASKED = -1e9


class Last(NamedTuple):
    """The step before one, normalised."""

    shared: Array  # [D]
    picked: Candidates  # [d]
    context: Array  # [d]
    reward: Array  # []

    @classmethod
    def of(
        cls, picks: Picks, seen: Observation, shared: Array, catalogue: Candidates | None, reward: Array
    ) -> "Last":
        """From what was `seen` after it. The action there need not be the one that the agent chose."""
        picked = picks.picked(catalogue, jnp.asarray(seen.last_action))
        return cls(shared, picked, picks.responses(jnp.asarray(seen.last_context)), reward)


class Events(NamedTuple):
    """Of N steps in a row, normalised. A step 0 begins a new episode, and its `last_` fields mean nothing."""

    shared: Array  # [N, D], the observation
    step: Array  # [N]
    last_shared: Array  # [N, D]
    last_keys: Array  # [N, d, Q], of what was picked
    last_context: Array  # [N, d]
    last_reward: Array  # [N]

    @classmethod
    def of(cls, picks: Picks, shared: Array, step: Array | int, last: Last) -> "Events":
        keys = picks.keys(last.picked)
        return cls(shared, jnp.asarray(step), last.shared, keys, last.context, symlog(last.reward))


class Recall(NamedTuple):
    state: Array  # [N, any]
    ledger: Array  # [N, Q, any]; a candidate reads it by its keys


class Attended(NamedTuple):
    """What attention can read of S steps."""

    key: Array  # [S, J, HEAD_WIDTH]
    value: Array  # [S, J, HEAD_WIDTH]
    entry: Array  # [S, Q O], of the ledger
    step: Array  # [S]


class Past(NamedTuple):
    recent: Attended
    sums: Array  # [K, SUM_WIDTH + Q O]


class Memory(nn.Module):
    """A subclass may replace `read`, and keep the encoder and the ledger."""

    spec: Spec
    width: int

    @nn.compact
    def __call__(self, past: Any, events: Events) -> tuple[Any, Recall]:
        """What is remembered after the events, and what each recalls. A `past` of None is all zeros.

        Acting calls it with one step, and learning with several episodes in a row.
        """
        count, picks, _ = events.last_keys.shape
        has_begun = (events.step > 0)[:, None]
        response = jax.nn.one_hot(events.last_context, self.spec.num_contexts)[..., :-1]
        ones = jnp.ones((count, picks, 1))
        outcomes = jnp.concatenate([ones, response, ones * events.last_reward[:, None, None]], -1)
        outcomes = jnp.where(has_begun[..., None], outcomes, 0)
        entries = jnp.sum(events.last_keys[..., None] * outcomes[:, :, None], 1) / picks**0.5

        parts = [
            events.shared,
            jnp.where(has_begun, events.last_shared, 0),
            2 * events.step / self.spec.horizon - 1,
            ~has_begun,
            outcomes.reshape(count, -1),
            entries[..., :-1].reshape(count, -1),
        ]
        if self.spec.controls:
            parts.append(jnp.where(has_begun, events.last_keys[..., 0], 0))  # each control's own value
        # Half linear, so that sums of the inputs are within easy reach.
        tokens = nn.leaky_relu(nn.Dense(self.width, name="encoder")(jnp.column_stack(parts)), 0.5)

        past, state, ledger = self.read(past, tokens, entries, events.step)
        totals = ledger.reshape(count, -1) if ledger[0].size <= LARGEST_WHOLE_LEDGER else ledger.sum(1)
        known = [
            OBSERVATION_LENGTH * events.shared / max(events.shared.shape[1], 3) ** 0.5,
            tokens,
            Gate(STATE_GATE, name="state_gate")(state),
            Gate(TOTALS_GATE, name="totals_gate")(symlog(totals)),
        ]
        return past, Recall(jnp.column_stack(known), ledger)

    def read(self, past: Any, tokens: Array, entries: Array, step: Array) -> tuple[Any, Array, Array]:
        """The new past, a state, [N, any], and a ledger, [N, Q, any].

        `tokens`, [N, W], encode the events, and `entries`, [N, Q, O], are what they add to a ledger.
        """
        count = len(step)
        horizon = self.spec.horizon
        window = min(horizon, WINDOW)
        by_lag = self.param("by_lag", nn.initializers.zeros, (HEADS, window))
        by_step = self.param("by_step", nn.initializers.zeros, (window, HEADS, STEP_CODE_WIDTH))
        query, key, value = jnp.unstack(nn.DenseGeneral((3, HEADS, HEAD_WIDTH), name="heads")(tokens), axis=1)
        summands = nn.DenseGeneral((len(DECAYS), SUM_WIDTH), name="summands")(tokens)
        own = Attended(key, value, entries.reshape(count, -1), step)

        def read_chunk(past: Past | None, chunk: Any) -> tuple[Past, tuple[Array, Array]]:
            query, summands, own = chunk
            read = jax.tree.map(lambda *both: jnp.concatenate(both), past.recent, own) if past else own
            attention = _attention(query, own.step, read, by_lag, by_step)
            attended = jnp.einsum("jns,sjw->njw", attention, read.value)
            # Attention weighs the ledger too, so an action can recall how it fared in states like this one.
            attended_entries = ATTENDED_GAIN * jnp.einsum("jns,se->nje", attention, read.entry)
            entries = jnp.broadcast_to(own.entry[:, None], (len(query), len(DECAYS), own.entry.shape[1]))
            sums = discounted_sums(past and past.sums, jnp.concatenate([summands, entries], -1), own.step)
            scaled = sums[..., :SUM_WIDTH] * np.sqrt(1 - DECAYS + 1 / horizon)[:, None]
            state = jnp.column_stack([attended.reshape(len(query), -1), scaled.reshape(len(query), -1)])
            ledger = jnp.concatenate([sums[..., SUM_WIDTH:], attended_entries], 1)
            recent = jax.tree.map(lambda part: _padded(part, window, 0)[-window:], read)
            return Past(recent, sums[-1]), (state, ledger)

        past, (state, ledger) = _in_chunks(read_chunk, past, (query, summands, own), window)
        return past, state, _by_key(ledger, entries.shape[1])


class GruMemory(Memory):
    """A baseline: a gated recurrent unit in place of attention and the sums. The ledger has its sums only."""

    def read(self, past: Any, tokens: Array, entries: Array, step: Array) -> tuple[Any, Array, Array]:
        def advance(cell: nn.GRUCell, state: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
            token, step = given
            return cell(jnp.where(step > 0, state, 0), token)

        state, sums = past or (jnp.zeros(self.width), None)
        scan = nn.scan(advance, variable_broadcast="params", split_rngs={"params": False})
        state, states = scan(nn.GRUCell(self.width, name="gru"), state, (tokens, step))
        sums, ledger = plain_ledger(sums, entries, step)
        return (state, sums), states, ledger


class LastStep(Memory):
    """A baseline that remembers only the last event."""

    def read(self, past: Any, tokens: Array, entries: Array, step: Array) -> tuple[Any, Array, Array]:
        return None, tokens[:, :0], entries


def plain_ledger(sums: Array | None, entries: Array, step: Array) -> tuple[Array, Array]:
    """A ledger of discounted sums alone, for a memory without attention: the new sums, and [N, Q, K O]."""

    def read_chunk(sums: Array | None, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        entries, step = chunk
        each = discounted_sums(sums, jnp.repeat(entries.reshape(len(step), 1, -1), len(DECAYS), 1), step)
        return each[-1], each

    sums, ledger = _in_chunks(read_chunk, sums, (entries, step), WINDOW)
    return sums, _by_key(ledger, entries.shape[1])


def discounted_sums(before: Array | None, added: Array, step: Array) -> Array:
    """Of `added`, [N, K, ·], over each step's episode so far. `before`, [K, ·], precedes the first step."""
    places = np.arange(len(step))
    lag = places[:, None] - places
    powers = DECAYS[:, None, None] ** jnp.maximum(lag, 0)
    sums = jnp.einsum("kns,skw->nkw", jnp.where((lag >= 0) & (lag <= step[:, None]), powers, 0), added)
    if before is None:
        return sums
    kept = jnp.where((step > places)[:, None], DECAYS ** (places[:, None] + 1.0), 0)
    return sums + kept[..., None] * before


def _attention(query: Array, step: Array, read: Attended, by_lag: Array, by_step: Array) -> Array:
    """[J, N, S]. The N steps are the last of the S. Learnt biases favour a lag, or a step given this one."""
    count = len(step)
    total = len(read.step)
    window = len(by_step)
    lag = jnp.arange(total - count, total)[:, None] - jnp.arange(total)
    # Unlike NumPy's Generator, RandomState promises the same stream in every release.
    codes = np.random.RandomState(0).choice([-1.0, 1.0], (window, STEP_CODE_WIDTH)) / STEP_CODE_WIDTH**0.5
    wanted = jnp.einsum("nw,wjc->njc", jax.nn.one_hot(step % window, window), by_step)
    position = jnp.einsum("njc,sc->jns", wanted, jnp.asarray(codes)[read.step % window])
    position += jax.vmap(lambda biases: _by_lag(biases, count, total))(by_lag)
    logits = jnp.einsum("njw,sjw->jns", query, read.key) / HEAD_WIDTH + POSITION_GAIN * position
    is_read = (lag >= 0) & (lag < window) & (lag <= step[:, None])
    return jax.nn.softmax(jnp.where(is_read, logits, _MASKED))


def _by_lag(biases: Array, count: int, total: int) -> Array:
    """`biases[lag]`, [N, S], by shifting rows. The gradient of an index would be a slow scatter."""
    length = count + total - 1
    falling = _padded(biases[::-1], total, 0)[-total:]
    rows = jnp.tile(jnp.pad(falling, (0, count)), count)[: count * length].reshape(count, length)
    return rows[:, count - 1 :]


def _in_chunks(read_chunk: Any, past: Any, steps: Any, size: int) -> Any:
    """`read_chunk` costs the square of its steps, so it gets many of them `size` at a time."""
    count = len(jax.tree.leaves(steps)[0])
    if count <= 2 * size:
        return read_chunk(past, steps)
    chunks = jax.tree.map(
        lambda part: _padded(part, 0, -count % size).reshape(-1, size, *part.shape[1:]), steps
    )
    if past is None:
        first = jax.tree.map(lambda part: part[0], chunks)
        past = jax.tree.map(jnp.zeros_like, jax.eval_shape(read_chunk, None, first)[0])
    past, read = jax.lax.scan(read_chunk, past, chunks)
    return past, jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[:count], read)


def _by_key(ledger: Array, keys: int) -> Array:
    """From [N, K, Q O] to [N, Q, K O]."""
    count, kinds, _ = ledger.shape
    return ledger.reshape(count, kinds, keys, -1).transpose(0, 2, 1, 3).reshape(count, keys, -1)


def _padded(rows: Array, before: int, after: int) -> Array:
    return jnp.pad(rows, [(before, after)] + [(0, 0)] * (rows.ndim - 1))

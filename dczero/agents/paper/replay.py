"""A ring of N whole episodes on the device, and what a MuZero with today's weights recalls of one.

The field names are those in stored files.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.paper.ensemble import Box, Event
from dczero.agents.paper.model import LatentModel, Step, Weights
from dczero.agents.paper.search import Memory, split_oracle
from dczero.core.trajectory import Trajectory
from dczero.nets.slate import Item, Slate, pick, read_slate


class Episodes(NamedTuple):
    """Trajectories, with each observation cut down to what a model reads. Arrays start with [N, H]."""

    shared: Array  # [D]
    slate: Slate  # its time axis has length 1 if it cannot change
    action: Array
    context: Array
    reward: Array
    terminated: Array
    valid: Array
    policy: Array  # [A], the search's
    oracle: Array | None = None  # [M], the true σ; only with `agent.sigma=oracle`

    @classmethod
    def of(cls, model: LatentModel, played: Trajectory) -> "Episodes":
        seen, oracle = split_oracle(model, played.observation)
        shown = seen if model.spec.slate_changes else jax.tree.map(lambda part: part[:, :1], seen)
        slates = jax.vmap(jax.vmap(read_slate))(shown)
        return cls(seen.shared, slates, *played[1:6], played.extras, oracle and oracle.mean)

    def first(self, steps: int) -> "Episodes":
        return jax.tree.map(lambda part: part[:, :steps], self)


class Replay(NamedTuple):
    episodes: Episodes  # empty slots have no valid step
    value_target: Array  # [N, H], as last computed
    bootstrap: Array  # [N, B], how often each member of the ensemble counts an episode
    cursor: Array  # [], the slot that is overwritten next
    filled: Array  # []


def empty_replay(like: Any, capacity: int, members: int) -> Replay:
    """`like` is any batch of `Episodes`, and gives only shapes and types."""
    episodes = jax.tree.map(lambda part: jnp.zeros((capacity, *part.shape[1:]), part.dtype), like)
    targets = jnp.zeros(episodes.valid.shape)
    bootstrap = jnp.zeros((capacity, members))
    return Replay(episodes, targets, bootstrap, jnp.int32(0), jnp.int32(0))


def add_episodes(key: Array, replay: Replay, episodes: Episodes) -> tuple[Replay, Array]:
    """Also gives their slots, whose value targets are still to be computed."""
    count = len(episodes.action)
    (capacity, members) = replay.bootstrap.shape
    slots = (replay.cursor + jnp.arange(count)) % capacity
    # The Bayesian bootstrap. A lone member has no spread to gain from it.
    bootstrap = jax.random.exponential(key, (count, members)) if members > 1 else 1.0
    return replay._replace(
        episodes=jax.tree.map(lambda old, new: old.at[slots].set(new), replay.episodes, episodes),
        bootstrap=replay.bootstrap.at[slots].set(bootstrap),
        cursor=(replay.cursor + count) % capacity,
        filled=jnp.minimum(replay.filled + count, capacity),
    ), slots


def sample_episodes(key: Array, replay: Replay, shape: tuple[int, ...]) -> Array:
    return jax.random.randint(key, shape, 0, replay.filled)


def sample_replay(key: Array, replay: Replay, size: int) -> Replay:
    """A replay of `size` episodes drawn from this one, unless this one is no larger."""
    if len(replay.value_target) <= size:
        return replay
    slots = sample_episodes(key, replay, (size,))
    return Replay._make((*jax.tree.map(lambda part: part[slots], replay[:3]), jnp.int32(0), jnp.int32(size)))


def sample_positions(key: Array, replay: Replay, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Slots and steps, uniform over the valid steps."""
    lengths = replay.episodes.valid.sum(-1)
    ends = jnp.cumsum(lengths)
    drawn = jax.random.randint(key, shape, 0, ends[-1])
    slots = jnp.searchsorted(ends, drawn, side="right")
    return slots, drawn - (ends - lengths)[slots]


class Recalled(NamedTuple):
    """What depends on all of an episode so far. Arrays start with [H], or with [N, H] for a replay."""

    box: Box | None  # [M], before the step
    features: Box | None  # [M], the ensemble's
    action_logits: Box | None  # [M], the ensemble's
    recurrent_state: Array | None  # [W], before the step


def recall_episode(model: LatentModel, weights: Weights, episodes: Episodes, slot: Array) -> Recalled:
    box = None
    features = None
    action_logits = None
    state = model.first_recurrent_state()
    if model.ensemble and weights.ensemble:
        happened = events(episodes, slot)
        box, features = model.ensemble.boxes(weights.ensemble, happened)
        action_logits = jax.vmap(model.ensemble.action_logits, (None, 0, 0))(weights.ensemble, *happened[:2])
    if episodes.oracle is not None:
        box = Box(episodes.oracle[slot], jnp.zeros_like(episodes.oracle[slot]))
    if state is not None:
        steps = _steps(model, episodes, slot, jnp.arange(episodes.action.shape[1]))
        after = model.bound(weights.model).recurrent_states(steps, state)
        state = jnp.concatenate([state[None], after[:-1]])
    return Recalled(box, features, action_logits, state)


def recall_memory(
    model: LatentModel, episodes: Episodes, recalled: Recalled, slot: Array, step: Array
) -> Memory:
    """The memory from which step `step` was played. `recalled` has a row for every slot."""
    numbers = step + jnp.arange(1 - model.history, 1)
    box = take(recalled.box, slot, step)
    state = take(recalled.recurrent_state, slot, numbers[0])
    return Memory(_steps(model, episodes, slot, numbers), slate_at(episodes, slot, step), box, state)


def events(episodes: Episodes, slot: Array) -> Event:
    steps = jnp.arange(episodes.action.shape[1])
    items = jax.vmap(lambda step, action: _item(episodes, slot, step, action))(steps, episodes.action[slot])
    return Event(episodes.shared[slot], items, episodes.context[slot])


def slate_at(episodes: Episodes, slot: Array, step: Array) -> Slate:
    return jax.tree.map(lambda part: part[slot, _time(episodes, step)], episodes.slate)


def take(tree: Any, slot: Array, steps: Array) -> Any:
    """Steps outside the episode give those at its ends, for the caller to mask."""
    return jax.tree.map(lambda part: part[slot, jnp.clip(steps, 0, part.shape[1] - 1)], tree)


def _steps(model: LatentModel, episodes: Episodes, slot: Array, numbers: Array) -> Step:
    def one(number: Array) -> Step:
        before = take((episodes.action, episodes.context), slot, number - 1)
        action, context = (jnp.where(number > 0, part, -1) for part in before)
        item = _item(episodes, slot, number - 1 if model.slate_changes else number, action)
        return Step(take(episodes.shared, slot, number), item, context, number)

    return jax.vmap(one)(numbers)


def _item(episodes: Episodes, slot: Array, step: Array, action: Array) -> Item:
    return pick(episodes.slate, action, at=(slot, _time(episodes, step)))


def _time(episodes: Episodes, step: Array) -> Array | int:
    """A slate that is stored once gets a plain 0, so that a batch of steps encodes it once."""
    length = max((part.shape[1] for part in jax.tree.leaves(episodes.slate)), default=1)
    return jnp.clip(step, 0, length - 1) if length > 1 else 0

"""The episodes that were played. Letters: N episodes, H steps, C actions that are kept, and X contexts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default.units import View
from dczero.nets.slate import Slate
from envs.tracing import array_bytes

MOST_EPISODES_IN_A_MEGABYTE, LEAST_ITERATIONS = 256, 8
LEAST_KEPT, UNTAKEN_KEPT = 64, 16  # actions


def kept_actions(horizon: int, actions: int) -> int:
    return min(max(horizon + UNTAKEN_KEPT, LEAST_KEPT), actions)


class Episode(NamedTuple):
    """Every array starts with [H], or with [1] if it is the same at every step."""

    view: View  # not in units
    action: Array  # a place among the C
    context: Array
    reward: Array
    terminated: Array
    valid: Array
    redrawn: Array  # a second action, drawn with the same chances as the one that was taken
    coins: Array  # [B], one for each member of the ensemble

    def narrowed(self, key: Array) -> "Episode":
        """With the actions that were taken and some others, so that a huge slate costs no more."""
        (steps,), actions = self.action.shape, self.view.ids.shape[1]
        if (count := kept_actions(steps, actions)) == actions:
            return self
        wanted = jax.random.uniform(key, (actions,)).at[self.redrawn].set(2.0).at[self.action].set(3.0)
        kept = jax.lax.top_k(wanted, count)[1]
        place, slate = jnp.full(actions, -1).at[kept].set(jnp.arange(count)), self.view.slate
        affinity, vectors, available, ids, logits = jax.tree.map(
            lambda part: part[:, kept], (*slate[:2], slate.available, self.view.ids, self.view.logits)
        )
        view = View(self.view.shared, Slate(affinity, vectors, slate.per_context, available), ids, logits)
        action, redrawn = place[self.action], place[self.redrawn]
        return self._replace(view=view, action=action, redrawn=jnp.where(redrawn < 0, action, redrawn))


class Replay(NamedTuple):
    episodes: Any  # as an `Episode`, or any such tree with a field `valid`; each array starts with [N]
    lengths: Array  # [N]
    added: Array  # [], episodes so far

    @classmethod
    def empty(cls, like: Any, megabytes: float, at_once: int) -> "Replay":
        """`like` is a batch of one episode, and `at_once` are added in an iteration."""
        fitting = int(megabytes * min(1e6 / array_bytes(like), MOST_EPISODES_IN_A_MEGABYTE))
        size = max(fitting, LEAST_ITERATIONS * at_once)
        episodes = jax.tree.map(lambda part: jnp.zeros((size, *part.shape[1:]), part.dtype), like)
        return cls(episodes, jnp.zeros(size, int), jnp.int32(0))

    def add(self, episodes: Any) -> "Replay":
        """The oldest go first."""
        slots = (self.added + jnp.arange(len(episodes.valid))) % len(self.lengths)
        stored = jax.tree.map(lambda old, new: old.at[slots].set(new), self.episodes, episodes)
        return Replay(stored, self.lengths.at[slots].set(episodes.valid.sum(1)), self.added + len(slots))

    def draw(self, key: Array, count: int, rarity: Array | None = None) -> tuple[Array, Array]:
        """Random slots, and a weight for each. Recent episodes are likelier, whatever happened in them.

        Half of the draws go by the measures of `rarity`, [N, ·], and the weights undo that.
        """
        held, ages = jnp.minimum(self.added, len(self.lengths)), self.slots(jnp.arange(len(self.lengths)))
        usual = chances = jnp.sqrt(jnp.minimum(ages + 1, held) / held) - jnp.sqrt(
            jnp.minimum(ages, held) / held
        )
        if rarity is not None:
            rarity = (ages < held)[:, None] * (rarity + 1e-12)
            chances = (usual + jnp.mean(rarity / rarity.sum(0), axis=1)) / 2
        slots = jnp.minimum(_chosen(key, chances, count), held - 1)
        return slots, usual[slots] / chances[slots]

    def slots(self, ages: Array) -> Array:
        """The latest episode has the age 0. It is its own inverse."""
        return (self.added - 1 - ages) % len(self.lengths)

    def lane(self, slots: Array, length: int) -> tuple[Any, Array, Array]:
        """The first `length` steps of these episodes in a row; the number of each; and its place in `slots`.

        If they are too few, the list begins again.
        """
        ends = jnp.cumsum(self.lengths[slots])
        places = jnp.arange(length) % ends[-1]
        which = jnp.searchsorted(ends, places, side="right", method="compare_all")
        steps = places - (ends - self.lengths[slots])[which]

        def take(part: Array) -> Any:
            return part[slots[which], steps if part.shape[1] > 1 else 0]

        return jax.tree.map(take, self.episodes), steps, which


def _chosen(key: Array, chances: Array, count: int) -> Array:
    """As `jax.random.choice` draws, but with a search that has no loop on an accelerator."""
    totals, method = jnp.cumsum(chances), "scan" if jax.default_backend() == "cpu" else "scan_unrolled"
    return jnp.searchsorted(totals, totals[-1] * (1 - jax.random.uniform(key, (count,))), method=method)

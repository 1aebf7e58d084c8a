"""Any action as a series of *picks*, each of one among some candidates.

One of A actions is a single pick. A slate of k is k picks from the same catalogue. Separate controls are a
pick each, among a control's values. Letters: d picks, C candidates, P features, X contexts.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.nets.slate import item_vectors, read_slate
from envs.dcmdp import Observation, Spec

MOST_ID_KEYS = 128  # further actions that have no features share their keys
LARGEST_OVERVIEW = 64  # numbers; of more, only the mean over the candidates is shown
GRID = 16  # values that span a continuous control
_BUMPS = np.linspace(0, 1, 7)  # where the features of a control's value peak
_MEAN_BUMP = 0.35


class Candidates(NamedTuple):
    """Every array starts with the same axes, such as [C]."""

    ids: Array
    features: Array  # [P]; P may be 0
    available: Array
    logits: Array | None = None  # [X], of the response, where a model of it is given

    def at(self, places: Any) -> "Candidates":
        """Along the first axis."""
        return jax.tree.map(lambda part: part[places], self)

    def without(self, taken: Array, position: Array) -> "Candidates":
        """A slate has no item twice, so the ids `taken` above a position are not available there."""
        # This does not depend on the position, so all the positions of a replayed slate share it.
        taken_at = jnp.min(jnp.where(self.ids[:, None] == taken, jnp.arange(len(taken)), len(taken)), 1)
        return self._replace(available=self.available & (taken_at >= position))


@dataclasses.dataclass(frozen=True)
class Picks:
    """How an environment's actions are picked."""

    spec: Spec
    by_id: bool  # whether an id tells more of a candidate than its features do
    alike: int  # how many of the first features are its dot products with the contexts: X or 0

    @classmethod
    def of(cls, spec: Spec, seen: Observation) -> "Picks":
        by_id = seen.per_action is None and seen.action_features is None
        has_products = seen.per_action is not None and seen.per_context is not None
        return cls(spec, by_id, spec.num_contexts if has_products else 0)

    @property
    def count(self) -> int:
        """d."""
        return len(self.spec.controls) or self.spec.slate_size

    @property
    def num_candidates(self) -> int:
        """C."""
        count = self.spec.num_actions
        return max(count, GRID) + GRID if self.has_continuous else count

    @property
    def num_ids(self) -> int:
        return int(self._choices.sum()) if self.spec.controls else self.spec.num_actions

    @property
    def num_id_keys(self) -> int:
        return min(self.num_ids, MOST_ID_KEYS) if self.by_id else 0

    @property
    def has_continuous(self) -> bool:
        return any(control.is_continuous for control in self.spec.controls)

    def keys(self, candidates: Candidates) -> Array:
        """The vector by which a memory files a candidate: its features, and then a one for its id."""
        ids = jax.nn.one_hot(candidates.ids % MOST_ID_KEYS, self.num_id_keys)
        return jnp.concatenate([candidates.features, ids], -1)

    def catalogue(self, seen: Observation) -> Candidates | None:
        """All A actions, unless the environment has controls."""
        if self.spec.controls:
            return None
        count = self.spec.num_actions
        available = jnp.ones(count, bool) if seen.available is None else jnp.asarray(seen.available)
        return Candidates(jnp.arange(count), item_vectors(read_slate(seen), count), available)

    def overview(self, seen: Observation, *tables: Array) -> Array:
        """A vector on all that is on offer. Further `tables` have a row for each action."""
        slate = read_slate(seen)
        parts = [jnp.zeros(0)]
        for table in item_vectors(slate, self.spec.num_actions), *tables:
            parts.append(table.ravel() if table.size <= LARGEST_OVERVIEW else table.mean(0))
        if slate.per_context is not None:
            parts.append(slate.per_context.ravel())
        return jnp.concatenate(parts)

    def of_control(self, control: Array, values: Array, available: Array | None = None) -> Candidates:
        """Some `values`, [C], of the control with that number. `available` is the observation's."""
        low, high, is_continuous = self._range(control)
        choice = jnp.where(is_continuous, 0, jnp.clip(values, 0, high)).astype(int)
        is_open = values <= high
        if available is not None:
            is_open &= available[control, choice]
        share = jnp.clip((values - low) / jnp.maximum(high - low, 1e-30), 0, 1)[:, None]
        bumps = jnp.exp(-(((share - _BUMPS) * (len(_BUMPS) - 1)) ** 2) / 2)
        features = 2 * jnp.column_stack([share - 0.5, bumps - _MEAN_BUMP])
        first_id = jnp.asarray(np.cumsum(self._choices) - self._choices)[control]
        return Candidates(first_id + choice, features, is_continuous | is_open)

    def values(self, control: Array, shift: Array, around: Array | None = None) -> Array:
        """Of a control, [C]: all of a discrete one's, and a grid for a continuous one.

        `shift`, from -0.5 to 0.5, moves the grid by that share of a cell. `around` adds a finer grid there.
        """
        if not self.has_continuous:
            return jnp.arange(self.spec.num_actions)
        low, high, is_continuous = self._range(control)
        size = max(GRID, self.spec.num_actions)
        cell = (high - low) / (size - 1)
        grid = low + cell * (jnp.arange(size) + shift)
        if around is not None:
            grid = jnp.append(grid, around + cell * (jnp.arange(GRID) / GRID - 0.5))
        return jnp.where(is_continuous, jnp.clip(grid, low, high), jnp.arange(len(grid)))

    def picked(self, catalogue: Candidates | None, action: Array) -> Candidates:
        """What an action consists of, [d]. Controls need no catalogue."""
        if catalogue is not None:
            return catalogue.at(jnp.atleast_1d(action))
        each = jax.vmap(self.of_control)(jnp.arange(self.count), action[:, None])
        return jax.tree.map(lambda part: part[:, 0], each)

    def responses(self, context: Array) -> Array:
        """To each pick, [d]. The one response to several controls counts as the last one's."""
        context = jnp.atleast_1d(context)
        return jnp.pad(context, (self.count - len(context), 0))

    @property
    def _choices(self) -> np.ndarray:
        """A continuous control has one id."""
        return np.array([max(control.choices, 1) for control in self.spec.controls])

    def _range(self, control: Array) -> tuple[Array, Array, Array]:
        table = self.spec.control_table
        low, high = jnp.array([table.low, table.high], float)[:, control]
        return low, high, jnp.asarray(table.is_continuous)[control]

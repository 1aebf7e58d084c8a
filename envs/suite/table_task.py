"""A task that is written as tables, with its references `myopic` and `best`.

The best policy comes from dynamic programming on a grid of moods. A mood is D sums of past features,
each with its own decay. In a logistic DCMDP it is σ.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
import scipy.special
from jax import Array

from envs.dcmdp import Environment, Observation, Outcome, Reference, Spec, State
from envs.errors import InputError

_POINTS = {1: 401, 2: 61}  # on each axis of the grid, by D
MAX_HORIZON = 1000


@dataclasses.dataclass(frozen=True)
class Tables:
    """A table may leave out leading axes, or have length 1 on an axis that makes no difference to it."""

    shape: tuple[int, int, int]  # S, A, X
    reward: Any  # [S, A, X]
    features: Any  # [S, A, X, D]
    moves: Any  # [S, A, X, S], chances; the episode ends with the chance that is missing from a row
    decays: tuple[float, ...]  # [D]
    first_mood: tuple[float, ...]  # [D]
    logits: Callable[[Any], Any] = lambda mood: mood  # from [..., D] to [..., M], in NumPy and in JAX
    action_logits: Any = None  # [S, A, M]

    def __post_init__(self) -> None:
        states, actions, contexts = self.shape
        shapes = {
            "reward": self.shape,
            "features": (*self.shape, len(self.decays)),
            "moves": (*self.shape, states),
            "action_logits": (states, actions, contexts - 1),
        }
        for name, shape in shapes.items():
            if (table := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.broadcast_to(np.asarray(table, float), shape))

    def shuffled(self, seed: int) -> "Tables":
        """The same task with its actions numbered otherwise."""
        order = np.random.RandomState(seed).permutation(self.shape[1])
        tables = {name: getattr(self, name) for name in ("reward", "features", "moves", "action_logits")}
        return dataclasses.replace(
            self, **{name: table[:, order] for name, table in tables.items() if table is not None}
        )


class GridPlan:
    """Values are interpolated between the grid's points, and the policy is that of the nearest point."""

    def __init__(self, tables: Tables, horizon: int) -> None:
        self._tables = tables
        self._points = _POINTS[len(tables.decays)]
        self._low, high = _reach(tables, horizon)
        self._spacing = np.maximum(high - self._low, 1e-6) / (self._points - 1)
        places = np.indices((self._points,) * len(tables.decays))
        moods = self._low + self._spacing * np.moveaxis(places, 0, -1)
        self._grid = moods.shape[:-1]
        moods = moods.reshape(-1, moods.shape[-1])  # [G, D]

        probs = _context_probs(tables, moods)  # [S, A, X, G]
        following = (tables.decays * moods + tables.features[..., None, :] - self._low) / self._spacing
        values = np.zeros((tables.shape[0], len(moods)))
        actions = []
        for _ in range(horizon):
            q = np.sum(probs * (tables.reward[..., None] + self._read(tables.moves @ values, following)), 2)
            values = q.max(1)
            actions.append(q.argmax(1))
        self._actions = np.array(actions[::-1], np.int8).reshape(horizon, -1, *self._grid)

    def action(self, step: Array, state: Array, mood: Array) -> Array:
        place = jnp.round((mood - self._low) / self._spacing).astype(int).clip(0, self._points - 1)
        last = len(self._actions) - 1
        return jnp.asarray(self._actions)[jnp.minimum(step, last), state, *place].astype(jnp.int32)

    def _read(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """`values`, [S, A, X, G], between the points of the grid, at `places`, [S, A, X, G, D]."""
        read = [
            scipy.ndimage.map_coordinates(
                values[at].reshape(self._grid), places[at].T, order=1, mode="nearest"
            )
            for at in np.ndindex(self._tables.shape)
        ]
        return np.reshape(read, values.shape)


def _reach(tables: Tables, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest mood that an episode can have, [D] each."""
    features = tables.features.reshape(-1, len(tables.decays))
    extremes = [np.array([tables.first_mood] * 2)]
    for _ in range(horizon - 1):
        extremes.append(extremes[-1] * np.array(tables.decays) + [features.min(0), features.max(0)])
    return np.min(extremes, (0, 1)), np.max(extremes, (0, 1))


def _context_probs(tables: Tables, moods: np.ndarray) -> np.ndarray:
    added = np.zeros((1, 1, 1)) if tables.action_logits is None else tables.action_logits
    logits = tables.logits(moods).T + added[..., None]
    return scipy.special.softmax(np.pad(logits, [(0, 0), (0, 0), (0, 1), (0, 0)]), axis=2)


class World(NamedTuple):
    state: Array  # []
    mood: Array  # [D], hidden; it follows from the states, actions and contexts so far
    noise: Array  # [], uniform, and of no consequence


class TableTask(Environment):
    """Shows the state one-hot. σ is always the history's true logits, also where no α and f explain them.

    Args:
        alpha: what agents are told. Unset: the first of the tables' decays.
        start: the chance of each first state. Unset: an episode starts in state 0.
        noise: if above 0, the observation ends with a number from 0 to this, which means nothing.
    """

    def __init__(
        self,
        tables: Tables,
        horizon: int,
        *,
        alpha: float | None = None,
        start: tuple[float, ...] = (1.0,),
        noise: float = 0.0,
    ) -> None:
        check_size("horizon", horizon, MAX_HORIZON)
        self.tables = tables
        self._start = start
        self._noise = noise
        alpha = tables.decays[0] if alpha is None else alpha
        terminates = not np.allclose(tables.moves.sum(-1), 1)
        self.spec = Spec(horizon, *tables.shape[1:], alpha, 1.0, terminates=terminates)
        self._plan = GridPlan(tables, horizon)

    def start(self, key: Array) -> World:
        draws = jax.random.uniform(key, (2,))
        state = jnp.sum(draws[0] >= np.cumsum(self._start)[:-1])
        return World(state, jnp.array(self.tables.first_mood, float), draws[1])

    def initial_sigma(self) -> Array:
        return self.tables.logits(jnp.array(self.tables.first_mood, float))

    def view(self, world: World) -> Observation:
        shown = jax.nn.one_hot(world.state, self.tables.shape[0])
        return Observation(jnp.append(shown, self._noise * world.noise) if self._noise else shown)

    def action_logits(self, world: World, action: Array) -> Array | None:
        table = self.tables.action_logits
        return None if table is None else jnp.asarray(table)[world.state, action]

    def transition(self, key: Array, world: World, action: Array, context: Array, step: Array) -> Outcome:
        tables = self.tables
        at = (world.state, action, context)
        draws = jax.random.uniform(key, (2,))
        mood = jnp.array(tables.decays) * world.mood + jnp.asarray(tables.features)[at]
        # Where the state goes its own way, the code reads neither the action nor the context for it.
        row = (world.state, 0, 0) if np.all(tables.moves == tables.moves[:, :1, :1]) else at
        state = jnp.sum(draws[0] >= jnp.asarray(tables.moves.cumsum(-1))[row])
        ends = state == tables.shape[0]
        return Outcome(
            World(jnp.where(ends, world.state, state), mood, draws[1]),
            reward=jnp.asarray(tables.reward)[at],
            features=tables.logits(mood) - self.spec.alpha * tables.logits(world.mood),
            terminated=ends,
        )

    def references(self) -> dict[str, Reference]:
        return super().references() | {"myopic": lambda first: self._myopic, "best": lambda first: self._best}

    def _myopic(self, key: Array, state: State) -> Array:
        logits = jax.vmap(self.drawn_logits, (None, 0))(state, jnp.arange(self.spec.num_actions))
        reward = jnp.asarray(self.tables.reward)[state.world.state]
        return jnp.argmax(jnp.sum(jax.nn.softmax(logits) * reward, -1))

    def _best(self, key: Array, state: State) -> Array:
        return self._plan.action(state.step, state.world.state, state.world.mood)


def check_size(name: str, size: int, most: int, least: int = 1) -> None:
    """A task plans as it is made, which is before the contract can refuse it."""
    if not least <= size <= most:
        raise InputError(f"{name} must be from {least} to {most:,} in this task, got {size}")

"""Tasks whose actions are items: a feed that changes, a shop with a wide range, and a shelf to fill."""

import abc
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from envs.dcmdp import Environment, Observation, Outcome, Policy, Reference, Spec, State
from envs.suite.table_task import MAX_HORIZON, check_size

TRAITS = 3
MAX_ITEMS = 10_000


class Candidates(NamedTuple):
    traits: Array  # [A, TRAITS], each uniform from 0 to 1
    available: Array | None  # [A]


class ItemTask(Environment):
    """A task whose actions are items with random traits. The user is attentive (context 0) or not.

    A subclass says what an item does, and how `best` values σ. The seed shuffles how traits show.
    """

    def __init__(self, horizon: int, actions: int, alpha: float, seed: int, points: int) -> None:
        check_size("horizon", horizon, MAX_HORIZON)
        check_size("actions", actions, MAX_ITEMS)
        self.spec = Spec(horizon, actions, 2, alpha, 1.0)
        random = np.random.RandomState(seed)
        self._order = random.permutation(TRAITS)
        self._signs = random.choice([-1.0, 1.0], TRAITS)
        # |f| is at most 1, so σ never leaves this grid.
        self.grid = np.linspace(-1, 1, points) * np.sum(alpha ** np.arange(horizon))

    @abc.abstractmethod
    def effects(self, traits: Any) -> tuple[Any, Any]:
        """What items pay if the user is attentive, and their f: from [..., TRAITS], in NumPy or JAX."""

    @abc.abstractmethod
    def values(self, first: Candidates) -> Array:
        """The best return that can follow each step, for each σ of the grid, [H, G]."""

    def view(self, world: Candidates) -> Observation:
        shown = self._signs * (2 * world.traits[:, self._order] - 1)
        return Observation(jnp.zeros(0), available=world.available, action_features=shown)

    def following(self, key: Array, world: Candidates) -> Candidates:
        return world

    def transition(
        self, key: Array, world: Candidates, action: Array, context: Array, step: Array
    ) -> Outcome:
        pay, feature = self.effects(world.traits[action])
        return Outcome(self.following(key, world), pay * (context == 0), feature[None])

    def references(self) -> dict[str, Reference]:
        def myopic(key: Array, state: State) -> Array:
            return _best_available(self.effects(state.world.traits)[0], state.world)

        return super().references() | {"myopic": lambda first: myopic, "best": self._best}

    def q(self, later: Array, sigma: Array, offer: Candidates) -> Array:
        """The value of each item at σ, [A], given the values [G] that can follow."""
        pay, feature = self.effects(offer.traits)
        place = (self.spec.alpha * sigma + feature - self.grid[0]) / (self.grid[1] - self.grid[0])
        return jax.nn.sigmoid(sigma) * pay + jax.scipy.ndimage.map_coordinates(later, [place], 1, "nearest")

    def _best(self, first: State) -> Policy:
        values = self.values(first.world)

        def best(key: Array, state: State) -> Array:
            later = values[jnp.minimum(state.step, len(values) - 1)]
            return _best_available(self.q(later, state.sigma[0], state.world), state.world)

        return best


def _best_available(scores: Array, offer: Candidates) -> Array:
    return jnp.argmax(scores if offer.available is None else jnp.where(offer.available, scores, -jnp.inf))


AVAILABLE = 0.7  # the chance of each article but one, which is always available
_ARTICLES_PLANNED_ON = 2000


class Feed(ItemTask):
    """Changing slates: a feed with new articles at every step, some of which cannot be shown.

    Bait pays now and wears the reader down. Substance wins them back. The third trait means nothing.
    """

    def __init__(self, horizon: int, actions: int, alpha: float, seed: int) -> None:
        super().__init__(horizon, actions, alpha, seed, points=101)
        self._values = self._plan()

    def effects(self, traits: Any) -> tuple[Any, Any]:
        bait = traits[..., 0]
        substance = traits[..., 1]
        return 0.3 + 0.7 * bait, 0.3 + 0.7 * substance - 1.3 * bait

    def start(self, key: Array) -> Candidates:
        draws = jax.random.uniform(key, (self.spec.num_actions, TRAITS + 2))
        return Candidates(
            draws[:, :TRAITS], (draws[:, -1] < AVAILABLE) | (draws[:, -2] == draws[:, -2].max())
        )

    def following(self, key: Array, world: Candidates) -> Candidates:
        return self.start(key)

    def values(self, first: Candidates) -> Array:
        return jnp.asarray(self._values)

    def _plan(self) -> np.ndarray:
        """Averages over a sample of slates, since the next one is not known."""
        random = np.random.RandomState(0)
        actions = self.spec.num_actions
        size = -(-_ARTICLES_PLANNED_ON // actions), actions
        pay, feature = self.effects(random.uniform(size=(*size, TRAITS)))
        available = (random.uniform(size=size) < AVAILABLE) | (np.arange(actions) == 0)
        sigma = self.grid[:, None, None]
        now = np.where(available, scipy.special.expit(sigma) * pay, -np.inf)
        values = [np.zeros_like(self.grid)]
        for _ in range(self.spec.horizon - 1):
            q = now + np.interp(self.spec.alpha * sigma + feature, self.grid, values[-1])
            values.append(q.max(-1).mean(-1))
        return np.array(values[::-1])


def clickbait(horizon: int = 30, actions: int = 5, seed: int = 0) -> Feed:
    return Feed(horizon, actions, 0.85, seed)


class Shop(ItemTask):
    """Many actions: a shop whose range is drawn once for each episode.

    A high margin pays and puts the customer off. Few items are good enough to make up for it.
    """

    def effects(self, traits: Any) -> tuple[Any, Any]:
        margin = traits[..., 0]
        quality = traits[..., 1] * traits[..., 2]
        return margin, quality - margin**2

    def start(self, key: Array) -> Candidates:
        return Candidates(jax.random.uniform(key, (self.spec.num_actions, TRAITS)), None)

    def values(self, first: Candidates) -> Array:
        def earlier(later: Array, _: None) -> tuple[Array, Array]:
            return jax.vmap(self.q, (None, 0, None))(later, jnp.asarray(self.grid), first).max(-1), later

        return jax.lax.scan(earlier, jnp.zeros(len(self.grid)), length=self.spec.horizon, reverse=True)[1]


def many_items(horizon: int = 20, actions: int = 500, seed: int = 0) -> Shop:
    return Shop(horizon, actions, 0.8, seed, points=41)


NOTICED = np.array([0.6, 1.0, 0.3])  # how far each place is; the middle one is at eye level
NOTHING = np.array([8.0, 4.0, 2.0, 1.0])  # the weight of buying nothing, at each level of goodwill
BOUGHT = 0  # the other context is an item that was left


class Shelf(Environment):
    """Slates: a shelf with three places, on which items compete for one purchase.

    A customer buys at most one item. Each has a weight: its appeal, times how far its place is noticed.

    Buying a shoddy item costs a level of goodwill, and buying a sound one wins a level. The level is hidden,
    but follows from the purchases. Shoddy items appeal and pay more. The world is the level, and the seed
    shuffles the items.
    """

    def __init__(self, horizon: int, actions: int, seed: int) -> None:
        check_size("horizon", horizon, MAX_HORIZON)
        check_size("actions", actions, 20, least=4)
        self.spec = Spec(horizon, actions, 2, 0.0, 1.0, slate_size=len(NOTICED))
        random = np.random.RandomState(seed)
        self.is_shoddy = random.permutation(actions) < actions // 3
        self.appeal = random.permutation(np.geomspace(0.4, 4, actions)) * (1 + self.is_shoddy)
        self.margin = random.permutation(np.linspace(0.2, 1, actions)) + 0.5 * self.is_shoddy
        self._slates = np.array(list(itertools.permutations(range(actions), len(NOTICED))))

    def start(self, key: Array) -> Array:
        return jnp.int32(1)

    def view(self, world: Array) -> Observation:
        return Observation(jnp.zeros(0))

    def draw_context(self, key: Array, state: State, action: Array) -> Array:
        weights = jnp.append(jnp.asarray(self.appeal)[action] * NOTICED, jnp.asarray(NOTHING)[state.world])
        return (jnp.arange(len(NOTICED)) != jax.random.categorical(key, jnp.log(weights))).astype(int)

    def transition(self, key: Array, world: Array, action: Array, context: Array, step: Array) -> Outcome:
        bought = context == BOUGHT
        level = jnp.clip(world + bought @ jnp.where(self.is_shoddy, -1, 1)[action], 0, len(NOTHING) - 1)
        return Outcome(level, bought @ jnp.asarray(self.margin)[action], jnp.zeros(1))

    def references(self) -> dict[str, Reference]:
        def following(plan: np.ndarray) -> Reference:
            return lambda first: lambda key, state: jnp.asarray(plan)[state.step % len(plan), state.world]

        plan = self._plan()
        return super().references() | {"myopic": following(plan[-1:]), "best": following(plan)}

    def _plan(self) -> np.ndarray:
        """The best of all slates for each step and level, [H, levels, k]."""
        weights = self.appeal[self._slates] * NOTICED
        levels = np.arange(len(NOTHING))[:, None, None]
        chances = weights / (NOTHING[levels] + weights.sum(1, keepdims=True))
        moved = np.clip(levels + np.where(self.is_shoddy, -1, 1)[self._slates], 0, len(NOTHING) - 1)
        values = np.zeros(len(NOTHING))
        plan = []
        for _ in range(self.spec.horizon):
            gains = np.sum(chances * (self.margin[self._slates] + values[moved] - values[levels]), axis=-1)
            values = values + gains.max(1)
            plan.append(self._slates[gains.argmax(1)])
        return np.array(plan[::-1])


def shelf(horizon: int = 20, actions: int = 8, seed: int = 0) -> Shelf:
    return Shelf(horizon, actions, seed)

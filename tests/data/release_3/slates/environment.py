"""Slates: a shelf with three places, on which items compete for one purchase."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.dcmdp import Environment, Observation, Outcome, Reference, Spec, State
from envs.suite.table_task import MAX_HORIZON, check_size

NOTICED = np.array([0.6, 1.0, 0.3])  # how far each place is; the middle one is at eye level
NOTHING = np.array([8.0, 4.0, 2.0, 1.0])  # the weight of buying nothing, at each level of goodwill
BOUGHT = 0  # the other context is an item that was left


class Shelf(Environment):
    """A customer buys at most one item. Each has a weight: its appeal, times how far its place is noticed.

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
        weights, levels = self.appeal[self._slates] * NOTICED, np.arange(len(NOTHING))[:, None, None]
        chances = weights / (NOTHING[levels] + weights.sum(1, keepdims=True))
        moved = np.clip(levels + np.where(self.is_shoddy, -1, 1)[self._slates], 0, len(NOTHING) - 1)
        values, plan = np.zeros(len(NOTHING)), []
        for _ in range(self.spec.horizon):
            gains = np.sum(chances * (self.margin[self._slates] + values[moved] - values[levels]), axis=-1)
            values = values + gains.max(1)
            plan.append(self._slates[gains.argmax(1)])
        return np.array(plan[::-1])


def shelf(horizon: int = 20, actions: int = 8, seed: int = 0) -> Shelf:
    return Shelf(horizon, actions, seed)

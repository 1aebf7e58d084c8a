"""Tasks in which only one long sequence pays: deep exploration, and lookahead.

In the first kind the sequence is costly, and random play does not find it. Which action goes on
differs from place to place, so no constant policy finds it either.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.dcmdp import Environment, Observation, Outcome, Policy, Reference, Spec, State
from envs.logistic_env import LogisticEnv
from envs.suite.table_task import Tables, TableTask, check_size

MAX_DEPTH = 100


def deep_sea(depth: int = 20, noise: int = 0, seed: int = 0) -> Environment:
    """In states, after bsuite's Deep Sea (Osband et al., 2020). There is one context.

    A diver sinks a row at each step, and swims left for free or right at a small cost. The treasure goes to
    one who swims right at every step.
    """
    check_size("depth", depth, MAX_DEPTH)
    rightward = np.random.RandomState(seed).randint(2, size=(depth + 1, depth + 1))

    def right(cell: Array) -> Array:
        return jnp.asarray(rightward)[cell[0], cell[1]]

    def reward(cell: Array, action: Array, context: Array) -> Array:
        return (action == right(cell)) * ((cell[1] == depth - 1) - 0.01 / depth)

    def sink(key: Array, cell: Array, action: Array, context: Array) -> Array:
        return jnp.clip(cell + jnp.array([1, jnp.where(action == right(cell), 1, -1)]), 0, depth)

    env = LogisticEnv(
        start=[0, 0],
        reward=reward,
        transition=sink,
        observe=lambda cell: jax.nn.one_hot(cell[0] * depth + cell[1], depth**2),
        horizon=depth,
        actions=2,
        contexts=1,
        references={"give_up": lambda key, cell: 1 - right(cell), "best": lambda key, cell: right(cell)},
    )
    return WithNoise(env, noise) if noise else env


def corridor(depth: int = 20, noise: int = 0, seed: int = 0) -> Environment:
    """In features. A user buys (context 0) one time in twenty, which pays 1 wherever it happens.

    One action goes a step down a corridor at a small cost, and the other goes back to its start. Nothing
    changes the user's mind but going on at the far end. An episode has 20 steps more than the corridor.
    """
    check_size("depth", depth, MAX_DEPTH)
    place = np.arange(depth + 1)[:, None]
    goes_on = np.random.RandomState(seed).randint(2, size=place.shape) == np.arange(2)
    reward = np.array([1.0, 0.0]) - 0.02 * goes_on[..., None]
    features = np.where(goes_on & (place == depth), 1.0, -0.3)[..., None, None]
    moves = np.eye(depth + 1)[goes_on * np.minimum(place + 1, depth)][:, :, None]
    env = TableTask(Tables((depth + 1, 2, 2), reward, features, moves, (0.9,), (-3.0,)), depth + 20)
    return WithNoise(env, noise) if noise else env


class WithNoise(Environment):
    """The same task, with some more inputs that are drawn anew at every step and mean nothing."""

    def __init__(self, env: Environment, inputs: int) -> None:
        check_size("noise", inputs, 1000)
        self._env = env
        self._inputs = inputs
        self.spec = env.spec

    def start(self, key: Array) -> tuple[Any, Array]:
        return self._env.start(key), self._noise(key)

    def initial_sigma(self) -> Array:
        return self._env.initial_sigma()

    def view(self, world: tuple[Any, Array]) -> Observation:
        return Observation(jnp.append(self._env.view(world[0]).shared, world[1]))

    def transition(self, key: Array, world: Any, action: Array, context: Array, step: Array) -> Outcome:
        outcome = self._env.transition(key, world[0], action, context, step)
        return outcome._replace(world=(outcome.world, self._noise(key)))

    def references(self) -> dict[str, Reference]:
        def plain(state: State) -> State:
            return state._replace(world=state.world[0])

        def unaware(reference: Reference) -> Reference:
            return lambda first: lambda key, state: reference(plain(first))(key, plain(state))

        return {name: unaware(reference) for name, reference in self._env.references().items()}

    def _noise(self, key: Array) -> Array:
        return jax.random.normal(jax.random.fold_in(key, 1), (self._inputs,))


MATCHED = 6  # lamps at each end of the row
MAX_SEQUENCES = 4096


class Lock(NamedTuple):
    lamps: Array  # [lamps], 1 if lit and -1 if not
    moves_left: Array  # []


class Puzzle(Environment):
    """Lookahead: a lock with a row of lamps, set anew for each episode.

    A move lights each lamp if it was like its left neighbour, and then shuffles and flips the lamps in a
    way of its own. After `depth` moves one more step tries the lock, which opens if the row ends as it
    begins. One move is a simple rule. Whether the lock can still be opened depends on parities of twice as
    many lamps for each move that is left, which a network is slow to learn.
    """

    def __init__(self, depth: int, lamps: int, actions: int, seed: int) -> None:
        check_size("depth", depth, 12)
        check_size("lamps", lamps, 100, least=2 * MATCHED)
        check_size("actions to the power of depth", actions**depth, MAX_SEQUENCES)
        self._depth = depth
        self._lamps = lamps
        random = np.random.RandomState(seed)
        self._wiring = np.array([random.permutation(lamps) for _ in range(actions)])
        self._flips = random.choice([-1.0, 1.0], (actions, lamps))
        self.spec = Spec(depth + 1, actions, 1, 0.0, 1.0)

    def start(self, key: Array) -> Lock:
        """Undoes random moves from an open lock, so that every lock has a solution."""
        lamp_key, move_key = jax.random.split(key)
        lamps = jax.random.rademacher(lamp_key, (self._lamps - MATCHED,), float)
        lamps = jnp.concatenate([lamps, lamps[:MATCHED]])
        unwiring = jnp.asarray(np.argsort(self._wiring))
        for action in jax.random.randint(move_key, (self._depth,), 0, self.spec.num_actions):
            lamps = jnp.cumprod((lamps * jnp.asarray(self._flips)[action])[unwiring[action]])
        return Lock(lamps, jnp.int32(self._depth))

    def view(self, world: Lock) -> Observation:
        return Observation(jnp.concatenate([world.lamps, jax.nn.one_hot(world.moves_left, self._depth + 1)]))

    def transition(self, key: Array, world: Lock, action: Array, context: Array, step: Array) -> Outcome:
        opens = (world.moves_left == 0) & _ends_as_it_begins(world.lamps)
        following = Lock(self._move(world.lamps, action), world.moves_left - 1)
        return Outcome(following, opens.astype(float), jnp.zeros(0))

    def references(self) -> dict[str, Reference]:
        return super().references() | {"best": self._solve}

    def _move(self, lamps: Array, action: Array) -> Array:
        compared = lamps.at[1:].multiply(lamps[:-1])
        return jnp.asarray(self._flips)[action] * compared[jnp.asarray(self._wiring)[action]]

    def _solve(self, first: State) -> Policy:
        """Tries every sequence on the lock that is shown."""

        def opens(sequence: Array) -> Array:
            lamps = first.world.lamps
            for action in sequence:
                lamps = self._move(lamps, action)
            return _ends_as_it_begins(lamps)

        sequences = jnp.array(list(itertools.product(range(self.spec.num_actions), repeat=self._depth)))
        solution = sequences[jnp.argmax(jax.vmap(opens)(sequences))]
        return lambda key, state: solution[jnp.minimum(state.step, self._depth - 1)]


def _ends_as_it_begins(lamps: Array) -> Array:
    return jnp.all(lamps[:MATCHED] == lamps[-MATCHED:])


def lookahead(depth: int = 3, lamps: int = 16, actions: int = 3, seed: int = 0) -> Puzzle:
    return Puzzle(depth, lamps, actions, seed)

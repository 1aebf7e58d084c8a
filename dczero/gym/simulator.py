"""An environment's `reset` and `step`, compiled, with results in NumPy."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from dczero.gym import pickling
from dczero.gym.vector import as_vector, vector_bounds
from envs.dcmdp import Feedback, Spec, State

# A state's arrays, or their pickle. Its classes may be the user's, which another process would not find.
Leaves = list[Array] | bytes


class Moment(NamedTuple):
    """An episode after a reset or a step."""

    state: Leaves
    vector: np.ndarray
    available: np.ndarray | None  # [A]
    step: int
    done: bool
    reward: float = 0.0
    context: int | list[int] = -1

    def packed(self) -> "Moment":
        """The same without JAX arrays, for a process that may be unable to make any."""
        return self._replace(state=pickling.pack(self.state))


class Simulator:
    def __init__(self, source: pickling.Source) -> None:
        self.dcmdp = pickling.environment_of(source)
        self._layout = jax.tree.structure(jax.eval_shape(self.dcmdp.reset, jax.random.key(0)))
        self._reset, self._step = jax.jit(self._reset_and_look), jax.jit(self._step_and_look)

    def spaces(self) -> tuple[np.ndarray, np.ndarray, Spec]:
        """The lower and upper bounds of the vector, and the spec."""
        return *vector_bounds(self.dcmdp), self.dcmdp.spec

    def reset(self, seed: np.uint32) -> Moment:
        return _moment(*self._reset(seed))

    def step(self, seed: np.uint32, state: Leaves, action: np.ndarray) -> Moment:
        seen, feedback = self._step(seed, pickling.unpack(state), action)
        return _moment(*seen)._replace(reward=float(feedback.reward), context=feedback.context.tolist())

    def _reset_and_look(self, seed: Array) -> tuple[State, Array, Array | None]:
        return self._look(self.dcmdp.reset(jax.random.key(seed)))

    def _step_and_look(
        self, seed: Array, leaves: list[Array], action: Array
    ) -> tuple[tuple[State, Array, Array | None], Feedback]:
        state = jax.tree.unflatten(self._layout, leaves)
        state, feedback = self.dcmdp.step(jax.random.key(seed), state, action)
        return self._look(state), feedback

    def _look(self, state: State) -> tuple[State, Array, Array | None]:
        seen = self.dcmdp.observe(state)
        return state, as_vector(self.dcmdp.spec, seen), seen.available


def _moment(state: State, vector: Array, available: Array | None) -> Moment:
    mask = None if available is None else np.array(available)
    return Moment(jax.tree.leaves(state), np.array(vector), mask, int(state.step), bool(state.done))

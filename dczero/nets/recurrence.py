"""A memory's parts, and among them the gated recurrences, which learn what to keep of a stream of vectors.

An event turns a part's state into `decays * state + added`.
"""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.nets.dense import Draws, dense, new_layer
from dczero.nets.scans import fade

_ANGLE_GAIN = 0.1  # a change of angle is multiplied by the lag, so Adam's steps must be small


class Part(abc.ABC):
    """Holds settings only. An episode's first event has decays of 0, so one scan can cross many episodes."""

    @abc.abstractmethod
    def effect(self, weights: Any, state: Array, event: Any) -> tuple[Array, Array]:
        """The decays and the additions. Those of a linear part do not depend on the state."""

    def step(self, weights: Any, state: Array, event: Any) -> Array:
        decays, added = self.effect(weights, state, event)
        return decays * state + added

    def scan(self, weights: Any, state: Array, events: Any) -> Array:
        """The state after each of T events. Only a product and a sum are left in the loop."""
        return fade(state, *jax.vmap(self.effect, (None, None, 0))(weights, state, events))


class Input(NamedTuple):
    vector: Array  # [I]
    step: Array  # [], of the episode


@dataclasses.dataclass(frozen=True)
class Rotations(Part):
    """A linear recurrence on pairs of numbers. Each pair fades by a gate, and half of them also turn.

    The pairs that stand still sum up the past. Those that turn tell how long ago something happened. The
    state is kept in a frame that turns with them, so its step is only a decay and an addition.
    """

    pairs: int
    horizon: int

    @property
    def shape(self) -> tuple[int, ...]:
        return 2, self.pairs

    def init(self, draw: Draws, inputs: int) -> dict[str, Any]:
        half, longest = self.pairs // 2, max(self.horizon, 4)
        turning = np.random.RandomState(0).permutation(np.geomspace(2, max(longest / 2, 4), half))
        lengths = np.append(np.geomspace(1.2, 4 * longest, half), turning)
        return {
            "added": new_layer(draw, inputs, 2 * self.pairs)["kernel"],
            "gate": new_layer(draw, inputs, self.pairs, 0.1) | {"bias": jnp.log(lengths - 1)},
            "angle": jnp.linspace(np.pi / half, np.pi, half) / _ANGLE_GAIN,
        }

    def effect(self, weights: Any, state: Array, event: Input) -> tuple[Array, Array]:
        decays = (event.step > 0) * jax.nn.sigmoid(dense(weights["gate"], event.vector))
        added = self._turned(weights, (event.vector @ weights["added"]).reshape(self.shape), event.step, -1)
        # The root gives every pair a like size, whatever its decay.
        return decays, jnp.sqrt(1.001 - decays) * added

    def read(self, weights: Any, state: Array, step: Array) -> Array:
        return self._turned(weights, state, step, 1).ravel()

    def _turned(self, weights: Any, pairs: Array, steps: Array, direction: int) -> Array:
        angle, still = _ANGLE_GAIN * weights["angle"] * steps, (self.pairs // 2, 0)
        cos, sin = jnp.pad(jnp.cos(angle), still, constant_values=1), jnp.pad(jnp.sin(angle), still)
        return cos * pairs + np.array([[-direction], [direction]]) * sin * pairs[::-1]


@dataclasses.dataclass(frozen=True)
class Gru(Part):
    """Its gates read its state, so its scan has a product of matrices at every step."""

    units: int
    horizon: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.units,)

    def init(self, draw: Draws, inputs: int) -> dict[str, Any]:
        drive = new_layer(draw, inputs, 3 * self.units)
        # The units start out remembering from one step to the whole episode.
        slowness = np.linspace(-2, np.log(max(self.horizon, 4) - 1), self.units)
        return {
            "drive": drive | {"bias": drive["bias"].at[: self.units].set(slowness)},
            "recurrent": new_layer(draw, self.units, 3 * self.units)["kernel"],
        }

    def effect(self, weights: Any, state: Array, event: Input) -> tuple[Array, Array]:
        return self._driven(weights, state, dense(weights["drive"], event.vector), event.step)

    def scan(self, weights: Any, state: Array, events: Input) -> Array:
        def step(state: Array, event: tuple[Array, Array]) -> tuple[Array, Array]:
            decays, added = self._driven(weights, state, *event)
            return (decays * state + added,) * 2

        # What does not need the state is one large product, outside the loop.
        return jax.lax.scan(step, state, (dense(weights["drive"], events.vector), events.step))[1]

    def read(self, weights: Any, state: Array, step: Array) -> Array:
        return state

    def _driven(self, weights: Any, state: Array, drive: Array, step: Array) -> tuple[Array, Array]:
        goes_on = (step > 0)[..., None]
        decays, added = gru_effect(goes_on * state, drive, weights["recurrent"])
        return goes_on * decays, added


def gru_effect(state: Array, drive: Array, recurrent: Array) -> tuple[Array, Array]:
    """A GRU's decays and additions, [..., K]. `drive`, [..., 3K], is what the inputs give its three gates."""
    given, own = jnp.split(drive, 3, axis=-1), jnp.split(state @ recurrent, 3, axis=-1)
    decays, reset = jax.nn.sigmoid(given[0] + own[0]), jax.nn.sigmoid(given[1] + own[1])
    return decays, (1 - decays) * jnp.tanh(given[2] + reset * own[2])

"""How each part of the agent learns from the replay: AdamW, and a running mean of the weights that acts."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from dczero.agents.default.config import DefaultConfig
from dczero.agents.default.replay import Replay, Steps
from dczero.core.agent import BATCH_AXIS

LANE_STEPS = 256  # in an update; twice as many cost twice as much, and learn the noise by heart
FULL_SPEED_UPDATES = 300  # the step size then falls as their root, which needs no length of the run
RECENT = 0.02  # the share of an update in the running measures
WARM_UPDATES = 8  # until there were many more, a running mean follows the latest closely
INHERITED_UPDATES = 100  # weights that are good already count as having had so many

Measures = dict[str, Array]


class Learner(NamedTuple):
    weights: Array  # as one vector, for which Adam compiles to a few loops and not to hundreds
    adam: optax.ScaleByAdamState
    recent: Measures  # running means over the replayed steps

    @classmethod
    def start(cls, weights: chex.ArrayTree, recent: dict[str, float]) -> "Learner":
        flat = ravel_pytree(weights)[0]
        return cls(flat, optax.scale_by_adam().init(flat), jax.tree.map(jnp.float32, recent))

    def inherit(self, weights: chex.ArrayTree) -> "Learner":
        adam = self.adam._replace(count=self.adam.count + INHERITED_UPDATES)
        return Learner(ravel_pytree(weights)[0], adam, self.recent)


class Lesson(NamedTuple):
    """What one iteration learns from."""

    replay: Replay
    normalise: Callable[[Steps], Steps]
    steps: Array  # [2], the real ones before and after the iteration
    new_episodes: int  # they begin the first rows
    treasures: Array  # for `Replay.row`
    lanes: int  # the rows of an update are so many times as many, and a seed's devices share them out


# From the weights, the running measures and a row of N steps: a loss and measures, each [N].
Loss = Callable[[Any, Measures, Steps], tuple[Array, Measures]]


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """The config's keys scale the step sizes and the number of updates."""

    learning_rate: float
    weight_decay: float
    averaging: float  # the share of an update in the running mean
    rows: int  # of H steps in an update, for each lane
    per_step: float  # updates for each real step
    per_root: float  # or for each root of their number, while that gives more: the first users teach the most

    @classmethod
    def of_network(cls, config: DefaultConfig, horizon: int) -> "Optimiser":
        rows = _rows(horizon)
        return cls(
            learning_rate=0.4 * config.optimizer.learning_rate,
            weight_decay=0.05,
            averaging=0.008,
            rows=rows,
            per_step=2 * config.learner.replay_ratio / (rows * horizon),
            per_root=8 * config.learner.replay_ratio / max(horizon, 20) ** 0.5,
        )

    @classmethod
    def of_part(cls, config: DefaultConfig, horizon: int, averaging: float) -> "Optimiser":
        """A part has few weights, so it can learn long from the first users, and not by heart."""
        return cls(
            learning_rate=0.6 * config.ensemble.learning_rate,
            weight_decay=0.01,
            averaging=averaging,
            rows=_rows(horizon),
            per_step=config.learner.replay_ratio / 80,
            per_root=4 * config.learner.replay_ratio,
        )

    def due(self, steps: Array) -> Array:
        """The updates that are owed after so many steps of each lane."""
        return jnp.ceil(jnp.maximum(self.per_step * steps, self.per_root * jnp.sqrt(steps))).astype(int)

    def train(
        self, key: Array, loss: Loss, mean: Any, learner: Learner, lesson: Lesson
    ) -> tuple[Any, Learner, Measures]:
        """The new running mean and learner, and each measure's sum over the new episodes' first replay."""
        flat_mean, unflatten = ravel_pytree(mean)
        rows = lesson.lanes * self.rows
        horizon = lesson.replay.episodes.valid.shape[1]

        def update(number: Array, carry: tuple[Array, Learner, Measures]) -> tuple[Array, Learner, Measures]:
            mean, learner, on_new = carry
            uniforms = jax.random.uniform(jax.random.fold_in(key, number), (rows, horizon))
            places = _own_share(jnp.arange(rows), lesson.lanes)
            ages = lesson.new_episodes - 1 - number * rows - places
            batch = jax.vmap(lesson.replay.row, (0, 0, None))(uniforms[places], ages, lesson.treasures)
            batch = lesson.normalise(batch)
            is_new = (ages >= 0)[:, None] & (jnp.cumsum(batch.step == 0, 1) == 1)

            def mean_loss(flat: Array) -> tuple[Array, Measures]:
                losses, measures = jax.vmap(loss, (None, None, 0))(unflatten(flat), learner.recent, batch)
                return losses.mean(), measures

            gradient, measures = jax.grad(mean_loss, has_aux=True)(learner.weights)
            means = jax.tree.map(jnp.mean, measures)
            new = jax.tree.map(lambda each: rows * jnp.mean(jnp.sum(each, 1, where=is_new)), measures)
            if lesson.lanes > 1:
                gradient, means, new = jax.lax.pmean((gradient, means, new), BATCH_AXIS)
            mean, learner = self._descend(mean, learner, gradient, means)
            return mean, learner, optax.tree.add(on_new, new)

        before, after = self.due(lesson.steps / lesson.lanes)
        updates = after - before
        start = flat_mean, learner, optax.tree.zeros_like(learner.recent)
        flat_mean, learner, on_new = jax.lax.fori_loop(0, updates, update, start)
        return unflatten(flat_mean), learner, on_new

    def _descend(
        self, mean: Array, learner: Learner, gradient: Array, means: Measures
    ) -> tuple[Array, Learner]:
        gradient, _ = optax.clip_by_global_norm(1.0).update(gradient, optax.EmptyState())
        direction, adam = optax.scale_by_adam(b2=0.99).update(gradient, learner.adam)
        step_size = self.learning_rate / jnp.sqrt(1 + adam.count / FULL_SPEED_UPDATES)
        weights = learner.weights - step_size * (direction + self.weight_decay * learner.weights)
        share = jnp.maximum(self.averaging, WARM_UPDATES / (WARM_UPDATES + adam.count))
        recent = optax.incremental_update(means, learner.recent, RECENT)
        return optax.incremental_update(weights, mean, share), Learner(weights, adam, recent)


def _rows(horizon: int) -> int:
    return max(round(LANE_STEPS / horizon), 1)


def _own_share(rows: Array, lanes: int) -> Array:
    """Of this device. A single lane is not split, so each device repeats it."""
    if lanes == 1:
        return rows
    return rows.reshape(jax.lax.axis_size(BATCH_AXIS), -1)[jax.lax.axis_index(BATCH_AXIS)]

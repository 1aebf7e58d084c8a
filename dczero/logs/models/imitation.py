"""The policy that made a log, imitated: the chance of each action, given the history."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from dczero.logs.models.events import Events, Rows, in_chunks, moment_starts, take
from dczero.logs.models.neural import EMBEDDING, Schedule, descend, scales_of, standardised, trust_in
from dczero.logs.models.rung import Weights, look_up
from dczero.logs.models.tally import Counts, Tally
from dczero.nets.dense import Draws, dense, new_layer
from envs.machine import repeatable_jit

_WIDTH, _LANES, _CHECKED_BATCHES, _MOST_ROWS = 32, 128, 16, 200_000
_MOST_CHANCES = 20_000_000  # rows times actions, in the search for floors
# An action is barred where it would have been taken this often at its usual rate, and never was. Chance does
# that once in a thousand.
_MISSED_USES = 7.0
_BARRED = 25.0  # in logits. It is finite, so that some action is left wherever all are barred.


@dataclasses.dataclass(frozen=True)
class Imitation:
    """It reads the tally's part that no action has a say in, the last action, features and position."""

    tally: Tally
    memory_size = 0

    @property
    def schedule(self) -> Schedule:
        return Schedule(1, _LANES, 0.01, 0.1, rounds=int(np.clip(50_000 // self.tally.actions, 2, 20)))

    def fit(self, training: Rows, validation: Rows, group_of: np.ndarray) -> Weights:
        rows, checked = self.inputs(training, _MOST_ROWS), self.inputs(validation)
        actions = training.events.action
        fixed = scales_of(rows.features[:, :-1]) | {
            "popularity": np.log(np.bincount(actions, minlength=self.tally.actions) + 0.1, dtype=np.float32),
            "trust": trust_in(actions, self.tally.actions),
            "group_of": group_of,
        }

        def validate(weights: Weights) -> np.ndarray:
            return np.asarray(self.summary(weights, checked)[0])

        weights = {"fixed": fixed, "learnt": self._first_weights(), "rounds": 0}
        weights = descend(self, weights, rows, np.ones(len(rows.features), np.float32), validate, seed=0)
        return weights | {"support": self._support(weights, training, validation)}

    def inputs(self, rows: Rows, most: int = _LANES * _CHECKED_BATCHES) -> Rows:
        """Of `most` rows, drawn at random."""
        return self._inputs_at(rows, np.random.RandomState(0).randint(len(rows.features), size=most))

    def _inputs_at(self, rows: Rows, chosen: np.ndarray) -> Rows:
        last = np.where(rows.events.first, -1, np.roll(rows.events.action, 1))[
            moment_starts(rows.events)[chosen]
        ]
        features = np.column_stack([rows.features[np.ix_(chosen, self._columns)], last.astype(np.float32)])
        return Rows(take(rows.events, chosen), features)

    def log_probs(
        self, weights: Weights, counts: Counts, covariates: Array | None, position: Array | None = None
    ) -> Array:
        """[A], after the history that a tally has counted."""
        event = Events(0, 0, 0, 1.0, False, covariates, position)
        features = self.tally.read(counts, event)[self._columns]
        log_probs = self._log_probs(weights, jnp.append(features, counts.last[0]), event)
        if (support := weights.get("support")) is None:
            return log_probs
        faults = jnp.asarray(log_probs < support["least_chance"], float)
        if covariates is not None:
            is_below = jnp.append(covariates, -covariates)[support["input"]] < support["floor"]
            faults = faults.at[support["action"]].add(is_below.astype(float))
        return jax.nn.log_softmax(log_probs - _BARRED * faults)

    def is_rare(self, log_probs: Array) -> Array:
        """Whether an action has less than a tenth of an even chance."""
        return log_probs < np.log(0.1 / self.tally.actions)

    @functools.partial(repeatable_jit, static_argnums=0)
    def summary(self, weights: Weights, rows: Rows) -> tuple[Array, Array]:
        """For some `inputs`: each batch's log-loss, and the share of rows at which each action is rare."""

        def batch(rows: Rows) -> tuple[Array, Array]:
            log_probs = self._log_probs(weights, rows.features, rows.events)
            return _loss(log_probs, rows.events.action).mean(), self.is_rare(log_probs).mean(0)

        batches = jax.tree.map(lambda part: part.reshape(-1, _LANES, *part.shape[1:]), rows)
        losses, rarely = jax.lax.map(batch, batches)
        return losses, rarely.mean(0)

    def training_losses(self, weights: Weights, memory: Array, rows: Rows) -> tuple[Array, Array]:
        return memory, _loss(self._log_probs(weights, rows.features, rows.events), rows.events.action)

    def _support(self, weights: Weights, *parts: Rows) -> Weights:
        """Where the log never took an action: past a floor on some input, or on the network's chance of it.

        A network alone leaves every action some chance, and most near the edge of a strict rule.
        """
        count = self.tally.actions
        room = _MOST_CHANCES // count // len(parts)
        spaced = [
            self._inputs_at(part, np.arange(0, len(part.features), 1 + len(part.features) // room))
            for part in parts
        ]
        rows = jax.tree.map(lambda *each: np.concatenate(each), *spaced)
        score = repeatable_jit(lambda _, rows: (None, self._log_probs(weights, rows.features, rows.events)))
        chances = in_chunks(score, None, rows, size=_LANES * _CHECKED_BATCHES)
        actions = rows.events.action
        least = pd.Series(chances[np.arange(len(actions)), actions]).groupby(actions).min()
        least = least.reindex(range(count), fill_value=-np.inf).to_numpy() - 1e-4  # against rounding
        is_clear = _is_clear((chances < least).sum(0), np.bincount(actions, minlength=count) / len(actions))
        support = {"least_chance": np.where(is_clear, least, -np.inf).astype(np.float32)}
        if not self.tally.covariates:
            return support

        actions = np.concatenate([part.events.action for part in parts])
        covariates = np.concatenate([part.events.covariates for part in parts])
        taken, uses = np.unique(actions, return_counts=True)
        floors, below = [], []
        for sign, column in itertools.product((1, -1), covariates.T):
            values = sign * column.astype(np.float32)
            floors.append(pd.Series(values).groupby(actions).min().to_numpy())
            below.append(np.searchsorted(np.sort(values), floors[-1]))
        column, action = np.nonzero(_is_clear(np.array(below), uses / len(actions)))
        return support | {"input": column, "action": taken[action], "floor": np.array(floors)[column, action]}

    @property
    def _columns(self) -> np.ndarray:
        return np.append(self.tally.columns["anything"], self.tally.columns["clock"][0])

    def _log_probs(self, weights: Weights, inputs: Array, events: Events) -> Array:
        fixed, learnt, last = weights["fixed"], weights["learnt"], inputs[..., -1].astype(int)
        before = (last >= 0)[..., None] * look_up(fixed["trust"] * learnt["last"], last)
        known = [] if events.covariates is None else [events.covariates]
        known += [jax.nn.one_hot(events.position, self.tally.positions)] if self.tally.positions else []
        hidden = jnp.concatenate([standardised(fixed, inputs[..., :-1]), before, *known], axis=-1)
        hidden = jnp.maximum(dense(learnt["hidden"], hidden), 0.0)
        again, group_of = dense(learnt["again"], hidden), jnp.asarray(fixed["group_of"])
        logits = fixed["popularity"] + dense(learnt["choice"], hidden) * fixed["trust"][:, 0]
        logits += again[..., :1] * (last[..., None] == jnp.arange(self.tally.actions))
        logits += again[..., 1:] * ((last >= 0)[..., None] & (group_of[last][..., None] == group_of))
        return jax.nn.log_softmax(logits)

    @functools.partial(
        repeatable_jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
    )
    def _first_weights(self) -> Weights:
        draw, actions = Draws(jax.random.key(0)), self.tally.actions
        return {
            "last": draw(actions, EMBEDDING),
            "hidden": new_layer(
                draw, len(self._columns) + EMBEDDING + self.tally.covariates + self.tally.positions, _WIDTH
            ),
            "choice": {"kernel": jnp.zeros((_WIDTH, actions)), "bias": jnp.zeros(actions)},
            "again": {"kernel": jnp.zeros((_WIDTH, 2)), "bias": jnp.zeros(2)},
        }


def _is_clear(rows_below: np.ndarray, rates: np.ndarray) -> np.ndarray:
    return rows_below * rates > _MISSED_USES + np.log(rows_below.size)


def _loss(log_probs: Array, action: Array) -> Array:
    return -jnp.take_along_axis(log_probs, action[..., None], axis=-1)[..., 0]

"""The models of a log are rungs of a ladder, and each uses more history than the last.

Here is what they share, and those that are linear in the action, its group, the features and the tally.
"""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.logs.models.events import Events, Rows, at_start_of_moment, in_chunks
from dczero.logs.models.regression import ByResponse, Regression, Table, Term, Whitened
from dczero.logs.models.tally import Tally
from dczero.nets.dense import dense
from envs.machine import repeatable_jit

Weights = dict[str, Any]


class TrainingData(NamedTuple):
    """What a rung learns from."""

    training: Rows
    validation: Rows | int  # tell a network when to stop; or its number of rounds
    alphas: tuple[float, ...] = ()  # for each member of the `logistic` rung


@dataclasses.dataclass(frozen=True)
class Rung(abc.ABC):
    """Holds settings only. `logits` and `added` take one event or any batch of them."""

    tally: Tally

    @abc.abstractmethod
    def fit(self, data: TrainingData, base: Weights | None, resamples: np.ndarray | None = None) -> Weights:
        """Weights that start with [B], for `resamples` of the training rows, [B, N], or else with [1].

        `base` is what the rung that this one stands on has learnt from the same resamples.
        """

    @abc.abstractmethod
    def logits(self, weights: Weights, memory: Array, rows: Rows) -> Array:
        """[..., R]."""

    @property
    def memory_size(self) -> int:
        """Of what the rung remembers beside the tally. It starts an episode at 0."""
        return 0

    def added(self, weights: Weights, events: Events) -> Array:
        """What an event brings to `update`. It is apart, so that a whole sequence takes one product."""
        return jnp.zeros((*jnp.shape(events.action), 0))

    def update(self, weights: Weights, memory: Array, added: Array) -> Array:
        return memory

    def unroll(self, weights: Weights, memory: Array, rows: Rows) -> tuple[Array, Array]:
        """The logits of rows that start with [T]. `memory` is a pair: of now, and of the moment's start."""

        def step(memory: Array, row: tuple[Events, Array]) -> tuple[Array, Array]:
            now = memory[0] * ~row[0].first[..., None]
            before = at_start_of_moment(row[0], memory[1], now)
            return jnp.stack([self.update(weights, now, row[1]), before]), before

        memory, before = jax.lax.scan(step, memory, (rows.events, self.added(weights, rows.events)))
        return memory, self.logits(weights, before, rows)

    def log_probs(self, weights: Weights, rows: Rows) -> np.ndarray:
        """[N, R], for one member's weights."""
        run = functools.partial(_log_probs, self, jax.device_put(weights))
        return in_chunks(run, np.zeros((2, self.memory_size), np.float32), rows)


@functools.partial(repeatable_jit, static_argnums=0)
def _log_probs(rung: Rung, weights: Weights, memory: Array, rows: Rows) -> tuple[Array, Array]:
    memory, logits = rung.unroll(weights, memory, rows)
    return memory, jax.nn.log_softmax(logits)


def look_up(table: Array, ids: Array) -> Array:
    """An id that the fit has never seen gets zeros."""
    return jnp.asarray(table).at[ids].get(mode="fill", fill_value=0)


def row_losses(log_probs: np.ndarray, response: np.ndarray) -> np.ndarray:
    """[N], 0 where the response is not one that is predicted."""
    return -np.sum(log_probs, axis=1, where=response[:, None] == np.arange(log_probs.shape[1]))


@dataclasses.dataclass(frozen=True)
class Traces(Rung):
    @property
    def used(self) -> np.ndarray | slice:
        """The features that it reads."""
        return slice(None)

    def fit(self, data: TrainingData, base: Weights | None, resamples: np.ndarray | None = None) -> Weights:
        terms, response = self.terms(data.training), data.training.events.response
        return self.weights_of(terms, fit_members(terms, response, self.tally.predicted, resamples))

    def terms(self, rows: Rows) -> dict[str, Term]:
        """Among many responses, what each does to itself gets a prior of its own, or noise would drown it."""
        terms = {"sums": Whitened(rows.features[:, self.used])} | id_terms(self.tally, rows.events)
        if self._own.size:
            terms["own"] = ByResponse([Whitened(rows.features[:, columns]) for columns in self._own])
            terms["sums"].first_precision = 1000.0
        return terms

    def weights_of(self, terms: Mapping[str, Term], parameters: Mapping[str, np.ndarray]) -> Weights:
        weights = linear_weights(terms, parameters)
        kernel = np.zeros((len(weights["bias"]), self.tally.width, self.tally.predicted), np.float32)
        kernel[:, self.used] = weights["kernel"]
        for response, term in enumerate(getattr(terms.get("own"), "terms", ())):
            own, bias = term.kernel_and_bias(parameters["own"][:, response])
            kernel[:, self._own[response], response] += own
            weights["bias"][:, response] += bias
        return weights | {"kernel": kernel}

    @property
    def _own(self) -> np.ndarray:
        """[R, P]: the features in use that count each response."""
        tally = self.tally
        names = "anything", "anything_timed", *tally.scopes
        own = np.concatenate([tally.columns[name][:, : tally.predicted] for name in names])
        return own[np.isin(own[:, 0], np.arange(tally.width)[self.used]) & (tally.predicted > 2)].T

    def logits(self, weights: Weights, memory: Array, rows: Rows) -> Array:
        return linear_logits(self.tally, weights, rows)


@dataclasses.dataclass(frozen=True)
class NoHistory(Traces):
    @property
    def used(self) -> np.ndarray:
        return np.zeros(0, int)


@dataclasses.dataclass(frozen=True)
class LastStep(Traces):
    @property
    def used(self) -> np.ndarray:
        """The first decay is 0. The last two entries of a code tell of the step before the last."""
        columns = self.tally.columns
        scoped = [columns[scope][0] for scope in self.tally.scopes]
        return np.concatenate([columns["anything"][0, :-2], columns["kind_after"].ravel(), *scoped])


def id_terms(tally: Tally, events: Events) -> dict[str, Term]:
    groups: dict[str, Term] = {"group": Table(events.group, tally.groups)} if tally.groups else {}
    traits = {name: Whitened(np.asarray(part)) for name, part in tally.traits(events).items()}
    ids = {"bias": Table(np.zeros_like(events.action), 1), "action": Table(events.action, tally.actions)}
    return {**ids, **groups, **traits}


def fit_members(
    terms: Mapping[str, Term],
    response: np.ndarray,
    predicted: int,
    resamples: np.ndarray | None,
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """Each member's prior has a random centre, so that they disagree where there are no rows."""
    precisions, rough = Regression(terms, response, predicted).likeliest_precisions()
    centres, random = None, np.random.RandomState(seed)
    if resamples is not None:
        centres = {
            name: random.normal(0, precisions[name] ** -0.5, (len(resamples), *part.shape[1:]))
            for name, part in rough.parameters.items()
        }
    return (
        Regression(terms, response, predicted, resamples)
        .solve(precisions, rough.parameters, centres)
        .parameters
    )


def linear_weights(terms: Mapping[str, Term], parameters: Mapping[str, np.ndarray]) -> Weights:
    """The responses come last, as a dense layer has them."""
    tables = {name: parameters[name] for name, term in terms.items() if isinstance(term, Table)}
    bias = tables.pop("bias")[..., 0]
    for name, term in terms.items():
        if isinstance(term, Whitened):
            tables["kernel" if name == "sums" else name], offset = term.kernel_and_bias(parameters[name])
            bias = bias + offset
    return {name: part.swapaxes(1, 2) for name, part in tables.items()} | {"bias": bias}


def linear_logits(tally: Tally, weights: Weights, rows: Rows) -> Array:
    return dense(weights, rows.features) + id_logits(tally, weights, rows.events)


def id_logits(tally: Tally, weights: Weights, events: Events) -> Array:
    """Of the `id_terms`, but for the bias."""
    logits = look_up(weights["action"], events.action)
    for name, inputs in tally.traits(events).items():
        logits += inputs @ weights[name]
    return logits + look_up(weights["group"], events.group) if "group" in weights else logits

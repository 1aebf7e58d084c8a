"""A fit of slates as an environment. Each position's response is drawn apart, given the whole slate."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.logs.ensemble import Past
from dczero.logs.fit_file import FitFile
from dczero.logs.models.events import Events, take
from dczero.logs.simulator import FitEnv
from envs.errors import InputError


def fit_env(file: FitFile, *settings: Any) -> FitEnv:
    return (SlateFitEnv if file.description.vocabulary.positions else FitEnv)(file, *settings)


class SlateFitEnv(FitEnv):
    """The reward is the sum over the positions. In a log's past, an empty position has the action -1."""

    def __init__(self, file: FitFile, *settings: Any) -> None:
        super().__init__(file, *settings)
        size = len(file.description.vocabulary.positions)
        self.spec = dataclasses.replace(
            self.spec, slate_size=size, reward_bound=size * self.spec.reward_bound
        )
        if np.sum(self.limits >= self.spec.horizon) < size:
            raise InputError(
                f"a slate needs {size} actions at every step, so env.limit must leave that many free"
            )

    def after_event(self, past: Past, event: Events) -> Past:
        """Of a whole slate."""

        def add(past: Past, row: Events) -> tuple[Past, None]:
            following = FitEnv.after_event(self, past, row)
            return jax.tree.map(lambda new, old: jnp.where(row.action >= 0, new, old), following, past), None

        return jax.lax.scan(add, past, self._rows(event))[0]

    def members_logits(self, past: Past, action: Array) -> Array:
        rows = self._rows(event := self.ensemble.event(past, action))
        return jax.vmap(self.ensemble.logits, (None, 0, None), 1)(past, rows, event.gap)

    def strays(self, past: Past, action: Array) -> Array:
        """The share of the positions that do."""
        return jax.vmap(self._strays, (None, 0))(past, self._rows(self.ensemble.event(past, action))).mean()

    def reference_scores(self, name: str, past: Past) -> Array:
        """[k, A]. For `myopic`, each item stands beside the log's usual ones."""
        positions, tally = jnp.arange(self.spec.slate_size), self.ensemble.tally
        scores = jnp.zeros((len(positions), self.spec.num_actions))
        if name == "logged":
            scores = jax.vmap(self.ensemble.logged_log_probs, (None, 0))(past, positions)
        if name == "myopic":
            shares = self.ensemble.counts.sum(1) / self.ensemble.counts.sum()
            rivals = (
                (len(positions) - 1)
                * shares
                @ tally.profile(self.ensemble.event(past, jnp.arange(len(shares))))
            )

            def mean_reward(position: Array, action: Any) -> Array:
                event = self.ensemble.event(past, action)._replace(position=position, rivals=rivals)
                return jax.nn.softmax(self._cautious_logits(past, event)) @ jnp.asarray(self.rewards)[action]

            means = jax.vmap(jax.vmap(mean_reward, (None, 0)), (0, None))(positions, self._shortlist)
            scores = (scores + self.rewards.min(1)).at[:, self._shortlist].set(means)
        available = self.view(past).available
        return scores if available is None else jnp.where(available, scores, -jnp.inf)

    def reference_choice(self, name: str, scores: Array, key: Array) -> Array:
        """`myopic` begins where the best item leads by most. The others draw from the top down."""
        size = len(scores)
        if name == "myopic":
            order = jnp.argsort(jnp.mean(scores, 1, where=scores > -jnp.inf) - scores.max(1))
        else:
            order, scores = jnp.arange(size), scores + jax.random.gumbel(key, scores.shape)

        def fill(slate: Array, position: Array) -> tuple[Array, None]:
            left = scores[position].at[slate].set(-jnp.inf, mode="drop")
            return slate.at[position].set(left.argmax()), None

        return jax.lax.scan(fill, jnp.full(size, scores.shape[1]), order)[0]

    def _pessimistic_logits(self, past: Past, action: Array) -> Array:
        rows = self._rows(event := self.ensemble.event(past, action))
        return jax.vmap(self._cautious_logits, (None, 0, None))(past, rows, event.gap)

    def _leaving_chance(self, past: Past, event: Events, following: Past, step: Array) -> Array:
        staying = jnp.prod(1 - jnp.array(self.description.endings)[event.response])
        usual = 1 - (1 - self._leaving_at(step)) * staying
        return self.ensemble.leaving_chance(past, take(self._rows(event), -1), following, usual)

    def _rows(self, slate: Events) -> Events:
        """As a log has them: every field starts with [k], and only the first row has a gap."""
        size, shown = self.spec.slate_size, slate.action >= 0
        profiles = shown[:, None] * self.ensemble.tally.profile(slate)
        return Events(
            slate.action,
            slate.group,
            jnp.broadcast_to(slate.response, size),
            gap=slate.gap * (jnp.arange(size) == shown.argmax()),
            first=jnp.zeros(size, bool),
            covariates=None if slate.covariates is None else jnp.tile(slate.covariates, (size, 1)),
            position=jnp.arange(size),
            rivals=profiles.sum(0) - profiles,
        )

"""The agent. In training it adds optimism and noise to its scores; otherwise it may search."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default import learning
from dczero.agents.default.config import DefaultConfig
from dczero.agents.default.descent import inherited
from dczero.agents.default.lanes import split_batches
from dczero.agents.default.model import UNAVAILABLE, Fit, Last, Past
from dczero.agents.default.optimism import radius
from dczero.agents.default.parts import Parts, Weights
from dczero.agents.default.replay import Episode
from dczero.agents.default.rules import draw_from, rule_probs, rule_scores
from dczero.agents.default.tree import LEAST_FORESIGHT, Node, State, expand, search
from dczero.agents.default.units import View
from dczero.core.agent import Agent, Choice
from dczero.core.trajectory import Trajectory, blank_episodes, discounted_steps
from dczero.nets.slate import Slate, read_slate
from envs.dcmdp import Observation, Spec


class Memory(NamedTuple):
    past: Past
    fits_past: Any  # in a fit, what its model remembers
    shared: Array  # of the last observation, in units
    slate: Slate | None  # likewise, if slates change
    draws: Array  # [3], uniform: they set how this episode explores


class DefaultAgent(Agent):
    def __init__(self, config: DefaultConfig, spec: Spec, fit: Fit | None = None) -> None:
        super().__init__(spec)
        self.config, self.discount, self.fit = config, config.agent.discount, fit
        self.split_batches = split_batches(config)

    def act(
        self, weights: Weights, memory: Memory, observation: Observation, key: Array, explore: Array
    ) -> tuple[Choice, Memory]:
        parts, units, step = self.parts(observation), weights.units, jnp.asarray(observation.step)
        # The action that was taken need not be the one that was chosen here.
        action, context = jnp.maximum(observation.last_action, 0), jnp.maximum(observation.last_context, 0)
        fits_past = self._fits_past(memory.fits_past, observation.shared, step, action, context)
        raw = self._view(observation, fits_past)
        view = units.measure(raw)
        before = view._replace(shared=memory.shared, slate=memory.slate or view.slate)
        last = Last.of(before, action, context, units.reward.measure(jnp.asarray(observation.last_reward)))
        past, situation, predicted = parts.observe(weights, memory.past, view, step, last)

        rule = jnp.argmax(weights.trials)
        scores = rule_scores(parts, weights, rule, situation, predicted, fits_past)
        draws = jax.random.uniform(key, (4,))
        boldness, noisiness, coin = kept = jnp.where(step > 0, memory.draws, draws[1:])
        optimism = jnp.zeros_like(scores)
        if parts.ensemble:
            doubts = parts.ensemble.doubts(
                weights.networks["ensemble"],
                weights.priors,
                weights.usual.doubt,
                units.without_noise(view),
                step,
            )
            optimism = self.config.agent.optimism * radius(doubts, self.spec.horizon, boldness)
        exploring = self._noisy(weights, jnp.where(coin < 0.5, predicted.q, scores), optimism, noisiness)
        available, epsilon = predicted.q > UNAVAILABLE, self.config.actor.epsilon
        exploring = (1 - epsilon) * exploring + epsilon * available / available.sum()
        probs = rule_probs(parts, rule, scores)
        if parts.transitions and self.config.search.simulations:
            probs = _searched(parts, weights, State(raw, step, past, predicted), explore, probs)
        probs = jnp.where(explore, exploring, probs)
        action = draw_from(probs, draws[0])

        unit, left = units.reward, jnp.maximum(self.spec.horizon - step, 1)
        q = unit.size * predicted.q + unit.centre * discounted_steps(left, self.discount)
        estimates = {"value": q.max(), "q": jnp.where(predicted.q > UNAVAILABLE, q, -jnp.inf)}
        estimates["optimism_gap"] = unit.size * optimism[action]
        if self.spec.num_contexts > 1:
            estimates["context_logits"] = predicted.logits[action] - predicted.logits[action, -1]
        return Choice(action, probs, estimates), self._memory(past, fits_past, view, kept)

    def learn(
        self, weights: Weights, state: learning.State, episodes: Trajectory, key: Array
    ) -> tuple[Weights, learning.State, dict[str, Array]]:
        store_key, learn_key = jax.random.split(key)
        stored = self._stored(store_key, episodes)
        return learning.learn(learn_key, self.parts(episodes.observation), weights, state, stored)

    def init(self, key: Array, observation: Observation) -> tuple[Weights, learning.State]:
        parts = self.parts(observation)
        weights = parts.init(key, self._view(observation, self.fit and self.fit.first_past()))
        blank = blank_episodes(observation, 1, self.spec.horizon, jnp.ones(self.spec.num_actions))
        return weights, learning.first_state(parts, weights, jax.eval_shape(self._stored, key, blank))

    def inherit(self, weights: Weights, state: learning.State) -> learning.State:
        return state._replace(learner=inherited(state.learner, weights.networks))

    def first_memory(self, weights: Weights, observation: Observation) -> Memory:
        fits_past = self.fit and self.fit.first_past()
        view = self._view(observation, fits_past)
        return self._memory(self.parts(observation).model.empty(view), fits_past, view, jnp.zeros(3))

    def with_fits_past(self, past: Any) -> "DefaultAgent":
        return DefaultAgent(self.config, self.spec, self.fit and self.fit.held_at(past))

    def parts(self, observation: Observation) -> Parts:
        return Parts.create(self.config, self.spec, self.fit, observation)

    def stored(self, key: Array, shared: Array, slate: Slate, happened: Sequence[Array]) -> Episode:
        """Episodes as the replay keeps them. `happened` has the fields from `action` to `redrawn`."""

        def of_episode(key: Array, shared: Array, slate: Slate, happened: Sequence[Array]) -> Episode:
            coins = jax.random.bernoulli(
                jax.random.fold_in(key, 1), shape=(len(shared), self.config.ensemble.size)
            )
            view = View(shared, slate, jnp.arange(self.spec.num_actions)[None])
            stored = Episode._make((view, *happened, coins)).narrowed(key)
            return stored._replace(view=stored.view._replace(logits=self._fits_logits(stored)))

        return jax.vmap(of_episode)(jax.random.split(key, len(shared)), shared, slate, happened)

    def _noisy(self, weights: Weights, scores: Array, optimism: Array, draw: Array) -> Array:
        """A softmax at from a tenth of the usual gap to six times it, and hotter at first."""
        heat = (weights.usual.gap + 1 / (1 + weights.steps / 500)) * 10 ** (1.8 * draw - 1)
        heat, scores = heat + 0.15 * optimism.max(), scores + optimism
        return jax.nn.softmax((scores - scores.max()) / heat)

    def _memory(self, past: Past, fits_past: Any, view: View, draws: Array) -> Memory:
        slate = view.slate._replace(available=None) if self.spec.slate_changes else None
        return Memory(past, fits_past, view.shared, slate, draws)

    def _fits_past(self, past: Any, shared: Array, step: Array, action: Array, context: Array) -> Any:
        if self.fit is None:
            return None
        following = self.fit.after(past, action, context)
        return self.fit.seeing(jax.tree.map(functools.partial(jnp.where, step > 0), following, past), shared)

    def _view(self, observation: Observation, fits_past: Any) -> View:
        ids = jnp.arange(self.spec.num_actions)
        return View(
            observation.shared,
            read_slate(observation),
            ids,
            self.fit.response_logits(fits_past, ids) if self.fit else None,
        )

    def _stored(self, key: Array, played: Trajectory) -> Episode:
        seen = played.observation
        shown = seen if self.spec.slate_changes else jax.tree.map(lambda part: part[:, :1], seen)
        assert played.probs is not None
        draws = jax.random.uniform(jax.random.fold_in(key, 1), played.action.shape)
        redrawn = jax.vmap(jax.vmap(draw_from))(played.probs, draws)
        return self.stored(key, seen.shared, jax.vmap(jax.vmap(read_slate))(shown), (*played[1:6], redrawn))

    def _fits_logits(self, episode: Episode) -> Array | None:
        if (fit := self.fit) is None:
            return None
        ids = episode.view.ids[0]

        def step(past: Any, happened: tuple[Array, Array, Array]) -> tuple[Any, Array]:
            past = fit.seeing(past, happened[0])
            return fit.after(past, *happened[1:]), fit.response_logits(past, ids)

        return jax.lax.scan(
            step, fit.first_past(), (episode.view.shared, ids[episode.action], episode.context)
        )[1]


def _searched(parts: Parts, weights: Weights, root: State, explore: Array, probs: Array) -> Array:
    def searched() -> Array:
        action = search(
            parts.config.search, Node(root.predicted.q, root), functools.partial(expand, parts, weights)
        )
        return jax.nn.one_hot(action, len(probs))

    def if_foreseen() -> Array:
        return jax.lax.cond(weights.foresight >= LEAST_FORESIGHT, searched, lambda: probs)

    # Two conditions, since one that differs between seeds runs both of its branches on an accelerator.
    return jax.lax.cond(explore, lambda: probs, if_foreseen)

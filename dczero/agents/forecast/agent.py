"""The forecast recipe as an `Agent`. It explores by optimism, and otherwise searches where that can help."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agent import Agent, Choice
from dczero.agents.forecast import learning
from dczero.agents.forecast.critic import guided_by
from dczero.agents.forecast.learning import LearnerState
from dczero.agents.forecast.model import Offer, members_mean
from dczero.agents.forecast.optimism import box_bonus, box_spread, novelty_bonus
from dczero.agents.forecast.parts import RECURRENCES, Parts, Weights
from dczero.agents.forecast.tree import Node, search
from dczero.agents.forecast.units import View
from dczero.config.train import TrainConfig
from dczero.templates import is_zero
from dczero.trajectory import Trajectory
from envs.dcmdp import Observation, Spec, random_action
from envs.logistic import context_logits

LEAST_FORESIGHT = 0.8  # below it, a tree would cost time and change nothing


class Memory(NamedTuple):
    traces: Array | None  # [B, M, K], before the last step
    drive: Array | None  # of the last offer, unless that is kept whole
    offer: Offer | None  # kept if the observation stands still
    rate: Array  # [], see `Critic.rate`
    mood: Array  # [2], uniform draws that set how boldly and how noisily this episode explores


class ForecastAgent(Agent):
    def __init__(self, config: TrainConfig, spec: Spec) -> None:
        super().__init__(spec)
        self.config, self.discount = config, config.agent.discount

    def act(
        self, weights: Weights, memory: Memory, observation: Observation, key: Array, explore: Array
    ) -> tuple[Choice, Memory]:
        parts, config, actions = self._parts(observation), self.config, self.spec.num_actions
        step, raw, traces, mean = jnp.asarray(observation.step), View.of(observation), memory.traces, None
        view = weights.units.measure(raw)
        drives = memory.offer.drive if memory.offer else memory.drive
        if traces is not None and drives is not None:
            # The action that was taken need not be the one that was chosen here.
            drive = drives[observation.last_action, observation.last_context]
            moved = parts.model.responses.advance(weights.model["responses"], traces, drive)
            traces = jnp.where(step > 0, moved, traces)
            mean = traces.mean(0)
        offer = memory.offer or parts.model.offer(weights.model, view, step)
        situation, seen = parts.situation(weights, view, members_mean(offer), mean, step)
        rate = jnp.where(step > 0, memory.rate, parts.critic.rate(weights.critic, situation.state))
        verdict = parts.critic.judge(weights.critic, situation, rate)
        advantage = verdict.advantage
        if parts.holds_trials:
            advantage = guided_by(jnp.argmax(weights.trials), situation, verdict)

        draws = jax.random.uniform(key, (actions + 3,), minval=1e-12)
        mood, bonus, spread = jnp.where(step > 0, memory.mood, draws[-2:]), jnp.zeros(actions), None
        if traces is not None and self.has_box:
            spread = box_spread(parts, weights, offer, traces, seen)
            bonus = box_bonus(parts, weights, offer, seen, spread, mood[0]) if parts.is_optimistic else bonus
        if config.forecast.counts and parts.is_optimistic:
            bonus += novelty_bonus(parts, weights, view, verdict, mood[0])
        logits = jnp.where(
            explore, (advantage + bonus) / _noise(weights, mood[1]), advantage / weights.usual_gap
        )
        action = jnp.argmax(logits - explore * jnp.log(-jnp.log(draws[:actions])))
        if not is_zero(config.actor.epsilon):
            any_action = random_action(jax.random.fold_in(key, 1), actions, observation.available)
            action = jnp.where(explore & (draws[actions] < config.actor.epsilon), any_action, action)
        if parts.transitions and config.search.simulations:
            action = _searched(key, parts, weights, Node(raw, mean, step), rate, explore, action)

        unit = weights.units.reward
        value = unit.divisor * verdict.value + unit.centre * situation.steps_left
        q = jnp.where(situation.available, value + unit.divisor * verdict.advantage, -jnp.inf)
        estimates = {"value": value, "q": q, "optimism_gap": unit.divisor * bonus[action]}
        if traces is not None:
            estimates["context_logits"] = context_logits(seen.logits[action, 0], 1.0)
        if spread is not None:
            estimates["context_spread"] = context_logits(spread[action], 1.0)
            estimates["context_radius"] = config.agent.optimism * estimates["context_spread"]
            estimates["box_width"] = 2 * config.agent.optimism * spread[action].mean()
        kept = Memory(traces, None if memory.offer else offer.drive, memory.offer, rate, mood)
        return Choice(action, jax.nn.softmax(logits), estimates), kept

    def learn(
        self, weights: Weights, state: LearnerState, episodes: Trajectory, key: Array
    ) -> tuple[Weights, LearnerState, dict[str, Array]]:
        return learning.learn(key, self._parts(episodes.observation), weights, state, episodes)

    def init(self, key: Array, observation: Observation) -> tuple[Weights, LearnerState]:
        parts = self._parts(observation)
        weights = parts.init(key, View.of(observation))
        return weights, learning.first_state(parts, weights, observation)

    def inherit(self, weights: Weights, state: LearnerState) -> LearnerState:
        return learning.inherited_state(self.config, self.spec, weights, state)

    def first_memory(self, weights: Weights, observation: Observation) -> Memory:
        parts = self._parts(observation)
        offer = parts.model.offer(weights.model, weights.units.measure(View.of(observation)), jnp.int32(0))
        drive, kept = (None, offer) if parts.stands_still else (offer.drive, None)
        return Memory(parts.model.first_traces(weights.model), drive, kept, jnp.zeros(()), jnp.zeros(2))

    @property
    def has_box(self) -> bool:
        return self.spec.num_contexts > 1 and RECURRENCES[self.config.agent.name] != "gru"

    def _parts(self, observation: Observation) -> Parts:
        return Parts.create(self.config, self.spec, observation)


def _noise(weights: Weights, draw: Array) -> Array:
    """The scale of the Gumbel noise: from a twentieth of the usual gap to nearly all, and more at first."""
    return (weights.usual_gap + 2 / jnp.sqrt(1 + weights.steps / 500)) * 10 ** (1.2 * draw - 1.3)


def _searched(
    key: Array, parts: Parts, weights: Weights, root: Node, rate: Array, explore: Array, action: Array
) -> Array:
    def if_foreseen() -> Array:
        foreseen = weights.foresight >= LEAST_FORESIGHT
        return jax.lax.cond(foreseen, lambda: search(key, parts, weights, root, rate), lambda: action)

    # Two conditions, since one that differs between seeds runs both of its branches on an accelerator.
    return jax.lax.cond(explore, lambda: action, if_foreseen)

"""The agent: how it acts, and what an iteration learns. docs/algorithm.md has the equations.

Its core is a network with a model and a critic. Three parts stand beside it: an ensemble for deep
exploration, the paper's model with a plan in it, and in a fit the fit's own model.
"""

import copy
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default import exploration, losses, perception, planning
from dczero.agents.default.config import DefaultConfig
from dczero.agents.default.contest import FIRST_RIVAL, Contest, Manner, is_softmax
from dczero.agents.default.exploration import Ensemble, Finds, Uncertainty
from dczero.agents.default.fit import Fit, fits_past, fits_rivals
from dczero.agents.default.losses import Errors
from dczero.agents.default.network import UNAVAILABLE, Network, Outlook, values
from dczero.agents.default.optimiser import Learner, Lesson, Loss, Optimiser
from dczero.agents.default.planning import PaperModel, Plan
from dczero.agents.default.replay import Offer, Replay, Steps
from dczero.agents.default.statistics import Statistics
from dczero.core.agent import Agent, Choice
from dczero.core.templates import is_zero
from dczero.core.trajectory import Trajectory, blank_episodes
from dczero.nets.candidates import Candidates, Picks
from dczero.nets.layers import with_axes
from dczero.nets.memory import Events, GruMemory, LastStep, Memory
from dczero.nets.picking import Drawn, Scored, action_probs, draw_from, pick_action
from dczero.nets.scorer import Above
from envs.dcmdp import Observation, Spec

MEMORIES = {"gru_muzero": GruMemory, "muzero": LastStep}
CRITIC_WEIGHT = 0.1  # more than about 0.3 spoils the memory that the model shares
LEAST_TRUST = 0.1
CALIBRATED_SHARE = 0.4  # of the steps so far, the latest, on which the trust rests
# An episode draws its temperature between these two, in usual gaps from the best candidate to another.
COOLEST = 0.15
HOTTEST = 5.0
HOT_STEPS = 1000  # at first the gap counts as larger by one unit, which has halved after so many steps
BONUS_HEAT = 0.15  # of the largest bonus, so that a bold episode still has contrast


class Weights(NamedTuple):
    """All that acting needs. The field names here and in `State` are those in stored files."""

    networks: dict[str, Any]  # by part; each is a running mean of the weights that learn
    statistics: Statistics
    gap: Array  # the usual one from the best candidate to another
    calibration: Array  # [2], sums over new episodes: of advantage times outcome, and of advantage²
    error_floor: Array  # of the ensemble
    finds: Finds
    contest: Contest

    @property
    def trust(self) -> Array:
        """The slope of new episodes' returns on the advantages that were predicted for them."""
        product, square = self.calibration
        return jnp.clip(product / (square + 1e-12), LEAST_TRUST, 1)


class State(NamedTuple):
    replay: Replay
    learners: dict[str, Learner]  # by part


class Remembered(NamedTuple):
    past: Any  # the memory's
    offer: Offer  # of the last step, normalised
    manner: Manner
    plan: Plan | None
    fits_past: Any


class Found(NamedTuple):
    """What scoring tells of C candidates, or of those of d picks."""

    q: Array  # in the reward's unit
    logits: Array  # [X], of the response
    uncertainty: Array


class Extras(NamedTuple):
    """Of one step, for `learn`."""

    manner: Manner
    forecast: Array  # the plan's, of the episode's return
    uncertainty: Array  # in what was picked
    drawn: Drawn | None  # where `probs` cannot tell it


class DefaultAgent(Agent):
    """The agent of the config `default`.

    A subclass may replace `make_memory`, `exploring_logits` or `critic_loss`. It has `default`'s keys in
    `self.config`, and gets any further parameters of its `__init__` from `agent.options`.
    """

    def __init__(self, spec: Spec, config: DefaultConfig, fit: Fit | None = None) -> None:
        super().__init__(spec)
        self.config = config
        self.discount = config.agent.discount
        self.fit = None if spec.action_shape else fit
        lanes = config.forecast.lanes
        self.split_batches = {"forecast.lanes": lanes} if lanes > 1 else {}

    def make_memory(self) -> Memory:
        """The Flax module that reads an episode's events."""
        return MEMORIES.get(self.config.agent.name, Memory)(self.spec, 2 * self.config.network.width)

    def exploring_logits(self, weights: Weights, q: Array, bonus: Array, manner: Manner) -> Array:
        """By which training draws one of C candidates. `q` and `bonus` are [C], in the reward's unit."""
        gap = weights.gap + 1 / (1 + weights.statistics.steps / HOT_STEPS)
        picks = len(self.spec.controls) or self.spec.slate_size
        temperature = gap * COOLEST * (HOTTEST / COOLEST) ** manner.warmth / picks**0.5
        scores = q + bonus
        return (scores - scores.max()) / (temperature + BONUS_HEAT * bonus.max())

    def critic_loss(self, errors: Errors) -> Array:
        """Of each pick, from the critic's errors. Gradients flow through those to its predictions."""
        return CRITIC_WEIGHT * losses.huber_critic_loss(errors)

    def act(
        self, weights: Weights, memory: Remembered, observation: Observation, key: Array, explore: Array
    ) -> tuple[Choice, Remembered]:
        picks = Picks.of(self.spec, observation)
        step = jnp.asarray(observation.step)
        own_key, pick_key = jax.random.split(key)
        uniforms = jax.random.uniform(own_key, (4,))
        has_learnt = weights.statistics.steps > 0
        first_manner = weights.contest.manner(uniforms[:3], weights.finds.bold_share, has_learnt, explore)
        manner = jax.tree.map(functools.partial(jnp.where, step > 0), memory.manner, first_manner)
        known = self.fit and fits_past(self.fit, memory.fits_past, observation)
        offer = weights.statistics.normalised(perception.read_offer(picks, observation, self.fit, known))
        last = perception.last_step(picks, weights.statistics, memory.offer, observation)
        network = self._network(picks, weights.statistics).bind(weights.networks["network"])
        events = with_axes(Events.of(picks, offer.shared, step, last))
        past, scene = network.read(memory.past, events, offer.overview[None])

        def score(above: Above, candidates: Candidates) -> Scored:
            predicted = network.predict(scene, *with_axes((above, candidates), 2))
            is_last = above.position == picks.count - 1
            outlook = Outlook.of(self.spec, self.discount, weights.statistics, step[None], is_last[None])
            q = values(predicted, outlook, candidates.available, weights.trust).q[0, 0]
            bonus, uncertainty = self._bonus(picks, weights, events, candidates, manner)
            logits = jnp.where(is_softmax(manner.player), self._softmax_logits(weights, q, bonus, manner), q)
            return Scored(logits, Found(q, predicted.logits[0, 0], uncertainty))

        is_drawn = is_softmax(manner.player)
        action, drawn, found = pick_action(
            picks, offer.candidates, observation.available, score, network.pick, pick_key, is_drawn
        )
        plan = memory.plan
        if self._has_rivals:
            # The critic's row comes first, and then one for each rival.
            row = jnp.maximum(manner.player - FIRST_RIVAL + 1, 0)
            if plan and (model := self._paper_model(picks)):
                model = model.bind(weights.networks["paper_model"])
                plan, planned, logits = model.follow(plan, last, offer, step)
                rivals = jax.nn.one_hot(planned, self.spec.num_actions)
                found = found._replace(logits=jnp.where(row > 0, logits, found.logits))
            else:
                assert self.fit
                rivals = fits_rivals(self.fit, known, offer.candidates)
            chances = jnp.vstack([drawn.chances, rivals])[row]
            action = draw_from(chances, uniforms[3])
            drawn = Drawn(drawn.values, chances[None], action[None])

        probs = action_probs(picks, drawn)
        taken = jax.vmap(lambda own, place: jax.tree.map(lambda part: part[place], own))(found, drawn.taken)
        forecast = weights.statistics.reward_unit.size * plan.forecast if plan else jnp.zeros(())
        extras = Extras(manner, forecast, taken.uncertainty.max(), drawn if probs is None else None)
        choice = Choice(action, probs, self._estimates(weights.statistics, found.q[0], taken.logits), extras)
        return choice, Remembered(past, offer, manner, plan, known)

    def learn(
        self, weights: Weights, state: State, episodes: Trajectory, key: Array
    ) -> tuple[Weights, State, dict[str, Array]]:
        picks = Picks.of(self.spec, episodes.observation)
        lanes = self.config.forecast.lanes
        if episodes.extras is not None:
            weights = _judged(weights, episodes, state.replay.added, lanes)
        new = self._stored(key, episodes)
        replay = state.replay.add(new)
        statistics = weights.statistics
        if self.config.forecast.rescale:
            statistics = statistics.with_units_of(new, picks.alike)
        statistics = statistics.counted(new, self.discount)
        steps = jnp.stack([weights.statistics.steps, statistics.steps])
        treasures = replay.count_above(weights.finds.least_treasure)
        lesson = Lesson(replay, statistics.normalised_steps, steps, len(new.valid), treasures, lanes)

        networks = {}
        learners = {}
        on_new = {}
        for name, (optimiser, loss) in self._teachers(picks, statistics, weights.trust).items():
            given = jax.random.fold_in(key, 1), loss, weights.networks[name], state.learners[name], lesson
            networks[name], learners[name], on_new[name] = optimiser.train(*given)

        recent = learners["network"].recent
        kept = jnp.maximum(1 - (1 - steps[0] / steps[1]) / CALIBRATED_SHARE, 0.5)
        calibration = jnp.stack([on_new["network"]["product"], on_new["network"]["square"]])
        weights = weights._replace(
            networks=networks,
            statistics=statistics,
            gap=jnp.exp(recent["log_gap"]),
            calibration=kept * weights.calibration + calibration,
        )
        metrics = {"model_loss": recent["model_loss"], "critic_loss": recent["square_error"]}
        metrics["trust"] = weights.trust
        if "ensemble" in learners:
            weights = weights._replace(error_floor=exploration.error_floor(learners["ensemble"].recent))
            metrics["bold_share"] = weights.finds.bold_share
        metrics["player"] = weights.contest.leader.astype(float)
        return weights, State(replay, learners), metrics

    def init(self, key: Array, observation: Observation) -> tuple[Weights, State]:
        picks = Picks.of(self.spec, observation)
        zero = jnp.zeros(())
        blank = blank_episodes(
            observation, 1, self.spec.horizon, jnp.ones((picks.count, picks.num_candidates))
        )
        like = jax.eval_shape(self._stored, key, blank)
        replay = Replay.empty(like, self.config.forecast.replay_megabytes, self.config.actor.episodes)
        steps: Steps = jax.tree.map(lambda part: jnp.zeros((1, *part.shape[2:]), part.dtype), like)
        statistics = Statistics.start(picks, steps.offer)
        shared, overview, candidates = steps.offer

        events = perception.replayed_events(picks, steps)
        network = self._network(picks, statistics).init(key, events, overview, candidates, steps.picked)
        networks = {"network": network}
        learners = {"network": Learner.start(network, losses.FIRST_MEASURES)}
        if ensemble := self._ensemble(picks):
            networks["ensemble"] = ensemble.init(key, shared, steps.step, candidates, zero)
            learners["ensemble"] = Learner.start(networks["ensemble"], exploration.FIRST_MEASURES)
        if model := self._paper_model(picks):
            networks["paper_model"] = model.init(
                key, shared, steps.step, steps.picked.at(0), steps.context[0]
            )
            learners["paper_model"] = Learner.start(networks["paper_model"], {})
        contest = Contest.start(2 if self.fit and self._has_rivals else int(self._has_rivals))
        weights = Weights(networks, statistics, zero, jnp.zeros(2), zero, Finds.start(), contest)
        return weights, State(replay, learners)

    def inherit(self, weights: Weights, state: State) -> State:
        """The first updates are averaged in slowly, so that a few episodes do not spoil good weights."""
        learners = {name: each.inherit(weights.networks[name]) for name, each in state.learners.items()}
        return state._replace(learners=learners)

    def first_memory(self, weights: Weights, observation: Observation) -> Remembered:
        picks = Picks.of(self.spec, observation)
        statistics = weights.statistics
        known = self.fit and self.fit.first_past()
        offer = statistics.normalised(perception.read_offer(picks, observation, self.fit, known))
        plan = None
        if model := self._paper_model(picks):
            plan = model.bind(weights.networks["paper_model"]).plan(offer, statistics.has_ended)

        def past_after_a_step() -> Any:
            last = perception.last_step(picks, statistics, offer, observation)
            events = with_axes(Events.of(picks, offer.shared, jnp.int32(0), last))
            return self._network(picks, statistics).bind(weights.networks["network"]).memory(None, events)[0]

        past = jax.tree.map(jnp.zeros_like, jax.eval_shape(past_after_a_step))
        return Remembered(past, offer, Manner(jnp.int32(0), jnp.zeros(()), jnp.zeros(())), plan, known)

    def with_fits_past(self, past: Any) -> "DefaultAgent":
        other = copy.copy(self)
        other.fit = self.fit and self.fit.held_at(past)
        return other

    def _softmax_logits(self, weights: Weights, q: Array, bonus: Array, manner: Manner) -> Array:
        """The `exploring_logits`, with a share of random picks."""
        available = q > UNAVAILABLE
        chances = jax.nn.softmax(self.exploring_logits(weights, q, bonus, manner), where=available)
        chances += self.config.actor.epsilon * (1 / available.sum() - chances)
        return jnp.log(chances + 1e-37)

    def _bonus(
        self, picks: Picks, weights: Weights, events: Events, candidates: Candidates, manner: Manner
    ) -> tuple[Array, Array]:
        """For exploring each candidate, and the uncertainty in it."""
        if not (ensemble := self._ensemble(picks)):
            return jnp.zeros(candidates.ids.shape), jnp.zeros(candidates.ids.shape)
        given = events.shared, events.step, with_axes(candidates, 2), weights.error_floor
        uncertainty: Uncertainty = ensemble.bind(weights.networks["ensemble"])(*given)
        bonus = self.config.agent.optimism * exploration.bonus(
            uncertainty, self.spec.horizon, manner.boldness
        )
        return jnp.where(candidates.available, bonus[0, 0], 0), jnp.exp(uncertainty.own[0, 0])

    def _estimates(self, statistics: Statistics, q: Array, logits: Array) -> dict[str, Array]:
        """From the first pick's Q, and each pick's logits. No value lies outside the returns so far."""
        q_in_rewards = jnp.clip(statistics.reward_unit.size * q, *statistics.return_range)
        estimates = {"value": q_in_rewards.max()}
        if not self.spec.action_shape:
            estimates["q"] = jnp.where(q > UNAVAILABLE, q_in_rewards, -jnp.inf)
        if self.spec.num_contexts > 1:
            logits = logits if self.spec.context_shape else logits[-1]
            estimates["context_logits"] = logits - logits[..., -1:]
        return estimates

    def _stored(self, key: Array, episodes: Trajectory) -> Steps:
        picks = Picks.of(self.spec, episodes.observation)
        store = functools.partial(perception.stored, picks, self.fit, self.config.ensemble.size)
        keys = jax.random.split(key, len(episodes.valid))
        return jax.vmap(store)(keys, episodes, episodes.extras and episodes.extras.drawn)

    def _teachers(
        self, picks: Picks, statistics: Statistics, trust: Array
    ) -> dict[str, tuple[Optimiser, Loss]]:
        """How each part learns."""
        config = self.config
        horizon = self.spec.horizon
        optimiser = Optimiser.of_network(config, horizon)
        given = self._network(picks, statistics), self.critic_loss, statistics, self.discount, trust
        teachers: dict[str, tuple[Optimiser, Loss]] = {
            "network": (optimiser, functools.partial(losses.network_loss, *given))
        }
        if ensemble := self._ensemble(picks):
            loss = functools.partial(exploration.ensemble_loss, ensemble)
            teachers["ensemble"] = Optimiser.of_part(config, horizon, exploration.AVERAGING), loss
        if model := self._paper_model(picks):
            loss = functools.partial(planning.paper_model_loss, model, statistics.has_ended)
            teachers["paper_model"] = Optimiser.of_part(config, horizon, planning.AVERAGING), loss
        return teachers

    def _network(self, picks: Picks, statistics: Statistics) -> Network:
        rewards = self.fit.rewards / statistics.reward_unit.size if self.fit else None
        return Network(picks, self.make_memory(), self.config.network.width, rewards)

    def _ensemble(self, picks: Picks) -> Ensemble | None:
        config = self.config
        if is_zero(config.agent.optimism):
            return None
        return Ensemble(picks, config.ensemble.size, config.ensemble.width, config.forecast.counts)

    def _paper_model(self, picks: Picks) -> PaperModel | None:
        config = self.config
        if self.fit or not self._has_rivals:
            return None
        alpha = 1 - self.spec.horizon**-0.5 if config.agent.learn_alpha else self.spec.alpha
        alpha = alpha if config.agent.alpha is None else config.agent.alpha
        return PaperModel(picks, config.network.width, config.forecast.traces, alpha, config.forecast.repeats)

    @property
    def _has_rivals(self) -> bool:
        """They need responses, and take one action at a step."""
        return self.config.forecast.imagine and self.spec.num_contexts > 1 and not self.spec.action_shape


def _judged(weights: Weights, episodes: Trajectory, earlier: Array, lanes: int) -> Weights:
    """With what some episodes, after so many `earlier` ones, tell of the players and of boldness."""
    first: Extras = jax.tree.map(lambda part: part[:, 0], episodes.extras)
    returns = episodes.reward.sum(1)
    is_bold = first.manner.boldness >= 0
    competes = (earlier > 0) & ~is_bold
    # The forecast is the same whoever plays, and takes out the differences between users.
    contest = weights.contest.updated(first.manner.player, returns - first.forecast, competes, earlier)
    met = jnp.max(episodes.extras.uncertainty, 1, where=episodes.valid, initial=0)
    return weights._replace(
        contest=contest, finds=weights.finds.updated(met, returns, is_bold, earlier, lanes)
    )

"""The agent for slates. It builds one item by item, and learns from a replay as `default` does for one item.

Letters: A actions, k positions, P features of an item, H steps.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from dczero.agents.default.config import DefaultConfig
from dczero.agents.default.descent import BATCH_STEPS, UPDATES, descend, due, early_share, inherited
from dczero.agents.default.lanes import each_lane, over_lanes, split_batches
from dczero.agents.default.parts import MEMORIES
from dczero.agents.default.replay import Replay
from dczero.agents.default.rules import draw_from
from dczero.agents.default.units import Units, View
from dczero.agents.paper.descent import Losses, Moments
from dczero.agents.slates.model import Lane, SlateModel, Usual
from dczero.core.agent import Agent, Choice
from dczero.core.trajectory import Trajectory, blank_episodes, discounted_steps, without_padding
from dczero.nets.dense import Draws, squash
from dczero.nets.memory import Digest, Memory, Moment, Remembered
from dczero.nets.slate import item_vectors, read_slate, some_actions
from envs.dcmdp import Observation, Spec

# Of a step's softmax in training. A heat costs about its product with log A, in standard deviations of the
# scores.
COLDEST, HOTTEST = 0.25, 4.0
MOST_ITEMS = 8192  # in an update, unless one episode has more
GAIN_SHARE = 0.5  # the noisiest loss; more of it spoils the vectors that all heads share
# An item that is passed over seldom changes much, and the evidence that it does is noisy. So that effect
# starts at 0, with this weight for each unit of the critics' loss, which has halved after so many steps.
PRIOR, PRIOR_STEPS = 0.5, 100_000


class Weights(NamedTuple):
    """The field names here and below are those in stored files."""

    networks: dict[str, Any]  # a running mean of those that learn
    units: Units
    usual: Usual
    steps: Array  # [], real ones that were learnt from


class Past(NamedTuple):
    memory: Remembered
    items: Array  # [A, P], of the last step


class Episode(NamedTuple):
    """Every array starts with [H]. Of the A items it keeps two for each position, as `Lane` describes."""

    digest: Digest
    items: Array  # [k, 2, P], in units
    ids: Array  # [k, 2]
    critic: Array  # [1], which one learns from the episode
    context: Array
    reward: Array
    terminated: Array
    valid: Array


class Learner(NamedTuple):
    networks: Array  # as one vector
    moments: Moments
    losses: Losses  # running means


class State(NamedTuple):
    replay: Replay
    learner: Learner


class SlateAgent(Agent):
    model_kind = SlateModel
    losses: tuple[str, ...] = "logits", "reward", "below", "gain", "baseline"

    def __init__(self, config: DefaultConfig, spec: Spec) -> None:
        super().__init__(spec)
        self.config, self.discount, width = config, config.agent.discount, config.network.width
        memory = Memory(spec, 2 * width, MEMORIES.get(config.agent.name, "rotations"))
        self.model = self.model_kind(spec, width, memory)
        self.split_batches = split_batches(config)

    def act(
        self, weights: Weights, memory: Past, observation: Observation, key: Array, explore: Array
    ) -> tuple[Choice, Past]:
        model, own, size = self.model, weights.networks["value"], self.spec.slate_size
        moment = self._moment(weights.units, observation, memory.items)
        remembered, recall = model.memory.step(weights.networks["memory"], memory.memory, moment)
        scene = model.scene(weights.networks, weights.usual, recall, moment.items, moment.ids, moment.step)
        draws, epsilon = jax.random.uniform(key, (size + 1, 2)), self.config.actor.epsilon
        heat = COLDEST * (HOTTEST / COLDEST) ** draws[-1, 0] / math.log(self.spec.num_actions)

        def place(carry: tuple[Any, Array], given: tuple[Array, Array]) -> Any:
            (above, left), (position, uniforms) = carry, given
            scores = model.scores(own, scene, position, above)
            spread, scores = jnp.std(scores, where=left), jnp.where(left, scores, -jnp.inf)
            behind = scores - scores.max()
            best = jnp.min(
                moment.ids, where=behind == 0, initial=len(left)
            )  # `argmax` is far slower on a CPU
            noisy = jax.nn.softmax(behind / (heat * spread + 1e-9))
            noisy = (1 - epsilon) * noisy + epsilon * left / left.sum()
            probs = jnp.where(explore, noisy, jax.nn.one_hot(best, len(left)))
            item, redrawn = jax.vmap(draw_from, (None, 0))(probs, uniforms)
            following = model.placed(own, scene, position, above, item), left & (moment.ids != item)
            return following, (jnp.stack([item, redrawn]), probs)

        available = (
            jnp.ones(self.spec.num_actions, bool) if observation.available is None else observation.available
        )
        pairs, probs = jax.lax.scan(
            place, (model.nothing_above(), available), (jnp.arange(size), draws[:-1])
        )[1]
        unit, left = weights.units.reward, jnp.maximum(self.spec.horizon - moment.step, 1)
        estimates = {
            "value": unit.size * scene.values.mean() + unit.centre * discounted_steps(left, self.discount)
        }
        return Choice(pairs[:, 0], probs, estimates, pairs), Past(remembered, moment.items)

    def learn(
        self, weights: Weights, state: State, episodes: Trajectory, key: Array
    ) -> tuple[Weights, State, dict[str, Array]]:
        before, weights = weights.steps, self._measured(weights, episodes)
        updates = jnp.maximum(due(self.config, weights.steps, UPDATES) - due(self.config, before, UPDATES), 1)
        replay = state.replay.add(self._stored(weights.units, episodes))
        mean, unflatten = ravel_pytree(weights.networks)
        least = min(BATCH_STEPS, MOST_ITEMS // self.spec.slate_size)  # steps in an update

        def improve(length: int) -> tuple[Array, Learner]:
            def draw(key: Array, _: Array) -> Episode:
                return replay.lane(replay.draw(key, BATCH_STEPS // 2)[0], max(length, least))[0]

            def update(number: Array, carry: tuple[Array, Learner]) -> tuple[Array, Learner]:
                return self._update(
                    weights, *carry, each_lane(self.config, draw, jax.random.fold_in(key, number))
                )

            return jax.lax.fori_loop(0, updates, update, (mean, state.learner))

        longest = jnp.arange(self.spec.horizon) < replay.lengths.max()
        mean, learner = without_padding(self.spec, longest, improve, least)
        metrics = {f"{name}_loss": loss for name, loss in learner.losses.items()}
        return weights._replace(networks=unflatten(mean)), State(replay, learner), metrics

    def init(self, key: Array, observation: Observation) -> tuple[Weights, State]:
        draw, memory, units = Draws(key), self.model.memory, Units.first(self._view(observation))
        moment = self._moment(units, observation, self._items(units, observation))
        networks = {"memory": memory.init(draw, moment)}
        recall = memory.step(networks["memory"], memory.empty(moment), moment)[1]
        networks |= self.model.init(draw, recall, moment.items)
        pairs = jnp.zeros((self.spec.slate_size, 2), int)
        like = jax.eval_shape(
            self._stored, units, blank_episodes(observation, 1, self.spec.horizon, None, pairs)
        )
        replay = Replay.empty(like, self.config.forecast.replay_megabytes, self.config.actor.episodes)
        flat, losses = ravel_pytree(networks)[0], dict.fromkeys(self.losses, jnp.ones(()))
        weights = Weights(
            networks,
            units,
            Usual(jnp.zeros(()), jnp.ones(()), jnp.zeros(self.spec.num_contexts)),
            jnp.zeros(()),
        )
        return weights, State(replay, Learner(flat, Moments.start(flat), losses))

    def inherit(self, weights: Weights, state: State) -> State:
        return state._replace(learner=inherited(state.learner, weights.networks))

    def first_memory(self, weights: Weights, observation: Observation) -> Past:
        moment = self._moment(weights.units, observation, self._items(weights.units, observation))
        return Past(self.model.memory.empty(moment), moment.items)

    def _update(
        self, weights: Weights, mean: Array, learner: Learner, lanes: Episode
    ) -> tuple[Array, Learner]:
        penalty = PRIOR * learner.losses["baseline"] / (1 + weights.steps / PRIOR_STEPS)
        # Only the loss of the responses has a natural size, and the others must not drown it.
        shares = {name: 1 / (0.05 + jnp.sqrt(usual)) for name, usual in learner.losses.items()}
        shares |= {"logits": jnp.ones(()), "gain": GAIN_SHARE * shares["gain"]}

        def loss(flat: Array, replayed: Episode) -> tuple[Array, Losses]:
            networks = ravel_pytree(weights.networks)[1](flat)
            lane = self._lane(weights._replace(networks=networks), replayed)
            losses = self.model.losses(
                networks["value"], weights.usual, lane, (self.spec.num_contexts > 1) * penalty
            )
            return jnp.array([shares[name] * part.mean() for name, part in losses.items()]).sum(), losses

        gradient, losses = over_lanes(loss, learner.networks, lanes)
        given = learner.networks, mean, learner.moments
        networks, mean, moments = descend(self.config, weights.networks, gradient(), *given)
        share = jnp.maximum(early_share(moments), 0.01)
        return mean, Learner(
            networks, moments, optax.incremental_update(jax.tree.map(jnp.mean, losses), learner.losses, share)
        )

    def _lane(self, weights: Weights, replayed: Episode) -> Lane:
        steps, recalls = (
            replayed.digest.step,
            self.model.memory.recalls(weights.networks["memory"], replayed.digest),
        )
        scene = functools.partial(self.model.scene, weights.networks, weights.usual)
        return Lane(
            scenes=jax.vmap(scene)(recalls, replayed.items, replayed.ids, steps),
            critic=jax.nn.one_hot(replayed.critic, 2),
            context=replayed.context,
            reward=weights.units.reward.measure(replayed.reward),
            goes_on=self.discount * (~replayed.terminated & (steps < self.spec.horizon - 1)),
            follows=jnp.append(steps[1:] > 0, False),
        )

    def _measured(self, weights: Weights, played: Trajectory) -> Weights:
        units, valid, steps = weights.units, played.valid, weights.steps
        if self.config.forecast.rescale:
            seen = played.observation
            offered = seen if self.spec.slate_changes else jax.tree.map(lambda part: part[:, :1], seen)
            views = jax.vmap(jax.vmap(self._view))(offered)._replace(shared=seen.shared)
            units = units.updated(views, played.reward, valid, steps, self.spec.terminates)
        now = jnp.mean(units.reward.measure(played.reward), where=valid), valid.sum(1).mean()
        means = optax.incremental_update(now, weights.usual[:2], valid.sum() / (valid.sum() + steps / 5))
        drawn = jnp.sum(
            valid[..., None, None] * jax.nn.one_hot(played.context, self.spec.num_contexts), (0, 1, 2)
        )
        return Weights(
            weights.networks,
            units,
            Usual(means[0], means[1], weights.usual.responses + drawn),
            steps + valid.sum(),
        )

    def _stored(self, units: Units, played: Trajectory) -> Episode:
        memory = self.model.memory

        def of_episode(seen: Observation, pairs: Array) -> tuple[Digest, Array]:
            start = jax.tree.map(lambda part: part[0], seen)
            first = self._moment(units, start, self._items(units, start))

            def step(carry: tuple[Array, Array], number: Array) -> Any:
                now = jax.tree.map(lambda part: part[number], seen)
                moment = self._moment(units, now, carry[1])
                ledger, places = memory.ledger.step(None, carry[0], moment), pairs[number]
                digest = memory.digest(ledger, moment, places.ravel())
                digest = digest._replace(step=number, rows=digest.rows.reshape(*places.shape, -1))
                return (ledger, moment.items), (digest, moment.items[places])

            return jax.lax.scan(step, (memory.ledger.empty(first), first.items), jnp.arange(len(pairs)))[1]

        digests, items = jax.vmap(of_episode)(played.observation, played.extras)
        return Episode(digests, items, played.extras, jnp.arange(len(items))[:, None] % 2, *played[2:6])

    def _view(self, seen: Observation) -> View:
        return View(
            seen.shared, some_actions(read_slate(seen), slice(None)), jnp.arange(self.spec.num_actions)
        )

    def _items(self, units: Units, seen: Observation) -> Array:
        return item_vectors(units.measure(self._view(seen)).slate, self.spec.num_actions)

    def _moment(self, units: Units, seen: Observation, earlier: Array) -> Moment:
        """`earlier` are the items of the step before, or at the first step its own."""
        items, action = (
            self._items(units, seen) if self.spec.slate_changes else earlier,
            jnp.asarray(seen.last_action),
        )
        reward = squash(squash(units.reward.measure(jnp.asarray(seen.last_reward))))
        last = action, earlier[action], jnp.asarray(seen.last_context), reward
        return Moment(
            units.shared.measure(seen.shared), items, jnp.arange(len(items)), jnp.asarray(seen.step), *last
        )

"""The learning in one iteration of Algorithm 3, for one seed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.agents.agent import Agent
from dczero.agents.ensemble import Ensemble, Members
from dczero.networks.percept import perceive
from dczero.training.acting import Episode, Weights, first_memory, play_episode
from dczero.training.losses import Notes, annotate, cut_window, total_loss, unroll_losses
from dczero.training.replay import Replay, add_episodes, empty_replay, sample_episodes, sample_positions
from envs.dcmdp import Environment

Losses = dict[str, Array]
BATCH_AXIS = "batch"  # the devices that share one seed's batches


class LearnerState(NamedTuple):
    weights: Weights
    model_optimizer: optax.OptState
    ensemble_optimizer: optax.OptState
    replay: Replay


@dataclasses.dataclass(frozen=True)
class Learner:
    agent: Agent

    def learn(self, key: Array, state: LearnerState, episodes: Episode) -> tuple[LearnerState, Losses]:
        """Stores new episodes, trains the ensemble, redoes the notes, then trains the model."""
        add_key, ensemble_key, model_key = jax.random.split(key, 3)
        replay = add_episodes(add_key, state.replay, episodes)
        (model, members), ensemble_optimizer = state.weights, state.ensemble_optimizer
        ensemble = self.agent.ensemble
        ensemble_losses: Losses = {}
        if ensemble and members:
            members, ensemble_optimizer, ensemble_losses = self.train_ensemble(
                ensemble_key, ensemble, members, ensemble_optimizer, replay
            )
        agent = self.agent.believing(members)
        notes = jax.lax.map(
            functools.partial(annotate, agent, Weights(model, members)),
            replay.episodes,
            batch_size=agent.config.actor.episodes,
        )
        model, model_optimizer, losses = Learner(agent).train_model(
            model_key, model, state.model_optimizer, replay, notes
        )
        return LearnerState(
            Weights(model, members), model_optimizer, ensemble_optimizer, replay
        ), losses | ensemble_losses

    def train_ensemble(
        self, key: Array, ensemble: Ensemble, members: Members, optimizer: optax.OptState, replay: Replay
    ) -> tuple[Members, optax.OptState, Losses]:
        """Line 4. A sample is a whole episode, since σ sums over all of one."""

        def loss(members: Members, slot: Array) -> tuple[Array, Losses]:
            episode = jax.tree.map(lambda part: part[slot], replay.episodes)
            feedback = episode.feedback
            losses = ensemble.loss(members, episode.percept, episode.action, feedback.context, feedback.valid)
            return jnp.sum(replay.bootstrap[slot] * losses), {"ensemble": losses.mean()}

        slots = sample_episodes(key, replay, (self.ensemble_updates, self.agent.config.ensemble.batch_size))
        return _descend(loss, self.ensemble_optimizer, members, optimizer, slots)

    def train_model(
        self, key: Array, model: Any, optimizer: optax.OptState, replay: Replay, notes: Notes
    ) -> tuple[Any, optax.OptState, Losses]:
        """Lines 6 and 7."""

        def loss(model: Any, position: tuple[Array, Array]) -> tuple[Array, Losses]:
            losses = unroll_losses(
                self.agent, model, cut_window(self.agent, replay.episodes, notes, *position)
            )
            return total_loss(self.agent, losses), losses

        positions = sample_positions(key, replay, (self.model_updates, self.agent.config.learner.batch_size))
        return _descend(loss, self.model_optimizer, model, optimizer, positions)

    def init(self, env: Environment, key: Array) -> LearnerState:
        agent, config = self.agent, self.agent.config
        model_key, ensemble_key = jax.random.split(key)
        percept = perceive(env.observe(env.reset(key)))
        members = agent.ensemble.init(ensemble_key, percept) if agent.ensemble else None
        memory = first_memory(agent, members, percept)
        weights = Weights(
            agent.init(model_key, memory.stack, jnp.ones(agent.history, bool), memory.box), members
        )
        episode, _ = jax.eval_shape(
            functools.partial(play_episode, env, agent), weights, key, jnp.bool_(True)
        )
        replay = empty_replay(episode, config.learner.replay_episodes, config.ensemble.size if members else 0)
        return LearnerState(
            weights, self.model_optimizer.init(weights.model), self.ensemble_optimizer.init(members), replay
        )

    @property
    def steps_per_iteration(self) -> int:
        return self.agent.config.actor.episodes * self.agent.spec.horizon

    @property
    def model_updates(self) -> int:
        config = self.agent.config.learner
        return max(1, round(config.replay_ratio * self.steps_per_iteration / config.batch_size))

    @property
    def ensemble_updates(self) -> int:
        config = self.agent.config
        return max(
            1, round(config.ensemble.replay_ratio * config.actor.episodes / config.ensemble.batch_size)
        )

    @property
    def model_optimizer(self) -> optax.GradientTransformation:
        config = self.agent.config.optimizer
        schedule = self._schedule(config.learning_rate, self.model_updates)
        adamw = optax.adamw(schedule, weight_decay=config.weight_decay)
        return optax.flatten(optax.chain(optax.clip_by_global_norm(config.max_grad_norm), adamw))

    @property
    def ensemble_optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self._schedule(self.agent.config.ensemble.learning_rate, self.ensemble_updates))

    def _schedule(self, learning_rate: float, updates: int) -> optax.Schedule:
        config = self.agent.config.optimizer
        length = max(1.0, config.decay_steps / self.steps_per_iteration * updates)
        return optax.cosine_decay_schedule(learning_rate, length, config.final_share)


def _descend(
    loss: Callable[[Any, Any], tuple[Array, Losses]],
    optimizer: optax.GradientTransformation,
    weights: Any,
    optimizer_state: optax.OptState,
    samples: Any,
) -> tuple[Any, optax.OptState, Losses]:
    """An update for each row of `samples`, [updates, batch]. Each device takes its share of a row."""
    devices, device = jax.lax.axis_size(BATCH_AXIS), jax.lax.axis_index(BATCH_AXIS)

    def batch_loss(weights: Any, row: Any) -> tuple[Array, Losses]:
        return jax.tree.map(jnp.mean, jax.vmap(loss, (None, 0))(weights, row))

    def update(carry: tuple[Any, optax.OptState], row: Any) -> tuple[tuple[Any, optax.OptState], Losses]:
        weights, optimizer_state = carry
        gradients, losses = jax.lax.pmean(jax.grad(batch_loss, has_aux=True)(weights, row), BATCH_AXIS)
        changes, optimizer_state = optimizer.update(gradients, optimizer_state, weights)
        return (optax.apply_updates(weights, changes), optimizer_state), losses

    share = jax.tree.map(lambda part: part.reshape(len(part), devices, -1)[:, device], samples)
    (weights, optimizer_state), losses = jax.lax.scan(update, (weights, optimizer_state), share)
    return weights, optimizer_state, jax.tree.map(jnp.mean, losses)

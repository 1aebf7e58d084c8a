"""Algorithm 3 as an `Agent`. A model without an ensemble skips lines 4 and 5, which leaves MuZero."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.agents.paper.descent import Descent, Losses, Moments
from dczero.agents.paper.ensemble import Box, Event, Members
from dczero.agents.paper.losses import total_loss, unroll_losses
from dczero.agents.paper.model import LatentModel, Weights, even_share, recalled_episodes, unrolls_at_once
from dczero.agents.paper.replay import (
    Episodes,
    Replay,
    add_episodes,
    empty_replay,
    events,
    recall_episode,
    sample_episodes,
    sample_positions,
    sample_replay,
)
from dczero.agents.paper.search import Decision, Memory, Root, decide, first_memory, plant_root, remember
from dczero.agents.paper.targets import value_targets
from dczero.core.agent import Agent, Choice
from dczero.core.trajectory import Trajectory, blank_episodes, without_padding
from dczero.nets.slate import pick
from envs.dcmdp import Observation, context_logits, random_action


class LearnerState(NamedTuple):
    """The field names are those in stored files."""

    replay: Replay
    model_moments: Moments
    ensemble_moments: Moments | None


class MuZeroAgent(Agent):
    def __init__(self, model: LatentModel) -> None:
        super().__init__(model.spec)
        self.model = model
        self.config = model.config
        self.ensemble = model.ensemble
        self.discount = self.config.agent.discount
        self.split_batches = {"learner.batch_size": self.config.learner.batch_size} | (
            {"ensemble.batch_size": self.config.ensemble.batch_size} if self.ensemble else {}
        )

    def act(
        self, weights: Weights, memory: Memory, observation: Observation, key: Array, explore: Array
    ) -> tuple[Choice, Memory]:
        """Line 3. With `explore` false there is no noise and the box has no width."""
        search_key, coin_key, random_key = jax.random.split(key, 3)
        memory, root, decision = self.search(weights, memory, observation, search_key, explore)
        at_random = explore & jax.random.bernoulli(coin_key, self.config.actor.epsilon)
        any_action = random_action(random_key, self.spec, observation.available)
        action = jnp.where(at_random, any_action, decision.action)
        # Given the search's own draws, over which no formula sums.
        searched = jax.nn.one_hot(decision.action, len(decision.policy))
        offered = observation.available
        offered = jnp.ones_like(searched) if offered is None else offered
        probs = searched + explore * self.config.actor.epsilon * (offered / offered.sum() - searched)
        return Choice(action, probs, self.estimates(weights, memory, root, decision), decision.policy), memory

    def act_in_full(
        self, weights: Weights, memory: Memory, observation: Observation, key: Array
    ) -> tuple[Choice, Memory]:
        """An evaluation's choice, with every action's Q among its estimates. That takes time in A²."""
        memory, root, decision = self.search(weights, memory, observation, key, jnp.bool_(False))
        actions = jnp.arange(self.spec.num_actions)
        batch = even_share(len(actions), self.config.search.considered_actions)
        q = jax.lax.map(lambda action: root.edge(action, jnp.zeros(())).q, actions, batch_size=batch)
        q = self.spec.reward_bound * (q if root.available is None else jnp.where(root.available, q, -jnp.inf))
        estimates = self.estimates(weights, memory, root, decision) | {"q": q, "policy": decision.policy}
        return Choice(decision.action, jax.nn.one_hot(decision.action, len(q)), estimates), memory

    def search(
        self, weights: Weights, memory: Memory, observation: Observation, key: Array, explore: Array
    ) -> tuple[Memory, Root, Decision]:
        model = self.model.with_learnt_alpha(weights.ensemble)
        # The first memory holds an episode's first observation already.
        choose = functools.partial(jnp.where, observation.step > 0)
        memory = jax.tree.map(choose, remember(model, weights, memory, observation), memory)
        root = plant_root(model, weights, memory, explore)
        return memory, root, decide(key, self.config.search, root, explore, model.slate_changes)

    def learn(
        self, weights: Weights, state: LearnerState, episodes: Trajectory, key: Array
    ) -> tuple[Weights, LearnerState, Losses]:
        """Stores the episodes, trains the ensemble, then trains the model."""
        replay_key, ensemble_key, model_key = jax.random.split(key, 3)
        state = state._replace(replay=self.store(replay_key, weights, state.replay, episodes))
        losses: Losses = {}
        if weights.ensemble:
            members, moments, losses = self.train_ensemble(ensemble_key, weights.ensemble, state)
            weights = weights._replace(ensemble=members)
            state = state._replace(ensemble_moments=moments)
        model, moments, model_losses = self.train_model(model_key, weights, state, episodes.valid.sum())
        metrics = {f"{name}_loss": loss for name, loss in (losses | model_losses).items()}
        return weights._replace(model=model), state._replace(model_moments=moments), metrics

    def store(self, key: Array, weights: Weights, replay: Replay, played: Trajectory) -> Replay:
        """Adds the episodes, and computes the value targets of them and of `learner.reanalyse` older ones."""
        replay, slots = add_episodes(key, replay, Episodes.of(self.model, played))
        if again := min(round(self.config.learner.reanalyse * len(slots)), len(replay.bootstrap)):
            slots = jnp.append(slots, sample_episodes(jax.random.fold_in(key, 1), replay, (again,)))
        episodes = jax.tree.map(lambda part: part[slots], replay.episodes)
        model = self.model.with_learnt_alpha(weights.ensemble)
        targets = self._of_real_steps(episodes, functools.partial(value_targets, model, weights))
        return replay._replace(value_target=replay.value_target.at[slots].set(targets))

    def train_ensemble(
        self, key: Array, members: Members, state: LearnerState
    ) -> tuple[Any, Moments, Losses]:
        """Line 4. A sample is a whole episode, since σ sums over all of one."""
        ensemble = self.ensemble
        config = self.config.ensemble
        replay = state.replay
        assert ensemble and state.ensemble_moments

        def loss(episodes: Episodes, members: Members, slot: Array) -> tuple[Array, Losses]:
            losses = ensemble.loss(members, events(episodes, slot), episodes.valid[slot])
            return jnp.sum(replay.bootstrap[slot] * losses), {"ensemble": losses.mean()}

        updates = max(1, round(config.replay_ratio * self.config.actor.episodes / config.batch_size))
        schedule = self._schedule(config.learning_rate, updates)
        if self._counts_real_steps:
            # Its own updates count episodes. The model's count steps, over which the step sizes fall.
            rate = self._schedule(config.learning_rate, self._most_model_updates)(state.model_moments.updates)
            schedule = optax.constant_schedule(rate)
        descent = Descent(schedule, at_once=config.batch_size)
        moments = state.ensemble_moments
        slots = sample_episodes(key, replay, (updates, config.batch_size))

        def descend(steps: int) -> tuple[Any, Moments, Losses]:
            of_slot = functools.partial(loss, replay.episodes.first(steps))
            return descent.run(of_slot, members, moments, slots, updates)

        return without_padding(self.spec, replay.episodes.valid[slots], descend)

    def train_model(
        self, key: Array, weights: Weights, state: LearnerState, played: Array
    ) -> tuple[Any, Moments, Losses]:
        """Line 5 for the episodes that are learnt from, then lines 6 and 7 for `played` new steps."""
        model = self.model.with_learnt_alpha(weights.ensemble)
        config = self.config
        replay = sample_replay(jax.random.fold_in(key, 1), state.replay, recalled_episodes(config))
        slots = jnp.arange(len(replay.value_target))

        def recall(episodes: Episodes) -> Any:
            batch = jax.vmap(functools.partial(recall_episode, model, weights, episodes))
            # By hand, since `lax.map` cannot batch the empty arrays of a single context.
            parts = jax.lax.map(batch, slots.reshape(-1, even_share(len(slots), config.actor.episodes)))
            return jax.tree.map(lambda part: part.reshape(len(slots), *part.shape[2:]), parts)

        recalled = self._of_real_steps(replay.episodes, recall)

        def loss(weights: Any, position: tuple[Array, Array]) -> tuple[Array, Losses]:
            losses = unroll_losses(model, weights, replay, recalled, *position)
            return total_loss(model, losses), losses

        updates: Any = self._most_model_updates
        schedule = self._schedule(config.optimizer.learning_rate, updates)
        descent = Descent(
            schedule, unrolls_at_once(model), config.optimizer.weight_decay, config.optimizer.max_grad_norm
        )
        positions = sample_positions(key, replay, (updates, config.learner.batch_size))
        if self._counts_real_steps:
            # Rounded at random, so that the replay ratio holds on average.
            owed = updates * played / self._steps_per_iteration + jax.random.uniform(
                jax.random.fold_in(key, 2)
            )
            updates = jnp.clip(owed.astype(int), 1, updates)
        return descent.run(loss, weights.model, state.model_moments, positions, updates)

    def init(self, key: Array, observation: Observation) -> tuple[Weights, LearnerState]:
        model_key, ensemble_key = jax.random.split(key)
        memory = first_memory(self.model, Weights(None, None), observation)
        members = None
        if self.ensemble:
            zero = jnp.int32(0)
            members = self.ensemble.init(
                ensemble_key, Event(memory.stack.shared[-1], pick(memory.slate, zero), zero)
            )
            memory = memory._replace(box=self.ensemble.first_box(members))
        weights = Weights(self.model.init(model_key, *memory[:3])["params"], members)
        blank = blank_episodes(observation, 1, self.spec.horizon, extras=jnp.zeros(self.spec.num_actions))
        like = jax.eval_shape(lambda: Episodes.of(self.model, blank))
        replay = empty_replay(
            like, self.config.learner.replay_episodes, self.config.ensemble.size if members else 0
        )
        return weights, LearnerState(replay, Moments.start(weights.model), members and Moments.start(members))

    def first_memory(self, weights: Weights, observation: Observation) -> Memory:
        return first_memory(self.model, weights, observation)

    def estimates(self, weights: Weights, memory: Memory, root: Root, decision: Decision) -> dict[str, Array]:
        """For the evaluator, in the units of the rewards and of the logits."""
        estimates = {"value": self.spec.reward_bound * root.value}
        if self.ensemble and weights.ensemble and memory.box:
            spec = self.ensemble.learnt_spec(weights.ensemble)
            item = pick(memory.slate, decision.action)
            added = self.ensemble.action_logits(weights.ensemble, memory.stack.shared[-1], item)
            logits = Box(
                *(
                    context_logits(part, spec.temperature)
                    for part in memory.box.shifted(added, spec.temperature)
                )
            )
            estimates |= {
                "context_logits": logits.mean,
                "context_spread": logits.spread,
                "context_radius": self.config.agent.optimism * logits.spread,
                "optimism_gap": spec.reward_bound * decision.optimism_gap,
            }
            if self.ensemble.learns_alpha:
                estimates["alpha"] = jnp.asarray(spec.alpha)
        return estimates

    def members_features(self, weights: Weights, episodes: Trajectory) -> Array | None:
        model = self.model.with_learnt_alpha(weights.ensemble)
        features = recall_episode(model, weights, Episodes.of(model, episodes), jnp.int32(0)).features
        return features and model.spec.temperature * features.mean

    @property
    def _steps_per_iteration(self) -> int:
        return self.config.actor.episodes * self.spec.horizon

    @property
    def _most_model_updates(self) -> int:
        """In an iteration whose episodes all reach the horizon."""
        config = self.config.learner
        return max(1, round(config.replay_ratio * self._steps_per_iteration / config.batch_size))

    @property
    def _counts_real_steps(self) -> bool:
        return self.spec.terminates and not self.config.actor.count_padding

    def _schedule(self, learning_rate: float, updates: int) -> optax.Schedule:
        config = self.config.optimizer
        length = max(1.0, config.decay_steps / self._steps_per_iteration * updates)
        return optax.cosine_decay_schedule(learning_rate, length, config.final_share)

    def _of_real_steps(self, episodes: Episodes, function: Callable[[Episodes], Any]) -> Any:
        """`function` gives arrays that start with [N, H]. For most of the padding they are 0, at no cost."""

        def of_first(steps: int) -> Any:
            def filled(part: Array) -> Array:
                return jnp.pad(part, [(0, 0), (0, self.spec.horizon - steps), *[(0, 0)] * (part.ndim - 2)])

            return jax.tree.map(filled, function(episodes.first(steps)))

        return without_padding(self.spec, episodes.valid, of_first)

"""Which networks one agent has. That follows from the config, the spec and the shape of an observation."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.forecast.critic import GUIDES, Critic
from dczero.agents.forecast.forecasts import Forecast
from dczero.agents.forecast.model import Model, Offer, members_mean
from dczero.agents.forecast.novelty import Counts, places
from dczero.agents.forecast.situation import Situation, situation_of
from dczero.agents.forecast.transitions import Grid, Transitions
from dczero.agents.forecast.units import Units, View
from dczero.config.train import TrainConfig
from dczero.history.responses import Recurrence, ResponseModel
from dczero.templates import is_zero
from envs.dcmdp import Observation, Spec

RECURRENCES: dict[str, Recurrence] = {"dczero": "traces", "gru_muzero": "gru", "muzero": "last_step"}
# Where choices steer the state, values differ too much within an episode for one rate to help a shorter one.
LONGEST_WITHOUT_A_RATE = 100


class Weights(NamedTuple):
    """All that acting needs. The field names are those in stored files."""

    model: dict[str, Any]
    critic: dict[str, Any]
    units: Units
    counts: Counts
    grid: Grid | None
    reward_range: Array  # [2], in units; it includes 0
    trials: Array  # [3], each guide's mean return in the model
    usual_gap: Array  # [], the median between the two best actions
    foresight: Array  # [], the share of recent new steps whose next observation the model got right
    steps: Array  # [], real ones that were learnt from


@dataclasses.dataclass(frozen=True)
class Parts:
    config: TrainConfig
    spec: Spec
    model: Model
    critic: Critic
    transitions: Transitions | None  # only where a tree could help
    stands_still: bool  # whether the observation is the same at every step

    @classmethod
    def create(cls, config: TrainConfig, spec: Spec, seen: Observation) -> Self:
        """Only the shapes of `seen` count, and it may have leading axes."""
        agent, sizes, recurrence = config.agent, config.ensemble, RECURRENCES[config.agent.name]
        if agent.learn_alpha or agent.alpha is not None:
            guess = 1 - spec.horizon**-0.5 if agent.alpha is None else agent.alpha
            spec = dataclasses.replace(spec, alpha=guess)
        # The mean of several GRUs' states is no GRU's state, so one GRU gets all the members' units.
        members = 1 if recurrence == "gru" else sizes.size
        responses = ResponseModel(
            spec,
            recurrence,
            members,
            width=sizes.width * sizes.size // members,
            traces=config.forecast.traces * (2 if spec.contexts_follow_action or recurrence == "gru" else 1),
            by_index=seen.per_action is None and seen.action_features is None,
            alike=seen.per_action is not None and seen.per_context is not None,
        )
        model = Model(spec, responses, config.network.width, agent.discount, config.forecast.repeats)
        has_rate = not spec.state_is_steered or spec.horizon > LONGEST_WITHOUT_A_RATE
        leading = jnp.ndim(seen.step)
        one = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[leading:], part.dtype), seen)
        return cls(
            config,
            spec,
            model,
            Critic(config.network.width, responses.by_index, has_rate),
            Transitions.create(model, jax.eval_shape(View.of, one)),
            stands_still=not (spec.slate_changes or one.shared.size),
        )

    @property
    def imagines(self) -> bool:
        return self.config.forecast.imagine and not self.spec.state_is_steered

    @property
    def holds_trials(self) -> bool:
        """Only where an action can be repeated to the end, with nothing else changing."""
        return self.imagines and self.stands_still and self.model.has_contexts and self.model.repeats

    @property
    def is_optimistic(self) -> bool:
        return not is_zero(self.config.agent.optimism)

    @property
    def seeks_novelty(self) -> bool:
        """Beyond the present step, which is worth nothing unless choices steer the state."""
        return self.config.forecast.counts and self.is_optimistic and self.spec.state_is_steered

    def init(self, key: Array, view: View) -> Weights:
        model_key, critic_key, transition_key = jax.random.split(key, 3)
        model, zero, grid = self.model.init(model_key, view), jnp.int32(0), None

        def situation(model: Any) -> Situation:
            traces, offer = self.model.first_traces(model), members_mean(self.model.offer(model, view, zero))
            return situation_of(self.model, model, view, offer, None if traces is None else traces[0], zero)[
                0
            ]

        critic = self.critic.init(critic_key, jax.eval_shape(situation, model))
        if self.transitions:
            model["transitions"], grid = self.transitions.init(transition_key, view)
        return Weights(
            model,
            critic,
            Units.unknown(view),
            Counts.empty(),
            grid,
            reward_range=jnp.zeros(2),
            trials=jnp.zeros(len(GUIDES)),
            usual_gap=jnp.ones(()),
            foresight=jnp.zeros(()),
            steps=jnp.zeros(()),
        )

    def situation(
        self, weights: Weights, view: View, offer: Offer, traces: Array | None, step: Array
    ) -> tuple[Situation, Forecast]:
        return situation_of(self.model, weights.model, view, offer, traces, step)

    def advance(
        self, weights: Weights, traces: Array | None, offer: Offer, action: Array, context: Array
    ) -> Array | None:
        if traces is None or offer.drive is None:
            return None
        return self.model.responses.advance(weights.model["responses"], traces, offer.drive[action, context])

    def places(self, view: View) -> Array:
        """Each action's place among the counts, [A]."""
        return places(view, jnp.arange(self.spec.num_actions) * self.critic.by_index)

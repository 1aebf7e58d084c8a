"""Which networks an agent has, by its config and an observation's shape; and their weights."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from dczero.agents.default.config import DefaultConfig
from dczero.agents.default.model import Fit, Last, Model, Outputs, Past, Prediction, Situation, Usual
from dczero.agents.default.optimism import Ensemble
from dczero.agents.default.transitions import Transitions
from dczero.agents.default.units import Units, View
from dczero.core.templates import is_zero
from dczero.nets.dense import Draws
from dczero.nets.memory import Memory
from dczero.nets.sigma import Traces
from envs.dcmdp import Observation, Spec

MEMORIES = {"dczero": "rotations", "gru_muzero": "gru", "muzero": "last_step"}


class Weights(NamedTuple):
    """All that acting needs. The field names are those in stored files."""

    networks: dict[str, Any]  # a running mean of those that learn
    priors: Any  # of the ensemble's members; they never change
    units: Units
    trust: Outputs  # in each head's correction
    reward_range: Array  # [2], in units; it includes 0
    trials: Array  # each rule's mean return in the model
    usual: Usual
    foresight: Array  # [], the share of recent new steps whose next observation was predicted exactly
    steps: Array  # [], real ones that were learnt from


@dataclasses.dataclass(frozen=True)
class Parts:
    config: DefaultConfig
    spec: Spec
    model: Model
    ensemble: Ensemble | None  # unless optimism is 0
    transitions: Transitions | None  # only where a tree could help

    @classmethod
    def create(cls, config: DefaultConfig, spec: Spec, fit: Fit | None, seen: Observation) -> Self:
        """Only the last axes of `seen`'s shapes count."""
        agent, width, kind = config.agent, config.network.width, MEMORIES[config.agent.name]
        spec = guessed_spec(config, spec)
        by_index = seen.per_action is None and seen.action_features is None
        alike = seen.per_action is not None and seen.per_context is not None
        has_traces = kind == "rotations" and spec.num_contexts > 1 and not fit
        traces = Traces(spec, config.forecast.traces, 2 * width, by_index, alike) if has_traces else None
        model = Model(
            spec, width, agent.discount, Memory(spec, 2 * width, kind), traces, by_index, alike, fit
        )
        ensemble = Ensemble(config.ensemble.size, config.ensemble.width, spec, config.forecast.counts)
        transitions = Transitions.create(model, seen)
        return cls(config, spec, model, None if is_zero(agent.optimism) else ensemble, transitions)

    @property
    def rules(self) -> tuple[str, ...]:
        """By which the agent may act. The model can try them where it can play whole episodes by itself."""
        can_play = self.model.fit or not self.spec.state_is_steered
        if not (can_play and self.spec.num_contexts > 1 and self.config.forecast.imagine):
            return ("value",)
        repeat = ("repeat",) * bool(self.model.traces and self.config.forecast.repeats)
        return "value", "myopic", *repeat, *("logged",) * bool(self.model.fit)

    def init(self, key: Array, view: View) -> Weights:
        draw, priors, zero = Draws(key), None, jnp.zeros(())
        networks = self.model.init(draw, view)
        if self.ensemble:
            networks["ensemble"], priors = self.ensemble.init(draw, view)
        if self.transitions:
            networks["transitions"] = self.transitions.init(draw, view)
        trust, trials = Outputs(*[zero] * len(Outputs._fields)), jnp.zeros(len(self.rules))
        usual = Usual(gap=zero + 0.3, doubt=zero + 0.02, reward=zero, length=zero)
        return Weights(networks, priors, Units.first(view), trust, jnp.zeros(2), trials, usual, zero, zero)

    def observe(
        self, weights: Weights, past: Past, view: View, step: Array, last: Last
    ) -> tuple[Past, Situation, Prediction]:
        """Takes in one step. `view` and `last` are in units."""
        past, situation = self.model.step(weights.networks, past, view, step, last)
        heads = self.model.heads(weights.networks, weights.units, situation)
        return past, situation, self.model.predict(heads, weights.trust, weights.usual, situation)


def guessed_spec(config: DefaultConfig, spec: Spec) -> Spec:
    """With the α at which the first trace starts."""
    if config.agent.alpha is not None:
        return dataclasses.replace(spec, alpha=config.agent.alpha)
    return dataclasses.replace(spec, alpha=1 - spec.horizon**-0.5) if config.agent.learn_alpha else spec

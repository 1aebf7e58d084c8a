"""A trained agent that acts one step at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agents.agent import Agent
from dczero.networks.percept import perceive
from dczero.training.acting import Memory, Weights, first_memory, plant_root, remember
from dczero.training.search import decide
from envs.dcmdp import Observation
from envs.errors import InputError
from envs.logistic import context_probs


class Plan(NamedTuple):
    """What an agent makes of an observation. Values are discounted, and in the reward's units."""

    action: int
    policy: np.ndarray  # [A], the search's improved policy
    q: np.ndarray  # [A], from one step of the model
    value: float
    context_probs: np.ndarray | None  # [X], of the next context; for agents with an ensemble


class Player:
    """Plays as in an evaluation: no noise, no optimism. Show it each observation of an episode in turn."""

    def __init__(self, agent: Agent, weights: Weights) -> None:
        self.agent, self.weights = agent, jax.tree.map(jnp.asarray, weights)
        self._memory: Memory | None = None
        self._step = -1
        self._compiled_plan = jax.jit(self._plan)

    def act(self, observation: Observation) -> int:
        return self.plan(observation).action

    def plan(self, observation: Observation) -> Plan:
        """An observation of step 0 starts a new episode. The latest one may be shown again."""
        if self.agent.config.agent.sigma == "oracle":
            raise InputError("an oracle reads the hidden state, so it cannot play from observations")
        step = int(observation.step)
        if step not in (0, self._step, self._step + 1):
            raise InputError(
                f"expected the observation of step {self._step + 1} or 0, got that of step {step}"
            )
        with jax.default_matmul_precision("highest"):
            memory = self._memory
            if step == 0 or memory is None:
                memory = first_memory(self.agent, self.weights.members, perceive(observation))
            self._memory, plan = self._compiled_plan(self.weights, memory, observation)
        self._step = step
        action, policy, q, value, probs = jax.device_get(plan)
        return Plan(int(action), policy, q, float(value), probs)

    def _plan(self, weights: Weights, memory: Memory, observation: Observation) -> tuple[Memory, tuple]:
        agent, percept, explore = (
            self.agent.believing(weights.members),
            perceive(observation),
            jnp.bool_(False),
        )
        is_new = percept.step > memory.stack.step[-1]
        memory = jax.lax.cond(is_new, lambda: remember(agent, weights, memory, percept), lambda: memory)
        root = plant_root(agent, weights, memory, explore)
        decision = decide(
            jax.random.fold_in(jax.random.key(0), percept.step), agent.config.search, root, explore
        )
        actions, scale = jnp.arange(agent.spec.num_actions), agent.spec.reward_bound
        q: Array = jax.vmap(lambda action: root.expand(jnp.zeros(()), root.node, action).q)(actions)
        probs = context_probs(memory.box.mean, agent.spec.temperature) if memory.box else None
        return memory, (*decision, scale * q, scale * root.value, probs)

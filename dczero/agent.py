"""The protocol: all that the trainer asks of an agent."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dczero.trajectory import Trajectory
from envs.dcmdp import Observation, Spec

# The devices that share one seed. All of them call `learn` with the same arguments, so an agent may ignore
# this, or split its batches along it and average its gradients with `jax.lax.pmean`.
BATCH_AXIS = "batch"


class Choice(NamedTuple):
    """What an agent does at one step."""

    action: Array  # [], one that is available; or [k] distinct ones, for a slate
    # [A], the chance with which each action was taken; for a slate [k, A], given the actions before it
    probs: Array | None = None
    estimates: Mapping[str, Array] = {}  # for `metrics.csv`; `dczero.diagnostics` knows some by name
    extras: Any = None  # any tree of arrays for `learn`; it comes back in the trajectory, as `probs` does


class Agent(abc.ABC):
    """Holds settings only. Every method is a pure JAX function of one seed, which the trainer compiles.

    `weights` is what acting needs, `state` is what only learning needs, and `memory` lasts one episode.
    Each is any tree of arrays, and keeps its shapes and types. A run stores the first two.

    The class is called with the environment's `spec`, and with `agent.options` as keywords.
    """

    discount: float = 1.0  # of the estimate named `value`, if the agent gives one
    split_batches: Mapping[str, int] = {}  # the sizes that it splits along `BATCH_AXIS`, by their config keys

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @abc.abstractmethod
    def init(self, key: Array, observation: Observation) -> tuple[Any, Any]:
        """The first weights and state. `observation` shows the shapes of those to come."""

    def inherit(self, weights: Any, state: Any) -> Any:
        """The first state of a run that starts from another's `weights`. `state` is that of `init`.

        A state that holds a copy of the weights, such as a target network, needs them put in.
        """
        return state

    def first_memory(self, weights: Any, observation: Observation) -> Any:
        """The memory with which `act` then gets this observation, an episode's first."""
        return None

    @abc.abstractmethod
    def act(
        self, weights: Any, memory: Any, observation: Observation, key: Array, explore: Array
    ) -> tuple[Choice, Any]:
        """A choice and the next memory. `explore` is an array: true in training, false in evaluations."""

    @abc.abstractmethod
    def learn(
        self, weights: Any, state: Any, episodes: Trajectory, key: Array
    ) -> tuple[Any, Any, Mapping[str, Array]]:
        """New weights, a new state and numbers for `metrics.csv`, from the episodes just played."""

    def act_in_full(
        self, weights: Any, memory: Any, observation: Observation, key: Array
    ) -> tuple[Choice, Any]:
        """An evaluation's choice for a `Player`, which can wait for estimates that training cannot."""
        return self.act(weights, memory, observation, key, jnp.bool_(False))

    def members_features(self, weights: Any, episodes: Trajectory) -> Array | None:
        """The ηf that an ensemble gives each step of a batch of one episode, [H, M], for `dczero inspect`."""
        return None

    def with_fits_past(self, past: Any) -> "Agent":
        """For advice: an agent that reads a fit takes this as what the fit remembers of the real rows."""
        return self

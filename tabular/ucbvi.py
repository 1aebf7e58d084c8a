"""UCBVI (Azar et al., 2017) with LDC-UCB's bonuses: the baseline that takes the problem for an MDP."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jax import Array

from tabular.counts import Counts
from tabular.episodes import Episode
from tabular.learner import Known, Learner
from tabular.mdp import plan_mdp
from tabular.policy import Policy, certain
from tabular.pytree import pytree, static
from tabular.widths import Widths

Augmentation = Literal["none", "last_context", "last_step"]


@dataclasses.dataclass(frozen=True)
class Augmented:
    """The state of §2.1: s together with a memory of the step before, which is 0 at the first step."""

    kind: Augmentation
    states: int
    actions: int
    contexts: int

    @property
    def size(self) -> int:
        kept = {
            "none": 0,
            "last_context": self.contexts,
            "last_step": self.states * self.actions * self.contexts,
        }
        return self.states * (1 + kept[self.kind])

    def memory(self, state: Array, action: Array, context: Array) -> Array:
        if self.kind == "none":
            return jnp.zeros_like(context)
        return 1 + context + (self.kind == "last_step") * (state * self.actions + action) * self.contexts

    def index(self, memory: Array, state: Array) -> Array:
        return memory * self.states + state


@pytree
class MarkovPolicy(Policy):
    """An action for every step and augmented state."""

    actions: Array  # [H, augmented states]
    augmented: Augmented = static()

    def remember(self, memory: Array, step: Array, state: Array, action: Array, context: Array) -> Array:
        return self.augmented.memory(state, action, context)

    def action_probs(self, memory: Array, step: Array, state: Array) -> Array:
        return certain(self.actions[step, self.augmented.index(memory, state)], self.augmented.actions)


@pytree
class Ucbvi(Learner):
    """Blind to history, or with the last context or the last (s, a, x) added to its state."""

    known: Known
    widths: Widths
    augmentation: Augmentation = static(default="none")

    @property
    def augmented(self) -> Augmented:
        return Augmented(self.augmentation, *self.known.shape[1:])

    def start(self, episodes: int) -> Counts:
        return Counts.empty((self.known.shape[0], self.augmented.size, self.augmented.actions))

    def plan(self, state: Counts) -> Policy:
        horizon = self.known.horizon
        return MarkovPolicy(
            plan_mdp(*state.optimistic_model(self.widths), horizon, horizon)[1], self.augmented
        )

    def observe(self, state: Counts, episode: Episode, index: Array) -> Counts:
        after = self.augmented.memory(episode.state, episode.action, episode.context)
        before = jnp.pad(after[:-1], (1, 0))
        entries = self.known.table_of_step(), self.augmented.index(before, episode.state), episode.action
        seen = episode._replace(next_state=self.augmented.index(after, episode.next_state))
        return state.add(entries, seen, self.known.reward_bound)

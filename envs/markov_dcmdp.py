"""Markov DCMDPs (§2.1), contextual MDPs among them, reduced to MDPs and to logistic DCMDPs."""

import dataclasses
from typing import NamedTuple

import numpy as np

from envs.errors import InputError
from envs.tabular_model import ROW_SUM_TOLERANCE, TabularModel
from envs.temperature import default_temperature

# A softmax cannot give probability 0. This is 0 in float32 next to a probability of 1.
_LEAST_PROBABILITY = 1e-9


class Mdp(NamedTuple):
    """A finite-horizon MDP with N states."""

    horizon: int
    reward: np.ndarray  # [N, A]
    transition: np.ndarray  # [N, A, N]
    initial: np.ndarray  # [N], the distribution of the first state


@dataclasses.dataclass(frozen=True, eq=False)
class MarkovDcmdp:
    """The context depends on the step before and on nothing earlier."""

    horizon: int
    reward: np.ndarray  # [S, A, X]
    transition: np.ndarray  # [S, A, X, S]
    context_transition: np.ndarray  # [S, A, X, X], P(x' | s, a, x)
    initial_contexts: np.ndarray  # [X]
    initial_state: int = 0

    def __post_init__(self) -> None:
        if np.ndim(self.reward) != 3:
            raise InputError(f"reward must have shape [S][A][X], got {list(np.shape(self.reward))}")
        states, _, contexts = entries = np.shape(self.reward)
        shapes = {
            "transition": (*entries, states),
            "context_transition": (*entries, contexts),
            "initial_contexts": (contexts,),
        }
        for name, shape in shapes.items():
            table = np.asarray(getattr(self, name))
            if table.shape != shape:
                raise InputError(f"{name} must have shape {list(shape)}, got {list(table.shape)}")
            if not ((table >= 0).all() and (np.abs(table.sum(-1) - 1) <= ROW_SUM_TOLERANCE).all()):
                raise InputError(f"{name} must hold probabilities that sum to 1 along its last axis")

    @classmethod
    def contextual(
        cls, horizon: int, reward: np.ndarray, transition: np.ndarray, context_probs: np.ndarray
    ) -> "MarkovDcmdp":
        """A contextual MDP (Hallak et al., 2015): the first context stays for the whole episode."""
        stay = np.broadcast_to(np.eye(len(context_probs)), (*np.shape(reward), len(context_probs)))
        return cls(horizon, reward, transition, stay, context_probs)

    def to_mdp(self, announced: bool = False) -> Mdp:
        """The MDP with the same optimal value.

        If the context is `announced` before the action, that is the paper's MDP on S × X, with state s X + x.
        Otherwise, as everywhere else here, the agent acts first. The state is then s with the (s, a, x)
        before it: m S + s, where m is 0 at the first step and 1 + (s A + a) X + x after it.
        """
        return self._announced_mdp() if announced else self._hidden_mdp()

    def to_logistic(self, temperature: float | None = None) -> TabularModel:
        """The same process as a logistic DCMDP with α = 0, whose features are the next context's log-odds."""
        temperature = temperature or default_temperature(0.0, self.horizon)

        def features(probs: np.ndarray) -> np.ndarray:
            logs = np.log(np.maximum(probs, _LEAST_PROBABILITY))
            return (logs[..., :-1] - logs[..., -1:]) / temperature

        return TabularModel.create(
            horizon=self.horizon,
            alpha=0.0,
            temperature=temperature,
            reward=self.reward,
            transition=self.transition,
            features=features(self.context_transition),
            initial_state=self.initial_state,
            initial_sigma=features(self.initial_contexts),
        )

    def _announced_mdp(self) -> Mdp:
        states, actions, contexts = np.shape(self.reward)
        size = states * contexts
        transition = np.einsum("saxt,saxy->sxaty", self.transition, self.context_transition)
        initial = np.outer(np.eye(states)[self.initial_state], self.initial_contexts)
        reward = np.swapaxes(self.reward, 1, 2).reshape(size, actions)
        return Mdp(self.horizon, reward, transition.reshape(size, actions, size), initial.ravel())

    def _hidden_mdp(self) -> Mdp:
        states, actions, contexts = np.shape(self.reward)
        probs = np.vstack(
            [self.initial_contexts, np.reshape(self.context_transition, (-1, contexts))]
        )  # [m, X]
        size = len(probs) * states
        remembered = np.eye(len(probs))[1:].reshape(states, actions, contexts, -1)
        transition = np.einsum("mx,saxn,saxt->msant", probs, remembered, self.transition)
        reward = np.einsum("mx,sax->msa", probs, self.reward).reshape(size, actions)
        return Mdp(
            self.horizon, reward, transition.reshape(size, actions, size), np.eye(size)[self.initial_state]
        )

"""The recommenders of the paper's §6: Attraction and Novelty."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.dcmdp import Environment, Observation, Outcome, Policy, Reference, Spec, State
from envs.embeddings import Embeddings, default_embeddings
from envs.errors import InputError, suggestion
from envs.logistic import aggregate, context_probs
from envs.temperature import default_temperature

# Each takes μ of every taste's liking of the movie shown, [X], and the context, and gives f, [M].
Dynamics = Callable[[Array, Array], Array]


def _attraction(liking: Array, context: Array) -> Array:
    return liking[:-1]


def _current_taste(liking: Array, context: Array) -> Array:
    return jnp.where(jnp.arange(len(liking) - 1) == context, liking[context], -liking[context])


def _novelty(liking: Array, context: Array) -> Array:
    return -_current_taste(liking, context)


DYNAMICS: dict[str, Dynamics] = {
    "attraction": _attraction,
    "novelty": _novelty,
    "current_taste": _current_taste,
}


class Visit(NamedTuple):
    """One user and one slate, fixed for an episode."""

    preferences: Array  # [X, d], the user's own last
    slate: Array  # [A, d]
    reward: Array  # [A, X], their dot products


class MovieLensEnv(Environment):
    """A user has X tastes. Which one judges the next movie depends on all that was shown before."""

    def __init__(
        self,
        dynamics: str = "attraction",
        embeddings: Embeddings | None = None,
        *,
        horizon: int = 300,
        alpha: float = 0.99,
        temperature: float | None = None,
        actions: int = 6,
        contexts: int = 7,
        seed: int = 0,
    ) -> None:
        if dynamics not in DYNAMICS:
            raise InputError(f"unknown dynamics '{dynamics}'{suggestion(dynamics, DYNAMICS)}")
        embeddings = embeddings or default_embeddings()
        self._users, self._movies = embeddings.users, embeddings.movies
        if len(self._users) < contexts:
            raise InputError(f"env.contexts is {contexts}, but the ratings have {len(self._users)} users")
        if len(self._movies) < actions:
            raise InputError(f"env.actions is {actions}, but the ratings have {len(self._movies)} movies")
        self._dynamics = DYNAMICS[dynamics]
        self._tastes = _assign_tastes(len(self._users), contexts - 1, seed)
        self.spec = Spec(
            horizon, actions, contexts, alpha, temperature or default_temperature(alpha, horizon)
        )

    def start(self, key: Array) -> Visit:
        user_key, slate_key = jax.random.split(key)
        user = jax.random.randint(user_key, (), 0, len(self._users))
        movies = jax.random.choice(slate_key, len(self._movies), (self.spec.num_actions,), replace=False)
        preferences = jnp.asarray(self._users)[jnp.asarray(self._tastes)[user]]
        slate = jnp.asarray(self._movies)[movies]
        return Visit(preferences, slate, jnp.matmul(slate, preferences.T, precision="highest"))

    def view(self, world: Visit) -> Observation:
        return Observation(shared=jnp.zeros(0), per_action=world.slate, per_context=world.preferences)

    def transition(self, key: Array, world: Visit, action: Array, context: Array, step: Array) -> Outcome:
        return Outcome(world, world.reward[action, context], self._features(world.reward[action], context))

    def _features(self, reward: Array, context: Array) -> Array:
        return self._dynamics(jnp.tanh(2 * reward), context)

    def references(self) -> dict[str, Reference]:
        return super().references() | {
            "last_context": lambda first: self._greedy_for_last_context,
            "myopic": lambda first: self._myopic_action,
            "best_constant": self._best_constant,
        }

    def _greedy_for_last_context(self, key: Array, state: State) -> Array:
        # Before any context is seen, -1 picks the user's own taste.
        return jnp.argmax(state.world.reward[:, state.last_context])

    def _myopic_action(self, key: Array, state: State) -> Array:
        return jnp.argmax(jnp.sum(state.world.reward * context_probs(state.sigma, self.spec.temperature), -1))

    def _best_constant(self, first: State) -> Policy:
        best = jnp.argmax(jax.vmap(self._mean_field_return)(first.world.reward))
        return lambda key, state: best

    def _mean_field_return(self, reward: Array) -> Array:
        """The return of repeating one movie, if σ moved by its expected features at every step."""
        features = jax.vmap(self._features, (None, 0))(reward, jnp.arange(len(reward)))

        def step(sigma: Array, _: None) -> tuple[Array, Array]:
            probs = context_probs(sigma, self.spec.temperature)
            return aggregate(sigma, jnp.sum(probs[:, None] * features, 0), self.spec.alpha), jnp.sum(
                probs * reward
            )

        return jax.lax.scan(step, self.initial_sigma(), length=self.spec.horizon)[1].sum()


def _assign_tastes(users: int, others: int, seed: int) -> np.ndarray:
    """For each user, `others` distinct other users and then the user, [U, X]."""
    # Unlike NumPy's Generator, RandomState promises the same stream in every release.
    random = np.random.RandomState(seed)
    tastes = np.arange(users)[:, None]
    for taken in range(1, others + 1):
        drawn = random.randint(users - taken, size=users)
        for excluded in np.sort(tastes, axis=1).T:
            drawn += drawn >= excluded
        tastes = np.column_stack([drawn, tastes])
    return tastes.astype(np.int32)

"""The recommenders of the paper's §6: Attraction and Novelty."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from envs.dcmdp import (
    Bounds,
    Environment,
    Observation,
    Outcome,
    Policy,
    Reference,
    Spec,
    State,
    aggregate,
    context_probs,
)
from envs.embeddings import Embeddings, default_embeddings
from envs.errors import InputError, suggestion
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
    """One user, and the slate that is on offer."""

    preferences: Array  # [X, d], the user's own last
    slate: Array  # [A, d]
    reward: Array  # [A, X], their dot products


class MovieLensEnv(Environment):
    """A user has X tastes. Which one judges the next movie depends on all that was shown before.

    Args:
        fresh_slate: whether every step has a new slate. The paper's users keep one for the episode.
        leave_rate: the chance that the user leaves after a movie is this times 1 - μ, where μ, from -1 to
            1, is how much the taste that judged it liked it. The paper's users never leave.
    """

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
        fresh_slate: bool = False,
        leave_rate: float = 0.0,
    ) -> None:
        if dynamics not in DYNAMICS:
            raise InputError(f"unknown dynamics '{dynamics}'{suggestion(dynamics, DYNAMICS)}")
        embeddings = embeddings or default_embeddings()
        self._users, self._movies = embeddings.users, embeddings.movies
        if len(self._users) < contexts:
            raise InputError(f"env.contexts is {contexts}, but the ratings have {len(self._users)} users")
        if len(self._movies) < actions:
            raise InputError(f"env.actions is {actions}, but the ratings have {len(self._movies)} movies")
        if not 0 <= leave_rate <= 0.5:
            raise InputError(f"leave_rate must be from 0 to 0.5, got {leave_rate!r}")
        # A number, so that one compiled program serves them all.
        self.dynamics_index: ArrayLike = list(DYNAMICS).index(dynamics)
        self._tastes = _assign_tastes(len(self._users), contexts - 1, seed)
        self._fresh_slate, self._leave_rate = fresh_slate, leave_rate
        temperature = temperature or default_temperature(alpha, horizon)
        self.spec = Spec(horizon, actions, contexts, alpha, temperature, terminates=leave_rate > 0)

    def start(self, key: Array) -> Visit:
        user_key, slate_key = jax.random.split(key)
        user = jax.random.randint(user_key, (), 0, len(self._users))
        movies = jax.random.choice(slate_key, len(self._movies), (self.spec.num_actions,), replace=False)
        return self._offer(jnp.asarray(self._users)[jnp.asarray(self._tastes)[user]], movies)

    def _offer(self, preferences: Array, movies: Array) -> Visit:
        slate = jnp.asarray(self._movies)[movies]
        return Visit(preferences, slate, jnp.matmul(slate, preferences.T, precision="highest"))

    def view(self, world: Visit) -> Observation:
        return Observation(shared=jnp.zeros(0), per_action=world.slate, per_context=world.preferences)

    def observation_bounds(self) -> Bounds:
        # The vectors have length 1, but only up to rounding.
        movie, user = (max(1.0, float(np.abs(table).max())) for table in (self._movies, self._users))
        return {"per_action": (-movie, movie), "per_context": (-user, user)}

    def transition(self, key: Array, world: Visit, action: Array, context: Array, step: Array) -> Outcome:
        slate_key, leave_key = jax.random.split(key)
        reward, following = world.reward[action, context], world
        if self._fresh_slate:
            movies = _distinct_draws(slate_key, len(self._movies), self.spec.num_actions)
            following = self._offer(world.preferences, movies)
        leaves = self.spec.terminates and jax.random.bernoulli(
            leave_key, self._leave_rate * (1 - _liking(reward))
        )
        return Outcome(following, reward, self._features(world.reward[action], context), leaves)

    def _features(self, reward: Array, context: Array) -> Array:
        of_each = [dynamics(_liking(reward), context) for dynamics in DYNAMICS.values()]
        return jax.lax.select_n(jnp.asarray(self.dynamics_index, int), *of_each)

    def references(self) -> dict[str, Reference]:
        references = super().references() | {
            "last_context": lambda first: self._greedy_for_last_context,
            "myopic": lambda first: self._myopic_action,
        }
        # No movie can be repeated if it is offered only once.
        return references if self._fresh_slate else references | {"best_constant": self._best_constant}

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

        def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            sigma, present = carry
            probs = context_probs(sigma, self.spec.temperature)
            stays = 1 - self._leave_rate * jnp.sum(probs * (1 - _liking(reward)))
            sigma = aggregate(sigma, jnp.sum(probs[:, None] * features, 0), self.spec.alpha)
            return (sigma, present * stays), present * jnp.sum(probs * reward)

        return jax.lax.scan(step, (self.initial_sigma(), jnp.ones(())), length=self.spec.horizon)[1].sum()


def _liking(reward: Array) -> Array:
    """μ."""
    return jnp.tanh(2 * reward)


def _distinct_draws(key: Array, total: int, count: int) -> Array:
    """`count` of `total` in random order, by the first swaps of a shuffle. `choice` would sort them all."""

    def swap(order: Array, places: Array) -> tuple[Array, Array]:
        return order.at[places[1]].set(order[places[0]]), order[places[1]]

    first = jnp.arange(count)
    places = jnp.column_stack([first, jax.random.randint(key, (count,), first, total)])
    return jax.lax.scan(swap, jnp.arange(total), places)[1]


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

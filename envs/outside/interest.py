"""RecSim's interest evolution (Ie et al., 2019), ported from its equations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.dcmdp import Observation
from envs.logistic_env import LogisticEnv

DOCUMENTS, SLATE_SIZE = 10, 3
QUALITY = np.append(np.linspace(-3, 0, 14), np.linspace(0, 3, 6)).astype(np.float32)  # each topic's mean
BUDGET, LENGTH, QUALITY_NOISE, REFUND = 200.0, 4.0, 0.1, 0.9 / 3.4
NO_CLICK_WEIGHT, NO_CLICK_COST, INTEREST_STEP = 2.0, 0.5, 0.3
CLICKED = 0  # the other context is an item that was passed over


class User(NamedTuple):
    interests: Array  # [topics], from -1 to 1
    budget: Array  # [], hidden
    topics: Array  # [A], of the documents on offer


def interest_evolution(horizon: int = 400) -> LogisticEnv:
    """A user watches at most one of three documents, and a good one gives back some of the time that it took.

    The original has no horizon. A user who never clicks has spent the budget after 400 steps.
    """

    def offered(key: Array) -> Array:
        return jax.random.randint(key, (DOCUMENTS,), 0, len(QUALITY))

    def start(key: Array) -> User:
        user_key, documents_key = jax.random.split(key)
        interests = jax.random.uniform(user_key, QUALITY.shape, minval=-1)
        return User(interests, jnp.float32(BUDGET), offered(documents_key))

    def draw_context(key: Array, user: User, slate: Array) -> Array:
        weights = jnp.append(user.interests[user.topics[slate]] + 1, NO_CLICK_WEIGHT)
        return (jnp.arange(SLATE_SIZE) != jax.random.categorical(key, jnp.log(weights))).astype(int)

    def watched(user: User, slate: Array, context: Array) -> Array:
        return jnp.any(context == CLICKED) * jnp.minimum(user.budget, LENGTH)

    def transition(key: Array, user: User, slate: Array, context: Array) -> User:
        quality_key, sign_key, documents_key = jax.random.split(key, 3)
        clicked, topic = jnp.any(context == CLICKED), user.topics[slate[jnp.argmax(context == CLICKED)]]
        quality = jnp.asarray(QUALITY)[topic] + QUALITY_NOISE * jax.random.normal(quality_key)
        spent = jnp.where(clicked, watched(user, slate, context) * (1 - REFUND * quality), NO_CLICK_COST)
        interest = user.interests[topic]
        sign = jnp.where(jax.random.bernoulli(sign_key, (interest + 1) / 2), 1, -1)
        moved = interest + clicked * sign * INTEREST_STEP * (1 - jnp.abs(interest)) * (1 - interest)
        return User(
            user.interests.at[topic].set(jnp.clip(moved, -1, 1)), user.budget - spent, offered(documents_key)
        )

    def observe(user: User) -> Observation:
        return Observation(user.interests, action_features=jax.nn.one_hot(user.topics, len(QUALITY)))

    return LogisticEnv(
        start=start,
        reward=watched,
        transition=transition,
        draw_context=draw_context,
        terminal=lambda user: user.budget <= 0,
        observe=observe,
        horizon=horizon,
        actions=DOCUMENTS,
        contexts=2,
        slate_size=SLATE_SIZE,
        references={
            "myopic": lambda key, user: jax.lax.top_k(user.interests[user.topics], SLATE_SIZE)[1],
            "best_quality": lambda key, user: jax.lax.top_k(jnp.asarray(QUALITY)[user.topics], SLATE_SIZE)[1],
        },
    )

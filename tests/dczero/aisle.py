"""A task with slates whose mean rewards are known in closed form."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from envs import LogisticEnv, Observation

APPEAL = np.array([1.0, 0.8, 6.0, 0.3, 0.5, 3.0], np.float32)
PRICE = np.array([1.0, 0.9, 0.1, 0.5, 0.3, 0.2], np.float32)
NOTICED = np.array([0.4, 1.0], np.float32)
SLATES = np.array(list(itertools.permutations(range(6), 2)))


def chances(slate):
    """Of buying each item. The customer buys at most one."""
    weights = jnp.asarray(APPEAL)[slate] * NOTICED
    return weights / (1 + weights.sum(-1, keepdims=True))


def mean_reward(slate):
    return np.sum(chances(slate) * PRICE[slate], -1)


def make(horizon=4, masked=False):
    """Context 0 is a purchase. If `masked`, another item is out of stock at each step."""

    def draw_context(key, step, slate):
        bought = jax.random.categorical(key, jnp.log(jnp.append(chances(slate), 1 - chances(slate).sum())))
        return (jnp.arange(2) != bought).astype(int)

    return LogisticEnv(
        start=0,
        reward=lambda step, slate, context: (context == 0) @ jnp.asarray(PRICE)[slate],
        transition=lambda key, step, slate, context: step + 1,
        observe=lambda step: Observation(
            jnp.zeros(0), available=jnp.arange(6) != step % 6 if masked else None
        ),
        draw_context=draw_context,
        horizon=horizon,
        actions=6,
        contexts=2,
        slate_size=2,
        references={"fixed": lambda key, step: (jnp.array([2, 5]) + masked * (step % 3 == 2)) % 6},
    )

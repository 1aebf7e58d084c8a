"""A small Gymnasium simulator with every part of the interface, and an agent that is quick to compile."""

import os

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import dczero

ITEMS = 3


class Shop(gymnasium.Env):
    """A sale pays the item's price. The user leaves by chance, and the item just shown is out of stock."""

    def __init__(self, leaving=0.2):
        self.leaving, self.action_space = leaving, spaces.Discrete(ITEMS, start=10)
        self.observation_space = spaces.Dict(
            shared=spaces.Box(0, 1, (1,)), action_features=spaces.Box(0, 1, (ITEMS, 1))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = np.ones(ITEMS, np.int8)
        return self.show(), {"action_mask": self.stock}

    def step(self, action):
        if os.environ.get("SHOP_IS_SHUT") and self.np_random_seed > 100:
            raise RuntimeError("the shop is shut")
        item = action - 10
        assert self.stock[item]
        sold = self.np_random.random() < 0.8
        reward, self.stock = sold * self.prices[item, 0], (np.arange(ITEMS) != item).astype(np.int8)
        left = self.np_random.random() < self.leaving
        return self.show(), reward, left, False, {"action_mask": self.stock, "context": int(sold)}

    def show(self):
        self.prices = self.np_random.random((ITEMS, 1), np.float32)
        return {"shared": self.prices.mean(0), "action_features": self.prices}


def make(leaving: float = 0.2):
    return gymnasium.wrappers.TimeLimit(Shop(leaving), 8)


class Greedy(dczero.Agent):
    """Learns whether a higher price pays more, and counts the steps that it was given."""

    def init(self, key, observation):
        return jnp.float32(-0.01), jnp.int32(0)

    def first_memory(self, weights, observation):
        return ()

    def act(self, weights, memory, observation, key, explore):
        scores = weights * observation.action_features[:, 0] + explore * jax.random.gumbel(key, (ITEMS,))
        return dczero.Choice(jnp.where(observation.available, scores, -jnp.inf).argmax()), memory

    def learn(self, weights, steps, episodes, key):
        prices = jnp.take_along_axis(
            episodes.observation.action_features[..., 0], episodes.action[..., None], 2
        )
        gain = jnp.mean((prices[..., 0] - 0.5) * episodes.reward, where=episodes.valid)
        steps += episodes.valid.sum()
        return weights + gain, steps, {"steps_given": steps}

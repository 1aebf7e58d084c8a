import gymnasium
import numpy as np


class Parcels(gymnasium.Env):
    """Three parcels pay 1, 2 and 4. A second visit costs 9."""

    observation_space = gymnasium.spaces.MultiBinary(3)
    action_space = gymnasium.spaces.Discrete(3)

    def action_masks(self):
        return self.waiting > 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waiting = np.ones(3, np.int8)
        return self.waiting, {}

    def step(self, action):
        reward = 2**action if self.waiting[action] else -9
        self.waiting[action] = 0
        return self.waiting, reward, not self.waiting.any(), False, {}


def make():
    return gymnasium.wrappers.TimeLimit(Parcels(), 3)

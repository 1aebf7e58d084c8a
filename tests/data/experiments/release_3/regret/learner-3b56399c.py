import jax.numpy as jnp

import tabular


class Toss(tabular.Policy):
    def action_probs(self, memory, step, state):
        return jnp.array([0.5, 0.5])


class Coin(tabular.Learner):
    def __init__(self, known):
        pass

    def start(self, episodes):
        return ()

    def plan(self, state):
        return Toss()

    def observe(self, state, episode, index):
        return state

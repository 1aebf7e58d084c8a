import jax
import jax.numpy as jnp

import dczero


class Bandit(dczero.Agent):
    search_space = {"step_size": {"low": 0.01, "high": 1, "scale": "log"}, "noise": [0.1, 1.0]}

    def __init__(self, spec, step_size=0.5, noise=1.0):
        super().__init__(spec)
        self.step_size, self.noise = step_size, noise

    def init(self, key, observation):
        return jnp.zeros(self.spec.num_actions), None

    def act(self, values, memory, observation, key, explore):
        noise = explore * self.noise * jax.random.normal(key, values.shape)
        return dczero.Choice(jnp.argmax(values + noise)), None

    def learn(self, values, state, episodes, key):
        taken = jax.nn.one_hot(episodes.action, len(values))
        errors = (taken * (episodes.reward[..., None] - values)).mean((0, 1))
        return values + self.step_size * errors, None, {}

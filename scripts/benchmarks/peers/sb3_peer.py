"""sb3-contrib's RecurrentPPO on a recommender. `recommender.py` describes its argument."""

from typing import Any

import gymnasium
import jax
import numpy as np
import torch
from jax import Array
from recommender import ENV, EPISODES, INPUTS, RACE, SPEC, evaluation_episodes, inputs, race
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import VecEnv

from envs.dcmdp import State

SETTINGS = RACE["settings"]


@jax.jit
def step_all(keys: Array, states: State, actions: Array) -> tuple[State, Array, Array]:
    states, feedback = jax.vmap(ENV.step)(keys, states, actions)
    return states, jax.vmap(inputs)(states), feedback.reward


@jax.jit
def new_episodes(number: int) -> tuple[State, Array]:
    key = jax.random.fold_in(jax.random.key(RACE["seed"]), number)
    keys = jax.random.split(key, (SPEC.horizon + 1, SETTINGS["episodes"]))
    return jax.vmap(ENV.reset)(keys[-1]), keys[:-1]


look = jax.jit(jax.vmap(inputs))


class Recommenders(VecEnv):
    """One compiled call steps all episodes, so that the environment is a small share of the time."""

    def __init__(self) -> None:
        self.rounds = 0
        box = gymnasium.spaces.Box(-np.inf, np.inf, (INPUTS,))
        super().__init__(SETTINGS["episodes"], box, gymnasium.spaces.Discrete(SPEC.num_actions))

    def reset(self) -> np.ndarray:
        self.rounds += 1
        self.states, keys = new_episodes(self.rounds)
        self.keys = list(keys)[::-1]
        return np.array(look(self.states))

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        self.states, seen, rewards = step_all(self.keys.pop(), self.states, self.actions)
        ended = np.full(self.num_envs, not self.keys)
        seen = np.array(seen) if self.keys else self.reset()
        return seen, SETTINGS["reward_scale"] * np.array(rewards), ended, [{} for _ in ended]

    def get_attr(self, *given: Any, **more: Any) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


def main() -> None:
    # A second thread only slows networks this small.
    torch.set_num_threads(1)
    steps = SETTINGS["episodes"] * SPEC.horizon
    width = SETTINGS["width"]
    model = RecurrentPPO(
        "MlpLstmPolicy",
        Recommenders(),
        learning_rate=SETTINGS["learning_rate"],
        n_steps=SPEC.horizon,
        batch_size=steps // SETTINGS["minibatches"],
        n_epochs=SETTINGS["epochs"],
        gamma=SETTINGS["discount"],
        gae_lambda=SETTINGS["gae_lambda"],
        ent_coef=SETTINGS["entropy_weight"],
        policy_kwargs={"lstm_hidden_size": width, "net_arch": [width]},
        seed=RACE["seed"],
        device="cpu",
    )

    def train() -> int:
        model.learn(steps, reset_num_timesteps=False)
        return steps

    def evaluate() -> float:
        states, keys = evaluation_episodes()
        memory = None
        total = 0.0
        seen = look(states)
        for step_keys in keys:
            actions, memory = model.predict(np.array(seen), memory, deterministic=True)
            states, seen, rewards = step_all(step_keys, states, actions)
            total += np.sum(np.array(rewards))
        return float(total / EPISODES)

    race(train, evaluate)


if __name__ == "__main__":
    main()

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import dczero.gym  # noqa: F401
from envs import InputError, load_model

NAMES = [name for name in gymnasium.registry if name.startswith("dczero/") and "Custom" not in name]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_every_environment_passes_gymnasiums_check(name):
    env = gymnasium.make(name)
    check_env(env.unwrapped)
    assert env.reset(seed=0)[0] in env.observation_space


def play(env, seed, action):
    steps = [(env.reset(seed=seed)[0], 0.0, False, False, {})]
    while not any(steps[-1][2:4]):
        steps.append(env.step(action))
    return steps


def test_the_horizon_terminates_and_the_rewards_are_the_models():
    env, model = gymnasium.make("dczero/Custom-v0", model="needs_history"), load_model("needs_history")
    observations, rewards, terminated, truncated, infos = zip(*play(env, 0, 1), strict=True)
    assert terminated == (False,) * model.horizon + (True,) and not any(truncated)
    np.testing.assert_allclose([seen[-1] for seen in observations], np.linspace(0, 1, model.horizon + 1))
    np.testing.assert_allclose(rewards[1:], [model.reward[0, 0, 1, info["context"]] for info in infos[1:]])
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_a_takeover_terminates_and_only_an_outside_limit_truncates():
    env = gymnasium.make("dczero/Driver-v0", max_episode_steps=8)
    endings = [play(env, seed, 2)[-1] for seed in range(20)]
    assert all(terminated == (info["context"] == 0) for _, _, terminated, _, info in endings)
    assert {ending[2:4] for ending in endings} >= {(True, False), (False, True)}
    env.reset()
    with pytest.raises(ValueError, match="action must be in"):
        env.step(3)
    with pytest.raises(InputError, match="did you mean 'alpha'"):
        gymnasium.make("dczero/Novelty-v0", alpah=0.5)

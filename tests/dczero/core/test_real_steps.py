"""Rewards in observations, and episodes of unequal lengths, in compiled environments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dczero
from dczero.core.rollout import play_episode, reference_actor
from dczero.runs.figures.learning_curve import aligned
from envs import LogisticEnv, Spec
from envs.dcmdp import episode_keys


def noisy(horizon, leaving):
    return LogisticEnv(
        start=1.0,
        reward=lambda key, state, action, context: action + jax.random.normal(key),
        transition=lambda key, state, action, context: jax.random.uniform(key),
        terminal=lambda state: state < leaving,
        horizon=horizon,
        actions=2,
        contexts=1,
    )


def played(env, count):
    actor = reference_actor(lambda first: lambda key, state: jnp.int32(1))
    keys = jax.random.split(jax.random.key(0), count)
    return keys, jax.jit(jax.vmap(lambda key: play_episode(env, actor, key)[0]))(keys)


def test_a_reward_is_random_and_is_seen_at_the_next_step():
    episodes = played(noisy(50, -1), 200)[1]
    assert (episodes.reward.mean(), episodes.reward.std()) == pytest.approx((1, 1), abs=0.04)
    following = episodes.observation.shared[:, 1:, 0]
    assert abs(np.corrcoef(following.ravel(), episodes.reward[:, :-1].ravel())[0, 1]) < 0.04
    np.testing.assert_array_equal(
        episodes.observation.last_reward, np.pad(episodes.reward[:, :-1], [(0, 0), (1, 0)])
    )


def test_stopping_at_the_last_ending_loses_no_step():
    keys, episodes = played(env := noisy(1000, 0.2), 6)
    move = jax.jit(env.step)
    for key, rewards, valid in zip(keys, episodes.reward, episodes.valid, strict=True):
        reset_key, step_keys, _ = episode_keys(key, 1000)
        state, expected = env.reset(reset_key), []
        while not state.done:
            state, feedback = move(step_keys[len(expected)], state, 1)
            expected.append(feedback.reward)
        np.testing.assert_allclose(rewards[valid], expected, rtol=1e-5)


@pytest.mark.parametrize("horizon", [20, 64, 500, 100_000])
def test_leaving_out_padding_keeps_every_step_and_the_next(horizon):
    spec = Spec(horizon, 2, 1, 0.0, 1.0, terminates=True)
    kept = jax.jit(lambda longest: dczero.without_padding(spec, jnp.arange(horizon) < longest, jnp.int32))
    for longest in {
        1,
        horizon,
        *np.random.default_rng(0).integers(1, min(horizon, 600), 40),
        min(32, horizon),
    }:
        assert min(longest + 1, horizon) <= kept(longest) <= min(horizon, max(32, 16 * (longest + 1)))


def test_curves_are_joined_at_their_nearest_steps_and_end_at_their_results():
    curves = aligned({0: {0: 0, 530: 1, 1020: 2}, 1: {0: 3, 510: 4, 990: 5, 1400: 6}})
    assert curves == {0: {0: 0, 530: 1, 1020: 2}, 1: {0: 3, 530: 4, 1020: 6}}

import dataclasses
import itertools

import jax
import numpy as np
import pytest
import scipy.stats

from dczero.core.rollout import play_episode, reference_actor
from envs import InputError
from envs.embeddings import default_embeddings
from envs.movielens import MovieLensEnv


@pytest.mark.parametrize("dynamics", ["attraction", "novelty", "current_taste"])
def test_rewards_and_sigma_follow_from_what_is_observed(dynamics):
    env = MovieLensEnv(dynamics, horizon=40, alpha=0.9)
    step, state = jax.jit(env.step), env.reset(jax.random.key(1))
    seen = env.observe(state)
    liking = np.asarray(seen.per_context, float) @ np.asarray(seen.per_action, float).T
    features = []
    for number, action in enumerate(np.random.default_rng(0).integers(6, size=40)):
        state, feedback = step(jax.random.key(number), state, action)
        j = int(feedback.context)
        assert feedback.reward == pytest.approx(liking[j, action], abs=1e-6)
        mu = np.tanh(2 * liking[:, action])
        features.append(
            {
                "attraction": [mu[i] for i in range(6)],
                "novelty": [-mu[j] if i == j else mu[j] for i in range(6)],
                "current_taste": [mu[j] if i == j else -mu[j] for i in range(6)],
            }[dynamics]
        )
    np.testing.assert_allclose(state.sigma, 0.9 ** np.arange(39, -1, -1) @ np.array(features), atol=1e-5)
    assert env.spec.temperature == pytest.approx(sum(0.9**t for t in range(80)) ** -0.5)


def test_a_user_keeps_distinct_tastes_and_a_slate_has_distinct_movies():
    embeddings = default_embeddings()
    few = dataclasses.replace(embeddings, users=embeddings.users[:8], movies=embeddings.movies[:7])

    def draw(seed):
        visits = jax.vmap(MovieLensEnv(embeddings=few, seed=seed).start)(
            jax.random.split(jax.random.key(0), 200)
        )
        tastes = np.argmax(np.asarray(visits.preferences) @ few.users.T, axis=-1)
        return tastes, np.argmax(np.asarray(visits.slate) @ few.movies.T, axis=-1)

    tastes, slates = draw(seed=0)
    assert all(len(set(row)) == 7 for row in tastes) and all(len(set(row)) == 6 for row in slates)
    assert len(np.unique(tastes, axis=0)) == len(set(tastes[:, -1])) == 8
    other, _ = draw(seed=1)
    assert (other[:, -1] == tastes[:, -1]).all() and (other != tastes).any()


@pytest.mark.parametrize(
    ("dynamics", "alpha", "expected"),
    [
        ("attraction", 0.99, [14.2, 81.4, 102.0, 116.9]),
        ("attraction", 0.5, [2.7, 28.0, 60.0, 63.3]),
        ("novelty", 0.99, [-7.7, 10.1, 21.1, 8.0]),
    ],
)
@pytest.mark.slow
def test_references_match_a_separate_simulation(dynamics, alpha, expected):
    env = MovieLensEnv(dynamics, alpha=alpha)
    actors = [reference_actor(each) for each in env.references().values()]
    play = jax.jit(
        jax.vmap(lambda key: [play_episode(env, actor, key)[0].reward.sum() for actor in actors]),
        compiler_options={"xla_backend_optimization_level": 2},
    )
    assert list(env.references()) == ["random", "last_context", "myopic", "best_constant"]
    np.testing.assert_allclose(
        np.mean(play(jax.random.split(jax.random.key(0), 3000)), axis=1), expected, atol=2.5
    )


@pytest.mark.parametrize(
    ("sizes", "key"), [({"contexts": 700}, "env.contexts"), ({"actions": 2000}, "env.actions")]
)
def test_too_few_users_or_movies_are_refused(sizes, key):
    with pytest.raises(InputError, match=key):
        MovieLensEnv(**sizes)


def test_a_fresh_slate_is_a_uniform_draw_of_distinct_movies_for_the_same_user():
    embeddings = dataclasses.replace(default_embeddings(), movies=default_embeddings().movies[:5])
    env = MovieLensEnv(embeddings=embeddings, actions=3, fresh_slate=True)
    first = env.reset(jax.random.key(0))
    moved = jax.jit(jax.vmap(lambda key: env.step(key, first, 0)[0].world))(
        jax.random.split(jax.random.key(1), 6000)
    )
    assert (moved.preferences == first.world.preferences).all() and "best_constant" not in env.references()
    np.testing.assert_allclose(moved.reward, moved.slate @ first.world.preferences.T, atol=1e-6)
    slates, counts = np.unique(np.argmax(moved.slate @ embeddings.movies.T, -1), axis=0, return_counts=True)
    assert sorted(map(tuple, slates)) == sorted(itertools.permutations(range(5), 3))
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


def test_users_leave_more_often_after_a_movie_that_they_dislike():
    env = MovieLensEnv(leave_rate=0.3)

    def first_steps(keys):
        return jax.vmap(env.step, (0, None, None))(keys[1:], env.reset(keys[0]), 0)[1]

    feedback = jax.jit(jax.vmap(first_steps))(jax.random.split(jax.random.key(0), (200, 101)))
    for side in feedback.reward > 0, feedback.reward < 0:
        expected = 0.3 * (1 - np.tanh(2 * feedback.reward[side]))
        assert feedback.terminated[side].mean() == pytest.approx(expected.mean(), abs=0.015)
    assert env.spec.terminates and not MovieLensEnv().spec.terminates

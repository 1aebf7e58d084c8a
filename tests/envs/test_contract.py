"""What every environment must satisfy. A new one is added to ENVIRONMENTS."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

from envs import TabularEnv, TabularModel, check_contract, driver, load_model
from envs.movielens import MovieLensEnv


def fragile_model():
    """Changes with the step, and falls into a terminal state in context 0."""
    random = np.random.default_rng(0)
    reward = random.uniform(size=(5, 2, 2, 2))
    reward[:, 1] = 0
    transition = np.zeros((2, 2, 2, 2))
    transition[0, :, 1, 0] = transition[0, :, 0, 1] = transition[1, ..., 1] = 1
    return TabularModel.create(
        horizon=5,
        alpha=1,
        reward=reward,
        transition=transition,
        features=random.normal(size=(5, 2, 2, 2, 1)),
        initial_sigma=[-3],
        terminal_states=[1],
    )


ENVIRONMENTS = {
    "attraction": lambda: MovieLensEnv("attraction", horizon=12, temperature=1.0),
    "novelty": lambda: MovieLensEnv("novelty", horizon=12, alpha=0.5, actions=3, contexts=4),
    "current_taste": lambda: MovieLensEnv("current_taste", horizon=12, alpha=0.0),
    "head_start": lambda: TabularEnv(load_model("head_start")),
    "fragile": lambda: TabularEnv(fragile_model()),
    "driver": lambda: driver.make(horizon=12, alpha=0.5),
}
EPISODES = 500


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def played(request):
    """Random episodes that go two steps past the horizon. Arrays start with [episodes, steps]."""
    env = ENVIRONMENTS[request.param]()
    spec = env.spec

    def step(state, key):
        action = jax.random.randint(jax.random.fold_in(key, 1), (), 0, spec.num_actions)
        moved, feedback = env.step(key, state, action)
        outcome = env.transition(key, state.world, action, feedback.context, state.step)
        return moved, {
            "state": state,
            "moved": moved,
            "action": action,
            "feedback": feedback,
            "features": outcome.features,
            "observation": env.observe(state),
            "with_other_sigma": env.observe(state._replace(sigma=state.sigma + 1)),
            "context_of_other_action": env.step(key, state, (action + 1) % spec.num_actions)[1].context,
        }

    @jax.jit
    @jax.vmap
    def play(key):
        return jax.lax.scan(step, env.reset(key), jax.random.split(key, spec.horizon + 2))[1]

    keys = jax.random.split(jax.random.key(0), EPISODES)
    return env, jax.device_get(play(keys)), jax.device_get(play(keys[::-1]))


@pytest.mark.slow
def test_an_episode_depends_on_its_key_alone(played):
    _, run, backwards = played
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b[::-1], atol=1e-6), run, backwards)
    assert len(np.unique(run["feedback"].context, axis=0)) > 1


@pytest.mark.slow
def test_the_public_check_finds_no_fault(played):
    assert check_contract(played[0]) is None


def test_values_keep_to_the_spec(played):
    env, run, _ = played
    spec, observation = env.spec, run["observation"]
    assert run["features"].shape[2:] == run["state"].sigma.shape[2:] == (spec.num_features,)
    assert np.abs(run["features"]).max() <= spec.feature_bound + 1e-6
    assert np.abs(run["feedback"].reward).max() <= spec.reward_bound + 1e-6
    assert set(run["feedback"].context.flat) == set(range(spec.num_contexts))
    assert run["feedback"].terminated.any() == spec.terminates
    assert observation.shared.ndim == 3
    assert observation.per_action is None or observation.per_action.shape[2] == spec.num_actions
    assert observation.per_context is None or observation.per_context.shape[2] == spec.num_contexts


def test_sigma_is_the_discounted_sum_of_features(played):
    env, run, _ = played
    for step in range(env.spec.horizon):
        decay = env.spec.alpha ** np.arange(step + 1)[::-1]
        expected = decay[0] * np.asarray(env.initial_sigma()) + np.einsum(
            "t,etm->em", decay[1:], run["features"][:, :step]
        )
        valid = run["feedback"].valid[:, step]
        np.testing.assert_allclose(run["state"].sigma[valid, step], expected[valid], atol=1e-5)


def test_contexts_follow_the_softmax_and_not_the_action(played):
    env, run, _ = played
    valid = run["feedback"].valid
    logits = np.pad(env.spec.temperature * run["state"].sigma[valid].astype(float), [(0, 0), (0, 1)])
    probs, contexts = scipy.special.softmax(logits, axis=1), run["feedback"].context[valid]
    # A randomised probability integral transform is uniform exactly when the probabilities are right.
    rows, jitter = np.arange(len(probs)), np.random.default_rng(0).uniform(size=len(probs))
    ranks = probs.cumsum(1)[rows, contexts] - jitter * probs[rows, contexts]
    assert scipy.stats.kstest(ranks, "uniform").pvalue > 1e-3
    surprise = -np.log(probs[rows, contexts]) - scipy.stats.entropy(probs, axis=1)
    assert abs(surprise.mean()) < 4 * scipy.stats.sem(surprise)
    np.testing.assert_array_equal(run["feedback"].context, run["context_of_other_action"])


def test_an_observation_shows_the_last_step_and_hides_sigma(played):
    _, run, _ = played
    observation, valid = run["observation"], run["feedback"].valid[:, :-1]
    jax.tree.map(np.testing.assert_array_equal, observation, run["with_other_sigma"])
    assert (observation.last_action[:, 0] == -1).all() and (observation.last_context[:, 0] == -1).all()
    np.testing.assert_array_equal(observation.last_action[:, 1:][valid], run["action"][:, :-1][valid])
    np.testing.assert_array_equal(
        observation.last_context[:, 1:][valid], run["feedback"].context[:, :-1][valid]
    )
    np.testing.assert_array_equal(observation.step[:, 1:], valid.cumsum(1))


def test_nothing_happens_after_the_end(played):
    env, run, _ = played
    feedback = run["feedback"]
    ended_before = feedback.terminated.cumsum(1) - feedback.terminated > 0
    over = ended_before | (np.arange(env.spec.horizon + 2) >= env.spec.horizon)
    np.testing.assert_array_equal(feedback.valid, ~over)
    assert not feedback.reward[over].any() and not feedback.terminated[over].any()
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[over], b[over]), run["state"], run["moved"])


def test_references_choose_legal_actions(played):
    env, run, _ = played
    first = jax.tree.map(lambda part: jnp.asarray(part[0, 0]), run["state"])
    assert "random" in env.references()
    for reference in env.references().values():
        assert 0 <= reference(first)(jax.random.key(0), first) < env.spec.num_actions

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dczero.agents import build_agent
from dczero.config.loading import load_config
from dczero.config.train import TrainConfig
from dczero.networks.percept import perceive
from dczero.training.acting import Episode
from dczero.training.learning import BATCH_AXIS, Learner
from dczero.training.replay import add_episodes, empty_replay
from envs import TabularEnv, load_model

CAPACITY = 8192
KEY = jax.random.key(0)


def random_episodes(env, count):
    def step(state, key):
        action = jax.random.randint(jax.random.fold_in(key, 1), (), 0, env.spec.num_actions)
        moved, feedback = env.step(key, state, action)
        return moved, (Episode(perceive(env.observe(state)), action, feedback, None, None), state.sigma)

    def play(key):
        return jax.lax.scan(step, env.reset(key), jax.random.split(key, env.spec.horizon))[1]

    return jax.jit(jax.vmap(play))(jax.random.split(KEY, count))


@pytest.fixture(scope="module")
def fits():
    """The ensemble's boxes after few and after many random episodes of a model with known features."""
    model = load_model("needs_history", initial_sigma=[1.5])
    env = TabularEnv(model)
    overrides = [
        "ensemble.size=5",
        "ensemble.batch_size=256",
        "ensemble.replay_ratio=3000",
        "optimizer.decay_steps=768",
    ]
    learner = Learner(
        build_agent(load_config(TrainConfig, "tabular", [*overrides, "optimizer.final_share=0"]), env.spec)
    )
    ensemble = learner.agent.ensemble

    key, (episodes, sigmas) = KEY, random_episodes(env, CAPACITY)
    first = jax.tree.map(lambda part: part[0], episodes)
    percept = jax.tree.map(lambda part: part[0], first.percept)

    def fit(count):
        replay = add_episodes(key, empty_replay(first, CAPACITY, 5), episodes)._replace(filled=count)
        members = ensemble.init(key, percept)
        members, *_ = learner.train_ensemble(
            key, ensemble, members, learner.ensemble_optimizer.init(members), replay
        )
        boxes, features = ensemble.annotate(members, first.percept, first.action, first.feedback.context)
        return ensemble.all_features(members, percept), boxes, features

    fit_on_one_device = jax.jit(jax.vmap(fit, axis_name=BATCH_AXIS))
    few, many = (
        jax.tree.map(lambda part: np.asarray(part[0]), fit_on_one_device(jnp.array([n])))
        for n in (64, CAPACITY)
    )
    return model, sigmas[0], few, many


def test_the_ensemble_recovers_known_features_and_sigma(fits):
    model, sigmas, _, (features, boxes, _) = fits
    np.testing.assert_allclose(features.mean, model.features[0, 0], atol=0.3)
    np.testing.assert_allclose(boxes.mean, sigmas, atol=0.4)


def test_the_spread_shrinks_with_data(fits):
    _, _, (few, _, _), (many, _, _) = fits
    assert 0 < many.spread.mean() < few.spread.mean() / 4


def test_the_box_sums_spreads_as_line_5_does(fits):
    _, _, (_, boxes, features), _ = fits
    for h in range(6):
        expected = 0.9**h * boxes.spread[0] + sum(0.9 ** (h - t - 1) * features.spread[t] for t in range(h))
        np.testing.assert_allclose(boxes.spread[h], expected, rtol=1e-5)


def test_one_program_that_is_told_neither_alpha_nor_eta_learns_each_alpha():
    alphas = 0.5, 0.95
    worlds = [TabularEnv(load_model("needs_history", horizon=40, alpha=a, temperature=1 - a)) for a in alphas]
    overrides = "agent.learn_alpha=true", "ensemble.replay_ratio=250", "optimizer.decay_steps=5120"
    learner = Learner(build_agent(load_config(TrainConfig, "tabular", overrides), worlds[0].spec))
    ensemble = learner.agent.ensemble
    assert np.isnan([ensemble.spec.alpha, ensemble.spec.temperature]).all()

    def fit(episodes):
        first = jax.tree.map(lambda part: part[0], episodes)
        replay = add_episodes(KEY, empty_replay(first, 2048, 3), episodes)
        members = ensemble.init(KEY, jax.tree.map(lambda part: part[0], first.percept))
        optimizer = learner.ensemble_optimizer.init(members)
        return ensemble.believed(learner.train_ensemble(KEY, ensemble, members, optimizer, replay)[0]).alpha

    @jax.jit
    def on_one_device(episodes):
        return jax.vmap(lambda: fit(episodes), axis_size=1, axis_name=BATCH_AXIS)()[0]

    for alpha, env in zip(alphas, worlds, strict=True):
        learnt = on_one_device(random_episodes(env, 2048)[0])
        assert 1 / (1 - learnt) == pytest.approx(1 / (1 - alpha), rel=0.25)

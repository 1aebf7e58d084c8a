import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from dczero import Choice
from dczero.agents.paper.ensemble import Box, Event, aggregate_episode
from dczero.agents.paper.replay import Episodes, add_episodes, events
from dczero.agents.shipped import shipped_agent
from dczero.core.agent import BATCH_AXIS
from dczero.core.rollout import at_every_step, play_episode
from dczero.nets.slate import Item
from dczero.runs.config.loading import load_config
from dczero.runs.config.train import TrainConfig
from envs import LogisticEnv, TabularEnv, load_model
from envs.tracing import told_spec

CAPACITY = 8192
KEY = jax.random.key(0)


def build(env, *overrides):
    return shipped_agent(load_config(TrainConfig, "tabular", overrides), told_spec(env))


def random_episodes(env, count):
    """Also their true σ."""

    def choose(memory, state, key):
        action = jax.random.randint(key, (), 0, env.spec.num_actions)
        return Choice(action, None, {"sigma": state.sigma}, jnp.zeros(env.spec.num_actions)), None

    play = jax.jit(jax.vmap(functools.partial(play_episode, env, lambda first: (choose, None))))
    played, trace = play(jax.random.split(KEY, count))
    return at_every_step(played), trace.estimates["sigma"]


def fit(agent, played, **replaced):
    """The members after one call of `train_ensemble`, and the episodes as the replay holds them."""
    weights, state = agent.init(KEY, jax.tree.map(lambda part: part[0, 0], played.observation))
    replay = add_episodes(KEY, state.replay, Episodes.of(agent.model, played))[0]._replace(**replaced)
    train = functools.partial(agent.train_ensemble, KEY, weights.ensemble, state._replace(replay=replay))
    members = jax.vmap(train, axis_size=1, axis_name=BATCH_AXIS)()[0]
    return jax.tree.map(lambda part: part[0], members), replay.episodes


def item(action):
    return Item(action, None, None, None)


@pytest.fixture(scope="module")
def fits():
    """The ensemble's boxes after few and after many random episodes of a model with known features."""
    model = load_model("needs_history", initial_sigma=[1.5])
    env = TabularEnv(model)
    sizes = "ensemble.size=5", "ensemble.batch_size=256", f"learner.replay_episodes={CAPACITY}"
    agent = build(
        env, *sizes, "ensemble.replay_ratio=3000", "optimizer.decay_steps=768", "optimizer.final_share=0"
    )
    played, sigmas = random_episodes(env, CAPACITY)

    @jax.jit
    def fit_on(count):
        members, episodes = fit(agent, played, filled=count)
        features = jnp.vectorize(
            lambda a, x: agent.ensemble.features(members, Event(episodes.shared[0, 0], item(a), x))[:],
            signature="(),()->(m),(m)",
        )(*jnp.indices((model.num_actions, model.num_contexts)))
        return Box(*features), *agent.ensemble.boxes(members, events(episodes, 0))

    return model, sigmas[0], jax.device_get(fit_on(64)), jax.device_get(fit_on(CAPACITY))


@pytest.mark.slow
def test_the_ensemble_recovers_known_features_and_sigma(fits):
    model, sigmas, _, (features, boxes, _) = fits
    np.testing.assert_allclose(features.mean, model.features[0, 0], atol=0.3)
    np.testing.assert_allclose(boxes.mean, sigmas, atol=0.4)


@pytest.mark.slow
def test_the_spread_shrinks_with_data(fits):
    _, _, (few, _, _), (many, _, _) = fits
    assert 0 < many.spread.mean() < few.spread.mean() / 4


def test_the_box_sums_spreads_as_line_5_does(fits):
    _, _, (_, boxes, features), _ = fits
    for h in range(6):
        expected = 0.9**h * boxes.spread[0] + sum(0.9 ** (h - t - 1) * features.spread[t] for t in range(h))
        np.testing.assert_allclose(boxes.spread[h], expected, rtol=1e-5)


@pytest.mark.slow
def test_one_program_that_is_told_neither_alpha_nor_eta_learns_each_alpha():
    alphas = 0.5, 0.95
    worlds = [TabularEnv(load_model("needs_history", horizon=40, alpha=a, temperature=1 - a)) for a in alphas]
    agent = build(
        worlds[0], "agent.learn_alpha=true", "ensemble.replay_ratio=250", "optimizer.decay_steps=5120"
    )
    assert np.isnan([agent.spec.alpha, agent.spec.temperature]).all()
    learn = jax.jit(lambda played: agent.ensemble.learnt_spec(fit(agent, played)[0]).alpha)
    for alpha, env in zip(alphas, worlds, strict=True):
        assert 1 / (1 - learn(random_episodes(env, 2048)[0])) == pytest.approx(1 / (1 - alpha), rel=0.25)


def one_step_env(**keys):
    fixed = {"reward": lambda *_: 0.0, "transition": lambda key, state, *_: state, "features": lambda *_: 0.0}
    return LogisticEnv(
        start=0.0, horizon=1, actions=2, contexts=2, alpha=0.5, temperature=1.0, **fixed | keys
    )


def test_each_member_fits_the_frequencies_under_its_own_bootstrap_weights():
    env = one_step_env()
    settings = "ensemble.size=2", "ensemble.replay_ratio=400", "ensemble.learning_rate=0.05"
    agent = build(
        env, *settings, "learner.replay_episodes=128", "optimizer.decay_steps=128", "optimizer.final_share=0"
    )
    played = random_episodes(env, 128)[0]._replace(context=jnp.arange(128)[:, None] % 2)
    # Context 0 counts three times as much as context 1 for one member, and a third as much for the other.
    members, _ = jax.jit(
        lambda: fit(agent, played, bootstrap=jnp.tile(jnp.array([[3.0, 1], [1, 3]]), (64, 1)))
    )()
    np.testing.assert_allclose(members.initial_sigma[:, 0], [np.log(3), -np.log(3)], atol=0.06)


@pytest.mark.slow
def test_bootstrap_weights_are_exponential_and_independent_but_for_a_lone_member():
    env = one_step_env()
    played = random_episodes(env, 4096)[0]

    def drawn(size):
        agent = build(env, f"ensemble.size={size}")
        replay = jax.jit(agent.init)(KEY, env.observe(env.reset(KEY)))[1].replay
        return np.asarray(add_episodes(KEY, replay, Episodes.of(agent.model, played))[0].bootstrap)

    weights = drawn(2)
    assert scipy.stats.kstest(weights.ravel(), "expon").pvalue > 1e-3
    assert abs(np.corrcoef(weights.T)[0, 1]) < 0.06 and (drawn(1) == 1).all()


@pytest.mark.slow
def test_the_ensemble_learns_what_the_action_adds_to_the_logits():
    env = one_step_env(action_logits=lambda state, action: 2.0 * action - 0.5)
    agent = build(env, "ensemble.replay_ratio=400", "optimizer.decay_steps=128", "optimizer.final_share=0")

    @jax.jit
    def logits(played):
        members, episodes = fit(agent, played)
        added = jax.vmap(lambda a: agent.ensemble.action_logits(members, episodes.shared[0, 0], item(a)))
        return agent.ensemble.first_box(members).mean + added(jnp.arange(2)).mean

    np.testing.assert_allclose(logits(random_episodes(env, 4096)[0])[:, 0], [-0.5, 1.5], atol=0.2)


@pytest.mark.parametrize(("alpha", "horizon"), [(0.0, 5), (0.5, 1), (0.99, 37), (1.0, 5)])
def test_an_episode_aggregates_as_the_closed_form(alpha, horizon):
    random = np.random.default_rng(horizon)
    first, features = random.normal(size=3), random.normal(size=(horizon, 3))
    expected = [
        alpha**h * first + sum(alpha ** (h - t - 1) * features[t] for t in range(h)) for h in range(horizon)
    ]
    np.testing.assert_allclose(
        aggregate_episode(jnp.array(first), jnp.array(features), alpha), expected, atol=1e-5
    )

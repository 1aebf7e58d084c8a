"""Nothing is read from before an episode's start, or bootstrapped from after its end."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from dczero.agents import build_agent
from dczero.config.loading import load_config
from dczero.config.train import TrainConfig
from dczero.figures.inspection import draw_inspection
from dczero.networks.encoder import PairEncoder, attend
from dczero.networks.percept import perceive
from dczero.training.acting import Episode, first_memory, plant_root, play_episode, remember, value_targets
from dczero.training.inspection import inspect_episodes
from dczero.training.keys import Stream, stream_key
from dczero.training.learning import Learner
from dczero.training.losses import annotate, cut_window, unroll_losses
from dczero.training.player import Player
from dczero.training.replay import add_episodes, empty_replay, sample_positions
from envs import InputError, TabularEnv
from envs.dcmdp import Feedback, episode_keys
from envs.movielens import MovieLensEnv
from envs.tabular_model import TabularModel

KEY = jax.random.key(0)
H = 6


def jittered(tree, seed=0):
    """Weights whose output layers are not zero."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda part: jnp.float32(0.3 * random.normal(size=part.shape)), tree)


def build(env, *overrides):
    agent = build_agent(load_config(TrainConfig, "debug", ["search.simulations=0", *overrides]), env.spec)
    return agent, jittered(jax.eval_shape(lambda: Learner(agent).init(env, KEY)).weights)


@pytest.mark.parametrize("seed", range(5))
def test_value_targets_are_the_mixture_of_n_step_returns(seed):
    random = np.random.default_rng(seed)
    (reward, value), length = random.normal(size=(2, 8)), random.integers(1, 9)
    discount, td_lambda = random.uniform(0.5, 1, size=2)
    targets = value_targets(jnp.array(reward), jnp.array(value), jnp.arange(8) < length, discount, td_lambda)
    for t in range(length):
        left = length - t
        paid = np.cumsum(discount ** np.arange(left) * reward[t:length])
        expected = td_lambda ** (left - 1) * paid[-1] + (1 - td_lambda) * sum(
            td_lambda ** (n - 1) * (paid[n - 1] + discount**n * value[t + n]) for n in range(1, left)
        )
        assert targets[t] == pytest.approx(expected, abs=1e-5)
    assert not targets[length:].any()


def test_losses_ignore_everything_after_the_end():
    transition = np.zeros((2, 2, 2, 2))
    transition[0, :, 1, 0] = transition[0, :, 0, 1] = transition[1, ..., 1] = 1
    reward, features = [[[1, 0.5]] * 2, [[0, 0]] * 2], np.ones((2, 2, 2, 1))
    model = TabularModel.create(
        horizon=H, alpha=0.9, reward=reward, transition=transition, features=features, terminal_states=[1]
    )
    env = TabularEnv(model)
    agent, weights = build(env, "learner.unroll=3")
    play = jax.jit(jax.vmap(lambda key: play_episode(env, agent, weights, key, jnp.bool_(True))[0]))
    episodes = play(jax.random.split(KEY, 32))
    valid = np.asarray(episodes.feedback.valid)
    assert len(set(valid.sum(1))) > 2

    def scramble(where):
        def change(part):
            changed = 1 - part if part.dtype != bool else part
            return jnp.where(where.reshape(where.shape + (1,) * (part.ndim - 2)), changed, part)

        return jax.tree.map(change, episodes)

    @jax.jit
    def losses(episodes):
        seen = episodes.percept, episodes.action, episodes.feedback.context
        notes = jax.vmap(lambda episode: annotate(agent, weights, episode))(episodes)
        unrolls = jax.vmap(
            lambda *at: unroll_losses(agent, weights.model, cut_window(agent, episodes, notes, *at))
        )
        ensemble = jax.vmap(agent.ensemble.loss, (None, 0, 0, 0, 0))(
            weights.members, *seen, episodes.feedback.valid
        )
        return unrolls(*np.nonzero(valid)) | {"ensemble": ensemble}

    clean, after_end, inside = losses(episodes), losses(scramble(~valid)), losses(scramble(valid))
    assert set(clean) == {"reward", "value", "policy", "consistency", "ending", "stand_in", "ensemble"}
    for name in clean:
        np.testing.assert_allclose(after_end[name], clean[name], atol=1e-6, err_msg=name)
        assert name == "consistency" or not np.allclose(inside[name], clean[name]), name


@pytest.mark.parametrize(
    "overrides",
    [
        ["agent.name=dczero"],
        ["agent.name=muzero"],
        ["agent.name=hist_muzero", "agent.history=4", "agent.history_layers=2"],
        ["agent.name=hybrid", "agent.history=4", "agent.history_network=mlp", "agent.learn_alpha=true"],
        ["agent.name=gru_muzero", "agent.history=3"],
        ["agent.sigma=oracle"],
    ],
    ids=["dczero", "muzero", "transformer", "hybrid", "gru", "oracle"],
)
def test_a_replayed_position_is_the_one_that_was_played(overrides):
    env = MovieLensEnv("novelty", horizon=H)
    agent, weights = build(env, *overrides)
    episode, trace = jax.jit(lambda: play_episode(env, agent, weights, KEY, jnp.bool_(True)))()
    agent = agent.believing(weights.members)
    assert (episode.oracle is None) == ("agent.sigma=oracle" not in overrides)

    @jax.jit
    @jax.vmap
    def replay(step):
        notes = annotate(agent, weights, episode)
        window = cut_window(agent, *jax.tree.map(lambda part: part[None], (episode, notes)), 0, step)
        model, stack = agent.bind(weights.model), jax.tree.map(lambda part: part[:-1], window.stack)

        def value(affinity_shift):
            shifted = stack._replace(
                affinity=stack.affinity + affinity_shift[:, None, None], last_action=stack.last_action % 6
            )
            return model.predict(*model.root(shifted, window.seen[:-1], window.box, window.digests[0]))[1]

        padding, older = 9.0 * ~window.seen[:-1], 1.0 * (jnp.arange(agent.history) < agent.history - 1)
        as_played = model.predict(*model.root(stack, window.seen[:-1], window.box, window.digests[0]))[1]
        return as_played, value(padding) - value(0 * padding), value(older) - value(0 * older)

    values, effect_of_padding, effect_of_past = replay(jnp.arange(H))
    assert np.isfinite(values).all()
    np.testing.assert_allclose(values, trace.value, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(effect_of_padding, 0, atol=1e-6)
    assert (np.abs(effect_of_past[1:]) > 1e-6).all() == (agent.history > 1)


def test_the_last_step_is_worth_its_reward_alone():
    env = MovieLensEnv(horizon=2)
    agent, weights = build(env, "agent.name=muzero")

    @jax.jit
    def child_values():
        state = env.reset(KEY)
        first = first_memory(agent, None, perceive(env.observe(state)))
        last = remember(agent, weights, first, perceive(env.observe(env.step(KEY, state, 0)[0])))
        roots = [plant_root(agent, weights, memory, jnp.bool_(True)) for memory in (first, last)]
        edges = [root.expand(0.5, root.node, 0) for root in roots]
        return edges[0].child_value, edges[1].child_value, roots[1].expand(0.5, edges[1].child, 0).q

    before_last, after_last, past_horizon = child_values()
    assert before_last != 0 and after_last == 0 and past_horizon == 0


def test_the_replay_overwrites_its_oldest_episodes_and_samples_valid_steps_evenly():
    def episodes(lengths):
        valid = jnp.arange(H) < jnp.array(lengths)[:, None]
        return Episode(None, jnp.zeros(valid.shape, int), Feedback(None, None, None, valid), None, None)

    replay = empty_replay(jax.tree.map(lambda part: part[0], episodes([1])), capacity=3, members=2)
    for lengths, held in ([6, 1], [6, 1, 0]), ([2, 3], [3, 1, 2]):
        replay = add_episodes(KEY, replay, episodes(lengths))
        counts = np.zeros((3, H))
        np.add.at(counts, sample_positions(KEY, replay, (20_000,)), 1 / 20_000)
        np.testing.assert_allclose(counts, (np.arange(H) < np.array(held)[:, None]) / sum(held), atol=0.01)
        assert replay.filled == np.count_nonzero(held)


def test_the_split_attention_is_a_softmax_over_contexts():
    random = np.random.default_rng(0)
    pairs, belief = jnp.float32(random.normal(size=(3, 4, 5))), jnp.float32(3 * random.normal(size=(4, 2)))
    encoder = PairEncoder(width=6, heads=2)
    weights = encoder.init(KEY, pairs)
    tokens, key_layer = encoder.apply(weights, pairs), weights["params"]["Dense_1"]
    shares = scipy.special.softmax(tokens.values @ key_layer["kernel"] + key_layer["bias"] + belief, axis=1)
    expected = np.einsum("axk,axkw->akw", shares, np.reshape(tokens.values, (3, 4, 2, 3))).reshape(3, 6)
    np.testing.assert_allclose(attend(tokens, belief), expected, atol=1e-5)
    assert np.isfinite(jax.grad(lambda belief: attend(tokens, belief).sum())(1e6 * belief)).all()


def played_values(env, *overrides):
    """Random actions, so that every agent meets the same episode."""
    agent, weights = build(env, "actor.epsilon=1", *overrides)
    return jax.jit(lambda: play_episode(env, agent, weights, KEY, jnp.bool_(True)))()


def test_the_grus_memory_does_not_depend_on_how_far_its_gradients_go():
    env = MovieLensEnv("novelty", horizon=H)
    (_, short), (_, whole) = (
        played_values(env, "agent.name=gru_muzero", f"agent.history={n}") for n in (1, H)
    )
    np.testing.assert_allclose(short.value, whole.value, rtol=1e-4, atol=1e-5)


def test_a_recurrent_player_repeats_its_evaluation_and_inspect_needs_no_ensemble():
    env = MovieLensEnv("novelty", horizon=H)
    agent, weights = build(env, "agent.name=gru_muzero", "agent.history=2", "search.value_scale=1000")
    player = Player(agent, weights)
    seen = inspect_episodes(env, player, first=0, count=1)
    assert len(draw_inspection(seen, 1.0, "title").axes) == 3
    key = stream_key(0, Stream.TESTING, 0)
    _, trace = jax.jit(lambda: play_episode(env, agent, weights, key, jnp.bool_(False)))()
    reset_key, step_keys, _ = episode_keys(key, H)
    state, move = jax.jit(env.reset)(reset_key), jax.jit(env.step)
    for step in range(H):
        assert player.plan(env.observe(state)).value == pytest.approx(float(trace.value[step]), rel=1e-4)
        state, _ = move(step_keys[step], state, seen.action[0, step])


def test_each_ablation_changes_what_it_names():
    env = MovieLensEnv("novelty", horizon=H, alpha=0.9)
    (_, oracle), (_, none) = (played_values(env, f"agent.sigma={choice}") for choice in ("oracle", "zero"))
    np.testing.assert_allclose(env.spec.temperature * oracle.box.mean, oracle.logits[:, :-1], atol=1e-6)
    assert not oracle.box.spread.any() and not none.box.mean.any() and none.box.spread.all()
    assert build(env, "agent.alpha=0.5")[0].spec == dataclasses.replace(env.spec, alpha=0.5)

    def value_moves_with_sigma(*overrides):
        agent, weights = build(env, *overrides)

        def value(shift):
            memory = first_memory(agent, weights.members, perceive(env.observe(env.reset(KEY))))
            box = memory.box._replace(mean=memory.box.mean + shift)
            return plant_root(agent, weights, memory._replace(box=box), jnp.bool_(False)).value

        return np.ptp(jax.jit(jax.vmap(value))(jnp.array([0.0, 3.0]))) > 1e-6

    assert value_moves_with_sigma() and not value_moves_with_sigma("agent.sigma=backup_only")


@pytest.mark.parametrize("key", ["learn_alpha=true", "alpha=0.5", "sigma=oracle"])
def test_an_ensembles_settings_are_refused_for_an_agent_without_one(key):
    with pytest.raises(InputError, match=f"agent.{key.split('=')[0]} needs an agent with an ensemble"):
        build(MovieLensEnv(), "agent.name=muzero", f"agent.{key}")

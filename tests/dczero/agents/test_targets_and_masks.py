"""A MuZero's targets and losses, and that nothing is read from outside an episode or from the wrong slate."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from jax.flatten_util import ravel_pytree

from dczero.agents.paper.descent import Descent, Moments
from dczero.agents.paper.losses import total_loss, unroll_losses
from dczero.agents.paper.networks import PairEncoder, attend
from dczero.agents.paper.replay import (
    Episodes,
    Replay,
    add_episodes,
    empty_replay,
    events,
    recall_episode,
    recall_memory,
    sample_positions,
    sample_replay,
)
from dczero.agents.paper.search import plant_root, remember
from dczero.agents.paper.targets import lambda_returns, value_targets
from dczero.agents.shipped import shipped_agent
from dczero.core.agent import BATCH_AXIS
from dczero.core.rollout import Stream, agent_actor, at_every_step, play_episode, stream_key
from dczero.runs.config.loading import load_config
from dczero.runs.config.train import TrainConfig
from dczero.runs.figures.inspection import draw_inspection
from dczero.runs.inspection import inspect_episodes
from dczero.runs.server import Player
from envs import InputError, TabularEnv
from envs.dcmdp import RevealedEnv, episode_keys
from envs.movielens import MovieLensEnv
from envs.tabular_model import TabularModel
from envs.tracing import told_spec

KEY = jax.random.key(0)
H = 6


def jittered(tree, seed=0):
    """Weights whose output layers are not zero."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda part: jnp.float32(0.3 * random.normal(size=part.shape)), tree)


def build(env, *overrides):
    config = load_config(TrainConfig, "debug", ["search.simulations=0", *overrides])
    agent = shipped_agent(config, told_spec(env))
    return agent, jittered(jax.eval_shape(lambda: agent.init(KEY, env.observe(env.reset(KEY))))[0])


def play(env, agent, weights, count=1):
    """Episodes as the replay holds them, and their traces."""

    @jax.jit
    def program():
        actor = agent_actor(env, agent, weights, jnp.bool_(True))
        played, trace = jax.vmap(functools.partial(play_episode, env, actor))(jax.random.split(KEY, count))
        return Episodes.of(agent.model, at_every_step(played)), trace

    return program()


def recall_all(model, weights, episodes):
    return jax.vmap(functools.partial(recall_episode, model, weights, episodes))(
        jnp.arange(len(episodes.action))
    )


def losses_at(model, weights, replay, slots, steps):
    recalled = recall_all(model, weights, replay.episodes)
    return jax.vmap(functools.partial(unroll_losses, model, weights.model, replay, recalled))(slots, steps)


@pytest.mark.parametrize("seed", range(5))
def test_value_targets_are_the_mixture_of_n_step_returns(seed):
    random = np.random.default_rng(seed)
    (reward, value), length = random.normal(size=(2, 8)), random.integers(1, 9)
    discount, td_lambda = random.uniform(0.5, 1, size=2)
    is_cut = seed % 2 == 0 and length < 8
    flags = jnp.arange(8) < length, (not is_cut) & (jnp.arange(8) == length - 1)
    targets = lambda_returns(jnp.array(reward), jnp.array(value), *flags, discount, td_lambda)
    for t in range(length):
        left = length - t
        paid = np.cumsum(discount ** np.arange(left) * reward[t:length])
        whole = paid[-1] + (discount**left * value[length] if is_cut else 0)
        expected = td_lambda ** (left - 1) * whole + (1 - td_lambda) * sum(
            td_lambda ** (n - 1) * (paid[n - 1] + discount**n * value[t + n]) for n in range(1, left)
        )
        assert targets[t] == pytest.approx(expected, abs=1e-5)
    assert not targets[length:].any()


@pytest.mark.parametrize("cancel_luck", [True, False])
def test_the_value_target_swaps_the_drawn_or_the_mean_q_for_the_best_corners(cancel_luck):
    env = MovieLensEnv("novelty", horizon=H, contexts=3)
    settings = "learner.td_lambda=0", "agent.discount=0.9", "agent.optimism=4"
    agent, weights = build(env, *settings, f"learner.cancel_luck={cancel_luck}")
    (episodes, trace), model = play(env, agent, weights), agent.model

    @jax.jit
    @jax.vmap
    def q_by_context(step):
        memory = recall_memory(model, episodes, recall_all(model, weights, episodes), 0, step)
        root = plant_root(model, weights, memory, jnp.bool_(False))
        return root.edge(episodes.action[0, step], 0.0).q_by_context

    q, played = np.asarray(q_by_context(jnp.arange(H))), jax.tree.map(lambda part: part[0], trace.estimates)
    corners = [
        played["context_logits"] + played["context_radius"] * np.array([a, b, 0])
        for a in (-1, 1)
        for b in (-1, 1)
    ]
    optimistic = np.sum(scipy.special.softmax(corners, axis=-1) * q, axis=-1).max(0)
    mean = np.sum(scipy.special.softmax(played["context_logits"], axis=-1) * q, axis=-1)
    drawn = q[np.arange(H), episodes.context[0]]
    assert (optimistic - mean).max() > 0.01 and abs(drawn - mean).max() > 0.01
    swapped = optimistic - (drawn if cancel_luck else mean)
    expected = episodes.reward[0] + swapped + 0.9 * np.append(played["value"][1:], 0)
    np.testing.assert_allclose(
        jax.jit(lambda: value_targets(model, weights, episodes))()[0], expected, atol=1e-4
    )


@pytest.mark.slow
def test_value_targets_are_the_same_however_many_positions_fit_in_memory(monkeypatch):
    env = MovieLensEnv("novelty", horizon=H, contexts=3)
    agent, weights = build(env, "agent.name=muzero")
    episodes, _ = play(env, agent, weights, count=4)

    def targets(at_once):
        monkeypatch.setattr("dczero.agents.paper.targets.positions_at_once", lambda model: at_once)
        return jax.jit(lambda: value_targets(agent.model, weights, episodes))()

    whole = targets(4 * H)
    for at_once in 2 * H, H // 3:
        np.testing.assert_allclose(targets(at_once), whole, atol=1e-5)


@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.slow
def test_reanalysis_gives_old_episodes_the_targets_of_todays_weights(share):
    env = MovieLensEnv("novelty", horizon=H)
    agent, weights = build(env, "agent.name=muzero", f"learner.reanalyse={share}")
    actor = agent_actor(env, agent, weights, jnp.bool_(True))
    played = at_every_step(
        jax.jit(jax.vmap(functools.partial(play_episode, env, actor)))(jax.random.split(KEY, 8))[0]
    )
    store, later = jax.jit(agent.store), jittered(weights, seed=1)
    first = store(KEY, weights, empty_replay(Episodes.of(agent.model, played), 16, 0), played)
    old, new = np.split(np.asarray(store(KEY, later, first, played).value_target), 2)
    stale, fresh = (np.isclose(old, other, atol=1e-5).all(1) for other in (first.value_target[:8], new))
    assert (stale != fresh).all() and fresh.any() == bool(share)


@pytest.mark.slow
def test_losses_ignore_everything_after_the_end():
    transition = np.zeros((2, 2, 2, 2))
    transition[0, :, 1, 0] = transition[0, :, 0, 1] = transition[1, ..., 1] = 1
    reward, features = [[[1, 0.5]] * 2, [[0, 0]] * 2], np.ones((2, 2, 2, 1))
    model = TabularModel.create(
        horizon=H, alpha=0.9, reward=reward, transition=transition, features=features, terminal_states=[1]
    )
    env = TabularEnv(model)
    agent, weights = build(env, "learner.unroll=3")
    episodes, model = play(env, agent, weights, 32)[0], agent.model
    valid = np.asarray(episodes.valid)
    assert len(set(valid.sum(1))) > 2

    def scramble(where):
        def change(part):
            changed = 1 - part if part.dtype != bool else part
            return jnp.where(where.reshape(where.shape + (1,) * (part.ndim - 2)), changed, part)

        return jax.tree.map(change, (episodes, jnp.zeros(valid.shape)))

    @jax.jit
    def losses(stored):
        episodes = stored[0]
        ensemble = jax.vmap(
            lambda slot: agent.ensemble.loss(weights.ensemble, events(episodes, slot), episodes.valid[slot])
        )
        return losses_at(model, weights, Replay(*stored, None, None, None), *np.nonzero(valid)) | {
            "ensemble": ensemble(jnp.arange(32)),
            "targets": value_targets(model, weights, episodes),
        }

    clean, after_end, inside = (losses(scramble(where)) for where in (valid & False, ~valid, valid))
    assert set(clean) == {
        "reward",
        "value",
        "policy",
        "consistency",
        "ending",
        "stand_in",
        "ensemble",
        "targets",
    }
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
@pytest.mark.slow
def test_a_replayed_position_is_the_one_that_was_played(overrides):
    env = MovieLensEnv("novelty", horizon=H, fresh_slate=True)
    is_oracle = "agent.sigma=oracle" in overrides
    agent, weights = build(env := RevealedEnv(env) if is_oracle else env, *overrides)
    (episodes, trace), model = play(env, agent, weights), agent.model.with_learnt_alpha(weights.ensemble)
    assert (episodes.oracle is not None) == is_oracle

    @jax.jit
    @jax.vmap
    def replay(step):
        memory = recall_memory(model, episodes, recall_all(model, weights, episodes), 0, step)

        def value(shift, action=memory.stack.last_item.action % 6):
            item = memory.stack.last_item._replace(
                action=action, affinity=memory.stack.last_item.affinity + shift[:, None]
            )
            shifted = memory._replace(stack=memory.stack._replace(last_item=item))
            return plant_root(model, weights, shifted, jnp.bool_(False)).value

        padding, older = (
            9.0 * (memory.stack.number < 0),
            1.0 * (jnp.arange(model.history) < model.history - 1),
        )
        as_played = value(0 * older, memory.stack.last_item.action)
        effects = value(padding) - value(0 * padding), value(older) - value(0 * older)
        return as_played, *effects, memory.stack.last_item.affinity[-1]

    values, effect_of_padding, effect_of_past, last_item = replay(jnp.arange(H))
    assert np.isfinite(values).all()
    np.testing.assert_allclose(values, trace.estimates["value"][0], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(effect_of_padding, 0, atol=1e-6)
    assert (np.abs(effect_of_past[1:]) > 1e-6).all() == (model.history > 1)
    # The item that it remembers is the one that paid, not whatever has its place in the next slate.
    np.testing.assert_allclose(
        last_item[np.arange(1, H), episodes.context[0, :-1]], episodes.reward[0, :-1], atol=1e-6
    )


@pytest.mark.parametrize("name", ["dczero", "gru_muzero"])
@pytest.mark.slow
def test_no_loss_or_target_depends_on_the_order_of_any_steps_slate(name):
    env = MovieLensEnv("novelty", horizon=H, fresh_slate=True)
    agent, weights = build(env, f"agent.name={name}", "learner.unroll=2", "agent.history=3")
    episodes, steps = play(env, agent, weights)[0], np.arange(H)
    order = np.random.default_rng(0).permuted(np.tile(np.arange(6), (H, 1)), axis=1)
    shuffled = episodes._replace(
        slate=episodes.slate._replace(affinity=episodes.slate.affinity[:, steps[:, None], order]),
        policy=episodes.policy[:, steps[:, None], order],
        action=jnp.asarray(order.argsort(1)[steps, episodes.action]),
    )

    @jax.jit
    def losses(episodes):
        replay = Replay(episodes, value_targets(agent.model, weights, episodes), None, None, None)
        return losses_at(agent.model, weights, replay, 0 * steps, steps)

    before, after = losses(episodes), losses(shuffled)
    assert before["slate_change"][:-1].all()
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5), before, after)


@pytest.mark.parametrize("name", ["gru_muzero", "hybrid"])
@pytest.mark.slow
def test_a_gradient_step_moves_all_of_the_reader_and_lowers_the_loss(name):
    env = MovieLensEnv("novelty", horizon=H)
    agent, weights = build(env, f"agent.name={name}", "agent.history=3")
    episodes, model, steps = play(env, agent, weights)[0], agent.model, jnp.arange(H)
    replay, recalled = (
        Replay(episodes, episodes.reward, None, None, None),
        jax.jit(functools.partial(recall_all, model))(weights, episodes),
    )

    def loss(weights, step):
        total = total_loss(model, unroll_losses(model, weights, replay, recalled, jnp.int32(0), step))
        return total, {"total": total}

    def descend(start):
        return Descent(lambda count: 1e-3, at_once=3).run(loss, start, Moments.start(start), steps[None], 1)

    step = jax.jit(jax.vmap(descend, axis_name=BATCH_AXIS))
    start = jax.tree.map(lambda part: part[None], weights.model)
    moved, moments, before = step(start)
    assert step(moved)[2]["total"] < before["total"]
    gradients = moments.mean["representation"]
    for path, gradient in jax.tree.leaves_with_path(gradients):
        # A softmax cannot tell a bias on all keys.
        assert np.abs(gradient).max() > 1e-7 or "['key']['bias']" in jax.tree_util.keystr(path), path
    # Every place of the stack has a say, the oldest too.
    assert name != "hybrid" or np.abs(gradients["positions"][0]).max(1).all()


@pytest.mark.parametrize("updates", [5, np.int32(3)])
def test_descent_in_parts_is_optaxs_adamw_on_the_whole_batch(updates):
    random, start = np.random.default_rng(0), {"a": jnp.ones(3), "b": {"c": jnp.zeros(())}}
    samples = jnp.float32(random.normal(size=(5, 6)))

    def loss(weights, sample):
        return jnp.sum((weights["a"] * sample + weights["b"]["c"] - 3) ** 2), {}

    schedule = optax.linear_schedule(0.1, 0.01, 5)
    optimizer = optax.chain(optax.clip_by_global_norm(8.0), optax.adamw(schedule, weight_decay=0.1))
    expected, state = start, optimizer.init(start)
    for row in samples[:updates]:
        gradients = jax.grad(lambda weights, row=row: jax.vmap(loss, (None, 0))(weights, row)[0].mean())(
            expected
        )
        changes, state = optimizer.update(gradients, state, expected)
        expected = optax.apply_updates(expected, changes)
    run = functools.partial(Descent(schedule, 4, 0.1, 8.0).run, loss, start, Moments.start(start), samples)
    found = jax.vmap(lambda: run(updates), axis_size=1, axis_name=BATCH_AXIS)()[0]
    np.testing.assert_allclose(ravel_pytree(found)[0], ravel_pytree(expected)[0], rtol=1e-5)


def test_the_last_step_is_worth_its_reward_alone():
    env = MovieLensEnv(horizon=2)
    agent, weights = build(env, "agent.name=muzero")

    @jax.jit
    def child_values():
        state = env.reset(KEY)
        first = agent.first_memory(weights, env.observe(state))
        last = remember(agent.model, weights, first, env.observe(env.step(KEY, state, 0)[0]))
        roots = [plant_root(agent.model, weights, memory, jnp.bool_(True)) for memory in (first, last)]
        edges = [root.edge(0, 0.5) for root in roots]
        return edges[0].child_value, edges[1].child_value, roots[1].expand(edges[1].child, 0, 0.5).q

    before_last, after_last, past_horizon = child_values()
    assert before_last != 0 and after_last == 0 and past_horizon == 0


def test_the_replay_overwrites_its_oldest_episodes_and_samples_valid_steps_evenly():
    def episodes(lengths):
        valid = jnp.arange(H) < jnp.array(lengths)[:, None]
        return Episodes(None, None, jnp.zeros(valid.shape, int), None, None, None, valid, None)

    replay = empty_replay(episodes([1]), capacity=3, members=2)
    for lengths, held in ([6, 1], [6, 1, 0]), ([2, 3], [3, 1, 2]):
        replay, _ = add_episodes(KEY, replay, episodes(lengths))
        counts = np.zeros((3, H))
        np.add.at(counts, sample_positions(KEY, replay, (20_000,)), 1 / 20_000)
        np.testing.assert_allclose(counts, (np.arange(H) < np.array(held)[:, None]) / sum(held), atol=0.01)
        assert replay.filled == np.count_nonzero(held)


def test_a_sample_of_a_large_replay_keeps_episodes_whole_and_draws_the_filled_slots_evenly():
    number = jnp.arange(1000.0)[:, None]
    episodes = Episodes(number, None, *[number] * 6)
    replay = Replay(episodes, number, number, jnp.int32(4), jnp.int32(4))
    drawn = sample_replay(jax.random.key(0), replay, 800)
    assert all((part == drawn.value_target).all() for part in jax.tree.leaves(drawn[:3]))
    np.testing.assert_allclose(np.bincount(drawn.value_target[:, 0].astype(int)), [200] * 4, atol=45)
    assert drawn.filled == 800 and sample_replay(jax.random.key(0), replay, 1000) is replay


def test_the_split_attention_is_a_softmax_over_contexts():
    random = np.random.default_rng(0)
    pairs, belief = jnp.float32(random.normal(size=(3, 4, 5))), jnp.float32(3 * random.normal(size=(4, 2)))
    encoder = PairEncoder(width=6, heads=2)
    weights = encoder.init(KEY, pairs)
    tokens, key_layer = encoder.apply(weights, pairs), weights["params"]["keys"]
    shares = scipy.special.softmax(tokens.values @ key_layer["kernel"] + key_layer["bias"] + belief, axis=1)
    expected = np.einsum("axk,axkw->akw", shares, np.reshape(tokens.values, (3, 4, 2, 3))).reshape(3, 6)
    np.testing.assert_allclose(attend(tokens, belief), expected, atol=1e-5)
    assert np.isfinite(jax.grad(lambda belief: attend(tokens, belief).sum())(1e6 * belief)).all()


def played_estimates(env, *overrides):
    """Random actions, so that every agent meets the same episode."""
    trace = play(env, *build(env, "actor.epsilon=1", *overrides))[1]
    return trace.estimates | {"true_logits": trace.logits}


@pytest.mark.slow
def test_the_grus_memory_does_not_depend_on_how_far_its_gradients_go():
    env = MovieLensEnv("novelty", horizon=H)
    short, whole = (played_estimates(env, "agent.name=gru_muzero", f"agent.history={n}") for n in (1, H))
    np.testing.assert_allclose(short["value"], whole["value"], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_a_recurrent_player_repeats_its_evaluation_and_inspect_needs_no_ensemble():
    env = MovieLensEnv("novelty", horizon=H)
    agent, weights = build(env, "agent.name=gru_muzero", "agent.history=2", "search.value_scale=1000")
    player = Player(agent, weights, env)
    seen = inspect_episodes(player, first=0, count=1)
    assert len(draw_inspection(seen, 1.0, "title").axes) == 3
    key = stream_key(0, Stream.TESTING, 0)
    _, trace = jax.jit(lambda: play_episode(env, agent_actor(env, agent, weights, jnp.bool_(False)), key))()
    reset_key, step_keys, _ = episode_keys(key, H)
    state, move = jax.jit(env.reset)(reset_key), jax.jit(env.step)
    for step in range(H):
        assert player.plan(env.observe(state)).value == pytest.approx(
            float(trace.estimates["value"][step]), rel=1e-4
        )
        state, _ = move(step_keys[step], state, seen.action[0, step])


@pytest.mark.slow
def test_each_ablation_changes_what_it_names():
    env = MovieLensEnv("novelty", horizon=H, alpha=0.9)
    oracle, none = (
        played_estimates(RevealedEnv(env), "agent.sigma=oracle"),
        played_estimates(env, "agent.sigma=zero"),
    )
    np.testing.assert_allclose(oracle["context_logits"], oracle["true_logits"], atol=1e-6)
    assert not oracle["context_spread"].any() and not none["context_logits"].any()
    assert none["context_spread"][..., :-1].all()
    assert build(env, "agent.alpha=0.5")[0].spec == dataclasses.replace(told_spec(env), alpha=0.5)

    def value_moves_with_sigma(*overrides):
        agent, weights = build(env, *overrides)

        def value(shift):
            memory = agent.first_memory(weights, env.observe(env.reset(KEY)))
            box = memory.box._replace(mean=memory.box.mean + shift)
            return plant_root(agent.model, weights, memory._replace(box=box), jnp.bool_(False)).value

        return np.ptp(jax.jit(jax.vmap(value))(jnp.array([0.0, 3.0]))) > 1e-6

    assert value_moves_with_sigma() and not value_moves_with_sigma("agent.sigma=backup_only")


@pytest.mark.parametrize("key", ["learn_alpha=true", "alpha=0.5", "sigma=oracle"])
def test_an_ensembles_settings_are_refused_for_an_agent_without_one(key):
    with pytest.raises(InputError, match=f"agent.{key.split('=')[0]} needs an agent with an ensemble"):
        build(MovieLensEnv(), "agent.name=muzero", f"agent.{key}")

"""The pieces of `default`, each against a plain loop or a closed form."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dczero.agents.default import losses, tree
from dczero.agents.default.losses import LAMBDA, Targets, later_returns
from dczero.agents.default.model import UNAVAILABLE, Outputs, Prediction
from dczero.agents.default.optimism import Doubts, optimism_losses
from dczero.agents.default.replay import Episode, Replay
from dczero.agents.default.units import Units, View
from dczero.agents.paper.config import SearchConfig
from dczero.nets.slate import Slate

NO_SLATE = Slate(None, None, None, None)


@jax.jit
def units_of(shared, rewards, valid):
    """From batches, each [B, H, ...]."""
    units, steps = Units.first(View(shared[0, 0, 0], NO_SLATE, None)), 0
    for batch in zip(shared, rewards, valid, strict=True):
        units = units.updated(View(batch[0], NO_SLATE, None), *batch[1:], steps, False)
        steps += batch[2].sum()
    return units


@pytest.mark.parametrize(("factor", "shift"), [(1000.0, 0.0), (0.001, 0.0), (3.0, 500.0)])
def test_units_undo_any_scale_and_shift_even_of_an_input_that_varies_late(factor, shift):
    random = np.random.default_rng(2)
    batches = random.normal(size=(2, 4, 20, 2)), random.normal(size=(2, 4, 20))
    batches[0][0, ..., 1] = 0.25
    measured = []
    for shared, rewards in batches, [factor * part + shift for part in batches]:
        units = units_of(shared, rewards, np.ones(rewards.shape, bool))
        measured.append(np.append(units.shared.measure(shared[1]), units.reward.measure(rewards[1])))
    np.testing.assert_allclose(*measured, atol=5e-3)


def test_units_follow_later_episodes_and_ignore_the_padding():
    random = np.random.default_rng(3)
    shared, rewards = random.normal(size=(2, 4, 20, 2)), random.normal(size=(2, 4, 20))
    shared[1] += 10
    valid = np.ones(rewards.shape, bool)
    valid[1, :, 10:] = False
    units = units_of(shared, rewards, valid)
    np.testing.assert_allclose(units.shared.centre, shared[valid].mean(0), rtol=1e-5)
    shared[~valid], rewards[~valid] = 1e4, 1e4
    jax.tree.map(np.testing.assert_array_equal, units, units_of(shared, rewards, valid))


def test_only_inputs_that_are_drawn_anew_are_hidden_from_the_ensemble():
    random, size = np.random.default_rng(0), (16, 40)
    noise = [random.normal(5, 3, size), random.uniform(size=size), random.integers(2, size=size)]
    state = [
        random.normal(size=size).cumsum(1),
        random.uniform(size=size) < 0.02,
        np.ones(size).cumsum(1) % 2,
    ]
    views = View(jnp.stack(noise + state, -1), Slate(None, None, None, None), None)
    first = Units.first(views._replace(shared=views.shared[0, 0]))
    units = first.updated(views, jnp.zeros(size), jnp.ones(size, bool), jnp.zeros(()), False)
    assert units.without_noise(views._replace(shared=jnp.ones(6))).shared.tolist() == [0, 0, 0, 1, 1, 1]


def numbered(numbers, lengths):
    """Episodes whose actions are their numbers."""
    valid = jnp.arange(4) < jnp.array(lengths)[:, None]
    action = jnp.broadcast_to(jnp.array(numbers)[:, None], valid.shape)
    return Episode(None, action, None, None, None, valid, None, None)


def test_a_lane_has_whole_episodes_in_a_row_and_a_full_replay_drops_the_oldest():
    replay = Replay.empty(numbered([0], [1]), 1e-9, 1)
    for number in range(10):
        replay = replay.add(numbered([number], [1 + number % 4]))
    lane, steps, _ = replay.lane(replay.slots(jnp.array([0, 7, 2])), 11)
    assert lane.action.tolist() == [9, 9, 2, 2, 2, 7, 7, 7, 7, 9, 9]
    assert steps.tolist() == [0, 1, 0, 1, 2, 0, 1, 2, 3, 0, 1] and lane.valid.all()


def test_weights_undo_the_oversampling_of_a_rare_episode():
    replay = Replay.empty(numbered([0], [1]), 1e-9, 2).add(numbered(range(12), [4] * 12))
    usual = np.bincount(replay.draw(jax.random.key(0), 200_000)[0]) / 200_000
    slots, weights = replay.draw(jax.random.key(1), 200_000, jnp.ones((16, 1)).at[3].set(1e4))
    assert (slots == 3).mean() > 0.5 and len(usual) == 12
    np.testing.assert_allclose(np.bincount(slots, weights) / 200_000, usual, atol=0.005)


def test_a_narrowed_episode_keeps_each_action_that_was_taken_with_its_features():
    taken, features = jnp.array([999, 3, 3, 500]), jnp.arange(1000.0)[None, :, None]
    view = View(None, Slate(None, features, None, None), jnp.arange(1000)[None])
    narrow = Episode(view, taken, *[None] * 4, taken - 1, None).narrowed(jax.random.key(0))
    assert narrow.view.ids.shape == (1, 64)
    assert narrow.view.ids[0, narrow.action].tolist() == taken.tolist()
    assert narrow.view.ids[0, narrow.redrawn].tolist() == (taken - 1).tolist()
    assert narrow.view.slate.per_action[0, narrow.action, 0].tolist() == taken.tolist()


@pytest.mark.parametrize("strays_at", [None, 3])
def test_the_value_target_is_the_lambda_return_cut_where_a_far_worse_action_was_taken(strays_at):
    reward, later = np.random.default_rng(5).uniform(size=(2, 6, 1)).astype(np.float32)
    going_on, steps = np.append(np.ones(5), 0)[:, None], np.arange(6)
    q = reward + going_on * later
    predicted = Prediction(None, reward[..., None], reward, going_on, later, q)
    lane = Episode(None, *np.zeros((2, 6), int), *[None] * 5)
    given = jax.tree.map(
        jnp.asarray, (predicted, lane, reward[:, 0], steps < 5, LAMBDA * (steps != strays_at))
    )
    expected = [q[5, 0]]
    for step in range(4, 0, -1):
        share = LAMBDA * (step != strays_at)
        expected.insert(0, (1 - share) * q[step, 0] + share * (reward[step, 0] + expected[0]))
    np.testing.assert_allclose(later_returns(*given, np.array([-99.0, 99.0]))[:5], expected, rtol=1e-5)


@pytest.mark.parametrize("level", [0.0, 3.0])
@pytest.mark.slow
def test_a_gain_is_pulled_by_what_the_action_causes_whatever_the_baseline_misses(level):
    """Action 1 adds 1 to the return. Both draws are summed over, so the mean pull is the covariance."""
    chances, zeros = np.array([0.7, 0.3]), jnp.zeros((3, 1))

    def loss(gains, action, redrawn):
        outputs = Outputs(zeros, zeros, zeros, gains[jnp.array([action, redrawn, 0])], jnp.zeros(()))
        target = Targets(0, 0.0, False, level + action, True, 1.0, 1.0, 1.0)
        return losses._step_losses(outputs, jax.lax.stop_gradient(outputs), target).gain

    pull = -sum(chances.prod() * jax.grad(loss)(jnp.zeros(2), action, 1 - action) for action in (0, 1))
    np.testing.assert_allclose(pull, [-0.21, 0.21], rtol=1e-4)


def test_an_untried_action_is_within_reach_of_every_step_before_it():
    """The loss is 0 where the reach falls by a tenth for each step."""
    own, follows = jnp.full((4, 2), -8.0).at[3, 1].set(0.0), jnp.arange(4) < 3
    lane = Episode(None, jnp.zeros(4, int), *[None] * 5, jnp.zeros((4, 1)))

    def loss(reach):
        doubts = Doubts(jnp.zeros((4, 2, 1)), own, jnp.full((4, 2), -20.0).at[:3, 0].set(jnp.log(reach)))
        return optimism_losses(doubts, jnp.ones((4, 2), bool), lane, follows, jnp.zeros(4, bool))["reach"]

    assert loss(0.9 ** jnp.array([3, 2, 1])) < 1e-9 and loss(jnp.ones(3)) > 1e-3


@pytest.mark.parametrize("trust", [1.0, 0.0])
@pytest.mark.slow
def test_the_tree_finds_the_best_path_if_it_trusts_the_model_and_else_keeps_to_the_values(trust, monkeypatch):
    """A state is the number of its path. The networks' values are noise, and action 2 is never available."""
    rewards, noise = np.random.default_rng(6).uniform(size=(2, 30, 128, 3))

    # With no preference among actions, the search is exhaustive.
    monkeypatch.setattr(tree, "WORST_LOGIT", 0.0)
    monkeypatch.setattr(tree, "VALUE_SCALE", 0.0)

    def best_action(rewards, noise):
        def node(path, step):
            return tree.Node(
                jnp.where(jnp.arange(3) < 2, noise[path] * (step < 3), UNAVAILABLE), (path, step)
            )

        def expand(state, action):
            child = node(3 * state[0] + action + 1, state[1] + 1)
            q = rewards[state[0], action] + child.q.max() if trust else noise[state[0], action]
            return tree.Edge(q, jnp.float32(trust), child)

        return tree.search(
            SearchConfig(simulations=40, max_depth=3), node(jnp.int32(0), jnp.int32(0)), expand
        )

    def worth(table, path):
        states = itertools.accumulate(path, lambda state, action: 3 * state + action + 1, initial=0)
        return sum(table[state, action] for state, action in zip(states, path, strict=False))

    paths = list(itertools.product(range(2), repeat=3))
    brute_force = [max(paths, key=lambda path, table=table: worth(table, path))[0] for table in rewards]
    expected = brute_force if trust else noise[:, 0, :2].argmax(1).tolist()
    assert jax.jit(jax.vmap(best_action))(rewards, noise).tolist() == expected

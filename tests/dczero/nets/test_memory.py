"""The memory's parts, each against a plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dczero
from dczero.nets.dense import Draws, squash, stretch
from dczero.nets.memory import DECAYS, Ledger, Memory, Moment
from dczero.nets.scans import fade, peak_back
from dczero.nets.sigma import Event, Traces, repeated, repeats, trace_logits
from envs import Observation, Spec, aggregate

SPEC = Spec(horizon=20, num_actions=4, num_contexts=3, alpha=0.8, temperature=1.0)
STEPS = np.array([0, 1, 2, 3, 4, 0, 1, 2])  # two episodes in a row


def at(tree, place):
    return jax.tree.map(lambda part: part[place], tree)


def moments(features):
    random, count = np.random.default_rng(0), len(STEPS)
    numbers = random.normal(size=(count, 2)), random.normal(size=(count, 4, features))
    last = random.integers(4, size=count), random.normal(size=(count, features))
    outcome = random.integers(3, size=count), random.normal(size=count)
    return jax.tree.map(
        jnp.asarray, Moment(*numbers, np.tile(np.arange(4), (count, 1)), STEPS, *last, *outcome)
    )


@pytest.mark.parametrize("length", [1, 7, 16])
def test_fading_and_its_gradient_are_those_of_a_loop(length):
    random = np.random.default_rng(length)
    given = random.normal(size=(2, 3)), random.uniform(size=(length, 3)), random.normal(size=(length, 2, 3))

    def loop(state, decays, added):
        return jax.lax.scan(lambda old, new: (new[0] * old + new[1],) * 2, state, (decays, added))[1]

    ours, plain = (
        jax.jit(jax.value_and_grad(lambda given, run=run: jnp.sin(run(*given)).sum()))(given)
        for run in (fade, loop)
    )
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, atol=1e-4), ours, plain)


@pytest.mark.parametrize(("kind", "features"), [("rotations", 2), ("gru", 0), ("last_step", 0)])
@pytest.mark.slow
def test_a_scan_over_several_episodes_recalls_what_acting_does(kind, features):
    memory, given = Memory(SPEC, 6, kind), moments(features)
    weights, step = memory.init(Draws(jax.random.key(0)), at(given, 0)), jax.jit(memory.step)
    scanned = jax.jit(memory.scan)(weights, given)
    for place, number in enumerate(STEPS):
        if number == 0:
            remembered = memory.empty(at(given, 0))
        remembered, recall = step(weights, remembered, at(given, place))
        jax.tree.map(
            lambda one, other: np.testing.assert_allclose(one, other, atol=1e-5), recall, at(scanned, place)
        )


def test_the_ledger_has_each_actions_faded_counts_responses_and_rewards():
    given, ledger = at(moments(0), slice(5)), Ledger(3, tuple(DECAYS))
    expected = np.zeros((4, len(DECAYS), 4))
    for _, _, _, step, action, _, context, reward in list(zip(*given, strict=True))[1:]:
        expected[action] += np.outer(DECAYS ** int(4 - step), [1, context == 0, context == 1, reward])
    sums = ledger.scan(None, ledger.empty(at(given, 0)), given)[-1]
    np.testing.assert_allclose(sums, expected.reshape(4, -1), atol=1e-5)


@pytest.mark.slow
def test_an_agents_history_scans_as_it_steps():
    history, given = dczero.History(SPEC, 4), at(moments(2), slice(5))
    last = {name: getattr(given, name) for name in ("step", "last_action", "last_context", "last_reward")}
    seen = Observation(given.shared, action_features=given.items, **last)
    weights, remembered = history.init(jax.random.key(0), at(seen, 0)), history.empty(at(seen, 0))
    for place in range(5):
        remembered, recall = jax.jit(history.step)(weights, remembered, at(seen, place))
    np.testing.assert_allclose(recall.state, jax.jit(history.scan)(weights, seen).state[-1], atol=1e-5)


def test_one_trace_is_the_papers_sigma():
    traces = Traces(SPEC, 1, 4, by_index=True, alike=False)
    event = Event(jnp.zeros(0), jnp.eye(3), jnp.int32(1), jnp.int32(2), jnp.bool_(True))
    weights, sigma = traces.init(Draws(jax.random.key(0)), event), jnp.array([[0.3], [-2.0]])
    expected = aggregate(sigma, traces.added(weights, event), SPEC.alpha)[:, 0]
    np.testing.assert_allclose(
        trace_logits(weights, traces.step(weights, sigma, event)), [*expected, 0], rtol=1e-5
    )


@pytest.mark.parametrize("left", [1, 7, 20])
def test_repeats_in_closed_form_are_those_of_a_loop(left):
    first, added, decays = np.random.default_rng(1).uniform(size=(3, 4))
    times, shares = repeats(20, jnp.float32(left), 5)
    path = [first]
    for _ in range(20):
        path.append(decays * path[-1] + added)
    np.testing.assert_allclose(
        repeated(first, decays, added, times[:, None]), [path[int(n)] for n in times], rtol=1e-4
    )
    assert times.max() == left - 1 and shares.min() >= 0 and shares.sum() == pytest.approx(1)


def test_stretching_undoes_squashing():
    assert stretch(squash(jnp.array([-1e6, -0.3, 0.0, 40.0]))) == pytest.approx([-1e6, -0.3, 0, 40], rel=1e-4)


def test_an_accelerators_scan_gives_what_a_cpus_does(monkeypatch):
    decays, added = np.random.default_rng(0).uniform(size=(2, 11, 3)).astype(np.float32)
    expected = fade(np.zeros(3), jnp.asarray(decays), jnp.asarray(added))
    falls, floors = jnp.array([-1, -1, -np.inf, -1, -1.0]), jnp.array([0, -5, 2, 9, 0.0])
    assert peak_back(falls, floors).tolist() == [0, 1, 2, 9, 0]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(
        fade(np.zeros(3), jnp.asarray(decays), jnp.asarray(added)), expected, rtol=1e-5
    )
    assert peak_back(falls, floors).tolist() == [0, 1, 2, 9, 0]

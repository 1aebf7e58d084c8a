"""The memory, its scans and the normalisation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dczero.nets import memory
from dczero.nets.memory import DECAYS, Events, GruMemory, LastStep, Memory
from dczero.nets.normalisation import Normaliser, RewardUnit, symlog
from dczero.nets.scans import fade, peak_back
from envs import Spec

SPEC = Spec(horizon=20, num_actions=4, num_contexts=3, alpha=0.8, temperature=1.0)
STEPS = np.array([*range(11), *range(3)])  # two episodes in a row


def at(tree, place):
    return jax.tree.map(lambda part: part[place], tree)


def random_events():
    random, count = np.random.default_rng(0), len(STEPS)
    keys = np.eye(4)[random.integers(4, size=(count, 1))]
    shared, last_shared = random.normal(size=(2, count, 2))
    outcome = random.integers(3, size=(count, 1)), random.normal(size=count)
    return jax.tree.map(jnp.asarray, Events(shared, STEPS, last_shared, keys, *outcome))


def random_weights(module, events):
    """The position biases start at zero, which would hide a slip in them."""
    random = np.random.default_rng(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), None, events)
    return jax.tree.map(lambda part: jnp.asarray(0.2 * random.normal(size=part.shape)), shapes)


@pytest.mark.parametrize(("kind", "window"), [(Memory, 256), (Memory, 4), (GruMemory, 4), (LastStep, 4)])
def test_episodes_in_a_row_recall_what_acting_does(kind, window, monkeypatch):
    monkeypatch.setattr(memory, "WINDOW", window)
    module, events = kind(SPEC, 6), random_events()
    weights = random_weights(module, events)
    apply = jax.jit(lambda past, events: module.apply(weights, past, events))
    whole = apply(None, events)[1]
    for place, step in enumerate(STEPS):
        own = at(events, slice(place, place + 1))
        if step == 0:
            past = jax.tree.map(jnp.zeros_like, jax.eval_shape(apply, None, own)[0])
        past, recall = apply(past, own)
        np.testing.assert_allclose(recall.state[0], whole.state[place], atol=2e-5)
        np.testing.assert_allclose(recall.ledger[0], whole.ledger[place], atol=2e-5)


def test_the_ledger_has_each_actions_discounted_counts_responses_and_rewards():
    module, events = Memory(SPEC, 6), at(random_events(), slice(11))
    expected = np.zeros((4, len(DECAYS), 4))
    for step in range(1, 11):
        event = at(events, step)
        outcome = [1, event.last_context[0] == 0, event.last_context[0] == 1, event.last_reward]
        expected[event.last_keys.argmax()] += np.outer(DECAYS ** (10 - step), outcome)
    ledger = jax.jit(module.apply)(random_weights(module, events), None, events)[1].ledger[-1]
    np.testing.assert_allclose(ledger[:, : expected[0].size], expected.reshape(4, -1), atol=1e-5)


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


def test_symlog_and_its_slope_are_those_of_arcsinh():
    values = jnp.array([-1e9, -2.0, 0.0, 0.3, 40.0])
    for ours, theirs in (symlog, jnp.arcsinh), (jax.grad(symlog), jax.grad(jnp.arcsinh)):
        np.testing.assert_allclose(jax.vmap(ours)(values), jax.vmap(theirs)(values), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_no_scale_changes_a_normalised_input_or_reward(scale):
    values = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    counted = np.arange(50) < 40

    @jax.jit
    def normalised(values):
        normaliser = Normaliser.start(3).updated(values, counted, jnp.float32(1))
        return (
            normaliser(values),
            values / RewardUnit.start().updated(values, counted[:, None]).size,
            normaliser.deviation,
        )

    plain, scaled = normalised(values), normalised(scale * values)
    np.testing.assert_allclose(plain[:2], scaled[:2], atol=1e-3)
    np.testing.assert_allclose(plain[2], values[counted].std(0), rtol=1e-5)


def test_the_rewards_unit_is_their_geometric_mean_and_then_settles():
    paid = np.ones(3000, bool)
    unit = RewardUnit.start().updated(np.tile([0.0, 2.0, -8.0], 1000), paid)
    assert unit.size == pytest.approx(4, rel=1e-4)
    for _ in range(10):
        unit = unit.updated(np.full(3000, 4.0), paid)
    for _ in range(20):
        unit = unit.updated(np.full(3000, 1e-3), paid)  # a controller that has become good
    assert unit.size > 2

"""DCZero's own backup and search, with the networks swapped for a true model of one state."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dczero.agents.paper.config import SearchConfig
from dczero.agents.paper.dczero import DCZero
from dczero.agents.paper.ensemble import Box
from dczero.agents.paper.model import AtRoot, EncodedSlate, Node
from dczero.agents.paper.networks import UNAVAILABLE_LOGIT, Tokens
from dczero.agents.paper.search import Root, decide
from dczero.nets.slate import Slate
from dczero.runs.config.train import AgentConfig, TrainConfig
from envs import Spec

H, A, X = 3, 3, 3
SPEC = Spec(horizon=H, num_actions=A, num_contexts=X, alpha=0.8, temperature=0.7)
PROBLEMS = 200


def brute_force_q(reward, features, sigma, steps):
    """Q*, [A], by listing every sequence of actions and contexts."""
    if steps == 0:
        return jnp.zeros(A)
    odds = jnp.append(jnp.exp(SPEC.temperature * sigma), 1.0)
    following = (SPEC.alpha * sigma + features).reshape(A * X, -1)
    values = jax.vmap(lambda sigma: brute_force_q(reward, features, sigma, steps - 1).max())(following)
    return jnp.sum((reward + values.reshape(A, X)) * odds / odds.sum(), axis=-1)


class TrueModel(DCZero):
    """The slate carries the tables: its affinities are f, and its tokens' values are the rewards."""

    knows_values: bool = True

    def setup(self):
        self.transitions = lambda latent, reward: (jnp.zeros((X, 1)), reward, jnp.zeros(X))

    def guess_features(self, slate, node, action, context):
        return Box(slate.slate.affinity[action, context], jnp.zeros(X - 1))

    def policy_logits(self, slate, per_action):
        available = slate.slate.available
        return jnp.zeros(A) if available is None else jnp.where(available, 0, UNAVAILABLE_LOGIT)

    def assess(self, slate, node, taken=None):
        if not self.knows_values:
            return None, jnp.zeros(())
        tables = slate.tokens.values, slate.slate.affinity
        values = [brute_force_q(*tables, node.box.mean, left).max() for left in range(H + 1)]
        return None, jnp.stack(values)[jnp.maximum(H - node.step, 0)]


def true_root(reward, features, box, explore=False, knows_values=True, step=0, available=None):
    model = TrueModel(TrainConfig(agent=AgentConfig(discount=1.0)), SPEC, knows_values)
    slate = EncodedSlate(Slate(features, None, None, available), Tokens(reward, None))
    root = Node(jnp.zeros(1), jnp.int32(step), box)

    def expand(node, action, draw, at_root=None):
        return model.bind({}).expand(slate, node, action, draw, jnp.bool_(explore), at_root)

    def edge(action, draw):
        return expand(root, action, draw, AtRoot(Box(features[action], jnp.zeros((X, X - 1))), None))

    return Root(root, *model.bind({}).predict(slate, root), available, edge, expand)


@pytest.fixture(scope="module")
def problems():
    random = np.random.default_rng(0)
    # Contexts differ more than actions do, so steering them often beats the best reward at hand.
    reward = 0.3 * random.uniform(size=(PROBLEMS, A, X)) + random.uniform(size=(PROBLEMS, 1, X))
    features = 3 * random.normal(size=(PROBLEMS, A, 1, X - 1)) + 0.5 * random.normal(
        size=(PROBLEMS, A, X, X - 1)
    )
    tables = jax.tree.map(jnp.float32, (reward, features, random.normal(size=(PROBLEMS, X - 1))))
    q, myopic = (
        np.asarray(jax.jit(jax.vmap(functools.partial(brute_force_q, steps=n)))(*tables)) for n in (H, 1)
    )
    return tables, q, myopic.argmax(1)


def search_all(tables, config, knows_values, available=None, slate_changes=False):
    def search(reward, features, sigma):
        root = true_root(
            reward, features, Box(sigma, 0 * sigma), knows_values=knows_values, available=available
        )
        return decide(jax.random.key(0), config, root, jnp.bool_(False), slate_changes)

    return jax.device_get(jax.jit(jax.vmap(search))(*tables))


@pytest.mark.parametrize("simulations", [0, A])
def test_with_true_values_the_search_finds_brute_forces_action(problems, simulations):
    tables, q, myopic = problems
    decision = search_all(tables, SearchConfig(simulations=simulations), knows_values=True)
    assert (myopic != q.argmax(1)).mean() > 0.3
    np.testing.assert_array_equal(decision.action, q.argmax(1))
    # The policy target improves on the uniform prior.
    assert (np.sum(decision.policy * q, axis=1) > q.mean(1)).all()


@pytest.mark.slow
def test_with_no_values_the_tree_finds_it_where_one_ply_is_myopic(problems):
    tables, q, myopic = problems
    np.testing.assert_array_equal(search_all(tables, SearchConfig(simulations=0), False).action, myopic)
    # A tree keeps one drawn context for each edge, so it cannot settle close calls.
    ranked = np.sort(q, axis=1)
    clear = (ranked[:, -1] - ranked[:, -2] > 0.1) & (myopic != q.argmax(1))
    found = search_all(tables, SearchConfig(simulations=64), False).action == q.argmax(1)
    assert clear.sum() > 20 and found[clear].mean() > 0.85


def test_the_optimistic_value_is_never_below_the_true_one_when_the_box_holds_sigma(problems):
    (reward, features, sigma), _, _ = problems
    random = np.random.default_rng(1)
    spread = jnp.float32(random.uniform(0, 2, sigma.shape))
    mean = sigma + spread * jnp.float32(random.uniform(-1, 1, sigma.shape))

    @functools.partial(jax.jit, static_argnums=0)
    @functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
    def last_step_q(explore, reward, features, box):
        root = true_root(reward, features, box, explore, step=H - 1)
        return jax.vmap(lambda action: root.edge(action, 0.5).q)(jnp.arange(A))

    def true_q(sigma):
        return jax.vmap(functools.partial(brute_force_q, steps=1))(reward, features, sigma)

    optimistic, plain = (
        last_step_q(explore, reward, features, Box(mean, spread)) for explore in (True, False)
    )
    assert (optimistic >= true_q(sigma) - 1e-6).all()
    assert (plain < true_q(sigma) - 1e-3).any()
    np.testing.assert_allclose(plain, true_q(mean), atol=1e-6)
    corners = [true_q(mean + spread * jnp.array(signs)) for signs in [(1, 1), (1, -1), (-1, 1), (-1, -1)]]
    np.testing.assert_allclose(optimistic, np.max(corners, axis=0), atol=1e-6)


def test_a_child_is_drawn_with_the_estimated_probabilities():
    sigma = jnp.array([1.0, -0.5])
    # Each context leaves its own number in the child's σ.
    features = jnp.broadcast_to(jnp.arange(X, dtype=float)[:, None], (A, X, X - 1))
    root = true_root(jnp.zeros((A, X)), features, Box(sigma, 0 * sigma), knows_values=False)
    children = jax.jit(jax.vmap(lambda draw: root.edge(0, draw).child))(jnp.arange(1000) / 1000)
    drawn = np.round(children.box.mean[:, 0] - SPEC.alpha * sigma[0]).astype(int)
    odds = np.append(np.exp(SPEC.temperature * sigma), 1)
    np.testing.assert_allclose(np.bincount(drawn) / 1000, odds / odds.sum(), atol=0.002)


@pytest.mark.parametrize("simulations", [0, 24])
@pytest.mark.slow
def test_an_action_that_is_not_available_counts_at_no_depth(problems, simulations):
    (reward, features, sigma), _, _ = problems
    config, available = SearchConfig(simulations=simulations), jnp.array([True, False, True])
    plain, tempted = (
        search_all((reward.at[:, 1].add(prize), features, sigma), config, False, available)
        for prize in (0, 99)
    )
    assert set(plain.action) == {0, 2} and not plain.policy[:, 1].any()
    jax.tree.map(np.testing.assert_array_equal, plain, tempted)


def test_no_tree_grows_on_a_slate_that_will_be_gone(problems):
    tables, _, myopic = problems
    decision = search_all(tables, SearchConfig(simulations=64), False, slate_changes=True)
    np.testing.assert_array_equal(decision.action, myopic)


def test_one_ply_expands_the_priors_favourites_unless_told_to_expand_all(problems):
    tables, q, _ = problems
    few, every = (
        search_all(tables, SearchConfig(simulations=0, considered_actions=2, every_action=flag), True)
        for flag in (False, True)
    )
    np.testing.assert_array_equal(few.action, q[:, :2].argmax(1))
    np.testing.assert_array_equal(every.action, q.argmax(1))
    np.testing.assert_allclose(few.policy.sum(1), 1, rtol=1e-5)

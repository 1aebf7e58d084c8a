"""The estimators, the widths and Algorithm 1's search, against float64 written from the paper."""

import itertools

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.special

import envs
import tabular
from envs import TabularModel
from envs.generators import random_model, random_termdp
from tabular.context_data import EpisodeLog, PastCounts
from tabular.episodes import play
from tabular.feature_vector import packed_bound
from tabular.likelihood import add_expansions, data_expansion, maximise_likelihood, penalty_expansion
from tabular.tables import Tables


@jax.jit(static_argnums=1)
def uniform_episodes(tables, count, seed):
    keys = jax.random.split(jax.random.key(seed), count)
    return jax.vmap(lambda key: play(tables, tabular.UniformPolicy(2), key))(keys)


def fold(add, state, episodes):
    indices = np.arange(len(episodes.state))
    return jax.lax.scan(lambda state, step: (add(state, *step), None), state, (episodes, indices))[0]


def rows_of(episodes, known):
    """The design vector and the context of every step that was taken."""
    designs, contexts = [], []
    episodes = jax.device_get(episodes)
    for steps in zip(episodes.state, episodes.action, episodes.context, episodes.valid, strict=True):
        design = np.eye(1 + np.prod(known.shape))[0]
        for step, (state, action, context, valid) in enumerate(zip(*steps, strict=True)):
            if valid:
                designs.append(design)
                contexts.append(context)
            design = float(known.alpha) * design
            design[
                1 + np.ravel_multi_index((step % known.shape[0], state, action, context), known.shape)
            ] += 1
    return np.array(designs), np.array(contexts)


@jax.jit
def fit(known, data, episodes):
    data = fold(lambda data, *episode: data.add(known, *episode), data, episodes)
    bound = packed_bound(known)
    return maximise_likelihood(data.likelihood(known, 0.1, len(episodes.state)), 0 * bound, bound)


# The first model's episodes span two pages of the log, and the second's end early.
@pytest.mark.parametrize("scale", [2, 30])
@pytest.mark.parametrize("paged", [True, False])
def test_estimator_agrees_with_scipy(paged, scale):
    model = (
        random_model(horizon=3, feature_scale=scale)
        if paged
        else random_termdp(per_step=True, feature_scale=scale)
    )
    known, episodes = tabular.Known.of(model), uniform_episodes(Tables.of(model), 700, 0)
    design, contexts = rows_of(episodes, known)
    bound = np.asarray(packed_bound(known), float)

    def loss(flat):
        logits = np.pad(model.temperature * design @ flat.reshape(bound.shape).T, ((0, 0), (0, 1)))
        log_probs = scipy.special.log_softmax(logits, 1)
        residual = (np.exp(log_probs) - np.eye(model.num_contexts)[contexts])[:, :-1]
        value = -log_probs[np.arange(len(contexts)), contexts].sum() + 0.05 * flat @ flat
        return value, (model.temperature * residual.T @ design).ravel() + 0.1 * flat

    limits, options = scipy.optimize.Bounds(-bound.ravel(), bound.ravel()), {"ftol": 1e-15, "gtol": 1e-9}
    best = scipy.optimize.minimize(loss, 0 * bound.ravel(), jac=True, bounds=limits, options=options)
    ours = np.asarray(
        fit(known, EpisodeLog.empty(known, 800) if paged else PastCounts.empty(known), episodes), float
    )
    assert loss(ours.ravel())[0] == pytest.approx(best.fun, abs=1e-3)
    np.testing.assert_allclose(ours.ravel(), best.x, atol=0.01)
    if paged and scale == 2:
        assert np.any(np.abs(best.x) == 2), "the box should bind"


def test_a_refit_keeps_a_fit_where_the_softmax_is_flat():
    # 100 draws, all of context 0. At a logit of 20 only the penalty has a slope, and it points to 0.
    design, contexts, temperature = np.ones((1, 1)), np.array([[100.0], [0.0]]), 1e4

    def expand(features):
        data = data_expansion(features, design, contexts, temperature)
        return add_expansions(data, penalty_expansion(features, 0.1))

    found = maximise_likelihood(expand, np.float32([[20 / temperature]]), np.float32([[2]]))
    assert scipy.special.expit(temperature * found.item()) > 0.999


def test_counts_skip_what_reveals_nothing():
    model = random_termdp(per_step=True)
    known, episodes = tabular.Known.of(model, stationary=True), uniform_episodes(Tables.of(model), 700, 0)
    learner = tabular.TractableLdcUcb(known, tabular.scaled_widths(known, 700))

    @jax.jit
    def observe_all():
        state = fold(learner.observe, learner.start(700), episodes)
        return state, state.counts.optimistic_model(learner.widths)

    state, (reward, transition) = jax.device_get(observe_all())
    seen = jax.device_get(episodes)
    entries = (seen.state * 2 + seen.action) * 2 + seen.context
    visits = np.bincount(entries[seen.valid], minlength=12)
    np.testing.assert_array_equal(state.counts.arrivals.sum(-1).ravel(), visits)
    followed = np.bincount(entries[:, :-1][seen.valid[:, 1:]], minlength=12)
    np.testing.assert_array_equal(state.revealing_visits, [700, *followed])
    paid = np.bincount(entries[seen.valid], seen.reward[seen.valid], 12) / np.maximum(visits, 1)
    np.testing.assert_allclose(state.counts.mean_reward.ravel(), paid, atol=1e-5)
    assert not reward[0, 2].any() and not transition[0, 2].any()
    # A GPU's n / n can miss 1 in the last place.
    np.testing.assert_allclose(transition[0, :2, :, 0, 2], 1, rtol=2e-7)


def test_theory_widths_equal_the_appendix_worked_by_hand():
    # S = 2, A = 3, M = 2, H = 4, α = 0.5, K = 100, δ = 0.05, κ = 9; 38 features bounded by 1 make L = √38.
    model = random_model(states=2, actions=3, contexts=3, horizon=4, alpha=0.5, feature_scale=1)
    widths = tabular.theory_widths(tabular.Known.of(model), 100, kappa=9)
    # ℓ = log(8 · 2 · 3 · 2 · 4 · 100 / 0.05) = 13.5515
    visits = np.array([0, 10, 100, 10_000])
    np.testing.assert_allclose(widths.reward_bonus(visits), [1, 1, 0.368124, 0.0368124], rtol=1e-5)
    np.testing.assert_allclose(widths.transition_bonus(visits), [8, 8, 4.16485, 0.416485], rtol=1e-5)
    # λ = 4 · 2^2.5 · 6 / √38
    assert widths.regularisation == pytest.approx(22.02392, rel=1e-5)
    # At k = 50: β = 2^1.5 · 3 · 6 · 4 / √λ · (log(1 + 50 / (18 λ)) + 2 log 160) + √(λ / 8) + √(38 λ)
    beta = 43.39410 * (0.118782 + 10.150348) + 1.659214 + 28.92938
    assert widths.beta[49] == pytest.approx(beta, rel=1e-5)
    # γ = (2 + 2L + √(2 + 2L)) β + √((2 + 2L) · 8 / λ) β², and H_α = (1 - 0.5^8) / 0.5
    gamma = 18.114171 * beta + 2.281408 * beta**2
    radius = 2 * gamma * (9 * 1.9921875) ** 0.5 / (10 + 4 * 22.02392 * 1.9921875) ** 0.5
    assert widths.feature_radius(10, 49) == pytest.approx(radius, rel=1e-4)


def test_scaled_widths():
    known = tabular.Known.of(random_model(states=2, actions=3, contexts=3, horizon=4, temperature=0.25))
    widths = tabular.scaled_widths(known, 100, 0.1, 0.01, 0.5, 0.1)
    np.testing.assert_allclose(widths.reward_bonus(np.array([0, 100])), [1, 0.0368124], rtol=1e-5)
    assert widths.transition_bonus(100) == pytest.approx(0.0416485, rel=1e-5)
    assert widths.feature_radius(10, 7) == pytest.approx(2 * (13.55155 / 10.4) ** 0.5, rel=1e-5)


def tiny_model(seed):
    rng = np.random.default_rng(seed)
    reward, features = rng.random((1, 2, 2)), rng.uniform(-2, 2, (1, 2, 2, 1))
    return TabularModel.create(
        horizon=3,
        alpha=0.9,
        reward=reward,
        transition=np.ones((1, 2, 2, 1)),
        features=features,
        feature_bound=3,
    )


def tiny_values(model, points, sigma=None, steps=3):
    """V* for each row of `points`: f₀, then f(a, x)."""
    if not steps:
        return 0
    sigma = points[:, 0] if sigma is None else sigma
    z = scipy.special.expit(model.temperature * sigma)

    def q(action, context):
        moved = model.alpha * sigma + points[:, 1 + 2 * action + context]
        return model.reward[0, 0, action, context] + tiny_values(model, points, moved, steps - 1)

    return np.max([z * q(action, 0) + (1 - z) * q(action, 1) for action in range(2)], 0)


@jax.jit
def search(learner, episodes):
    state = learner.refit(fold(learner.observe, learner.start(40), episodes), 40, jax.random.key(0))
    return state.estimate[0], state.optimistic[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_algorithm_1_finds_what_a_dense_grid_finds(seed):
    model = tiny_model(seed)
    known, episodes = tabular.Known.of(model), uniform_episodes(Tables.of(model), 40, seed)
    widths = tabular.scaled_widths(known, 40, reward_scale=0, transition_scale=0)
    estimate, found = np.asarray(search(tabular.LdcUcb(known, widths), episodes), float)
    design, counts = np.unique(model.temperature * rows_of(episodes, known)[0], axis=0, return_counts=True)

    def distances(points):
        z = scipy.special.expit(points @ design.T)
        g = 0.1 * (points - estimate) + (z - scipy.special.expit(design @ estimate)) * counts @ design
        outer = (design[:, :, None] * design[:, None]).reshape(-1, 25)
        hessian = 0.1 * np.eye(5) + (z * (1 - z) * counts @ outer).reshape(-1, 5, 5)
        return np.sqrt(np.sum(g * np.linalg.solve(hessian, g[..., None])[..., 0], 1))

    beta = float(widths.beta[40])
    grid = np.array(list(itertools.product(np.linspace(-3, 3, 13), repeat=5)))
    best_on_grid = tiny_values(model, grid[distances(grid) <= beta]).max()
    likeliest, ours = tiny_values(model, np.stack([estimate, found]))
    assert np.abs(found).max() <= 3 + 1e-6 and distances(found[None]) <= beta * 1.001
    assert ours - likeliest >= best_on_grid - likeliest > 0


@pytest.mark.filterwarnings("error::UserWarning")
def test_logged_episodes_give_back_the_features():
    model = envs.load_model("needs_history", initial_sigma=[1.0])
    logs = tabular.sample_episodes(model, tabular.UniformPolicy(2), episodes=20_000)
    known, contexts = tabular.Known.of(model), logs.context.copy()
    contexts[::2, 3:] = -1
    fit = tabular.estimate_features(known, logs.state, logs.action, contexts)
    np.testing.assert_allclose(fit.features, model.features, atol=0.15)
    np.testing.assert_allclose(fit.initial_sigma, [1.0], atol=0.15)
    assert fit.visits.sum() == (contexts[:, 1:] >= 0).sum()
    with pytest.raises(envs.InputError, match="actions must lie from 0 to 1"):
        tabular.estimate_features(known, logs.state, logs.action + 1, contexts)


def two_states(**changes):
    keys = {"features": np.reshape([1.5, 1.5, -1.0, -1.0], (2, 1, 2, 1))} | changes
    tables = {"reward": np.zeros((2, 1, 2)), "transition": np.full((2, 1, 2, 2), 0.5)}
    return TabularModel.create(horizon=2, alpha=0.5, temperature=1.0, **tables, **keys)


def logs_from_either_state(episodes=4000):
    """Of `two_states`, whose second context has the first step's feature as its logit."""
    random = np.random.default_rng(0)
    states = random.integers(2, size=(episodes, 2))
    logits = np.column_stack([np.zeros(episodes), np.where(states[:, 0] == 0, 1.5, -1.0)])
    return states, 0 * states, (random.random((episodes, 2)) > scipy.special.expit(logits)).astype(int)


def test_a_placeholder_model_needs_a_feature_bound():
    known = tabular.Known.of(two_states(features=np.zeros((2, 1, 2, 1))))
    with pytest.raises(envs.InputError, match="give a placeholder model a feature_bound"):
        tabular.estimate_features(known, *logs_from_either_state())


@pytest.mark.filterwarnings("error::UserWarning")
def test_logs_may_start_in_any_state_and_hold_floats():
    known = tabular.Known.of(two_states(features=np.zeros((2, 1, 2, 1)), feature_bound=5))
    fit = tabular.estimate_features(known, *(log.astype(float) for log in logs_from_either_state()))
    np.testing.assert_allclose(fit.features, two_states().features, atol=0.25)


def test_a_bound_that_the_logs_contradict_is_named():
    known = tabular.Known.of(two_states(features=np.full((2, 1, 2, 1), 0.1)))
    with pytest.warns(UserWarning, match=r"would reach ± 1\.[4-7].* raise the model's feature_bound"):
        fit = tabular.estimate_features(known, *logs_from_either_state())
    np.testing.assert_allclose(fit.features.ravel(), [0.1, 0.1, -0.1, -0.1], rtol=1e-5)


@pytest.mark.parametrize(
    ("contexts", "message"),
    [
        ([[0, 1], [0]], "pad short episodes"),
        ([[0, 1, 0]] * 2, r"got shape \[2, 3\]"),
        ([[0, 1]], "2 in actions, 1 in contexts"),
        ([[0, 0.5]] * 2, "fractions"),
        ([[0, np.nan]] * 2, "missing values"),
        ([["yes", "no"]] * 2, "text"),
        ([[-1, -1]] * 2, "no steps"),
        ([[-1, 0]] * 2, "a step after a -1"),
        ([[0, 2**32]] * 2, "from 0 to 1"),
    ],
)
def test_bad_logs_are_refused(contexts, message):
    zeros = np.zeros((2, 2), int)
    with pytest.raises(envs.InputError, match=message):
        tabular.estimate_features(tabular.Known.of(two_states()), zeros, zeros, contexts)

"""Special cases of the model against the simpler problems that they reduce to."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import tabular
from envs.generators import random_contextual, random_markov, random_model, random_termdp, termdp
from tabular.episodes import play
from tabular.tables import Tables


@pytest.mark.parametrize("generate", [random_markov, random_contextual])
@pytest.mark.parametrize("seed", range(4))
def test_alpha_zero_is_the_markov_reduction(generate, seed):
    markov = generate(seed, contexts=3, horizon=3)
    assert markov.to_logistic().alpha == 0
    reduced = tabular.solve_mdp(markov.to_mdp())[0]
    assert tabular.solve_exact(markov.to_logistic()).value == pytest.approx(reduced, abs=1e-5)


def test_announced_contexts_give_the_papers_mdp():
    markov = random_markov(contexts=3, horizon=3)
    markov = dataclasses.replace(markov, reward=np.random.default_rng(0).random((2, 2, 3)))

    @functools.cache
    def value(steps, state, context):
        if not steps:
            return 0
        later = [[value(steps - 1, s, x) for x in range(3)] for s in range(2)]
        moves, contexts = markov.transition[state, :, context], markov.context_transition[state, :, context]
        return max(markov.reward[state, :, context] + np.einsum("as,ax,sx->a", moves, contexts, later))

    announced = tabular.solve_mdp(markov.to_mdp(announced=True))[0]
    assert announced == pytest.approx(markov.initial_contexts @ [value(3, 0, x) for x in range(3)], abs=1e-5)
    assert announced > tabular.solve_mdp(markov.to_mdp())[0] + 0.01


@pytest.mark.parametrize("seed", range(3))
def test_zero_features_are_an_mdp(seed):
    model = random_model(seed, horizon=3, feature_scale=0)
    values = np.zeros(2)
    for _ in range(3):
        values = (model.reward[0] + model.transition[0] @ values).mean(-1).max(-1)
    assert tabular.solve_exact(model).value == pytest.approx(values[0], abs=1e-5)


def test_termdp_agrees_with_a_direct_simulation():
    rng, runs = np.random.default_rng(0), 200_000
    reward, cost, transition = rng.random((2, 2)), rng.uniform(0, 4, (2, 2)), rng.dirichlet([1, 1], (2, 2))
    state, costs, alive, returns, lengths = (
        np.zeros(runs, int),
        np.full(runs, -3.0),
        np.ones(runs, bool),
        0,
        0,
    )
    for _ in range(4):
        action = rng.integers(2, size=runs)
        returns, lengths = returns + alive * reward[state, action], lengths + alive
        alive = alive & (rng.random(runs) > 1 / (1 + np.exp(-0.5 * costs)))
        costs += cost[state, action]
        state = (rng.random(runs) < transition[state, action, 1]).astype(int)

    model = termdp(
        horizon=4, reward=reward, transition=transition, cost=cost, initial_sigma=-3, temperature=0.5
    )
    policy = tabular.UniformPolicy(2)
    assert tabular.policy_value(model, policy) == pytest.approx(
        returns.mean(), abs=4 * returns.std() / runs**0.5
    )
    keys = jax.random.split(jax.random.key(0), 40_000)
    played = jax.jit(jax.vmap(functools.partial(play, Tables.of(model), policy)))(keys)
    assert np.sum(played.valid, dtype=np.float32) / len(keys) == pytest.approx(lengths.mean(), abs=0.025)
    assert np.asarray(played.reward).sum(1).mean() == pytest.approx(returns.mean(), abs=0.02)


@pytest.mark.parametrize("model", [random_model(horizon=3), random_model(contexts=2), random_termdp()])
def test_kappa_equals_a_search_of_all_histories(model):
    def worst(steps, state, sigma):
        if not steps or state in model.terminal_states:
            return 0
        z = np.exp(model.temperature * sigma) / (1 + np.exp(model.temperature * sigma).sum())
        later = [
            worst(steps - 1, following, model.alpha * sigma + model.features[0, state, action, context])
            for action, context, following in np.argwhere(model.transition[0, state])
        ]
        return max(1 / np.linalg.eigvalsh(np.diag(z) - np.outer(z, z)).min(), *later)

    assert tabular.kappa(model) == pytest.approx(worst(model.horizon, 0, model.initial_sigma))


def test_kappa_at_its_extremes():
    assert tabular.kappa(random_model(contexts=2, feature_scale=0)) == pytest.approx(4)
    assert tabular.kappa(random_model(feature_scale=1e6)) == np.inf
    short = random_model(horizon=4)
    assert tabular.kappa(short) < tabular.kappa(dataclasses.replace(short, horizon=12)) < np.inf

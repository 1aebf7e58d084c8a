import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tabular
from envs import InputError, load_model
from envs.generators import random_model
from tabular.exact_planner import context_tree, evaluate_exact, plan_exact
from tabular.grid_planner import plan_grid
from tabular.tables import Tables

# From a separate brute-force recursion: V*, the uniform policy's value, a radius, and Eq. 8 at that radius.
ANSWERS = {
    "engagement": (2.97693639, 2.1, 0.5, 3.33088775),
    "cultivate": (4.8777441, 2.73916123, 0.5, 4.92807606),
    "needs_history": (3.9028722, 2.78948057, 0.5, 4.18850748),
    "two_moods": (2.00929962, 1.69239027, 0.3, 2.106858),
    "no_forgetting": (2.4096141, 2.2965627, 0.2, 2.4575791),
    "head_start": (2.42840914, 2.34426198, 0.3, 2.46693782),
}
evaluate = jax.jit(lambda tables, policy: evaluate_exact(tables, policy, context_tree(tables)))
plan = jax.jit(plan_exact)
plan_on_grid = jax.jit(plan_grid, static_argnames=("cells", "radius_cells", "upper"))


def drawn(seed):
    """Per-step models of one shape, so that they share compiled code. Some saturate, and α spans [0, 1]."""
    alpha, scale = [0.9, 0.0, 1.0, 0.5][seed % 4], [3, 3, 1e4][seed % 3]
    model = random_model(seed, horizon=3, per_step=True, alpha=alpha, feature_scale=scale)
    rng = np.random.default_rng(seed)
    return dataclasses.replace(
        model,
        reward=rng.uniform(-1, 1, model.reward.shape),
        initial_state=seed % 2,
        initial_sigma=rng.normal(size=2),
    )


@pytest.mark.parametrize("name", ANSWERS)
def test_exact_planner_matches_the_reference_answers(name):
    optimal, uniform, radius, optimistic = ANSWERS[name]
    model = load_model(name)
    assert tabular.solve_exact(model).value == pytest.approx(optimal, abs=1e-5)
    assert tabular.solve_exact(model, radius).value == pytest.approx(optimistic, abs=1e-5)
    assert evaluate(Tables.of(model), tabular.UniformPolicy(2)) == pytest.approx(uniform, abs=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_exact_planner_equals_brute_force(seed, brute_force):
    model = drawn(seed)
    optimal, policy = plan(Tables.of(model), np.inf)
    assert optimal == pytest.approx(brute_force(model), abs=1e-5)
    assert evaluate(Tables.of(model), policy) == pytest.approx(float(optimal), abs=1e-5)
    assert plan(Tables.of(model, 0.7), 0.4)[0] == pytest.approx(brute_force(model, 0.7, cap=0.4), abs=1e-5)


@pytest.mark.parametrize("shape", [{"horizon": 1}, {"horizon": 2, "actions": 1, "states": 1}])
def test_one_step_and_one_action(shape, brute_force):
    model = random_model(contexts=2, **shape)
    assert tabular.solve_exact(model, 1.0).value == pytest.approx(brute_force(model, 1.0), abs=1e-6)
    upper = tabular.solve_grid(model, cells=512).value
    assert brute_force(model) <= upper <= brute_force(model) + 1e-3


def test_ties_go_to_the_first_action():
    model = dataclasses.replace(drawn(0), reward=np.zeros_like(drawn(0).reward))
    value, policy = plan(Tables.of(model, 1.0), np.inf)
    assert value == 0
    assert not np.any(policy.actions)


def test_value_of_a_users_own_policy(brute_force):
    class LeanOnLastContext(tabular.Policy):
        def remember(self, memory, step, state, action, context):
            return context

        def action_probs(self, memory, step, state):
            first = (1 + memory + state + step) / 7
            return jnp.stack([first, 1 - first])

    def same(history, state):
        first = (1 + (history[-1][2] if history else 0) + state + len(history)) / 7
        return first, 1 - first

    model = drawn(1)
    assert tabular.policy_value(model, LeanOnLastContext()) == pytest.approx(
        brute_force(model, policy=same), abs=1e-5
    )


@pytest.mark.parametrize("seed", range(12))
def test_optimism_whenever_the_box_holds_the_features(seed):
    model, rng = drawn(seed), np.random.default_rng(seed)
    radius = rng.exponential(size=model.features.shape)
    guess = dataclasses.replace(
        Tables.of(model),
        features=jax.device_put(model.features + radius * rng.uniform(-1, 1, radius.shape)),
        radius=jax.device_put(radius),
        initial_sigma=jax.device_put(model.initial_sigma + rng.uniform(-0.5, 0.5, 2)),
        initial_radius=jax.device_put(np.full(2, 0.5)),
    )
    optimistic = plan(guess, np.inf)[0]
    assert optimistic >= plan(Tables.of(model), np.inf)[0] - 1e-5
    assert plan_on_grid(guess, cells=64, radius_cells=3).value >= optimistic - 1e-5


@pytest.mark.parametrize("seed", range(12))
def test_grid_brackets_the_optimum_and_its_cautious_policy_earns_the_lower_bound(seed):
    tables = Tables.of(drawn(seed))
    optimal = plan(tables, np.inf)[0]
    upper, lower = plan_on_grid(tables, cells=64, radius_cells=3), plan_on_grid(tables, cells=64, upper=False)
    assert lower.value - 1e-5 <= evaluate(tables, lower.policy) <= optimal + 1e-5
    assert optimal <= upper.value + 1e-5
    if seed % 3 < 2:  # a saturated model changes its value within one cell
        assert upper.value - lower.value < 0.1


def test_grid_brackets_the_long_model():
    lower, upper = tabular.bracket_value(load_model("long"), cells=4096)
    assert lower <= 81.0227 <= upper < lower * 1.002


def test_problems_too_large_are_refused_with_a_way_out():
    with pytest.raises(InputError, match=r"18\^99.*grid planner.*at most 6"):
        tabular.solve_exact(load_model("long"))
    with pytest.raises(InputError, match=r"too large for the grid planner.*lower cells"):
        tabular.bracket_value(random_model(contexts=60))

import dataclasses
import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh

import tabular
from envs import InputError, load_model
from envs.generators import random_markov
from tabular.regret import advance_runs, start_runs, stretches
from tabular.tables import single

EPISODES, SEEDS = 600, (0, 1, 2, 3)
MODEL = load_model("engagement", horizon=3, temperature=1)


def tractable(model=MODEL, *scales, epsilon=0):
    known = tabular.Known.of(model)
    return tabular.TractableLdcUcb(known, tabular.scaled_widths(known, EPISODES, *scales), single(epsilon))


def regret_of(learner, model=MODEL, seeds=SEEDS, report=None):
    return tabular.measure_regret(
        learner, tabular.ExactEvaluator.of(model), EPISODES, seeds, report
    ).cumulative


def late_rate(regret):
    return np.mean(regret[:, -1] - regret[:, -101]) / 100


def test_stretches_cover_the_run_and_refits_cost_a_fixed_multiple_of_it():
    for episodes in 1, 19, 10**4, 10**6:
        firsts, lasts = zip(*stretches(episodes), strict=True)
        assert (*firsts, episodes) == (0, *lasts)
        assert sum(firsts) <= 12 * episodes


def test_tractable_ldc_ucb_learns_what_the_papers_constants_do_not(brute_force):
    learner = tractable()
    regret = regret_of(learner)
    assert (np.diff(regret) >= 0).all()
    assert late_rate(regret) < 1e-3
    # With nothing to go on, it takes the first action everywhere.
    first = brute_force(MODEL) - brute_force(MODEL, policy=lambda *_: (1, 0))
    np.testing.assert_allclose(regret[:, 0], first, atol=1e-5)
    theory = tabular.theory_widths(learner.known, EPISODES, tabular.kappa(MODEL))
    assert late_rate(regret_of(dataclasses.replace(learner, widths=theory))) > 0.05


def test_epsilon_of_one_is_the_uniform_policy(brute_force):
    gap = brute_force(MODEL) - brute_force(MODEL, policy=lambda *_: (0.5, 0.5))
    np.testing.assert_allclose(
        regret_of(tractable(epsilon=1))[0], gap * np.arange(1, EPISODES + 1), rtol=1e-5
    )


def test_a_seed_gives_the_same_run_in_any_company_and_nothing_recompiles(monkeypatch):
    regret = regret_of(tractable())
    monkeypatch.setattr("tabular.regret._run_stretch", lambda *_: pytest.fail("it was traced again"))
    np.testing.assert_array_equal(regret_of(tractable(), seeds=(9, 2, 8, 0))[[1, 3]], regret[[2, 0]])
    assert len(np.unique(regret[:, -1])) > 1


def test_seeds_with_a_model_each_run_side_by_side_as_they_do_alone():
    models = [MODEL, load_model("engagement", horizon=3, temperature=2, alpha=0.3)]
    evaluators = list(map(tabular.ExactEvaluator.of, models))
    both = tabular.measure_regret(list(map(tractable, models)), evaluators, EPISODES, SEEDS[:2]).cumulative
    alone = [regret_of(tractable(model), model)[place] for place, model in enumerate(models)]
    np.testing.assert_allclose(both, alone, rtol=1e-4, atol=1e-4)
    assert both[1, -1] != pytest.approx(regret_of(tractable())[1, -1], rel=0.01)


def test_saturated_logits_and_large_rewards_stay_finite():
    saturated = load_model("engagement", horizon=3, temperature=1e4)
    regret = regret_of(tractable(saturated), saturated)
    assert np.isfinite(regret).all()
    assert late_rate(regret) < 1e-4
    rich = dataclasses.replace(MODEL, reward=128 * MODEL.reward)
    np.testing.assert_allclose(regret_of(tractable(rich), rich), 128 * regret_of(tractable()), atol=0.05)


@pytest.mark.slow
def test_ucbvi_needs_the_augmented_state_in_a_markov_dcmdp():
    markov = random_markov(states=1, horizon=3)
    # The context mostly stays, and each context has its own good action.
    stays = np.broadcast_to([[0.9, 0.1], [0.1, 0.9]], (1, 2, 2, 2))
    model = dataclasses.replace(markov, reward=np.eye(2)[None], context_transition=stays).to_logistic()
    known = tabular.Known.of(model)
    widths = tabular.scaled_widths(known, EPISODES, reward_scale=0.1)
    assert late_rate(regret_of(tabular.Ucbvi(known, widths, "last_step"), model)) < 0.05
    assert late_rate(regret_of(tabular.Ucbvi(known, widths), model)) > 0.1


@pytest.mark.slow
def test_monte_carlo_regret_agrees_with_the_exact_one(brute_force):
    model = load_model("two_moods", horizon=3)
    evaluator = tabular.MonteCarloEvaluator.of(model, cells=64)
    assert abs(evaluator.optimal - brute_force(model)) <= evaluator.optimal_error < 0.01
    learner = tabular.RandomLearner(tabular.Known.of(model))
    regret, error = (field[:, -1] for field in tabular.measure_regret(learner, evaluator, 2000, range(30)))
    expected = 2000 * (float(evaluator.optimal) - brute_force(model, policy=lambda *_: (0.5, 0.5)))
    assert regret.mean() == pytest.approx(expected, abs=4 * error.mean() / 30**0.5)
    assert regret.std() == pytest.approx(error.mean(), rel=0.4)


@pytest.mark.parametrize("kind", ["exact", "grid", "ldc_ucb"])
@pytest.mark.slow
def test_the_loop_lowers_for_gpus_and_tpus_in_full_precision(kind):
    learner, evaluator = tractable(), tabular.ExactEvaluator.of(MODEL)
    if kind == "grid":
        learner = dataclasses.replace(learner, grid=(8, 2), replans=False)
    if kind == "ldc_ucb":
        learner = tabular.LdcUcb(learner.known, learner.widths)
    mesh = Mesh(jax.local_devices()[:1], "seeds")
    runs = jax.eval_shape(lambda: start_runs(learner, np.arange(4), EPISODES, mesh, None))
    export = jax.export.export(
        jax.jit(lambda *given: advance_runs(*given, mesh, None)), platforms=("cuda", "tpu")
    )
    with jax.default_matmul_precision("default"):
        text = export(learner, evaluator, np.int32(0), np.int32(1), runs).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
    assert "callback" not in text and "f64" not in text


@pytest.mark.slow
def test_seeds_spread_over_devices_and_give_the_same_regret():
    program = f"""
import json, tabular
from envs import load_model
model = load_model("engagement", horizon=3, temperature=1)
known, devices = tabular.Known.of(model), set()
learner = tabular.Ucbvi(known, tabular.scaled_widths(known, {EPISODES}))
def report(done, states):
    shards = states.arrivals.addressable_shards
    devices.update(shard.device.id for shard in shards if len(shard.data) == 2)
regret = tabular.measure_regret(learner, tabular.ExactEvaluator.of(model), {EPISODES}, {SEEDS}, report)
print(json.dumps([len(devices), regret.cumulative[:, -1].tolist()]))
"""
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "3",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    output = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True)
    devices, regret = json.loads(output.stdout)
    assert devices == 3
    known = tabular.Known.of(MODEL)
    alone = regret_of(tabular.Ucbvi(known, tabular.scaled_widths(known, EPISODES)))
    np.testing.assert_allclose(regret, alone[:, -1], rtol=1e-3)


class Mixture(tabular.Policy):
    def __init__(self, probs):
        self.probs = probs

    def action_probs(self, memory, step, state):
        return self.probs


class Drifting(tabular.Learner):
    """Undecorated. Takes the first action with a chance of `weight` / (the episodes so far + 1)."""

    def __init__(self, weight, replans=True, rest=1):
        self.weight, self.replans, self.rest = jnp.float32(weight), replans, rest

    def start(self, episodes):
        return 0

    def plan(self, seen):
        first = self.weight / (seen + 1)
        return Mixture([first, self.rest - first])

    def observe(self, seen, episode, index):
        return seen + 1


@pytest.mark.parametrize("replans", [True, False])
def test_a_plain_learner_has_the_regret_of_its_policies(brute_force, replans):
    learner, evaluator = Drifting(1, replans), tabular.ExactEvaluator.of(MODEL)
    planned_at = (
        range(24) if replans else [first for first, last in stretches(24) for _ in range(first, last)]
    )
    # The second run must see the attribute's new value, and not a program compiled for the old one.
    for weight in (1, 0.5) if replans else (1,):
        learner.weight = jnp.float32(weight)
        chances = [weight / (seen + 1) for seen in planned_at]
        gaps = [brute_force(MODEL) - brute_force(MODEL, policy=lambda *_, p=p: (p, 1 - p)) for p in chances]
        regret = tabular.measure_regret(learner, evaluator, 24, [0, 1]).cumulative
        np.testing.assert_allclose(regret, [np.cumsum(gaps)] * 2, atol=1e-4)


def test_a_plain_policy_has_a_value(brute_force):
    expected = brute_force(MODEL, policy=lambda *_: (0.25, 0.75))
    for probs in [0.25, 0.75], np.array([0.25, 0.75]), jnp.array([0.25, 0.75]):
        assert tabular.policy_value(MODEL, Mixture(probs)) == pytest.approx(expected, abs=1e-5)


def test_weights_that_are_no_probabilities_are_refused():
    evaluator = tabular.MonteCarloEvaluator.of(MODEL, cells=8)
    with pytest.raises(InputError, match=r"in episode 1, .* sum to 1"):
        tabular.measure_regret(Drifting(1, rest=2), evaluator, 3, [0])

"""The intervals and the rules behind the verdicts, on made-up returns whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from dczero.experiments.study_folder import Results
from dczero.experiments.training import figure2
from dczero.experiments.training.plans import SIZES
from dczero.experiments.training.scores import Scores
from dczero.experiments.training.verdicts import (
    FAILS,
    HOLDS,
    UNDECIDED,
    is_above_zero,
    is_within,
    judge_claims,
)
from dczero.intervals import Estimate, contrast


def test_with_no_noise_between_episodes_a_contrast_is_welchs_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 5, 1)) * [[[1]], [[3]]]
    difference = contrast([np.tile(first, 4), -np.tile(second, 4)])
    welch = scipy.stats.ttest_ind(first[:, 0], second[:, 0], equal_var=False).confidence_interval()
    assert (difference.lower, difference.upper) == pytest.approx(welch)


@pytest.mark.parametrize(("by_seed", "by_episode"), [(1, 1), (0.1, 10), (1, 8)])
def test_the_interval_covers_the_truth_whichever_noise_dominates(by_seed, by_episode):
    random, covered = np.random.default_rng(0), []
    for _ in range(3000):
        shared = 35 * random.normal(size=64)
        first, second = (
            shared + by_seed * random.normal(size=(5, 1)) + by_episode * random.normal(size=64)
            for _ in range(2)
        )
        difference = contrast([first + 2, -second])
        covered.append(difference.lower < 2 < difference.upper)
    assert 0.93 < np.mean(covered) < 0.98


def test_the_rules():
    leads = Estimate(2, 1), Estimate(-2, 1), Estimate(0, 0.5), Estimate(0.3, 0.1), Estimate(0.5, 1)
    assert [is_above_zero(lead, 1) for lead in leads] == [HOLDS, FAILS, FAILS, FAILS, UNDECIDED]
    differences = Estimate(-1, 1), Estimate(-5, 1), Estimate(3, 1)
    assert [is_within(difference, 3) for difference in differences] == [HOLDS, FAILS, UNDECIDED]


def as_the_paper_says(cell):
    alpha = cell.config.env.alpha
    return {"dczero": 50 + 20 * alpha, "muzero": 50}.get(cell.contender, 60 if alpha == 0.1 else 40)


def the_other_way_round(cell):
    return -as_the_paper_says(cell) + 20 * cell.contender.endswith("mlp")


@pytest.mark.parametrize(("mean", "verdict"), [(as_the_paper_says, HOLDS), (the_other_way_round, FAILS)])
def test_every_claim_can_hold_and_can_fail(mean, verdict):
    records, episodes = {}, []
    size, random = SIZES["laptop"], np.random.default_rng(0)
    for cell in (cells := figure2.plan(size)):
        returns = pd.DataFrame(np.array([[0], [100], *[[mean(cell)]] * 3]) + random.normal(size=(5, 16)))
        policies = ["random", "myopic", "agent", "agent", "agent"]
        episodes.append(returns.rename(columns=str).assign(cell=cell.name, policy=policies))
        records[cell.name] = {"monitored_references": {"random": 0, "myopic": 100}}
    results = Results(records, {"episodes": pd.concat(episodes, ignore_index=True), "curves": pd.DataFrame()})
    table = judge_claims(Scores(results, cells), size.alphas)
    assert set(table.claim) == {1, 2, 3, 4, 5} and set(table.verdict) == set(table.claim_verdict) == {verdict}

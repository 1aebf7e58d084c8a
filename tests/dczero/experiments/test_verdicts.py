"""The intervals and the rules behind the verdicts, on made-up returns whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from dczero.core.intervals import Estimate, contrast
from dczero.experiments.studies.paper_plans import SIZES, figure2
from dczero.experiments.studies.study import Results
from dczero.experiments.studies.verdicts import (
    FAILS,
    HOLDS,
    UNDECIDED,
    Scores,
    is_above_zero,
    is_within,
    judge_claims,
    judge_recurrence,
    winner,
)


def around(mean, half_width):
    unit = Estimate(0, 1, 10)
    return unit._replace(mean=mean, error=half_width / unit.half_width)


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
    leads = around(2, 1), around(-2, 1), around(0, 0.5), around(0.3, 0.1), around(0.5, 1)
    assert [is_above_zero(lead, 1) for lead in leads] == [HOLDS, FAILS, FAILS, FAILS, UNDECIDED]
    differences = around(-1, 1), around(-5, 1), around(3, 1)
    assert [is_within(difference, 3) for difference in differences] == [HOLDS, FAILS, UNDECIDED]


def as_the_paper_says(cell):
    alpha = cell.config.env.alpha or 0
    return {"dczero": 50 + 20 * alpha, "muzero": 50}.get(cell.contender, 60 if alpha == 0.1 else 40)


def the_other_way_round(cell):
    return -as_the_paper_says(cell) + 20 * cell.contender.endswith("mlp")


@pytest.mark.parametrize(("mean", "verdict"), [(as_the_paper_says, HOLDS), (the_other_way_round, FAILS)])
def test_every_claim_can_hold_and_can_fail(mean, verdict):
    records, episodes = {}, []
    size, random = SIZES["laptop"], np.random.default_rng(0)
    for cell in (cells := figure2(size)):
        returns = pd.DataFrame(np.array([[0], [100], *[[mean(cell)]] * 3]) + random.normal(0, 0.3, (5, 16)))
        policies = ["random", "myopic", "agent", "agent", "agent"]
        episodes.append(returns.rename(columns=str).assign(cell=cell.name, policy=policies))
        records[cell.name] = {"monitored_references": {"random": 0, "myopic": 100}}
    results = Results(records, {"episodes": pd.concat(episodes, ignore_index=True), "curves": pd.DataFrame()})
    table = judge_claims(Scores(results, cells), size.alphas)
    assert set(table.claim) == {1, 2, 3, 4, 5} and set(table.verdict) == set(table.claim_verdict) == {verdict}


def test_who_wins():
    leads = [(3, 1), (-3, 1), (0.3, 0.1), (-0.3, 0.1), (1, 3), (1, 5), (30, 40)]
    winners = [winner(around(*lead), span=100) for lead in leads]
    assert winners == ["model", "network", "tie", "tie", "tie", UNDECIDED, UNDECIDED]


def test_the_sixth_verdict_finds_where_the_network_catches_up():
    def mean(cell, users):
        if cell.contender == "gru_muzero":
            return 90 if users >= 64 else 40
        return 90 if cell.contender == "dczero" and cell.config.env.dynamics else 60

    records, episodes, curves, random = {}, [], [], np.random.default_rng(0)
    for cell in (cells := figure2(SIZES["laptop"])):
        returns = np.array([[0], [100], *[[mean(cell, 320)]] * 5]) + random.normal(0, 0.1, size=(7, 16))
        policies = ["random", "myopic", *["agent"] * 5]
        episodes.append(pd.DataFrame(returns).rename(columns=str).assign(cell=cell.name, policy=policies))
        records[cell.name] = {"monitored_references": {"random": 0, "myopic": 100}, "horizon": 10}
        curves += [
            (cell.name, seed, 10 * users, mean(cell, users) + random.normal(0, 0.1))
            for seed in range(5)
            for users in range(0, 321, 16)
        ]
    tables = {
        "episodes": pd.concat(episodes, ignore_index=True),
        "curves": pd.DataFrame(curves, columns=["cell", "seed", "step", "eval_return"]),
    }
    table = judge_recurrence(Scores(Results(records, tables), cells))
    assert set(table.query("model == 'wrong'").setting) == {"novelty-0.99", "two_memories", "not_logistic"}
    assert table.groupby(["setting", "agent"]).ngroups == 10
    for (_, _, model), rows in table.groupby(["setting", "agent", "model"]):
        assert rows.users.tolist() == [16, 32, 64, 128, 320]
        late, leads = ("tie", [50, 50, 0, 0, 0]) if model == "right" else ("network", [20, 20, -30, -30, -30])
        assert rows.winner.tolist() == ["model", "model", late, late, late]
        assert rows.difference.tolist() == pytest.approx(leads, abs=0.3)

"""From a policy and a log of any size to an estimate, on the rows that the policy has not learnt from."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dczero.logs.chances import refuse_late_features
from dczero.logs.description import describe_policy
from dczero.logs.ensemble import nested
from dczero.logs.evidence import Evidence, Question, joined, report, weigh
from dczero.logs.fit_file import FitFile
from dczero.logs.following import Follower, is_step, mention_unknowns
from dczero.logs.judging import POLICIES, InPython, Judge, Judged, imitate
from dczero.logs.log import Log
from dczero.logs.models.rung import Weights
from dczero.logs.overlap import was_learnt
from dczero.logs.ratios import refuse_unseen_positions
from dczero.logs.scores import FEWEST_USERS
from dczero.logs.simulator import FitEnv
from envs.errors import InputError

# With fewer new users, and a log that is quick to fit, the fitted users are judged too.
AMPLE_USERS, MOST_CROSS_FITTED_ROWS = 500, 100_000
_FEWEST_CROSS_FITTED = 30


class Candidate(NamedTuple):
    """A policy that is to be judged."""

    policy: Follower | InPython
    is_learnt: bool  # from the fit, whose rows are then no evidence
    relearn: Callable[[FitEnv], Follower] | None = None  # the same training in another fit, if it is cheap


class Estimate(NamedTuple):
    report: dict[str, Any]
    imitation: Callable[[], Weights | None]  # of the log's policy, unless `logged_shares` describes that


def estimate_on(
    parts: Iterator[Log], env: FitEnv, candidate: Candidate, question: Question, say: Callable[[str], None]
) -> Estimate:
    """The parts were read with the fit's vocabulary, and each has whole users."""
    judge = Judge(env, candidate.policy)
    found: list[dict[str, Evidence]] = []
    vetoes: dict[str, Evidence] = {}
    counts = {"learnt_users": 0, "learnt_rows": 0, "tied_rows": 0}
    longest = 0
    for number, log in enumerate(parts):
        mention_unknowns(log, say)
        refuse_late_features(log)
        refuse_unseen_positions(log)
        is_old = _learnt_rows(env, log, candidate)
        if is_crossed := number == 0 and candidate.relearn is not None and _needs_all_users(log, is_old):
            say("the policy learnt from these users, so a copy of it is trained on each half of them")
            is_old = np.zeros(len(log), bool)
        counts["learnt_users"] += len(np.unique(log.user[is_old]))
        counts["learnt_rows"] += int(is_old.sum())
        if not np.any(~is_old & is_step(log)):
            continue
        judged = judge(log, ~is_old)
        counts["tied_rows"] += len(judged.log) - len(judged.steps.moments)
        longest = max(longest, int(judged.log.steps.max()) + 1)
        if not found:
            sample, described = log, judged
        evidence = _weighed(judged, question)
        if not candidate.is_learnt and (is_fitted := _learnt_rows(env, log, candidate, by_fit=True)).any():
            evidence["myopic"] = _myopic_on_new_rows(judge, log, is_fitted, question, evidence["myopic"])
        if is_crossed:
            vetoes = evidence
            found += [_weighed(half, question) for half in _cross_fitted(env, log, candidate)]
        else:
            found.append(evidence)

    if (users := sum(each["agent"].logged.users for each in found)) < FEWEST_USERS:
        lack = f"an estimate needs {FEWEST_USERS} users with the fit's responses, and the log has {users}"
        remedy = f" beside {counts['learnt_rows']:,} rows that the fit learnt from; pass a later log"
        raise InputError(lack + (remedy if counts["learnt_rows"] else ""))
    result = report({name: joined(each[name] for each in found) for name in POLICIES}, question, vetoes)
    has_propensities = sample.propensity is not None
    method = "pseudo_inverse" if sample.vocabulary.positions else "importance_sampling"
    result["method"] = method if has_propensities else f"{method}, with estimated propensities"
    result["horizon"] = longest
    result["log"] |= counts | {"has_propensities": has_propensities, "is_cross_fitted": bool(vetoes)}
    result["log"]["files"] = sample.reading.get("files", [])
    result["policy"] = describe_policy(described.log, described.chosen)
    result["logged_shares"] = described.logged_shares
    if described.logged_shares or described.imitation:
        return Estimate(result, lambda: described.imitation)
    return Estimate(result, functools.partial(imitate, env, sample))


def _weighed(judged: Judged, question: Question) -> dict[str, Evidence]:
    is_estimated = judged.log.propensity is None
    return {name: weigh(judged.steps, each, question, is_estimated) for name, each in judged.ratios.items()}


def _learnt_rows(env: FitEnv, log: Log, candidate: Candidate, by_fit: bool = False) -> np.ndarray:
    if not (candidate.is_learnt or by_fit):
        return np.zeros(len(log), bool)
    if (learnt := nested(env.file.arrays).get("learnt")) is not None:
        return was_learnt(log, learnt)
    if candidate.is_learnt:
        raise InputError("this fit does not say which users it learnt from; run `dczero fit` and train again")
    return np.ones(len(log), bool)


def _myopic_on_new_rows(
    judge: Judge, log: Log, is_fitted: np.ndarray, question: Question, on_all: Evidence
) -> Evidence:
    """Beside a fixed policy, `myopic` has still learnt from the fit."""
    if not np.any(~is_fitted & is_step(log)):
        return on_all._replace(doubts=frozenset({"The fit learnt from all these rows."}))
    return _weighed(judge(log, ~is_fitted), question)["myopic"]


def _needs_all_users(log: Log, is_old: np.ndarray) -> bool:
    users = len(np.unique(log.user))
    new = len(np.unique(log.user[~is_old]))
    return (
        len(log) <= MOST_CROSS_FITTED_ROWS
        and users >= _FEWEST_CROSS_FITTED
        and new < min(AMPLE_USERS, users / 2)
    )


def _cross_fitted(env: FitEnv, log: Log, candidate: Candidate) -> Iterator[Judged]:
    """Two halves and no more: copies that shared training users could all share one stroke of luck."""
    from dczero.logs.ladder import climb

    assert candidate.relearn
    vocabulary = log.vocabulary
    is_strange = log.events.action >= len(vocabulary.actions)
    is_strange |= log.events.response >= len(vocabulary.responses + vocabulary.given)
    log = dataclasses.replace(log, items=env.file.arrays.get("items"))
    is_odd = log.user % 2 == 1
    for learns, judges in itertools.permutations((is_odd, ~is_odd)):
        fitted = log.rows(learns & ~is_strange)
        file = climb(fitted, fitted, env.description.columns, lambda remark: None, lambda stage: None).file
        other = _with_fit(env, file)
        yield Judge(other, candidate.relearn(other))(log.rows(judges), np.ones(judges.sum(), bool))


def _with_fit(env: FitEnv, file: FitFile) -> FitEnv:
    """With the same rewards, costs, limits and horizon."""
    vocabulary = env.description.vocabulary

    def by_action(values: np.ndarray) -> dict[str, Any]:
        return dict(zip(vocabulary.actions, values.tolist(), strict=True))

    paid = dict(zip(vocabulary.responses, map(by_action, env.rewards.T + env.costs), strict=True))
    reward = "response" if env.pays_amounts else paid
    return type(env)(
        file, reward, by_action(env.costs), env.spec.horizon, env.pessimism, by_action(env.limits)
    )

"""`dczero estimate`: each policy's worth on real users, the lead over the logged policy, and a verdict."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from dczero.logs.ensemble import nested
from dczero.logs.estimators import Steps, Worth, doubly_robust, fitted_q, importance_sampling
from dczero.logs.findings import FEWEST_EFFECTIVE_USERS
from dczero.logs.following import mention_unknowns
from dczero.logs.judging import Judge
from dczero.logs.log import Log
from dczero.logs.overlap import was_learnt
from dczero.logs.scores import FEWEST_USERS
from envs.errors import InputError

_TEST = scipy.stats.norm.ppf(0.975) + scipy.stats.norm.ppf(0.8)  # two-sided at 5%, with a power of 80%
_CLEAR = 3.0  # standard errors


def weigh_evidence(judge: Judge, log: Log, say: Callable[[str], None]) -> dict[str, Any]:
    """`log` was read with the vocabulary of the judge's fit."""
    mention_unknowns(log, say)
    log, learnt = _new_users(judge, log)
    steps, user = judge.steps(log)
    user = np.unique(user, return_inverse=True)[1]
    returns = np.bincount(steps["agent"].episode, steps["agent"].reward)
    own = (returns - returns.mean()) / len(returns)
    values = {name: fitted_q(each) for name, each in steps.items()}
    worths = {name: doubly_robust(each, values[name]) for name, each in steps.items()}
    support = {name: _Support(steps[name], each, user) for name, each in worths.items()}

    low, high = judge.env.return_bounds() if log.amount is None else (-math.inf, math.inf)
    # A reward that no episode met may still come in three of as many episodes.
    least = 0 if np.ptp(returns) else 3 * judge.env.spec.reward_bound / len(returns)
    policies = {
        name: _interval(each.value, max(support[name].reach(each.influence), least), low, high)
        for name, each in worths.items()
    }
    logged = max(_reach(_variance(own, user), user.max() + 1), least)
    policies["logged"] = _interval(returns.mean(), logged, low, high)
    leads = {}
    for name, each in worths.items():
        reach = max(support[name].reach(each.influence - own), least)
        leads[name] = _interval(each.value - returns.mean(), reach, low - high, high - low)
    agent, lead = worths["agent"], leads["agent"]
    # Of a user's mean return, by which an experiment would compare its two groups.
    variance = _variance(own, user) * (user.max() + 1)
    return {
        "policies": policies,
        "lead": {"mean": lead["value"], "low": lead["low"], "high": lead["high"]},
        "verdict": support["agent"].verdict(lead),
        "myopic_verdict": support["myopic"].verdict(leads["myopic"]),
        "method": "doubly_robust"
        + ", by position" * bool(log.vocabulary.positions)
        + ", with estimated propensities" * (log.propensity is None),
        "effective_users": support["agent"].effective_users,
        "users_needed": _users_needed(lead["value"], variance),
        "methods": {
            "importance_sampling": importance_sampling(steps["agent"]).value,
            "fitted_q": float(values["agent"].chosen[steps["agent"].step == 0].mean()),
            "doubly_robust": agent.value,
        },
        "unsupported": support["agent"].lacking,
        "log": {
            "users": int(user.max() + 1),
            "episodes": len(returns),
            "learnt_users": learnt,
            "has_propensities": log.propensity is not None,
        },
        "horizon": judge.env.spec.horizon,
    }


class _Support:
    """How much of what a policy does the log holds."""

    def __init__(self, steps: Steps, worth: Worth, user: np.ndarray) -> None:
        # A step that was lost counts as if one episode had all the weight.
        users, lost = user.max() + 1, worth.lost * len(steps.step)
        share = (worth.weights.sum() + lost) / (np.sum(worth.weights**2) + lost * len(user))
        self.effective_users = float(users * np.clip(share, 0, 1))
        # Ratios have the mean 1, less the chance of the actions that the log would never take.
        ratio = steps.ratio if steps.matched is None else steps.matched
        error = _variance((ratio - ratio.mean()) / len(ratio), user[steps.episode]) ** 0.5
        self.lacking = float(max(1 - ratio.mean() - _CLEAR * error, 0))
        # A few users cannot show their own spread. What none of n did may still happen three times in n.
        self._is_thin = self.effective_users < FEWEST_EFFECTIVE_USERS
        unseen = max(self.lacking, worth.lost, self._is_thin * 3 / max(self.effective_users, 3))
        self._unknown = unseen * np.ptp(steps.reward) * len(steps.step) / len(user)
        self._worth, self._user = worth, user

    def reach(self, influence: np.ndarray) -> float:
        """Half of a 95% interval. An action that the log lacks could pay any reward that the log has."""
        own = _variance(self._worth.influence, self._user)
        variance = _variance(influence, self._user) + max(self._worth.usual_variance - own, 0)
        return _reach(variance, self.effective_users) + self._unknown

    def verdict(self, lead: dict[str, float]) -> str:
        if self._is_thin or lead["low"] <= 0 <= lead["high"]:
            return "cannot_tell"
        return "better" if lead["low"] > 0 else "worse"


def _new_users(judge: Judge, log: Log) -> tuple[Log, int]:
    """The log without the users that the fit learnt from, and their number."""
    if (learnt := nested(judge.env.file.arrays).get("learnt")) is None:
        raise InputError("this fit does not say which users it learnt from; run `dczero fit` and train again")
    is_old = was_learnt(log, learnt)
    old, log = len(np.unique(log.user[is_old])), log.rows(~is_old)
    if (new := len(np.unique(log.user[log.predicted]))) < FEWEST_USERS:
        lack = f"an estimate needs {FEWEST_USERS} users with the fit's responses, and the log has {new}"
        remedy = "if those are other people, give them other ids"
        raise InputError(lack + f" beside {old:,} that the fit learnt from; {remedy}" * bool(old))
    return log, old


def _users_needed(lead: float, variance: float) -> int | None:
    """In two equal groups. Each has one more, since the test must estimate the variance too."""
    return 2 * (math.ceil(2 * variance * (_TEST / lead) ** 2) + 1) if lead and variance else None


def _variance(influence: np.ndarray, user: np.ndarray) -> float:
    sums = np.bincount(user, influence)
    return float(np.var(sums, ddof=1) * len(sums))


def _reach(variance: float, users: float) -> float:
    return float(scipy.stats.t.ppf(0.975, max(users - 1, 1)) * variance**0.5)


def _interval(value: float, reach: float, low: float, high: float) -> dict[str, float]:
    middle = np.clip(value, low, high)
    ends = np.clip([middle, middle - reach, middle + reach], low, high).tolist()
    return dict(zip(("value", "low", "high"), ends, strict=True))

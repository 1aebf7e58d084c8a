"""Which users a fit learns from, which choose among its models, and which only score them.

Scores are per row, with intervals over users: the rows of one user are far from independent.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

from dczero.core.intervals import Estimate
from dczero.logs.log import Log
from dczero.logs.models.rung import row_losses
from envs.errors import InputError

_BINS, _FEWEST_ROWS = 10, 10
FEWEST_USERS = 5
HELD_OUT_EVERY, VALIDATION_EVERY = 5, 6


def mean_per_row(values: np.ndarray, user: np.ndarray) -> Estimate:
    mean = float(np.mean(values, dtype=np.float64))
    return _with_error(mean, (values - mean) / len(values), user)


def score(log_probs: np.ndarray, log: Log) -> dict[str, Any]:
    """`log_probs` is [N, R]."""
    log_probs, response, user = (part[log.predicted] for part in (log_probs, log.events.response, log.user))
    loss, auc = mean_per_row(row_losses(log_probs, response), user), mean_auc(log_probs, response, user)
    # With a few rows of the rarer response, their spread says nothing.
    interval = auc.interval() if auc and len(response) - np.bincount(response).max() >= _FEWEST_ROWS else None
    return {
        "log_loss": loss.mean,
        "log_loss_interval": (ends := loss.interval()) and np.maximum(ends, 0).tolist(),
        "auc": auc and auc.mean,
        "auc_interval": interval and np.clip(interval, 0, 1).tolist(),
    }


def mean_auc(log_probs: np.ndarray, response: np.ndarray, user: np.ndarray) -> Estimate | None:
    """Of each response against the rest, averaged over those that occur. The error is DeLong's, by user."""
    areas, influences = [], np.zeros(len(response))
    for each in np.unique(response) if len(np.unique(response)) > 1 else ():
        scores, positive = log_probs[:, each], response == each
        # The number of rows of the other class that score lower, with a tie counting half.
        lower = scipy.stats.rankdata(scores)
        for rows in positive, ~positive:
            lower[rows] -= scipy.stats.rankdata(scores[rows])
        ordered = np.where(positive, lower / np.sum(~positive), 1 - lower / np.sum(positive))
        areas.append(ordered[positive].mean())
        influences += (ordered - areas[-1]) / np.where(positive, np.sum(positive), np.sum(~positive))
    return _with_error(float(np.mean(areas)), influences / len(areas), user) if areas else None


def users_differ(log_probs: np.ndarray, log: Log) -> bool:
    """Whether a user's errors on one action add up to more than a right model's would."""
    probs, response = np.exp(log_probs[log.predicted]), log.events.response[log.predicted]
    errors = (response[:, None] == np.arange(probs.shape[1])) - probs
    user, action = log.user[log.predicted], log.events.action[log.predicted]
    for keys in [user], [user, action]:
        sums = pd.DataFrame(errors).groupby(keys).sum().pow(2).sum(axis=1)
        squares = pd.Series(np.sum(errors**2, axis=1)).groupby(keys).sum()
        excess = mean_per_row((sums - squares).to_numpy(), sums.index.get_level_values(0).to_numpy())
        if excess.sign(0.99) > 0 and excess.mean > 0.1 * squares.mean():
            return True
    return False


def calibration(log_probs: np.ndarray, log: Log) -> dict[str, list[float]]:
    """The predicted and the real share, over all responses, in bins of the predicted chance."""
    probs = np.exp(log_probs[log.predicted])
    happened = log.events.response[log.predicted, None] == np.arange(probs.shape[1])
    bins = np.minimum(probs * _BINS, _BINS - 1).astype(int).ravel()
    counts = np.bincount(bins)
    sums = {"predicted": np.bincount(bins, probs.ravel()), "real": np.bincount(bins, happened.ravel())}
    shares = {name: (part[counts > 0] / counts[counts > 0]).tolist() for name, part in sums.items()}
    return shares | {"rows": counts[counts > 0].tolist()}


def _with_error(value: float, influences: np.ndarray, user: np.ndarray) -> Estimate:
    """`influences` are what each row adds to the value's deviation."""
    sums = np.bincount(user, influences)[np.bincount(user) > 0]
    error = np.sqrt(np.sum(sums**2) * len(sums) / (len(sums) - 1)) if len(sums) > 1 else np.nan
    return Estimate(value, float(error), len(sums) - 1)


class Users(NamedTuple):
    seen: Log  # the training rows, and then the validation rows
    training: slice
    validation: slice
    held_out: Log

    def sizes(self, log: Log) -> dict[str, Any]:
        vocabulary = log.vocabulary
        return {
            "rows": len(log),
            **({"slates": int(log.leads.sum())} if vocabulary.positions else {}),
            "users": len(log.users),
            "episodes": len(log.lengths),
            "actions": len(vocabulary.actions),
            "groups": len(vocabulary.groups),
            "responses": list(vocabulary.responses),
            "given": list(vocabulary.given),
            "clock": bool(vocabulary.usual_gap),
            "fitted_rows": len(self.seen),
            "held_out_users": len(np.unique(self.held_out.user)),
            "held_out_rows": int(self.held_out.predicted.sum()),
        }


def split_users(log: Log, test: Log | None, room: int, say: Callable[[str], None]) -> Users:
    """By the order of their ids, so that the order of the rows has no say. `room` is in rows."""
    if len(log.users) < FEWEST_USERS:
        raise InputError(f"a fit needs at least {FEWEST_USERS} users, and the log has {len(log.users)}")
    if test is None:
        log, test = log.rows(log.user % HELD_OUT_EVERY != 0), log.rows(log.user % HELD_OUT_EVERY == 0)
    else:
        _mention_strangers(log, test, say)
    seen, held_out = log.at_most(room), test.at_most(room // 4)
    for whole, part, use in (log, seen, "fitting"), (test, held_out, "scoring"):
        if len(part) < len(whole):
            say(f"{use} a random sample of the users, with {len(part):,} of {len(whole):,} rows")
    rank = np.unique(seen.user, return_inverse=True)[1]
    validates = (rank.max() - rank) % VALIDATION_EVERY == 0
    edge = int(np.count_nonzero(~validates))
    seen = seen.rows(np.argsort(validates, kind="stable"))
    parts = {
        "held-out": held_out.predicted,
        "training": seen.predicted[:edge],
        "validation": seen.predicted[edge:],
    }
    for name, predicted in parts.items():
        if not predicted.any():
            raise InputError(f"the {name} users have no response to predict")
    return Users(seen, slice(edge), slice(edge, None), held_out)


def _mention_strangers(log: Log, test: Log, say: Callable[[str], None]) -> None:
    if shared := len(set(log.users) & set(test.users)):
        say(f"warning: user ids in both logs: {shared:,}; if they are the same people, the scores flatter")
    known = len(log.vocabulary.responses) + len(log.vocabulary.given)
    if strange := np.count_nonzero(test.events.response >= known):
        say(f"warning: test rows with a response that the log never has: {strange:,}; they are not scored")

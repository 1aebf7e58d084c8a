"""How a log's episodes end. Letters: R responses, S steps."""

from typing import NamedTuple

import numpy as np

from dczero.logs.log import Log
from dczero.logs.models.events import Rows, take
from dczero.logs.models.hazard import find_drivers, fit_hazard, hazard, logged_uses
from dczero.logs.models.rung import Weights
from dczero.logs.models.tally import Tally
from dczero.logs.scores import mean_per_row

LONGEST_HORIZON = 1000
_LONG_PAUSE = 0.95  # a quantile of the pauses within episodes
_CLEAR = 3.5  # standard errors, by which a response must end more episodes than the others
_FEWEST_ENDINGS = 20
_LEAST_LEAVING, _LEFT_BY_THE_HORIZON = 0.05, 0.9


class Endings(NamedTuple):
    """The two chances are independent."""

    horizon: int
    by_response: tuple[float, ...]  # [R]
    by_step: tuple[float, ...]  # [H - 1], or empty if hardly any episode ends that way


def fit_leaving(tally: Tally, rows: Rows, log: Log, checks: slice) -> tuple[Endings, Weights | None]:
    """Rare leaving is kept if it depends on the history, since a policy may make it common."""
    endings = find_endings(log, least_leaving=0)
    weights = _history_in_leaving(tally, rows, log, endings, checks)
    return endings if weights else find_endings(log), weights


def find_endings(log: Log, least_leaving: float = _LEAST_LEAVING) -> Endings:
    """The horizon is the step by which most users who came back have left, unless a response made them."""
    count, events = len(log.vocabulary.responses), log.events
    # An episode ends after a moment, and any of its rows may have been the cause.
    moment, steps = np.cumsum(events.gap > 0) - 1, log.steps
    last, closes = np.roll(events.first, -1), np.roll(events.gap > 0, -1)
    ends, at = last[closes][moment], steps[closes][moment]
    watched = watched_rows(log)
    rows, ended = (np.zeros((count + 1, steps.max() + 1)) for _ in range(2))
    for table, weights in (rows, watched), (ended, ends & watched):
        np.add.at(table, (np.minimum(events.response, count), at), weights)

    causes = np.append(_excess(rows, ended)[:count] > _CLEAR, False)
    usual = ended[~causes].sum(0) / np.maximum(rows[~causes].sum(0), 1)
    staying = (rows - ended).sum(1) / np.maximum(rows @ (1 - usual), 1e-9)
    by_response = (causes * np.clip(1 - staying, 0, 1))[:count]

    # By single rows or slates, since the simulator's steps are.
    others = (
        watched
        & np.roll(log.leads, -1)
        & ~np.isin(moment, moment[causes[np.minimum(events.response, count)]])
    )
    by_step = np.bincount(steps, last & others) / np.maximum(np.bincount(steps, others), 1)
    left = 1 - np.cumprod(1 - by_step[1:])
    horizon = min(2 + int(np.searchsorted(left, _LEFT_BY_THE_HORIZON - 1e-9)), len(by_step), LONGEST_HORIZON)
    by_step = by_step[: horizon - 1]
    matters = 1 - np.prod(1 - by_step) >= least_leaving
    return Endings(horizon, tuple(by_response.tolist()), tuple(by_step.tolist()) * bool(matters))


def _history_in_leaving(
    tally: Tally, rows: Rows, log: Log, endings: Endings, checks: slice
) -> Weights | None:
    """The weights of a hazard, if it has drivers or predicts the rows of `checks` better than `endings`."""
    steps, left = log.steps, np.roll(log.events.first, -1)
    by_step = np.append(endings.by_step, 0)[np.minimum(steps, len(endings.by_step))]
    by_response = np.append(endings.by_response, 0)[np.minimum(log.events.response, tally.predicted)]
    staying = np.multiply.reduceat(1 - by_response, np.flatnonzero(log.leads))[np.cumsum(log.leads) - 1]
    usual = (1 - (1 - by_step) * staying).astype(np.float32)
    counted = (
        watched_rows(log)
        & np.roll(log.leads, -1)
        & log.predicted
        & (steps < endings.horizon - 1)
        & (usual > 0)
        & (usual < 1)
    )
    if np.sum(counted & left) < _FEWEST_ENDINGS:
        return None
    drivers = find_drivers(tally, log.events, usual, left, counted)
    uses = logged_uses(tally, log.events, drivers)
    if len(drivers):
        return fit_hazard(tally, *take((rows, usual, uses, left), counted)) | {"drivers": drivers}
    is_check = np.zeros(len(log), bool)
    is_check[checks] = True
    if min(np.sum(counted & left & part) for part in (is_check, ~is_check)) < _FEWEST_ENDINGS:
        return None
    weights = fit_hazard(tally, *take((rows, usual, uses, left), counted & ~is_check))
    rows, usual, uses, left, user = take((rows, usual, uses, left, log.user), counted & is_check)
    chances = np.clip([hazard(tally, weights, rows, usual, uses), usual], 1e-6, 1 - 1e-6)
    own, plain = np.log(np.where(left, chances, 1 - chances))
    return weights if mean_per_row(own - plain, user).sign(0.95) > 0 else None


def watched_rows(log: Log) -> np.ndarray:
    """[N]: whether the log goes on for long enough after a row to show that the user did not come back."""
    if log.time is None or not (follows := log.leads & ~log.events.first).any():
        return np.ones(len(log), bool)
    pause = np.quantile(np.diff(log.time, prepend=0)[follows], _LONG_PAUSE)
    return log.time <= log.time.max() - pause


def _excess(rows: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Of each response's endings over those of all rows at its steps, in standard errors, from [R, S]."""
    total = np.maximum(rows.sum(0), 1)
    share, rate = rows / total, ended.sum(0) / total
    variance = (rows * (1 - share) * total / np.maximum(total - 1, 1)) @ (rate * (1 - rate))
    # Half an ending is taken off, so that one row of a rare response proves nothing.
    return (ended.sum(1) - rows @ rate - 0.5) / np.sqrt(variance + 0.1)

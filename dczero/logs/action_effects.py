"""What each action does, against a baseline: causal excursion effects (Boruvka et al., 2018).

On the rows that took the action or the baseline, an outcome Y is regressed by weighted least squares:

    Y ~ controls + (A - p) β + (A - p) (M - mean of M) β_M,

where A is 1 for the action, p is its chance, and M is one *moderator*, such as the step. With propensities
each row weighs their inverse, which makes p the same in every row. The controls, which are known before the
action, then only narrow the interval. Without propensities, p is estimated. Errors are clustered by user.

Letters: N rows, P controls, Y outcomes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dczero.core.intervals import Estimate
from dczero.logs.chances import estimated_chances, feature_inputs, finest_strata, without_own_future
from dczero.logs.endings import watched_rows
from dczero.logs.features import original_values
from dczero.logs.ids import find_names, no_such_name, plain_id
from dczero.logs.log import Log
from dczero.logs.models.events import moment_starts, steps_of, sums_before

RECENT_STEPS = 5  # before a row, in which uses of its action are recent
MOST_ACTIONS, MOST_RESPONSES = 30, 8
RISK = 0.05  # that any effect of a kind is called clear by chance
_FEWEST_USERS = 5  # whose rows an estimate rests on, for each of the two actions
_FEWEST_ROWS = 10
_MOST_ROWS, _MOST_NUMBERS = 1_000_000, 30_000_000
_PASSES = 3  # the baseline's rows are in every comparison, and all together may read the log so many times
_FADING = 0.8  # of the past outcomes among the controls
_UNEQUAL_REACH = 4.0  # standard errors


class _Outcome(NamedTuple):
    kind: str  # `now`, `later` or `leaving`
    responses: list[str | None]
    values: np.ndarray  # [N, Y]
    counted: np.ndarray  # [N]


class _Moderator(NamedTuple):
    kind: str
    level: str | None  # of a category
    values: np.ndarray


class _Comparison(NamedTuple):
    """Of one action with the baseline. The arrays are of their rows."""

    rows: np.ndarray
    user: np.ndarray
    taken: np.ndarray  # A
    centred: np.ndarray  # A - p
    weight: np.ndarray
    controls: np.ndarray  # [·, P]

    def where(self, kept: np.ndarray) -> "_Comparison":
        return _Comparison(*(part[kept] for part in self))


def find_baseline(log: Log, name: str | None) -> int:
    """By default the commonest action, unless it was only ever taken for certain."""
    if name is None:
        counts = np.bincount(log.events.action)
        was_drawn = np.bincount(log.events.action, _was_drawn(log)) >= _FEWEST_ROWS
        return int(np.argmax(counts * was_drawn if was_drawn.any() else counts))
    (baseline,) = find_names([name], log.vocabulary.actions, plain_id)
    if baseline < 0 or baseline not in log.events.action:
        taken = [log.vocabulary.actions[each] for each in np.unique(log.events.action)]
        raise no_such_name(name, taken, "--baseline: the log never takes the action")
    return baseline


def action_effects(log: Log, baseline: int, response: str) -> dict[str, Any]:
    """`action_effects` and `compared` of the report. `response` names the column, for a numeric one."""
    width = 4 * MOST_RESPONSES + sum(each.width for each in log.vocabulary.features)
    log = log.at_most(min(_MOST_ROWS, _MOST_NUMBERS // width))
    names = log.vocabulary.actions
    now, *afterwards = _outcomes(log, response)
    features = _feature_controls(log)
    history = _history_controls(log, now.values)
    strata = finest_strata(log)
    later_strata = without_own_future(strata, log)
    drawn = _was_drawn(log)
    recent_baseline = _recent_uses(log, baseline)
    found = []
    adjusted = []
    for action in _actions_to_compare(log, drawn, baseline):
        rows = np.flatnonzero(drawn & np.isin(log.events.action, [action, baseline]))
        recent = _recent_uses(log, action)
        own_controls = np.column_stack([features[rows], history[rows], recent[rows], recent_baseline[rows]])
        taken = (log.events.action[rows] == action).astype(float)
        weight = np.ones(len(rows)) if log.propensity is None else 1 / log.propensity[rows]
        if log.propensity is not None and _were_possible_alike(taken, weight):
            centred = taken - np.average(taken, weights=weight)
            of_later = _Comparison(rows, log.user[rows], taken, centred, weight, own_controls)
            # A trial's main result has only the controls that its user named, so other tools give the same.
            of_now = of_later._replace(controls=features[rows])
        else:
            adjusted.append(names[action])
            centred = taken - estimated_chances(taken, own_controls, strata[rows], weight)
            of_now = of_later = _Comparison(rows, log.user[rows], taken, centred, weight, own_controls)
            if not np.array_equal(strata[rows], later_strata[rows]):
                chance = estimated_chances(taken, own_controls, later_strata[rows], weight)
                of_later = of_now._replace(centred=taken - chance)
        effects = [*_effects(of_now, now, _moderators(log, rows, recent))]
        effects += [each for outcome in afterwards for each in _effects(of_later, outcome, ())]
        found += [({"action": names[action]} | row, effect) for row, effect in effects]
    judged = _judged(found, log)
    compared = {row["action"] for row in judged}
    return {
        "action_effects": judged,
        "compared": {
            "baseline": names[baseline],
            "actions": len(compared),
            "rows": int(drawn.sum()),
            "has_propensities": log.propensity is not None,
            "estimated_chances": [name for name in adjusted if name in compared],
            "leading_response": now.responses[0],
            "numeric": log.amount is not None,
        },
    }


def _effects(
    comparison: _Comparison, outcome: _Outcome, moderators: Iterable[_Moderator]
) -> Iterator[tuple[dict[str, Any], Estimate]]:
    """By Frisch and Waugh's theorem: the controls are taken out of everything else, once."""
    counted = outcome.counted[comparison.rows]
    own = comparison.where(counted)
    # With estimated chances, this is 0 if the features tell which of the two actions was taken.
    if np.sum(own.centred**2) < 1:
        return
    weighted = own.weight[:, None] * own.controls
    inverse = np.linalg.pinv(weighted.T @ own.controls, 1e-10, hermitian=True)

    def beyond_controls(values: np.ndarray) -> np.ndarray:
        return values - own.controls @ (inverse @ (weighted.T @ values))

    spread = np.ptp(outcome.values[outcome.counted], axis=0)
    treatment = beyond_controls(own.centred)
    effects, errors = _slopes(own, treatment, beyond_controls(outcome.values[own.rows]), spread)
    for response, effect in zip(outcome.responses, effects, strict=False):
        yield {"response": response, "kind": outcome.kind}, effect
    for moderator in moderators if effects else ():
        values = moderator.values[counted]
        if not np.ptp(values):
            continue
        mean = np.average(values, weights=own.weight)
        product = beyond_controls(own.centred * (values - mean))
        product -= treatment * np.sum(own.weight * treatment * product) / np.sum(own.weight * treatment**2)
        if np.sum(product**2) < 1e-6 * np.sum(own.centred**2) * values.var():
            continue
        changes, _ = _slopes(own, product, errors, spread)
        for response, effect, change in zip(outcome.responses, effects, changes, strict=False):
            row: dict[str, Any] = {"response": response, "kind": moderator.kind}
            if moderator.level is not None:
                row["level"] = moderator.level
            if moderator.kind == "per_step":
                row["at_first_step"] = float(effect.mean - change.mean * mean)
            yield row, change


def _slopes(
    own: _Comparison, regressor: np.ndarray, values: np.ndarray, spread: np.ndarray
) -> tuple[list[Estimate], np.ndarray]:
    """Of each column of `values`, or none if too few users bear on them; and the errors, [·, Y]."""
    leverage = own.weight * regressor / max(np.sum(own.weight * regressor**2), np.finfo(float).tiny)
    starts = np.flatnonzero(np.diff(own.user, prepend=-1))
    sides = [(leverage * side) ** 2 for side in (own.taken, 1 - own.taken)]
    users = min(_effective_number(np.add.reduceat(side, starts)) for side in sides)
    if users < _FEWEST_USERS:
        return [], values
    slopes = leverage @ values
    errors = values - regressor[:, None] * slopes
    by_user = np.add.reduceat(leverage[:, None] * errors, starts)
    variances = np.sum(by_user**2, axis=0) * users / (users - 1)
    # A rare outcome may be missing from one side by luck, which would leave no spread to go by.
    # So each side is allowed one more row that lies as far out as any in the log.
    variances += spread**2 * sum(np.sum(side**2) / np.sum(side) for side in sides)
    pairs = zip(slopes.tolist(), np.sqrt(variances).tolist(), strict=True)
    return [Estimate(slope, error, users - 1) for slope, error in pairs], errors


def _effective_number(shares: np.ndarray) -> float:
    return float(np.sum(shares) ** 2 / np.sum(shares**2)) if shares.any() else 0.0


def _judged(found: list[tuple[dict[str, Any], Estimate]], log: Log) -> list[dict[str, Any]]:
    """An interval stands for itself. `clear` allows for all the others of its kind, by Bonferroni's rule."""
    features = {each.name for each in log.vocabulary.features}
    families = ["feature" if row["kind"] in features else row["kind"] for row, _ in found]
    sizes = Counter(families)
    rows = []
    for (row, effect), family in zip(found, families, strict=True):
        # Of two responses, the one says all about the other.
        mirrored = (
            family not in ("later", "leaving") and log.amount is None and len(log.vocabulary.responses) == 2
        )
        tests = sizes[family] / 2 if mirrored else sizes[family]
        low, high = effect.interval() or (np.nan, np.nan)
        rows.append(
            row
            | {
                "estimate": effect.mean,
                "low": low,
                "high": high,
                "clear": bool(effect.sign(1 - RISK / tests)),
            }
        )
    return rows


def _was_drawn(log: Log) -> np.ndarray:
    """[N]. An action that was certain says nothing of another, nor does a response that was imposed."""
    return log.predicted if log.propensity is None else log.predicted & (log.propensity < 1)


def _actions_to_compare(log: Log, drawn: np.ndarray, baseline: int) -> list[int]:
    """The commonest, as many as a bounded amount of work allows."""
    counts = np.bincount(log.events.action[drawn], minlength=len(log.vocabulary.actions))
    if counts[baseline] < _FEWEST_ROWS:
        return []
    others = [each for each in np.argsort(-counts, kind="stable").tolist() if each != baseline]
    most = min(MOST_ACTIONS, _PASSES * _MOST_ROWS // int(counts[baseline]))
    return [each for each in others[:most] if counts[each] >= _FEWEST_ROWS]


def _were_possible_alike(taken: np.ndarray, weight: np.ndarray) -> bool:
    """The weights of an action's rows add up to the number of rows in which it was possible."""
    return abs(np.sum(weight * (2 * taken - 1))) <= _UNEQUAL_REACH * np.sqrt(np.sum(weight**2))


def _outcomes(log: Log, column: str) -> list[_Outcome]:
    """`now` comes first. Its leading response is the second commonest, since the commonest is the usual."""
    events = log.events
    responses: list[str | None] = [column]
    if log.amount is None:
        counts = np.bincount(events.response[log.predicted], minlength=len(log.vocabulary.responses))
        commonest, *others = np.argsort(-counts, kind="stable")[:MOST_RESPONSES]
        responses = [log.vocabulary.responses[each] for each in (*others, commonest)]
        now = (events.response[:, None] == [*others, commonest]).astype(float)
    else:
        now = log.amount[:, None].astype(float)
    # Rows of one moment may come in any order, so only those of later moments are later.
    end_of_moment = _last_rows(events.gap > 0)
    end_of_episode = _last_rows(events.first)
    totals = np.cumsum(now, axis=0)
    later = totals[end_of_episode] - totals[end_of_moment]
    left = end_of_moment == end_of_episode
    could_stay = watched_rows(log) & (log.steps[end_of_moment] < log.steps.max())
    outcomes = [_Outcome("now", responses, now, np.ones(len(log), bool))]
    if not left.all():
        outcomes.append(_Outcome("later", responses, later, np.ones(len(log), bool)))
    if 0 < np.sum(left & could_stay) < np.sum(could_stay):
        outcomes.append(_Outcome("leaving", [None], left[:, None].astype(float), could_stay))
    return outcomes


def _last_rows(begins: np.ndarray) -> np.ndarray:
    """For each row, the last of its stretch."""
    return np.flatnonzero(np.roll(begins, -1))[np.cumsum(begins) - 1]


def _feature_controls(log: Log) -> np.ndarray:
    """[N, ·]: a constant, the features, and the position in a slate."""
    columns = [np.ones(len(log))]
    if log.events.covariates is not None:
        columns.append(log.events.covariates)
    if log.events.position is not None:
        columns.append(log.events.position[:, None] == np.arange(len(log.vocabulary.positions)))
    return np.column_stack(columns)


def _history_controls(log: Log, outcomes: np.ndarray) -> np.ndarray:
    """[N, ·], each of a size near 1: the step, and the outcomes of the episode's earlier moments."""
    starts = moment_starts(log.events)
    outcomes = outcomes - outcomes.mean(0)
    columns = [_steps(log), np.log1p(_steps(log))]
    columns += [sums_before(outcomes, log.events.first, decay)[starts] for decay in (0.0, _FADING)]
    # The mean of a few rows is shrunk, as if one more had been usual.
    means = sums_before(outcomes, log.events.first, 1.0) / (steps_of(log.events.first)[:, None] + 1)
    columns.append(means[starts])
    controls = np.column_stack(columns)
    controls = controls[:, np.ptp(controls, axis=0) > 1e-9 * np.abs(controls).max(0)]
    return (controls - controls.mean(0)) / controls.std(0)


def _recent_uses(log: Log, action: int) -> np.ndarray:
    """[N], less what is usual at the row's step, or a change with time would look like wearing off."""
    steps = _steps(log)
    step = np.cumsum(log.leads) - 1
    before = np.append(0, np.cumsum(np.bincount(step, log.events.action == action)))
    step = step[moment_starts(log.events)]
    uses = before[step] - before[step - np.minimum(steps, RECENT_STEPS)]
    return uses - np.bincount(steps, uses)[steps] / np.bincount(steps)[steps]


def _steps(log: Log) -> np.ndarray:
    """[N], the step at which each row's moment began. Its place within the moment may tell of its outcome."""
    return log.steps[moment_starts(log.events)]


def _moderators(log: Log, rows: np.ndarray, recent: np.ndarray) -> Iterator[_Moderator]:
    """A number is in its own unit. A category is compared with all the others of its feature."""
    yield _Moderator("per_step", None, _steps(log)[rows].astype(float))
    yield _Moderator("per_recent_use", None, recent[rows])
    for feature, inputs in feature_inputs(log):
        values = inputs[rows].astype(float)
        if feature.scale:
            yield _Moderator(feature.name, None, original_values(feature, values[:, 0]))
            continue
        # Of two categories, the one says all about the other.
        for place in [1] if feature.width == 2 else range(feature.width):
            yield _Moderator(feature.name, feature.levels[place], values[:, place])

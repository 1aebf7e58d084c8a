"""Which users of a log a fit has learnt from. The fit keeps only short hashes of their ids and rows.

An id alone does not tell, since two logs may number different people alike. Nor do the rows alone: leaving
out those that match by chance would favour the rare responses. So the rows decide for the whole log whether
its ids mean the same people, and then the ids decide for each user.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dczero.history.events import steps_of
from dczero.logs.columns import LogColumns
from dczero.logs.log import Log

_WINDOW = 6  # rows in a mark
_CLEAR, _ALL = 3.0, 0.98  # standard errors above chance; a share of matches that chance hardly gives


def learnt_users(log: Log, columns: LogColumns) -> dict[str, np.ndarray]:
    """`ids`, and `marks` of each one's first and last rows. Without users, `rows` has a hash of each."""
    starts = np.flatnonzero(np.diff(log.user, prepend=-1))
    ends = np.append(starts[1:], len(log)) - 1
    marks = _marks(log)[np.column_stack([np.minimum(starts + _WINDOW - 1, ends), ends])]
    ids, places = np.unique(_ids(log)[starts], return_index=True)
    return {"ids": ids, "marks": marks[places]} | (
        {} if columns.user or columns.slate else {"rows": np.sort(_rows(log))}
    )


def was_learnt(log: Log, learnt: Mapping[str, np.ndarray]) -> np.ndarray:
    """[N]. `log` was read with the fit's vocabulary."""
    place = pd.Index(learnt["ids"]).get_indexer(_ids(log))
    if (is_known := place >= 0).any():
        marks, (users, user) = _marks(log)[is_known], np.unique(place[is_known], return_inverse=True)
        own, others = (
            np.mean(np.bincount(user, (learnt["marks"][owner[user]] == marks[:, None]).any(1)) > 0)
            for owner in (users, np.roll(users, 1))
        )
        if own >= _ALL or own - others > _CLEAR * np.sqrt(
            (own * (1 - own) + others * (1 - others)) / len(users)
        ):
            return is_known
    if "rows" in learnt:
        # The ids were row numbers, which another export changes. Rows that seldom repeat identify themselves.
        rows = pd.Series(_rows(log))
        copies = np.searchsorted(learnt["rows"], rows, "right") - np.searchsorted(learnt["rows"], rows)
        matches, repeating = (
            rows.groupby(rows).cumcount().to_numpy() < copies,
            rows.duplicated(keep=False).mean(),
        )
        if matches.sum() > 2 * repeating * min(len(rows), len(learnt["rows"])):
            return matches
    return np.zeros(len(log), bool)


def _ids(log: Log) -> np.ndarray:
    return pd.util.hash_array(log.users).astype(np.uint32)[log.user]


def _marks(log: Log) -> np.ndarray:
    """[N], of each row together with those just before it in its episode."""
    contents, steps = _contents(log), steps_of(log.events.first)
    window = {lag: np.roll(contents, lag) * (steps >= lag) for lag in range(_WINDOW)}
    return _hashed(window).astype(np.uint16)


def _rows(log: Log) -> np.ndarray:
    exact = {name: part for name in ("time", "amount") if (part := getattr(log, name)) is not None}
    return _hashed({"content": _contents(log)} | exact).astype(np.uint32)


def _contents(log: Log) -> np.ndarray:
    events = log.events
    inputs = [] if events.covariates is None else events.covariates.view(np.uint16).T
    return _hashed(
        dict(enumerate([events.action.astype(np.int64), events.response.astype(np.int64), *inputs]))
    )


def _hashed(columns: Mapping) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()

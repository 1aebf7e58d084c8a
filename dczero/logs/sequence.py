"""Puts a log's rows in order, one by one or as slates, which have a row for each item shown.

Rows of one episode that have the same time are one *moment*. Letters: N rows, S slates, k positions.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from dczero.logs.ids import Say, find_names, read_ids
from dczero.logs.log import Log
from dczero.logs.times import DAY, Times
from envs.errors import InputError
from envs.tables.reading import Column

MOST_POSITIONS = 100


class Sequence(NamedTuple):
    order: np.ndarray  # of the rows that are kept
    first: np.ndarray  # in that order, whether a row begins an episode
    gap: np.ndarray  # the time since the row before; 0 within a moment
    counts: dict[str, int]  # for the report
    restarts: bool | None  # whether the times start anew in each episode; None if the log does not show it
    doubt: str | None  # why some user's latest episode is unknown


def in_sequence(
    table: Mapping[str, Column],
    rows: pd.DataFrame,
    times: Times | None,
    episodes: list[str],
    restarts: bool | None,
) -> Sequence:
    """`rows` has the numbers `user`, `episode`, `action` and `response`, and `name`, the user's hash."""
    rows = rows.assign(time=times.values[table["time"].codes] if times else np.arange(len(rows), dtype=float))
    if times and times.period < np.inf:
        _check_one_period(table["time"], rows, times.period)
    read = len(rows)
    rows = _without_copies(rows) if times else rows
    rank, restarts, doubt = _episode_ranks(rows, not times or times.are_dates, episodes, restarts)
    # Within a moment neither the export's order nor the responses may have a say, so a hash decides.
    lot = pd.util.hash_pandas_object(rows[["name", "time", "action", "response"]], index=False)
    order = np.lexsort((lot, rows.time, rank))
    first = np.diff(rank[order], prepend=-1) != 0
    gap = np.diff(rows.time.to_numpy()[order], prepend=0) if times else np.ones(len(order))
    gap = np.where(first, 1, gap)
    order = rows.index.to_numpy()[order]
    starts = np.flatnonzero(first)
    tied = gap == 0
    counts = {
        "rows": read,
        "copies": read - len(rows),
        "reordered": int(np.sum((np.diff(order, prepend=0) < 0) & ~first & ~tied)),
        "simultaneous": int(np.sum(tied | np.roll(tied, -1))),
        "episodes_without_order": int(
            np.sum(np.logical_and.reduceat(tied | first, starts) & np.roll(tied, -1)[starts])
        ),
    }
    return Sequence(order, first, gap, counts, restarts, doubt)


def _check_one_period(column: Column, rows: pd.DataFrame, period: float) -> None:
    """Times without a date, or dates without a year, must not come round within an episode."""
    by_episode = rows.groupby(["user", "episode"]).time
    steps = by_episode.diff()
    span = by_episode.transform("max") - by_episode.transform("min")
    if (wrong := (span > period / 2) & ((steps < 0) | (steps > period / 2))).any():
        lacking, edge = ("date", "midnight") if period == DAY else ("year", "a new year")
        raise InputError(
            f"{column.at(int(wrong.argmax()))} has no {lacking}, and the rows may cross {edge}; add the "
            f"{lacking}, or leave out --time to take the order of the file"
        )


def _without_copies(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows with one action in one moment are copies, unless their responses differ as those of events do."""
    event = ["user", "episode", "time", "action"]
    again = rows[rows.duplicated(event, keep=False)]
    if again.empty:
        return rows
    by_chance = 1 - np.sum(rows.response.value_counts(normalize=True) ** 2)
    differing = np.mean(again.groupby(event).response.nunique() > 1)
    return (
        rows if differing > by_chance / 4 else rows.drop(again.index[again.duplicated([*event, "response"])])
    )


def _episode_ranks(
    rows: pd.DataFrame, never_restarts: bool, ids: list[str], restarts: bool | None
) -> tuple[np.ndarray, bool | None, str | None]:
    """Each row's episode, numbered by user and then from the earliest to the latest."""
    grouped = rows.reset_index(names="line").groupby(["user", "episode"])
    spans = grouped.agg(start=("time", "min"), end=("time", "max"), line=("line", "max")).reset_index()

    def by(key: str) -> np.ndarray:
        return np.lexsort((spans.episode, spans[key], spans.user))

    ordered = spans.iloc[by("start")]
    doubt = None
    if (follows := ordered.user.duplicated()).any() and not never_restarts:
        overlap = (ordered.start <= ordered.end.shift())[follows].mean() > 0.1
        restarts = (
            bool(overlap or restarts) if overlap or restarts is not None or follows.sum() >= 20 else None
        )
    order = by("end")
    in_file = by("line")
    if restarts is not False and not never_restarts:
        are_numbered = len({re.sub(r"\d+", "", each) for each in ids}) == 1
        by_id = by("episode") if are_numbered else in_file
        # Rows that are out of the order of their times show that the file's order means nothing.
        if (by_id == in_file).all() or (grouped.time.diff() < 0).any():
            order = by_id
        elif restarts or not ((order == by_id).all() or (order == in_file).all()):
            order = by_id
            doubt = _DOUBT
    return np.argsort(order)[grouped.ngroup()], restarts, doubt


_DOUBT = (
    "the times start anew in each episode, and the episodes' numbers and the file's order disagree on "
    "which is the latest; name a column of dates with --time, or pass --time '' to take the file's order"
)


def read_slates(
    table: Mapping[str, Column], rows: pd.DataFrame, known: tuple[str, ...] | None, say: Say
) -> tuple[tuple[str, ...], pd.DataFrame]:
    """The names of the positions, and `rows` with each one's `slate` and `position`, without exact copies.

    A slate's id need be unique only within its episode. `known` are the positions of a fit.
    """
    rows = rows.assign(slate=read_ids(table["slate"], "slate", say)[1])
    rows["slate"] = rows.groupby(["user", "episode", "slate"]).ngroup()
    column = table["position"]
    names, position = read_ids(column._replace(texts=column.texts.str.casefold()), "position", lambda _: None)
    if known:
        position = np.array(find_names(names, known))[position]
        if (position < 0).any():
            raise InputError(
                f"{column.at(int(position.argmin()))} is at none of the fit's {len(known)} positions"
            )
    elif not 2 <= len(names) <= MOST_POSITIONS:
        raise InputError(
            f"a slate has 2 to {MOST_POSITIONS} positions, and {column.name!r} gives {len(names):,}"
        )
    rows = rows.assign(position=position).drop_duplicates(["slate", "position", "action", "response"])
    if (again := rows.duplicated(["slate", "position"])).any():
        raise InputError(
            f"{column.at(int(again.idxmax()))} is a second row at that position of its slate; "
            "--slate must tell apart all the slates of an episode"
        )
    return known or tuple(names), rows


def slates_in_sequence(
    table: Mapping[str, Column],
    rows: pd.DataFrame,
    times: Times | None,
    episodes: list[str],
    restarts: bool | None,
) -> Sequence:
    """`in_sequence`, of whole slates. Their rows share a moment, with the time of the earliest."""
    when = times.values[table["time"].codes][rows.index] if times else rows.index
    heads = np.sort(rows.assign(when=when).groupby("slate").when.idxmin())
    slates = rows.loc[heads].assign(action=lambda own: own.slate).reset_index(drop=True)
    found = in_sequence(
        {role: column.at_rows(heads) for role, column in table.items()},
        slates.assign(response=0),
        times,
        episodes,
        restarts,
    )
    rank = pd.Index(slates.slate[found.order]).get_indexer(rows.slate)
    order = np.lexsort((rows.position, rank))
    rank = rank[order]
    read = len(table["slate"].codes)
    leads = np.diff(rank, prepend=-1) != 0
    return found._replace(
        order=rows.index.to_numpy()[order],
        first=found.first[rank] & leads,
        gap=found.gap[rank] * leads,
        counts=found.counts | {"rows": read, "copies": read - len(rows)},
    )


def refuse_uneven_features(
    column: Column, order: np.ndarray, covariates: np.ndarray, leads: np.ndarray
) -> None:
    """The last two are in that `order`."""
    if (uneven := (covariates != np.roll(covariates, 1, 0)).any(1) & ~leads).any():
        raise InputError(
            f"{column.at(int(order[uneven.argmax()]))} has rows whose features differ, though a "
            "feature is known before the slate is chosen; give those of the items with --items"
        )


def by_slate(log: Log) -> Log:
    """With a row for each slate, in which what belongs to a position is [k]. An empty position has -1."""
    if not (size := len(log.vocabulary.positions)):
        return log
    events = log.events
    slate = np.cumsum(log.leads) - 1

    def spread(values: np.ndarray | None, empty: int = -1) -> np.ndarray | None:
        if values is None:
            return None
        table = np.full((np.count_nonzero(log.leads), size), empty, values.dtype)
        table[slate, events.position] = values
        return table

    heads = log.rows(log.leads)
    own = {name: spread(getattr(events, name)) for name in ("action", "group", "response")}
    return dataclasses.replace(
        heads,
        events=heads.events._replace(**own, position=None),
        propensity=spread(log.propensity, 1),
        amount=spread(log.amount, 0),
    )

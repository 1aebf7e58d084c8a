"""Logs of slates, which have a row for each item shown. Letters: N rows, S slates, k positions."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from dczero.logs.ids import Say, read_ids
from dczero.logs.log import Log
from dczero.logs.names import find_names
from dczero.logs.sequence import Sequence, in_sequence
from dczero.logs.times import Times
from envs.errors import InputError
from envs.tables.reading import Column

MOST_POSITIONS = 100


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
    rank, read = rank[order], len(table["slate"].codes)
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
    events, slate = log.events, np.cumsum(log.leads) - 1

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

"""From a user's files to a `Log`."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dczero.history.events import Events, take
from dczero.logs.amounts import class_names, find_edges, read_amounts
from dczero.logs.columns import MAX_ACTIONS, MAX_PAIRS, MAX_RESPONSES, MAX_ROWS, LogColumns
from dczero.logs.features import encoded, find_features
from dczero.logs.fit_file import Vocabulary
from dczero.logs.ids import Say, is_blank, read_groups, read_ids, read_responses
from dczero.logs.items import Items, read_items
from dczero.logs.log import Log
from dczero.logs.names import find_names, no_such_name, plain_id, plain_name
from dczero.logs.sequence import in_sequence
from dczero.logs.slates import read_slates, refuse_uneven_features, slates_in_sequence
from dczero.logs.times import read_times
from envs.errors import InputError
from envs.tables.cells import read_numbers
from envs.tables.files import File, files_in
from envs.tables.reading import Column, read_table

Source: TypeAlias = pd.DataFrame | str | Path | Iterable[str | Path]
_COUNTED = {
    "copies": "rows that copy another's user, time, action and response, and count once",
    "reordered": "rows that the file has out of the order of their times",
    "simultaneous": "rows that share their time with another, and so do not predict each other",
}
_OF_SLATES = {
    "copies": "rows that copy another's slate, position, action and response, and count once",
    **{key: _COUNTED[key].replace("rows", "slates") for key in ("reordered", "simultaneous")},
}


def read_log(
    source: Source,
    columns: LogColumns,
    say: Say,
    given: Sequence[str] = (),
    vocabulary: Vocabulary | None = None,
    items: Source | None = None,
    has_questions: bool = False,
) -> Log:
    """With the `vocabulary` of another log, ids that it lacks get the numbers that follow its own.

    A *question* is a row without action and response. It gives a user's features of the present.
    """
    files = files_of(source)
    table = read_table(files, columns, MAX_ROWS)
    count = len(table["action"].codes)
    if vocabulary and bool(vocabulary.positions) != bool(columns.slate):
        raise InputError(
            f"the fit is of {'slates' if vocabulary.positions else 'single actions'}, so this log must be too"
        )
    who = "user" if columns.user else "slate"
    users, user = read_ids(table[who], who, say) if who in table else _row_numbers(count)
    shown = [table.pop(f"feature {name}") for name in dict.fromkeys(columns.features)]
    features = vocabulary.features if vocabulary else find_features(shown, say)
    covariates = encoded(features, shown) if shown else None
    asks = is_blank(table["action"]) & is_blank(table["response"]) if has_questions else np.zeros(1, bool)
    if not asks.any():
        log = _in_order(table, columns, users, user, covariates, say, given, vocabulary, items)
        known = log.vocabulary._replace(features=features)
        return dataclasses.replace(log, vocabulary=known, reading=_origin(files) | log.reading)

    assert vocabulary
    if (again := asks & pd.Series(np.where(asks, user, -1)).duplicated().to_numpy()).any():
        raise InputError(
            f"{table['action'].at(int(again.argmax()))} is the user's second row without an action"
        )
    now = pd.DataFrame(None if covariates is None else covariates[asks], user[asks])
    kept = ~asks
    if "episode" in table:  # a question may name its episode, and a new one has no past
        episode, asked_in = table["episode"].codes, np.full(len(users), -1)
        asked_in[user[asks]] = np.where(is_blank(table["episode"]), -1, episode)[asks]
        kept &= (asked_in[user] < 0) | (asked_in[user] == episode)
    user, covariates = take((user, covariates), kept)
    if not kept.any():
        nothing = Events(user, user, user, np.ones(0, np.float32), np.ones(0, bool), covariates)
        nothing = nothing._replace(position=user) if columns.slate else nothing
        return Log(nothing, user, np.array(users, object), vocabulary, {}, None, now=now)
    table = {role: column.of_rows(kept) for role, column in table.items()}
    log = _in_order(table, columns, users, user, covariates, say, given, vocabulary, items)
    return dataclasses.replace(log, now=now)


def _row_numbers(count: int) -> tuple[list[str], np.ndarray]:
    return [str(number + 1) for number in range(count)], np.arange(count)


def _in_order(
    table: dict[str, Column],
    columns: LogColumns,
    users: list[str],
    user: np.ndarray,
    covariates: np.ndarray | None,
    say: Say,
    given: Sequence[str],
    vocabulary: Vocabulary | None,
    items: Source | None,
) -> Log:
    actions, action = read_ids(table["action"], "action", say)
    offered = Items(actions, (), None)
    if items is not None:
        offered = read_items(files_of(items), columns.action, actions, say)
    actions = offered.actions
    episodes, episode = read_ids(table["episode"], "episode", say) if "episode" in table else ([""], 0)
    amount, edges = None, vocabulary.edges if vocabulary else ()
    if columns.numeric:
        amount = read_amounts(table["response"], columns.blank)
        edges = edges or find_edges(amount)
        responses, response = class_names(edges), np.searchsorted(edges, amount)
    else:
        responses, response = read_responses(table["response"], columns.blank, say)
    groups, group_of = read_groups(table.get("group"), actions, action, say)
    propensity = _propensities(table["propensity"]) if "propensity" in table else None
    times = read_times(table["time"], columns.time_format) if "time" in table else None
    names = pd.util.hash_array(np.array(users, object))[user]
    exact = response if amount is None else amount
    rows = pd.DataFrame(
        {"user": user, "episode": episode, "action": action, "response": exact, "name": names}
    )
    positions: tuple[str, ...] = ()
    slate = position = None
    if columns.slate:
        positions, rows = read_slates(table, rows, vocabulary and vocabulary.positions, say)
    order, first, gap, counts, restarts, doubt = (slates_in_sequence if columns.slate else in_sequence)(
        table, rows, times, episodes, vocabulary and vocabulary.restarts
    )
    for key in (key for key in _COUNTED if counts[key]):
        say(f"{(_COUNTED | (_OF_SLATES if columns.slate else {}))[key]}: {counts[key]:,}")
    if columns.slate:
        slate, position = rows.loc[order, ["slate", "position"]].to_numpy(np.int32).T
    if (known := vocabulary) is None:
        _check_sizes(table, len(actions), len(responses))
        if len(actions) < len(positions):
            raise InputError(
                f"the log has {len(actions)} actions, which cannot fill {len(positions)} positions"
            )
        predicted, imposed = _split_responses(responses, given)
        grouping = tuple(groups), tuple(group_of.tolist())
        known = Vocabulary(tuple(actions), *grouping, predicted, imposed, _usual_gap(gap[~first]), restarts)
        known = known._replace(item_features=offered.features, edges=edges, positions=positions)
    places = _renumbered(actions, known.actions, plain_id)
    group_of = (
        _renumbered(groups, known.groups, plain_name)[group_of] if groups else group_of + len(known.groups)
    )
    is_known = places < len(known.actions)
    group_of[is_known] = np.array(known.group_of)[places[is_known]]
    response = _renumbered(responses, known.responses + known.given, plain_name)[response]
    gap = np.where(first, 1, np.minimum(gap / known.usual_gap, 1e9)) if known.usual_gap else gap > 0
    action, response, covariates = take((action, response, covariates), order)
    events = Events(
        places[action], group_of[action], response, gap.astype(np.float32), first, covariates, position
    )
    time = times.values[table["time"].codes] if times else None
    each = take({"time": time, "propensity": propensity, "amount": amount}, order)
    each |= {"items": offered.inputs, "slate": slate}
    log = Log(events, user[order], np.array(users, object), known, counts, doubt, **each)
    if columns.slate and covariates is not None:
        refuse_uneven_features(table["slate"], order, covariates, log.leads)
    return log


def files_of(source: Any) -> list[File] | pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    paths = [source] if isinstance(source, str | Path) else source
    files = {
        (file.path.resolve(), file.member): file
        for path in paths
        for file in files_in(Path(path).expanduser())
    }
    if not files:
        raise InputError("name at least one file as the log")
    return list(files.values())


def _origin(files: list[File] | pd.DataFrame) -> dict[str, Any]:
    if isinstance(files, pd.DataFrame):
        content = pd.util.hash_pandas_object(files.astype(str), index=False).to_numpy().tobytes()
        return {"files": [], "checksum": hashlib.sha256(content).hexdigest()}
    digest = hashlib.sha256()
    for path in dict.fromkeys(file.path for file in files):
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return {"files": [str(file) for file in files], "checksum": digest.hexdigest()}


def _propensities(column: Column) -> np.ndarray:
    is_share = np.asarray(column.texts.str.endswith("%"))
    plain = column._replace(texts=column.texts.str.removesuffix("%").str.strip())
    values = read_numbers(plain, "propensity") / np.where(is_share, 100, 1)
    if (wrong := ~((values > 0) & (values <= 1))).any():
        raise InputError(f"{column.where(wrong)} is no propensity, which is above 0 and at most 1")
    return values[column.codes]


def _usual_gap(gaps: np.ndarray) -> float:
    """0 unless the times are a clock. Even gaps tell no more than the order does."""
    gaps = gaps[gaps > 0]
    return float(np.median(gaps)) if len(gaps) and gaps.max() > 1.01 * gaps.min() else 0.0


def _check_sizes(table: dict[str, Column], actions: int, responses: int) -> None:
    for role, count, limit in ("action", actions, MAX_ACTIONS), ("response", responses, MAX_RESPONSES):
        if count > limit:
            remedy = "put its values into a few classes" if role == "response" else "merge the rare ones"
            raise InputError(
                f"the column {table[role].name!r} has more than the limit of {limit:,} {role}s; {remedy}"
            )
    if actions * responses > MAX_PAIRS:
        raise InputError(
            f"the log has {actions:,} actions and {responses} responses; "
            f"the limit on their product is {MAX_PAIRS:,}"
        )


def _split_responses(responses: list[str], given: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    places = find_names(given, responses)
    for text, place in zip(given, places, strict=True):
        if place < 0:
            raise no_such_name(text, responses, "the log has no response to be given called")
    predicted = [name for place, name in enumerate(responses) if place not in places]
    if len(predicted) < 2:
        raise InputError(
            f"a fit needs two responses to predict, "
            f"and the log has {''.join(map(repr, predicted))[:40] or 'none'}"
        )
    return tuple(predicted), tuple(name for name in responses if name not in predicted)


def _renumbered(names: list[str], known: Sequence[str], plain: Callable[[str], str]) -> np.ndarray:
    places = np.array(find_names(names, known, plain), np.int32)
    places[places < 0] = len(known) + np.arange(np.count_nonzero(places < 0))
    return places

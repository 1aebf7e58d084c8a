"""A log's columns of ids, as names in order and each row's place among them."""

import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from dczero.logs.names import in_order, plain_name
from envs.errors import InputError
from envs.tables.cells import MISSING, NO_ID, ordered_ids
from envs.tables.reading import Column

Say = Callable[[str], None]
_NAMES = {"none", "-", "?"}  # that an action or a response may well have
_SLIGHTLY = "letter case or punctuation only"
_NARROW = {wide: unicodedata.normalize("NFKC", chr(wide)) for wide in (0x3000, *range(0xFF01, 0xFF5F))}


def read_ids(column: Column, role: str, say: Say) -> tuple[list[str], np.ndarray]:
    if role == "action":
        column = _in_one_width(column)
    ids, places = ordered_ids(column, NO_ID - _NAMES if role == "action" else NO_ID | {"na"})
    _refuse_blanks(column, places < 0, f"names no {role}; fill in or remove such rows")
    if ids.dtype == object:
        spellings = pd.DataFrame({"id": places, "bare": column.texts.map(_bare)})
        if (twins := spellings.bare.duplicated() & ~spellings.id.duplicated()).any():
            say(f"warning: {column.where(twins)} differs from another {role} in {_SLIGHTLY}; they stay two")
    return [str(each) for each in ids], places[column.codes]


def mention_twins(new: Sequence[str], known: Sequence[str], say: Say) -> None:
    """Of actions that a fit lacks."""
    alike = set(map(_bare, known))
    if twin := next((name for name in new if _bare(name) in alike), None):
        say(
            f"warning: {twin[:40]!r} differs from an action of the fit in {_SLIGHTLY}; it counts as a new one"
        )


def _in_one_width(column: Column) -> Column:
    """An East Asian keyboard types wide letters. Where a name comes both ways, the narrow one is kept."""
    narrow = column.texts.str.translate(_NARROW)
    return column._replace(texts=column.texts.where(~narrow.isin(column.texts), narrow))


def _bare(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .,;:!?'\"。") or name


def read_responses(column: Column, blank: str | None, say: Say) -> tuple[list[str], np.ndarray]:
    if " " in column.texts:
        say(f"{column.where(column.texts == ' ')} is taken for the space bar, and is called 'space'")
    plain = pd.Index(["space" if text == " " else plain_name(text) for text in column.texts])
    missing = plain.isin(MISSING - _NAMES)
    if blank is None:
        _refuse_blanks(
            column, missing, "names no response; say what that means with --blank VALUE, or remove such rows"
        )
    plain = plain.where(~missing, plain_name(blank or ""))
    if (unclear := column.texts.str.fullmatch(r"[1-9]\d{0,2}\.000") & plain.duplicated(keep=False)).any():
        raise InputError(
            f"{column.where(unclear)} could have thousands or decimals; write every response one way"
        )
    if (twins := plain.map(_bare).duplicated() & ~plain.duplicated()).any():
        say(
            f"warning: {column.where(twins)} differs from another response in punctuation only; they stay two"
        )
    names = in_order(set(plain))
    return names, pd.Index(names).get_indexer(plain)[column.codes]


def _refuse_blanks(column: Column, blank: np.ndarray, fault: str) -> None:
    if blank.any():
        raise InputError(f"{column.where(blank)} {fault} ({np.count_nonzero(blank[column.codes]):,} in all)")


def read_groups(
    column: Column | None, actions: list[str], action: np.ndarray, say: Say
) -> tuple[list[str], np.ndarray]:
    """The groups, and each action's. The actions that no row gives a group form one together."""
    group_of = np.zeros(len(actions), np.int32)
    if column is None:
        return [], group_of
    ids, places = ordered_ids(column._replace(texts=column.texts.map(plain_name)), NO_ID - {"none"})
    pairs = pd.DataFrame({"action": action, "group": places[column.codes]})
    counts = pairs[pairs.group >= 0].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    ranked = counts.index.to_frame(index=False)
    if (again := ranked.action.duplicated()).any():
        name = actions[ranked.action[again].iloc[0]][:40]
        say(f"warning: the action {name!r} has several groups in {column.name!r}; each gets its commonest")
    group_of[:] = len(ids)
    group_of[ranked.action[~again]] = ranked.group[~again]
    return [str(each) for each in ids] + [""] * bool(group_of.max() == len(ids)), group_of


def is_blank(column: Column) -> np.ndarray:
    """[N]."""
    return np.asarray(column.texts.str.strip().str.lower().isin(MISSING - _NAMES))[column.codes]

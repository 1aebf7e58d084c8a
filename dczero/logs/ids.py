"""A log's ids and responses, as names in order and each row's place among them, however they are spelt.

A response may be a number, such as minutes or money. The models then see its class, and a class has a mean.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from envs.errors import InputError, suggestion
from envs.tables.reading import MISSING, NARROW, NO_ID, Column, ordered_ids, read_numbers

Say = Callable[[str], None]
_NAMES = {"none", "-", "?"}  # that an action or a response may well have
_SLIGHTLY = "letter case or punctuation only"
_FEW_VALUES = 8
_COMMON = 0.1
_QUANTILES = 0.2, 0.4, 0.6, 0.8, 0.95, 0.99  # finer at the top, where a heavy tail has its weight
_ROWS_FOR_OWN_MEAN = 30
# Not 1,000, which may have thousands.
_NUMBER = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)(0|[1-9]\d{0,14})([.,]\d+)?(e[-+]\d\d)?")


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
    """Where a name comes both in wide letters and in narrow ones, the narrow one is kept."""
    narrow = column.texts.str.translate(NARROW)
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


def read_amounts(column: Column, blank: str | None) -> np.ndarray:
    """[N]."""
    values = read_numbers(column, "number")
    if (gaps := np.isnan(values)).any():
        if blank is None:
            raise InputError(f"{column.where(gaps)} is no number; say what that means, as in --blank 0")
        values = np.where(gaps, float(blank), values)
    return values[column.codes]


def find_edges(amounts: np.ndarray) -> tuple[float, ...]:
    """The largest value of each class but the last. A common value, as 0 often is, has a class to itself."""
    values, counts = np.unique(amounts, return_counts=True)
    own = (counts >= _COMMON * len(amounts)) | (len(values) <= _FEW_VALUES)
    edges = values[own | np.append(own[1:], False)]
    if not own.all():
        edges = np.append(edges, np.quantile(np.repeat(values, counts * ~own), _QUANTILES, method="lower"))
    return tuple(np.unique(edges[edges < values[-1]]).tolist())


def class_names(edges: tuple[float, ...]) -> list[str]:
    return [*(f"up to {edge:.15g}" for edge in edges), f"over {edges[-1]:.15g}" if edges else "any"]


def class_means(
    edges: tuple[float, ...], amounts: np.ndarray, action: np.ndarray, actions: int
) -> np.ndarray:
    """[A, R]. An action's own mean in a class counts as far as it has rows there."""
    pairs = action * (classes := len(edges) + 1) + np.searchsorted(edges, amounts)
    rows, sums = (
        np.bincount(pairs, each, actions * classes).reshape(actions, -1) for each in (None, amounts)
    )
    usual = np.where(rows.any(0), sums.sum(0) / np.maximum(rows.sum(0), 1), [*edges, edges[-1]])
    return ((sums + _ROWS_FOR_OWN_MEAN * usual) / (rows + _ROWS_FOR_OWN_MEAN)).astype(np.float32)


def plain_name(text: str) -> str:
    """The same for `Correct` and `correct`, and for 4, 4.0 and 4,0."""
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    return repr(float(text.replace(",", ".")) + 0.0).removesuffix(".0") if _NUMBER.fullmatch(text) else text


def plain_id(text: str) -> str:
    """The same for `Tip` and `tip`, and for 4 and 4.0, but not for 1.1 and 1.10."""
    return re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFKC", text).strip().casefold())


def in_order(names: Iterable[str]) -> list[str]:
    """Numbers by their value, and then words."""
    return sorted(names, key=lambda name: (0, float(name), "") if _NUMBER.fullmatch(name) else (1, 0.0, name))


def find_names(
    texts: Iterable[str], names: Sequence[str], plain: Callable[[str], str] = plain_name
) -> list[int]:
    """Each text's place among `names`, or -1. Another spelling counts if it fits only one name."""
    exact = {name: place for place, name in enumerate(names)}
    places: dict[str, int] = {}
    for place, name in enumerate(map(plain, names)):
        places[name] = -1 if name in places else place
    # An apostrophe in front keeps a spreadsheet from running an id, and is no part of it.
    return [exact.get(text, places.get(plain(text.removeprefix("'")), -1)) for text in texts]


def no_such_name(text: str, names: Sequence[str], what: str) -> InputError:
    known = (
        f"; it has {', '.join(name[:40] for name in names)}" if len(names) <= 10 else suggestion(text, names)
    )
    return InputError(f"{what} {text[:40]!r}{known}")

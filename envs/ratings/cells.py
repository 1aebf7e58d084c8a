"""What the text in a cell means. A column repeats few texts, so each distinct one is looked at once."""

import dataclasses
import decimal
import re
import unicodedata
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from envs.errors import InputError

MAX_RATING = 1e15
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-"}
SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
_FAILED_FORMULAS = {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "inf", "-inf", "infinity"}
# A whole number that went through a column of floats: 12.0, 1e+05. Not 12,000, which has thousands.
_FLOAT_ID = re.compile(r"\d+[.,](?!000$)0+|\d(\.\d+)?[eE]\+\d\d?")
_ROUNDED_ID = re.compile(r"\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)")
_WHOLE_ID = re.compile(r"0|[1-9][0-9]{0,17}")


@dataclasses.dataclass(frozen=True)
class Cells:
    """A stretch of a column, as its distinct texts and each row's place among them."""

    texts: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray) -> Self:
        codes, distinct = pd.factorize(column)
        return cls([text.strip() for text in distinct], codes)

    def equal(self, text: str) -> np.ndarray:
        return (np.array(self.texts, object) == text)[self.codes]

    def emptied(self, rows: np.ndarray) -> "Cells":
        return Cells([*self.texts, ""], np.where(rows, len(self.texts), self.codes))


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file of any format."""

    columns: Sequence[Cells]  # the user, the movie and, unless the rows are clicks, the rating
    first: int  # the number of the first row, for messages
    unit: str = "line"


def rating_values(cells: list[str], dtype: type = np.float32) -> tuple[np.ndarray, np.ndarray]:
    """Each text as a number, or NaN; and whether it is neither a number nor a mark for a missing one."""
    texts = pd.Index(cells, dtype=object)
    # Before exactly three digits a comma could also separate thousands, so there it stays, and is refused.
    pointed = texts.str.replace(r"^([-+]?\d+),(?!\d{3}$)", r"\1.", regex=True)
    values = np.asarray(pd.to_numeric(pointed, errors="coerce"), np.float64)
    values = np.where(np.abs(values) <= MAX_RATING, values, np.nan)
    return values.astype(dtype), np.isnan(values) & ~texts.str.lower().isin(MISSING)


def ordered_ids(texts: list[str], role: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids in order, and the place of each text among them (-1 where it names nobody).

    Shorter ids come first, which puts 9 before 10 and u9 before u10.
    """
    ids = [_plain_id(text, role) for text in texts]
    distinct = set(ids) - {""}
    # Among names "NA" may be somebody; among numbers it is a gap.
    words = {text for text in distinct if not _WHOLE_ID.fullmatch(text)}
    gaps = MISSING | SUMMARIES | _FAILED_FORMULAS
    numeric = all(word.lower().rstrip(":") in gaps for word in words)
    ordered = sorted(distinct - words if numeric else distinct, key=lambda text: (len(text), text))
    places = {text: place for place, text in enumerate(ordered)}
    codes = np.array([places.get(text, -1) for text in ids], np.int32)
    return np.array([int(text) for text in ordered], np.int64) if numeric else np.array(
        ordered, object
    ), codes


def _plain_id(text: str, role: str) -> str:
    if text.isdecimal():
        # An East Asian keyboard types wide digits.
        return unicodedata.normalize("NFKC", text)
    if _ROUNDED_ID.fullmatch(text):
        raise InputError(f"the {role} id {text} was rounded by a spreadsheet; export that column as text")
    if _FLOAT_ID.fullmatch(text):
        number = decimal.Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    return text

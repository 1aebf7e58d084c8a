"""What the text in a cell means. A column repeats few texts, so each distinct one is looked at once."""

import decimal
import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from envs.errors import InputError
from envs.tables.reading import Column

LARGEST_NUMBER = 1e15
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "undefined", "\\n", "?", "-"}
SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
NO_ID = MISSING - {"na"} | {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "inf", "-inf"}
# An East Asian keyboard types wide letters, digits and marks.
NARROW = {wide: unicodedata.normalize("NFKC", chr(wide)) for wide in (0x3000, *range(0xFF01, 0xFF5F))}
# A whole number that went through a column of floats: 12.0, 1e+05. Not 12,000, which has thousands.
_FLOAT_ID = re.compile(r"\d+[.,](?!000$)0+|\d(\.\d+)?[eE]\+\d\d?")
_ROUNDED_ID = re.compile(r"\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)")
_WHOLE_ID = re.compile(r"0|[1-9][0-9]{0,17}")


def read_numbers(column: Column, role: str) -> np.ndarray:
    """Of the distinct texts. One that is marked as missing is NaN."""
    texts = column.texts.str.translate(NARROW).str.replace("\u2212", "-")
    # Before exactly three digits a comma could also separate thousands, unless another text shows otherwise.
    commas = texts.str.fullmatch(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))").any()
    values = np.asarray(
        pd.to_numeric(texts.str.replace(",", ".") if commas else texts, errors="coerce"), float
    )
    if (wrong := ~(np.abs(values) <= LARGEST_NUMBER) & ~texts.str.lower().str.strip().isin(MISSING)).any():
        raise InputError(
            f"{column.where(wrong)} is no {role}; write a finite number, with no thousands separator"
        )
    return values


def ordered_ids(column: Column, gaps: Collection[str] = NO_ID) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids in order, and the place of each text among them (-1 where it names nobody).

    Shorter ids come first, which puts 9 before 10 and u9 before u10.
    """
    if (rounded := np.array([bool(_ROUNDED_ID.fullmatch(text)) for text in column.texts])).any():
        raise InputError(f"{column.where(rounded)} was rounded by a spreadsheet; export that column as text")
    ids = [id_of(text) for text in column.texts]
    distinct = {text for text in ids if text.lower().strip() not in gaps}
    # Among names "NA" may be somebody; among numbers it is a gap.
    words = {text for text in distinct if not _WHOLE_ID.fullmatch(text)}
    numeric = words != distinct and all(word.lower().rstrip(":") in {"na", *SUMMARIES} for word in words)
    ordered = sorted(distinct - words if numeric else distinct, key=lambda text: (len(text), text))
    places = pd.Index(ordered, dtype=object).get_indexer(ids).astype(np.int32)
    if numeric:
        return np.array([int(text) for text in ordered], np.int64), places
    return np.array(ordered, object), places


def id_of(text: str) -> str:
    """The same for 12 and 12.0."""
    if text.isdecimal():
        return text.translate(NARROW)
    if _FLOAT_ID.fullmatch(text):
        number = decimal.Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    return text

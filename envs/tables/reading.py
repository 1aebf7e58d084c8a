"""The wanted columns of some files, or of a DataFrame, as text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from envs.errors import InputError
from envs.tables import records
from envs.tables.files import File
from envs.tables.header import Wanted
from envs.tables.text import text_chunks

_INVISIBLE = str.maketrans("\xa0\u202f\u2007", "   ", "\u200b\u200e\u200f\u2060\ufeff")


class Places(NamedTuple):
    """Where each row came from, for messages."""

    sources: list[str]  # each such as `log.csv: line`
    source: np.ndarray  # [N]
    number: np.ndarray  # [N]

    def of(self, row: int) -> str:
        return f"{self.sources[self.source[row]]} {self.number[row]:,}"


class Column(NamedTuple):
    name: str
    texts: pd.Index  # the distinct ones, stripped; one of nothing but spaces is " "
    codes: np.ndarray  # [N], each row's place among them
    places: Places

    def where(self, wrong: np.ndarray) -> str:
        """The start of a message about the first row whose text is one of the `wrong` ones."""
        return self.at(int(np.asarray(wrong)[self.codes].argmax()))

    def of_rows(self, rows: np.ndarray | slice) -> "Column":
        """Without the texts that these rows lack."""
        codes, used = pd.factorize(self.codes[rows])
        return self.at_rows(rows)._replace(texts=self.texts[used], codes=codes)

    def at_rows(self, rows: np.ndarray | slice) -> "Column":
        places = Places(self.places.sources, self.places.source[rows], self.places.number[rows])
        return Column(self.name, self.texts, self.codes[rows], places)

    def at(self, row: int) -> str:
        return f"{self.places.of(row)}, column {self.name!r}: {self.texts[self.codes[row]][:40]!r}"


def read_table(
    files: Sequence[File] | pd.DataFrame, wanted: Wanted, most_rows: float = np.inf
) -> dict[str, Column]:
    """By role, without the rows that are empty. Messages begin with the file's name."""
    texts: dict[str, dict[str, int]] = {}
    codes: dict[str, list[np.ndarray]] = {}
    sources, source, numbers, names = list[str](), [], [], {}
    for origin in [files] if isinstance(files, pd.DataFrame) else files:
        label = "the DataFrame" if isinstance(origin, pd.DataFrame) else str(origin)
        try:
            unit, chunks = _chunks(origin, wanted)
            sources.append(f"{label}: {unit}")
            for chunk in chunks:
                names, own = (
                    chunk.attrs,
                    {role: _factorised(chunk[role], chunk.attrs[role]) for role in chunk},
                )
                filled = np.any(
                    [np.array([each not in " " for each in found])[at] for at, found in own.values()], 0
                )
                for role, (at, found) in own.items():
                    known, (at, used) = texts.setdefault(role, {}), pd.factorize(at[filled])
                    places = np.array(
                        [known.setdefault(found[each], len(known)) for each in used.tolist()], np.int32
                    )
                    codes.setdefault(role, []).append(places[at])
                numbers.append(chunk.index.to_numpy(np.int32)[filled])
                source.append(np.full(len(numbers[-1]), len(sources) - 1, np.min_scalar_type(len(sources))))
                if sum(map(len, numbers)) > most_rows:
                    raise InputError(f"has more than the limit of {most_rows:,} rows; keep a sample")
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
    if not sum(map(len, numbers)):
        raise InputError(f"{label}: has no rows")
    found_at = Places(sources, np.concatenate(source), np.concatenate(numbers))
    return {
        role: Column(
            name, pd.Index(list(texts[role]), dtype=object), np.concatenate(codes.pop(role)), found_at
        )
        for role, name in names.items()
    }


def _chunks(origin: File | pd.DataFrame, wanted: Wanted) -> tuple[str, Iterator[pd.DataFrame]]:
    """What a row is called, and frames whose `attrs` name their columns. The content tells the format."""
    if isinstance(origin, pd.DataFrame):
        return "row", records.frame_chunks(origin, wanted)
    with origin.open_bytes() as stream:
        head = stream.read(2**16)
    # After Parquet's mark comes a binary record, whereas a text table may have an id such as PAR1.
    is_parquet, is_workbook = bool(re.match(rb"PAR1[^\t\n -~]", head)), head.startswith(b"PK\3\4")

    def read() -> Iterator[pd.DataFrame]:
        if is_parquet or is_workbook:
            with origin.open_bytes() as stream:
                yield from (
                    records.parquet_chunks(stream, wanted)
                    if is_parquet
                    else text_chunks(records.sheet_as_text(stream, wanted), wanted)
                )
        else:
            with origin.open() as text:
                yield from (records.json_chunks if records.is_json(head) else text_chunks)(text, wanted)

    return "row" if is_parquet or is_workbook else "line", read()


def _factorised(column: pd.Series, name: str) -> tuple[np.ndarray, list[str]]:
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise InputError(f"the column {name!r} holds lists or records; save one value in each cell") from None
    return codes % (len(distinct) + 1), [*(_clean(str(value)) for value in distinct.tolist()), ""]


def _clean(text: str) -> str:
    text = text if text.isascii() else unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return text.strip() or " " * bool(text)

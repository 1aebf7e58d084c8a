"""The wanted columns of some files, or of a DataFrame, as text, and what the text in a cell means.

A column repeats few texts, so each distinct one is looked at once.
"""

import dataclasses
import decimal
import re
import unicodedata
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from envs.errors import InputError
from envs.tables import records
from envs.tables.files import File
from envs.tables.header import Wanted, called
from envs.tables.text import text_chunks

_HEAD_BYTES = 2**16
_INVISIBLE = str.maketrans("\xa0\u202f\u2007", "   ", "\u200b\u200e\u200f\u2060\ufeff")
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


class Chunk(NamedTuple):
    """Some rows of one file."""

    cells: pd.DataFrame  # a column for each role; the index has the numbers of the rows
    names: Mapping[str, str]  # of the columns, by role
    source: str  # the file
    unit: str  # what a row is called there


def read_table(
    files: Sequence[File] | pd.DataFrame, wanted: Wanted, most_rows: float = np.inf
) -> dict[str, Column]:
    """By role, without the rows that are empty. Messages begin with the file's name."""
    return joined(scan(files, wanted), most_rows)


def scan(files: Sequence[File] | pd.DataFrame, wanted: Wanted) -> Iterator[Chunk]:
    has_rows = False
    for origin in [files] if isinstance(files, pd.DataFrame) else files:
        source = "the DataFrame" if isinstance(origin, pd.DataFrame) else str(origin)
        try:
            for chunk in _chunks(origin, source, wanted):
                has_rows |= not chunk.cells.empty
                yield chunk
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    if not has_rows:
        raise InputError(f"{source}: has no rows")


def joined(chunks: Iterable[Chunk], most_rows: float = np.inf) -> dict[str, Column]:
    texts: dict[str, dict[str, int]] = {}
    codes: dict[str, list[np.ndarray]] = {}
    sources: dict[str, int] = {}
    source_of_rows = []
    numbers = []
    for chunk in chunks:
        own = {role: _cleaned(*distinct_texts(chunk, role)) for role in chunk.cells}
        filled = np.any([~np.isin(found, ["", " "])[at] for at, found in own.values()], axis=0)
        for role, (at, found) in own.items():
            known = texts.setdefault(role, {})
            at, used = pd.factorize(at[filled])
            places = np.array([known.setdefault(text, len(known)) for text in found[used]], np.int32)
            codes.setdefault(role, []).append(places[at])
        numbers.append(chunk.cells.index.to_numpy(np.int32)[filled])
        source = sources.setdefault(f"{chunk.source}: {chunk.unit}", len(sources))
        source_of_rows.append(np.full(len(numbers[-1]), source, np.min_scalar_type(source)))
        if sum(map(len, numbers)) > most_rows:
            raise InputError(f"{chunk.source}: has more than the limit of {most_rows:,} rows; keep a sample")
    if not sum(map(len, numbers)):
        raise InputError(f"{chunk.source}: has no rows")
    found_at = Places(list(sources), np.concatenate(source_of_rows), np.concatenate(numbers))
    return {
        role: Column(name, pd.Index(list(texts[role]), object), np.concatenate(codes.pop(role)), found_at)
        for role, name in chunk.names.items()
    }


def distinct_texts(chunk: Chunk, role: str) -> tuple[np.ndarray, pa.Array]:
    """Each cell's place among the texts of a column, and those. A value means what it does in a CSV file."""
    column = chunk.cells[role]
    try:
        if isinstance(column.dtype, pd.ArrowDtype):
            codes, texts = _arrow_texts(pa.table({role: column})[role].combine_chunks())
        else:
            codes, distinct = pd.factorize(column)
            texts = pa.array([_text(value) for value in distinct.tolist()], pa.large_string())
    except (TypeError, pa.ArrowException):
        raise InputError(
            f"{chunk.source}: the column {chunk.names[role]!r} holds lists or records, or no text; "
            "save one value in each cell"
        ) from None
    # A missing value has the code -1, and so the last text.
    return codes % (len(texts) + 1), pa.concat_arrays([texts, pa.array([""], pa.large_string())])


def clean(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return text.strip() or (" " if text else "")


def _cleaned(codes: np.ndarray, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    return codes, np.array([clean(text) for text in texts.to_pylist()], object)


def _arrow_texts(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    encoded = getattr(column, "storage", column).dictionary_encode()
    values = encoded.dictionary
    if values.type == pa.binary(16):
        values = pa.array([str(uuid.UUID(bytes=each)) for each in values.to_pylist()])
    elif len(values) and isinstance(values[0].as_py(), bytes | decimal.Decimal):
        values = pa.array([_text(each) for each in values.to_pylist()])
    return encoded.indices.fill_null(-1).to_numpy().astype(int), values.cast(pa.large_string()).fill_null("")


def _text(value: object) -> str:
    if isinstance(value, decimal.Decimal):
        return re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", f"{value:f}")
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else value.hex()
    # Arrow takes no half of a surrogate pair, which JSON may hold.
    return str(value).encode(errors="backslashreplace").decode()


def _chunks(origin: File | pd.DataFrame, source: str, wanted: Wanted) -> Iterator[Chunk]:
    if isinstance(origin, pd.DataFrame):
        for cells in records.frame_chunks(origin, wanted):
            yield Chunk(cells, cells.attrs, source, "row")
        return
    partition = {key: value for key, value in origin.partition.items() if wanted.count_among([key])}
    in_file = _BesidePartition(wanted, tuple(partition)) if partition else wanted
    for unit, cells in _frames(origin, in_file):
        names = dict(cells.attrs)
        if isinstance(in_file, _BesidePartition):
            for role, key in in_file.keys_by_role(list(dict.fromkeys(names.values()))).items():
                cells[role] = pd.Categorical.from_codes(np.zeros(len(cells), np.int8), [partition[key]])
                names[role] = key
        yield Chunk(cells, names, source, unit)


def _frames(file: File, wanted: Wanted) -> Iterator[tuple[str, pd.DataFrame]]:
    """What a row is called, and frames whose `attrs` name their columns. The content tells the format."""
    with file.open_bytes() as stream:
        head = stream.read(_HEAD_BYTES)
        stream.seek(0)
        # After Parquet's mark comes a binary record, whereas a text table may have an id such as PAR1.
        if re.match(rb"PAR1[^\t\n -~]", head):
            yield from (("row", cells) for cells in records.parquet_chunks(stream, wanted))
        elif head.startswith(b"PK\3\4"):
            yield from (
                ("row", cells) for cells in text_chunks(records.sheet_as_text(stream, wanted), wanted)
            )
        elif head.strip() or len(head) == _HEAD_BYTES:
            read = records.json_chunks if records.is_json(head) else text_chunks
            with file.open() as text:
                yield from (("line", cells) for cells in read(text, wanted))


@dataclasses.dataclass(frozen=True)
class _BesidePartition(Wanted):
    """What a file must hold, where its folders' names give some columns. Its own columns go first."""

    wanted: Wanted
    keys: tuple[str, ...]

    def count_among(self, names: Sequence[str]) -> int:
        return self.wanted.count_among(names)

    def places(self, names: Sequence[str]) -> dict[str, int]:
        places = self.wanted.places(self._with_keys(names))
        if not (own := {role: place for role, place in places.items() if place < len(names)}):
            raise InputError("has none of the columns itself, since its folders name them all")
        return own

    def keys_by_role(self, names: Sequence[str]) -> dict[str, str]:
        every = self._with_keys(names)
        return {
            role: every[place] for role, place in self.wanted.places(every).items() if place >= len(names)
        }

    def _with_keys(self, names: Sequence[str]) -> list[str]:
        return [*names, *(key for key in self.keys if not called(key, names))]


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

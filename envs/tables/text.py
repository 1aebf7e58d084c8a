"""Reads a text table with pandas, and refuses what pandas would misread without a word."""

import contextlib
import csv
import io
import re
import warnings
from collections.abc import Iterator
from typing import IO

import pandas as pd

from envs.errors import InputError
from envs.tables.header import Layout, Wanted, split_head, split_line

CHUNK_CELLS = 4_000_000
_ESCAPED_QUOTE = '\\"'


def text_chunks(text: IO[str], wanted: Wanted) -> Iterator[pd.DataFrame]:
    """A column for each role. The index has the numbers of the lines."""
    layout = wanted.layout(split_head(text.read(2**20)))
    text.seek(0)
    body = _Body(text, layout, wanted)
    width = len(layout.names)
    rows = 0
    # One column more than the header has catches rows whose fields have shifted. Of the columns that are not
    # needed, one byte is kept.
    types = dict.fromkeys(range(width), "S1") | dict.fromkeys([*layout.places.values(), width], "object")
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
            for frame in pd.read_csv(
                body,
                sep={"::": "\x1f", " ": r"\s+"}.get(layout.separator, layout.separator),
                names=range(width + 1),
                dtype=types,
                index_col=False,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=max(1, CHUNK_CELLS // width),
            ):
                frame.index += layout.skipped + 1
                if (surplus := frame[width].to_numpy() != "").any():
                    raise _too_wide(frame.index[surplus][0], width)
                rows += len(frame)
                chunk = pd.DataFrame({role: frame[place] for role, place in layout.places.items()})
                chunk.attrs = {
                    role: layout.names[place] or str(place + 1) for role, place in layout.places.items()
                }
                yield chunk
    except pd.errors.ParserError as error:
        if long_row := re.search(r"fields in line (\d+)", str(error)):
            raise _too_wide(layout.skipped + int(long_row[1]), width) from None
        _check_quotes(text, layout)
        raise InputError(" ".join(str(error).split())) from None
    if body.lines - layout.skipped > rows:
        _check_quotes(text, layout)


class _Body(io.TextIOBase):
    """The lines below the header, without the later headers of files that were joined end to end."""

    def __init__(self, text: IO[str], layout: Layout, wanted: Wanted) -> None:
        for _ in range(layout.skipped):
            text.readline()
        self._text = text
        self._layout = layout
        self._wanted = wanted
        self.lines = layout.skipped
        self._name = layout.names[next(iter(layout.places.values()))].lower()

    def read(self, size: int | None = -1, /) -> str:
        block = self._text.read(size or -1) + self._text.readline()
        if "\0" in block:
            raise InputError(f"holds bytes that are not text, after line {self.lines:,}; is it damaged?")
        if self._name and self._name in block.lower():
            block = "\n".join(
                self._unless_header(*line) for line in enumerate(block.split("\n"), self.lines + 1)
            )
        if _ESCAPED_QUOTE in block:
            block = "\n".join(_with_doubled_quotes(line, self._layout) for line in block.split("\n"))
        self.lines += block.count("\n") + (block[-1:] not in "\n")
        # pandas' fast parser needs a separator of one character.
        return block.replace("::", "\x1f") if self._layout.separator == "::" else block

    def _unless_header(self, number: int, line: str) -> str:
        if not re.search(rf"(?<![\w-]){re.escape(self._name)}(?![\w-])", line.lower()):
            return line
        names = split_line(line, self._layout.separator)
        if names == list(self._layout.names):
            return ""
        if self._wanted.count_among(names) < max(min(len(self._layout.places), 3), 2):
            return line
        if (
            self._wanted.count_among(names) < len(self._layout.places)
            or self._wanted.places(names) != self._layout.places
        ):
            raise InputError(
                f"line {number:,} is a second header with other columns; give the files one by one"
            )
        return ""


def _too_wide(line: int, width: int) -> InputError:
    return InputError(
        f"line {line:,} has more than the table's {width} fields; "
        "put quotes around a value that holds the separator"
    )


def _with_doubled_quotes(line: str, layout: Layout) -> str:
    """Spark puts a backslash before a quote. A line is read so only if it is no row of the table as it is."""
    if _ESCAPED_QUOTE not in line or len(layout.separator) > 1:
        return line
    with contextlib.suppress(csv.Error):
        cells = next(csv.reader([line], delimiter=layout.separator, skipinitialspace=True, strict=True))
        if len(cells) == len(layout.names):
            return line
    return re.sub(r'\\([\\"])', lambda escape: escape[1].replace('"', '""'), line)


def _check_quotes(text: IO[str], layout: Layout) -> None:
    """A value may span lines, unless it is one that we read or its lines could be rows of the table."""
    text.seek(0)
    for _ in range(layout.skipped):
        text.readline()
    mark = layout.separator.replace("::", "\x1f")
    marks_in_a_row = len(layout.names) - 1
    lines = (_with_doubled_quotes(line, layout).replace("::", "\x1f") for line in text)
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            if spanning := [place for place, cell in enumerate(row) if "\n" in cell]:
                own = [cell if place in spanning else "" for place, cell in enumerate(row)]
                are_rows = [line.count(mark) == marks_in_a_row for line in mark.join(own).split("\n") if line]
                if all(are_rows) or any(are_rows[1:-1]) or set(spanning) & set(layout.places.values()):
                    raise csv.Error
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"line {layout.skipped + start:,} has a stray quote, "
            "which swallows the lines below; remove or double it"
        ) from None

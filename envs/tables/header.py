"""Finds the header of a text table: it is the row that holds the names that are asked for."""

import abc
import csv
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envs.errors import InputError

SEPARATORS = ",", ";", "\t", "|", "::", " "
HEAD_LINES = 100
Head = Mapping[str, list[list[str]]]  # the first lines, as each separator splits them


class Layout(NamedTuple):
    separator: str
    skipped: int  # lines above the first row
    names: Sequence[str]  # of all the columns; empty texts if there is no header
    places: Mapping[str, int]  # by role


class Wanted(abc.ABC):
    """The columns to read. Each has a *role*, such as `user`."""

    @abc.abstractmethod
    def count_among(self, names: Sequence[str]) -> int:
        """How many of them a row names."""

    @abc.abstractmethod
    def places(self, names: Sequence[str]) -> dict[str, int]:
        """By role. Raises InputError unless the names will do."""

    def places_of_keys(self, keys: Sequence[str]) -> dict[str, int]:
        """Those of a JSON object, whose order means nothing."""
        return self.places(keys)

    def layout(self, head: Head) -> Layout:
        def likeness(at: tuple[int, str]) -> tuple[int, bool]:
            row = head[at[1]][at[0]]
            # A title may hold the names too, as words with spaces between them.
            below = [len(each) for each in head[at[1]][at[0] + 1 :] if any(each)]
            return self.count_among(row), len(row) > 1 and (at[1] != " " or len(row) in below[:1])

        line, separator = max(((line, each) for line in range(len(head[","])) for each in head), key=likeness)
        return Layout(separator, line + 1, head[separator][line], self.places(head[separator][line]))


def split_head(text: str) -> Head:
    if "\0" in text:
        raise InputError("is not a table in UTF-8 text; save it as 'CSV UTF-8'")
    if not text.strip():
        raise InputError("is empty")
    lines = text.split("\n")[:HEAD_LINES]
    return {separator: [split_line(line, separator) for line in lines] for separator in SEPARATORS}


def split_line(line: str, separator: str) -> list[str]:
    # Files joined end to end may each begin with a byte order mark.
    line = line[: csv.field_size_limit()].lstrip("\ufeff")
    if separator == "::":
        line, separator = line.replace("::", "\x1f"), "\x1f"
    elif separator == " ":
        line = line.replace("\t", " ").removeprefix("# ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def called(name: str, names: Sequence[str]) -> list[int]:
    """An exact name goes before one that differs in letter case, or in what divides its words."""

    def plain(text: str) -> str:
        # NumPy's savetxt writes its header as a comment.
        return "".join(letter for letter in text.casefold().removeprefix("#") if letter not in " _-\t\xa0")

    exact = [place for place, each in enumerate(names) if each == name]
    return exact or [place for place, each in enumerate(names) if plain(each) == plain(name)]


def place_of(name: str, names: Sequence[str], role: str) -> int:
    if not (found := called(name, names)):
        raise InputError(f"has no column {name[:40]!r} for the {role}; it has {', '.join(names)[:120]!r}")
    if len(found) > 1:
        raise InputError(f"has {len(found)} columns called {name[:40]!r}; rename all but one")
    return found[0]

"""Works out from the first lines of a file where its users, movies and ratings are."""

import csv
import dataclasses
import re
from typing import IO

from envs.errors import InputError

SEPARATORS = {"::": "'::'", "\t": "tabs", ";": "semicolons", ",": "commas", "|": "'|'", " ": "spaces"}
HEAD_LINES = 100
# Without a header, this is what tells ratings from times and ids.
MAX_UNNAMED_RATING = 100

_USER = "(customer|cust|reviewer|rater|member|viewer|visitor|person|account|profile)"
_MOVIE = "(product|book|anime|show|video|track|song|artist|game|business|content)"
# For each column, the spellings of its name. The first pattern that any name matches decides.
_NAMES = {
    "user": (
        "users?id|iduser|uid",
        "users?",
        f"{_USER}id",
        f"(user|{_USER})(idx|index|key|no|number)?|u",
        "username",
    ),
    "movie": (
        "(movie|film)s?id|id(movie|film)|mid",
        "items?id|iditem|iid",
        "(movie|film|item)s?",
        f"{_MOVIE}id|asin|isbn",
        f"(movie|film|item|{_MOVIE})(idx|index|key|no|number)?|[im]",
        "(movie|film|item)?title|(movie|film|item)name",
    ),
    "rating": (
        "ratings?",
        f"(user|movie|film|item|star|review|{_MOVIE})rating|rating(value|score)|overall",
        "(user|review)?(score|stars?)|rate|r",
    ),
}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_ADD_HEADER = "name the columns user, movie and rating in a header line"


@dataclasses.dataclass(frozen=True)
class Layout:
    separator: str
    skipped_lines: int  # above the first rating, the header included
    width: int
    columns: tuple[int, ...]  # of the user, the movie and the rating
    names: tuple[str, ...] | None  # of those three, if there is a header

    def __str__(self) -> str:
        columns = ", ".join(self.names) if self.names else "columns 1, 2, 3 (there is no header)"
        above = self.skipped_lines - bool(self.names)
        skipped = f"; lines skipped above the table: {above}" if above else ""
        return f"separated by {SEPARATORS[self.separator]}; user, movie, rating are {columns}{skipped}"


def find_layout(text: IO[str]) -> Layout:
    head = text.read(2**20)
    if "\0" in head:
        raise InputError("is not a table in UTF-8 text; save it as 'CSV UTF-8'")
    if not head.strip():
        raise InputError("is empty")
    lines = [line[: csv.field_size_limit()] for line in head.split("\n")[:HEAD_LINES]]
    tables = {separator: [_split(line, separator) for line in lines] for separator in SEPARATORS}
    for find in _with_header, _without_header:
        for separator, rows in tables.items():
            if layout := find(separator, rows):
                return layout
    candidates = [row for separator, rows in tables.items() if separator != " " for row in rows[:10]]
    header = max(candidates, key=lambda row: (len(row) > 1) * (1 + sum(map(bool, _named_columns(row)))))
    if len(header) > 1:
        raise _missing_columns(header)
    raise InputError(f"is not a table of user, movie and rating; it starts with {head.lstrip()[:40]!r}")


def find_swallowed_row(text: IO[str], layout: Layout) -> int | None:
    """The first line that is a whole row, but lies inside quotes that a stray `"` above it opened."""
    gap = r"[ \t]+" if layout.separator == " " else re.escape(layout.separator)
    quoted = re.compile(rf'(?:^|(?<=[{re.escape(layout.separator)}])) *"(?:[^"]|"")*+("|$)')
    inside = False
    for number, line in enumerate(text, 1):
        if number <= layout.skipped_lines or not (inside or '"' in line):
            continue
        cells = re.split(gap, line.strip(" \n"))
        # A field that was quoted on purpose ends at a separator, and the rest of its row follows.
        closes_field = re.match(rf'(?:[^"]|"")*+" *({gap})', line)
        is_row = len(cells) == layout.width and not closes_field
        if inside and is_row and _NUMBER.fullmatch(cells[layout.columns[2]].strip()):
            return number
        # A field that no quote closes runs on into the next line.
        inside = quoted.findall('"' * inside + line)[-1:] == [""]
    return None


def _split(line: str, separator: str) -> list[str]:
    if separator == "::":
        line, separator = line.replace("::", "\x1f"), "\x1f"
    elif separator == " ":
        # NumPy's savetxt writes its header as a comment.
        line = line.replace("\t", " ").removeprefix("# ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _with_header(separator: str, rows: list[list[str]]) -> Layout | None:
    for index, row in enumerate(rows):
        if any(map(_NUMBER.fullmatch, row)) or not all(found := _named_columns(row)):
            continue
        # A title such as "Ratings by user and movie" has no rows of its own shape below it.
        below = [len(later) for later in rows[index + 1 :] if any(later)]
        if below and (len(row) not in below if separator == " " else max(below) < 3):
            continue
        for role, matches in zip(_NAMES, found, strict=True):
            if len(matches) > 1:
                first, second = (row[column] for column in matches[:2])
                raise InputError(f"both '{first}' and '{second}' could be the {role} column; rename one")
        columns = tuple(matches[0] for matches in found)
        return Layout(separator, index + 1, len(row), columns, tuple(row[column] for column in columns))
    return None


def _without_header(separator: str, rows: list[list[str]]) -> Layout | None:
    rated = [index for index, row in enumerate(rows) if len(row) > 2 and _NUMBER.fullmatch(row[2])]
    if 2 * len(rated) < sum(map(any, rows)) or not rated:
        return None
    first, width = rated[0], len(rows[rated[0]])
    # A row that only lacks its rating still belongs to the table.
    while first and len(rows[first - 1]) == width and any(map(_NUMBER.fullmatch, rows[first - 1][:2])):
        first -= 1
    for row in reversed(rows[:first]):
        if sum(map(bool, row)) > 2 and len(row) >= width - 1:
            raise _missing_columns(row)
    if [cell for cell in rows[first] if cell] == [str(i) for i in range(sum(map(bool, rows[first])))]:
        raise InputError(f"line {first + 1} could be ratings or column numbers; {_ADD_HEADER}")
    for index in rated:
        user, movie, rating = rows[index][:3]
        fractional_id = any(re.fullmatch(r"\d+[.,]\d*[1-9]0*", cell) for cell in (user, movie))
        if fractional_id or abs(float(rating.replace(",", "."))) > MAX_UNNAMED_RATING:
            raise InputError(
                f"has no header, and line {index + 1} does not start with user, movie, rating; {_ADD_HEADER}"
            )
    return Layout(separator, first, width, (0, 1, 2), None)


def _named_columns(row: list[str]) -> list[list[int]]:
    """The columns that could be the user, the movie and the rating."""
    # What follows a colon or a bracket is a type or a unit: "user_id:token", "Rating (1-5)".
    names = [re.sub(r"[:(\[].*|[\W_]", "", cell.casefold()) for cell in row]
    found = []
    for patterns in _NAMES.values():
        matches = ([i for i, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns)
        found.append(next(filter(None, matches), []))
    return found


def _missing_columns(header: list[str]) -> InputError:
    missing = [role for role, found in zip(_NAMES, _named_columns(header), strict=True) if not found]
    if not missing:
        return InputError("the rows do not have the columns or the separator of the header")
    return InputError(f"no {' or '.join(missing)} column among {', '.join(header)[:80]!r}; {_ADD_HEADER}")

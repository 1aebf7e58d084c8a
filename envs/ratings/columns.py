"""Which columns hold the user, the movie and the rating: as `--columns` says, or else as their names do."""

import dataclasses
import re
from collections.abc import Sequence

from envs.errors import InputError
from envs.tables.header import Head, Layout, Wanted, called, place_of

OPTION = "--columns (env.columns)"
_SKIP, _EXAMPLE = "-", "user,item,-,-,rating"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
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
    "item": (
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
ROLES = tuple(_NAMES)
# Not "playtime" or "watch_time": a duration may well serve as the rating.
_TIME = r"(unix|event|click|review)?(time(stamp)?|date(time)?)(ms|utc)?|ts|(created|clicked|viewed|updated)at"
_LABEL = r"(session|event|click|row)?id|index|unnamed|(movie|film|item)?title|(user|movie|film|item)name"


@dataclasses.dataclass(frozen=True)
class Columns(Wanted):
    """Without a rating, the rows are clicks."""

    listed: tuple[str, ...] = ()  # what each column holds, in order
    named: tuple[tuple[str, str], ...] = ()  # a role and its column's name

    def count_among(self, names: Sequence[str]) -> int:
        return sum(map(bool, self._found(names).values()))

    def places(self, names: Sequence[str]) -> dict[str, int]:
        if len(self.listed) == len(names) and any(role_of(name) for name in names):
            for role, place in (places := self._in_order).items():
                if role_of(names[place]) not in (None, role) or is_time(names[place]):
                    pairs = ",".join(f"{role}={names[place]}" for role, place in places.items())
                    raise InputError(
                        f"{OPTION} takes column {place + 1} for the {role}, but its name is "
                        f"{names[place]!r}; leave the option out, or insist with {pairs!r}"
                    )
        if len(self.listed) == len(names):
            return self._in_order
        if self.listed and not all(self._found(names).values()):
            raise InputError(
                f"{OPTION} lists {len(self.listed)} columns, but the table has {len(names):,}; "
                "list them all, with - for each one to pass over"
            )
        return self._by_name(names)

    def places_of_keys(self, keys: Sequence[str]) -> dict[str, int]:
        return self._by_name(keys) if all(self._found(keys).values()) else self.places(keys)

    def layout(self, head: Head) -> Layout:
        """With a list, a table needs no header."""
        rows = [row for each in head.values() for row in each]
        if max(map(self.count_among, rows)) >= 2 or not self.listed:
            return super().layout(head)
        width, places = len(self.listed), self._in_order

        def fits(row: list[str]) -> bool:
            return len(row) >= width and not any(row[width:]) and all(row[place] for place in places.values())

        separator = max(head, key=lambda each: sum(map(fits, head[each])))
        lines = [line for line, row in enumerate(head[separator]) if fits(row)]
        if 2 * len(lines) < sum(map(any, head[separator])):
            self.places(max(rows, key=len) + [""] * (len(max(rows, key=len)) == width))
        first, *others = (
            [bool(_NUMBER.fullmatch(head[separator][line][at])) for at in places.values()] for line in lines
        )
        row = head[separator][lines[0]]
        if row[:width] == [str(place) for place in range(width)]:
            raise InputError(
                f"line {lines[0] + 1} could be ratings or column numbers; name the columns in a header"
            )
        if not any(first) and (any(map(any, others)) or any(map(role_of, row))):
            return Layout(separator, lines[0] + 1, row, self.places(row[:width]))
        # A row that lacks a value still belongs to the table.
        start = next(
            line
            for line, each in enumerate(head[separator])
            if line in lines or (len(each) == len(row) and _NUMBER.fullmatch(each[0]))
        )
        return Layout(separator, start, [""] * max(width, len(row) - 1), places)

    @property
    def _in_order(self) -> dict[str, int]:
        return {role: found[0] for role, found in named_columns(self.listed).items() if found}

    def _found(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The columns that could have each role that is needed."""
        chosen = {role: called(name, names) for role, name in self.named}
        taken = [place for found in chosen.values() for place in found]
        free = named_columns(["" if place in taken else name for place, name in enumerate(names)])
        roles = self._in_order if self.listed else [role for role in ROLES if (role, _SKIP) not in self.named]
        return {role: chosen.get(role, free[role]) for role in roles}

    def _by_name(self, names: Sequence[str]) -> dict[str, int]:
        found, listed = self._found(names), repr(", ".join(names)[:80])
        for role, name in self.named:
            if name != _SKIP:
                place_of(name, names, role)
        if not (found["user"] and found["item"]):
            raise InputError(
                f"has no header with a user and an item, but {listed}. "
                f"Each row must be one rating; say what its "
                f"columns hold with {OPTION}, as in user,item,rating or user=NAME,item=NAME,rating=NAME"
            )
        for role, (first, second, *_) in ((role, each) for role, each in found.items() if len(each) > 1):
            raise InputError(
                f"both {names[first]!r} and {names[second]!r} could be the {role} column; "
                f"choose with {OPTION}, as in {role}=NAME"
            )
        places = {role: each[0] for role, each in found.items() if each}
        if len(set(places.values())) < len(places):
            raise InputError(f"{OPTION} gives one column two roles")
        for place, name in enumerate(names if len(places) < len(found) else ()):
            # pandas and R leave their first column, the row numbers, without a name.
            if place not in places.values() and (name or place) and not cannot_be_rating(name):
                raise InputError(
                    f"no rating column among {listed}; name it with {OPTION}, as in "
                    f"rating={name[:40] if name.isidentifier() else 'NAME'}, "
                    "or pass rating=- if the rows are clicks"
                )
        return places


def parse_columns(text: str | None) -> Columns:
    """A list, as in `user,item,-,rating`; names, as in `who,book,liked`; or pairs, as in `rating=liked`."""
    if text is None:
        return Columns()
    entries = tuple(_SKIP if entry.strip() in ("", "_") else entry.strip() for entry in text.split(","))
    if "=" in text:
        pairs = [[part.strip() for part in entry.partition("=")] for entry in entries]
        roles = [role_of(word) or "" for word, _, _ in pairs]
        for role, (word, equals, name) in zip(roles, pairs, strict=True):
            if (
                not role
                or roles.count(role) > 1
                or (equals and not name)
                or (name == _SKIP and role != "rating")
            ):
                raise InputError(
                    f"{OPTION} cannot use {word[:40]!r}; "
                    "write user=NAME,item=NAME,rating=NAME, or some of these"
                )
        return Columns(
            named=tuple((role, pair[2]) for role, pair in zip(roles, pairs, strict=True) if pair[1])
        )
    found = named_columns(entries)
    for role in (role for role in ROLES if len(found[role]) > 1):
        raise InputError(f"{OPTION} names the {role} twice in {text!r}; write - for a column to pass over")
    unknown = [each for each in entries if not (each == _SKIP or role_of(each) or cannot_be_rating(each))]
    if found["user"] and found["item"] and (found["rating"] or not unknown):
        return Columns(listed=entries)
    if _SKIP in entries or len(entries) not in (2, 3):
        cause = f"does not know {unknown[0][:40]!r}" if unknown else "needs a user and an item"
        raise InputError(f"{OPTION} {cause}; write user, item, rating or - for each column, as in {_EXAMPLE}")
    # A name that tells its role keeps it, and the others take those that are left.
    left = (role for role in ROLES if not found[role])
    given = {role_of(entry) or next(left): entry for entry in entries}
    return Columns(named=tuple(({"rating": _SKIP} | given).items()))


def named_columns(names: Sequence[str]) -> dict[str, list[int]]:
    """The columns that could be the user, the movie and the rating."""
    plain = [plain_name(name) for name in names]
    found = {}
    for role, patterns in _NAMES.items():
        matches = ([i for i, name in enumerate(plain) if re.fullmatch(pattern, name)] for pattern in patterns)
        found[role] = next(filter(None, matches), [])
    return found


def role_of(name: str) -> str | None:
    return next((role for role, found in named_columns([name]).items() if found), None)


def cannot_be_rating(name: str) -> bool:
    return bool(re.fullmatch(f"{_TIME}|{_LABEL}", plain_name(name)))


def is_time(name: str) -> bool:
    return bool(re.fullmatch(_TIME, plain_name(name)))


def plain_name(name: str) -> str:
    # What follows a colon or a bracket is a type or a unit: "user_id:token", "Rating (1-5)".
    return re.sub(r"[:(\[].*|[\W_]", "", name.casefold())

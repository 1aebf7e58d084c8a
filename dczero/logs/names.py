"""The ids of a log, and how other spellings of them are found."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from envs.errors import InputError, suggestion

# Not 1,000, which may have thousands.
_NUMBER = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)(0|[1-9]\d{0,14})([.,]\d+)?(e[-+]\d\d)?")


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

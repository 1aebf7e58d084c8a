"""Which columns of a log hold what. Imports no table library, so that a mistake here is reported at once."""

import dataclasses
from collections.abc import Sequence

from envs.errors import InputError

MAX_ROWS, MAX_ACTIONS, MAX_RESPONSES = 10_000_000, 50_000, 100
MAX_PAIRS = 500_000  # actions times responses


@dataclasses.dataclass(frozen=True)
class LogColumns:
    user: str
    action: str
    response: str
    episode: str | None = None
    time: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        for role in "user", "action", "response":
            if getattr(self, role) is None:
                raise InputError(f"name the column that holds the {role}")
        others = [name for role, name in self.named.items() if role != "response"]
        if self.response in others or self.user == self.action:
            twice = self.response if self.response in others else self.user
            raise InputError(f"the column {twice!r} is named for two roles")

    @property
    def named(self) -> dict[str, str]:
        """By role."""
        return {role: name for role, name in dataclasses.asdict(self).items() if name is not None}

    def count_among(self, names: Sequence[str]) -> int:
        return sum(bool(called(name, names)) for name in self.named.values())

    def places(self, names: Sequence[str]) -> tuple[int, ...]:
        places = []
        for role, name in self.named.items():
            found = called(name, names)
            if not found:
                raise InputError(
                    f"has no column {name[:40]!r} for the {role}; it has {', '.join(names)[:120]!r}"
                )
            if len(found) > 1:
                raise InputError(f"has {len(found)} columns called {name[:40]!r}; rename all but one")
            places += found
        return tuple(places)


def called(name: str, names: Sequence[str]) -> list[int]:
    """An exact name goes before one that differs in letter case, or in what divides its words."""

    def plain(text: str) -> str:
        return "".join(letter for letter in text.casefold() if letter not in " _-\t\xa0")

    exact = [place for place, each in enumerate(names) if each == name]
    return exact or [place for place, each in enumerate(names) if plain(each) == plain(name)]

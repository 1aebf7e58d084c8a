"""What is compared: the returns of one agent on one task. Letters: S seeds, E episodes."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Scale(NamedTuple):
    """The returns that score 0 and 1, which make tasks comparable."""

    floor: float
    ceiling: float


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    task: str
    agent: str
    returns: np.ndarray  # [S, E]
    seeds: tuple[str, ...]
    episodes: tuple[str, ...] | None  # their names; None unless all seeds played the same ones
    source: str  # for messages
    scale: Scale | None = None

    def shares_episodes(self, other: "Entry") -> bool:
        return self.episodes is not None and self.episodes == other.episodes


def episode_names(count: int, seed: int = 0) -> tuple[str, ...]:
    """Of the test episodes that `seed` chooses. Those of another seed must not pass for the usual ones."""
    return tuple(f"s{seed}e{number}" if seed else str(number) for number in range(count))


def by_task(entries: Iterable[Entry]) -> dict[str, dict[str, Entry]]:
    tasks: dict[str, dict[str, Entry]] = {}
    for entry in entries:
        tasks.setdefault(entry.task, {})[entry.agent] = entry
    return tasks

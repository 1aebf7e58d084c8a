"""Means and differences on each task, and two statistics across tasks.

The interquartile mean and the probability of improvement, with their stratified bootstrap, are from Agarwal
et al., "Deep RL at the edge of the statistical precipice" (2021). The tasks are fixed and count equally.
Letters: S seeds, E episodes, D draws.
"""

import dataclasses
import itertools
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from dczero.core.intervals import RISK, contrast
from envs.errors import InputError

MAX_PAIRS = 5000

DRAWS = 2000  # of the bootstrap
MAX_BLOCKS = 128  # more episodes than this are redrawn in blocks, which costs less and spreads alike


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


Pair = tuple[Entry, Entry]


def episode_names(count: int, seed: int = 0) -> tuple[str, ...]:
    """Of the test episodes that `seed` chooses. Those of another seed must not pass for the usual ones."""
    return tuple(f"s{seed}e{number}" if seed else str(number) for number in range(count))


def by_task(entries: Iterable[Entry]) -> dict[str, dict[str, Entry]]:
    tasks: dict[str, dict[str, Entry]] = {}
    for entry in entries:
        tasks.setdefault(entry.task, {})[entry.agent] = entry
    return tasks


def pair_up(entries: Sequence[Entry], baseline: str | None) -> list[Pair]:
    """Every two agents of one task, or each agent and the baseline."""
    every = (
        (agents[a], agents[b]) for agents in by_task(entries).values() for a, b in rivals(agents, baseline)
    )
    if len(pairs := list(itertools.islice(every, MAX_PAIRS + 1))) > MAX_PAIRS:
        raise InputError(f"that is more than the limit of {MAX_PAIRS:,} pairs; name a --baseline")
    return pairs


def rivals(agents: Iterable[str], baseline: str | None) -> Iterable[tuple[str, str]]:
    names = list(agents)
    if baseline is None:
        return itertools.combinations(names, 2)
    return [(name, baseline) for name in names if name != baseline] if baseline in names else []


def difference_table(pairs: Sequence[Pair]) -> pd.DataFrame:
    """A row for each a - b. The corrected columns allow for all the rows at once."""
    rows = []
    for a, b in pairs:
        difference = contrast([a.returns, -b.returns], paired=a.shares_episodes(b))
        jointly = difference.half_width_at(1 - RISK / len(pairs))
        rows.append(
            {
                "task": a.task,
                "a": a.agent,
                "b": b.agent,
                "mean": difference.mean,
                "low": difference.lower,
                "high": difference.upper,
                "corrected_low": difference.mean - jointly,
                "corrected_high": difference.mean + jointly,
                "p": difference.p_value,
                "corrected_p": None,
                "paired": a.shares_episodes(b),
                "over": _allowed_for(a, b),
            }
        )
    table = pd.DataFrame(rows)
    return table.assign(corrected_p=holm(table.p.to_numpy()))


def mean_table(entries: Sequence[Entry]) -> pd.DataFrame:
    rows = []
    for entry in entries:
        mean = contrast([entry.returns])
        seeds, episodes = entry.returns.shape
        sizes = {"task": entry.task, "agent": entry.agent, "seeds": seeds, "episodes": episodes}
        rows.append(
            sizes | {"mean": mean.mean, "low": mean.lower, "high": mean.upper, "source": entry.source}
        )
    return pd.DataFrame(rows)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. A NaN stays one, and counts as a comparison."""
    order = np.argsort(p_values)
    corrected = np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(corrected, 1)


def _allowed_for(a: Entry, b: Entry) -> str:
    """The kinds of chance that the interval allows for on both sides."""
    fewest = np.minimum(a.returns.shape, b.returns.shape)
    kinds = [kind for kind, count in zip(("seeds", "episodes"), fewest, strict=True) if count > 1]
    return " and ".join(kinds) or "neither"


def aggregate_tables(entries: Sequence[Entry], baseline: str | None) -> dict[str, pd.DataFrame]:
    """`iqm` and `improvement`, and nothing for one task. All rows of `iqm` are over the same tasks."""
    tasks = by_task(entries)
    agents = [name for name in dict.fromkeys(each.agent for each in entries) if len(_shared(tasks, name)) > 1]
    iqm = []
    improvement = []
    widest = sorted(agents, key=lambda name: -len(_shared(tasks, name)))[:2]
    common = _shared(tasks, *widest)
    for name in agents:
        if len(common) > 1 and all(name in task for task in common):
            found = interquartile_mean([task[name] for task in common])
            iqm.append({"agent": name, "tasks": len(common)} | found)
    for a, b in rivals(agents, baseline):
        if len(both := _shared(tasks, a, b)) > 1:
            found = probability_of_improvement([(task[a], task[b]) for task in both])
            improvement.append({"a": a, "b": b, "tasks": len(both)} | found)
    return {name: pd.DataFrame(rows) for name, rows in (("iqm", iqm), ("improvement", improvement)) if rows}


def interquartile_mean(entries: Sequence[Entry], draws: int = DRAWS) -> dict[str, float]:
    """The mean of the middle half of the scores of all seeds on all tasks. Each entry is of one task."""

    def middle_mean(returns: list[np.ndarray]) -> np.ndarray:
        scales = [entry.scale or Scale(0, 1) for entry in entries]
        scores = np.hstack(
            [(each - low) / (high - low) for each, (low, high) in zip(returns, scales, strict=True)]
        )
        shares = np.concatenate(
            [np.full(each.shape[1], 1 / each.shape[1] / len(returns)) for each in returns]
        )
        order = np.argsort(scores)
        middle = np.diff(np.clip(np.cumsum(shares[order], 1), 0.25, 0.75), prepend=0.25)
        return 2 * np.sum(middle * np.take_along_axis(scores, order, 1), 1)

    return _bootstrap("iqm", middle_mean, entries, draws)


def probability_of_improvement(pairs: Sequence[tuple[Entry, Entry]], draws: int = DRAWS) -> dict[str, float]:
    """That a seed of the first agent beats a seed of the second, on a task drawn at random. A tie is half."""

    def share_of_wins(returns: list[np.ndarray]) -> np.ndarray:
        wins = [
            np.mean([np.sign(seed[:, None] - b).mean(1) for seed in a.T], axis=0)
            for a, b in zip(returns[::2], returns[1::2], strict=True)
        ]
        return (1 + np.mean(wins, axis=0)) / 2

    found = _bootstrap("probability", share_of_wins, [entry for pair in pairs for entry in pair], draws)
    # Redrawn wins are all wins. Yet n wins in n separate duels show only Clopper and Pearson's bound.
    surest = (RISK / 2) ** (1 / sum(min(len(a.returns), len(b.returns)) for a, b in pairs))
    return found | {"low": min(found["low"], surest), "high": max(found["high"], 1 - surest)}


def _shared(tasks: dict[str, dict[str, Entry]], *agents: str) -> list[dict[str, Entry]]:
    return [task for task in tasks.values() if task.keys() >= set(agents)]


def _bootstrap(
    name: str, statistic: Callable[[list[np.ndarray]], np.ndarray], entries: Sequence[Entry], draws: int
) -> dict[str, float]:
    """`statistic` takes the mean returns of each entry's seeds, [D, S], and gives [D]."""
    found = {name: float(statistic([entry.returns.mean(1)[None] for entry in entries])[0])}
    if any(len(entry.returns) == 1 for entry in entries):
        return found | {"low": np.nan, "high": np.nan}
    # The percentiles are moved out as Student's t would move them, since the spread itself is a guess.
    freedom = sum(len(entry.returns) - 1 for entry in entries) / len({entry.agent for entry in entries})
    tail = scipy.special.ndtr(scipy.special.stdtrit(freedom, RISK / 2))
    low, high = np.quantile(statistic([_redrawn(entry, draws) for entry in entries]), [tail, 1 - tail])
    return found | {"low": float(low), "high": float(high)}


def _redrawn(entry: Entry, draws: int) -> np.ndarray:
    """Mean returns of redrawn seeds on redrawn episodes, [D, S - 1].

    One seed fewer, as Rao and Wu advise: with S of S, the spread of a few seeds comes out too small.
    """
    seeds, episodes = entry.returns.shape
    starts = np.linspace(0, episodes, min(episodes, MAX_BLOCKS), endpoint=False).astype(int)
    sums = np.add.reduceat(entry.returns, starts, axis=1)
    sizes = np.diff(starts, append=episodes)
    # Agents that played the same episodes get the same redrawn ones.
    random = _generator(entry.task, entry.episodes or entry.agent)
    times = random.multinomial(len(starts), np.full(len(starts), 1 / len(starts)), draws)
    chosen = _generator(entry.task, entry.agent, "seeds").integers(seeds, size=(draws, seeds - 1))
    return np.take_along_axis(times @ sums.T / (times @ sizes)[:, None], chosen, 1)


def _generator(*names: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(ascii(names).encode()))

"""The interquartile mean and the probability of improvement, with a stratified bootstrap.

Both are from Agarwal et al., "Deep RL at the edge of the statistical precipice" (2021). The tasks are fixed
and count equally. Letters: D draws, S seeds.
"""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import scipy.special

from dczero.experiments.compare.differences import rivals
from dczero.experiments.compare.entries import Entry, Scale, by_task
from dczero.intervals import RISK

DRAWS = 2000
MAX_BLOCKS = 128  # more episodes than this are redrawn in blocks, which costs less and spreads alike


def aggregate_tables(entries: Sequence[Entry], baseline: str | None) -> dict[str, pd.DataFrame]:
    """`iqm` and `improvement`, and nothing for one task. All rows of `iqm` are over the same tasks."""
    tasks = by_task(entries)
    agents = [name for name in dict.fromkeys(each.agent for each in entries) if len(_shared(tasks, name)) > 1]
    iqm, improvement = [], []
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
    sums, sizes = np.add.reduceat(entry.returns, starts, axis=1), np.diff(starts, append=episodes)
    # Agents that played the same episodes get the same redrawn ones.
    random = _generator(entry.task, entry.episodes or entry.agent)
    times = random.multinomial(len(starts), np.full(len(starts), 1 / len(starts)), draws)
    chosen = _generator(entry.task, entry.agent, "seeds").integers(seeds, size=(draws, seeds - 1))
    return np.take_along_axis(times @ sums.T / (times @ sizes)[:, None], chosen, 1)


def _generator(*names: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(ascii(names).encode()))

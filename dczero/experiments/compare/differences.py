"""Each agent's mean on each task, and the differences between agents on one task."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from dczero.experiments.compare.entries import Entry, by_task
from dczero.intervals import RISK, Contrast
from envs.errors import InputError

MAX_PAIRS = 5000

Pair = tuple[Entry, Entry]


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
        difference = Contrast.of([a.returns, -b.returns], paired=a.shares_episodes(b))
        alone, jointly = difference.interval(), difference.interval(RISK / len(pairs))
        rows.append(
            {"task": a.task, "a": a.agent, "b": b.agent, "mean": difference.mean}
            | {"low": alone.lower, "high": alone.upper}
            | {"corrected_low": jointly.lower, "corrected_high": jointly.upper}
            | {"p": difference.p_value, "corrected_p": None}
            | {"paired": a.shares_episodes(b), "over": _allowed_for(a, b)}
        )
    table = pd.DataFrame(rows)
    return table.assign(corrected_p=holm(table.p.to_numpy()))


def mean_table(entries: Sequence[Entry]) -> pd.DataFrame:
    rows = []
    for entry in entries:
        mean, (seeds, episodes) = Contrast.of([entry.returns]).interval(), entry.returns.shape
        rows.append(
            {"task": entry.task, "agent": entry.agent, "seeds": seeds, "episodes": episodes}
            | {"mean": mean.mean, "low": mean.lower, "high": mean.upper, "source": entry.source}
        )
    return pd.DataFrame(rows)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. A NaN stays one, and counts as a comparison."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(corrected, 1)


def _allowed_for(a: Entry, b: Entry) -> str:
    """The kinds of chance that the interval allows for on both sides."""
    fewest = np.minimum(a.returns.shape, b.returns.shape)
    kinds = [kind for kind, count in zip(("seeds", "episodes"), fewest, strict=True) if count > 1]
    return " and ".join(kinds) or "neither"

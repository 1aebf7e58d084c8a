"""How often the intervals of `dczero compare` hold the truth, on normal returns. Prints a table."""

import numpy as np
import scipy.stats

from dczero.core.intervals import contrast
from dczero.experiments.results.statistics import (
    Entry,
    episode_names,
    interquartile_mean,
    probability_of_improvement,
)

REPEATS, EPISODES, LEAD = 1000, 32, 0.5
LEVELS = -1.5, -0.5, 0.5, 1.5  # of the tasks; their interquartile mean is 0


def two_agents(random: np.random.Generator, task: str, level: float, seeds: int, noise: float) -> list[Entry]:
    """Seeds differ by 1, all share an episode's luck of 2, and each return has `noise` of its own."""
    luck, names = 2 * random.normal(size=EPISODES), (tuple(map(str, range(seeds))), episode_names(EPISODES))
    returns = luck + random.normal(size=(2, seeds, 1)) + noise * random.normal(size=(2, seeds, EPISODES))
    return [
        Entry(task, "a", returns[0] + level + LEAD, *names, ""),
        Entry(task, "b", returns[1] + level, *names, ""),
    ]


def covered(random: np.random.Generator, repeat: int, seeds: int, noise: float) -> list[bool]:
    tasks = (two_agents(random, f"{repeat} {level}", level, seeds, noise) for level in LEVELS)
    pairs = [(a, b) for a, b in tasks]
    difference = contrast([pairs[0][0].returns, -pairs[0][1].returns])
    iqm, wins = interquartile_mean([b for _, b in pairs], 300), probability_of_improvement(pairs, 300)
    chance = scipy.stats.norm.cdf(LEAD / 2**0.5)
    return [
        difference.lower < LEAD < difference.upper,
        iqm["low"] < 0 < iqm["high"],
        wins["low"] < chance < wins["high"],
    ]


if __name__ == "__main__":
    print(
        "| Seeds | Noise of a return | Difference | Interquartile mean | Probability |\n" + "|---" * 5 + "|"
    )
    for seeds, noise in (2, 1), (3, 1), (10, 1), (3, 10):
        generator = np.random.default_rng(0)
        shares = np.mean([covered(generator, repeat, seeds, noise) for repeat in range(REPEATS)], axis=0)
        print(f"| {seeds} | {noise} |", " | ".join(f"{share:.0%}" for share in shares), "|")

"""A learner's cumulative regret over the seeds, and the figures that sum it up."""

import dataclasses

import numpy as np
import pandas as pd

from dczero.intervals import mean_interval


@dataclasses.dataclass(frozen=True)
class Curve:
    episodes: np.ndarray  # [N], rising
    mean: np.ndarray  # [N]
    half_width: np.ndarray  # [N], of the 95% interval over seeds; NaN for one seed

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Curve":
        """From rows of `seed`, `episode` and `regret`."""
        table = rows.pivot(index="seed", columns="episode", values="regret")
        return cls(table.columns.to_numpy(), *mean_interval(table.to_numpy()))

    @property
    def exponent(self) -> float | None:
        """log₁₀ of the mean regret at K over that at K / 10."""
        episodes, mean = self._last_decade()
        return None if episodes is None else float((mean[-1] - mean[0]) / (episodes[-1] - episodes[0]))

    @property
    def fitted_exponent(self) -> float | None:
        """The least-squares slope on log axes from K / 10 to K, with equal weight on equal ratios of K."""
        episodes, mean = self._last_decade()
        if episodes is None:
            return None
        even = np.linspace(episodes[0], episodes[-1], 50)
        return float(np.polyfit(even, np.interp(even, episodes, mean), 1)[0])

    def _last_decade(self) -> tuple[np.ndarray | None, np.ndarray]:
        """The logs of episodes and means, or None if the run is shorter than that or had no regret."""
        kept = self.episodes >= self.episodes[-1] // 10
        if self.episodes[-1] < 10 or not (self.mean[kept] > 0).all():
            return None, self.mean
        return np.log(self.episodes[kept]), np.log(self.mean[kept])


def curves_by_cell(table: pd.DataFrame) -> dict[str, Curve]:
    """`table` has a row for each cell and seed, and a column for each episode kept."""
    rows = table.melt(["cell", "seed"], var_name="episode", value_name="regret").dropna()
    groups = rows.astype({"episode": int}).groupby("cell", sort=False)
    return {str(cell): Curve.of(group) for cell, group in groups}


def kept_episodes(episodes: int, digits: int) -> np.ndarray:
    """The episode numbers with at most `digits` significant digits, and K / 10 and K."""
    rounded = np.outer(10 ** np.arange(len(str(episodes))), np.arange(1, 10**digits))
    return np.union1d(rounded[rounded <= episodes], [max(episodes // 10, 1), episodes])


def curve_rows(seeds: tuple[int, ...], episodes: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    """One row for each seed and each of `episodes`, from arrays [seeds, K]."""
    index = {"seed": np.repeat(seeds, len(episodes)), "episode": np.tile(episodes, len(seeds))}
    return pd.DataFrame(index | {name: values[:, episodes - 1].ravel() for name, values in columns.items()})

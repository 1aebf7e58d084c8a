"""What the figures of a training study show: contenders and reference policies, by environment."""

import dataclasses

import numpy as np

from dczero.config.train import AgentConfig
from dczero.figures.learning_curve import Rows
from dczero.intervals import mean_interval


@dataclasses.dataclass(frozen=True)
class Contender:
    label: str
    agent: AgentConfig
    curve: Rows  # `seed`, `step` and `eval_return`, on the monitored episodes; `cpu_seconds` if known
    returns: np.ndarray  # [seeds], the means over the test episodes

    @property
    def score(self) -> tuple[float, float]:
        """The mean over the seeds, and the half-width of its interval."""
        mean, half_width = mean_interval(self.returns)
        return float(mean), float(half_width)


@dataclasses.dataclass(frozen=True)
class Setting:
    """One environment."""

    contenders: dict[str, Contender]
    references: dict[str, float]  # on the test episodes
    monitored_references: dict[str, float]
    horizon: int  # the steps that a user counts for

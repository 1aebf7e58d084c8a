"""The settings of `default`. Imports no JAX."""

from typing import Self

import pydantic
from pydantic import Field

from dczero.agents.paper.config import PaperConfig
from dczero.core.section import Section


class ForecastConfig(Section):
    """The parts of `agent.recipe=forecast`. The switches are for ablations."""

    traces: int = Field(default=4, ge=1, le=64)
    """Sums for each logit in the paper's model, each with a learnt decay. 1 is the paper's σ."""
    repeats: bool = True
    """Whether the plan may hold one action for a whole episode."""
    imagine: bool = True
    """Whether the critic has rivals: the plan in the paper's model or, in a fit, `myopic` and `logged`."""
    counts: bool = True
    """Whether the exploration bonus also counts what was seldom tried some steps ahead."""
    rescale: bool = True
    """Whether inputs and rewards are normalised by measures of the data."""
    lanes: int = Field(default=1, ge=1, le=65_536)
    """Minibatches of about 256 replayed steps in an update. With n times the lanes, `actor.episodes` and
    `steps`, a run makes the same number of updates. It must divide `actor.episodes`."""
    replay_megabytes: float = Field(default=16.0, gt=0, le=1e6)
    """The size of the replay. It holds at most 128 episodes in a megabyte, and at least eight iterations."""


class DefaultConfig(PaperConfig):
    """Its sizes and rates go by the same keys as those of the paper's agents."""

    forecast: ForecastConfig = ForecastConfig()

    @pydantic.model_validator(mode="after")
    def _lanes_fit(self) -> Self:
        if self.agent.is_of_default and self.actor.episodes % self.forecast.lanes:
            raise ValueError(f"actor.episodes must be a multiple of forecast.lanes ({self.forecast.lanes})")
        return self

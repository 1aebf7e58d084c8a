"""The settings of `default`, which the agents for slates share. Imports no JAX."""

from typing import Self

import pydantic
from pydantic import Field

from dczero.agents.paper.config import PaperConfig
from dczero.core.section import Section


class ForecastConfig(Section):
    """The parts of `agent.recipe=forecast`. The switches are for ablations."""

    traces: int = Field(default=4, ge=1, le=64)
    """Traces for each logit, each with a learnt decay. 1 is the paper's σ."""
    repeats: bool = True
    """Whether the agent may act by what repeating each action would bring."""
    imagine: bool = True
    """Whether rules for acting are tried in the model. Without that, the agent acts by its values alone."""
    counts: bool = True
    """Whether optimism also seeks what was seldom tried some steps ahead."""
    rescale: bool = True
    """Whether inputs and rewards are measured in units taken from the data."""
    lanes: int = Field(default=1, ge=1, le=65_536)
    """Sets of 256 replayed steps in an update. With n times the lanes, `actor.episodes` and `steps`, a
    run makes the same number of updates. It must divide `actor.episodes`."""
    replay_megabytes: float = Field(default=16.0, gt=0, le=1e6)
    """The size of the replay. It holds at most 256 episodes in a megabyte, and at least eight iterations."""


class DefaultConfig(PaperConfig):
    """Its sizes and rates go by the same keys as those of the paper's agents."""

    forecast: ForecastConfig = ForecastConfig()

    @pydantic.model_validator(mode="after")
    def _lanes_fit(self) -> Self:
        if self.agent.is_of_default and self.actor.episodes % self.forecast.lanes:
            raise ValueError(f"actor.episodes must be a multiple of forecast.lanes ({self.forecast.lanes})")
        return self

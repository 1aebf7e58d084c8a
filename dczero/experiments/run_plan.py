"""What a cell of a study trains, and what the study keeps of it. Imports no JAX."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from dczero.config.loading import load_config
from dczero.config.train import TrainConfig
from dczero.experiments.study import Measured

# On one core of a 2.0 GHz Xeon: seconds to compile, and microseconds to play a step and to learn from it.
_COMPILING = 25
_COSTS = {
    "muzero": (85, 250),
    "hist_muzero": (95, 380),
    "gru_muzero": (120, 550),
    "hybrid": (300, 470),
    "ppo": (25, 80),
}
_DCZERO, _FORECAST = (280, 350), (100, 700)


class Tested(NamedTuple):
    """A finished run, and its returns on episodes that it has never played."""

    returns: np.ndarray  # [seeds, episodes]
    references: Mapping[str, np.ndarray]  # [episodes]
    metrics: pd.DataFrame  # with `cpu_seconds`, if the run has kept them
    monitored: Mapping[str, float]  # the references' means on the episodes of the metrics
    origin: Mapping[str, str]  # the `config` and the `commit`


def every_episode(plan: "RunPlan", tested: Tested) -> Measured:
    """`curves` has a row for each seed and evaluation; `episodes` one for each seed and each reference."""
    rows: list[tuple] = [("agent", *row) for row in zip(plan.config.seeds, tested.returns, strict=True)]
    rows += [(name, None, returns) for name, returns in tested.references.items()]
    episodes = pd.DataFrame(
        {**tested.origin, "policy": name, "seed": seed} | dict(enumerate(returns.astype(float).round(2)))
        for name, seed, returns in rows
    )
    curves = tested.metrics.filter(["seed", "step", "eval_return", "alpha", "cpu_seconds"])
    monitored = {name: round(mean, 3) for name, mean in tested.monitored.items()}
    return {"monitored_references": monitored}, {
        "curves": curves.assign(**tested.origin),
        "episodes": episodes,
    }


@dataclasses.dataclass(frozen=True)
class RunPlan:
    setting: str  # the environment, such as attraction-0.99
    contender: str
    label: str  # of the contender, in figures
    arguments: tuple[str, ...]  # of `dczero train`
    test_episodes: int
    keep: Callable[["RunPlan", Tested], Measured] = every_episode

    @property
    def name(self) -> str:
        return f"{self.setting}-{self.contender}"

    @functools.cached_property
    def config(self) -> TrainConfig:
        return load_config(TrainConfig, self.arguments[0], self.arguments[1:])

    @property
    def expected_seconds(self) -> float:
        """A first guess, which the runner corrects by this machine's pace."""
        config, evaluation = self.config, self.config.evaluation
        playing, learning = (
            _FORECAST if config.agent.is_of_default else _COSTS.get(config.agent.name, _DCZERO)
        )
        episodes = (config.steps // evaluation.every + 1) * evaluation.episodes + self.test_episodes
        # The tabular models have a few steps.
        played = config.steps + episodes * (config.env.horizon or 5)
        return _COMPILING + len(config.seeds) * (played * playing + config.steps * learning) / 1e6

    def variant(self, name: str, label: str, *overrides: str) -> "RunPlan":
        by_key = {each.partition("=")[0]: each for each in (*self.arguments, *overrides)}
        return dataclasses.replace(self, contender=name, label=label, arguments=tuple(by_key.values()))

    def with_overrides(self, *overrides: str) -> "RunPlan":
        return self.variant(self.contender, self.label, *overrides)

"""Training, and trained runs, for use from Python."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from dczero.config.loading import read_config, validate, with_overrides, with_values
from dczero.config.train import TrainConfig
from dczero.runs import run_folder
from dczero.runs.comparison import compare, reference_returns
from dczero.runs.env_source import kept_source, source_for_run
from dczero.runs.training_run import build_trainer, run_training
from dczero.runs.weights_file import load_weights
from dczero.training.acting import Weights
from dczero.training.keys import Stream
from dczero.training.player import Player
from dczero.training.trainer import Trainer
from envs.dcmdp import Environment
from envs.errors import InputError


def train(config: str | Path, overrides: Mapping[str, Any] | None = None, *, out: str | Path) -> "Run":
    """`dczero train`: starts or resumes the run in `out`. The keys of `overrides` nest with dots."""
    document = with_overrides(read_config(config), dict(overrides or {}))
    return train_in(Path(out).expanduser(), validate(TrainConfig, document))


def train_in(folder: Path, config: TrainConfig) -> "Run":
    run_folder.check_resumable(folder, config)
    source = source_for_run(folder, config.env)
    trainer = build_trainer(config, source)
    if not run_folder.is_finished(folder, config):
        run_training(trainer, source, folder)
    # The trainer's programs are compiled by now, so the run goes on with them.
    return Run(folder, _trainer=trainer)


class Run:
    """The folder of a training run, finished or not, with the weights that it saved last."""

    def __init__(self, folder: str | Path, *, _trainer: Trainer | None = None) -> None:
        self.folder = Path(folder).expanduser()
        self.config: TrainConfig = run_folder.stored_config(self.folder)
        self._trainer = _trainer or build_trainer(self.config, kept_source(self.folder, self.config.env))
        self.env: Environment = self._trainer.env
        template = self._trainer.state_shapes().weights
        self._weights, self.steps = load_weights(self.folder / run_folder.WEIGHTS, template)

    @functools.cached_property
    def metrics(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / run_folder.METRICS)

    def evaluate(self, episodes: int = 1000, seed: int = 0, simulations: int | None = None) -> dict[str, Any]:
        """What `dczero evaluate --json` prints."""
        agent, references = self.episode_returns(episodes, seed, simulations)
        return {"steps": self.steps} | compare(references, agent)

    def episode_returns(
        self,
        episodes: int,
        seed: int = 0,
        simulations: int | None = None,
        report: Callable[[int], None] | None = None,
    ) -> tuple[dict[int, np.ndarray], dict[str, np.ndarray]]:
        """The returns, [episodes], of each of the run's seeds and of each reference, on the same episodes.

        `seed` chooses the episodes, and `simulations` replaces the search's budget.
        """
        if episodes < 1:
            raise InputError(f"episodes must be at least 1, got {episodes}")
        trainer = self._trainer
        if simulations is not None:
            document = with_values(self.config.model_dump(), {"search.simulations": simulations})
            trainer = Trainer(validate(TrainConfig, document), self.env)
        measures = trainer.evaluate(trainer.place(self._weights), episodes, Stream.TESTING, seed, report)
        references = reference_returns(self.env, episodes, Stream.TESTING, seed)
        return dict(zip(self.config.seeds, measures["return"], strict=True)), references

    def player(self, seed: int | None = None) -> Player:
        """The agent that one of the run's seeds trained; by default the first."""
        return Player(self._trainer.agent, self._weights_of(seed))

    def _weights_of(self, seed: int | None) -> Weights:
        seeds = self.config.seeds
        if seed is not None and seed not in seeds:
            raise InputError(f"{self.folder} has no seed {seed}; it has {', '.join(map(str, seeds))}")
        return jax.tree.map(lambda part: part[0 if seed is None else seeds.index(seed)], self._weights)

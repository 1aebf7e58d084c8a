"""`dczero sweep --together`: cells that are alike train in this process, as one company."""

import json
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from dczero.core.programs import Company
from dczero.experiments.grid import Point
from dczero.experiments.regret.config import RegretConfig
from dczero.experiments.runner import CellState
from dczero.experiments.sweep import SweepCell, run_sweep
from dczero.runs.config.train import TrainConfig
from dczero.runs.launch import Launch
from dczero.runs.training_run import run_training
from envs.errors import InputError

_MAY_SET_A_SIZE = "options", "replay_megabytes"  # though they may hold real numbers


class JoinedCell(SweepCell):
    def __init__(self, point: Point, sweep_folder: Path, company: Company) -> None:
        super().__init__(point, sweep_folder)
        self._company = company
        self._signals: list[int] = []

    def stop(self) -> None:
        self._signals.append(signal.SIGTERM)

    def fill(self, config: TrainConfig | RegretConfig) -> None:
        with self._company.joined():
            run_training(Launch.checked(self.folder, cast(TrainConfig, config)), signals=self._signals)


def joined_cells(points: Sequence[Point], folder: Path) -> list[SweepCell]:
    if any(isinstance(point.config, RegretConfig) for point in points):
        raise InputError("--together is for a sweep of `dczero train`")
    company = Company()
    return [JoinedCell(point, folder, company) for point in points]


def run_together(states: Sequence[CellState], folder: Path, most: int) -> None:
    """Up to `most` cells that are alike start together, and the next wait for all of those."""
    alike: dict[str, list[CellState]] = {}
    for state in states:
        if state.pending:
            config = cast(TrainConfig, cast(SweepCell, state.cell).point.config)
            alike.setdefault(_sizes(config), []).append(state)
    for own in alike.values():
        for first in range(0, len(own), most):
            run_sweep(own[first : first + most], folder, jobs=most)


def _sizes(config: TrainConfig) -> str:
    """The same for configs that differ only in real numbers, and so have the same programs."""
    settings = config.model_dump(mode="json")
    if config.agent.name == "ppo":
        settings["agent"]["options"] = _without_real_numbers(settings["agent"]["options"])
    return json.dumps(_without_real_numbers(settings))


def _without_real_numbers(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return None if isinstance(settings, float) else settings
    return {
        key: part if key in _MAY_SET_A_SIZE else _without_real_numbers(part) for key, part in settings.items()
    }

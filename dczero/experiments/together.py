"""`dczero sweep --together`: cells that are alike train in this process, as one company."""

import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from dczero.company import Company
from dczero.config.grid import Point
from dczero.config.regret import RegretConfig
from dczero.config.train import TrainConfig
from dczero.experiments.runner import CellState, Choose
from dczero.experiments.sweep import SweepCell
from dczero.runs.launch import Launch
from dczero.runs.training_run import run_training
from envs.errors import InputError


class _JoinedCell(SweepCell):
    def __init__(self, point: Point, sweep: Path, company: Company) -> None:
        super().__init__(point, sweep)
        self._company, self._signals = company, list[int]()

    def stop(self) -> None:
        self._signals.append(signal.SIGTERM)

    def fill(self, config: TrainConfig | RegretConfig) -> None:
        with self._company.joined():
            run_training(Launch.checked(self.folder, cast(TrainConfig, config)), signals=self._signals)


def in_companies(points: Sequence[Point], sweep: Path, most: int) -> tuple[list[SweepCell], Choose]:
    """The cells, and their order. Up to `most` start together, and the next wait for all of those."""
    if any(isinstance(point.config, RegretConfig) for point in points):
        raise InputError("--together is for a sweep of `dczero train`")
    company, wave = Company(), list[CellState]()

    def choose(ready: Iterator[CellState], running: Sequence[CellState]) -> CellState | None:
        if not (wave or running):
            kinds = {state: cast(SweepCell, state.cell).kind for state in ready}
            wave.extend([state for state in kinds if kinds[state] == next(iter(kinds.values()))][:most])
        return wave.pop(0) if wave else None

    return [_JoinedCell(point, sweep, company) for point in points], choose

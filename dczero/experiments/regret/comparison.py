"""`dczero regret`: a cell for each agent of one config, and the figure and summary of them all."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dczero.config.regret import LEARNERS
from dczero.experiments.regret.folder import FIGURE, TABLE, RegretFolder
from dczero.experiments.runner import Cell, CellState, Status, raise_failure, run_cells
from dczero.figures.regret_curve import Curve
from dczero.runs.terminal import progress, say

if TYPE_CHECKING:
    from tabular import Learner
    from tabular.evaluation import Evaluator


class Comparison:
    """Imports JAX only to run or to sum up, so that a refusal and `--list` come at once."""

    def __init__(self, folder: RegretFolder) -> None:
        self.folder = folder
        folder.tables()  # refuses a folder of other settings
        self.cells = [_AgentCell(self, agent) for agent in folder.config.agents]

    @functools.cached_property
    def evaluator(self) -> "Evaluator":
        from dczero.experiments.regret.learners import build_evaluator

        return build_evaluator(self.folder.config, self.folder.model)

    def complete(self, states: Sequence[CellState]) -> dict[str, Any]:
        """Runs the agents of `states` that the folder lacks, draws, and returns their summary."""
        for state in states:
            if state.pending:
                # A mistake in a user's file should not wait for the agents before it.
                _ = self.cells[state.index].learner
            else:
                say(f"{state.cell.name}: already in {self.folder.path / TABLE}")
        self.folder.prepare()
        run_cells(states, self.folder.path)
        self._draw()
        raise_failure(states)
        tables = self.folder.tables()
        return {
            "episodes": self.folder.config.episodes,
            "optimal": float(self.evaluator.optimal),
            "optimal_error": float(self.evaluator.optimal_error),
            "agents": {state.cell.name: _summary(tables[state.cell.name]) for state in states},
        }

    def _draw(self) -> None:
        from dczero.figures.regret import draw_run
        from dczero.figures.style import save_figure

        with self.folder.claim():
            if curves := {agent: Curve.of(rows) for agent, rows in self.folder.tables().items()}:
                title = Path(str(self.folder.config.env.model)).name
                save_figure(draw_run(curves, title), self.folder.path / FIGURE)


class _AgentCell(Cell):
    def __init__(self, comparison: Comparison, agent: str) -> None:
        self.comparison, self.folder, self.name = comparison, comparison.folder, agent
        self.code = None if agent in LEARNERS else self.folder.learner_code(agent)

    @functools.cached_property
    def learner(self) -> "Learner":
        from dczero.experiments.regret.learners import build_learner

        return build_learner(self.code or self.name, self.folder.config, self.folder.model)

    def status(self) -> Status:
        return "finished" if self.name in self.folder.tables() else "waiting"

    def run(self) -> None:
        from dczero.experiments.regret.learners import run_learner

        config, evaluator = self.folder.config, self.comparison.evaluator
        with progress(self.name, config.episodes) as report:
            regret = run_learner(self.learner, config, evaluator, lambda done, _: report(done))
        self.folder.add(self.name, regret, self.code)


def _summary(rows: pd.DataFrame) -> dict[str, float | None]:
    curve = Curve.of(rows)
    errors = rows.standard_error[rows.episode == curve.episodes[-1]]
    return {
        "regret": float(curve.mean[-1]),
        "half_width": None if np.isnan(curve.half_width[-1]) else float(curve.half_width[-1]),
        "standard_error": float(np.linalg.norm(errors) / len(errors)),
        "exponent": curve.exponent,
    }

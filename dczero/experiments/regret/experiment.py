"""A cell for each agent of one config, and the folder with their table and figure.

JAX is imported only to run or to sum up, so that a refusal and `--list` come at once.
"""

import functools
import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dczero.experiments.figures.regret import Curve, draw_run
from dczero.experiments.regret.config import LEARNERS, RegretConfig
from dczero.experiments.runner import Cell, CellState, Status, raise_failure, run_cells
from dczero.runs.config.loading import changed_keys, dump_config, validate
from dczero.runs.figures.style import save_figure
from dczero.runs.folder import (
    Damaged,
    check_folder,
    claim_folder,
    folder_kind,
    is_recorded,
    read_stored,
    store,
)
from dczero.runs.tables import as_text
from dczero.runs.tabular_models import build_model
from dczero.runs.terminal import progress, say
from envs.documents import parse_document
from envs.errors import InputError
from envs.user_code import UserCode, modules_beside, split_address

if TYPE_CHECKING:
    from tabular import Learner
    from tabular.evaluation import Evaluator
    from tabular.regret import Regret

KIND = "regret"
CONFIG = "config.yaml"
MODEL = "model.json"
TABLE = "regret.csv"
FIGURE = "regret"
_DIGITS = 4  # the table has every episode up to 10,000, then every tenth, and so on
_REMEDY = "restore it from a copy, or choose another --out"


class RegretExperiment:
    """A folder as one config sees it. Agents may be added; results of any other settings are refused."""

    def __init__(self, folder: Path, config: RegretConfig) -> None:
        check_folder(folder, KIND)
        self.folder = folder
        self.config = config
        self.model = build_model(config.env)

    def cells(self) -> list["_AgentCell"]:
        self.tables()  # refuses a folder of other settings
        return [_AgentCell(self, agent) for agent in self.config.agents]

    def status(self) -> Status:
        if self.tables().keys() >= set(self.config.agents) and (self.folder / f"{FIGURE}.png").is_file():
            return "finished"
        return "started" if folder_kind(self.folder) else "waiting"

    def complete(self, states: Sequence[CellState]) -> dict[str, Any]:
        """Runs the agents of `states` that the folder lacks, draws, and returns their summary."""
        for state in states:
            if state.pending:
                # A mistake in a user's file should not wait for the agents before it.
                self.learner(state.cell.name)
            else:
                say(f"{state.cell.name}: already in {self.folder / TABLE}")
        with claim_folder(self.folder, KIND, wait=True):
            pass
        run_cells(states, self.folder)
        with claim_folder(self.folder, KIND, wait=True):
            if tables := self.tables():
                curves = {agent: Curve.of(rows) for agent, rows in tables.items()}
                save_figure(draw_run(curves, Path(str(self.config.env.model)).name), self.folder / FIGURE)
        raise_failure(states)
        return {
            "episodes": self.config.episodes,
            "optimal": float(self.evaluator.optimal),
            "optimal_error": float(self.evaluator.optimal_error),
            "agents": {state.cell.name: _summary(tables[state.cell.name]) for state in states},
        }

    @functools.cached_property
    def evaluator(self) -> "Evaluator":
        from dczero.experiments.regret.learners import build_evaluator

        return build_evaluator(self.config, self.model)

    def learner(self, agent: str) -> "Learner":
        from dczero.experiments.regret.learners import build_learner

        return build_learner(self.users_code(agent) or agent, self.config, self.model)

    def users_code(self, agent: str) -> UserCode | None:
        """The user's file, or if that is gone, the folder's copy. None for a shipped learner."""
        if agent in LEARNERS:
            return None
        path, name = split_address("agents", agent)
        if not path.exists() and is_recorded(self.folder, copy_name(agent)):
            return UserCode("agents", path.resolve(), name, _required(self.folder, copy_name(agent)))
        return UserCode.read("agents", agent)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The rows of each finished agent. Writes nothing."""
        if not (tables := stored_tables(self.folder)):
            return {}
        changed = [key for key in changed_keys(stored_config(self.folder), self.config) if key != "agents"]
        if not changed and _required(self.folder, MODEL).strip() != self._model_file().strip():
            changed = [f"the model file (see {MODEL})"]
        if changed:
            raise InputError(
                f"{self.folder} holds results that differ in {', '.join(changed)}; choose another --out"
            )
        for agent in tables.keys() & set(self.config.agents):
            for name, content in self.code_files(agent).items():
                if is_recorded(self.folder, name) and not is_recorded(self.folder, name, content):
                    raise InputError(
                        f"agents: the file of {agent}, or a module that it imports, has changed since it ran "
                        f"in {self.folder}, which keeps the file as {copy_name(agent)}; choose another --out"
                    )
        return tables

    def add(self, agent: str, regret: "Regret", code_files: dict[str, bytes] | None = None) -> None:
        episodes = kept_episodes(self.config.episodes, _DIGITS)
        columns = {
            "seed": np.repeat(self.config.seeds, len(episodes)),
            "episode": np.tile(episodes, len(self.config.seeds)),
            "regret": regret.cumulative[:, episodes - 1].ravel(),
            "standard_error": regret.standard_error[:, episodes - 1].ravel(),
        }
        with claim_folder(self.folder, KIND, wait=True):
            # Another process may have put results of other settings here since, which this refuses.
            tables = self.tables() | {agent: pd.DataFrame(columns)}
            agents = tuple(dict.fromkeys([*tables, *self.config.agents]))
            store(self.folder, MODEL, self._model_file())
            store(self.folder, CONFIG, dump_config(self.config.model_copy(update={"agents": agents})))
            for name, content in (code_files or {}).items():
                store(self.folder, name, content)
            joined = pd.concat(rows.assign(agent=as_text(name)) for name, rows in tables.items())
            store(self.folder, TABLE, joined[["agent", *columns]].to_csv(index=False, float_format="%.8g"))

    def _model_file(self) -> bytes:
        return (json.dumps(self.model.to_document()) + "\n").encode()

    def code_files(self, agent: str) -> dict[str, bytes]:
        """By name: the copy of a user's learner, and the checksums of what it imports."""
        code = self.users_code(agent)
        if code is None or not code.path.exists():
            return {}
        modules = json.dumps(modules_beside(code), sort_keys=True).encode()
        return {copy_name(agent): code.code, copy_name(agent, ".json"): modules}


class _AgentCell(Cell):
    def __init__(self, experiment: RegretExperiment, agent: str) -> None:
        self.experiment = experiment
        self.name = agent
        experiment.users_code(agent)  # refuses a missing file

    def status(self) -> Status:
        return "finished" if self.name in self.experiment.tables() else "waiting"

    def run(self) -> None:
        from dczero.experiments.regret.learners import run_learner

        experiment = self.experiment
        files = experiment.code_files(self.name)  # now, since the user may edit them meanwhile
        learner = experiment.learner(self.name)
        with progress(self.name, experiment.config.episodes) as report:
            regret = run_learner(
                learner, experiment.config, experiment.evaluator, lambda done, _: report(done)
            )
        experiment.add(self.name, regret, files)


def stored_config(folder: Path) -> RegretConfig:
    return validate(RegretConfig, parse_document(_required(folder, CONFIG), str(folder / CONFIG)))


def stored_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """The rows of each finished agent."""
    # The table first: the config names every agent that is in it by the time that it is written.
    if not folder_kind(folder) or (content := read_stored(folder, TABLE, _REMEDY)) is None:
        return {}
    names = {as_text(agent): agent for agent in stored_config(folder).agents}
    try:
        table = pd.read_csv(io.BytesIO(content), dtype={"regret": float, "standard_error": float})
        return {names[str(name)]: rows for name, rows in table.groupby("agent", sort=False)}
    except (ValueError, KeyError):
        raise Damaged(folder / TABLE, _REMEDY) from None


def copy_name(agent: str, suffix: str = ".py") -> str:
    """Of the folder's copy of a user's learner."""
    return f"learner-{hashlib.sha256(ascii(agent).encode()).hexdigest()[:8]}{suffix}"


def kept_episodes(episodes: int, digits: int) -> np.ndarray:
    """The episode numbers with at most `digits` significant digits, and K / 10 and K."""
    rounded = np.outer(10 ** np.arange(len(str(episodes))), np.arange(1, 10**digits))
    return np.union1d(rounded[rounded <= episodes], [max(episodes // 10, 1), episodes])


def _required(folder: Path, name: str) -> bytes:
    if (content := read_stored(folder, name, _REMEDY)) is None:
        raise Damaged(folder / name, _REMEDY)
    return content


def _summary(rows: pd.DataFrame) -> dict[str, float | None]:
    curve = Curve.of(rows)
    errors = rows.standard_error[rows.episode == curve.episodes[-1]]
    return {
        "regret": float(curve.mean[-1]),
        "half_width": None if np.isnan(curve.half_width[-1]) else float(curve.half_width[-1]),
        "standard_error": float(np.linalg.norm(errors) / len(errors)),
        "exponent": curve.exponent,
    }

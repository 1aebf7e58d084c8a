"""Runs the agents of one config into a folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dczero.config.regret import Agent, RegretConfig
from dczero.figures.regret import draw_run
from dczero.figures.style import save_figure
from dczero.regret.agents import build_evaluator, build_learner
from dczero.regret.curves import Curve, curve_rows, kept_episodes
from dczero.regret.folder import TABLE
from dczero.runs.folder import write_whole
from dczero.runs.terminal import progress, say
from envs.errors import InputError
from envs.tabular_model import TabularModel
from tabular.evaluation import Evaluator
from tabular.regret import Regret, measure_regret

_COLUMNS = ["agent", "seed", "episode", "regret", "standard_error"]
_DIGITS = 4  # every episode up to 10,000, then every tenth, and so on


def run_experiment(config: RegretConfig, model: TabularModel, folder: Path) -> dict[str, Any]:
    """Runs the agents that the folder lacks, saving after each, and returns the summary of the config's."""
    tables = _saved_tables(folder / TABLE)
    evaluator = build_evaluator(config, model)
    for agent in config.agents:
        if agent in tables:
            say(f"{agent}: already in {folder / TABLE}")
            continue
        with progress(agent, config.episodes) as report:
            regret = run_agent(agent, config, model, evaluator, lambda done, _: report(done))
        episodes = kept_episodes(config.episodes, _DIGITS)
        rows = curve_rows(
            config.seeds, episodes, regret=regret.cumulative, standard_error=regret.standard_error
        )
        tables[agent] = rows.assign(agent=agent)[_COLUMNS]
        write_whole(folder / TABLE, pd.concat(tables.values()).to_csv(index=False, float_format="%.8g"))

    curves = {agent: Curve.of(rows) for agent, rows in tables.items()}
    save_figure(draw_run(curves, Path(str(config.env.model)).name), folder / "regret")
    return {
        "episodes": config.episodes,
        "optimal": float(evaluator.optimal),
        "optimal_error": float(evaluator.optimal_error),
        "agents": {agent: _summary(curves[agent], tables[agent]) for agent in config.agents},
    }


def run_agent(
    agent: Agent,
    config: RegretConfig,
    model: TabularModel,
    evaluator: Evaluator,
    report: Callable[[int, Any], None],
) -> Regret:
    regret = measure_regret(
        build_learner(agent, config, model), evaluator, config.episodes, config.seeds, report
    )
    if not np.isfinite(regret).all():
        raise InputError(f"{agent}: the regret is not finite in float32; scale the rewards or features down")
    return regret


def _saved_tables(path: Path) -> dict[str, pd.DataFrame]:
    if not path.exists():
        return {}
    try:
        table = pd.read_csv(path, usecols=_COLUMNS, dtype={"seed": int, "episode": int, "regret": float})
    except ValueError:
        raise InputError(f"{path} is damaged; delete it to run again") from None
    return {str(agent): rows for agent, rows in table.groupby("agent", sort=False)}


def _summary(curve: Curve, rows: pd.DataFrame) -> dict[str, float | None]:
    errors = rows.standard_error[rows.episode == curve.episodes[-1]]
    return {
        "regret": float(curve.mean[-1]),
        "half_width": None if np.isnan(curve.half_width[-1]) else float(curve.half_width[-1]),
        "standard_error": float(np.linalg.norm(errors) / len(errors)),
        "exponent": curve.exponent,
    }

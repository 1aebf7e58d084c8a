"""Runs a search, and writes its report: `trials.csv`, `best.yaml` and its figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dczero.experiments.grid import setting_text, written_settings
from dczero.experiments.runner import survey
from dczero.experiments.tune.journal import KIND, Outcome
from dczero.experiments.tune.plans import ADDRESS_KEYS, OPTIONS, PATH_KEYS, SearchPlan
from dczero.experiments.tune.search import Search, all_cells, finish
from dczero.runs.config.loading import dump_document, with_values
from dczero.runs.figures.style import (
    add_legend,
    agent_colour,
    agent_marker,
    new_figure,
    plain,
    save_figure,
    short_address,
)
from dczero.runs.folder import claim_folder, write_whole
from dczero.runs.tables import to_csv
from envs.documents import key_name

TRIALS = "trials.csv"
BEST = "best.yaml"
FIGURE = "tuning"
_MOST_DEPTH = 5  # of the axis below the median score, in units of its height above it


def run_search(searches: Sequence[Search], only: int | None, together: int | None) -> pd.DataFrame | None:
    """Runs every cell, or one, and reports. Gives the table of trials, or None while cells are missing."""
    journal = searches[0].journal
    if not journal.folder.exists():
        # A fault of the environment's would otherwise be recorded as a failure of every trial.
        searches[0].plan.check_environment()
    journal.prepare()
    try:
        finish(searches, only, together)
    finally:
        # Before the report, since another process may end the last cell in between.
        is_finished = not any(state.pending for state in survey(all_cells(searches)))
        table = write_report(journal.folder, searches)
    return table if is_finished else None


def write_report(folder: Path, searches: Sequence[Search]) -> pd.DataFrame:
    """The trials so far, and the choice once every agent has one."""
    with claim_folder(folder, KIND, wait=True):
        # Before the table, which must then hold every choice, though other processes add outcomes meanwhile.
        is_decided = all(search.chosen() is not None for search in searches)
        table = trial_table(searches)
        if len(table):
            write_whole(folder / TRIALS, to_csv(table, "%.10g"))
        if is_decided:
            write_whole(folder / BEST, best_config(searches))
            save_figure(draw_tuning(table), folder / FIGURE)
    return table


def trial_table(searches: Sequence[Search]) -> pd.DataFrame:
    """A row for each trial that has ended. `budget` counts the steps of all an agent's trials up to it."""
    rows = []
    for search in searches:
        finalists = search.finalists() or []
        chosen = search.chosen()
        for trial in search.trials:
            if outcome := search.outcome(trial.number):
                rerun = search.outcome(trial.number, rerun=True) if trial.number in finalists else None
                rows.append(_row(search.plan, trial.number, outcome, rerun, trial.number == chosen))
    return pd.DataFrame(rows)


def _row(
    plan: SearchPlan, number: int, outcome: Outcome, rerun: Outcome | None, is_chosen: bool
) -> dict[str, Any]:
    again = rerun or Outcome(settings={})
    score, rerun_score, half_width = np.array([outcome.score, again.score, again.half_width], float)
    return {
        "agent": plan.config.agent.name,
        "trial": number,
        "status": "failed" if outcome.error else "finished",
        "score": score,
        "rerun_score": rerun_score,
        "rerun_low": rerun_score - half_width,
        "rerun_high": rerun_score + half_width,
        "chosen": is_chosen,
        "steps": plan.config.steps,
        "budget": (number + 1) * plan.config.steps * plan.tune.seeds,
        "seeds": " ".join(map(str, plan.seeds(rerun=False))),
        "rerun_seeds": " ".join(map(str, plan.seeds(rerun=True))) if rerun else "",
        "cpu_seconds": outcome.cpu_seconds + again.cpu_seconds,
        "error": outcome.error or again.error or "",
        **{key: _cell(value) for key, value in outcome.settings.items()},
    }


def chosen_settings(search: Search) -> dict[str, Any]:
    number = search.chosen()
    assert number is not None
    return search.trials[number].settings


def best_config(searches: Sequence[Search]) -> str:
    """The first agent's whole config, and under `per_agent` the keys in which each other one differs."""
    configs = []
    for search in searches:
        settings = written_settings(search.plan.with_settings(chosen_settings(search)))
        configs.append({key: _anchored(key, value) for key, value in settings.items()})
    general = configs[0]
    sections = {}
    if len(searches) > 1:
        # An option cannot be taken back, so none may stand where every agent gets it.
        general = {key: value for key, value in general.items() if not key.startswith(OPTIONS)}
        for search, config in zip(searches, configs, strict=True):
            own = {key: value for key, value in config.items() if key not in general or value != general[key]}
            own.pop("agent.name", None)
            # A user's agent is found by the path that was typed, and by the whole one.
            for name in config["agent.name"], search.plan.config.agent.name:
                sections[key_name(name)] = with_values(own)
    chosen = ", ".join(f"trial {search.chosen()} of {search.plan.name}" for search in searches)
    heading = f"# Chosen by `dczero tune` from {len(searches[0].trials)} trials for each agent: {chosen}.\n"
    return heading + dump_document(with_values(general) | ({"per_agent": sections} if sections else {}))


def _anchored(key: str, value: Any) -> Any:
    """A path as it is from any folder. The name of something shipped stays."""
    if key not in (*PATH_KEYS, "start_from") or value is None:
        return value
    path, colon, name = value.rpartition(":") if key in ADDRESS_KEYS else (value, "", "")
    file = Path(path.strip()).expanduser()
    found = file.exists() if key in ("env.ratings", "env.fit", "start_from") else file.is_file()
    return f"{file.resolve()}{colon}{name}" if found else value


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float) else setting_text(value)


def draw_tuning(trials: pd.DataFrame) -> Figure:
    """From the rows of `trials.csv`. The reruns get a panel of their own, as they play other episodes."""
    figure, (search, reruns) = new_figure(columns=2, inches=(3.8, 3.4), width_ratios=(3, 2))
    lines = []
    for name, own in trials.groupby("agent", sort=False):
        colour = agent_colour(name)
        marker = agent_marker(name)
        best = own.score.cummax().ffill()
        look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3.5}
        search.plot(own.budget, own.score, linestyle="", alpha=0.35, **look)
        search.plot(own.budget, best, drawstyle="steps-post", color=colour, linewidth=1.4)
        lines.append(Line2D([], [], label=plain(short_address(name)), **look))
    # A trial that diverged would flatten the others, so it is marked at the lower edge.
    median = trials.score.median()
    top = trials.score.max()
    floor = median - _MOST_DEPTH * (top - median)
    far = trials[trials.score < floor]
    if len(far) and top > median:
        search.set_ylim(floor, top + (top - floor) / 20)
        search.plot(far.budget, [floor] * len(far), "v", color="0.4", markersize=4, clip_on=False)
    finalists = trials.dropna(subset="rerun_score").reset_index()
    for place, row in finalists.iterrows():
        colour = agent_colour(row.agent)
        error = row.rerun_high - row.rerun_score
        face = colour if row.chosen else "white"
        reruns.errorbar(place, row.rerun_score, error, color=colour, marker=agent_marker(row.agent), mfc=face)
    search.set(xlabel="environment steps spent", ylabel="return", title="Trials, and the best so far")
    search.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    reruns.set(xlabel="trial (filled: chosen)", title="Reruns, with 95% intervals")
    reruns.set_xticks(finalists.index, finalists.trial)
    reruns.margins(x=0.15)
    add_legend(figure, lines, loc="outside lower center", ncols=min(len(lines), 4))
    return figure

"""`figure2`, `ablations` and `extensions`: the studies that keep every test episode, and their reports."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import pandas as pd

from dczero.experiments.figures.studies import (
    draw_all_agents,
    draw_figure2,
    draw_final_returns,
    draw_recurrence,
)
from dczero.experiments.results.comparison import Comparison
from dczero.experiments.results.statistics import Entry, episode_names, pair_up
from dczero.experiments.studies import paper_plans
from dczero.experiments.studies.paper_plans import NETWORK, SIZES, UNKNOWN_ALPHAS, Size
from dczero.experiments.studies.study import NOT_A_RESULT, RUNS, Record, Study, StudyFolder, read_records
from dczero.experiments.studies.training import RunCell, RunPlan
from dczero.experiments.studies.verdicts import CLAIMS, Scores, judge_claims, judge_recurrence
from dczero.runs import run_folder
from dczero.runs.terminal import print_table
from envs.errors import InputError

Planner = Callable[[Size], list[RunPlan]]
Report = dict[str, Any]  # as `StudyFolder.write_report` takes it


def _figure2(scores: Scores, size_name: str) -> Report:
    size = SIZES[size_name]
    settings = scores.settings(scores.plans.values())
    by_points = len(scores.returns("attraction-0.99-dczero")) >= size.deciding_seeds
    verdicts = judge_claims(scores, size.alphas, by_points)
    overall = verdicts.groupby("claim").claim_verdict.first()
    title = NOT_A_RESULT.capitalize() if size_name == "smoke" else "The paper's claims"
    print_table(title, ["claim", "verdict"], [[CLAIMS[claim], overall[claim]] for claim in CLAIMS])

    report: Report = {"verdicts.csv": verdicts, **draw_figure2(settings, size.alphas)}
    if any(plan.contender == NETWORK for plan in scores.plans.values()):
        leads = judge_recurrence(scores)
        report["recurrence.csv"] = leads
        report["recurrence"] = draw_recurrence(leads)
        report["all_agents"] = draw_all_agents(settings)
    return report


def _ablations(scores: Scores, size_name: str) -> Report:
    return {"ablations": draw_final_returns(scores.settings(scores.plans.values()))}


def _extensions(scores: Scores, size_name: str) -> Report:
    plans = list(scores.plans.values())
    learning_alpha = plans[: len(UNKNOWN_ALPHAS)]
    lengths = []  # 1 / (1 - α), true and learnt, for each seed
    for plan, alpha in zip(learning_alpha, UNKNOWN_ALPHAS, strict=True):
        last = scores.curve(plan.name).groupby("seed", as_index=False).last()
        rows = last[["cell", "seed", "config", "commit"]]
        lengths.append(rows.assign(true=1 / (1 - alpha), learnt=1 / (1 - last.alpha)))
    shown = scores.settings(plans[len(learning_alpha) :] + learning_alpha[:1])
    return {"memory_lengths.csv": pd.concat(lengths), "extensions": draw_final_returns(shown)}


def _study(planner: Planner, report: Callable[[Scores, str], Report]) -> Study:
    def report_all(folder: StudyFolder) -> None:
        scores = Scores(folder.results(), [cell.plan for cell in _cells(planner, folder)])
        common = {"summary.csv": scores.summary(), **_differences(scores, folder.size)}
        folder.write_report(common | report(scores, folder.size))

    return Study(functools.partial(_cells, planner), report_all)


def _differences(scores: Scores, size_name: str) -> dict[str, str]:
    """The table that `dczero compare` would write."""
    entries = []
    for name, plan in scores.plans.items():
        returns = scores.returns(name)
        seeds = tuple(map(str, plan.config.seeds))
        entries.append(
            Entry(plan.setting, plan.contender, returns, seeds, episode_names(returns.shape[1]), name)
        )
    if not pair_up(entries, None):
        return {}
    comparison = Comparison.of(entries)
    if size_name == "smoke":
        comparison.notes.append(f"{NOT_A_RESULT}.")
        comparison.tables["differences"]["note"] = NOT_A_RESULT
    return comparison.files("differences")


def _cells(planner: Planner, folder: StudyFolder) -> list[RunCell]:
    """A folder goes on with the cells that it was begun with, so that nothing is mixed."""
    size = SIZES[folder.size]
    records = read_records(folder.path)
    todays = planner(size)
    candidates = [
        todays,
        planner(dataclasses.replace(size, deciding_seeds=size.most_seeds)),
        [
            RunPlan(*cell)
            for cell in run_folder.upgrade(folder.path).release_1_cells(folder.study, folder.size)
        ],
    ]
    for plans in filter(None, candidates):
        cells = [RunCell(folder, _with_options_as_begun(plan, folder, records)) for plan in plans]
        if _fit_the_folder({cell.name: cell for cell in cells}, folder, records):
            return cells
    return [RunCell(folder, plan) for plan in todays]


def _with_options_as_begun(plan: RunPlan, folder: StudyFolder, records: dict[str, Record]) -> RunPlan:
    """A new search may choose other options for PPO, and a cell that has begun keeps its own."""
    run = folder.path / RUNS / plan.name
    options = plan.config.agent.options
    if plan.name in records:
        options = records[plan.name]["settings"]["agent"].get("options", {})
    elif run_folder.has_begun(run):
        options = run_folder.stored_config(run).agent.options
    if options == plan.config.agent.options:
        return plan
    return plan.with_overrides(*(f"agent.options.{key}={value}" for key, value in options.items()))


def _fit_the_folder(cells: dict[str, RunCell], folder: StudyFolder, records: dict[str, Record]) -> bool:
    if records:
        return all(name in cells and not cells[name].differences(record) for name, record in records.items())
    # Before any cell has finished, the runs must tell.
    for run in filter(run_folder.has_begun, (folder.path / RUNS).glob("*/")):
        try:
            config = run_folder.check_resumable(run, cells[run.name].plan.config)
        except (KeyError, InputError):
            return False
        if config.evaluation != run_folder.stored_config(run).evaluation:
            return False
    return True


STUDIES = {
    "figure2": _study(paper_plans.figure2, _figure2),
    "ablations": _study(paper_plans.ablations, _ablations),
    "extensions": _study(paper_plans.extensions, _extensions),
}

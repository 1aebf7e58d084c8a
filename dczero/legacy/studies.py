"""The cells that earlier releases ran. Their folders resume and redraw with these."""

import dataclasses
from collections.abc import Callable

from dczero.experiments.run_cell import RunCell
from dczero.experiments.run_plan import RunPlan
from dczero.experiments.study_folder import RUNS, StudyFolder
from dczero.experiments.training.ablated import ON_NOVELTY, on_cultivate
from dczero.experiments.training.plans import SIZES, Size, movielens_plan
from dczero.runs.run_folder import check_resumable, has_begun, stored_config
from envs.errors import InputError


def plans_as_begun(folder: StudyFolder, plan: Callable[[Size], list[RunPlan]]) -> list[RunPlan]:
    """A folder goes on with the cells that it was begun with, so that nothing is mixed."""
    size = SIZES[folder.size]
    candidates = [plan(size), plan(dataclasses.replace(size, deciding_seeds=size.most_seeds))]
    if hand_picked := {"figure2": _figure2, "ablations": _ablations}.get(folder.study):
        candidates.append(hand_picked(size))
    candidates = [[_as_tuned_then(folder, each) for each in plans] for plans in candidates]
    return next((plans for plans in candidates if _fits(folder, plans)), candidates[0])


def _as_tuned_then(folder: StudyFolder, plan: RunPlan) -> RunPlan:
    """Release 2's searches chose other options for PPO, and a cell that has begun keeps them."""
    record, run = folder.results.finished.get(plan.name), folder.path / RUNS / plan.name
    if plan.contender != "ppo" or not (record or has_begun(run)):
        return plan
    options = record["settings"]["agent"]["options"] if record else stored_config(run).agent.options
    if options == plan.config.agent.options:
        return plan
    return plan.with_overrides(*(f"agent.options.{key}={value}" for key, value in options.items()))


def _figure2(size: Size) -> list[RunPlan]:
    settings = [("novelty", 0.99), *(("attraction", alpha) for alpha in reversed(size.alphas))]
    return [
        movielens_plan(dynamics, alpha, contender, size, size.seeds)
        for dynamics, alpha in settings
        for contender in ("dczero", "muzero", "hist_muzero", "hist_muzero_mlp")
        if alpha == 0.99 or contender != "hist_muzero_mlp"
    ]


def _ablations(size: Size) -> list[RunPlan]:
    seeds = size.fewer_seeds
    novelty = movielens_plan("novelty", 0.99, "dczero", size, seeds)
    return [
        novelty,
        *(novelty.variant(*ablation) for ablation in ON_NOVELTY),
        *on_cultivate(size),
        *(movielens_plan("current_taste", 0.99, name, size, seeds) for name in ("dczero", "muzero")),
    ]


def _fits(folder: StudyFolder, plans: list[RunPlan]) -> bool:
    """Whether what the folder holds is of these cells. Before any has finished, its runs must tell."""
    cells = {each.name: RunCell(folder, each) for each in plans}
    if finished := folder.results.finished.items():
        return all(name in cells and not cells[name].differences(record) for name, record in finished)
    runs = {run.name: run for run in (folder.path / RUNS).glob("*/") if has_begun(run)}
    try:
        return all(
            name in cells
            and check_resumable(run, cells[name].plan.config).evaluation == stored_config(run).evaluation
            for name, run in runs.items()
        )
    except InputError:
        return False

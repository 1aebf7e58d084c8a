"""`dczero reproduce suite`: who can do what. `suite_study` makes a study of any entrants on the suite."""

import dataclasses
from collections.abc import Callable, Sequence

from dczero.experiments.entrants import Entrant, seeds_override
from dczero.experiments.run_cell import RunCell
from dczero.experiments.run_plan import RunPlan
from dczero.experiments.study import Study
from dczero.experiments.study_folder import StudyFolder
from dczero.experiments.suite.scores import keep_scores, score_table
from dczero.experiments.training.plans import SIZES
from dczero.figures.abilities import draw_abilities
from dczero.figures.spreadsheet import as_text
from dczero.runs.terminal import say
from envs.errors import InputError
from envs.suite.catalogue import TASKS, Task, find_task

STEPS = 96_000
SHIPPED = [Entrant.of_agent(name) for name in ("dczero", "muzero", "gru_muzero", "ppo")]
SHIPPED.append(dataclasses.replace(Entrant.of_agent("slateq"), tasks=("shelf",)))


def suite_study(
    entrants: Sequence[Entrant], report: Callable[[StudyFolder], None], tasks: Sequence[str]
) -> Study:
    """Scores each entrant on `tasks`, or on those of them that it names."""

    def named(text: str) -> list[Entrant]:
        return [entrant for entrant in entrants if entrant.name == text] or [Entrant.of_agent(text)]

    def choose(agents: Sequence[str], named_tasks: Sequence[str]) -> Study:
        chosen = [entrant for text in agents for entrant in named(text)] or entrants

        def cells(folder: StudyFolder) -> list[RunCell]:
            every = (
                _plan(task, entrant, folder.size)
                for task in map(find_task, named_tasks or tasks)
                for entrant in chosen
                if entrant.tasks is None or task.name in entrant.tasks
            )
            if not (plans := list({plan.name: plan for plan in every}.values())):
                raise InputError("this experiment scores no such --agent on any such --task")
            if folder.size == "smoke" and not named_tasks:
                plans = _for_smoke(plans)
            return [RunCell(folder, plan) for plan in plans]

        return Study(cells, report, choose)

    return choose((), ())


def report_abilities(folder: StudyFolder) -> None:
    """Of every cell in the folder, so that a further agent or task joins the picture."""
    table = score_table(folder.results)
    labels = dict.fromkeys([*(entrant.label for entrant in SHIPPED), *table.agent])
    figure = draw_abilities(table, [label for label in labels if label in set(table.agent)])
    folder.write_report({"scores": table.assign(agent=table.agent.map(as_text))}, {"suite": figure})
    if len(scored := set(table.task)) < len(TASKS):
        say(f"The report has only {len(scored)} of the {len(TASKS)} tasks; add one with --task NAME.")


def _plan(task: Task, entrant: Entrant, size: str) -> RunPlan:
    """An entrant may override the budget, but not at the smoke size."""
    episodes = {"smoke": 32, "laptop": task.test_episodes, "full": 4 * task.test_episodes}[size]
    # An eighth of the test, in whole batches: evaluations on the way cost as much as playing does.
    monitored = 16 * -(-episodes // 128)
    budget = f"steps={STEPS}", f"evaluation.every={STEPS // 4}", f"evaluation.episodes={monitored}"
    arguments = "default", *task.settings, seeds_override(size), *budget, *entrant.overrides
    if size == "smoke":
        # Only MovieLens has long episodes, and the horizon of some other tasks cannot be set.
        tiny = SIZES["smoke"].overrides
        arguments += tuple(each for each in tiny if task.is_movielens or not each.startswith("env."))
    return RunPlan(task.name, entrant.name, entrant.label, arguments, episodes, keep_scores)


def _for_smoke(plans: list[RunPlan]) -> list[RunPlan]:
    """One task, since compiling for all would take most of an hour. Short MovieLens episodes have no gap."""
    kept = min((plan.setting for plan in plans), key=lambda name: TASKS[name].is_movielens)
    return [plan for plan in plans if plan.setting == kept]


STUDY = suite_study(SHIPPED, report_abilities, list(TASKS))

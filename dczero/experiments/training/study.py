"""A study that keeps every test episode, from its runs and its report."""

from collections.abc import Callable

from dczero.experiments.compare.differences import pair_up
from dczero.experiments.compare.played import played_cells
from dczero.experiments.compare.report import Comparison
from dczero.experiments.run_cell import RunCell
from dczero.experiments.run_plan import RunPlan
from dczero.experiments.study import Study
from dczero.experiments.study_folder import NOT_A_RESULT, Results, StudyFolder
from dczero.experiments.training.plans import Size
from dczero.experiments.training.scores import Scores
from dczero.legacy.studies import plans_as_begun

Planner = Callable[[Size], list[RunPlan]]


def training_study(plan: Planner, report: Callable[[StudyFolder, Scores], None]) -> Study:
    def plans_of(folder: StudyFolder) -> list[RunPlan]:
        return plans_as_begun(folder, plan)

    def report_all(folder: StudyFolder) -> None:
        plans = plans_of(folder)
        cells = Results(
            {each.name: folder.results.finished[each.name] for each in plans}, folder.results.tables
        )
        # A study's settings are its tasks, so nothing is left to sort out.
        entries = [cell.entry for cell in played_cells(cells, "")]
        if pair_up(entries, None):
            comparison = Comparison.of(entries)
            if folder.size == "smoke":
                comparison.notes.append(f"{NOT_A_RESULT}.")
                comparison.tables["differences"]["note"] = NOT_A_RESULT
            folder.write_texts(comparison.files("differences"))
        report(folder, Scores(folder.results, plans))

    return Study(lambda folder: [RunCell(folder, each) for each in plans_of(folder)], report_all)

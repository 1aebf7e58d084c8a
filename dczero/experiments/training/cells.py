"""A cell of a training study: one run of several seeds, and a test of them on new episodes."""

from collections.abc import Callable

from dczero.config.loading import changed_keys, validate
from dczero.config.train import TrainConfig
from dczero.experiments.compare.differences import pair_up
from dczero.experiments.compare.played import played_cells
from dczero.experiments.compare.report import Comparison
from dczero.experiments.study import Measured, Study, StudyCell
from dczero.experiments.study_folder import NOT_A_RESULT, RUNS, Record, Results, StudyFolder
from dczero.experiments.training.duration import expected_seconds
from dczero.experiments.training.plans import SIZES, Plan, Size
from dczero.experiments.training.scores import Scores
from dczero.runs.run_folder import check_resumable, has_begun, stored_config
from envs.errors import InputError

Planner = Callable[[Size], list[Plan]]


def training_study(
    plan: Planner, report: Callable[[StudyFolder, Scores], None], earlier: Planner | None = None
) -> Study:
    """A folder that an earlier release began goes on with the `earlier` cells, so that nothing is mixed."""

    def plans_of(folder: StudyFolder) -> list[Plan]:
        current = plan(size := SIZES[folder.size])
        if earlier and not _fits(folder, current) and _fits(folder, old := earlier(size)):
            return old
        return current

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

    return Study(lambda folder: [TrainingCell(folder, each) for each in plans_of(folder)], report_all)


def _fits(folder: StudyFolder, plans: list[Plan]) -> bool:
    """Whether what the folder holds is of these cells. Before any has finished, its runs must tell."""
    cells = {each.name: TrainingCell(folder, each) for each in plans}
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


class TrainingCell(StudyCell):
    def __init__(self, folder: StudyFolder, plan: Plan) -> None:
        super().__init__(folder, plan.name)
        self.plan, self.expected_seconds = plan, expected_seconds(plan)

    def measure(self) -> Measured:
        from dczero.experiments.training.measurement import measure

        return measure(self.plan, self.folder.path / RUNS / self.name)

    def differences(self, record: Record) -> list[str]:
        """Goes through the config class, so that a key added since the cell ran counts as its default."""
        keys = list(changed_keys(validate(TrainConfig, record["settings"]), self.plan.config))
        return keys + ["number of test episodes"] * (record["test_episodes"] != self.plan.test_episodes)

    def take_from(self, other: Results) -> Measured | None:
        """A seed's result does not depend on the seeds beside it, so a cell with more of them will do."""
        record, seeds = other.finished.get(self.name), list(self.plan.config.seeds)
        if not (record and self.differences(record) in ([], ["seeds"])):
            return None
        if not set(seeds) <= set(record["settings"]["seeds"]):
            return None
        tables = {name: other.rows(name, self.name) for name in ("curves", "episodes")}
        kept = {name: rows[rows.seed.isna() | rows.seed.isin(seeds)] for name, rows in tables.items()}
        return record | {"settings": record["settings"] | {"seeds": seeds}}, kept

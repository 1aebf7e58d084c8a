"""`dczero reproduce regret`."""

from importlib import metadata

import pandas as pd

from dczero.config.loading import changed_keys, validate
from dczero.config.regret import RegretConfig
from dczero.experiments.figures import regret as figures
from dczero.experiments.figures.regret import Curve
from dczero.experiments.studies.regret_plans import (
    LONG,
    SIZES,
    TRACTABLE,
    RegretPlan,
    Size,
    plan_cells,
    sweep_model,
)
from dczero.experiments.studies.study import Measured, Record, Study, StudyCell, StudyFolder


class LearnerCell(StudyCell):
    def __init__(self, folder: StudyFolder, plan: RegretPlan) -> None:
        super().__init__(folder, plan.name)
        self.plan = plan

    def measure(self) -> Measured:
        from dczero.experiments.studies.regret_measurement import measure

        notes, tables = measure(self.plan, self.run_folder)
        settings = self.plan.config.model_dump(mode="json", exclude_none=True)
        return Measured({"version": metadata.version("dczero"), **notes, "settings": settings}, tables)

    def differences(self, record: Record) -> list[str]:
        """Goes through the config class, so that a key added since the cell ran counts as its default."""
        return list(changed_keys(validate(RegretConfig, record["settings"]), self.plan.config))


class TimingCell(StudyCell):
    def __init__(self, folder: StudyFolder, size: Size) -> None:
        super().__init__(folder, "timing")
        self.size = size
        self.settings = {
            "features": list(size.timed_features),
            "exact": list(size.timed_exact_horizons),
            "grid": list(size.timed_grid_horizons),
        }

    def measure(self) -> Measured:
        from dczero.experiments.studies.regret_measurement import time_planning

        record = {"version": metadata.version("dczero"), "settings": self.settings}
        return Measured(record, {"timing": time_planning(self.size)})

    def differences(self, record: Record) -> list[str]:
        return [key for key, sizes in self.settings.items() if record["settings"].get(key) != sizes]


def cells(folder: StudyFolder) -> list[StudyCell]:
    size = SIZES[folder.size]
    return [*(LearnerCell(folder, plan) for plan in plan_cells(size)), TimingCell(folder, size)]


def report(folder: StudyFolder) -> None:
    size = SIZES[folder.size]
    results = folder.results()
    plans = plan_cells(size)
    stored = curves_by_cell(results.tables["regret"])
    curves = {plan.name: stored[plan.name] for plan in plans}
    summary = _summary(curves)

    def learners(study: str, model: str) -> dict[str, Curve]:
        return {
            plan.learner: curves[plan.name] for plan in plans if (plan.study, plan.model) == (study, model)
        }

    beside_bounds = summary.merge(results.tables["theorems"]).set_index("cell")
    growth = {}
    for key, values in size.sweeps.items():
        names = [f"sweep/{sweep_model(key, value)}/{TRACTABLE}" for value in values]
        growth[key] = beside_bounds.loc[names].assign(value=values)
    fits = {model: results.rows("features", f"curves/{model}/{TRACTABLE}") for model in size.models}
    drawn = {
        "curves": figures.draw_models({model: learners("curves", model) for model in size.models}),
        "sweeps": figures.draw_growth(growth, size.sweep_episodes),
        "features": figures.draw_features(fits),
        "timing": figures.draw_timing(results.tables["timing"]),
    }
    for model in LONG:
        drawn[model] = figures.draw_run(learners("long", model), f"{model}, H = 50, grid planner")
    folder.write_report({"summary.csv": summary, **drawn})


def curves_by_cell(table: pd.DataFrame) -> dict[str, Curve]:
    """`table` has a row for each cell and seed, and a column for each episode kept."""
    rows = table.melt(["cell", "seed"], var_name="episode", value_name="regret").dropna()
    groups = rows.astype({"episode": int}).groupby("cell", sort=False)
    return {str(cell): Curve.of(group) for cell, group in groups}


def _summary(curves: dict[str, Curve]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "cell": cell,
            "episodes": curve.episodes[-1],
            "regret": curve.mean[-1],
            "half_width": curve.half_width[-1],
            "exponent": curve.exponent,
            "fitted_exponent": curve.fitted_exponent,
        }
        for cell, curve in curves.items()
    )


STUDY = Study(cells, report)

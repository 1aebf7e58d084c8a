"""`dczero reproduce regret`: its learners and models at each size, and its report."""

import dataclasses
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import pandas as pd

from dczero.experiments.figures import regret as figures
from dczero.experiments.figures.regret import Curve
from dczero.experiments.regret.config import RegretConfig
from dczero.experiments.studies.study import Measured, Record, Study, StudyCell, StudyFolder
from dczero.runs.config.loading import changed_keys, validate, with_values

TRACTABLE = "tractable_ldc_ucb"
# A label, and the settings that it stands for.
VARIANTS: dict[str, dict[str, Any]] = {
    TRACTABLE: {"agents": [TRACTABLE]},
    "radius_0": {"agents": [TRACTABLE], "radius_scale": 0},
    "theory": {"agents": [TRACTABLE], "constants": "theory"},
    **{
        name: {"agents": [name]}
        for name in ("greedy", "epsilon_greedy", "ucbvi", "ucbvi_augmented", "random")
    },
    "ldc_ucb": {"agents": ["ldc_ucb"]},
    "radius_0_wide_bonus": {
        "agents": [TRACTABLE],
        "radius_scale": 0,
        "reward_scale": 0.1,
        "transition_scale": 0.01,
    },
}
_ON_ONE_MODEL = {"ldc_ucb": "engagement", "radius_0_wide_bonus": "cultivate"}
_SWEEP_BASE = {"contexts": 2, "horizon": 3, "alpha": 0.9}
# The learners and the grid of each model at H = 50. Large features need a fine grid: the planner rounds in
# its own favour, so a coarse one would make even `greedy` optimistic.
LONG: dict[str, tuple[tuple[str, ...], dict[str, int]]] = {
    "long": ((TRACTABLE, "greedy", "ucbvi"), {}),
    "loyalty": (
        (TRACTABLE, "radius_0", "greedy", "epsilon_greedy", "ucbvi"),
        {"cells": 512, "radius_cells": 16},
    ),
}


@dataclasses.dataclass(frozen=True)
class Size:
    seeds: int
    episodes: int
    models: tuple[str, ...]
    learners: tuple[str, ...]
    sweep_episodes: int
    sweeps: dict[str, tuple[float, ...]]  # by key of `env`
    long_episodes: int
    timed_features: tuple[int, ...]
    timed_exact_horizons: tuple[int, ...]
    timed_grid_horizons: tuple[int, ...]


_LAPTOP = Size(
    seeds=20,
    episodes=10_000,
    models=("engagement", "cultivate", "random", "termdp"),
    learners=tuple(VARIANTS),
    sweep_episodes=1_000,
    sweeps={"contexts": (2, 3, 4, 5), "horizon": (2, 3, 4, 5), "alpha": (0.0, 0.5, 0.9, 1.0)},
    long_episodes=2_000,
    timed_features=(1, 2, 4, 8, 12, 16),
    timed_exact_horizons=(2, 4, 5, 6),
    timed_grid_horizons=(2, 10, 100, 1000),
)
_SMOKE = Size(
    seeds=2,
    episodes=100,
    models=("termdp",),
    learners=(TRACTABLE, "theory", "ucbvi"),
    sweep_episodes=100,
    sweeps={"alpha": (0.0, 1.0)},
    long_episodes=20,
    timed_features=(1, 4),
    timed_exact_horizons=(2, 3),
    timed_grid_horizons=(2, 8),
)
_FULL = dataclasses.replace(_LAPTOP, seeds=100, episodes=10**5, sweep_episodes=10**4, long_episodes=10**5)
SIZES = {"smoke": _SMOKE, "laptop": _LAPTOP, "full": _FULL}


@dataclasses.dataclass(frozen=True)
class RegretPlan:
    """Of one cell: a learner on one model, or, in a sweep, on a model for each seed."""

    study: str  # curves, sweep or long
    model: str
    learner: str
    settings: dict[str, Any]  # overrides of the default config

    @property
    def name(self) -> str:
        return f"{self.study}/{self.model}/{self.learner}"

    @property
    def config(self) -> RegretConfig:
        return validate(RegretConfig, with_values(self.settings))


def plan_cells(size: Size) -> list[RegretPlan]:
    """Each cell once, ordered so that neighbours share compiled code."""

    def cells(study: str, model: str, learners: Any, settings: dict[str, Any]) -> Iterator[RegretPlan]:
        for learner in learners:
            yield RegretPlan(study, model, learner, {"seeds": size.seeds} | settings | VARIANTS[learner])

    planned: list[RegretPlan] = []
    for model in size.models:
        learners = [name for name in size.learners if _ON_ONE_MODEL.get(name, model) == model]
        planned += cells("curves", model, learners, {"env.model": model, "episodes": size.episodes})
    for key, values in size.sweeps.items():
        for value in values:
            env = {"model": "random"} | _SWEEP_BASE | {key: value}
            planned += cells(
                "sweep", sweep_model(key, value), [TRACTABLE], {"env": env, "episodes": size.sweep_episodes}
            )
    for model, (names, grid) in LONG.items():
        long = {"env.model": model, "env.horizon": 50, "planner": "grid", "episodes": size.long_episodes}
        planned += cells("long", model, [name for name in names if name in size.learners], long | grid)
    return list({cell.name: cell for cell in planned}.values())


def sweep_model(key: str, value: float) -> str:
    """The name of the sweep's base model with one key changed."""
    env = _SWEEP_BASE | {key: value}
    return f"M={env['contexts'] - 1} H={env['horizon']} alpha={env['alpha']:g}"


class LearnerCell(StudyCell):
    def __init__(self, folder: StudyFolder, plan: RegretPlan) -> None:
        super().__init__(folder, plan.name)
        self.plan = plan

    def measure(self) -> Measured:
        from dczero.experiments.studies.regret_measurement import on_a_model_for_each_seed, on_one_model

        plan = self.plan
        if plan.study == "sweep":
            notes, tables = on_a_model_for_each_seed(plan.config, self.run_folder)
        else:
            notes, tables = on_one_model(plan.config, self.name, plan.learner == TRACTABLE, self.run_folder)
        settings = self.plan.config.model_dump(mode="json", exclude_none=True)
        return Measured({"version": metadata.version("dczero"), **notes, "settings": settings}, tables)

    def differences(self, record: Record) -> list[str]:
        """Goes through the config class, so that a key added since the cell ran counts as its default."""
        return list(changed_keys(validate(RegretConfig, record["settings"]), self.plan.config))


class TimingCell(StudyCell):
    def __init__(self, folder: StudyFolder, size: Size) -> None:
        super().__init__(folder, "timing")
        self.settings = {
            "features": list(size.timed_features),
            "exact": list(size.timed_exact_horizons),
            "grid": list(size.timed_grid_horizons),
        }

    def measure(self) -> Measured:
        from dczero.experiments.studies.regret_measurement import time_planning

        record = {"version": metadata.version("dczero"), "settings": self.settings}
        return Measured(record, {"timing": time_planning(**self.settings)})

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

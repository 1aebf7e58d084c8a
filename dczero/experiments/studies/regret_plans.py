"""The runs behind `dczero reproduce regret`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from dczero.config.loading import validate, with_values
from dczero.config.regret import RegretConfig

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

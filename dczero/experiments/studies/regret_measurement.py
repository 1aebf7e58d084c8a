"""Measures the cells of `dczero reproduce regret`: a learner's regret, and the planners' time."""

import functools
import itertools
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from dczero.core.intervals import mean_interval
from dczero.experiments.regret.config import RegretConfig, check_size
from dczero.experiments.regret.experiment import RegretExperiment
from dczero.experiments.regret.learners import build_evaluator, build_learner, run_learner
from dczero.experiments.studies.study import Measured
from dczero.runs.tabular_models import build_model
from dczero.runs.terminal import progress
from envs.tabular_model import TabularModel, load_model
from tabular.exact_planner import plan_exact
from tabular.feature_vector import pack
from tabular.grid_planner import plan_grid
from tabular.regret import Regret, measure_regret
from tabular.short_axes import context_weights
from tabular.tables import Tables
from tabular.theorems import regret_bounds
from tabular.threshold import optimistic_value
from tabular.tractable_ldc_ucb import Estimate

BOXES = 256  # timed at once, since one takes less than a call does
CELLS = 1024  # of the timed grid planner


def on_one_model(config: RegretConfig, name: str, watches_features: bool, folder: Path) -> Measured:
    """Leaves the whole curves in `folder`, as `dczero regret` would."""
    model = build_model(config.env)
    check_size(config, model)
    evaluator = build_evaluator(config, model)
    fits: list[dict[str, float]] = []
    refitted_at = 0

    def watch(done: int, states: Any) -> None:
        nonlocal refitted_at
        report(done)
        if watches_features and refitted_at:
            fits.append({"episode": refitted_at} | _fit_quality(model, states.estimate, len(config.seeds)))
        refitted_at = done

    with progress(name, config.episodes) as report:
        regret = run_learner(build_learner(config.agents[0], config, model), config, evaluator, watch)
    RegretExperiment(folder, config).add(config.agents[0], regret)
    notes = {
        "optimal": float(evaluator.optimal),
        "optimal_error": float(evaluator.optimal_error),
        "standard_error": float(np.linalg.norm(regret.standard_error[:, -1]) / len(config.seeds)),
    }
    tables = {"regret": _regret_rows(config, regret.cumulative)}
    if fits:
        tables["features"] = pd.DataFrame(fits)
    return Measured(notes, tables)


def on_a_model_for_each_seed(config: RegretConfig, folder: Path) -> Measured:
    """With one model for each setting, a sweep would show one draw's chance."""
    configs = [
        config.model_copy(update={"seeds": (seed,), "env": config.env.model_copy(update={"seed": seed})})
        for seed in config.seeds
    ]
    models = [build_model(alone.env) for alone in configs]
    learners = [build_learner(config.agents[0], config, model) for model in models]
    evaluators = [build_evaluator(config, model) for model in models]
    regret = measure_regret(learners, evaluators, config.episodes, config.seeds)
    for place, alone in enumerate(configs):
        own = Regret(regret.cumulative[[place]], regret.standard_error[[place]])
        RegretExperiment(folder / f"seed={config.seeds[place]}", alone).add(config.agents[0], own)
    bounds = [regret_bounds(model, config.episodes) for model in models]
    first, second = np.exp(np.log(bounds).mean(0))
    theorems = pd.DataFrame([{"theorem_4_1": first, "theorem_5_7": second}])
    return Measured({}, {"regret": _regret_rows(config, regret.cumulative), "theorems": theorems})


def _regret_rows(config: RegretConfig, cumulative: np.ndarray) -> pd.DataFrame:
    """At episodes 1, 2, 3, 5, 10, 20, ..., which keeps the table small enough to ship."""
    episodes = np.outer(10 ** np.arange(len(str(config.episodes))), [1, 2, 3, 5]).ravel()
    episodes = episodes[episodes <= config.episodes]
    return pd.DataFrame(
        cumulative[:, episodes - 1], pd.Index(config.seeds, name="seed"), episodes
    ).reset_index()


def _fit_quality(model: TabularModel, estimate: Estimate, seeds: int) -> dict[str, float]:
    """Means over the features that the data says anything about, then over the seeds."""
    features, radius, visits = (np.asarray(field)[:seeds] for field in estimate)
    error = np.abs(features - np.asarray(pack(model.initial_sigma, model.features)))  # [seeds, M, D]
    radius = np.broadcast_to(radius[:, None], error.shape)
    visited = visits[:, None] > 0
    quality: dict[str, float] = {}
    for name, values in ("error", error), ("radius", radius), ("coverage", error <= radius):
        mean, half_width = mean_interval(values.mean((1, 2), where=visited))
        quality |= {name: float(mean), f"{name}_half_width": float(half_width)}
    return quality


def time_planning(features: list[int], exact: list[int], grid: list[int]) -> pd.DataFrame:
    """Seconds for one box as M grows, and for one plan in the model `long` as H grows."""
    rows = []
    rng = np.random.default_rng(0)
    for count in features:
        q = rng.random((count + 1, BOXES), np.float32)
        lower = -rng.random((count, BOXES), np.float32)
        boxes = jax.device_put((q, lower, lower + 1, 1.0))
        rows.append(("threshold", count, best_seconds(optimistic_value, *boxes) / BOXES))
        rows.append(("corners", count, best_seconds(_best_corner, *boxes) / BOXES))
    for method, planner, horizons in (
        ("exact", plan_exact, exact),
        ("grid", functools.partial(plan_grid, cells=CELLS), grid),
    ):
        for horizon in horizons:
            rows.append(
                (method, horizon, best_seconds(planner, Tables.of(load_model("long", horizon=horizon))))
            )
    return pd.DataFrame(rows, columns=["method", "size", "seconds"])


def best_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """The quickest of five calls, compilation apart."""
    compiled = jax.jit(function).lower(*arguments).compile()
    return min(timeit.repeat(lambda: jax.block_until_ready(compiled(*arguments)), number=1, repeat=5))


def _best_corner(q: Array, lower: Array, upper: Array, temperature: float) -> Array:
    """`optimistic_value` by trying all 2^M corners, with the same arithmetic for each."""
    raised = np.array(list(itertools.product([False, True], repeat=len(lower)))).T[..., None]
    weights = context_weights(list(map(jnp.where, raised, upper, lower)), temperature)
    return jnp.max(sum(map(jnp.multiply, weights, q)) / sum(weights), 0)

"""The tabular model that an `env` section names: a generator, a shipped model or a file; and its values."""

import inspect
import math
import os

import tabular
from dczero.runs.config.env import EnvConfig
from envs.errors import InputError
from envs.generators import GENERATORS
from envs.markov_dcmdp import MarkovDcmdp
from envs.tabular_model import TabularModel, load_model, shipped_models
from tabular import limits

_ANY_MODEL = {"horizon", "alpha", "temperature"}
_GENERATORS_ONLY = {"states", "actions", "contexts", "per_step", "feature_scale"}


def build_model(config: EnvConfig) -> TabularModel:
    if config.model is None:
        raise InputError("env.model is not set")
    settings = config.model_dump(include=_ANY_MODEL | _GENERATORS_ONLY, exclude_none=True)
    if config.model in GENERATORS:
        generate = GENERATORS[config.model]
        for key in sorted(settings.keys() - inspect.signature(generate).parameters.keys()):
            raise InputError(f"env.{key} does not apply to the generator '{config.model}'")
        model = generate(config.seed, **settings)
        return model.to_logistic() if isinstance(model, MarkovDcmdp) else model
    for key in sorted(settings.keys() & _GENERATORS_ONLY):
        raise InputError(f"env.{key} cannot change a model file")
    try:
        return load_model(config.model, **settings)
    except InputError as error:
        if config.model in shipped_models() or os.path.isfile(os.path.expanduser(config.model)):
            raise
        raise InputError(f"{error}; the generators are {', '.join(GENERATORS)}") from None


def solve(config: EnvConfig, planner: str, radius: float, cells: int | None) -> dict[str, float]:
    """What `dczero solve --json` prints. A model that is too large is refused before JAX loads."""
    model = build_model(config)
    if planner == "exact":
        limits.check_exact(model, "--planner grid")
        values = {
            "optimal": tabular.solve_exact(model).value,
            "uniform": tabular.policy_value(model, tabular.UniformPolicy(model.num_actions)),
            "optimistic": tabular.solve_exact(model, radius).value,
        }
    else:
        cells = limits.checked_cells(model, cells, "--cells", kept=False)
        values = tabular.bracket_value(model, cells=cells)._asdict()
        if radius:
            values["optimistic"] = tabular.bracket_value(model, radius, cells).upper
    if not all(map(math.isfinite, values.values())):
        raise InputError(
            f"{config.model}: the value is not finite in float32; scale its rewards or features down"
        )
    return values

"""The environments for Gymnasium. Importing this package registers them."""

from typing import Any

import gymnasium

from dczero.gym.env import GymEnv, GymVectorEnv
from dczero.gym.simulator import Recipe
from dczero.runs.config.env import EnvConfig
from dczero.runs.config.loading import validate
from dczero.runs.env_source import load_source
from envs.errors import InputError
from envs.generators import GENERATORS
from envs.movielens import DYNAMICS
from envs.tabular_model import shipped_models
from envs.user_code import SHIPPED

__all__ = ["GymEnv", "GymVectorEnv"]


def _make(**keys: Any) -> GymEnv:
    return GymEnv(_recipe(**keys))


def _make_vector(num_envs: int, **keys: Any) -> GymVectorEnv:
    if "max_episode_steps" in keys:
        raise InputError('set horizon in place of max_episode_steps, or pass vectorization_mode="sync"')
    return GymVectorEnv(_recipe(**keys), num_envs)


def _recipe(render_mode: str | None = None, **keys: Any) -> Recipe:
    """`keys` are those of a config's `env` section. Some libraries always ask to render; nothing is drawn."""
    config = validate(EnvConfig, keys)
    return Recipe(config, load_source(config))


def _register(title: str, **keys: str) -> None:
    gymnasium.register(
        f"dczero/{title}-v0", f"{__name__}:_make", vector_entry_point=f"{__name__}:_make_vector", kwargs=keys
    )


def _register_all() -> None:
    names = {"dynamics": DYNAMICS, "model": [*shipped_models(), *GENERATORS], "factory": SHIPPED}
    for key, choices in names.items():
        for name in choices:
            _register(name.title().replace("_", ""), **{key: name})
    _register("Custom")


_register_all()

"""The tabular model that an `env` section names."""

from dczero.config.env import EnvConfig
from envs.errors import InputError
from envs.model_file import load_model
from envs.tabular_model import TabularModel


def build_model(config: EnvConfig) -> TabularModel:
    if config.model is None:
        raise InputError("env.model is not set")
    for key in ("states", "actions", "contexts"):
        if getattr(config, key) is not None:
            raise InputError(f"env.{key} cannot change a model file")
    changes = config.model_dump(include={"horizon", "alpha", "temperature"}, exclude_none=True)
    return load_model(config.model, **changes)

"""Tabular models from files: a user's own, or a shipped one by name."""

import inspect
import os
from pathlib import Path
from typing import Any

from envs.documents import key_name, read_document
from envs.errors import InputError, suggestion
from envs.tabular_model import TabularModel

SHIPPED = Path(__file__).parent / "models"


def shipped_models() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.json"))


def load_model(source: str | Path, **changes: Any) -> TabularModel:
    """The model in a JSON or YAML file, or a shipped one. `changes` replace keys of the file."""
    path = Path(os.path.expanduser(source))
    if isinstance(source, str) and key_name(source) in shipped_models():
        path = SHIPPED / f"{key_name(source)}.json"
    if not path.is_file():
        raise InputError(f"{source}: no such model file; the shipped ones are {', '.join(shipped_models())}")
    document = read_document(path) | changes
    keys = inspect.signature(TabularModel.create).parameters
    try:
        for key in document:
            if key not in keys:
                raise InputError(f"unknown key {key[:80]!r}{suggestion(key[:80], keys)}")
        document = {key: value for key, value in document.items() if value is not None}
        for key, parameter in keys.items():
            if parameter.default is parameter.empty and key not in document:
                raise InputError(f"the key '{key}' is missing or has no value")
        return TabularModel.create(**document)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None

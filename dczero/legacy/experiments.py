"""The files of `dczero regret` and `dczero reproduce` in any format. Format 1 recorded no checksums."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dczero.config.regret import RegretConfig
from dczero.legacy import format_1_experiments as format_1
from dczero.runs.folder import damaged_files, is_recorded, read_stored


def regret_config(path: Path) -> bytes:
    if not is_recorded(path.parent, path.name):
        format_1.check_regret_config(path)
    return read_stored(path.parent, path.name) or b""


def had_this_model(path: Path, config: RegretConfig, document: bytes) -> bool:
    """Whether that is what was written to `path`, whatever has become of the file."""
    if is_recorded(path.parent, path.name):
        return is_recorded(path.parent, path.name, document)
    return format_1.regret_model(path, config) in (None, json.loads(document))


def model_is_whole(path: Path, config: RegretConfig) -> bool:
    if is_recorded(path.parent, path.name):
        return path.name not in damaged_files(path.parent)
    return format_1.regret_model(path, config) is not None


def check_regret_table(path: Path, config: RegretConfig, episodes: np.ndarray) -> None:
    if not is_recorded(path.parent, path.name):
        format_1.check_regret_table(path, config, episodes)


def unrecorded_study(records: Path) -> tuple[dict[str, Any], dict[str, pd.DataFrame], tuple[str, ...]] | None:
    """As `format_1.read_study`, unless the folder's marker vouches for its `records`."""
    return None if is_recorded(records.parent, records.name) else format_1.read_study(records.parent)

"""What a training run keeps where, and whether a config may use a folder. Imports no JAX."""

import json
from pathlib import Path
from typing import Any

from dczero.config.loading import changed_keys, load_config
from dczero.config.train import TrainConfig
from dczero.runs.folder import check_folder, folder_kind
from envs.errors import InputError

KIND = "train"
CONFIG = "config.yaml"
VERSIONS = "versions.json"
METRICS = "metrics.csv"
RESULTS = "results.json"  # written last, so it marks a finished run
WEIGHTS = "weights.npz"
MODEL = "model.json"
EMBEDDINGS = "embeddings.npz"
FACTORY = "environment.py"
FACTORY_ORIGIN = "environment_path.txt"
CURVE = "learning_curve"
CHECKPOINTS = "checkpoints"
TENSORBOARD = "tensorboard"


def stored_config(folder: Path) -> TrainConfig:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if folder_kind(folder) != KIND or not (folder / CONFIG).is_file():
        raise InputError(f"{folder} holds no run of `dczero train`")
    return load_config(TrainConfig, folder / CONFIG)


def check_resumable(folder: Path, config: TrainConfig) -> None:
    """Refuses a folder unless it is new, or holds this run with at most as many `steps`."""
    check_folder(folder, KIND)
    if not (folder / CONFIG).is_file():
        return
    stored = stored_config(folder)
    changes = [
        f"{key} ({old} there, {new} now)"
        for key, (old, new) in changed_keys(stored, config).items()
        if key != "steps" or new < old
    ]
    if changes:
        raise InputError(
            f"{folder} holds a run that differs in {', '.join(changes)}; only `steps` may be raised, so "
            "choose another --out"
        )


def finished_results(folder: Path, config: TrainConfig) -> dict[str, Any] | None:
    """The final comparison, if the run in `folder` has done all of `config.steps`."""
    try:
        results = json.loads((folder / RESULTS).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return results if results["steps"] >= config.steps else None


def is_finished(folder: Path, config: TrainConfig) -> bool:
    return finished_results(folder, config) is not None

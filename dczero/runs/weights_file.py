"""The trained weights of all seeds, as plain NumPy arrays."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dczero.runs.folder import write_whole
from dczero.runs.named_arrays import fill_tree, name_arrays
from dczero.training.acting import Weights
from envs.errors import InputError, newer_format

FORMAT_VERSION = 1


def save_weights(path: Path, weights: Weights, steps: int) -> None:
    file = io.BytesIO()
    arrays: dict[str, Any] = name_arrays(weights)
    np.savez(file, format_version=FORMAT_VERSION, steps=steps, **arrays)
    write_whole(path, file.getvalue())


def load_weights(path: Path, template: Weights) -> tuple[Weights, int]:
    """The weights, and the environment steps that they were trained for."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; the run has saved no weights yet")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            version = int(stored["format_version"])
            if version <= FORMAT_VERSION:
                return fill_tree(template, stored), int(stored["steps"])
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged, or does not belong to the config beside it") from None
    raise newer_format(path, version)

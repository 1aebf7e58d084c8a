"""A run's latest estimate, by which `dczero advise` chooses its policy. Imports no JAX."""

import hashlib
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dczero.runs.folder import Damaged, write_whole
from envs.errors import newer_format

ESTIMATE, PAGE, IMITATION = "estimate.json", "estimate.html", "estimate.npz"
FORMAT_VERSION = 2
_REMEDY = "run `dczero estimate` again, or delete estimate.json"


def keep_estimate(
    folder: Path, result: dict[str, Any], imitation: Mapping[str, Any], seed: int, steps: int
) -> None:
    """`seed` and `steps` say which weights it is of. `imitation` has any of the log's policy."""
    fields: dict[str, Any] = {"format_version": FORMAT_VERSION, "seed": seed, "steps": steps}
    if imitation:
        np.savez(stream := io.BytesIO(), allow_pickle=False, **imitation)
        write_whole(folder / IMITATION, stream.getvalue())
        fields["imitation"] = hashlib.sha256(stream.getvalue()).hexdigest()
    write_whole(folder / ESTIMATE, json.dumps(fields | result, indent=1) + "\n")


def kept_estimate(folder: Path, seed: int, steps: int) -> dict[str, Any] | None:
    """None unless it is of these weights. The marker does not list the file, so that a user can delete it."""
    if not (path := folder / ESTIMATE).is_file():
        return None
    try:
        kept = json.loads(path.read_bytes())
        if (version := kept["format_version"]) <= FORMAT_VERSION:
            return kept if (kept["seed"], kept["steps"]) == (seed, steps) else None
    except (ValueError, KeyError, TypeError):
        raise Damaged(path, _REMEDY) from None
    raise newer_format(path, version)


def kept_imitation(folder: Path, kept: Mapping[str, Any] | None) -> dict[str, np.ndarray]:
    if not (checksum := kept and kept.get("imitation")):
        return {}
    path = folder / IMITATION
    if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != checksum:
        raise Damaged(path, _REMEDY)
    return dict(np.load(io.BytesIO(content), allow_pickle=False))

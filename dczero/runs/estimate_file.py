"""A run's latest estimate, by which `dczero advise` chooses its policy. Imports no JAX."""

import json
from pathlib import Path
from typing import Any

from dczero.runs.folder import Damaged, write_whole
from envs.errors import newer_format

ESTIMATE, PAGE, FORMAT_VERSION = "estimate.json", "estimate.html", 1


def keep_estimate(folder: Path, result: dict[str, Any], seed: int, steps: int) -> None:
    """`seed` and `steps` say which weights it is of."""
    fields = {"format_version": FORMAT_VERSION, "seed": seed, "steps": steps}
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
        raise Damaged(path, "run `dczero estimate` again, or delete it") from None
    raise newer_format(path, version)

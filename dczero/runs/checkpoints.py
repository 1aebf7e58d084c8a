"""Checkpoints: one orbax folder for each, named by its iteration, with a checksum over all of it."""

import hashlib
import json
import logging
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from dczero.runs.named_arrays import fill_tree, name_arrays
from dczero.runs.terminal import say
from dczero.training.learning import LearnerState
from envs.errors import InputError, newer_format

FORMAT_VERSION = 1
Row = dict[str, float]

# orbax logs, at length, the failures that are reported here in one line.
logging.getLogger("absl").setLevel(logging.CRITICAL)


class Checkpoint(NamedTuple):
    """All of a run. An iteration plays whole episodes, so between two no environment is in progress, and
    every key follows from the seed and `iteration`."""

    iteration: int
    state: LearnerState
    rows: list[Row]  # of metrics.csv


def save_checkpoint(folder: Path, checkpoint: Checkpoint, keep: int) -> None:
    """orbax writes under another name and renames. Older checkpoints go only after that."""
    progress = {"iteration": checkpoint.iteration, "rows": checkpoint.rows}
    arrays = name_arrays(checkpoint.state) | {
        "progress": np.frombuffer(json.dumps(progress).encode(), np.uint8),
        "format_version": np.array([FORMAT_VERSION]),
    }
    path = folder / str(checkpoint.iteration)
    folder.mkdir(exist_ok=True)
    if path.exists():
        # The restore passed it over as damaged.
        _discard(path)
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(path.absolute(), arrays | {"checksum": _checksum(arrays)})
    except Exception as error:  # orbax and tensorstore report a full disk under several types
        raise OSError(
            f"could not save {path} ({_first_line(error)}); the last checkpoint is intact"
        ) from None
    finally:
        for unfinished in folder.glob("*-tmp*"):
            shutil.rmtree(unfinished, ignore_errors=True)
    for iteration in [each for each in _iterations(folder) if each <= checkpoint.iteration][keep:]:
        _discard(folder / str(iteration))


def restore_checkpoint(folder: Path, template: LearnerState) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if none was ever saved."""
    iterations = _iterations(folder)
    for iteration in iterations:
        path = folder / str(iteration)
        try:
            return _read(path, template)
        except InputError:
            raise
        except Exception as error:  # as above, for the many ways in which a file can be damaged
            say(f"warning: checkpoint {path} is damaged ({_first_line(error)}); trying the one before")
    if iterations:
        raise InputError(f"every checkpoint in {folder} is damaged; move that folder away to start over")
    return None


def _read(path: Path, template: LearnerState) -> Checkpoint:
    with _checkpointer() as checkpointer:
        arrays = checkpointer.restore(path.absolute())
    if not np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
        raise ValueError("its checksum is wrong")
    if (version := arrays["format_version"][0]) > FORMAT_VERSION:
        raise newer_format(path, version)
    progress = json.loads(arrays["progress"].tobytes())
    return Checkpoint(progress["iteration"], fill_tree(template, arrays), progress["rows"])


def _checkpointer() -> Any:
    # The arrays are whole on every host, so no host waits for another.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _iterations(folder: Path) -> list[int]:
    return sorted((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), reverse=True)


def _discard(path: Path) -> None:
    # Renamed first, so that a kill cannot leave half a checkpoint under a good name.
    doomed = path.with_name(f"{path.name}.old-tmp")
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(path.rename(doomed))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [")[0][:300] or type(error).__name__

"""What a run has learnt, on disk: its checkpoints, its weights, and the weights that it started from.

Each is a NumPy archive, whose parts have checksums. A checkpoint has a folder named by its iteration.
"""

import io
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from dczero.core.trainer import Learnt, Trainer
from dczero.runs import hosts, run_folder
from dczero.runs.config.train import TrainConfig
from dczero.runs.folder import replacing, store
from dczero.runs.metrics import Row, Tally, in_order
from dczero.runs.named_arrays import (
    FORMAT_VERSION,
    UNREADABLE,
    Arrays,
    Contents,
    fill_tree,
    misfit,
    name_leaves,
    with_horizon_of,
)
from dczero.runs.terminal import say
from envs.errors import InputError, newer_format
from envs.user_code import users_code

FILE = "state.npz"
_SAVING = "saving-tmp"


class Checkpoint(NamedTuple):
    """All of a run. An iteration plays whole episodes, so between two no environment is in progress, and
    every key follows from the seed and its count of iterations."""

    iteration: int  # of the run; a seed whose episodes are long takes part in fewer
    learnt: Learnt
    rows: list[Row]  # of metrics.csv
    tallies: tuple[Tally, ...] = ()  # by seed
    weights_format: int = FORMAT_VERSION  # less only for an older agent, which learns no more

    @property
    def seeds(self) -> list[int]:
        return _seeds(self.rows)

    @property
    def steps(self) -> int:
        """What every seed has played at least."""
        return min(tally.steps for tally in self.tallies)

    def with_seeds(self, seeds: tuple[int, ...], other: "Checkpoint | None" = None) -> "Checkpoint":
        """Those seeds, in that order, taken from this checkpoint and another."""
        both = [self, other] if other else [self]
        held = [seed for each in both for seed in each.seeds]
        if held == list(seeds) and not other:
            return self
        order = [held.index(seed) for seed in seeds]
        learnt = jax.tree.map(lambda *parts: np.concatenate(parts)[order], *(each.learnt for each in both))
        rows = [row for each in both for row in each.rows if row["seed"] in seeds]
        tallies = [tally for each in both for tally in each.tallies]
        ordered = tuple(tallies[place] for place in order)
        return self._replace(learnt=learnt, rows=in_order(rows, seeds), tallies=ordered)


def save_checkpoint(folder: Path, checkpoint: Checkpoint, config: TrainConfig) -> None:
    """It is written under another name and then renamed. Older checkpoints go only after that."""
    progress = {
        "iteration": checkpoint.iteration,
        "rows": checkpoint.rows,
        "tallies": checkpoint.tallies,
        "config": config.model_dump(mode="json"),
    }
    arrays: dict[str, Any] = name_leaves(checkpoint.learnt) | {
        "progress": np.frombuffer(json.dumps(progress).encode(), np.uint8)
    }
    path = folder / str(checkpoint.iteration)
    saving = folder / _SAVING
    try:
        saving.mkdir(parents=True, exist_ok=True)
        with replacing(saving / FILE) as unfinished, unfinished.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, **arrays)
        if path.is_dir():
            (saving / FILE).replace(path / FILE)
        else:
            saving.rename(path)
    except OSError as error:
        raise OSError(f"could not save {path} ({error.strerror}); the last checkpoint is intact") from None
    finally:
        for leftover in folder.glob("*-tmp*"):
            shutil.rmtree(leftover, ignore_errors=True)
    newest_first = [each for each in _iterations(folder) if each <= checkpoint.iteration]
    for iteration in newest_first[config.checkpoint.keep :]:
        # Renamed first, so that a kill cannot leave half a checkpoint under a good name.
        shutil.rmtree((folder / str(iteration)).rename(folder / f"{iteration}.old-tmp"))


def restore_checkpoint(
    folder: Path, template: Learnt, config: TrainConfig, trainer: Trainer | None = None
) -> Checkpoint | None:
    """The newest checkpoint that is whole, with whichever seeds it has, or None if there is none at all.

    Given the `trainer`, that of an earlier format comes as its agent needs it.
    """
    iterations = _iterations(folder)
    for iteration in iterations:
        path = folder / str(iteration)
        try:
            return _read(path, template, config, trainer)
        except InputError:
            raise
        except Exception as error:  # a file can be damaged in many ways, and each raises its own
            cause = str(error).partition("\n")[0].partition(" [")[0][:120] or type(error).__name__
            say(f"warning: passed over the checkpoint {path}, which is damaged ({cause})")
    if iterations:
        raise InputError(
            f"every checkpoint in {folder} is damaged, so the run cannot go on; choose another --out"
        )
    return None


def _read(path: Path, template: Learnt, config: TrainConfig, trainer: Trainer | None) -> Checkpoint:
    upgrade = run_folder.upgrade(path.parent.parent)
    if (path / FILE).exists():
        arrays, progress = _read_archive(path)
    else:
        arrays, progress = upgrade.checkpoint_without_archive(path, template)
    saved_with = upgrade.checkpoint_config(progress.get("config"), config)
    if changes := run_folder.harmful_changes(saved_with, config):
        raise ValueError(f"it is of another run, with {changes[0]}")
    if trainer:
        arrays, progress = upgrade.checkpoint((arrays, progress), saved_with, trainer)
    rows = progress["rows"]
    tallies = tuple(Tally(*tally) for tally in progress.get("tallies", ()))
    learnt = fill_tree(template, arrays, len(_seeds(rows)))
    return Checkpoint(
        progress["iteration"], learnt, rows, tallies, progress.get("weights_format", FORMAT_VERSION)
    )


def _read_archive(path: Path) -> Contents:
    with (path / FILE).open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
        if stored.zip is None or stored.zip.testzip():
            raise ValueError("its checksum is wrong")
        if (version := int(stored["format_version"])) > FORMAT_VERSION:
            raise newer_format(path, version)
        arrays = dict(stored)
    return arrays, json.loads(arrays["progress"].tobytes())


def _seeds(rows: list[Row]) -> list[int]:
    return list(dict.fromkeys(int(row["seed"]) for row in rows))


def _iterations(folder: Path) -> list[int]:
    return sorted((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), reverse=True)


class StoredWeights(NamedTuple):
    arrays: Arrays  # by today's names; the first axis runs over `seeds`
    seeds: list[int]
    steps: int  # for which they were trained
    version: int = FORMAT_VERSION  # in which they were learnt

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        entries: dict[str, Any] = {"format_version": self.version, "steps": self.steps, "seeds": self.seeds}
        entries.update(self.arrays)
        np.savez(file, **entries)
        return file.getvalue()


def save_weights(folder: Path, checkpoint: Checkpoint) -> None:
    arrays = name_leaves({"weights": checkpoint.learnt.weights})
    stored = StoredWeights(arrays, checkpoint.seeds, checkpoint.steps, checkpoint.weights_format)
    store(folder, run_folder.WEIGHTS, stored.to_bytes())


def read_weights(folder: Path, seeds: Sequence[int]) -> StoredWeights:
    """`seeds` are those of the run's config."""
    path = folder / run_folder.WEIGHTS
    if (content := run_folder.read_file(folder, run_folder.WEIGHTS)) is None:
        raise InputError(f"{path}: no such file; the run has saved no weights yet")
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as stored:
            if (version := int(stored["format_version"])) <= FORMAT_VERSION:
                arrays, held = run_folder.upgrade(folder).weights_and_seeds(stored, seeds)
                return StoredWeights(arrays, held, int(stored["steps"]), version)
    except UNREADABLE:
        raise run_folder.damage(folder, run_folder.WEIGHTS) from None
    raise newer_format(path, version)


def load_weights(folder: Path, stored: StoredWeights, trainer: Trainer) -> tuple[Any, int]:
    """The weights of the trainer's seeds, and the environment steps that they were trained for."""
    template = {"weights": trainer.shapes().weights}
    try:
        weights = fill_tree(template, stored.arrays, len(stored.seeds))["weights"]
        order = [stored.seeds.index(seed) for seed in trainer.seeds.tolist()]
    except UNREADABLE:
        path = folder / run_folder.WEIGHTS
        raise InputError(f"{path} is damaged, or does not belong to the config beside it") from None
    return jax.tree.map(lambda part: part[order], weights), stored.steps


def inherited_weights(content: bytes, trainer: Trainer) -> Any:
    """Those of the trainer's seeds. Refuses weights that are not the agent's in name and shape.

    Which weights a seed gets does not depend on the run's other seeds, so more can be added later.
    """
    with np.lib.npyio.NpzFile(io.BytesIO(content)) as stored:
        version = int(stored["format_version"])
        held = stored["seeds"].tolist()
        order = [held.index(seed) if seed in held else seed % len(held) for seed in trainer.seeds.tolist()]
        arrays: Arrays = {name: stored[name][order] for name in stored if name.startswith("weights")}
    template = {"weights": trainer.shapes().weights}
    arrays = with_horizon_of(template, arrays)
    if fault := misfit(arrays, template):
        run_folder.upgrade(Path()).refuse_frozen_start(arrays, version)
        raise InputError(
            f"start_from: those weights do not fit this agent in this environment ({fault}); keep the other "
            "run's agent, network sizes and kind of observation"
        )
    return fill_tree(template, arrays, len(order))["weights"]


def first_learnt(content: bytes | None, trainer: Trainer) -> Learnt:
    """What the trainer's seeds have before their first iteration."""
    if content is None:
        return trainer.init()
    fresh = hosts.to_host(trainer.init())
    weights = inherited_weights(content, trainer)
    with users_code("agent.name"):
        state = jax.device_get(jax.vmap(trainer.agent.inherit)(weights, fresh.state))
    if fault := misfit(name_leaves({"state": state}), {"state": fresh.state}):
        raise InputError(f"agent.name: inherit must keep the state's shapes and types ({fault})")
    return trainer.place(fresh._replace(weights=weights, state=state))

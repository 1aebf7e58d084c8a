"""Older weights and checkpoints. In format 1, arrays were named after Flax's and optax's classes."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dczero.runs.named_arrays import Arrays, Contents, name_leaves

_CPU_SECONDS = "dczero/cpu_seconds"
_MOST_BLOCKS = 16  # of a Transformer

_LAYERS = {
    r"^members\.networks\.params\.": "ensemble.features.",
    r"^members\.memory$": "ensemble.alpha",
    r"^members\.": "ensemble.",
    r"^model\.params\.": "model.",
    r"(features|stand_in)\.Dense_0": r"\1.input",
    r"encoder\.Dense_0": "encoder",
    r"encoder\.Dense_1": "encoder.keys",
    r"(transitions?)\.Dense_0": r"\1.hidden",
    r"(transitions?)\.Dense_1": r"\1.output",
    r"representation\.layers_0": "representation.input",
    r"representation\.layers_2": "representation.output",
    r"MultiHeadDotProductAttention_": "attention_",
    **{
        rf"prediction\.Dense_{number}": f"prediction.{name}"
        for number, name in enumerate(("actions", "summary", "pooled", "policy", "value"))
    },
}
_REPLAY = {
    r"percept\.shared": "shared",
    r"percept\.": "slate.",
    r"feedback\.": "",
    r"policy_target": "policy",
    r"episodes\.value_target": "value_target",
}


def weights_and_seeds(stored: Arrays, seeds: Sequence[int]) -> tuple[Arrays, list[int]]:
    if int(stored["format_version"]) == 1:
        return _renamed_weights(stored), list(seeds)
    return {name: stored[name] for name in stored if name.startswith("weights")}, stored["seeds"].tolist()


def with_tallies(progress: dict[str, Any], steps_per_iteration: int) -> dict[str, Any]:
    """Before format 3 all iterations counted alike, and a checkpoint had no tallies."""
    if progress.get("tallies"):
        return progress
    iteration = progress["iteration"]
    rows = progress["rows"]
    latest = {_CPU_SECONDS: rows[-1].get(_CPU_SECONDS, 0.0)}
    tally = iteration, iteration * steps_per_iteration, latest
    return progress | {"tallies": [tally] * len({row["seed"] for row in rows})}


def _renamed_weights(old: Arrays) -> dict[str, np.ndarray]:
    names = [name for name in old if name.startswith(("model.", "members."))]
    return {f"weights.{new}": old[name] for name, new in _new_names(names).items()}


def read_checkpoint(path: Path, template: Any) -> Contents:
    """One of format 1, which is a folder of arrays. `template` has the shapes that today's arrays have."""
    if not (path / "_METADATA").exists():
        raise FileNotFoundError("it has no arrays")
    shapes = {name: leaf.shape for name, leaf in name_leaves(template).items()}
    old = _restore(path)
    weights = {
        name.removeprefix("weights."): part for name, part in old.items() if name.startswith("weights.")
    }
    arrays = _renamed_weights(weights)
    names = _new_names(list(weights))

    # The model's moments were one vector each, in the order of the old names.
    model = sorted((name for name in weights if name.startswith("model.")), key=lambda name: name.split("."))
    ends = np.cumsum([weights[name][0].size for name in model])
    for moment, new in ("mu", "mean"), ("nu", "mean_square"):
        for name, part in zip(
            model, np.split(old[f"model_optimizer.1.0.{moment}"], ends[:-1], 1), strict=True
        ):
            layer = names[name].removeprefix("model.")
            arrays[f"state.model_moments.{new}.{layer}"] = part.reshape(weights[name].shape)
        for name in weights.keys() - set(model):
            layer = names[name].removeprefix("ensemble.")
            before = name.removeprefix("members.")
            arrays[f"state.ensemble_moments.{new}.{layer}"] = old[f"ensemble_optimizer.0.{moment}.{before}"]
    arrays["state.model_moments.updates"] = old["model_optimizer.1.0.count"]
    arrays["state.ensemble_moments.updates"] = old["ensemble_optimizer.0.count"]

    for name in filter(lambda name: name.startswith("replay."), old):
        new = "state." + _renamed(name, _REPLAY)
        # A slate that cannot change was stored at every step, and is now stored once.
        arrays[new] = old[name][:, :, : shapes[new][2]] if ".slate." in new and new in shapes else old[name]

    progress = json.loads(old["progress"].tobytes())
    rows = [row | {"wall_time": path.stat().st_mtime} for row in progress["rows"]]
    return arrays, progress | {"rows": rows}


def _new_names(names: list[str]) -> dict[str, str]:
    """Flax numbered a reader's layers in the order in which they were made, the outer call's first."""
    if "model.params.representation.positions" in names:
        reader = {"Dense_0": "input"}
        for block in range(_MOST_BLOCKS):
            reader |= {
                f"Dense_{2 * block + 1}": f"output_{block}",
                f"Dense_{2 * block + 2}": f"hidden_{block}",
            }
            reader[f"LayerNorm_{2 * block}"] = f"attention_norm_{block}"
            reader[f"LayerNorm_{2 * block + 1}"] = f"hidden_norm_{block}"
    else:
        is_gru = "model.params.representation.recurrent" in names
        reader = {"Dense_0": "gates" if is_gru else "output", "Dense_1": "input"}
    rules = _LAYERS | {rf"representation\.{old}\.": f"representation.{new}." for old, new in reader.items()}
    return {name: _renamed(name, rules) for name in names}


def _renamed(name: str, rules: Mapping[str, str]) -> str:
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def _restore(path: Path) -> dict[str, np.ndarray]:
    """Orbax wrote a Zarr array for each name. Its own reader logs a traceback for each that is damaged."""
    import tensorstore

    # A copy, since tensorstore takes a backslash in a path for a separator.
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(path, Path(scratch, "checkpoint"))
        store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{copy}/"}}
        keys = (key.decode() for key in tensorstore.KvStore.open(store).result().list().result())
        arrays = {
            name: tensorstore.open({"driver": "zarr", "kvstore": store, "path": name})
            .result()
            .read()
            .result()
            for name in (key.removesuffix("/.zarray") for key in keys if key.endswith("/.zarray"))
        }
    expected = arrays.pop("checksum").tobytes()
    found = hashlib.sha256()
    for name in sorted(arrays):
        found.update(np.ascontiguousarray(arrays[name]).data)
    if found.hexdigest() != expected.hex():
        raise ValueError("its checksum is wrong")
    return arrays

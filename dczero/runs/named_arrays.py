"""Trees of arrays as flat mappings, the form in which they are stored. A name is a path of field names."""

import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

Arrays = Mapping[str, np.ndarray]
Contents = tuple[Arrays, dict[str, Any]]  # of a checkpoint: its arrays and its progress

FORMAT_VERSION = 4  # of weights and checkpoints
# What NumPy and zipfile raise for the many ways in which a file can be damaged.
UNREADABLE = (
    OSError,
    KeyError,
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    zipfile.BadZipFile,
    zlib.error,
)
# The weights of our memory and of `default` whose size follows the horizon. Axis 0 runs over the seeds.
_STEP_AXES = {".by_lag": 2, ".by_step": 1, ".statistics.reached": 1, ".statistics.spans": 1}


def name_leaves(tree: Any) -> dict[str, Any]:
    """Leaves out empty arrays, which hold nothing."""
    return {leaf_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def fill_tree(template: Any, arrays: Arrays, seeds: int) -> Any:
    """Undoes `name_leaves`, for any number of seeds. Raises KeyError or ValueError if they do not fit."""

    def fill(path: Any, leaf: Any) -> np.ndarray:
        shape = seeds, *leaf.shape[1:]
        array = arrays[leaf_name(path)] if leaf.size else np.zeros(shape, leaf.dtype)
        # NumPy stores a type that it does not know, such as bfloat16, as plain bytes.
        array = array.view(leaf.dtype) if array.dtype.kind == "V" else array
        if (array.shape, array.dtype) != (shape, leaf.dtype):
            raise ValueError(f"{leaf_name(path)} has shape {array.shape}, not {shape}")
        return array

    return jax.tree.map_with_path(fill, template)


def misfit(arrays: Mapping[str, Any], template: Any) -> str | None:
    """The first way in which named arrays do not fit a tree, their number of seeds apart."""
    wanted = name_leaves(template)
    for name in sorted(arrays.keys() ^ wanted.keys()):
        return f"{name} is missing" if name in wanted else f"there is no place for {name}"
    for name, leaf in wanted.items():
        array = arrays[name]
        if array.shape[1:] != leaf.shape[1:]:
            return f"{name} has shape {array.shape[1:]}, and needs {leaf.shape[1:]}"
        if array.dtype != leaf.dtype and array.dtype.kind != "V":
            return f"{name} has type {array.dtype}, and needs {leaf.dtype}"
    return None


def with_horizon_of(template: Any, arrays: Arrays) -> Arrays:
    """The arrays that have an entry for each step or lag are cut short, or repeat their last entry."""
    wanted = name_leaves(template)
    resized = dict(arrays)
    for name in arrays.keys() & wanted.keys():
        for ending, axis in _STEP_AXES.items():
            if name.endswith(ending) and arrays[name].ndim == wanted[name].ndim > axis:
                resized[name] = np.take(arrays[name], np.arange(wanted[name].shape[axis]), axis, mode="clip")
    return resized


def leaf_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")

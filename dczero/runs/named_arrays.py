"""Trees of arrays as flat mappings, the form in which they are stored."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


def name_arrays(tree: Any) -> dict[str, np.ndarray]:
    """Leaves out empty arrays, which orbax cannot store."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def fill_tree(template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undoes `name_arrays`. Raises KeyError or ValueError if the arrays do not fit `template`."""

    def fill(path: Any, leaf: Any) -> np.ndarray:
        array = arrays[_name(path)] if leaf.size else np.zeros(leaf.shape, leaf.dtype)
        if (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
            raise ValueError(f"{_name(path)} has shape {array.shape}, not {leaf.shape}")
        return array

    return jax.tree.map_with_path(fill, template)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")

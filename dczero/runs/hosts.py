"""The devices and hosts of a run. Every host computes; only the first writes."""

import os
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from envs.cache_folder import cache_folder

COMPILATION_CACHE_BYTES = 2 * 10**9


def use_compilation_cache() -> None:
    """Keeps compiled programs between commands, unless the user has set up JAX's cache already."""
    folder = cache_folder() / "compiled"
    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError:
            return  # A read-only home costs compile time, and nothing else.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", COMPILATION_CACHE_BYTES)


def is_writer() -> bool:
    return jax.process_index() == 0


def on_any_host(*flags: bool) -> list[bool]:
    """Each flag, or-ed over the hosts: their clocks and signals differ, but they must act together."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(0).tolist()


def to_host(tree: Any) -> Any:
    """Whole NumPy arrays on every host."""
    return (
        multihost_utils.process_allgather(tree, tiled=True)
        if jax.process_count() > 1
        else jax.device_get(tree)
    )


def describe_devices() -> str:
    device, count, hosts = jax.devices()[0], jax.device_count(), jax.process_count()
    name = "CPU" if device.platform == "cpu" else f"{device.platform.upper()} ({device.device_kind})"
    return (f"{count} × {name}" if count > 1 else name) + (f" on {hosts} hosts" if hosts > 1 else "")

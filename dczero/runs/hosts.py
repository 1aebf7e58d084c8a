"""The devices and hosts of a run. Every host computes; only the first writes."""

import zlib
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from envs.errors import InputError


def is_writer() -> bool:
    return jax.process_index() == 0


def on_any_host(*flags: bool) -> list[bool]:
    """Each flag, or-ed over the hosts: their clocks and signals differ, but they must act together."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(0).tolist()


def check_hosts_agree(what: str, own: bytes, remedy: str) -> None:
    """Every host must call this, and all refuse if any has other bytes."""
    if jax.process_count() > 1:
        checksums = multihost_utils.process_allgather(np.uint32(zlib.crc32(own)))
        if differing := np.flatnonzero(checksums != checksums[0]).tolist():
            raise InputError(f"hosts 0 and {differing[0]} do not have the same {what}; {remedy}")


def to_host(tree: Any) -> Any:
    """Whole NumPy arrays on every host."""
    return (
        multihost_utils.process_allgather(tree, tiled=True)
        if jax.process_count() > 1
        else jax.device_get(tree)
    )


def describe_devices() -> str:
    device = jax.devices()[0]
    count = jax.device_count()
    hosts = jax.process_count()
    name = "CPU" if device.platform == "cpu" else f"{device.platform.upper()} ({device.device_kind})"
    return (f"{count} × {name}" if count > 1 else name) + (f" on {hosts} hosts" if hosts > 1 else "")

"""Whether the code that is running is what our files say. Only then can another process's trace stand in."""

import hashlib
import sys
import time
from pathlib import Path

from envs.user_code import MODULE_PREFIX

LIBRARIES = "dczero", "jax", "jaxlib", "flax", "optax", "mctx", "chex", "rlax", "numpy"
_ROOT = Path(__file__).parents[2]
_command_began: float | None = None


def mark_as_command() -> None:
    """This process is the `dczero` command. A program that imports us may have replaced any function."""
    global _command_began
    _command_began = time.time()


def source_is_as_shipped() -> bool:
    """False too once a user's file has run, or one of ours has been edited since the command began."""
    if _command_began is None or any(name.startswith(MODULE_PREFIX) for name in list(sys.modules)):
        return False
    return all(path.stat().st_mtime < _command_began for path in _files())


def source_checksum() -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in _files())).hexdigest()


def _files() -> list[Path]:
    return sorted(
        path for package in ("dczero", "envs", "tabular") for path in (_ROOT / package).rglob("*.py")
    )

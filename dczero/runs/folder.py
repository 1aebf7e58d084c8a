"""Output folders: who owns one, and how files get into it whole."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from envs.errors import InputError, newer_format

MARKER = "dczero.json"
FORMAT_VERSION = 1
_LOCK = ".dczero.lock"
_UNFINISHED = ".unfinished"


def folder_kind(folder: Path) -> str | None:
    """Which command made `folder` (`train`, `regret`, ...), or None if none did."""
    path = folder / MARKER
    if not path.is_file():
        return None
    try:
        marker = json.loads(path.read_bytes())
        kind, version = marker["kind"], int(marker["format_version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged") from None
    if version > FORMAT_VERSION:
        raise newer_format(folder, version)
    return kind


def check_folder(folder: Path, kind: str) -> None:
    """Refuses a folder that holds anything but earlier output of the same kind. Writes nothing."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder; choose another --out")
    # A process killed while it claimed the folder leaves these two behind.
    contents = set(os.listdir(folder)) - {_LOCK, MARKER + _UNFINISHED}
    if contents and folder_kind(folder) != kind:
        raise InputError(f"{folder} holds something other than `dczero {kind}` output; choose another --out")


@contextlib.contextmanager
def claim_folder(folder: Path, kind: str, wait: bool = False) -> Iterator[None]:
    """Holds `folder` for this process. The operating system lets go of it if the process dies."""
    check_folder(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=wait)
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by another process") from None
    with lock:
        if folder_kind(folder) is None:
            write_whole(folder / MARKER, json.dumps({"kind": kind, "format_version": FORMAT_VERSION}) + "\n")
        yield


def write_whole(path: Path, content: str | bytes) -> None:
    """Replaces `path` in one move, so that a crash or a full disk leaves the old file."""
    unfinished = path.with_name(path.name + _UNFINISHED)
    try:
        with unfinished.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)

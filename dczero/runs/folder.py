"""Output folders: who holds one, and its marker, which has its kind and a checksum of each stored file.

A file that fails its checksum is refused, and never repaired. One that the marker does not list, as in a
folder of format 1, is taken as it stands. Whoever stores or removes a file must hold the folder.
"""

import contextlib
import errno
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock
import pydantic

from envs.errors import InputError, newer_format

MARKER = "dczero.json"
FORMAT_VERSION = 4
_LOCK = ".dczero.lock"
_SOFT = ".soft"  # ends the name of a lock that is held by existing
_UNFINISHED = ".unfinished"
_ABSENT = "absent"  # the checksum of no file
_READS = 3  # a run that is still going may replace a file while it is read, but hardly three times over
_LONGEST_SOFT_WAIT = 600  # seconds; those who wait hold a folder only for a moment
_ENOTSUPP = 524  # Linux's own number, which some network file systems let through
_NO_LOCKS = errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, _ENOTSUPP


class Marker(pydantic.BaseModel):
    kind: str
    format_version: int
    begun_in: int = 1  # the format in which the folder was made, whose defaults it keeps
    checksums: dict[str, list[str]] = {}  # by file; it has two only while it is being replaced


class InUse(InputError):
    """Another process holds a lock."""


class Damaged(InputError):
    """A stored file is not what was written. The message names it."""

    def __init__(self, path: Path, remedy: str = "") -> None:
        fault = "is damaged, or was changed since it was written" if path.exists() else "is missing"
        super().__init__(f"{path} {fault}" + (f"; {remedy}" if remedy else ""))
        self.path = path


@contextlib.contextmanager
def claim_folder(folder: Path, kind: str, wait: bool = False) -> Iterator[None]:
    """Holds `folder` for this process, and marks it if it is new."""
    check_folder(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    with hold_lock(folder / _LOCK, folder, wait):
        if folder_kind(folder) is None:
            _write_marker(folder, Marker(kind=kind, format_version=FORMAT_VERSION, begun_in=FORMAT_VERSION))
        yield


def check_folder(folder: Path, kind: str) -> None:
    """Refuses a folder that holds anything but earlier output of the same kind. Writes nothing."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder; choose another --out")
    # A process killed while it claimed the folder leaves these behind.
    contents = set(os.listdir(folder)) - {_LOCK, _LOCK + _SOFT, MARKER + _UNFINISHED}
    if contents and (found := folder_kind(folder)) != kind:
        sign = "" if found else f" (it has no {MARKER} of ours)"
        raise InputError(
            f"{folder} holds something other than `dczero {kind}` output{sign}; choose another --out"
        )


@contextlib.contextmanager
def hold_lock(path: Path, guarded: object, wait: bool = False) -> Iterator[None]:
    """The operating system lets go of the lock if the process dies.

    Where the file system has no locks, as NFS may not, a file stands for the lock as long as it exists.
    """
    try:
        lock = _acquired(path, wait)
    except filelock.Timeout as held:
        raise InUse(
            f"{guarded} is in use by another process. If none is running, the file system has no locks and "
            f"a killed one left its mark behind; delete {held.lock_file}"
        ) from None
    with lock:
        yield


def _acquired(path: Path, wait: bool) -> filelock.AcquireReturnProxy:
    try:
        return filelock.FileLock(path).acquire(blocking=wait)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    return filelock.SoftFileLock(f"{path}{_SOFT}").acquire(_LONGEST_SOFT_WAIT, blocking=wait)


def folder_kind(folder: Path) -> str | None:
    """Which command made `folder` (`train`, `regret`, ...), or None if none did."""
    marker = read_marker(folder)
    return marker.kind if marker else None


def read_marker(folder: Path) -> Marker | None:
    """None if there is none, or if the file is JSON of some other kind that has the same name."""
    path = folder / MARKER
    if not path.is_file():
        return None
    try:
        fields = json.loads(path.read_bytes())
        # Every marker has at least two of its keys.
        if not isinstance(fields, dict) or len(fields.keys() & Marker.model_fields.keys()) < 2:
            return None
        if (version := int(fields["format_version"])) <= FORMAT_VERSION:
            return Marker.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, so nothing in the folder can be checked") from None
    raise newer_format(folder, version)


def marker_if_any(folder: Path) -> Marker | None:
    """For a folder that the user has not named, where a file that we cannot read is none of our business."""
    try:
        return read_marker(folder)
    except (InputError, OSError):
        return None


def read_stored(folder: Path, name: str, remedy: str = "") -> bytes | None:
    """The file's content, or None if it was never written. Raises `Damaged`, which ends with `remedy`."""
    for _ in range(_READS):
        recorded = _marker(folder).checksums.get(name)
        content = _content(folder / name)
        if recorded is None or _checksum(content) in recorded:
            return content
    raise Damaged(folder / name, remedy)


def is_recorded(folder: Path, name: str, content: bytes | None = None) -> bool:
    """Whether the marker says that the file is there, and if `content` is given, with that content."""
    marker = read_marker(folder)
    recorded = marker.checksums.get(name, []) if marker else []
    if content is None:
        return bool(recorded) and _ABSENT not in recorded
    return _checksum(content) in recorded


def damaged_files(folder: Path) -> list[str]:
    """The names of those that are missing, or are not what was written."""
    damaged = []
    for name in _marker(folder).checksums:
        try:
            read_stored(folder, name)
        except Damaged:
            damaged.append(name)
    return damaged


def store(folder: Path, name: str, content: str | bytes) -> None:
    """Writes and records a file. A kill at any point leaves the old or the new, and either is sound."""
    marker = _marker(folder)
    data = content.encode() if isinstance(content, str) else content
    before = marker.checksums.get(name) or [_checksum(_content(folder / name))]
    marker.checksums[name] = [_checksum(data), *before]
    _write_marker(folder, marker)
    write_whole(folder / name, data)
    marker.checksums[name] = [_checksum(data)]
    _write_marker(folder, marker)


def store_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """All are written before any is replaced. After a kill among the renames, the old ones are `Damaged`."""
    marker = _marker(folder)
    with contextlib.ExitStack() as stack:
        for name, content in files.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)
            marker.checksums[name] = [_checksum(content)]
        _write_marker(folder, marker)


def remove(folder: Path, name: str) -> None:
    marker = _marker(folder)
    if name in marker.checksums:
        marker.checksums[name].append(_ABSENT)
        _write_marker(folder, marker)
    (folder / name).unlink(missing_ok=True)
    if marker.checksums.pop(name, None):
        _write_marker(folder, marker)


def write_whole(path: Path, content: str | bytes) -> None:
    """Replaces `path` in one move, so that a crash or a full disk leaves the old file."""
    with replacing(path) as unfinished:
        unfinished.write_bytes(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path`."""
    unfinished = path.with_name(path.name + _UNFINISHED)
    try:
        if path.is_file():
            # Before anything is written, so that a private file is never open to others.
            unfinished.touch(0o600)
            unfinished.chmod(path.stat().st_mode & 0o777 | 0o600)
        yield unfinished
        with unfinished.open("r+b") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _marker(folder: Path) -> Marker:
    if (marker := read_marker(folder)) is None:
        raise Damaged(folder / MARKER)
    return marker


def _write_marker(folder: Path, marker: Marker) -> None:
    fields = marker.model_dump() | {"format_version": FORMAT_VERSION}
    write_whole(folder / MARKER, json.dumps(fields, indent=1, sort_keys=True) + "\n")


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _checksum(content: bytes | None) -> str:
    # Git and some transfers change line ends, which changes nothing that we read.
    return _ABSENT if content is None else hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()

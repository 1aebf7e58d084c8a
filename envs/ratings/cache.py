"""Embeds ratings once for each content and settings."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

from envs.embeddings import Embeddings, load_embeddings
from envs.errors import InputError
from envs.machine import cache_folder
from envs.ratings.columns import Columns, parse_columns
from envs.ratings.factorisation import factorise
from envs.ratings.reading import find_ratings, read_ratings
from envs.ratings.releases import SHA256, fetch_release
from envs.tables.files import File

# Raise this when a change to reading or factorising gives other embeddings for the same file.
METHOD_VERSION = 3


def embed_ratings(
    source: str, rank: int, min_ratings: int, say: Callable[[str], None], columns: str | None = None
) -> Embeddings:
    """`source` is a file, folder or zip, or else the name of a release."""
    wanted = parse_columns(columns)
    cache = cache_folder()
    file = find_ratings(_local_path(source, cache / "downloads", say))
    say(f"ratings: {file}")
    entry = cache / "embeddings" / _key(file, rank, min_ratings, wanted)
    # An entry that is absent or damaged is made again.
    with contextlib.suppress(InputError, OSError, UnicodeError):
        embeddings = load_embeddings(entry.with_suffix(".npz"))
        for note in entry.with_suffix(".txt").read_bytes().decode().splitlines():
            say(note)
        say("took the embeddings from the cache")
        return embeddings

    notes: list[str] = []

    def say_and_keep(note: str) -> None:
        notes.append(note)
        say(note)

    ratings = read_ratings(file, say_and_keep, wanted)
    try:
        embeddings = factorise(ratings, rank, min_ratings, say_and_keep)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    try:
        _store(entry.with_suffix(".txt"), "\n".join(notes).encode())
        _store(entry.with_suffix(".npz"), embeddings.to_bytes())
    except OSError as error:
        say(f"warning: not cached in {cache} ({error.strerror}); DCZERO_CACHE moves the cache")
    return embeddings


def _local_path(source: str, downloads: Path, say: Callable[[str], None]) -> Path:
    path = Path(os.path.expanduser(source))
    if source and (path.is_file() or path.is_dir()):
        return path
    if source.lower() in SHA256:
        return fetch_release(source.lower(), downloads, say)
    raise InputError(f"{source}: no such file, folder or release; the releases are {', '.join(SHA256)}")


def _key(file: File, rank: int, min_ratings: int, columns: Columns) -> str:
    with file.path.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
    digest.update(repr((METHOD_VERSION, rank, min_ratings, columns)).encode())
    return digest.hexdigest()


def _store(path: Path, content: bytes) -> None:
    # The jobs of a sweep may store the same entry at once, so each writes under a name of its own.
    path.parent.mkdir(parents=True, exist_ok=True)
    own = path.with_name(uuid.uuid4().hex)
    try:
        own.write_bytes(content)
        own.replace(path)
    finally:
        own.unlink(missing_ok=True)

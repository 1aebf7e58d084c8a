"""Where downloads, embeddings and compiled programs are cached."""

import os
from pathlib import Path

import platformdirs

COMPILED_BYTES = 2 * 10**9
LEAST_COMPILE_SECONDS = 0.2  # JAX's default of 1 would leave out most of our programs


def cache_folder() -> Path:
    return Path(os.environ.get("DCZERO_CACHE") or platformdirs.user_cache_dir("dczero")).expanduser()


def keep_compiled_programs() -> None:
    """Turns JAX's cache on, unless the user has. Only a process of our own calls this, before JAX loads."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = cache_folder() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home costs compile time, and nothing else.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(COMPILED_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(LEAST_COMPILE_SECONDS))

"""Where downloads, embeddings and compiled programs are cached."""

import os
from pathlib import Path

import pooch


def cache_folder() -> Path:
    return Path(os.environ.get("DCZERO_CACHE") or pooch.os_cache("dczero")).expanduser()

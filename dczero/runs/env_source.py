"""The data behind an environment, and the copy of it that a run keeps."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from dczero.config.env import EnvConfig
from dczero.runs import run_folder
from dczero.runs.folder import write_whole
from dczero.runs.terminal import say
from dczero.tabular_models import build_model
from envs.embedding_source import resolve_embeddings
from envs.embeddings import Embeddings, load_embeddings
from envs.errors import InputError
from envs.tabular_model import TabularModel

if TYPE_CHECKING:
    from envs.dcmdp import Environment

Source = TabularModel | Embeddings


def load_source(config: EnvConfig) -> Source:
    """Reads and checks the user's files. Needs no JAX, so a mistake in them is reported at once."""
    if config.model is not None:
        return build_model(config)
    return resolve_embeddings(config.ratings, config.rank, config.min_ratings, say)


def keep_source(folder: Path, source: Source) -> None:
    name = run_folder.MODEL if isinstance(source, TabularModel) else run_folder.EMBEDDINGS
    write_whole(folder / name, _to_bytes(source))


def kept_source(folder: Path, config: EnvConfig) -> Source:
    if config.model is None:
        return load_embeddings(folder / run_folder.EMBEDDINGS)
    # Not `load_model`: its limit on size is meant for files that users write.
    try:
        return TabularModel.create(**json.loads((folder / run_folder.MODEL).read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{folder / run_folder.MODEL} is damaged") from None


def source_for_run(folder: Path, config: EnvConfig) -> Source:
    """A run that has begun goes on with its own copy, also when the original is gone."""
    if not (folder / run_folder.CONFIG).is_file():
        return load_source(config)
    kept = kept_source(folder, config)
    original = config.model or config.ratings
    if original and Path(original).expanduser().exists() and not _same(load_source(config), kept):
        key = "env.model" if config.model else "env.ratings"
        raise InputError(
            f"{key}: {original} has changed since the run in {folder} began; choose another --out"
        )
    return kept


def build_env(config: EnvConfig, source: Source) -> "Environment":
    from envs.movielens import MovieLensEnv
    from envs.tabular_env import TabularEnv

    if isinstance(source, TabularModel):
        return TabularEnv(source)
    keys = {"dynamics", "horizon", "alpha", "temperature", "actions", "contexts", "seed"}
    return MovieLensEnv(embeddings=source, **config.model_dump(include=keys, exclude_none=True))


def env_name(config: EnvConfig) -> str:
    return Path(config.model).stem if config.model else config.dynamics or "attraction"


def _same(first: Source, second: Source) -> bool:
    if isinstance(first, TabularModel) or isinstance(second, TabularModel):
        return _to_bytes(first) == _to_bytes(second)
    # Another machine's linear algebra may round an embedding otherwise.
    pairs = (first.users, second.users), (first.movies, second.movies)
    return all(a.shape == b.shape and abs(a - b).max() < 1e-4 for a, b in pairs)


def _to_bytes(source: Source) -> bytes:
    return (
        json.dumps(source.to_document()).encode() if isinstance(source, TabularModel) else source.to_bytes()
    )

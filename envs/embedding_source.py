"""The embeddings that `env.ratings` or the argument of `dczero embed` names."""

import os
from collections.abc import Callable
from pathlib import Path

from envs.embeddings import Embeddings, default_embeddings, holds_embeddings, load_embeddings
from envs.errors import InputError


def resolve_embeddings(
    source: str | None, rank: int, min_ratings: int, say: Callable[[str], None], columns: str | None = None
) -> Embeddings:
    """`source` is None for the shipped embeddings, a `.npz` file from `dczero embed`, or ratings to embed."""
    if source is None:
        embeddings = default_embeddings()
    elif holds_embeddings(path := Path(os.path.expanduser(source))) or path.suffix.lower() == ".npz":
        embeddings = load_embeddings(path)
    else:
        # Only this case needs pandas and scipy.
        from envs.ratings.embedding import embed_ratings

        return embed_ratings(source, rank, min_ratings, say, columns or None)
    if columns:
        raise InputError(
            f"env.columns is for ratings, but {source or 'the default file'} holds embeddings; "
            "set env.columns=null"
        )
    for key, wanted in ("rank", rank), ("min_ratings", min_ratings):
        if (made := getattr(embeddings, key)) != wanted:
            raise InputError(
                f"env.{key} is {wanted}, but {source or 'the default embeddings file'} was made with {made}; "
                f"set env.{key}={made}, or name ratings to embed in env.ratings"
            )
    return embeddings

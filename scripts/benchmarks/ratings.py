"""The time and memory that `dczero embed` needs for as many ratings as MovieLens 32M has."""

import json
import tempfile
from pathlib import Path

import numpy as np

from .rows import Row, row, run_command

# The proportions of ml-32m.
RATINGS_PER_USER = 160
RATINGS_PER_MOVIE = 380
_TASTES = 8
_USERS_PER_BLOCK = 2_000
# The separator, and the header if there is one.
_LAYOUTS = {"ratings.csv": (",", "userId,movieId,rating,timestamp\n"), "ratings.dat": ("::", "")}


def measure(count: int = 32_000_000) -> list[Row]:
    """Rows for the benchmark table. Needs about 60 bytes of temporary disk space for each rating."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        _write_ratings(Path(folder), count)
        for name, (separator, _) in _LAYOUTS.items():
            usage = run_command(["embed", str(Path(folder, name)), "--json"], Path(folder, "cache"))
            result = json.loads(usage.output)
            label = f"embed {count / 1e6:g}M ratings separated by '{separator}'"
            size = f"{result['users']:,} users, {result['movies']:,} movies kept"
            rows.append(
                row(f"{label}: time", usage.seconds, "s", 180, note="the whole command, nothing cached")
            )
            rows.append(row(f"{label}: peak memory", usage.peak_bytes / 1e9, "GB", 4, note=size))
    return rows


def _write_ratings(folder: Path, count: int) -> None:
    """Half-star ratings from a few latent tastes and noise. A few movies get most of them."""
    rng = np.random.default_rng(0)
    users, movies = count // RATINGS_PER_USER, max(count // RATINGS_PER_MOVIE, 4 * RATINGS_PER_USER)
    movie_tastes = rng.normal(size=(movies, _TASTES)) / np.sqrt(_TASTES)
    for name, (_, header) in _LAYOUTS.items():
        (folder / name).write_text(header)
    for first in range(0, users, _USERS_PER_BLOCK):
        block = min(_USERS_PER_BLOCK, users - first)
        # Adding 0, 1, 2, ... to sorted draws makes each user's movies distinct.
        draws = np.sort(rng.random((block, RATINGS_PER_USER)) ** 4) * (movies - RATINGS_PER_USER)
        movie = draws.astype(int) + np.arange(RATINGS_PER_USER)
        liking = np.einsum("ut,umt->um", rng.normal(size=(block, _TASTES)), movie_tastes[movie])
        stars = np.clip(np.round(7 + 1.2 * liking + 1.6 * rng.normal(size=movie.shape)), 1, 10) / 2
        user = np.repeat(first + 1 + np.arange(block), RATINGS_PER_USER)
        columns = user, 3 * movie + 1, stars, rng.integers(10**9, 2 * 10**9, movie.shape)
        text = "".join(map("{},{},{},{}\n".format, *(column.ravel().tolist() for column in columns)))
        for name, (separator, _) in _LAYOUTS.items():
            with (folder / name).open("a") as file:
                file.write(text.replace(",", separator))

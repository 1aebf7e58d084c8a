"""`dczero embed RATINGS [--columns LIST] [--out FILE]`."""

import argparse
import re
from pathlib import Path

from dczero.cli.arguments import add_json, path
from dczero.runs.folder import marker_if_any, write_whole
from dczero.runs.terminal import print_json, print_table, say
from envs.embeddings import DEFAULT_MIN_RATINGS, DEFAULT_RANK, holds_embeddings
from envs.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ratings", metavar="RATINGS", help="a file, folder or zip, or a release such as ml-1m"
    )
    parser.add_argument(
        "--columns",
        metavar="LIST",
        help="what each column holds, such as user,item,-,-,rating, or their names, such as "
        "user=reader,item=book,rating=liked (default: as the header says)",
    )
    # argparse would take the value in `--columns -,user,item` for an option, and has no public way round it.
    parser._negative_number_matcher = re.compile(r"-,|-\d+$")
    parser.add_argument("--out", type=path, metavar="FILE", help="write the embeddings, for env.ratings=FILE")
    parser.add_argument(
        "--rank",
        type=int,
        default=DEFAULT_RANK,
        metavar="D",
        help="the size of the vectors (default: %(default)s)",
    )
    parser.add_argument(
        "--min-ratings",
        type=int,
        default=DEFAULT_MIN_RATINGS,
        metavar="N",
        help="leave out movies with fewer ratings (default: %(default)s)",
    )
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    for option, value in ("--rank", args.rank), ("--min-ratings", args.min_ratings):
        if value < 1:
            raise InputError(f"{option} must be at least 1, got {value}")
    if out := args.out:
        _check_out(out)

    from envs.ratings.cache import embed_ratings

    embeddings = embed_ratings(args.ratings, args.rank, args.min_ratings, say, args.columns)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, embeddings.to_bytes())
        say(f"wrote {out}")
    counts = {
        "users": len(embeddings.users),
        "movies": len(embeddings.movies),
        "ratings": embeddings.num_ratings,
    }
    values = embeddings.singular_values.tolist()
    if args.json:
        print_json(counts | {"singular_values": values})
    else:
        row = [*(f"{count:,}" for count in counts.values()), f"{values[0]:.5g} to {values[-1]:.5g}"]
        print_table(f"Embeddings of rank {embeddings.rank}", [*counts, "singular values"], [row])


def _check_out(out: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder; --out takes a file, such as {out / 'embeddings.npz'}")
    # An empty file, as mktemp leaves one, has nothing to lose.
    if out.exists() and not (out.is_file() and out.stat().st_size == 0):
        if not holds_embeddings(out):
            raise InputError(f"{out} holds something other than embeddings; choose another --out")
        if marker_if_any(out.parent):
            raise InputError(f"{out} belongs to the run in {out.parent}; choose another --out")

"""The commands on an environment alone: `check`, `solve` and `embed`."""

import argparse
import re
from pathlib import Path

from dczero.cli import arguments
from dczero.core.section import Section
from dczero.runs.config.env import EnvConfig
from dczero.runs.config.loading import apply_overrides, validate
from dczero.runs.folder import marker_if_any, write_whole
from dczero.runs.tabular_models import solve
from dczero.runs.terminal import print_json, print_table, say
from envs.embeddings import DEFAULT_MIN_RATINGS, DEFAULT_RANK, holds_embeddings
from envs.errors import InputError

MAX_RADIUS = 1e30
_VALUE_MEANINGS = {
    "optimal": "V*",
    "uniform": "the uniform policy",
    "optimistic": "Eq. 8, features known to ± the radius",
    "lower": "at most V*",
    "upper": "at least V*",
}


class _EnvOnly(Section):
    env: EnvConfig


def check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "factory", metavar="FACTORY", help="path.py:function, gymnasium:ID, or any other value of env.factory"
    )
    parser.add_argument("overrides", nargs="*", metavar="env.key=value", help="arguments for the function")


def check_command(args: argparse.Namespace) -> None:
    config = validate(_EnvOnly, apply_overrides({"env": {"factory": args.factory}}, args.overrides)).env

    from dczero.runs.env_building import build_env
    from dczero.runs.env_source import describe_spec, load_source

    print(f"{args.factory} keeps the contract: {describe_spec(build_env(config, load_source(config)).spec)}.")


def solve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, a shipped model or a generator")
    parser.add_argument("overrides", nargs="*", metavar="env.key=value", help="such as env.horizon=50")
    parser.add_argument("--radius", type=float, default=0.0, metavar="R", help="features are known to ± R")
    parser.add_argument(
        "--planner",
        choices=("exact", "grid"),
        default="exact",
        help="visit every history, or bound the value on a grid of σ (default: exact)",
    )
    parser.add_argument("--cells", type=int, metavar="N", help="the grid's cells along each axis of σ")
    arguments.add_json(parser)


def solve_command(args: argparse.Namespace) -> None:
    if not 0 <= args.radius <= MAX_RADIUS:
        raise InputError(f"--radius must be a number from 0 to {MAX_RADIUS:g}, got {args.radius:g}")
    if args.cells is not None and (args.cells < 1 or args.planner != "grid"):
        raise InputError("--cells must be at least 1, and goes with --planner grid")
    request = validate(_EnvOnly, apply_overrides({"env": {"model": args.model}}, args.overrides))
    values = solve(request.env, args.planner, args.radius, args.cells)
    if args.json:
        print_json(values)
    else:
        rows = [[f"{name} ({_VALUE_MEANINGS[name]})", f"{value:.6f}"] for name, value in values.items()]
        print_table(f"{args.model}, {args.planner} planner", ["", "value"], rows)


def embed_arguments(parser: argparse.ArgumentParser) -> None:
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
    parser.add_argument(
        "--out", type=arguments.path, metavar="FILE", help="write the embeddings, for env.ratings=FILE"
    )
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
    arguments.add_json(parser)


def embed_command(args: argparse.Namespace) -> None:
    for option, value in ("--rank", args.rank), ("--min-ratings", args.min_ratings):
        if value < 1:
            raise InputError(f"{option} must be at least 1, got {value}")
    if out := args.out:
        _check_out(out)

    from envs.ratings.embedding import embed_ratings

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

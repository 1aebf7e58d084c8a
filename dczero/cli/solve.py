"""`dczero solve MODEL [--radius R] [--planner exact|grid]`."""

import argparse

from dczero.cli.arguments import add_json
from dczero.core.section import Section
from dczero.runs.config.env import EnvConfig
from dczero.runs.config.loading import apply_overrides, validate
from dczero.runs.tabular_models import solve
from dczero.runs.terminal import print_json, print_table
from envs.errors import InputError

MAX_RADIUS = 1e30
_MEANINGS = {
    "optimal": "V*",
    "uniform": "the uniform policy",
    "optimistic": "Eq. 8, features known to ± the radius",
    "lower": "at most V*",
    "upper": "at least V*",
}


class _Request(Section):
    env: EnvConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.radius <= MAX_RADIUS:
        raise InputError(f"--radius must be a number from 0 to {MAX_RADIUS:g}, got {args.radius:g}")
    if args.cells is not None and (args.cells < 1 or args.planner != "grid"):
        raise InputError("--cells must be at least 1, and goes with --planner grid")
    request = validate(_Request, apply_overrides({"env": {"model": args.model}}, args.overrides))
    values = solve(request.env, args.planner, args.radius, args.cells)
    if args.json:
        print_json(values)
    else:
        rows = [[f"{name} ({_MEANINGS[name]})", f"{value:.6f}"] for name, value in values.items()]
        print_table(f"{args.model}, {args.planner} planner", ["", "value"], rows)

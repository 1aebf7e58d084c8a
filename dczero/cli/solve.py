"""`dczero solve MODEL [--radius R] [--planner exact|grid]`."""

import argparse
import math

from dczero.cli.arguments import add_json
from dczero.config.env import EnvConfig
from dczero.config.loading import apply_overrides, validate
from dczero.config.section import Section
from dczero.runs.terminal import print_json, print_table
from dczero.tabular_models import build_model
from envs.errors import InputError
from envs.tabular_model import TabularModel
from tabular import limits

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
    model = build_model(
        validate(_Request, apply_overrides({"env": {"model": args.model}}, args.overrides)).env
    )
    values = _exact(model, args.radius) if args.planner == "exact" else _grid(model, args.radius, args.cells)
    if not all(map(math.isfinite, values.values())):
        raise InputError(
            f"{args.model}: the value is not finite in float32; scale its rewards or features down"
        )
    if args.json:
        print_json(values)
    else:
        rows = [[f"{name} ({_MEANINGS[name]})", f"{value:.6f}"] for name, value in values.items()]
        print_table(f"{args.model}, {args.planner} planner", ["", "value"], rows)


def _exact(model: TabularModel, radius: float) -> dict[str, float]:
    limits.check_exact(model, "--planner grid")

    from tabular import UniformPolicy, policy_value, solve_exact

    return {
        "optimal": solve_exact(model).value,
        "uniform": policy_value(model, UniformPolicy(model.num_actions)),
        "optimistic": solve_exact(model, radius).value,
    }


def _grid(model: TabularModel, radius: float, cells: int | None) -> dict[str, float]:
    cells = limits.checked_cells(model, cells, "--cells", kept=False)

    from tabular import bracket_value

    values = bracket_value(model, cells=cells)._asdict()
    if radius:
        values["optimistic"] = bracket_value(model, radius, cells).upper
    return values

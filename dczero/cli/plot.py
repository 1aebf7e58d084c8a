"""`dczero plot DIR...`."""

import argparse
from pathlib import Path

from dczero.cli.arguments import path
from dczero.runs.folder import folder_kind
from dczero.runs.terminal import print_table, say

DEFAULT_OUT = Path("runs", "plot")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=path, metavar="DIR", help="a run, a regret folder, or a folder of them"
    )
    parser.add_argument(
        "--metric",
        default="eval_return",
        help="a column of metrics.csv, or regret (default: %(default)s, or regret if no DIR holds a run)",
    )
    parser.add_argument(
        "--out",
        type=path,
        metavar="DIR",
        help=f"where METRIC.png, .pdf and .csv go (default: into a single sweep, or else {DEFAULT_OUT})",
    )


def run(args: argparse.Namespace) -> None:
    from dczero.experiments.figures.curves import final_table
    from dczero.experiments.results.curves import read_curves, write_curves

    first, *others = args.folders
    is_one_sweep = not others and folder_kind(first) == "sweep"
    out = args.out or (first if is_one_sweep else DEFAULT_OUT)
    curves = read_curves(args.folders, args.metric)
    write_curves(curves, out)
    print_table(f"{curves.metric} at the end of each curve", *final_table(curves.groups, curves.axis))
    say(f"Wrote {out / curves.metric}.png, .pdf and .csv.")

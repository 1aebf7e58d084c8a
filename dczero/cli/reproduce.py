"""`dczero reproduce NAME [--size smoke|laptop|full] --out DIR`."""

import argparse
import importlib
from pathlib import Path

from dczero.cli.arguments import add_out, out_folder
from dczero.runs.request import Request

# Each module has `reproduce(request)`, which runs what the folder lacks and then draws.
EXPERIMENTS = {
    "figure2": "dczero.studies.figure2",
    "ablations": "dczero.studies.ablations",
    "extensions": "dczero.studies.extensions",
    "regret": "dczero.regret.study",
}
SIZES = ("smoke", "laptop", "full")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument(
        "--size", choices=SIZES, default="laptop", help="smoke gives no result; default: %(default)s"
    )
    add_out(parser)
    parser.add_argument(
        "--reuse",
        type=Path,
        metavar="DIR",
        help="take the cells that another experiment's folder has finished",
    )


def run(args: argparse.Namespace) -> None:
    request = Request(args.name, args.size, out_folder(args.out, f"{args.name}-{args.size}"), args.reuse)
    importlib.import_module(EXPERIMENTS[args.name]).reproduce(request)

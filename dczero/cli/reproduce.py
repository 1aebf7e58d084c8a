"""`dczero reproduce NAME [--size smoke|laptop|full] --out DIR`."""

import argparse
import importlib

from dczero.cli.arguments import add_out, out_folder
from dczero.runs.folder import claim_folder
from dczero.runs.terminal import say

# Each module has `reproduce(size, folder)`, which runs what the folder lacks and then draws.
EXPERIMENTS = {"regret": "dczero.regret.study"}
SIZES = ("smoke", "laptop", "full")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument(
        "--size", choices=SIZES, default="laptop", help="smoke gives no result; default: %(default)s"
    )
    add_out(parser)


def run(args: argparse.Namespace) -> None:
    folder = out_folder(args.out, f"{args.name}-{args.size}")
    with claim_folder(folder, f"reproduce {args.name} --size {args.size}"):
        importlib.import_module(EXPERIMENTS[args.name]).reproduce(args.size, folder)
    say(f"wrote {folder}")

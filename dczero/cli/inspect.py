"""`dczero inspect`."""

import argparse

from dczero.cli.arguments import add_run_seed, path, whole_number
from dczero.runs import run_folder
from dczero.runs.terminal import say

LAST_EPISODE = 2**30  # so that those after it have numbers in int32 too


def add_arguments(parser: argparse.ArgumentParser) -> None:
    number = whole_number(0, LAST_EPISODE)
    parser.add_argument("folder", type=path, metavar="DIR", help="the folder of a training run")
    add_run_seed(parser)
    parser.add_argument("--episode", type=number, default=0, metavar="N", help="which episode (default: 0)")
    parser.add_argument("--out", type=path, metavar="DIR", help="where the figure goes (default: the run's)")


def run(args: argparse.Namespace) -> None:
    run_folder.stored_config(args.folder)

    from dczero.runs.inspection import inspect_run
    from dczero.runs.trained import Run

    stem = (args.out or args.folder) / "inspect"
    inspect_run(Run(args.folder), args.run_seed, args.episode, stem)
    say(f"wrote {stem}.png and {stem}.pdf")

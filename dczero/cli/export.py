"""`dczero export`."""

import argparse
import contextlib
import sys

from dczero.cli import arguments
from dczero.runs import run_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=arguments.path, metavar="DIR", help="the folder of a training run")
    parser.add_argument(
        "--out", type=arguments.path, metavar="FILE", help="the file to write (default: policy.npz in DIR)"
    )
    arguments.add_run_seed(parser)
    parser.add_argument(
        "--platform",
        action="append",
        type=str.lower,
        choices=("cpu", "cuda", "rocm", "tpu"),
        help="where the file is to run; give it once for each (default: cpu, and this machine's accelerator)",
    )


def run(args: argparse.Namespace) -> None:
    run_folder.stored_config(args.folder)

    from dczero.runs.export_file import export_platforms
    from dczero.runs.trained import Run

    path = args.out or args.folder / "policy.npz"
    platforms = export_platforms(args.platform)
    with contextlib.redirect_stdout(sys.stderr):
        trained = Run(args.folder)
        trained.export(path, args.run_seed, platforms)
    print(f"Wrote the policy after {trained.steps:,} steps to {path}, for {' and '.join(platforms)}.")

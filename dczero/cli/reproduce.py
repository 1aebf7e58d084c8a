"""`dczero reproduce NAME [--size smoke|laptop|full] --out DIR`."""

import argparse
import importlib

from dczero.cli.arguments import add_json, add_out, out_folder, path
from dczero.cli.cells import add_cell_arguments, print_cells
from dczero.experiments.runner import survey
from envs.errors import InputError

# Each module has a `STUDY`.
EXPERIMENTS = {
    "figure2": "dczero.experiments.training.figure2",
    "ablations": "dczero.experiments.training.ablations",
    "extensions": "dczero.experiments.training.extensions",
    "regret": "dczero.experiments.regret.study",
    "suite": "dczero.experiments.suite.study",
    "parts": "dczero.experiments.suite.parts",
    "outside": "dczero.experiments.outside.study",
}
SIZES = ("smoke", "laptop", "full")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument(
        "--size", choices=SIZES, default="laptop", help="smoke gives no result; default: %(default)s"
    )
    add_out(parser, "runs/NAME-SIZE")
    parser.add_argument(
        "--reuse",
        type=path,
        metavar="DIR",
        help="take the cells that another experiment's folder has finished",
    )
    parser.add_argument(
        "--agent",
        action="append",
        metavar="NAME",
        help="in suite or outside, score this shipped agent or path.py:Class; may be repeated",
    )
    parser.add_argument(
        "--task", action="append", metavar="NAME", help="in suite or outside, run this task; may be repeated"
    )
    add_cell_arguments(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    if args.json and not args.list:
        raise InputError("--json goes with --list; the results are the CSV files in --out")

    from dczero.experiments.study import reproduce
    from dczero.experiments.study_folder import StudyFolder

    study = importlib.import_module(EXPERIMENTS[args.name]).STUDY
    if args.agent or args.task:
        if study.choose is None:
            raise InputError(f"--agent and --task are for the suite and for outside, not for {args.name}")
        study = study.choose(args.agent or (), args.task or ())
    folder = StudyFolder(out_folder(args.out, f"{args.name}-{args.size}"), args.name, args.size)
    states = survey(study.cells(folder), args.cell)
    if args.list:
        print_cells(states, args.json)
    else:
        reproduce(study, folder, states, args.reuse)

"""`dczero reproduce NAME [--size smoke|laptop|full] --out DIR`."""

import argparse
from typing import TYPE_CHECKING

from dczero.cli.arguments import add_json, add_out, out_folder, path
from dczero.cli.cells import add_cell_arguments, print_cells
from dczero.experiments.runner import survey
from envs.errors import InputError

if TYPE_CHECKING:
    from dczero.experiments.studies.study import Study

STUDIES = ("figure2", "ablations", "extensions", "regret", "suite", "parts", "outside")
SIZES = ("smoke", "laptop", "full")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=STUDIES, metavar="NAME", help=", ".join(STUDIES))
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

    from dczero.experiments.studies.study import StudyFolder, reproduce

    study = _study(args.name, args.agent or [], args.task or [])
    folder = StudyFolder(out_folder(args.out, f"{args.name}-{args.size}"), args.name, args.size)
    states = survey(study.cells(folder), args.cell)
    if args.list:
        print_cells(states, args.json)
    else:
        reproduce(study, folder, states, args.reuse)


def _study(name: str, agents: list[str], tasks: list[str]) -> "Study":
    from dczero.experiments.studies import paper, regret
    from dczero.experiments.studies.tasks import TABLES

    if name in TABLES:
        return TABLES[name].study(agents, tasks)
    if agents or tasks:
        raise InputError(f"--agent and --task are for the suite and for outside, not for {name}")
    return regret.STUDY if name == "regret" else paper.STUDIES[name]

"""`dczero sweep CONFIG [key=a,b,c ...] --out DIR`."""

import argparse
import contextlib
import shlex
import sys

from dczero.cli import arguments
from dczero.cli.cells import add_cell_arguments, print_cells
from dczero.core.wording import counted
from dczero.experiments.grid import load_grid
from dczero.experiments.runner import survey
from dczero.runs.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "CONFIG is one of `dczero train` or of `dczero regret`. key=a,b,c sweeps a key, as a list under "
        "`sweep:` in the config does."
    )
    arguments.add_config(parser)
    arguments.add_out(parser)
    add_cell_arguments(parser)
    at_once = parser.add_mutually_exclusive_group()
    at_once.add_argument(
        "--jobs",
        type=arguments.whole_number(1, 1024),
        metavar="N",
        help="the most cells that run at once (default: 1)",
    )
    at_once.add_argument(
        "--together",
        type=arguments.whole_number(1, 1024),
        metavar="N",
        help="for a GPU or TPU: train up to N cells that differ only in real numbers in one program",
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    grid = load_grid(args.config, args.overrides)
    folder = arguments.out_folder(args.out, args.config)

    from dczero.experiments.sweep import SweepCell, run_sweep, sweep_points

    points = sweep_points(grid, args.overrides, folder)
    if args.cell in range(len(points), len(grid)):
        # A job array may have been sized for every combination.
        say(f"There is nothing to do for --cell {args.cell}.")
        print_cells([], args.json)
        return 0
    if args.together:
        from dczero.experiments.together import joined_cells, run_together

        cells = joined_cells(points, folder)
    else:
        cells = [SweepCell(point, folder) for point in points]
    states = survey(cells, args.cell)
    if args.list:
        print_cells(states, args.json)
        return 0
    try:
        # What a user's code prints must not spoil `--json`.
        with contextlib.redirect_stdout(sys.stderr):
            if args.together:
                run_together(states, folder, args.together)
            else:
                run_sweep(states, folder, args.jobs or 1)
    finally:
        print_cells(states, args.json)
    if failed := sum(state.status == "failed" for state in states):
        say(f"error: {failed:,} of {counted(len(states), 'cell')} failed")
        return 1
    say(f"To compare the runs: dczero plot {shlex.quote(str(folder))}")
    return 0

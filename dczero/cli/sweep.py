"""`dczero sweep CONFIG [key=a,b,c ...] --out DIR`."""

import argparse
import contextlib
import shlex
import sys

from dczero.cli import arguments
from dczero.cli.cells import add_cell_arguments, print_cells
from dczero.config.grid import distinct_points, load_grid
from dczero.experiments.runner import run_cells, survey
from dczero.plurals import counted
from dczero.runs.folder import check_folder, claim_folder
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
        help="the most cells that run at once (default: one for each core)",
    )
    at_once.add_argument(
        "--together",
        type=arguments.whole_number(1, 1024),
        metavar="N",
        help="for a GPU or TPU: train up to N cells that differ only in real numbers in one program",
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    grid, folder = load_grid(args.config, args.overrides), arguments.out_folder(args.out, args.config)

    from dczero.experiments.room import as_room_allows
    from dczero.experiments.sweep import KIND, SweepCell

    check_folder(folder, KIND)
    points = distinct_points(grid, lambda point: (folder / point.name).is_dir())
    if len(points) < len(grid):
        say(
            f"The {len(grid):,} combinations make {counted(len(points), 'cell')}, since some differ only in "
            "keys that their agent ignores."
        )
    # A job array may have been sized for every combination.
    is_spare = args.cell in range(len(points), len(grid))
    if args.together:
        from dczero.experiments.together import in_companies

        cells, choose = in_companies(points, folder, args.together)
    else:
        cells, choose = [SweepCell(point, folder) for point in points], None
    states = [] if is_spare else survey(cells, args.cell)
    if is_spare:
        say(f"There is nothing to do for --cell {args.cell}.")
    if args.list or is_spare:
        print_cells(states, args.json)
        return 0
    # The jobs of an array share the folder, so it is held only to mark it.
    with claim_folder(folder, KIND, wait=True):
        pass
    try:
        # What a user's code prints must not spoil `--json`.
        with contextlib.redirect_stdout(sys.stderr):
            run_cells(states, folder, choose=choose or as_room_allows(states, args.jobs))
    finally:
        print_cells(states, args.json)
    if failed := sum(state.status == "failed" for state in states):
        say(f"error: {failed:,} of {counted(len(states), 'cell')} failed")
        return 1
    say(f"To compare the runs: dczero plot {shlex.quote(str(folder))}")
    return 0

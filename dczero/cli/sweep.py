"""`dczero sweep CONFIG [key=a,b,c ...] --out DIR`."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dczero.cli import arguments
from dczero.config.grid import Cell, load_grid
from dczero.runs.folder import check_folder
from dczero.runs.terminal import print_json, say
from envs.errors import InputError

if TYPE_CHECKING:
    from dczero.runs.sweep import CellState


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "key=a,b,c sweeps a key, as a list under `sweep:` in the config does."
    arguments.add_config(parser)
    arguments.add_out(parser)
    parser.add_argument("--cell", type=int, metavar="INDEX", help="only this cell, counted from 0")
    parser.add_argument("--list", action="store_true", help="show each cell's index and state; train nothing")
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    cells = load_grid(args.config, args.overrides)
    if args.cell is not None:
        if not 0 <= args.cell < len(cells):
            raise InputError(f"--cell must be from 0 to {len(cells) - 1} for this grid, got {args.cell}")
        cells = [cells[args.cell]]
    folder = arguments.out_folder(args.out, args.config)

    from dczero.runs.sweep import KIND, cell_state, run_sweep

    check_folder(folder, KIND)
    if args.list:
        _report(cells, [cell_state(cell, folder) for cell in cells], folder, args.json)
        return 0
    states, stopped_by = run_sweep(cells, folder)
    _report(cells, states, folder, args.json)
    if stopped_by:
        say("The sweep has stopped; run the same command to go on.")
        return 128 + stopped_by
    if failed := sum(state.status == "failed" for state in states):
        say(f"error: {failed} of {len(cells)} cells failed")
        return 1
    say(f"To compare the runs: dczero plot {shlex.quote(str(folder))}")
    return 0


def _report(cells: Sequence[Cell], states: Sequence["CellState"], folder: Path, as_json: bool) -> None:
    if as_json:
        entries = [
            {"index": cell.index, "folder": str(folder / cell.name), "settings": cell.settings}
            | state._asdict()
            for cell, state in zip(cells, states, strict=True)
        ]
        print_json({"cells": entries})
        return
    # One whole line for each cell, which a table would wrap, so that scripts can count and filter them.
    for cell, (status, reason) in zip(cells, states, strict=True):
        print(f"{cell.index:>4}  {status:<8}  {cell.name}" + (f"  ({reason})" if reason else ""))

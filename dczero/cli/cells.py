"""The flags and the listing that every command with cells has."""

import argparse
from collections.abc import Sequence

from dczero.experiments.runner import CellState
from dczero.runs.terminal import print_json


def add_cell_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cell", type=int, metavar="INDEX", help="only this cell, counted from 0")
    parser.add_argument("--list", action="store_true", help="show each cell's index and state; run nothing")


def print_cells(states: Sequence[CellState], as_json: bool = False) -> None:
    if as_json:
        print_json({"cells": [state.to_json() for state in states]})
        return
    # One whole line for each cell, which a table would wrap, so that scripts can count and filter them.
    for state in states:
        reason = f"  ({state.error})" if state.error else ""
        print(f"{state.index:>4}  {state.status:<8}  {state.cell.name}{reason}")

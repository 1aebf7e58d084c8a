"""The commands that read finished runs: `plot` and `compare`."""

import argparse
import contextlib
import sys
from pathlib import Path

from dczero.cli import arguments
from dczero.runs.folder import folder_kind
from dczero.runs.terminal import print_json, print_table, say
from envs.errors import InputError

PLOT_FOLDER = Path("runs", "plot")


def plot_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        nargs="+",
        type=arguments.path,
        metavar="DIR",
        help="a run, a regret folder, or a folder of them",
    )
    parser.add_argument(
        "--metric",
        default="eval_return",
        help="a column of metrics.csv, or regret (default: %(default)s, or regret if no DIR holds a run)",
    )
    parser.add_argument(
        "--out",
        type=arguments.path,
        metavar="DIR",
        help=f"where METRIC.png, .pdf and .csv go (default: into a single sweep, or else {PLOT_FOLDER})",
    )


def plot_command(args: argparse.Namespace) -> None:
    from dczero.experiments.figures.curves import final_table
    from dczero.experiments.results.curves import read_curves, write_curves

    first, *others = args.folders
    is_one_sweep = not others and folder_kind(first) == "sweep"
    out = args.out or (first if is_one_sweep else PLOT_FOLDER)
    curves = read_curves(args.folders, args.metric)
    write_curves(curves, out)
    print_table(f"{curves.metric} at the end of each curve", *final_table(curves.groups, curves.axis))
    say(f"Wrote {out / curves.metric}.png, .pdf and .csv.")


def compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="DIR",
        help="a run, a sweep, a study, or a CSV file of seed, episode and return; LABEL=DIR names its agent",
    )
    parser.add_argument(
        "--baseline", metavar="LABEL", help="compare each agent with this one, not all with all"
    )
    arguments.add_episodes(parser)
    arguments.add_out(parser, "runs/compare")
    arguments.add_json(parser)


def compare_command(args: argparse.Namespace) -> None:
    named = [_path_and_label(text) for text in args.sources]
    out = arguments.out_folder(args.out, "compare")

    from dczero.experiments.results.comparison import TITLES, compare_sources
    from dczero.experiments.results.entries import Source

    sources = [Source(path, label) for path, label in named]
    with contextlib.redirect_stdout(sys.stderr):
        comparison = compare_sources(sources, args.baseline, args.episodes, args.seed, out)
    if args.json:
        print_json(comparison.to_json())
    else:
        for name in comparison.tables:
            table = comparison.spelled(name)
            for task, rows in table.groupby("task", sort=False) if "task" in table else [(None, table)]:
                shown = rows.drop(columns="task", errors="ignore")
                title = f"{TITLES[name]}, on {task}" if task else TITLES[name]
                print_table(title, list(shown), shown.to_numpy().tolist())
                print()
    for note in comparison.notes:
        say(f"note: {note}")
    say(f"Wrote the tables and the raw returns to {out}.")


def _path_and_label(text: str) -> tuple[Path, str | None]:
    """A label may hold `=`, and so does the name of a sweep's cell."""
    for start in 0, *(place + 1 for place, letter in enumerate(text) if letter == "="):
        if text[start:] and (path := arguments.path(text[start:])).exists():
            return path, text[: max(start - 1, 0)].strip() or None
    raise InputError(f"{text}: no such file or folder")

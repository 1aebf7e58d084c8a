"""`dczero plot DIR...`."""

import argparse
from pathlib import Path

from dczero.runs.folder import check_folder, claim_folder, folder_kind, write_whole
from dczero.runs.terminal import print_table, say

DEFAULT_OUT = Path("runs", "plot")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a run, or a folder of runs")
    parser.add_argument(
        "--metric", default="eval_return", help="a column of metrics.csv (default: %(default)s)"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"where METRIC.png, .pdf and .csv go (default: into a single sweep, or else {DEFAULT_OUT})",
    )


def run(args: argparse.Namespace) -> None:
    one_sweep = len(args.folders) == 1 and folder_kind(args.folders[0]) == "sweep"
    out = args.out or (args.folders[0] if one_sweep else DEFAULT_OUT)
    kind = "sweep" if folder_kind(out) == "sweep" else "plot"
    check_folder(out, kind)

    from dczero.figures.groups import draw_groups, final_rows, groups_csv
    from dczero.figures.style import save_figure
    from dczero.runs.groups import load_groups

    groups = load_groups(args.folders, args.metric)
    stem = out / args.metric
    with claim_folder(out, kind, wait=True):
        write_whole(stem.with_suffix(".csv"), groups_csv(groups))
        save_figure(draw_groups(groups, args.metric), stem)
    columns = [*groups[0].settings, "seeds", "step", "mean", "95% interval"]
    print_table(f"{args.metric} at the end of each curve", columns, final_rows(groups))
    say(f"Wrote {stem}.png, .pdf and .csv.")

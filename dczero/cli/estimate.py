"""`dczero estimate`."""

import argparse
import contextlib
import sys

from dczero.cli import arguments
from dczero.cli.fitted_run import add_fitted_run, column_flags, fitted_config
from dczero.logs.columns import MOST_CARRY_OVER
from dczero.runs.terminal import print_json, print_table, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fitted_run(parser, "propensity")
    share = "follow the policy at this share of the steps, such as 1 (default: the largest that holds)"
    parser.add_argument("--share", type=float, metavar="S", help=share)
    brief = "your statement that an action changes only its own reward and the next K; the share is then 1"
    parser.add_argument(
        "--carry-over", type=arguments.whole_number(0, MOST_CARRY_OVER), metavar="K", help=brief
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    fitted_config(args.folder)

    from dczero.logs.findings import findings, limits, verdict_in_words, worth_table
    from dczero.runs.estimate_file import PAGE
    from dczero.runs.trained import Run

    # What a user's code prints must not spoil `--json`.
    with contextlib.redirect_stdout(sys.stderr):
        trained = Run(args.folder)
        result = trained.estimate(
            args.log, args.run_seed, share=args.share, carry_over=args.carry_over, **column_flags(args)
        )
    if args.json:
        print_json(result)
    else:
        print_table(*worth_table(result))
        print("", verdict_in_words(result), *findings(result), *limits(result), sep="\n")
    say(f"Output: {args.folder / PAGE}")

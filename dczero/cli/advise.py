"""`dczero advise`."""

import argparse
import contextlib
import sys

from dczero.cli import arguments
from dczero.cli.fitted_run import add_fitted_run, column_flags, fitted_config
from dczero.core.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fitted_run(parser)
    parser.add_argument("--out", type=arguments.path, metavar="FILE", required=True, help="such as next.csv")
    arguments.add_force(parser)
    ranks = "rank this many actions for each user, with their scores"
    parser.add_argument("--top", type=arguments.whole_number(1, 1000), metavar="K", help=ranks)
    parser.add_argument(
        "--policy",
        type=str.lower,
        choices=("agent", "myopic", "logged"),
        metavar="NAME",
        help="agent, myopic or logged, for every user (default: the mixture that the estimate vouches for)",
    )


def run(args: argparse.Namespace) -> None:
    fitted_config(args.folder)

    from dczero.runs.env_source import kept_fit
    from dczero.runs.table_files import check_target, write_table
    from dczero.runs.trained import Run

    is_of_slates = kept_fit(args.folder).description.vocabulary.positions
    check_target(args.out, ("user", "position" if is_of_slates else "action"), args.force)
    with contextlib.redirect_stdout(sys.stderr):
        trained = Run(args.folder)
        table = trained.advise(
            args.log, args.run_seed, policy=args.policy, top=args.top, **column_flags(args)
        )
    write_table(table, args.out, args.force)
    print(table.attrs["advice"])
    actions = "actions" if "rank" in table or "position" in table else "action"
    print(f"Wrote the next {actions} for {counted(table.user.nunique(), 'user')} to {args.out}.")

"""`dczero advise`."""

import argparse
import contextlib
import json
import sys

from dczero.cli import arguments
from dczero.cli.fitted_run import add_fitted_run, column_flags, fitted_config
from dczero.logs.findings import best_supported
from dczero.runs import run_folder
from dczero.runs.estimate_file import kept_estimate
from dczero.runs.terminal import say
from dczero.wording import counted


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
        help="agent, myopic or logged (default: the one with the best evidence)",
    )


def run(args: argparse.Namespace) -> None:
    config = fitted_config(args.folder)

    from dczero.logs.advice import advise
    from dczero.logs.following import Follower
    from dczero.logs.reading import read_log
    from dczero.logs.simulator import FitEnv
    from dczero.runs.env_source import kept_fit
    from dczero.runs.table_files import check_target, write_table
    from dczero.runs.trained import Run

    check_target(args.out, ("user", "action"), args.force)
    fit = kept_fit(args.folder).description
    columns = fit.columns.but_for(column_flags(args))
    log = read_log(args.log, columns, say, vocabulary=fit.vocabulary, has_questions=True)
    predicted = json.loads(run_folder.read_file(args.folder, run_folder.RESULTS) or "{}").get("predicted")
    with contextlib.redirect_stdout(sys.stderr):
        trained, seed = Run(args.folder), config.seeds[0] if args.run_seed is None else args.run_seed
        player, name, reason = trained.player(seed), args.policy, "--policy names it"
        if name is None:
            name, reason = best_supported(predicted, kept_estimate(args.folder, seed, trained.steps))
        env = player.env
        assert isinstance(env, FitEnv)
        follower = (
            Follower.of_agent(player.agent, player.weights)
            if name == "agent"
            else Follower.of_reference(env, name)
        )
        table = advise(follower, env, log, say, args.top)
    write_table(table, args.out, args.force)
    for sentence in predicted["unknowns"] if predicted and name == "agent" else fit.unknowns:
        say(f"warning: {sentence}")
    print(f"The advice is that of `{name}`, since {reason}.")
    users, several = counted(table.user.nunique(), "user"), len(table.columns) > 2
    print(f"Wrote the next action{'s' * several} for {users} to {args.out}.")

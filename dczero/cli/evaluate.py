"""`dczero evaluate`."""

import argparse
import contextlib
import sys

from dczero.cli import arguments
from dczero.cli.comparison_table import print_comparison
from dczero.runs import run_folder
from dczero.runs.config.loading import changed_keys, parse_override, with_values
from dczero.runs.terminal import progress, say
from envs.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=arguments.path, metavar="DIR", help="the folder of a training run")
    parser.add_argument("overrides", nargs="*", metavar="env.key=value", help="changes to the environment")
    parser.add_argument(
        "--tell-agent", action="store_true", help="give the agent the changed α, η, bounds, sizes and horizon"
    )
    arguments.add_episodes(parser)
    parser.add_argument(
        "--simulations",
        type=arguments.whole_number(0, 1024),
        metavar="N",
        help="search with this budget, in place of the run's; 0 is one ply",
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    config = run_folder.stored_config(args.folder)
    changes = with_values(*(dict([parse_override(each)]) for each in args.overrides))
    if args.tell_agent and not changes:
        raise InputError("--tell-agent needs a change to tell of, such as env.alpha=0.5")

    from dczero.runs.env_building import changed_config

    changed = {key: now for key, (_, now) in changed_keys(config, changed_config(config, changes)).items()}

    from dczero.runs.env_source import env_name
    from dczero.runs.trained import Run

    with contextlib.redirect_stdout(sys.stderr):
        trained = Run(args.folder)
        trained = trained.transfer(changes, tell_agent=args.tell_agent) if changes else trained
    steps = f"{trained.steps:,} of {config.steps:,} steps"
    say(f"Evaluating {config.agent.label} on {env_name(trained.config.env)} after {steps}.")
    if changed:
        listed = ", ".join(f"{key}={value}" for key, value in changed.items())
        say(f"Changed: {listed}. The agent is {'told' if args.tell_agent else 'not told'}.")
    # What a user's code prints must not spoil `--json`.
    with contextlib.redirect_stdout(sys.stderr), progress("evaluating", args.episodes) as report:
        result = trained.evaluate(args.episodes, args.seed, args.simulations, report=report)
    if changes:
        result |= {"changes": changed, "agent_told": args.tell_agent}
    print_comparison(result, args.json)

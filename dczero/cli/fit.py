"""`dczero fit`."""

import argparse
from pathlib import Path
from typing import Any

from dczero.cli import arguments
from dczero.logs.answers import answers, ladder_table, sizes_in_words, unknowns_in_words
from dczero.logs.columns import MAX_ACTIONS, MAX_RESPONSES
from dczero.logs.effect_words import effects_in_words, effects_table, headline
from dczero.runs.terminal import print_json, print_table, say
from envs.tables.files import stem

_COLUMNS = {
    "user": "who responded (default: each row is a user)",
    "action": f"what the system did; at most {MAX_ACTIONS:,} different ones",
    "response": f"what the user did then; at most {MAX_RESPONSES} different ones",
    "episode": "the history starts anew in each (default: one for each user)",
    "time": "numbers or dates (default: the order of the rows)",
    "group": "the action's category",
    "propensity": "the chance with which the system took the action",
    "slate": "the rows that were shown together",
    "position": "their order in the slate",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_log(parser, "any spelling that has one meaning")
    for role, meaning in _COLUMNS.items():
        required = role in ("action", "response")
        parser.add_argument(f"--{role}", metavar="COL", required=required, help=meaning)
    known = "numbers or categories that are known before the action, of the user or of the moment"
    parser.add_argument("--features", action="append", metavar="COL,…", help=known)
    table = "a table of the actions' features, which has the action's column too"
    parser.add_argument("--items", type=arguments.path, metavar="FILE", help=table)
    parser.add_argument("--numeric", action="store_true", help="the response is a number, such as minutes")
    baseline = "the action with which the others are compared (default: the commonest)"
    parser.add_argument("--baseline", metavar="ACTION", help=baseline)
    imposed = "a response that the system imposed, which is not predicted; may be repeated"
    parser.add_argument("--given", action="append", metavar="VALUE", help=imposed)
    held_out = "the users to score on (default: every fifth user of LOG)"
    parser.add_argument("--test", type=arguments.path, metavar="LOG", help=held_out)
    arguments.add_out(parser, "runs/LOG_fit")
    arguments.add_force(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from dczero.runs.fitting import fit

    folder = args.out or Path("runs") / f"{stem(args.log[0].absolute().name)}_fit"
    flags = *_COLUMNS, "time_format", "blank", "given", "test", "items", "numeric", "baseline", "force"
    keywords = {name: getattr(args, name) for name in flags}
    report = fit(args.log, **keywords, features=",".join(args.features or ()), out=folder)
    if args.json:
        print_json(report)
    else:
        _print_report(report)
    say(f"Output: {folder}")


def _print_report(report: dict[str, Any]) -> None:
    print(sizes_in_words(report) + "\n")
    if report["action_effects"]:
        print_table(*effects_table(report))
        print("", headline(report), sep="\n")
    if lines := effects_in_words(report):
        print(*lines, "", sep="\n")
    print_table(*ladder_table(report))
    print("", *answers(report), *unknowns_in_words(report), sep="\n")

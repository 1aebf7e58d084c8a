"""`dczero tune CONFIG [key=value ...] --trials N --out DIR`."""

import argparse
import contextlib
import importlib.util
import json
import shlex
import sys

from dczero.cli import arguments
from dczero.cli.cells import add_cell_arguments, print_cells
from dczero.core.wording import spelled
from dczero.experiments.grid import refuse_unread_overrides
from dczero.experiments.runner import survey
from dczero.experiments.tune.config import load_tuning
from dczero.runs.terminal import print_json, print_table, say
from envs.errors import InputError

MAX_TRIALS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "agent.name=a,b,c tunes several agents alike. docs/experiments.md has the `tune` keys."
    arguments.add_config(parser)
    parser.add_argument(
        "--trials",
        type=arguments.whole_number(1, MAX_TRIALS),
        metavar="N",
        help="for each agent (default: 20, or as many as DIR was given before)",
    )
    arguments.add_out(parser, "runs/NAME-tune")
    add_cell_arguments(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    settings, requests = load_tuning(args.config, args.overrides)
    if importlib.util.find_spec("optuna") is None:
        raise InputError("Optuna is not installed; add the extra, as in pip install -e '.[tune]'")
    default = arguments.out_folder(None, args.config)
    out = args.out or default.with_name(f"{default.name}-tune")
    if not out.exists():  # the command that began a search must go on resuming it
        refuse_unread_overrides([request.config for request in requests], args.overrides)

    import optuna

    from dczero.experiments.tune.journal import Journal
    from dczero.experiments.tune.plans import make_plans
    from dczero.experiments.tune.report import BEST, TRIALS, chosen_settings, run_search
    from dczero.experiments.tune.search import Search, all_cells

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    plans = make_plans(settings, requests)
    journal = Journal(out, plans, args.trials)
    searches = [Search(plan, journal) for plan in plans]
    cells = all_cells(searches)
    states = survey(cells, args.cell)
    if args.list:
        print_cells(states, args.json)
        return 0
    # What a user's code prints must not spoil `--json`.
    with contextlib.redirect_stdout(sys.stderr):
        table = run_search(searches, args.cell)
    if table is None:
        print_cells(survey(cells, args.cell), args.json)
        say("Cells are still missing. The process that ends the last one chooses the settings.")
        return 0
    for search in (search for search in searches if search.chosen() is None):
        reason = next(filter(None, table.error[table.agent == search.plan.config.agent.name]))
        say(
            f"error: no settings of {search.plan.name} could be chosen; see {out / TRIALS}. "
            f"The first failure: {reason}"
        )
        return 1
    rows = json.loads(
        table[table.chosen].filter(["agent", "trial", "score", "rerun_score"]).to_json(orient="records")
    )
    chosen = [row | {"settings": chosen_settings(search)} for row, search in zip(rows, searches, strict=True)]
    if args.json:
        print_json({"trials": journal.trials, "best": str(out / BEST), "chosen": chosen})
    else:
        for row in chosen:
            score = spelled(row["rerun_score"])
            title = f"{row['agent']}: trial {row['trial']}, which scored {score} when run again"
            print_table(
                title, ["key", "value"], [[key, str(value)] for key, value in row["settings"].items()]
            )
    say(
        f"These scores chose the settings. For figures to report: dczero train {shlex.quote(str(out / BEST))}"
    )
    return 0

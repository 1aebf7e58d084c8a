"""`dczero regret CONFIG [key=value...] --out DIR`."""

import argparse
from typing import Any

from dczero.cli.arguments import add_config, add_json, add_out, out_folder
from dczero.cli.cells import add_cell_arguments, print_cells
from dczero.core.wording import counted
from dczero.experiments.regret.config import RegretConfig
from dczero.experiments.regret.sizing import check_size
from dczero.experiments.runner import survey
from dczero.runs.config.loading import load_config
from dczero.runs.tabular_models import build_model
from dczero.runs.terminal import print_json, print_table, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Each agent is a cell."
    add_config(parser)
    add_out(parser)
    add_cell_arguments(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    config = load_config(RegretConfig, args.config, args.overrides)
    check_size(config, build_model(config.env))
    folder = out_folder(args.out, args.config)

    from dczero.experiments.regret.experiment import RegretExperiment

    experiment = RegretExperiment(folder, config)
    states = survey(experiment.cells(), args.cell)
    if args.list:
        print_cells(states, args.json)
        return
    summary = experiment.complete(states)
    say(f"wrote {folder}")
    if args.json:
        print_json(summary)
    else:
        _print_summary(summary, len(config.seeds))


def _print_summary(summary: dict[str, Any], seeds: int) -> None:
    columns = {"regret": "regret", "half_width": "± (95%)", "exponent": "exponent"}
    if summary["optimal_error"]:
        columns["standard_error"] = "sampling error"
    rows = [
        [agent, *("-" if figures[key] is None else f"{figures[key]:z,.2f}" for key in columns)]
        for agent, figures in summary["agents"].items()
    ]
    title = (
        f"{counted(summary['episodes'], 'episode')}, {counted(seeds, 'seed')}, V* = {summary['optimal']:.4f}"
    )
    print_table(title, ["agent", *columns.values()], rows)
    if summary["optimal_error"]:
        error = summary["optimal_error"]
        print(f"Values are Monte Carlo estimates, and V* is known to ± {error:.2g}.")
        print(f"That may shift every regret by the same amount, up to {error * summary['episodes']:,.2f}.")

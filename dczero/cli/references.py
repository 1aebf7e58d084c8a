"""`dczero references`."""

import argparse
import contextlib
import sys

from dczero.cli import arguments
from dczero.cli.comparison_table import print_comparison
from dczero.runs.config.loading import load_config
from dczero.runs.config.train import TrainConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    arguments.add_episodes(parser, default=8192)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    config = load_config(TrainConfig, args.config, args.overrides)

    from dczero.runs.comparison import evaluate_references

    # What a user's code prints must not spoil `--json`.
    with contextlib.redirect_stdout(sys.stderr):
        result = evaluate_references(config.env, args.episodes, args.seed)
    print_comparison(result, args.json)

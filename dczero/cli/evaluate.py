"""`dczero evaluate`."""

import argparse
from pathlib import Path

from dczero.cli import arguments
from dczero.cli.comparison_table import print_comparison
from dczero.runs import run_folder
from dczero.runs.terminal import progress, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder of a training run")
    arguments.add_episodes(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    config = run_folder.stored_config(args.folder)

    from dczero.runs import hosts
    from dczero.runs.comparison import compare, reference_returns
    from dczero.runs.env_source import build_env, env_name, kept_source
    from dczero.runs.weights_file import load_weights
    from dczero.training.keys import Stream
    from dczero.training.trainer import Trainer

    hosts.use_compilation_cache()
    trainer = Trainer(config, build_env(config.env, kept_source(args.folder, config.env)))
    weights, steps = load_weights(args.folder / run_folder.WEIGHTS, trainer.state_shapes().weights)
    say(
        f"Evaluating {config.agent.name} on {env_name(config.env)} after {steps:,} of {config.steps:,} steps."
    )
    with progress("evaluating", args.episodes) as report:
        returns = trainer.evaluate(trainer.place(weights), args.episodes, Stream.TESTING, args.seed, report)[
            "return"
        ]
    references = reference_returns(trainer.env, args.episodes, Stream.TESTING, args.seed)
    print_comparison(
        {"steps": steps} | compare(references, dict(zip(config.seeds, returns, strict=True))), args.json
    )

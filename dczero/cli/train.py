"""`dczero train`."""

import argparse
import contextlib
import sys

from dczero.cli import arguments
from dczero.cli.comparison_table import print_comparison
from dczero.runs.config.loading import parse_overrides
from dczero.runs.launch import Launch, train_config
from dczero.runs.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    arguments.add_out(parser)
    arguments.add_json(parser)
    parser.add_argument("--wandb", metavar="PROJECT", help="log the metrics to Weights & Biases too")
    hosts = parser.add_argument_group("several hosts, which all run the same command and see the same DIR")
    hosts.add_argument(
        "--distributed", action="store_true", help="run on several hosts, found through Slurm, MPI or the TPU"
    )
    hosts.add_argument(
        "--coordinator", metavar="HOST:PORT", help="without --distributed, the address of the first host"
    )
    hosts.add_argument(
        "--processes", type=int, metavar="N", help="with --coordinator, the number of processes"
    )
    hosts.add_argument(
        "--process-id", type=int, metavar="I", help="with --coordinator, the number of this process, from 0"
    )


def run(args: argparse.Namespace) -> None:
    folder = arguments.out_folder(args.out, args.config)
    config = train_config(args.config, parse_overrides(args.overrides), folder)
    callbacks = []
    if args.wandb:
        from dczero.runs.metrics import WandbLog

        callbacks.append(WandbLog(args.wandb))
    launch = Launch.checked(folder, config)
    results = launch.finished_results()

    speaks = True
    cluster = args.coordinator, args.processes, args.process_id
    if args.distributed or any(part is not None for part in cluster):
        from dczero.runs.training_run import join_hosts

        speaks = join_hosts(*cluster, finished=bool(results))
    if results:
        say(f"{folder} is finished, at step {results['steps']:,}; raise `steps` to extend it.")
    else:
        from dczero.runs.training_run import run_training

        # What a user's code prints must not spoil `--json`.
        with contextlib.redirect_stdout(sys.stderr):
            results, _env, _trainer = run_training(launch, callbacks)
    if speaks:
        print_comparison(results, args.json)

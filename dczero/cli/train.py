"""`dczero train`."""

import argparse
import contextlib
import os
import sys

from dczero.cli import arguments
from dczero.cli.comparison_table import print_comparison
from dczero.config.loading import apply_overrides, read_config, validate
from dczero.config.train import TrainConfig
from dczero.runs.terminal import say
from envs.errors import InputError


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


def run(args: argparse.Namespace) -> int:
    document = apply_overrides(read_config(args.config), args.overrides)
    if "sweep" in document:
        raise InputError(f"{args.config} has a `sweep` section; run it with `dczero sweep`")
    config = validate(TrainConfig, document)
    folder = arguments.out_folder(args.out, args.config)

    from dczero.runs.launch import Launch
    from dczero.runs.wandb_log import WandbLog

    callbacks = [WandbLog(args.wandb)] if args.wandb else []
    launch = Launch.checked(folder, config)
    results, speaks = launch.finished_results(), True
    if args.distributed or (args.coordinator, args.processes, args.process_id) != (None, None, None):
        speaks = _join_hosts(args, finished=bool(results))
    if results:
        say(f"{folder} is finished, at step {results['steps']:,}; raise `steps` to extend it.")
    else:
        from dczero.runs.training_run import run_training

        # What a user's code prints must not spoil `--json`.
        with contextlib.redirect_stdout(sys.stderr):
            results = run_training(launch, callbacks)[0]
    if speaks:
        print_comparison(results, args.json)
    return 0


def _join_hosts(args: argparse.Namespace, finished: bool) -> bool:
    """Whether this is the host that writes."""
    import jax

    from dczero.runs import hosts

    # gloo, which joins CPU hosts, greets on standard output. That is kept for our results.
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # It would swallow a SIGTERM that comes before the run sets its own handler.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(args.coordinator, args.processes, args.process_id)
    except ValueError as error:
        raise InputError(f"cannot join the other hosts ({error}); see --coordinator in --help") from None
    remedy = "only one finds the run finished, and all must see the same --out"
    hosts.check_hosts_agree("checkpoint", bytes([finished]), remedy)
    return hosts.is_writer()

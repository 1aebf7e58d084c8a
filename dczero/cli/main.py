"""Parses the command line and turns bad input into one line on standard error.

A command's module has `add_arguments(parser)` and `run(args)`. It imports JAX, pandas and the like inside
`run`, after it has checked its input, so that `--help` and a config error come at once.
"""

import argparse
import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from dczero.runs.terminal import Diverged, Stopped, tolerate_any_encoding
from envs.errors import InputError
from envs.machine import keep_compiled_programs

COMMANDS = {
    "train": "train an agent, or resume a run",
    "evaluate": "compare a trained agent with the reference policies",
    "references": "the returns of the reference policies",
    "inspect": "draw what a trained agent believes in an episode",
    "check": "check an environment of your own",
    "sweep": "train over a grid of settings",
    "tune": "search for the settings with which agents do best",
    "plot": "draw the curves of runs",
    "compare": "differences between agents, with intervals, as tables",
    "collect": "write a log of a policy in an environment",
    "fit": "find out from a log how history matters, and make a simulator",
    "estimate": "what a policy would have earned on the real users of a log",
    "advise": "the next action for each user in a log",
    "export": "write a trained agent to a file that needs only JAX",
    "embed": "compute user and movie embeddings from ratings",
    "solve": "plan in a tabular model",
    "regret": "measure the regret of tabular learners",
    "reproduce": "run what is missing of an experiment, and draw its figures",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see `{self.prog} --help`\n")


def main(argv: Sequence[str] | None = None) -> int:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"  # type: ignore[assignment]
    tolerate_any_encoding()
    if argv is None:
        _take_over_the_process()
    argv = sys.argv[1:] if argv is None else list(argv)
    name = _command_parser().parse_args(argv[:1]).command
    command = importlib.import_module(f"dczero.cli.{name}")
    parser = _Parser(prog=f"dczero {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    try:
        return command.run(parser.parse_intermixed_args(argv[1:])) or 0
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Diverged as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        print(f"Stopped: {stop}.", file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _take_over_the_process() -> None:
    """What would be rude in a program that only imports us."""
    keep_compiled_programs()
    # Importing and tracing make millions of objects that last, and the collector would keep walking them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Labelling each operation for a profiler takes a tenth of a short run.
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    os.environ.setdefault("FLAX_PROFILE", "0")
    # JAX would take 75% of a GPU at once, and leave no room for a second worker.
    if not {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"} & os.environ.keys():
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _command_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dczero", description="Reinforcement learning with history-dependent dynamic contexts."
    )
    parser.add_argument("--version", action="version", version=f"dczero {metadata.version('dczero')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser

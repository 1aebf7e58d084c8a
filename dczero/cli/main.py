"""Parses the command line and turns bad input into one line on standard error.

A command is two functions, `NAME_arguments(parser)` and `NAME_command(args)`. The second imports JAX, pandas
and the like only after it has checked its input, so that `--help` and a config error come at once. It sends
what a user's code prints to standard error, where that cannot spoil `--json`.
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
from types import ModuleType
from typing import NamedTuple, NoReturn

from dczero.runs.terminal import Diverged, Stopped, tolerate_any_encoding
from envs.errors import InputError
from envs.machine import keep_compiled_programs


class Command(NamedTuple):
    module: str  # of this package
    summary: str


COMMANDS = {
    "train": Command("training", "train an agent, or resume a run"),
    "evaluate": Command("training", "compare a trained agent with the reference policies"),
    "references": Command("training", "the returns of the reference policies"),
    "inspect": Command("training", "draw what a trained agent believes in an episode"),
    "check": Command("environments", "check an environment of your own"),
    "sweep": Command("experiments", "train over a grid of settings"),
    "tune": Command("experiments", "search for the settings with which agents do best"),
    "plot": Command("results", "draw the curves of runs"),
    "compare": Command("results", "differences between agents, with intervals, as tables"),
    "collect": Command("logs", "write a log of a policy in an environment"),
    "fit": Command("logs", "find out from a log how history matters, and make a simulator"),
    "estimate": Command("logs", "what a policy would have earned on the real users of a log"),
    "advise": Command("logs", "the next action for each user in a log"),
    "export": Command("training", "write a trained agent to a file that needs only JAX"),
    "embed": Command("environments", "compute user and movie embeddings from ratings"),
    "solve": Command("environments", "plan in a tabular model"),
    "regret": Command("experiments", "measure the regret of tabular learners"),
    "reproduce": Command("experiments", "run what is missing of an experiment, and draw its figures"),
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
    parser = parser_of(name)
    run = getattr(_module_of(name), f"{name}_command")
    try:
        return run(parser.parse_intermixed_args(argv[1:])) or 0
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


def parser_of(name: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=f"dczero {name}", description=COMMANDS[name].summary)
    getattr(_module_of(name), f"{name}_arguments")(parser)
    return parser


def _module_of(name: str) -> ModuleType:
    return importlib.import_module(f"dczero.cli.{COMMANDS[name].module}")


def _take_over_the_process() -> None:
    """What would be rude in a program that only imports us."""
    keep_compiled_programs()
    # Importing and tracing make millions of objects that last, and the collector would keep walking them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Labelling each operation for a profiler takes a tenth of a short run.
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    os.environ.setdefault("FLAX_PROFILE", "0")
    # On some CPUs, XLA logs pages of false alarms for each program that it loads from the cache.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # JAX would take 75% of a GPU at once, and leave no room for a second worker.
    if not {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"} & os.environ.keys():
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _command_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dczero", description="Reinforcement learning with history-dependent dynamic contexts."
    )
    parser.add_argument("--version", action="version", version=f"dczero {metadata.version('dczero')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    return parser

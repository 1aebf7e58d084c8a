"""What `advise` and `estimate` share: a run that was trained in a fit, and a log."""

import argparse
from pathlib import Path

from dczero.cli import arguments
from dczero.runs import run_folder
from dczero.runs.config.train import TrainConfig
from envs.errors import InputError

_ROLES = "user", "action", "response", "episode", "time", "slate", "position"


def add_fitted_run(parser: argparse.ArgumentParser, *more_roles: str) -> None:
    parser.add_argument(
        "folder", type=arguments.path, metavar="RUN", help="a run that was trained with env.fit"
    )
    arguments.add_log(parser, "as in the fit")
    arguments.add_run_seed(parser)
    for role in (*_ROLES, *more_roles):
        parser.add_argument(f"--{role}", metavar="COL", help=f"the {role} column (default: as in the fit)")


def column_flags(args: argparse.Namespace) -> dict[str, str | None]:
    """A command that takes no propensities leaves them out."""
    return {name: getattr(args, name, "") for name in (*_ROLES, "propensity", "time_format", "blank")}


def fitted_config(folder: Path) -> TrainConfig:
    config = run_folder.stored_config(folder)
    if config.env.fit is None:
        raise InputError(f"{folder} was not trained with env.fit, so it knows no log's ids")
    if config.agent.is_oracle:
        raise InputError("an oracle reads the hidden state, so it cannot follow a log")
    return config

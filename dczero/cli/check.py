"""`dczero check`."""

import argparse

from dczero.core.section import Section
from dczero.runs.config.env import EnvConfig
from dczero.runs.config.loading import apply_overrides, validate


class _Checked(Section):
    env: EnvConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "factory", metavar="FACTORY", help="path.py:function, gymnasium:ID, or any other value of env.factory"
    )
    parser.add_argument("overrides", nargs="*", metavar="env.key=value", help="arguments for the function")


def run(args: argparse.Namespace) -> None:
    config = validate(_Checked, apply_overrides({"env": {"factory": args.factory}}, args.overrides)).env

    from dczero.runs.env_building import build_env
    from dczero.runs.env_source import describe_spec, load_source

    print(f"{args.factory} keeps the contract: {describe_spec(build_env(config, load_source(config)).spec)}.")

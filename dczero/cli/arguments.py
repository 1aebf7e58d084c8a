"""Arguments that several commands take."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or the name of a shipped config")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="overrides; keys nest with dots")


def add_out(parser: argparse.ArgumentParser, default: str = "runs/NAME") -> None:
    parser.add_argument("--out", type=path, metavar="DIR", help=f"where results go (default: {default})")


def out_folder(out: Path | None, name: str) -> Path:
    return out or Path("runs") / Path(name).stem


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace --out, although it is of another input")


def add_log(parser: argparse.ArgumentParser, default: str) -> None:
    """The flags on how a log is written. `default` says what holds without them."""
    formats = "CSV, .xlsx, Parquet or JSON lines, packed or not; several files or a folder are one log"
    parser.add_argument("log", type=path, nargs="+", metavar="LOG", help=formats)
    spelling = f"how the times are written, such as '%%d/%%m/%%Y %%H:%%M' or 1.234,5 (default: {default})"
    parser.add_argument("--time-format", metavar="FORMAT", help=spelling)
    parser.add_argument("--blank", metavar="VALUE", help="the response that an empty or null cell stands for")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def add_episodes(parser: argparse.ArgumentParser, default: int = 1000) -> None:
    count = whole_number(1, 10**7)
    seed = whole_number(0, 2**31 - 1)
    parser.add_argument(
        "--episodes",
        type=count,
        default=default,
        metavar="N",
        help=f"how many episodes are played (default: {default})",
    )
    parser.add_argument("--seed", type=seed, default=0, help="another seed gives other episodes (default: 0)")


def add_run_seed(parser: argparse.ArgumentParser) -> None:
    seed = whole_number(0, 2**31 - 1)
    parser.add_argument(
        "--run-seed", type=seed, metavar="N", help="which of the run's seeds (default: the first)"
    )


def path(text: str) -> Path:
    """A shell leaves the `~` of `--out=~/runs` as it is."""
    return Path(os.path.expanduser(text))


def whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and lowest <= int(text) <= highest):
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {lowest} to {highest:,}, got {text!r}"
            )
        return int(text)

    return parse

"""Prints docs/reference/config.md from the config classes."""

import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from dczero.core.section import Section, is_section
from dczero.experiments.regret.config import RegretConfig
from dczero.runs.config.env import EnvConfig
from dczero.runs.config.loading import fields
from dczero.runs.config.train import TrainConfig

INTRODUCTION = """# Config keys

A key is set in [a config file, or as `key=value` after it](../experiments.md#configs).
Its default holds when no config sets it; the config that is named `default` does set several.
[The model](../model.md) explains the symbols, and
[the guide to tuning](../experiments.md#tuning) has the keys under `tune`.
`scripts/config_reference.py` writes this page."""


def main() -> None:
    print(INTRODUCTION)
    tables = {
        "The environment, for every command": rows(EnvConfig, "env."),
        "`dczero train`": rows(TrainConfig),
        "`dczero regret`": rows(RegretConfig),
    }
    for title, table in tables.items():
        print(f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|", *table, sep="\n")


def rows(kind: type[Section], prefix: str = "") -> Iterator[str]:
    for key, field in fields(kind):
        if is_section(field.annotation) or key.startswith("env."):
            continue
        default = (
            "" if field.is_required() else json.dumps(to_jsonable_python(field.default)).replace('"', "")
        )
        meaning = " ".join((field.description or "").split()).replace("|", r"\|")
        options = [
            each for each in (field.annotation, *get_args(field.annotation)) if get_origin(each) is Literal
        ]
        if options:
            meaning += f" Choices: {', '.join(f'`{name}`' for name in get_args(options[0]))}."
        yield f"| `{prefix}{key}` | {default} | {meaning} |"


if __name__ == "__main__":
    main()

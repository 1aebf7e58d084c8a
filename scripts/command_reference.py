"""Prints docs/reference/commands.md from the commands' own parsers."""

import argparse

from dczero.cli.main import COMMANDS, parser_of

INTRODUCTION = """# Commands

Each command is run as `dczero NAME`, and `dczero NAME --help` prints what stands here.
Bad input gives one line on standard error, and exit status 2.
`scripts/command_reference.py` writes this page."""


def main() -> None:
    print(INTRODUCTION)
    for name, command in COMMANDS.items():
        summary = command.summary
        print(f"\n## `dczero {name}`\n\n{summary[0].upper()}{summary[1:]}.\n")
        print("| Argument | Meaning |\n|---|---|")
        for action in parser_of(name)._actions:
            if action.dest != "help" and action.help != argparse.SUPPRESS:
                cells = f"`{spelling(action)}`", (action.help or "") % vars(action)
                print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|")


def spelling(action: argparse.Action) -> str:
    choices = "{" + ",".join(action.choices) + "}" if action.choices else None
    value = str(action.metavar or choices or action.dest.upper()) + "…" * (action.nargs in ("*", "+"))
    return " ".join([*action.option_strings, *[value] * (action.nargs != 0)])


if __name__ == "__main__":
    main()

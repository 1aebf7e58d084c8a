"""A table as CSV, Markdown and LaTeX. Users' text stays text in each."""

import re
from collections.abc import Sequence

import pandas as pd

# In LaTeX's default font, these three would print as other signs.
_LATEX_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def as_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe in front."""
    return "'" * text.lstrip().startswith(("=", "+", "-", "@", "'")) + text


def to_csv(table: pd.DataFrame, float_format: str | None = None) -> str:
    texts = {name: table[name].map(_cell) for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    return table.assign(**texts).to_csv(index=False, float_format=float_format, lineterminator="\n")


def to_markdown(table: pd.DataFrame, labels: Sequence[str], notes: Sequence[str]) -> str:
    """Every cell is text. The columns `labels` hold users' text, and the others numbers."""
    rules = ["---" if name in labels else "---:" for name in table]
    cells = table.assign(**{name: table[name].map(_markdown) for name in labels})
    lines = [f"| {' | '.join(row)} |\n" for row in (table.columns, rules, *cells.to_numpy())]
    return "".join(lines) + "".join(f"\n{_markdown(note)}\n" for note in notes)


def to_latex(table: pd.DataFrame, labels: Sequence[str], notes: Sequence[str]) -> str:
    """A `tabular` for the package booktabs, with the notes as comments."""
    styled = table.assign(**{name: table[name].map(_one_line) for name in labels}).style.hide(axis="index")
    # The braces keep a label that starts with [ or * apart from the \\ of the row above.
    styled.format(lambda text: f"{{{text.translate(_LATEX_SIGNS)}}}", subset=list(labels), escape="latex")
    numbers = [name for name in table if name not in labels]
    styled.format(lambda text: f"${text}$" if re.search(r"\d", text) else text, subset=numbers)
    styled.format_index(escape="latex", axis="columns")
    columns = "".join("l" if name in labels else "r" for name in table)
    with pd.option_context("styler.render.max_elements", table.size + 1):
        tabular = styled.to_latex(column_format=columns, hrules=True)
    return "".join(f"% {_one_line(note)}\n" for note in notes) + tabular


def _cell(value: object) -> object:
    return as_text(value) if isinstance(value, str) else value


def _markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", _one_line(text))
    # Not every dialect lets a backslash escape these.
    return re.sub(r"[&<>$~]", lambda sign: f"&#{ord(sign[0])};", escaped)


def _one_line(text: str) -> str:
    return " ".join(text.split())

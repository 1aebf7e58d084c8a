"""Tables as files, and as CSV, Markdown and LaTeX. Users' text stays text in each."""

import gzip
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from dczero.runs.folder import write_whole
from envs.errors import InputError

_NAME = re.compile(r"\.(?:(csv|tsv|jsonl)(\.gz)?|(parquet))$", re.IGNORECASE)
# In LaTeX's default font, these three would print as other signs.
_LATEX_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def check_target(path: Path, columns: Sequence[str], force: bool) -> None:
    """Before the work: refuses a file that cannot be an earlier output, since it has other columns."""
    form, packing = _format(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; --out takes a file, such as next.csv")
    if force or not (path.exists() and path.stat().st_size):
        return
    try:
        if form == "parquet":
            found = pq.read_schema(path).names
        elif form == "jsonl":
            found = list(pd.read_json(path, lines=True, nrows=1, compression=packing))
        else:
            found = list(pd.read_csv(path, sep=_separator(form), nrows=0, compression=packing))
    except (ValueError, OSError, EOFError):
        found = []
    if found[: len(columns)] != list(columns):
        raise _taken(path)


def write_table(table: pd.DataFrame, path: Path, force: bool) -> None:
    """The same command gives the same bytes from the same input, so any other content is the user's."""
    form, packing = _format(path)
    if form == "parquet":
        content = table.to_parquet(index=False)
    elif form == "jsonl":
        content = table.to_json(orient="records", lines=True).encode()
    else:
        texts = {
            name: table[name].map(_file_cell)
            for name in table
            if not pd.api.types.is_numeric_dtype(table[name])
        }
        content = table.assign(**texts).to_csv(sep=_separator(form), index=False).encode()
    content = gzip.compress(content, 6, mtime=0) if packing else content
    if not force and path.exists() and path.read_bytes() not in (content, b""):
        raise _taken(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)


def _taken(path: Path) -> InputError:
    return InputError(
        f"{path} is not this command's output from this input; choose another --out, or pass --force"
    )


def _file_cell(text: str) -> str:
    """No spreadsheet runs a negative number."""
    return text if re.fullmatch(r"-\d+(\.\d+)?", text) else as_text(text)


def _format(path: Path) -> tuple[str, str | None]:
    if not (found := _NAME.search(path.name)):
        raise InputError(
            f"{path}: --out must end in .csv, .tsv or .jsonl, each with .gz or not, or in .parquet"
        )
    return (found[1] or found[3]).lower(), found[2] and "gzip"


def _separator(form: str) -> str:
    return "\t" if form == "tsv" else ","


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

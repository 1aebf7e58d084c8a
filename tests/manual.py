"""The manual's examples, which the tests run."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, heading=None, kind="python"):
    """Those of a page, or those between a heading and the next."""
    text = (DOCS / page).read_text()
    if heading:
        text = re.split(r"\n##+ ", text.split(f"# {heading}\n")[1])[0]
    return re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL)


def run_examples(page, heading=None):
    names = {}
    for block in examples(page, heading):
        exec(compile(block, page, "exec"), names)
    return names

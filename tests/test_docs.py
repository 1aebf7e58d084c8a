import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dczero.cli.main import parser_of

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


@pytest.mark.parametrize(("script", "page"), [("config", "config.md"), ("command", "commands.md")])
def test_the_generated_pages_are_current(script, page):
    command = [sys.executable, ROOT / "scripts" / f"{script}_reference.py"]
    assert subprocess.check_output(command, text=True) == (DOCS / "reference" / page).read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_python_reference_has_every_public_name():
    packages = [importlib.import_module(name) for name in ("dczero", "dczero.gym", "envs", "tabular")]
    public = {f"{package.__name__}.{name}" for package in packages for name in package.__all__}
    listed = re.findall(r"^::: (\S+)", (DOCS / "reference" / "python.md").read_text(), re.MULTILINE)
    assert set(listed) == public


def test_every_command_in_the_manual_parses():
    text = "\n".join(page.read_text() for page in PAGES)
    blocks = "\n".join(re.findall(r"```(?:sh|bash)\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"^(?:\S.*&& )?(?:\.venv/bin/)?dczero (.*?)(?= &&|$)", blocks, re.MULTILINE)
    assert len(lines) > 50
    for line in lines:
        name, *words = shlex.split(line, comments=True)
        parser = parser_of(name)
        parser.prog = line
        parser.parse_intermixed_args(words)

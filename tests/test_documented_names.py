"""The manual's `envs.…` and `tabular.…` names exist, and so does all that the index of the paper names."""

import pkgutil
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
INDEX = ROOT / "docs" / "paper-to-code.md"
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").rglob("*.md")) - {INDEX})]

# Importing a module makes it an attribute of its package, so one name could make the next one work.
RESOLVE = """
import operator, sys, types
import envs, tabular

fresh = {package: set(vars(package)) for package in (envs, tabular)}
for name in sys.argv[1:]:
    for package, attributes in fresh.items():
        for attribute in set(vars(package)) - attributes:
            delattr(package, attribute)
    try:
        operator.attrgetter(name)(types.SimpleNamespace(envs=envs, tabular=tabular))
    except AttributeError:
        print(name)
"""


def names_in(*pages):
    text = re.sub(r"from \S+ import", "", "\n".join(page.read_text() for page in pages))
    found = re.findall(r"(?<![\w./])(?:envs|tabular)(?:\.[A-Za-z_]\w*)+", text)
    return sorted({name for name in found if not name.endswith((".md", ".yaml", ".py"))})


def test_every_name_works_after_importing_the_packages_alone():
    names, private = names_in(*PAGES), "tabular.widths.Widths"
    assert "envs.generators.termdp" in names
    missing = subprocess.check_output([sys.executable, "-c", RESOLVE, *names, private], text=True, cwd=ROOT)
    assert missing.split() == [private]


def test_the_index_of_the_paper_names_what_can_be_imported():
    names = re.findall(r"`((?:dczero|envs|tabular)\.[\w.]+)`", INDEX.read_text())
    assert {"tabular.widths.Widths.reward_bonus", "dczero.agents.paper.dczero.Hybrid"} <= set(names)
    for name in names:
        pkgutil.resolve_name(name)


def test_the_page_on_the_code_names_files_that_exist():
    paths = re.findall(r"`([\w.]+/[\w./]*)`", (ROOT / "docs" / "code.md").read_text())
    assert "dczero/legacy/" in paths
    assert [path for path in paths if not (ROOT / path).exists()] == []

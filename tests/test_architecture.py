"""Imports point one way, as docs/code.md lists them."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A module may import those of its own layer and of the layers before it.
LAYERS = [
    ("envs",),
    ("tabular",),
    ("dczero.nets",),
    ("dczero.core",),
    ("dczero.agents",),
    ("dczero.logs",),
    ("dczero.runs", "dczero.legacy"),
    ("dczero.experiments", "dczero.gym"),
    ("dczero.cli", "dczero.__main__"),
]


def imports_by_module():
    """Those inside functions too."""
    paths = [path for package in ("envs", "tabular", "dczero") for path in (ROOT / package).rglob("*.py")]
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }
    found = {}
    for module, path in modules.items():
        names = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, module
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                names |= {name if name in modules else node.module for name in inner}
        found[module] = names & modules.keys()
    return found


IMPORTS = imports_by_module()


def layer(module):
    (place,) = [place for place, packages in enumerate(LAYERS) if module.startswith(packages)]
    return place


def test_no_module_imports_from_a_later_layer():
    pairs = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names
        if "dczero" not in (module, name)
    ]
    assert len(pairs) > 300 and [pair for pair in pairs if layer(pair[1]) > layer(pair[0])] == []


def test_no_import_goes_round_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(IMPORTS)


def test_ppo_uses_exported_names_alone_and_figures_know_no_agent():
    assert IMPORTS["dczero.agents.ppo"] == {"dczero", "envs"}
    drawing = {
        name
        for module, names in IMPORTS.items()
        if module.startswith("dczero.runs.figures")
        for name in names
    }
    assert not [
        name
        for name in drawing
        if name.startswith(("dczero.agents", "dczero.core.agent", "dczero.core.trainer"))
    ]

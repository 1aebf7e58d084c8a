"""The modules of a user's own that their file imports."""

import ast
import hashlib
from pathlib import Path
from typing import Any

from envs.user_code import UserCode


def modules_beside(code: UserCode) -> dict[str, str]:
    """A checksum of each module in the file's folder that it imports, however indirectly, comments apart."""
    root, found = code.path.parent, {}
    waiting = [(root, ast.parse(code.code))]
    while waiting:
        package, tree = waiting.pop()
        for stem in _imported(root, package, tree):
            for path in stem.with_suffix(".py"), stem / "__init__.py":
                if path.is_file() and (name := path.relative_to(root).as_posix()) not in found:
                    module = ast.parse(path.read_bytes())
                    found[name] = hashlib.sha256(ascii(_code_alone(module)).encode()).hexdigest()
                    waiting.append((path.parent, module))
    return found


def _imported(root: Path, package: Path, tree: ast.AST) -> set[Path]:
    """Where each module that `tree` names, and each package above it, would lie below `root`."""
    stems = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = [package, *package.parents][level - 1] if level else root
            for alias in node.names:
                parts = ".".join(filter(None, (module, alias.name))).split(".")
                # A checkout of dczero beside the file is no part of the user's agent.
                if base.is_relative_to(root) and (level or parts[0] not in ("dczero", "envs", "tabular")):
                    stems |= {base.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)}
    return stems


def _code_alone(node: Any) -> Any:
    """A syntax tree without its docstrings. Empty fields go too: newer versions of Python add some."""
    if isinstance(node, list):
        return [_code_alone(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _code_alone(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
    return type(node).__name__, fields


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

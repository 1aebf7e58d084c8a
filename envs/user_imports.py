"""Lets a user's file import the modules beside it, and not those that another file left in this process."""

import contextlib
import importlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib"))
_OURS = "envs", "tabular", "dczero"
NOT_THE_USERS = *_INSTALLED, *(f"{Path(__file__).parents[1] / package}{os.sep}" for package in _OURS)
_imported_at: dict[str, int] = {}  # the time of each file's last change, as of its import


class _LateImports:
    """Finds the modules in a user's folder for imports inside its own functions, and for nobody else."""

    def __init__(self) -> None:
        self.folders: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        callers = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
        folders = [each for file in callers for each in self.folders if file.startswith(each + os.sep)]
        return PathFinder.find_spec(name, folders)


_LATE_IMPORTS = _LateImports()


@contextlib.contextmanager
def on_the_path(folder: Path) -> Iterator[None]:
    """Installed packages come first, then `folder`, then the rest. The path is put back afterwards."""
    _LATE_IMPORTS.folders.add(str(folder))
    if _LATE_IMPORTS not in sys.meta_path:
        sys.meta_path.append(_LATE_IMPORTS)
    before = list(sys.path)
    during = {*before, str(folder)}
    sys.path[:] = sorted(
        [*before, str(folder)], key=lambda entry: (not entry.startswith(_INSTALLED), entry != str(folder))
    )
    try:
        yield
    finally:
        sys.path[:] = before + [entry for entry in sys.path if entry not in during]


@contextlib.contextmanager
def importing_beside(folder: Path) -> Iterator[None]:
    """`on_the_path`, without modules of the same names from another folder, or from before an edit."""
    modules = _namesakes(folder)
    if any(not file.startswith(f"{folder}{os.sep}") or _is_edited(file) for file in modules.values()):
        packages = {name.partition(".")[0] for name in modules}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]
    importlib.invalidate_caches()
    try:
        with on_the_path(folder):
            yield
    finally:
        _imported_at.update({file: _changed_at(file) for file in _namesakes(folder).values()})


def _namesakes(folder: Path) -> dict[str, str]:
    """The file of each module of the user's, imported by now, whose name `folder` could also supply."""
    names = {path.stem for path in folder.glob("*") if path.suffix in ("", ".py")} - {*_OURS, "__main__"}
    found = {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in names}
    files = {name: getattr(module, "__file__", None) for name, module in found.items()}
    return {name: file for name, file in files.items() if file and not file.startswith(NOT_THE_USERS)}


def _is_edited(file: str) -> bool:
    return file in _imported_at and _imported_at[file] != _changed_at(file)


def _changed_at(file: str) -> int:
    return os.stat(file).st_mtime_ns if os.path.exists(file) else 0

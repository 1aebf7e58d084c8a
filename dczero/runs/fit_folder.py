"""The folder of a fit. Imports no JAX."""

from pathlib import Path

from dczero.logs.fit_file import FitFile
from dczero.runs.folder import folder_kind, read_stored
from envs.errors import InputError

KIND = "fit"
FIT, REPORT, PAGE = "fit.npz", "report.json", "report.html"


def load_fit(path: str) -> FitFile:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise InputError(f"env.fit: {folder}: no such folder")
    if folder_kind(folder) != KIND or not (content := read_stored(folder, FIT, "run `dczero fit` again")):
        raise InputError(f"env.fit: {folder} holds no finished output of `dczero fit`")
    return FitFile.from_bytes(content, folder / FIT)

"""The files that a path holds, unpacked."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import lzma
import re
import urllib.parse
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow.fs

from envs.errors import InputError

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENDING = r"(\.(csv|tsv|dat|data|txt|inter|json|jsonl|ndjson|parquet|pq|xlsx))(\.(gz|bz2|xz|zip))?$"
# Spark and pyarrow hide what begins with a dot or an underscore, and Excel keeps a twin of an open file.
_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX/)")
_BESIDE_THE_TABLES = re.compile(
    r"(^|/)(_[^/=]*(/|$)|(readme|licen[cs]e)[^/]*$)"
    r"|\.(md|rst|pdf|docx?|pptx?|html?|png|jpe?g|svg|py|ipynb|r|sh|sql|ya?ml|toml|ini|metadata|manifest)$",
    re.IGNORECASE,
)
_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
# zipfile raises RuntimeError for a password or a compression method that it lacks.
_UNREADABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclasses.dataclass(frozen=True)
class File:
    path: Path
    member: str | None = None  # if `path` is a zip

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return Path(str(self)).name

    @property
    def partition(self) -> dict[str, str]:
        """The columns that the names of its folders give, as in `day=2024-03-11/`."""
        pairs = (folder.split("=", 1) for folder in Path(str(self)).parent.parts if "=" in folder)
        return {key: urllib.parse.unquote(value.replace(_NO_PARTITION_VALUE, "")) for key, value in pairs}

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Bytes that are not UTF-8 become escapes: ids stay distinct, and a title stops nothing."""
        with self.open_bytes() as stream, io.TextIOWrapper(stream, "utf-8-sig", "backslashreplace") as text:
            yield text

    @contextlib.contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        try:
            with contextlib.ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
                if self.member:
                    stream = stack.enter_context(zipfile.ZipFile(stream)).open(self.member)
                if decompress := _DECOMPRESSORS.get(Path(self.name).suffix.lower()):
                    stream = stack.enter_context(decompress(stream))
                yield stream
        except _UNREADABLE as error:
            raise InputError(f"cannot be read: {error}") from None


def files_in(path: Path, say: Callable[[str], None] = lambda _: None) -> list[File]:
    """The file itself; or the tables of a folder or a zip, by their names, with 2 before 10."""
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: no such file")
    try:
        if path.is_dir():
            folder = path.resolve()
            found = pyarrow.fs.LocalFileSystem().get_file_info(
                pyarrow.fs.FileSelector(str(folder), recursive=True)
            )
            names = [Path(each.path).relative_to(folder).as_posix() for each in found if each.size]
            return [file for name in _tables(path, names, say) for file in files_in(path / name, say)]
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                names = [member.filename for member in archive.infolist() if member.file_size]
            return [File(path, name) for name in _tables(path, names, say)]
    except _UNREADABLE as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    return [File(path)]


def stem(name: str) -> str:
    """Without the ending of a table, but with any other dot."""
    return re.sub(rf"(?<=.)({_ENDING}|\.(gz|bz2|xz|zip)$)", "", name, flags=re.IGNORECASE)


def _tables(container: Path, names: list[str], say: Callable[[str], None]) -> list[str]:
    if any("_delta_log/" in name for name in names):
        raise InputError(f"{container}: a Delta table keeps deleted rows in its files; export it as Parquet")
    names = sorted(name for name in names if not _HIDDEN.search(name))
    tables = [name for name in names if not _BESIDE_THE_TABLES.search(name)]
    if not tables:
        raise InputError(f"{container}: holds no table, such as a .csv file")
    if others := sorted(set(names) - set(tables)):
        say(f"files of {container} that are no part of the table: {len(others):,}, such as {others[0]!r}")
    return sorted(tables, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))

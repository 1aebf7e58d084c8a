"""What `dczero reproduce` was asked for."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from dczero.runs.folder import claim_folder


class Request(NamedTuple):
    name: str
    size: str
    folder: Path
    reuse: Path | None = None  # the output of another experiment, whose cells need not run again

    def claim(self, wait: bool = False) -> AbstractContextManager[None]:
        return claim_folder(self.folder, f"reproduce {self.name} --size {self.size}", wait)

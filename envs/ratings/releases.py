"""The MovieLens releases, fetched by name."""

from collections.abc import Callable
from pathlib import Path

import pooch
import requests

from envs.errors import InputError

BASE_URL = "https://files.grouplens.org/datasets/movielens/"
SHA256 = {
    "ml-latest-small": "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    "ml-100k": "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    "ml-1m": "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    "ml-10m": "813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862",
    "ml-20m": "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
    "ml-25m": "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    "ml-32m": "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee",
}


def fetch_release(name: str, folder: Path, say: Callable[[str], None]) -> Path:
    """The zip of a release, downloaded unless `folder` already holds it with the right checksum."""
    url = f"{BASE_URL}{name}.zip"
    downloader = pooch.HTTPDownloader(progressbar=_Progress(name, say), chunk_size=2**16)
    try:
        return Path(pooch.retrieve(url, SHA256[name], f"{name}.zip", folder, downloader=downloader))
    except requests.exceptions.SSLError:
        cause = "the server's certificate could not be verified"
    except requests.HTTPError as error:
        cause = f"the server answered with status {getattr(error.response, 'status_code', '?')}"
    except requests.RequestException:
        cause = "the connection failed"
    except ValueError:
        cause = "its SHA-256 checksum is not the published one"
    raise InputError(
        f"could not download {url}: {cause}. Download it by hand and pass the zip's path in place of '{name}'"
    )


class _Progress:
    """What pooch asks of a progress bar. Says a line at each tenth, or each 10 MB if the size is unknown."""

    def __init__(self, name: str, say: Callable[[str], None]) -> None:
        self.name, self.say = name, say
        self.total = self.done = 0

    def update(self, count: int) -> None:
        before, self.done = self.done, self.done + count
        stride = self.total / 10 or 10**7
        if before // stride < self.done // stride and (not self.total or before < self.total):
            share = f"{min(self.done / self.total, 1):.0%} of " if self.total else ""
            self.say(f"downloading {self.name}: {share}{(self.total or self.done) / 10**6:.1f} MB")

    def reset(self) -> None:
        """pooch counts the whole file again at the end, which `update` passes over."""

    def close(self) -> None:
        self.say(f"checking the checksum of {self.name}")

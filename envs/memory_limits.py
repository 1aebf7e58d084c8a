"""The memory and the cores that this process may use: the machine's, or less in a container or a job."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from envs.errors import InputError

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def check_memory(needed: int, what: str, remedy: str) -> None:
    """Refuses work that needs more than the memory that is free."""
    own = psutil.Process().memory_info().rss
    free = max(0, min(psutil.virtual_memory().available, total_memory() - own))
    if needed > free:
        raise InputError(
            f"{what} would take about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free; "
            f"lower {remedy}"
        )


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's control group and of each group above it, in both versions of cgroups."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.is_file() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            root, name = (
                (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
            )
            inside = Path(group.lstrip("/"))
            for folder in inside, *inside.parents:
                # A group without a limit has no such file, or the word "max" in it.
                with contextlib.suppress(OSError, ValueError):
                    yield int((root / folder / name).read_text())


def usable_cores() -> int:
    """Those that this process may use, which a scheduler limits."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1

"""A row of the benchmark's table, and the cost of a whole command."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


def row(
    name: str,
    value: float | None,
    unit: str,
    target: float | None,
    compile_s: float | None = None,
    note: str = "",
) -> Row:
    return {
        "name": name,
        "value": value,
        "unit": unit,
        "target": target,
        "compile_s": compile_s,
        "note": note,
    }


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int
    output: bytes


def run_command(arguments: list[str], cache: Path) -> Usage:
    """Runs `dczero`, which must succeed."""
    return run_python(["-m", "dczero", *arguments], {"DCZERO_CACHE": str(cache)})


def run_python(arguments: list[str], variables: dict[str, str]) -> Usage:
    command = [sys.executable, *arguments]
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment(variables), stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, waited, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if exit_code := os.waitstatus_to_exitcode(waited):
        raise subprocess.CalledProcessError(exit_code, command)
    return Usage(seconds, usage.ru_maxrss * _PEAK_UNIT, output)


def environment(variables: dict[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    return kept | variables


def peak_bytes() -> int:
    """So far, of this process or of any that it ran."""
    return _PEAK_UNIT * max(
        resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )

"""Measures speed and memory. Run it on an idle machine."""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import pandas as pd
from benchmarks.rows import Row, environment, peak_bytes, run_python

from dczero.experiments.studies.training import current_commit
from dczero.runs.terminal import print_json, print_table, say

ROW = "row: "  # begins a line of an inner process that holds one
# Each runs in a process of its own, so that none finds anything compiled and each has its own peak memory.
MEASUREMENTS = {
    "first-command": ("waits", "first_command"),
    "waits": ("waits", "usual_waits"),
    "growth": ("growth", "long_and_wide"),
    "controls": ("growth", "many_controls"),
    "slates": ("growth", "large_slates"),
    "depth": ("depth", "serial_depths"),
    "fit-cloze": ("logs", "cloze"),
    "fit": ("logs", "million_rows"),
    "fit-large": ("logs", "hundred_million_rows"),
    "estimate": ("logs", "million_estimated"),
    "device": ("accelerator", "check_device"),
    "accelerator": ("accelerator", "speeds"),
    "figure2": ("accelerator", "full_figure2"),
}
FOR_ACCELERATORS = "device", "accelerator", "figure2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"of {', '.join(MEASUREMENTS)}; default: all but the last three",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--out", type=Path, metavar="FILE", help="add the rows to this CSV file as they come")
    parser.add_argument("--inner", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inner:
        module, function = MEASUREMENTS[args.inner]
        for row in getattr(importlib.import_module(f"benchmarks.{module}"), function)():
            print(ROW + json.dumps(row | {"peak_gb": peak_bytes() / 1e9}), flush=True)
        return
    names = args.names or [name for name in MEASUREMENTS if name not in FOR_ACCELERATORS]
    if unknown := set(names) - set(MEASUREMENTS):
        parser.error(f"no measurement is called {min(unknown)}")

    machine = describe_machine()
    rows = []
    for name in names:
        for row in measure(name):
            rows.append(row)
            say("  " + "  ".join(filter(None, (*cells(row)[:2], row["note"]))))
            if args.out:
                table = pd.DataFrame([{"measurement": name} | row | machine])
                table.to_csv(
                    args.out, mode="a", header=not args.out.exists(), index=False, float_format="%.4g"
                )
    if args.json:
        print_json({"rows": rows} | machine)
    else:
        columns = "measurement", "value", "target", "compile s", "peak GB", "note"
        print_table(", ".join(machine.values()), columns, [cells(row) for row in rows])


def measure(name: str) -> Iterator[Row]:
    """Each row as soon as it is known."""
    say(f"measuring {name}")
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--inner", name]
        variables = environment({"DCZERO_CACHE": cache})
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            yield from (
                json.loads(line.removeprefix(ROW)) for line in process.stdout or () if line.startswith(ROW)
            )
    if process.returncode:
        sys.exit(f"error: measuring {name} failed")


def describe_machine() -> dict[str, str]:
    """Asks another process, so that this one holds no accelerator."""
    devices = run_python(["-c", "from dczero.runs.hosts import describe_devices as d; print(d())"], {}).output
    return {
        "devices": devices.decode().strip(),
        "cores": f"{os.cpu_count()} cores",
        "jax": f"JAX {metadata.version('jax')}",
        "commit": current_commit(),
    }


def cells(row: Row) -> list[str]:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    value = "" if row["value"] is None else f"{number(row['value'])} {row['unit']}"
    return [
        row["name"],
        value,
        *(number(row[key]) for key in ("target", "compile_s", "peak_gb")),
        row["note"],
    ]


if __name__ == "__main__":
    main()

"""`dczero reproduce regret`: runs the cells that the folder lacks, then draws from its tables."""

import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

import pandas as pd

from dczero.figures.regret import draw_study
from dczero.regret.cells import SIZES, Cell, Size, plan_cells
from dczero.regret.curves import Curve, curves_by_cell
from dczero.runs.request import Request
from dczero.runs.results import Measured, Results
from dczero.runs.terminal import say
from dczero.studies.report import write_report
from envs.errors import InputError

Job = tuple[dict[str, Any], Callable[[], Measured]]


def reproduce(request: Request) -> None:
    if request.reuse:
        raise InputError("--reuse does not apply to regret, which shares no cell with the others")
    size = SIZES[request.size]
    with request.claim():
        results = _complete(size, Results(request.folder))
    curves = curves_by_cell(results.table("regret"))
    write_report(request, {"summary": _summary(curves)}, draw_study(results, curves, size))


def _complete(size: Size, results: Results) -> Results:
    missing = {name: job for name, job in _jobs(size).items() if not results.holds(name, job[0])}
    for number, (name, (settings, run)) in enumerate(missing.items(), 1):
        say(f"{number} of {len(missing)}: {name}")
        started, cpu_started = time.perf_counter(), time.process_time()
        notes, tables = run()
        record = {
            "version": metadata.version("dczero"),
            "seconds": round(time.perf_counter() - started, 1),
            "cpu_seconds": round(time.process_time() - cpu_started, 1),
        }
        results.add(name, record | notes | {"settings": settings}, tables)
    return results


def _jobs(size: Size) -> dict[str, Job]:
    """What each cell depends on, and how to run it."""
    jobs: dict[str, Job] = {}
    for cell in plan_cells(size):
        jobs[cell.name] = cell.config.model_dump(mode="json", exclude_none=True), partial(_run_cell, cell)
    timed = {
        "features": size.timed_features,
        "exact": size.timed_exact_horizons,
        "grid": size.timed_grid_horizons,
    }
    jobs["timing"] = {key: list(values) for key, values in timed.items()}, partial(_time, size)
    return jobs


# Redrawing needs no JAX, so these two import it only when called.
def _run_cell(cell: Cell) -> Measured:
    from dczero.regret.measurements import run_cell

    return run_cell(cell)


def _time(size: Size) -> Measured:
    from dczero.regret.timing import time_planning

    return {}, {"timing": time_planning(size)}


def _summary(curves: dict[str, Curve]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "cell": cell,
            "episodes": curve.episodes[-1],
            "regret": curve.mean[-1],
            "half_width": curve.half_width[-1],
            "exponent": curve.exponent,
            "fitted_exponent": curve.fitted_exponent,
        }
        for cell, curve in curves.items()
    )

"""`dczero reproduce regret`: runs the cells that the folder lacks, then draws from its tables."""

import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from dczero.figures.regret import draw_study
from dczero.figures.style import save_figure
from dczero.regret.cells import SIZES, Cell, Size, plan_cells
from dczero.regret.curves import Curve
from dczero.regret.results import Measured, Results
from dczero.runs.folder import write_whole
from dczero.runs.terminal import say

Job = tuple[dict[str, Any], Callable[[], Measured]]


def reproduce(size_name: str, folder: Path) -> None:
    size, results = SIZES[size_name], Results(folder)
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

    curves = results.curves()
    write_whole(folder / "summary.csv", _summary(curves).to_csv(index=False, float_format="%.4g"))
    for name, figure in draw_study(results, curves, size).items():
        if size_name == "smoke":
            figure.suptitle("Smoke test: not a result")
        save_figure(figure, folder / name)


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

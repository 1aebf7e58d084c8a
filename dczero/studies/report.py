"""What every study leaves at the top of its folder."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from dczero.figures.style import save_figure
from dczero.runs.folder import write_whole
from dczero.runs.request import Request
from dczero.runs.terminal import say


def write_report(request: Request, tables: Mapping[str, pd.DataFrame], figures: Mapping[str, Figure]) -> None:
    smoke = request.size == "smoke"
    with request.claim(wait=True):
        for name, table in tables.items():
            labelled = table.assign(note="smoke test: not a result") if smoke else table
            write_whole(request.folder / f"{name}.csv", labelled.to_csv(index=False, float_format="%.4g"))
        for name, figure in figures.items():
            if smoke:
                figure.suptitle("Smoke test: not a result")
            save_figure(figure, request.folder / name)
    say(f"wrote {request.folder}")

"""`dczero reproduce regret`."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.regret import measurements
from dczero.regret.cells import TRACTABLE, Cell
from dczero.regret.curves import curves_by_cell
from dczero.runs.results import Results
from envs import InputError

SHIPPED = Path(__file__).parents[3] / "docs" / "results" / "regret"


def test_the_shipped_tables_are_of_todays_settings_and_redraw(tmp_path, monkeypatch):
    monkeypatch.setattr(measurements, "run_cell", lambda cell: pytest.fail(f"{cell.name} is not shipped"))
    out = shutil.copytree(
        SHIPPED, tmp_path / "out", ignore=shutil.ignore_patterns("*.png", "*.pdf", "summary.csv")
    )
    assert main(["reproduce", "regret", "--size", "smoke", "--out", str(out)]) == 2
    assert main(["reproduce", "regret", "--out", str(out)]) == 0
    assert {path.name for path in out.glob("*.png")} == {path.name for path in SHIPPED.glob("*.png")}
    pd.testing.assert_frame_equal(pd.read_csv(out / "summary.csv"), pd.read_csv(SHIPPED / "summary.csv"))


def test_a_cell_is_stored_once_and_never_mixed_with_other_settings(tmp_path):
    settings = {"env": {"model": "engagement", "horizon": 3, "temperature": 1}, "episodes": 600, "seeds": 4}
    notes, tables = measurements.run_cell(Cell("curves", "engagement", TRACTABLE, settings))
    for _ in range(2):
        Results(tmp_path).add("cell", notes | {"settings": settings}, tables)
    results = Results(tmp_path)
    assert len(results.table("regret")) == 4
    assert curves_by_cell(results.table("regret"))["cell"].mean[-1] == pytest.approx(
        tables["regret"][500].mean(), rel=1e-5
    )
    errors = results.table("features").error
    assert errors.iloc[-1] < errors.iloc[0] / 2
    assert results.holds("cell", settings) and not results.holds("another", settings)
    with pytest.raises(InputError, match="other settings"):
        results.holds("cell", settings | {"seeds": 5})

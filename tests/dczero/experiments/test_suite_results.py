"""The studies of `default`, and the tables of them that are shipped."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.experiments.run_cell import RunCell

SHIPPED = Path(__file__).parents[3] / "docs" / "results"


@pytest.mark.parametrize(
    ("name", "chosen"),
    [("suite", ["--agent", "dczero", "--task", "flashcards"]), ("parts", ["--agent", "8_users"])],
)
def test_the_shipped_tables_are_of_todays_settings_and_redraw(name, chosen, tmp_path, monkeypatch):
    monkeypatch.setattr(RunCell, "measure", lambda cell: pytest.fail(f"{cell.name} would be trained"))
    out = shutil.copytree(
        SHIPPED / name, tmp_path / "out", ignore=shutil.ignore_patterns("*.png", "scores.csv")
    )
    assert main(["reproduce", name, *chosen, "--out", str(out)]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(out / "scores.csv"), pd.read_csv(SHIPPED / name / "scores.csv"))

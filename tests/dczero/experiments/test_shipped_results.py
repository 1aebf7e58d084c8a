"""The tables in docs/results are of today's settings, and their reports follow from them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.experiments.studies import paper, paper_plans, regret
from dczero.experiments.studies.study import RECORDS, TABLES, StudyCell, StudyFolder, read_records
from dczero.experiments.studies.tasks import TABLES as TASK_TABLES

SHIPPED = Path(__file__).parents[3] / "docs" / "results"
STUDIES = {
    "figure2": paper.STUDIES["figure2"],
    "ablations": paper.STUDIES["ablations"],
    "regret": regret.STUDY,
    "suite": TASK_TABLES["suite"].study(),
    "parts": TASK_TABLES["parts"].study(),
    "outside": TASK_TABLES["outside"].study(),
}


@pytest.mark.parametrize("name", STUDIES)
def test_the_cells_are_todays(name):
    cells = STUDIES[name].cells(StudyFolder(SHIPPED / name, name, "laptop"))
    assert cells, "the folder is of an earlier release"
    assert not [cell.name for cell in cells if cell.status() != "finished"]
    if name in paper.STUDIES:  # a folder of release 1 would be finished too, with its own cells
        assert [cell.plan for cell in cells] == getattr(paper_plans, name)(paper_plans.SIZES["laptop"])


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_the_report_is_drawn_again_with_the_same_numbers(name, tmp_path, monkeypatch):
    monkeypatch.setattr(StudyCell, "run", lambda cell: pytest.fail(f"{cell.name} would run"))
    for file in "dczero.json", RECORDS, *(f"{table}.csv" for table in TABLES):
        if (SHIPPED / name / file).exists():
            shutil.copy(SHIPPED / name / file, tmp_path)
    assert main(["reproduce", name, "--size", "smoke", "--out", str(tmp_path)]) == 2
    assert main(["reproduce", name, "--out", str(tmp_path)]) == 0
    assert read_records(tmp_path) == read_records(SHIPPED / name)
    for path in (SHIPPED / name).iterdir():
        if path.suffix == ".csv":
            pd.testing.assert_frame_equal(pd.read_csv(tmp_path / path.name), pd.read_csv(path))
        elif path.suffix == ".png":
            assert (tmp_path / path.name).is_file()
        elif path.name != ".gitignore":
            assert (tmp_path / path.name).read_text() == path.read_text()

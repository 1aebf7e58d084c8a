"""`dczero reproduce regret`."""

import pytest

from dczero.experiments.studies.regret import TRACTABLE, LearnerCell, RegretPlan, curves_by_cell
from dczero.experiments.studies.study import StudyFolder, read_results
from envs import InputError


@pytest.mark.slow
def test_a_cell_is_stored_once_and_never_mixed_with_other_settings(tmp_path):
    settings = {"env": {"model": "engagement", "horizon": 3, "temperature": 1}, "episodes": 600, "seeds": 4}
    folder = StudyFolder(tmp_path, "regret", "smoke")
    cell = LearnerCell(folder, RegretPlan("curves", "engagement", TRACTABLE, settings))
    with folder.claim():
        measured = cell.measure()
    assert cell.status() == "started"
    for _ in range(2):
        folder.add(cell.name, measured)
    stored = read_results(tmp_path).tables
    assert len(stored["regret"]) == 4
    assert curves_by_cell(stored["regret"])[cell.name].mean[-1] == pytest.approx(
        measured.tables["regret"][500].mean(), rel=1e-5
    )
    errors = stored["features"].error
    assert errors.iloc[-1] < errors.iloc[0] / 2
    assert cell.status() == "finished"
    with pytest.raises(InputError, match="with another seeds"):
        LearnerCell(folder, RegretPlan("curves", "engagement", TRACTABLE, settings | {"seeds": 5})).status()

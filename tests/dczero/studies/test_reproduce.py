"""`dczero reproduce figure2`, `ablations` and `extensions`."""

import dataclasses
import importlib
import shutil
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.runs.request import Request
from dczero.runs.stopping import Diverged
from dczero.studies import figure2, runner
from dczero.studies.cells import SIZES
from dczero.studies.scores import Scores
from envs import InputError

SHIPPED = Path(__file__).parents[3] / "docs" / "results"
STUDIES = "figure2", "ablations", "extensions"


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(runner, "_run", lambda cell, run: pytest.fail(f"{cell.name} would be trained"))


@pytest.mark.parametrize("name", STUDIES)
def test_the_shipped_tables_are_of_todays_settings_and_redraw(name, tmp_path, no_training):
    derived = shutil.ignore_patterns("*.png", "*.pdf", "summary.csv", "verdicts.csv", "memory_lengths.csv")
    out = shutil.copytree(SHIPPED / name, tmp_path / "out", ignore=derived)
    assert main(["reproduce", name, "--size", "smoke", "--out", str(out)]) == 2
    assert main(["reproduce", name, "--out", str(out)]) == 0
    drawn = [{path.stem for path in figures} for figures in (out.glob("*.png"), out.glob("*.pdf"))]
    assert drawn[0] == drawn[1] == {path.stem for path in (SHIPPED / name).glob("*.png")}
    for table in (SHIPPED / name).glob("*.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(out / table.name), pd.read_csv(table))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", STUDIES)
def test_agents_in_one_environment_get_the_same_budget(name, size):
    budgets, cells = {}, importlib.import_module(f"dczero.studies.{name}").plan(SIZES[size])
    for cell in cells:
        shared = dict.fromkeys(["steps", "seeds", "env", "network", "search", "actor", "optimizer"], True)
        learning = {"learner": {"replay_episodes", "replay_ratio", "batch_size", "unroll"}}
        budget = cell.config.model_dump(include=shared | learning)
        assert budgets.setdefault(cell.setting, budget) == budget
    assert len({cell.name for cell in cells}) == len(cells)


def test_a_smoke_cell_runs_once_and_matches_its_run(tmp_path, capsys, request):
    (cell,) = cells = [cell for cell in figure2.plan(SIZES["smoke"]) if cell.name == "novelty-0.99-muzero"]
    asked = Request("figure2", "smoke", tmp_path / "first")
    runner.complete(asked, [])
    (asked.folder / "runs").mkdir()
    with filelock.FileLock(asked.folder / "runs" / f"{cell.name}.lock"):
        assert runner.complete(asked, cells) is None
    scores = Scores(runner.complete(asked, cells), cells)
    assert "1 of 1 cells to go: about" in capsys.readouterr().err
    metrics = pd.read_csv(asked.folder / "runs" / cell.name / "metrics.csv")
    assert scores.curve(cell.name).eval_return.tolist() == pytest.approx(
        metrics.eval_return.tolist(), rel=1e-5
    )
    assert scores.returns(cell.name).shape == (2, 16)
    assert scores.summary().config[0].startswith("novelty env.alpha=0.99 agent.name=muzero")

    request.getfixturevalue("no_training")
    assert runner.complete(asked, cells)
    with pytest.raises(InputError, match=r"with another actor\.epsilon"):
        runner.complete(asked, [dataclasses.replace(cell, arguments=(*cell.arguments, "actor.epsilon=0"))])
    fewer = [dataclasses.replace(cell, arguments=(*cell.arguments, "seeds=[1]"))]
    reused = Scores(
        runner.complete(Request("ablations", "smoke", tmp_path / "next", asked.folder), fewer), fewer
    )
    assert (reused.returns(cell.name) == scores.returns(cell.name)[1:]).all()
    assert reused.references(cell.name) == scores.references(cell.name)


def made_up(cell, run):
    seeds, random = list(cell.config.seeds), np.random.default_rng(0)
    episodes = pd.DataFrame(random.normal(size=(len(seeds) + 3, cell.test_episodes)))
    episodes = episodes.assign(
        policy=["agent"] * len(seeds) + ["random", "myopic", "best_constant"], seed=[*seeds, None, None, None]
    )
    curves = pd.DataFrame([(seed, step) for seed in seeds for step in (0, 9)], columns=["seed", "step"])
    origin = {"config": cell.name, "commit": "0e1"}
    record = {
        "monitored_references": {"random": 0, "myopic": 1, "best_constant": 2},
        "test_episodes": cell.test_episodes,
    }
    record |= origin | {"settings": cell.config.model_dump(mode="json")}
    return record, {"episodes": episodes, "curves": curves.assign(eval_return=1, alpha=0.5, **origin)}


@pytest.mark.parametrize("name", STUDIES)
def test_a_smoke_study_is_labelled_and_outlives_a_cell_that_diverges(name, tmp_path, monkeypatch, capsys):
    def diverge_once(cell, run):
        monkeypatch.setattr(runner, "_run", made_up)
        raise Diverged("value_loss is not finite")

    command = ["reproduce", name, "--size", "smoke", "--out", str(tmp_path)]
    monkeypatch.setattr(runner, "_run", diverge_once)
    assert main(command) == 1 and "not finite in novelty-0.99-" in capsys.readouterr().err
    assert main(command) == 0 and capsys.readouterr().err.count("cells to go") == 1
    assert set(pd.read_csv(tmp_path / "summary.csv").note) == {"smoke test: not a result"}
    assert (tmp_path / f"{name}.png").is_file()

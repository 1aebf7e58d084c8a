"""`dczero reproduce figure2`, `ablations` and `extensions`."""

import dataclasses
import importlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.config.loading import dump_config
from dczero.experiments import measurement, runner
from dczero.experiments.run_cell import RunCell
from dczero.experiments.study import Study, reproduce
from dczero.experiments.study_folder import StudyFolder
from dczero.experiments.training import figure2
from dczero.experiments.training.plans import CONTENDERS, SIZES
from dczero.experiments.training.scores import Scores
from dczero.legacy import studies
from dczero.runs.folder import claim_folder, store
from dczero.runs.terminal import Diverged
from envs import InputError

SHIPPED = Path(__file__).parents[3] / "docs" / "results"
RELEASE_1 = Path(__file__).parents[2] / "data" / "release_1"
STUDIES = "figure2", "ablations", "extensions"


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(
        measurement, "measure", lambda cell, run: pytest.fail(f"{cell.name} would be trained")
    )


@pytest.mark.parametrize("name", ["figure2", "ablations"])
def test_the_shipped_tables_are_of_todays_settings_and_redraw(name, tmp_path, no_training):
    derived = shutil.ignore_patterns(
        "*.png",
        "*.pdf",
        "summary.csv",
        "verdicts.csv",
        "recurrence.csv",
        "differences.*",
    )
    out = shutil.copytree(SHIPPED / name, tmp_path / "out", ignore=derived)
    assert main(["reproduce", name, "--size", "smoke", "--out", str(out)]) == 2
    assert main(["reproduce", name, "--out", str(out)]) == 0
    # A folder of release 1 would redraw too, with its own cells.
    module = importlib.import_module(f"dczero.experiments.training.{name}")
    cells = module.STUDY.cells(StudyFolder(out, name, "laptop"))
    assert [cell.plan for cell in cells] == module.plan(SIZES["laptop"])
    drawn = [{path.stem for path in figures} for figures in (out.glob("*.png"), out.glob("*.pdf"))]
    assert drawn[0] == drawn[1] == {path.stem for path in (SHIPPED / name).glob("*.png")}
    for table in (SHIPPED / name).glob("*.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(out / table.name), pd.read_csv(table))
    for file in "dczero.json", "cells.json", "curves.csv", "episodes.csv", "summary.csv", "differences.md":
        assert (out / file).read_text() == (SHIPPED / name / file).read_text()


@pytest.mark.parametrize("name", ["figure2", "ablations"])
def test_a_folder_of_release_1_redraws_with_its_own_cells(name, tmp_path, no_training):
    out = shutil.copytree(
        RELEASE_1 / name, tmp_path / "out", ignore=shutil.ignore_patterns("summary.csv", "verdicts.csv")
    )
    assert main(["reproduce", name, "--out", str(out)]) == 0 and (out / f"{name}.png").is_file()
    for table in (RELEASE_1 / name).glob("*.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(out / table.name), pd.read_csv(table))


def on_ten_seeds(size):
    return figure2.plan(dataclasses.replace(size, deciding_seeds=10))


def test_a_folder_with_ten_seeds_keeps_them(tmp_path):
    plans, folder = on_ten_seeds(SIZES["laptop"]), StudyFolder(tmp_path, "figure2", "laptop")
    (cell,) = (plan for plan in plans if plan.name == "attraction-0.99-muzero")
    folder.prepare()
    folder.add(cell.name, *made_up(cell, None))
    assert [each.plan for each in figure2.STUDY.cells(folder)] == plans != figure2.plan(SIZES["laptop"])


def test_cells_of_ppo_keep_the_options_that_they_were_begun_with(tmp_path):
    folder, plans = StudyFolder(tmp_path, "figure2", "laptop"), on_ten_seeds(SIZES["laptop"])
    finished, stopped, *waiting = (plan for plan in plans if plan.contender == "ppo")
    finished, stopped = (plan.with_overrides("agent.options.clip=0.0786") for plan in (finished, stopped))
    folder.prepare()
    folder.add(finished.name, *made_up(finished, None))
    with claim_folder(run := tmp_path / "runs" / stopped.name, "train"):
        store(run, "config.yaml", dump_config(stopped.config))
    cells = [cell for cell in figure2.STUDY.cells(folder) if cell.plan.contender == "ppo"]
    assert [cell.plan.config for cell in cells] == [plan.config for plan in (finished, stopped, *waiting)]
    assert [cell.status() for cell in cells[:3]] == ["finished", "started", "waiting"]


@pytest.mark.parametrize("planner", [studies._figure2, figure2.plan])
def test_a_folder_that_was_stopped_in_its_first_cell_keeps_its_cells(planner, tmp_path):
    plans, folder = planner(SIZES["laptop"]), StudyFolder(tmp_path, "figure2", "laptop")
    folder.prepare()
    with claim_folder(run := tmp_path / "runs" / plans[0].name, "train"):
        store(run, "config.yaml", dump_config(plans[0].config))
    assert [cell.plan for cell in figure2.STUDY.cells(folder)] == plans


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", STUDIES)
def test_agents_in_one_environment_get_the_same_budget(name, size):
    budgets, cells = {}, importlib.import_module(f"dczero.experiments.training.{name}").plan(SIZES[size])
    for cell in cells:
        steps = cell.config.model_dump(include={"steps", "env"}), cell.test_episodes
        assert budgets.setdefault(cell.setting, steps) == steps
        # `default` has a recipe of its own, and the learning rate is tuned.
        if cell.contender != "default":
            shared = dict.fromkeys(["network", "search", "actor", "optimizer"], True)
            learning = {"learner": {"replay_episodes", "replay_ratio", "batch_size", "unroll"}}
            sizes = cell.config.model_dump(
                include=shared | learning, exclude={"optimizer": {"learning_rate"}}
            )
            assert budgets.setdefault((cell.setting, "sizes"), sizes) == sizes
        if cell.contender in CONTENDERS.keys() - {"default"}:
            compared = cell.setting, cell.contender in figure2.DECIDING
            assert budgets.setdefault(compared, cell.config.seeds) == cell.config.seeds
    assert len({cell.name for cell in cells}) == len(cells)


def complete(path, plans, name="figure2", reuse=None):
    """The scores of a study of these cells alone, or None if it is not finished."""
    scores, folder = [None], StudyFolder(path, name, "smoke")
    study = Study(
        lambda folder: [RunCell(folder, plan) for plan in plans],
        lambda folder: scores.append(Scores(folder.results, plans)),
    )
    reproduce(study, folder, runner.survey(study.cells(folder)), reuse)
    return scores[-1]


def test_a_smoke_cell_runs_once_and_matches_its_run(tmp_path, capsys, request):
    (cell,) = cells = [cell for cell in figure2.plan(SIZES["smoke"]) if cell.name == "novelty-0.99-muzero"]
    first = tmp_path / "first"
    StudyFolder(first, "figure2", "smoke").prepare()
    with runner._hold(runner.CellState(0, cell), first):
        assert complete(first, cells) is None
    assert f"delete {first / '.cell-'}" in capsys.readouterr().err
    scores = complete(first, cells)
    assert "1 of 1 cell to go: about" in capsys.readouterr().err
    metrics = pd.read_csv(first / "runs" / cell.name / "metrics.csv")
    assert scores.curve(cell.name).eval_return.tolist() == pytest.approx(
        metrics.eval_return.tolist(), rel=1e-5
    )
    assert scores.returns(cell.name).shape == (2, 16)
    clock = scores.curve(cell.name).pivot(index="step", columns="seed", values="cpu_seconds")
    assert (clock.iloc[0] == 0).all() and (clock.diff().iloc[1:] > 0).all(axis=None)
    assert not metrics.filter(like="cpu").size
    assert scores.summary().config[0].startswith("novelty env.alpha=0.99 agent.name=muzero")

    request.getfixturevalue("no_training")
    assert complete(first, cells)
    with pytest.raises(InputError, match=r"with another actor\.epsilon"):
        complete(first, [dataclasses.replace(cell, arguments=(*cell.arguments, "actor.epsilon=0"))])
    fewer = [dataclasses.replace(cell, arguments=(*cell.arguments, "seeds=[1]"))]
    reused = complete(tmp_path / "next", fewer, "ablations", reuse=first)
    assert (reused.returns(cell.name) == scores.returns(cell.name)[1:]).all()
    assert reused.references(cell.name) == scores.references(cell.name)


def made_up(cell, run):
    seeds, random = list(cell.config.seeds), np.random.default_rng(0)
    episodes = pd.DataFrame(random.normal(size=(len(seeds) + 3, cell.test_episodes)))
    episodes = episodes.assign(
        policy=["agent"] * len(seeds) + ["random", "myopic", "best_constant"], seed=[*seeds, None, None, None]
    )
    curves = pd.DataFrame(
        [(seed, step) for seed in seeds for step in (0, cell.config.steps)], columns=["seed", "step"]
    )
    origin = {"config": cell.name, "commit": "0e1"}
    record = {
        "monitored_references": {"random": 0, "myopic": 1, "best_constant": 2},
        "test_episodes": cell.test_episodes,
        "horizon": 8,
    }
    record |= origin | {"settings": cell.config.model_dump(mode="json")}
    return record, {"episodes": episodes, "curves": curves.assign(eval_return=1, alpha=0.5, **origin)}


@pytest.mark.parametrize("name", STUDIES)
def test_a_smoke_study_is_labelled_and_outlives_a_cell_that_diverges(name, tmp_path, monkeypatch, capsys):
    def diverge_once(cell, run):
        monkeypatch.setattr(measurement, "measure", made_up)
        raise Diverged("value_loss is not finite")

    command = ["reproduce", name, "--size", "smoke", "--out", str(tmp_path)]
    monkeypatch.setattr(measurement, "measure", diverge_once)
    assert main(command) == 1
    assert re.search(r"error: novelty-0.99-\w+: value_loss is not finite", capsys.readouterr().err)
    assert main(command) == 0 and capsys.readouterr().err.count("cells to go") == 1
    assert set(pd.read_csv(tmp_path / "summary.csv").note) == {"smoke test: not a result"}
    assert (tmp_path / f"{name}.png").is_file()


@pytest.fixture
def measured(monkeypatch):
    """The names of the cells that have been measured, with made-up results."""
    names = []
    monkeypatch.setattr(
        measurement, "measure", lambda cell, run: names.append(cell.name) or made_up(cell, run)
    )
    return names


def test_an_array_of_jobs_fills_one_folder_and_damage_to_it_is_refused(tmp_path, measured, capsys):
    out = tmp_path / "out"
    command = ["reproduce", "ablations", "--size", "smoke", "--out", str(out)]

    def listed():
        capsys.readouterr()
        assert main([*command, "--list", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["cells"]

    names = [cell["name"] for cell in listed()]
    assert not out.exists()
    for index in reversed(range(1, len(names))):
        assert main([*command, "--cell", str(index)]) == 0
    assert [cell["status"] for cell in listed()] == ["waiting"] + ["finished"] * (len(names) - 1)
    assert measured == names[:0:-1] and not (out / "summary.csv").exists()

    written = (out / "curves.csv").read_text()
    (out / "curves.csv").write_text(written.replace(",1,0.5,", ",7,0.5,"))
    assert main([*command, "--cell", "1"]) == 2 and "curves.csv is damaged" in capsys.readouterr().err
    (out / "curves.csv").write_text(written)
    assert main([*command, "--cell", "0"]) == 0
    assert measured == names[::-1] and pd.read_csv(out / "summary.csv").cell.tolist() == names


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("curves.csv", lambda text: text[: text.rindex("\n", 0, -1) + 1]),
        ("episodes.csv", lambda text: text[:-2]),
        ("episodes.csv", None),
        ("cells.json", lambda text: text[:900]),
        ("cells.json", None),
    ],
)
def test_damage_to_a_folder_of_format_1_is_refused_by_name(name, damage, tmp_path, no_training, capsys):
    out = shutil.copytree(RELEASE_1 / "ablations", tmp_path / "out")
    (out / name).write_text(damage((out / name).read_text())) if damage else (out / name).unlink()
    assert main(["reproduce", "ablations", "--out", str(out)]) == 2
    assert capsys.readouterr().err.startswith(f"error: {out / name} is") and not list(out.glob("*.png"))


def test_a_folder_of_format_1_rebuilds_a_cut_cell_from_its_run_and_keeps_the_rest(tmp_path, measured, capsys):
    out = shutil.copytree(RELEASE_1 / "ablations", tmp_path / "out")
    before = pd.read_csv(out / "episodes.csv")
    cut = before.cell.iloc[-1]
    (out / "runs" / cut).mkdir(parents=True)
    (out / "episodes.csv").write_text((out / "episodes.csv").read_text()[:-9])
    assert main(["reproduce", "ablations", "--out", str(out)]) == 0
    assert measured == [cut] and f"rebuilding {cut}" in capsys.readouterr().err
    after = pd.read_csv(out / "episodes.csv")
    pd.testing.assert_frame_equal(after[after.cell != cut], before[before.cell != cut])
    assert (after.cell == cut).sum() == 6

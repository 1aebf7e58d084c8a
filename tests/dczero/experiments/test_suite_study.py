"""`dczero reproduce suite`."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.experiments.studies.study import Measured, StudyFolder
from dczero.experiments.studies.task_reports import score_test
from dczero.experiments.studies.tasks import TABLES, Entrant
from envs import suite
from envs.suite import TASKS

CONSTANT = """
import jax.numpy as jnp
import dczero

class Constant(dczero.Agent):
    def init(self, key, observation):
        return {"unused": jnp.zeros(1)}, ()
    def first_memory(self, weights, observation):
        return ()
    def act(self, weights, memory, observation, key, explore):
        return dczero.Choice(jnp.int32(ACTION)), memory
    def learn(self, weights, state, episodes, key):
        return weights, state, {}
"""


@pytest.mark.slow
def test_a_users_agent_is_scored_and_joins_the_others(tmp_path, capsys):
    advert = suite.make("small_rewards").tables.reward[0, :, 0].argmax()
    (path := tmp_path / "mine.py").write_text(CONSTANT.replace("ACTION", str(advert)))
    out, asked = tmp_path / "out", ["--agent", f"{path}:Constant", "--task", "small_rewards"]
    command = ["reproduce", "suite", "--size", "smoke", *asked, "--out"]
    assert main([*command, str(out)]) == 0
    assert f"only 1 of the {len(TASKS)} tasks" in capsys.readouterr().err
    (row,) = pd.read_csv(out / "scores.csv").to_dict("records")
    assert row["return"] == row["naive_return"] > 0 and row["naive"] == "myopic"
    assert row["score"] == row["seed_101"] == pytest.approx(0, abs=1e-6) and row["top_return"] < 0.02
    assert pd.read_csv(out / "curves.csv").score.abs().max() < 1e-5
    assert [each.name for each in out.glob("*.png")] == ["suite.png"]

    folder = StudyFolder(out, "suite", "smoke")
    (record,) = folder.results().finished.values()
    folder.add(
        "plain-ppo", Measured(record | {"task": "plain", "label": "=PPO", "seed_scores": [0.5, None]}, {})
    )
    assert main([*command, str(out)]) == 0
    assert pd.read_csv(out / "scores.csv").agent.tolist() == ["'=PPO", row["agent"]]
    assert main([*command, str(tmp_path / "next"), "--reuse", str(out)]) == 0
    assert not (tmp_path / "next" / "runs").exists()
    path.write_text(CONSTANT.replace("ACTION", "9"))
    assert main([*command, str(out)]) == 2
    assert "another version of the agent's file" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "tasks"), [("smoke", 1), ("laptop", len(TASKS))])
def test_four_agents_meet_every_task_but_in_a_smoke_test(size, tasks, tmp_path, capsys):
    assert main(["reproduce", "suite", "--size", size, "--list", "--json", "--out", str(tmp_path)]) == 0
    assert len({cell["name"] for cell in json.loads(capsys.readouterr().out)["cells"]}) == 4 * tasks + (
        size == "laptop"
    )  # SlateQ


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("suite --task tutr", "did you mean 'tutor'"),
        ("suite --agent sac", "--agent should be path.py:Class or one of"),
        ("suite --agent gone.py:Mine", "gone.py: no such file"),
        ("figure2 --task tutor", "are for the suite"),
    ],
)
def test_a_wrong_choice_is_refused_before_anything_is_written(arguments, message, tmp_path, capsys):
    assert main(["reproduce", *arguments.split(), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_variant_runs_on_its_own_tasks_with_its_own_overrides(tmp_path):
    entrants = Entrant.of_agent("dczero"), Entrant("brief", "brief", ("steps=9600",), ("novelty",))
    cells = (
        dataclasses.replace(TABLES["suite"], entrants=entrants, tasks=["novelty", "tutor"])
        .study()
        .cells(StudyFolder(tmp_path, "v", "laptop"))
    )
    steps = {cell.name: cell.plan.config.steps for cell in cells}
    assert steps == {"novelty-dczero": 96_000, "novelty-brief": 9600, "tutor-dczero": 96_000}
    assert {cell.plan.config.seeds for cell in cells} == {(100, 101, 102, 103, 104)}


def test_parts_shares_the_whole_agents_cells_and_scores_an_outside_task_by_its_published_figure(tmp_path):
    folders = {name: StudyFolder(tmp_path / name, name, "laptop") for name in TABLES}
    configs = {
        name: {cell.name: cell.plan.config for cell in table.study().cells(folders[name])}
        for name, table in TABLES.items()
    }
    elsewhere = configs["suite"] | configs["outside"]
    whole = [name for name in configs["parts"] if name.endswith(("-dczero", "-default"))]
    assert len(whole) == 8 and all(configs["parts"][name] == elsewhere[name] for name in whole)

    record = dict.fromkeys(("steps", "test_episodes", "cpu_seconds", "config", "commit"), 1) | {
        "task": "acrobot",
        "settings": {"seeds": [100, 101]},
        "references": {"random": -480},
        "half_width": 40,
    }
    for label, returns in {"DCZero": [-80, -280], "without deep exploration": [-480, -480]}.items():
        folders["parts"].add(label, Measured(record | {"label": label, "seed_returns": returns}, {}))
    TABLES["parts"].report(folders["parts"])
    scores = pd.read_csv(tmp_path / "parts" / "scores.csv")
    assert scores[["score", "high", "worst_seed"]].to_numpy().tolist() == [[0.75, 0.85, 0.5], [0, 0.1, 0]]


def test_the_interval_holds_the_true_score():
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        user, noise = 5 * random.normal(size=100), random.normal(size=(6, 100))
        references = dict(zip(("random", "myopic", "best"), user + noise[:3] + [[0], [2], [4]], strict=True))
        agent = user + noise[3:] + 3.5 + 0.1 * random.normal(size=(3, 1))
        found = score_test(TASKS["plain"], agent, references)
        held.append((abs(np.mean(found["seed_scores"]) - 0.75), found["half_width"]))
    miss, half_width = np.transpose(held)
    assert np.mean(miss < half_width) > 0.93 > np.mean(miss < half_width / 2)

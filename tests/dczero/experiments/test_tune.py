"""`dczero tune`. All but the last test put a formula in the place of training."""

import json
import math
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import yaml

from dczero.cli.main import main
from dczero.experiments.results.pools import find_folders
from dczero.experiments.tune import report, search
from dczero.experiments.tune.config import load_tuning
from dczero.experiments.tune.plans import make_plans
from dczero.experiments.tune.report import draw_tuning
from dczero.runs import env_building
from dczero.runs.config.loading import changed_keys, load_config
from dczero.runs.config.train import AGENTS, TrainConfig
from dczero.runs.terminal import Diverged
from tests.manual import examples

RATE = "optimizer.learning_rate"
SPACE = f"tune.space.{RATE}={{low: 1e-5, high: 1, scale: log}}"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bandit.py").write_text(examples("experiments.md", "Tuning", "python")[0])


class Training(list):
    """Lists what was trained. The best learning rate is 1e-4, and one above 0.1 diverges."""

    killed_at = None

    def __call__(self, folder, config, episodes, episode_seed):
        if len(self) == self.killed_at:
            self.killed_at = None
            raise KeyboardInterrupt
        self.append((config, episode_seed))
        return np.full((len(config.seeds), episodes), self.score(config))

    def score(self, config):
        if config.optimizer.learning_rate > 0.1:
            raise Diverged("loss is not finite")
        return -abs(math.log10(config.optimizer.learning_rate) + 4)


@pytest.fixture
def trained(monkeypatch):
    monkeypatch.setattr(search, "trained_returns", training := Training())
    monkeypatch.setattr(env_building, "build_env", lambda config, source: None)
    for name in "draw_tuning", "save_figure":
        monkeypatch.setattr(report, name, lambda *arguments: None)
    return training


def tune(*arguments, out="out", trials=12):
    return main(["tune", "tabular", *arguments, "--trials", str(trials), "--out", out])


def results(out):
    return pd.read_csv(f"{out}/trials.csv").drop(columns="cpu_seconds").to_csv(), Path(
        out, "best.yaml"
    ).read_text()


def test_it_finds_the_best_past_failures_and_on_seeds_that_are_not_reported(trained):
    assert tune(SPACE, "seeds=[0, 1000000]", trials=30) == 0
    table, best = pd.read_csv("out/trials.csv"), load_config(TrainConfig, "out/best.yaml")
    own = load_config(TrainConfig, "tabular", ["seeds=[0, 1000000]"])
    assert list(changed_keys(own, best)) == [RATE] and table[RATE][0] == own.optimizer.learning_rate
    assert best.optimizer.learning_rate == table[RATE][table.score.idxmax()] == pytest.approx(1e-4, rel=0.3)
    assert (table.status == "failed").tolist() == (table[RATE] > 0.1).tolist() and table.error.any()
    # Drawn at random, two in five would be within a factor of ten of the best.
    assert (table.score[8:] > -1).mean() > 0.6
    used = [(config.seeds, episode_seed) for config, episode_seed in trained]
    assert used == [((1000001,), 1000001)] * 30 + [((2000000, 2000001, 2000002), 2000000)] * 3


def test_the_reruns_choose_and_not_a_lucky_trial(trained):
    def score(config):
        lucky = config.optimizer.learning_rate == 0.003
        return 5 * lucky if len(config.seeds) == 1 else -5 * lucky

    trained.score = score
    assert tune(SPACE, f"{RATE}=0.003", trials=4) == 0
    table = pd.read_csv("out/trials.csv")
    assert table.score.idxmax() == 0 and table.chosen.tolist() == [False, True, False, False]


def test_a_search_ends_alike_if_killed_extended_or_shared_out(trained, capsys, monkeypatch):
    assert tune(SPACE, out="whole") == 0
    trained.clear()
    trained.killed_at = 9
    assert tune(SPACE, out="killed") == 130 and len(pd.read_csv("killed/trials.csv")) == 9
    assert tune(SPACE, out="killed") == 0 and len(trained) == 15
    assert tune(SPACE, out="extended", trials=9) == tune(SPACE, out="extended") == 0

    capsys.readouterr()
    assert tune(SPACE, "--list", "--json", out="array") == 0 and not Path("array").exists()
    assert [cell["after"] for cell in json.loads(capsys.readouterr().out)["cells"]][7:13] == [
        0,
        8,
        8,
        9,
        10,
        12,
    ]
    trained.clear()
    assert tune(SPACE, "--cell", "5", out="array") == 0 and len(trained) == 1
    monkeypatch.setattr(search, "WAITING_SECONDS", 0.01)
    # Redirecting the output is not safe between threads.
    monkeypatch.setattr("sys.stdout", sys.stderr)
    with ThreadPoolExecutor(4) as jobs:
        assert not any(
            jobs.map(lambda index: tune(SPACE, "--cell", index, out="array"), ("14", "9", "12", "13"))
        )
    assert len(trained) == 15
    assert results("whole") == results("killed") == results("extended") == results("array")


def test_agents_get_one_budget_and_their_own_settings_from_any_folder(trained, monkeypatch, tmp_path):
    Path("my model.json").write_bytes(
        (Path(__file__).parents[3] / "envs/models/engagement.json").read_bytes()
    )
    Path("mine.yaml").write_text("env: {model: my model.json}\nper_agent: {muzero: {network.width: 8}}")
    names = ["ppo", "muzero", "bandit.py:Bandit", "dczero"]
    trained.score = lambda config: -len(trained) * (-1) ** len(config.seeds)
    assert main(["tune", "mine.yaml", f"agent.name={','.join(names)}", "--trials", "3", "--out", "out"]) == 0
    table = pd.read_csv("out/trials.csv")
    assert table.groupby("agent", sort=False).budget.max().to_dict() == dict.fromkeys(names, 3 * 96000)
    monkeypatch.chdir("out")
    for name in [*names, f"{tmp_path}/bandit.py:Bandit"]:
        best = load_config(TrainConfig, "best.yaml", [f"agent.name={name}"])
        last = [config for config, _ in trained if name.endswith(config.agent.name)][-1]
        assert set(changed_keys(last, best)) - {"agent.name"} == {
            "seeds",
            "env.model",
            "evaluation.every",
            "evaluation.episodes",
        }
        assert Path(best.env.model).is_file() and best.network.width == (8 if name == "muzero" else 32)


def test_a_changed_search_is_refused_and_loses_nothing(trained, capsys):
    mine = "agent.name=bandit.py:Bandit"
    assert tune(mine, trials=3) == 0
    before = results("out")
    for change in "steps=5", "env.alpha=0.1", "agent.options.noise=2", "tune.episodes=9", "agent.name=ppo":
        assert tune(mine, change, trials=3) == 2 and change.partition("=")[0] in capsys.readouterr().err
    assert tune(mine, trials=2) == 2 and "can only grow" in capsys.readouterr().err
    Path("bandit.py").write_text(Path("bandit.py").read_text().replace("+ noise", "- noise"))
    assert tune(mine, trials=3) == 2 and "the agent's files" in capsys.readouterr().err
    Path("out/search.json").write_text("{")
    assert main(["compare", "out"]) == 2 and results("out") == before


def test_optuna_opens_the_journal_and_a_damaged_one_is_refused(trained, capsys):
    assert tune(SPACE, "tune.space.agent.discount={low: 0.9, high: 0.999, scale: near_one}", trials=8) == 0
    table = pd.read_csv("out/trials.csv")
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("out/journal.log"))
    best = optuna.load_study(study_name="dczero", storage=storage).best_trial
    row = table.loc[table.score.idxmax()]
    assert best.value == pytest.approx(row.score)
    assert best.params == pytest.approx({RATE: row[RATE], "1 - agent.discount": 1 - row["agent.discount"]})
    assert len(optuna.load_study(study_name="dczero reruns", storage=storage).trials) == 3

    assert tune(SPACE, out="cut", trials=3) == 0
    Path("cut/journal.log").write_bytes(Path("cut/journal.log").read_bytes()[9:])
    assert tune(SPACE, out="cut", trials=3) == 2 and "journal.log is damaged" in capsys.readouterr().err
    before = results("cut")
    Path("cut/journal.log").unlink()
    assert tune(SPACE, out="cut", trials=3) == 0 and results("cut") == before


def test_a_small_space_is_tried_whole_before_anything_is_repeated(trained):
    rates = [0.00001, 0.0001, 0.001, 0.003, 0.01, 0.03]
    assert tune(f"tune.space.{RATE}={rates}", f"{RATE}=0.003", trials=6) == 0
    assert sorted(pd.read_csv("out/trials.csv")[RATE]) == rates


def test_running_out_of_memory_is_no_result(trained, capsys):
    def exhausted(config):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes")

    trained.score = exhausted
    assert tune(SPACE, trials=2) != 0 and "ran out of memory" in capsys.readouterr().err
    assert not Path("out/journal.log").exists()


def test_a_diverged_trial_does_not_flatten_the_picture():
    trials = pd.DataFrame(
        {"agent": "ppo", "score": [9, 10, -1e6, 8, 9.5], "budget": range(5), "trial": range(5)}
    )
    assert 0 < draw_tuning(trials.assign(rerun_score=np.nan)).axes[0].get_ylim()[0] < 8


def test_an_environment_that_changes_during_a_search_is_refused(trained, capsys):
    def editing(config):
        Path("bandit.py").write_text(Path("bandit.py").read_text() + "EDITED = 1\n")
        return 0.0

    trained.score = editing
    assert tune(SPACE, "env.model=null", "env.factory=bandit.py:make", trials=3) != 0
    assert "changed since the search began" in capsys.readouterr().err and len(trained) == 1


def test_if_all_fails_nothing_is_chosen(trained, capsys):
    assert tune(f"{RATE}=0.5", f"tune.space.{RATE}=0.5,0.9", trials=4) == 1
    assert "loss is not finite" in capsys.readouterr().err and not Path("out/best.yaml").exists()
    assert len(trained) == 2 and len(pd.read_csv("out/trials.csv")) == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tune.space.env.alpha=[0.1, 0.2]", "cannot be tuned"),
        ("tune.space.agent.history=[1, 2]", "is not read by dczero"),
        (
            "tune.space.agent.discount={low: 0.5, high: 2}",
            "agent.discount: should be less than or equal to 1",
        ),
        ("tune.space.agent.optimism={low: 0, high: 2, scale: log}", "above 0"),
        ("tune.space.agent.optimsm=0,1", "agent.optimism"),
        ("tune.space.agent.optimism=1", "should be a list"),
        ("tune.finalist=2", "tune.finalists"),
        ("agent.name=ppo,PPO", "twice"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(override, message, capsys):
    assert tune(override) == 2 and message in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.parametrize("config", ["attraction", "default"])
def test_every_shipped_agent_has_a_space_of_real_numbers(config):
    plans = make_plans(*load_tuning(config, [f"agent.name={','.join(AGENTS)}"]))
    for plan in plans:
        assert len(plan.space) >= (2 if plan.name == "slateq" else 4)
        assert not any(each.is_whole for each in plan.space.values())
        assert plan.own_settings.keys() == plan.space.keys()
    assert plans[0].space.keys() >= {"ensemble.learning_rate"}


def test_the_manuals_space_gives_each_key_its_kind_of_value(trained):
    Path("mine.yaml").write_text(text := examples("experiments.md", "Tuning", "yaml")[0])
    assert main(["tune", "mine.yaml", "--trials", "12", "--out", "out"]) == 0
    table = pd.read_csv("out/trials.csv")[1:]
    assert set(table.filter(like=".")) == set(yaml.safe_load(text)["tune"]["space"])
    assert set(table["network.width"]) == {16, 32, 64} and set(table["learner.unroll"]) <= {1, 2, 3, 4, 5}
    assert table["agent.discount"].between(0.9, 0.999).all() and table["agent.discount"].median() > 0.97
    assert load_config(TrainConfig, "mine.yaml").agent.name == "muzero"


@pytest.mark.slow
def test_the_manuals_commands_tune_train_and_compare(monkeypatch, capsys):
    monkeypatch.setattr("dczero.runs.recorder.draw_learning_curve", lambda *arguments: None)
    tuning, train = (
        shlex.split(line)[1:] for line in examples("experiments.md", "Tuning", "sh")[0].splitlines()
    )
    assert main(tuning) == 0 and Path("runs/search/tuning.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv("runs/search/trials.csv").score.notna().all()
    (trial,) = Path("runs/search/runs").glob("*-trial-1/*")
    assert main(["evaluate", str(trial), "--episodes", "16"]) == 0
    assert not list(find_folders(Path("runs"), ["train"]))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert main([word.replace("runs/", "../runs/") for word in train]) == 0

    capsys.readouterr()
    Path("zero.csv").write_text("episode,return\n" + "".join(f"{number},0\n" for number in range(16)))
    assert main(["compare", "mine=../runs", "zero.csv", "--episodes", "16", "--json"]) == 0
    (difference,) = json.loads(capsys.readouterr().out)["differences"]
    assert main(["evaluate", "../runs/bandit", "--episodes", "16", "--json"]) == 0
    evaluated = json.loads(capsys.readouterr().out)
    assert list(evaluated["seed_returns"]) == ["0"]
    assert (difference["a"], difference["b"], difference["paired"]) == ("mine", "zero", True)
    assert difference["mean"] == pytest.approx(evaluated["returns"]["agent"])

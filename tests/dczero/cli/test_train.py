"""What `train`, `evaluate` and `references` do short of training."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import dczero
from dczero.cli.main import main
from dczero.runs.launch import train_config
from envs import InputError, load_model

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("train debug optimizer.learnig_rate=1", "did you mean 'optimizer.learning_rate'"),
        ("train debug env.alpha=1.5", "env.alpha"),
        ("train debug network.width=7", "network.heads"),
        ("train debug learner.replay_episodes=1", "actor.episodes"),
        ("train missing.yaml", "missing.yaml"),
        ("train tabular env.model=missing.json", "missing.json"),
        ("train tabular env.model=leaky.json", "transition[0][1][0] sums to 0.9"),
        ("train debug env.ratings=missing.csv", "missing.csv"),
        ("train debug env.feature_scale=2", "env.feature_scale is for generators"),
        ("train debug env.actions=5000", "env.actions"),
        ("train debug learner.replay_episodes=2e9", "GB of memory"),
        ("train debug --out notes", "notes holds something other"),
        ("train debug --out leaky.json", "is a file"),
        ("train debug agent.name=my.py:Mine agent.discount=0.997", "does not read agent.discount"),
        ("train default agent.name=ppo optimizer.learning_rate=1", "agent.options.learning_rate"),
        ("train named.yaml", "does not read network.width"),
        ("train per_agent.yaml agent.name=my.py:Mine", "does not read actor.epsilon"),
        ("evaluate notes", "notes holds no run"),
        ("evaluate missing", "missing: no such folder"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written(arguments, named, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    leaky = load_model("engagement").to_document()
    leaky["transition"][0][1][0] = [0.9]
    Path("leaky.json").write_text(json.dumps(leaky))
    Path("named.yaml").write_text("{agent.name: 'my.py:Mine', network: {width: 8}}")
    Path("per_agent.yaml").write_text("per_agent:\n  my.py:Mine: {actor.epsilon: 0.1}")
    Path("notes").mkdir()
    Path("notes/config.yaml").write_text("mine: true")
    before = sorted(tmp_path.rglob("*"))
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and named in err
    assert sorted(tmp_path.rglob("*")) == before


def test_a_file_for_several_agents_is_taken_with_a_word_on_what_goes_unread(tmp_path, capsys):
    (tmp_path / "all.yaml").write_text("agent.discount: 0.9")
    for source in tmp_path / "all.yaml", "default":
        assert train_config(source, [{"agent.name": "my.py:Mine"}], tmp_path / "new").agent.takes_options
    (line,) = capsys.readouterr().err.splitlines()
    assert "does not read agent.discount" in line
    with pytest.raises(InputError, match=r"does not read agent\.discount"):
        dczero.train("default", {"agent": {"name": "ppo", "discount": 0.9}}, out=tmp_path / "new")


@pytest.mark.parametrize("arguments", ["--help", "train tabular env.model=oops", "sweep debug stpes=1,2"])
def test_help_and_errors_load_no_jax(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "dczero", *arguments.split()]
    imported = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "dczero.cli.main" in imported and "jax" not in imported and "pandas" not in imported


def test_the_script_is_the_command(tmp_path):
    command = [sys.executable, ROOT / "scripts" / "train.py", "debug", "steps=0"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.startswith("error: steps")


@pytest.mark.slow
def test_the_wheel_works_in_a_folder_with_its_own_envs(tmp_path, start_dczero):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    site, work = tmp_path / "site", tmp_path / "work"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    (work / "envs").mkdir(parents=True)
    (work / "envs" / "__init__.py").write_text("raise SystemExit('the wrong envs')")
    # A mark that only the installed copy carries.
    config = site / "dczero" / "configs" / "novelty.yaml"
    config.write_text(config.read_text().replace("horizon: 300", "horizon: 1"))
    assert (site / "envs" / "models" / "engagement.json").is_file() and (
        site / "envs/data/TERMS.md"
    ).is_file()

    environment = {"PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", str(site))])}
    process = start_dczero(
        "references", "novelty", "--episodes", 50, "--json", cwd=work, environment=environment
    )
    out, err = process.communicate()
    assert process.returncode == 0, err
    returns = json.loads(out)["returns"]
    # With one step, planning ahead is being myopic. That they agree exactly shows that episodes are paired.
    assert returns["random"] < returns["myopic"] == returns["best_constant"] < 1

"""`dczero sweep`. Most tests put a small program in the place of `dczero train`, which needs no compiler."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.company import Company
from dczero.experiments import sweep
from dczero.runs import run_folder
from dczero.runs.folder import claim_folder, store
from envs import InputError
from envs.embeddings import default_embeddings

# Diverges with env.seed 13, and with env.seed 7 waits for a signal before it saves.
TRAINER = """
import json, pathlib, shutil, signal, sys, time, yaml
config, out = yaml.safe_load(open(sys.argv[2])), pathlib.Path(sys.argv[3].removeprefix("--out="))
with open("calls", "a") as calls:
    print(config["env"]["seed"], file=calls)
print("a table")
if config["env"]["seed"] == 13:
    sys.exit(1)
out.mkdir(exist_ok=True)
(out / "dczero.json").write_text(json.dumps({"kind": "train", "format_version": 2, "begun_in": 2}))
shutil.copy("embeddings.npz", out)
shutil.copy(sys.argv[2], out / "config.yaml")
if config["env"]["seed"] == 7:
    received = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, frame: received.append(number))
    print("ready", flush=True)
    while signal.SIGTERM not in received:
        time.sleep(0.01)
    (out / "saved").write_text(str(received.count(signal.SIGINT)))
    sys.exit(143)
results = {"steps": config["steps"], "episodes": config["evaluation"]["episodes"], "seed_returns": {"0": 0}}
(out / "results.json").write_text(json.dumps(results))
"""
SWEEP = f"""
import sys
from dczero.cli.main import main
from dczero.experiments import sweep
sweep.DCZERO = (sys.executable, "-c", {TRAINER!r})
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "embeddings.npz").write_bytes(default_embeddings().to_bytes())
    (tmp_path / "calls").touch()


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Returns the exit status, each cell's status, and the env.seed of each cell that was trained."""
    monkeypatch.setattr(sweep, "DCZERO", (sys.executable, "-c", TRAINER))

    def run(*arguments):
        (tmp_path / "calls").write_text("")
        status = main(["sweep", "debug", *arguments, "--out", "out", "--json"])
        cells = json.loads(capfd.readouterr().out)["cells"]
        return status, [cell["status"] for cell in cells], (tmp_path / "calls").read_text().split()

    return run


def start(*arguments):
    command = [sys.executable, "-c", SWEEP, "sweep", "debug", *arguments, "--out", "out"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_failed_cells_stop_nothing_and_finished_ones_are_skipped(run):
    states = ["failed", "failed", "finished"]
    assert run("env.seed=13,-1,2") == (1, states, ["13", "2"])
    assert run("env.seed=13,-1,2") == (1, states, ["13"])
    assert run("env.seed=1,2") == (0, ["finished"] * 2, ["1"])


def test_more_steps_extend_a_cell_and_other_changes_are_refused(run):
    run("env.seed=[1]")
    assert run("env.seed=[1]", "env.alpha=0.5") == (1, ["failed"], [])
    assert run("env.seed=[1]", "steps=1e6") == (0, ["finished"], ["1"])


def test_a_finished_cell_with_a_lost_or_changed_file_is_refused(run, tmp_path):
    run("env.seed=1,2,3")
    config = tmp_path / "out/env.seed=1/config.yaml"
    store(config.parent, config.name, config.read_text())
    config.unlink()
    store(tmp_path / "out/env.seed=2", "metrics.csv", "seed,step\n0,0\n")
    (tmp_path / "out/env.seed=2/metrics.csv").write_text("seed,step\n")
    assert run("env.seed=1,2,3", "--list")[1] == ["failed", "failed", "finished"]
    (tmp_path / "out/env.seed=2/metrics.csv").unlink()
    assert run("env.seed=1,2,3")[2] == ["2"]


def test_a_cell_is_refused_if_the_environment_has_changed_since_another_began(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "data" / "release_2", tmp_path / "sweep"))
    config = run_folder.stored_config(Path("ppo"))
    sweep._check_same_files(Path.cwd() / "new", config)
    Path("leaving.py").write_text(Path("leaving.py").read_text().replace("0.3", "0.4"))
    with pytest.raises(InputError, match="has changed since the run"):
        sweep._check_same_files(Path.cwd() / "new", config)


def test_the_sweep_of_release_1_is_finished_plots_and_grows(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "data" / "release_1", tmp_path / "old"))
    monkeypatch.setattr(sweep, "DCZERO", (sys.executable, "-c", TRAINER))
    command = json.loads(Path("expected.json").read_text())["sweep"]
    assert main(command) == 0 and not Path("calls").exists()
    assert main(["plot", "sweep"]) == 0
    plotted = pd.read_csv("sweep/eval_return.csv").groupby("actor.epsilon")["mean"].apply(list)
    for epsilon in 0.1, 0.5:
        metrics = pd.read_csv(f"sweep/actor.epsilon={epsilon}/metrics.csv")
        assert plotted[epsilon] == pytest.approx(metrics.eval_return.tolist())
    assert main([*command, "actor.epsilon=0.1,0.3,0.5"]) == 0
    assert len(Path("calls").read_text().split()) == 1 and Path("sweep/actor.epsilon=0.3").is_dir()


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "DCZERO", (sys.executable, "-c", TRAINER))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert main(["sweep", "debug", "env.seed=[1]", "--out=~/grid"]) == 0
    assert (tmp_path / "home/grid/env.seed=1").is_dir() and not (tmp_path / "~").exists()


def test_listing_writes_nothing(run, tmp_path):
    assert run("env.seed=1,2", "--list") == (0, ["waiting"] * 2, [])
    assert not (tmp_path / "out").exists()


def test_a_foreign_folder_and_a_wrong_index_are_refused(tmp_path, capsys):
    with claim_folder(tmp_path / "out", "train"):
        before = sorted(os.listdir("out"))
    assert main(["sweep", "debug", "env.seed=1,2", "--out", "out"]) == 2
    assert main(["sweep", "debug", "env.seed=1,2", "--cell", "2"]) == 2
    assert "--cell must be from 0 to 1" in capsys.readouterr().err
    assert set(os.listdir("out")) <= set(before)


def test_array_jobs_share_a_folder(run):
    with start("env.seed=7,2", "--cell", "0") as first:
        assert "ready\n" in first.stderr
        try:
            assert run("env.seed=7,2", "--cell", "1") == (0, ["finished"], ["2"])
            assert run("env.seed=7,2", "--list")[1] == ["started", "finished"]
            assert run("env.seed=7,2", "--cell", "0") == (1, ["failed"], [])
        finally:
            first.terminate()


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_lets_the_cell_save_and_stops_the_sweep(tmp_path, send, number):
    with start("env.seed=7,2") as process:
        assert "ready\n" in process.stderr
        send(process.pid, number)
        assert "same command" in process.stderr.read()
    assert process.returncode == 128 + number
    # A second SIGINT would have cut the save short.
    assert int((tmp_path / "out" / "env.seed=7" / "saved").read_text()) <= 1
    assert (tmp_path / "calls").read_text().split() == ["7"]


def test_a_real_cell_is_an_ordinary_run(tmp_path, monkeypatch):
    monkeypatch.setenv("DCZERO_CACHE", str(tmp_path / "cache"))
    small = ["env.horizon=2", "agent.name=muzero", "search.simulations=0", "steps=32", "seeds=2"]
    assert main(["sweep", "debug", *small, "env.model=missing.json,engagement", "--out", "out"]) == 1
    cell = tmp_path / "out" / "env.model=engagement"
    assert main(["train", "debug", *small, "env.model=engagement", "--out", str(cell)]) == 0
    assert main(["plot", "out"]) == 0
    expected = pd.read_csv(cell / "metrics.csv").groupby("step")["eval_return"].mean()
    assert pd.read_csv("out/eval_return.csv")["mean"].tolist() == pytest.approx(expected.tolist())


def test_cells_that_train_together_share_their_calls_and_learn_as_they_do_alone(monkeypatch):
    sizes, as_one = [], Company._as_one
    monkeypatch.setattr(
        Company, "_as_one", lambda self, key, calls: sizes.append(len(calls)) or as_one(self, key, calls)
    )
    small = ["env.horizon=3", "agent.name=ppo", "steps=96", "seeds=2", "evaluation.episodes=16"]
    rates = "agent.options.learning_rate=0.001,0.05,1e30"
    assert main(["sweep", "debug", *small, rates, "--together", "3", "--out", "out"]) == 1
    assert sizes[0] == 3 and sizes[-1] == 2  # the one that diverged has left
    assert main(["train", "debug", *small, "agent.options.learning_rate=0.05", "--out", "alone"]) == 0
    slow, fast, alone = (
        pd.read_csv(f"{run}/metrics.csv").weight_norm.dropna().tolist()
        for run in ("out/agent.options.learning_rate=0.001", "out/agent.options.learning_rate=0.05", "alone")
    )
    assert fast == pytest.approx(alone, rel=1e-3) and slow != pytest.approx(alone, rel=1e-2)


def test_cells_that_differ_only_in_an_ignored_key_are_one(run, tmp_path):
    assert run("agent.name=[muzero]", "agent.optimism=[3]")[2] == ["0"]
    grid = "agent.name=dczero,muzero", "agent.optimism=0,3"
    assert run(*grid, "--list")[1] == ["waiting", "waiting", "finished"]
    assert run(*grid, "--cell", "3") == (0, [], [])
    assert run(*grid) == (0, ["finished"] * 3, ["0", "0"])
    assert not (tmp_path / "out/agent.name=muzero,agent.optimism=0").exists()

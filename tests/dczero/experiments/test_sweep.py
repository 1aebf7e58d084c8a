"""`dczero sweep`. Most tests put a small program in the place of `dczero train`, which needs no compiler."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dczero
from dczero.cli.main import main
from dczero.experiments import sweep
from dczero.runs import run_folder
from dczero.runs.config.loading import load_config
from dczero.runs.config.train import TrainConfig, read_settings
from dczero.runs.folder import claim_folder, store
from dczero.runs.launch import train_config
from envs import InputError, machine
from envs.embeddings import default_embeddings
from tests.manual import run_examples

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
        status = main(["sweep", "debug", "--jobs", "1", *arguments, "--out", "out", "--json"])
        cells = json.loads(capfd.readouterr().out)["cells"]
        return status, [cell["status"] for cell in cells], (tmp_path / "calls").read_text().split()

    return run


def start(*arguments):
    command = [sys.executable, "-c", SWEEP, "sweep", "debug", "--jobs", "1", *arguments, "--out", "out"]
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


def test_a_finished_cell_with_a_changed_file_is_refused(run, tmp_path):
    run("env.seed=1,2")
    store(tmp_path / "out/env.seed=1", "metrics.csv", "seed,step\n0,0\n")
    (tmp_path / "out/env.seed=1/metrics.csv").write_text("seed,step\n")
    assert run("env.seed=1,2", "--list")[1] == ["failed", "finished"]


def test_the_library_sweeps_lists_and_raises_a_failure_after_the_rest(run, tmp_path):
    fixed = {"steps": np.int64(64), "optimizer.learning_rate": 1e-5}
    cells = dczero.sweep("debug", {"env.seed": range(1, 3), **fixed}, out="out", jobs=2)
    assert [cell["settings"] for cell in cells] == [{"env.seed": 1}, {"env.seed": 2}]
    assert run_folder.stored_config(Path(cells[1]["folder"])).optimizer.learning_rate == 1e-5
    with pytest.raises(InputError, match=r"env\.seed=13: exit status 1"):
        dczero.sweep("debug", {"env.seed": [13, 3], **fixed}, out="out")
    assert (tmp_path / "out/env.seed=3/results.json").is_file()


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


def test_a_key_is_refused_only_if_no_agent_reads_it(run, capfd):
    assert main(["sweep", "debug", "agent.name=ppo", "network.width=4,8", "--out", "out"]) == 2
    assert "ppo does not read network.width" in capfd.readouterr().err
    assert run("agent.name=ppo,muzero", "network.width=4,8", "--list")[1] == ["waiting"] * 3


def test_the_config_of_a_cell_is_one_that_train_takes(monkeypatch):
    taken = []

    def check(cell, command):
        *_, path, _ = command
        taken.append(train_config(path, [], cell.folder))
        return 0

    monkeypatch.setattr(sweep.SweepCell, "_call", check)
    dczero.sweep("attraction", {"agent.name": ["ppo", "muzero"]}, out="out", jobs=1)
    expected = [load_config(TrainConfig, "attraction", [f"agent.name={name}"]) for name in ("ppo", "muzero")]
    assert list(map(read_settings, taken)) == list(map(read_settings, expected))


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


def test_ctrl_c_lets_the_cell_save_and_stops_the_sweep(tmp_path):
    with start("env.seed=7,2") as process:
        assert "ready\n" in process.stderr
        os.killpg(process.pid, signal.SIGINT)
        assert "same command" in process.stderr.read()
    assert process.returncode == 128 + signal.SIGINT
    # A second SIGINT would have cut the save short.
    assert int((tmp_path / "out" / "env.seed=7" / "saved").read_text()) <= 1
    assert (tmp_path / "calls").read_text().split() == ["7"]


def test_a_signal_lets_every_job_save_and_starts_no_other(tmp_path):
    with start("env.seed=7", "env.alpha=0.1,0.2,0.3", "--jobs", "2") as process:
        ready = (line for line in process.stderr if line.endswith("ready\n"))
        assert {next(ready), next(ready)} == {"[0] ready\n", "[1] ready\n"}
        process.terminate()
        assert "same command" in process.stderr.read()
    assert len(list(tmp_path.glob("out/*/saved"))) == len((tmp_path / "calls").read_text().split()) == 2


@pytest.mark.slow
def test_the_manuals_cells_are_ordinary_runs():
    names = run_examples("experiments.md", "Sweeping and comparing in Python")
    slow, fast = (dczero.Run(cell["folder"]).evaluate(256)["returns"]["agent"] for cell in names["cells"])
    (difference,) = names["result"]["differences"]
    assert difference["mean"] == pytest.approx(slow - fast, abs=1e-5) and difference["paired"]


@pytest.mark.parametrize(("cores", "gigabytes", "jobs"), [(2, 64, 2), (16, 12, 3), (4, 2, 1)])
def test_a_cpu_has_a_job_for_each_core_that_has_memory(cores, gigabytes, jobs, monkeypatch):
    asked = []
    monkeypatch.setattr(machine, "usable_cores", lambda: cores)
    monkeypatch.setattr(machine, "total_memory", lambda: gigabytes * 10**9)
    monkeypatch.setattr(sweep, "run_cells", lambda states, folder, threads: asked.append(threads))
    assert main(["sweep", "debug", "env.seed=1,2", "--out", "out"]) == 0 and asked == [jobs]


def test_cells_that_differ_only_in_an_ignored_key_are_one(run, tmp_path):
    assert run("agent.name=[muzero]", "agent.optimism=[3]")[2] == ["0"]
    grid = "agent.name=dczero,muzero", "agent.optimism=0,3"
    assert run(*grid, "--list")[1] == ["waiting", "waiting", "finished"]
    assert run(*grid, "--cell", "3") == (0, [], [])
    assert run(*grid) == (0, ["finished"] * 3, ["0", "0"])
    assert not (tmp_path / "out/agent.name=muzero,agent.optimism=0").exists()

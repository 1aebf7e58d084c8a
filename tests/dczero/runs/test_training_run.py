"""`dczero train` and `dczero evaluate`, from start to finish. All runs share one compiled program."""

import json
import shutil
import signal
import struct
import time

import numpy as np
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

import dczero
from dczero.cli.main import main
from dczero.runs.checkpoints import restore_checkpoint, save_checkpoint
from dczero.runs.loop import Loop
from dczero.runs.run_folder import stored_config
from dczero.runs.stored_files import store
from envs import load_model

pytestmark = pytest.mark.usefixtures("traced_once")

STRIDE = 128 * 6
STEPS = 24 * STRIDE


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    model = tmp_path_factory.mktemp("model") / "mine.json"
    model.write_text(json.dumps(load_model("needs_history").to_document()))
    settings = f"seeds=[3,4] steps={STEPS} evaluation.every={4 * STRIDE} checkpoint.every_seconds=0"
    return ["train", "tabular", f"env.model={model}", "search.simulations=2", *settings.split()]


@pytest.fixture(scope="module")
def undisturbed(command, start_dczero, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    process = start_dczero(*command, "--out", folder)
    out, err = process.communicate()
    assert process.returncode == 0, err
    return folder, out, err


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)


def saved(folder):
    return max((int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdecimal()), default=-1)


def logged_events(folder):
    (path,) = (folder / "tensorboard").iterdir()
    content, events = path.read_bytes(), []
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        assert abs(event.wall_time - time.time()) < 86_400
        events += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
    return sorted(events)


def rename_model(folder, path):
    text = (folder / "config.yaml").read_text().replace(stored_config(folder).env.model, path)
    store(folder, "config.yaml", text, keep_copy=True)


def assert_same_run(folder, other):
    for name in "metrics.csv", "results.json", "weights.npz":
        assert (folder / name).read_bytes() == (other / name).read_bytes(), name
    assert logged_events(folder) == logged_events(other)


def test_a_run_reports_itself_and_leaves_its_files(undisturbed):
    folder, out, err = undisturbed
    assert "Training dczero on mine" in err and "Device: " in err and "left" in err
    assert [line.split()[0] for line in out.splitlines()[2:5]] == ["agent", "random", "myopic"]
    metrics = pd.read_csv(folder / "metrics.csv")
    assert metrics[["step", "seed"]].values.tolist() == [
        [s, seed] for s in range(0, STEPS + 1, 4 * STRIDE) for seed in (3, 4)
    ]
    assert np.isfinite(metrics[metrics.step > 0]).all(axis=None)
    assert ("eval_return/seed_4", STEPS, pytest.approx(metrics.eval_return.iloc[-1])) in logged_events(folder)
    assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert {"jax", "mctx", "dczero"} <= json.loads((folder / "versions.json").read_text())[0].keys()
    assert stored_config(folder).seeds == (3, 4)
    assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == ["23", "24"]


def test_the_diagnostics_show_learning(undisturbed):
    metrics = pd.read_csv(undisturbed[0] / "metrics.csv")
    first, last = metrics[metrics.step == 0], metrics[metrics.step == STEPS]
    assert (first.context_log_loss - first.true_context_log_loss > 0.03).all()
    assert (abs(last.context_log_loss - last.true_context_log_loss) < 0.01).all()
    assert (first.value_bias < -1).all() and last.value_bias.between(-0.6, 0.2).all()
    assert (last.optimism_gap > 0).all() and last.box_coverage.between(0, 1, inclusive="right").all()


def test_a_moved_run_evaluates_above_any_fixed_sequence(undisturbed, tmp_path, capsys):
    moved = shutil.copytree(undisturbed[0], tmp_path / "moved")
    rename_model(moved, "gone.json")
    assert main(["evaluate", str(moved), "--episodes", "4000", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    uniform, optimal = 2.78948057, 3.9028722
    assert result["intervals"]["random"][0] - 0.02 < uniform < result["intervals"]["random"][1] + 0.02
    # The best fixed sequence of actions closes 43% of this gap, so more needs σ̂. In a run this short, each
    # of 16 seeds closed 75% or more.
    assert 0.6 < (result["returns"]["agent"] - uniform) / (optimal - uniform) < 1.05
    assert result["lead_intervals"]["myopic"][0] > 0


def test_a_run_that_is_killed_and_stopped_ends_like_one_left_alone(
    command, undisturbed, start_dczero, tmp_path, monkeypatch, capsys
):
    run = [*command, "--out", str(tmp_path)]
    shorter = [*run, f"steps={20 * STRIDE}"]

    def saving():
        return any(tmp_path.glob("checkpoints/*-tmp"))

    process = start_dczero(*shorter)
    wait_for(process, lambda: saved(tmp_path) >= 3 and saving())
    process.kill()
    assert process.wait() == -signal.SIGKILL

    before = saved(tmp_path)
    process = start_dczero(*shorter)
    wait_for(process, lambda: saved(tmp_path) > before)
    process.terminate()
    err = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert f"saved at step {saved(tmp_path) * STRIDE:,}; run the same command" in err

    before = saved(tmp_path)

    def press_ctrl_c(*_):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Loop, "_check_finite", press_ctrl_c)
    assert main(shorter) == 128 + signal.SIGINT
    assert f"saved at step {(before + 1) * STRIDE:,}; run the same command" in capsys.readouterr().err

    assert main(shorter) == 0
    for path in (tmp_path / "checkpoints" / "20").iterdir():
        path.write_bytes(b"")
    assert main(run) == 0
    err = capsys.readouterr().err
    assert "is damaged" in err and f"Resuming at step {19 * STRIDE:,}" in err
    assert_same_run(tmp_path, undisturbed[0])


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(
    command, undisturbed, tmp_path, capsys
):
    folder = shutil.copytree(undisturbed[0], tmp_path / "run")
    config = stored_config(folder)
    shapes = dczero.Run(folder)._trainer.shapes()
    checkpoint = restore_checkpoint(folder / "checkpoints", shapes, config)
    checkpoint.learnt.state.replay.value_target[1] = 1e30
    save_checkpoint(folder / "checkpoints", checkpoint, config)
    assert main([*command, f"steps={2 * STEPS}", "--out", str(folder)]) == 1
    assert f"not finite at step {STEPS + STRIDE:,} of seed 4" in capsys.readouterr().err
    assert restore_checkpoint(folder / "checkpoints", shapes, config).iteration == 24
    assert (folder / "metrics.csv").read_bytes() == (undisturbed[0] / "metrics.csv").read_bytes()


def test_a_finished_run_is_reported_and_left_alone(command, undisturbed, capsys):
    folder = undisturbed[0]
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert main([*command, "--out", str(folder), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == STEPS
    assert main([*command, "--out", str(folder), "seeds=2", "agent.optimism=2"]) == 2
    assert "seeds ([3, 4] there, [0, 1] now), agent.optimism" in capsys.readouterr().err
    assert main([*command, "--out", str(folder), "steps=1"]) == 2
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_a_second_process_on_the_folder_is_refused(command, start_dczero, tmp_path, capsys):
    run = [*command, "steps=1e9", "--out", str(tmp_path)]
    first = start_dczero(*run)
    wait_for(first, (tmp_path / "config.yaml").exists)
    assert main(run) == 2
    assert "in use by another process" in capsys.readouterr().err
    assert first.poll() is None
    first.kill()


def test_a_model_file_that_was_edited_since_is_refused(command, undisturbed, tmp_path, capsys):
    folder, edited = shutil.copytree(undisturbed[0], tmp_path / "run"), tmp_path / "edited.json"
    edited.write_text(json.dumps(load_model("engagement").to_document()))
    rename_model(folder, str(edited))
    assert main([*command, f"env.model={edited}", "--out", str(folder)]) == 2
    assert "has changed" in capsys.readouterr().err

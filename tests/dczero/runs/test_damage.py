"""A run is killed, extended, damaged or changed. The agent is small, so many runs take little time."""

import errno
import fcntl
import io
import json
import os
import shutil
import signal
import socket
import struct
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

import dczero
from dczero.cli.main import main
from dczero.runs import folder as folders
from dczero.runs import run_folder
from dczero.runs.config.train import TrainConfig
from dczero.runs.folder import claim_folder, store
from dczero.runs.loop import Loop
from dczero.runs.terminal import Stopped
from envs import InputError, TabularEnv, driver, load_model
from envs.user_code import UserCode, modules_beside

pytestmark = pytest.mark.usefixtures("traced_once")

AGENT = """
import jax, jax.numpy as jnp, dczero
from bandit_parts import STEP

class Bandit(dczero.Agent):
    def init(self, key, observation):
        return jax.random.normal(key, (self.spec.num_actions,)), 0
    def act(self, weights, memory, observation, key, explore):
        return dczero.Choice(jax.random.categorical(key, weights)), memory
    def learn(self, weights, state, episodes, key):
        metrics = {"count": state, "gap": jnp.nan}
        return weights.at[episodes.action].add(STEP * episodes.reward), state + 1, metrics
"""
TRAIN = "train debug agent.name=bandit.py:Bandit env.model=model.json env.horizon=4 seeds=2 steps=256".split()  # noqa: SIM905
TRAIN += ["evaluation.every=128", "evaluation.episodes=16", "checkpoint.every_seconds=0"]
STRIDE = 16 * 4  # the steps of an iteration
RESULTS = "metrics.csv", "weights.npz", "results.json"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, traced_once):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "bandit.py").write_text(AGENT)
    (folder / "bandit_parts.py").write_text("STEP = 0.01")
    shutil.copy(Path(driver.__file__).parent / "models" / "engagement.json", folder / "model.json")
    for name, more in ("run", []), ("longer", ["steps=512"]):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            assert main([*TRAIN, *more, "--out", name]) == 0
    return folder


@pytest.fixture(autouse=True)
def workplace(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "work"))
    capsys.readouterr()


def train(*more, out="run"):
    return main([*TRAIN, *more, "--out", out])


def contents(folder, names=RESULTS):
    return {name: Path(folder, name).read_bytes() for name in names}


def cut(path):
    """At the end of a line, where a table still parses."""
    half = path.read_bytes()[: path.stat().st_size * 2 // 3]
    path.write_bytes(half[: half.rfind(b"\n") + 1] or half)


def edit(path):
    content = bytearray(path.read_bytes())
    content[max(content.rfind(b"1"), 0)] = ord("7")
    path.write_bytes(content)


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)


def saved(folder):
    return max((int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdecimal()), default=-1)


def logged_events(folder):
    (path,) = (folder / "tensorboard").iterdir()
    content = path.read_bytes()
    events = []
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        event = Event.FromString(content[12 : 12 + size])
        content = content[16 + size :]
        assert abs(event.wall_time - time.time()) < 86_400
        events += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
    return sorted(events)


@pytest.mark.slow
def test_a_run_that_is_killed_and_stopped_ends_like_one_left_alone(start_dczero, monkeypatch, capsys):
    folder = Path("killed")
    process = start_dczero(*TRAIN, "steps=1e9", "--out", folder)
    wait_for(process, lambda: saved(folder) >= 3)
    assert train("steps=1e9", out="killed") == 2 and "in use by another process" in capsys.readouterr().err
    wait_for(process, lambda: any(folder.glob("checkpoints/*-tmp")))
    process.kill()
    assert process.wait() == -signal.SIGKILL

    for number in signal.SIGTERM, signal.SIGINT:
        before = saved(folder)
        with monkeypatch.context() as patch:

            def send(*_, number=number):
                patch.undo()
                signal.raise_signal(number)

            patch.setattr(Loop, "_check_finite", send)
            assert train("steps=1e9", out="killed") == 128 + number
        assert f"saved at step {(before + 1) * STRIDE:,}" in capsys.readouterr().err

    # The run is given an end, a few iterations on, and its newest checkpoint is lost.
    newest = saved(folder)
    steps = (newest + 3) * STRIDE
    store(folder, "config.yaml", (folder / "config.yaml").read_text().replace("1000000000", str(steps)))
    (folder / "checkpoints" / str(newest) / "state.npz").write_bytes(b"")
    assert train(f"steps={steps}", out="killed") == train(f"steps={steps}", out="alone") == 0
    err = capsys.readouterr().err
    assert "is damaged" in err and f"Resuming at step {(newest - 1) * STRIDE:,}" in err
    assert contents("killed") == contents("alone")
    np.testing.assert_equal(logged_events(folder), logged_events(Path("alone")))


def test_a_run_leaves_its_files():
    metrics = pd.read_csv("run/metrics.csv")
    assert metrics[["step", "seed"]].values.tolist() == [[s, seed] for s in (0, 128, 256) for seed in (0, 1)]
    last = "eval_return/seed_1", 256, pytest.approx(metrics.eval_return.iloc[-1])
    assert last in logged_events(Path("run"))
    assert Path("run/learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert {"jax", "mctx", "dczero"} <= json.loads(Path("run/versions.json").read_text())[0].keys()
    assert sorted(os.listdir("run/checkpoints")) == ["3", "4"]


def test_a_finished_run_is_reported_and_left_alone(capsys):
    before = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    assert train("--json") == 0 and json.loads(capsys.readouterr().out)["steps"] == 256
    assert train("env.alpha=0.5") == 2 and "differs in env.alpha" in capsys.readouterr().err
    assert train("steps=1") == 2
    assert {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")} == before


@pytest.mark.parametrize("damage", [cut, edit])
def test_train_refuses_a_damaged_file_and_leaves_it(damage, capsys):
    for name in *RESULTS, "config.yaml", "versions.json", "model.json", "agent.py":
        path = Path("run", name)
        sound = path.read_bytes()
        damage(path)
        damaged = path.read_bytes()
        assert train("steps=512") == 2 and f"{name} is damaged" in capsys.readouterr().err
        assert path.read_bytes() == damaged
        path.write_bytes(sound)


def test_results_that_were_deleted_are_written_anew():
    before = contents("run")
    for name in RESULTS:
        Path("run", name).unlink()
    assert train() == 0 and contents("run") == before


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("metrics.csv", "plot"),
        ("weights.npz", "evaluate"),
        ("model.json", "inspect"),
        ("agent.py", "evaluate"),
    ],
)
def test_a_reader_refuses_a_damaged_file_by_its_name(name, reader, capsys):
    cut(Path("run", name))
    assert main([reader, "run"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{name} is damaged" in line


def test_without_checkpoints_nothing_starts_over(capsys):
    before = contents("run", [*RESULTS, "config.yaml"])
    shutil.rmtree("run/checkpoints")
    assert train() == 0
    assert train("steps=512") == train("seeds=3") == 2
    assert capsys.readouterr().err.count("checkpoints is missing") == 2 and contents("run", before) == before
    Path("run/weights.npz").unlink()
    assert train() == 2 and "weights.npz is missing" in capsys.readouterr().err


def test_an_older_checkpoint_does_not_overwrite_newer_results(monkeypatch):
    shutil.rmtree("run/checkpoints/4")
    before = contents("run")

    def stop(*_):
        raise Stopped("on purpose", 2)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_check_finite", stop)
        assert train("steps=512") == 130
    assert contents("run") == before
    assert train("steps=512") == 0 and contents("run") == contents("longer")


def test_a_run_without_its_config_or_its_marker_is_refused(capsys):
    Path("run/config.yaml").unlink()
    assert train("env.alpha=0.5") == 2 and "config.yaml is missing" in capsys.readouterr().err
    cut(Path("run/dczero.json"))
    assert train() == 2 and "dczero.json is damaged" in capsys.readouterr().err
    Path("run/dczero.json").unlink()
    assert train() == 2 and "no dczero.json" in capsys.readouterr().err


def test_a_runs_own_config_extends_it():
    assert main(["train", "run/config.yaml", "steps=512", "--out", "run"]) == 0
    assert contents("run") == contents("longer")


def test_a_run_records_no_key_that_its_agent_ignores():
    assert not any(key in Path("run/config.yaml").read_text() for key in ("discount", "network", "epsilon"))


def test_a_model_file_that_was_edited_since_is_refused_but_one_that_is_gone_is_not(capsys):
    Path("model.json").write_text(json.dumps(load_model("needs_history").to_document()))
    assert train() == 2 and "model.json has changed" in capsys.readouterr().err
    Path("model.json").unlink()
    assert train() == 0


@pytest.mark.slow
def test_more_seeds_give_the_run_that_had_them_from_the_start(capsys):
    assert train("seeds=[5,1,0]", "steps=512") == train("seeds=[5,1,0]", "steps=512", out="all") == 0
    pd.testing.assert_frame_equal(dczero.Run("run").metrics, dczero.Run("all").metrics)
    assert contents("run", ["weights.npz"]) == contents("all", ["weights.npz"])
    assert sorted(os.listdir("run/checkpoints")) == ["7", "8"]
    assert train("steps=512") == 2 and "seeds ([5, 1, 0] there" in capsys.readouterr().err


def test_evaluations_and_checkpoints_may_change():
    assert train("evaluation.episodes=32") == 0
    assert json.loads(Path("run/results.json").read_text())["episodes"] == 32
    assert train("steps=512", "evaluation.every=64", "checkpoint.keep=3") == 0
    assert contents("run", ["weights.npz"]) == contents("longer", ["weights.npz"])
    assert dczero.Run("run").metrics.step.unique().tolist() == [0, 128, 256, 320, 384, 448, 512]


@pytest.mark.parametrize("out", ["~/a b#c%20?d\\e"])
def test_everything_goes_into_the_folder_that_is_named(out, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    before = set(tmp_path.rglob("*"))
    folder = Path(out).expanduser().absolute()
    assert main([*TRAIN, "steps=512", f"--out={out}"]) == 0
    assert contents(folder) == contents("longer")
    assert all(
        folder in path.parents or path in (folder, *folder.parents)
        for path in set(tmp_path.rglob("*")) - before
    )


@pytest.mark.parametrize("writes", [1, 2])
def test_a_kill_between_a_file_and_its_checksum_is_no_damage(writes, monkeypatch):
    folder = Path("run")
    old = Path("run/metrics.csv").read_bytes()
    written = []

    def write_and_die(path, content, write=folders.write_whole):
        write(path, content)
        written.append(path)
        if len(written) == writes:
            raise KeyboardInterrupt

    monkeypatch.setattr(folders, "write_whole", write_and_die)
    with pytest.raises(KeyboardInterrupt):
        store(folder, "metrics.csv", "new")
    assert folders.read_stored(folder, "metrics.csv") == (old if writes == 1 else b"new")


def test_a_kill_before_the_first_config_leaves_a_run_that_has_not_begun(monkeypatch):
    def die_at_the_config(path, content, write=folders.write_whole):
        if path.name == "config.yaml":
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(folders, "write_whole", die_at_the_config)
        assert train(out="new") == 130
    assert train(out="new") == 0 and contents("new") == contents("run")


def test_a_change_in_a_module_that_the_agent_imports_is_refused_but_a_comment_is_not(tmp_path, capsys):
    assert train(out="here") == 0
    Path("bandit_parts.py").write_text("'A docstring.'\n# slow\nSTEP = 0.01\n")
    assert train("steps=320", out="here") == 0
    Path("bandit_parts.py").write_text("STEP = 0.02")
    assert train("steps=512", out="here") == main(["evaluate", "here"]) == 2
    assert capsys.readouterr().err.count("bandit_parts.py, which it imports, has changed") == 2


@pytest.mark.parametrize(("old", "new"), [("x[1:]", "x[:1]"), ("x[None]", "x[...]"), ("x = 0", "x = False")])
def test_small_edits_of_an_agents_module_count(old, new):
    found = []
    for line in old, new:
        Path("bandit_parts.py").write_text(line)
        found.append(modules_beside(UserCode.read("agent.name", "bandit.py:Bandit")))
    assert found[0].keys() == found[1].keys() == {"bandit_parts.py"} and found[0] != found[1]


def test_each_file_gets_the_modules_beside_it_as_they_are_now():
    def load(folder, text):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "mine.py").write_text("import its_nets\ndef make(): return its_nets.NAME")
        Path(folder, "its_nets.py").write_text(f"NAME = {text!r}")
        return UserCode.read("env.factory", f"{folder}/mine.py:make").load()()

    assert [load("a", "first"), load("b", "other"), load("b", "edited since")] == [
        "first",
        "other",
        "edited since",
    ]


def test_a_project_that_was_moved_goes_on_with_the_modules_beside_it(tmp_path, monkeypatch, capsys):
    assert train(out="here") == 0
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "moved"))
    assert train("steps=320", out="here") == 0
    Path("bandit_parts.py").write_text("STEP = 0.5")
    assert train("steps=512", out="here") == 2 and "has changed" in capsys.readouterr().err


def test_a_change_in_a_module_that_the_environment_imports_is_refused(capsys):
    Path("mine.py").write_text("from rules import make")
    Path("rules.py").write_text("from envs import driver\ndef make(horizon): return driver.make(horizon)")
    own = "env.model=null", "env.factory=mine.py:make"
    assert train(*own, out="own") == 0
    Path("rules.py").write_text(
        "from envs import driver\ndef make(horizon): return driver.make(horizon, 0.5)"
    )
    assert train(*own, "steps=512", out="own") == main(["evaluate", "own"]) == 2
    assert capsys.readouterr().err.count("rules.py, which it imports, has changed") == 2
    Path("own/fingerprint.json").unlink()
    assert train(*own, out="own") == 0 and "would go unnoticed" in capsys.readouterr().err


def test_a_fault_that_only_the_agent_meets_is_blamed_on_the_environment(capsys):
    code = """
import jax.numpy as jnp
from envs import LogisticEnv
def make(horizon):
    reward = lambda far, a, x: jnp.where(far == 30, jnp.nan, 1.0 * a)
    return LogisticEnv(start=0, reward=reward, transition=lambda key, far, a, x: (far + 1) * a,
                       horizon=horizon, actions=2, contexts=1)
"""
    Path("mine.py").write_text(code)
    assert train("env.model=null", "env.factory=mine.py:make", "env.horizon=40", "steps=9000", out="own") == 2
    assert (
        "step 30 of an episode that the agent played, the environment's reward"
        in capsys.readouterr().err.splitlines()[-1]
    )


def test_setting_a_runs_environment_moves_the_agent_and_the_references():
    run = dczero.Run("run")
    before = run.evaluate(16)["returns"]
    model = load_model("model.json", horizon=4)
    run.env = TabularEnv(load_model("model.json", horizon=4, reward=2 * model.reward[0]))
    assert run.evaluate(16)["returns"] == pytest.approx({name: 2 * mean for name, mean in before.items()})
    with pytest.raises(InputError, match="the run's horizon"):
        run.env = driver.make()


def test_a_stream_without_greek_letters_and_a_single_iteration(monkeypatch):
    for name in "stdout", "stderr":
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert train("steps=1", out="α") == main(["check", "driver", "env.horizon=2"]) == 0
    sys.stdout.flush(), sys.stderr.flush()
    assert b"in 1 iteration." in sys.stderr.buffer.getvalue() and b"\\u03b1" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_still_admits_one_process(number, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with claim_folder(Path("new"), "train"):
        assert train(out="new") == 2
        assert Path(capsys.readouterr().err.rpartition("delete ")[2].strip()).is_file()
    assert train(out="new") == 0 and contents("new") == contents("run")


@pytest.mark.parametrize(
    "text",
    ['{"theme": "dark"}', "[1]", '{"format_version": 9}', '{"kind": "x", "format_version": 9}', "a: b", ""],
)
def test_another_file_with_the_markers_name_stops_no_run_below_it(text):
    Path("dczero.json").write_text(text)
    assert not run_folder.check_resumable(Path("runs/new"), TrainConfig()).actor.count_padding


def test_such_a_file_hides_no_run_below_it_and_is_not_overwritten():
    Path("project").mkdir()
    Path("project/dczero.json").write_text('{"theme": "dark"}')
    assert train(out="project") == 2 and os.listdir("project") == ["dczero.json"]
    assert train(out="project/run") == main(["plot", "project", "--out", "figure"]) == 0


@pytest.mark.slow
def test_hosts_that_see_different_checkpoints_all_refuse(start_dczero):
    shutil.copytree("run", "other")
    shutil.rmtree("other/checkpoints/4")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        joining = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2, "--process-id"
    on_cpus = {"JAX_PLATFORMS": "cpu"}  # two hosts cannot share one GPU
    both = [
        start_dczero(*TRAIN, "steps=512", "--out", out, *joining, host, environment=on_cpus)
        for host, out in enumerate(["run", "other"])
    ]
    for host in both:
        assert "do not have the same config and checkpoint" in host.communicate()[1] and host.returncode == 2

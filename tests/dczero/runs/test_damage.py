"""A run's folder is damaged or changed. The agent is a small one, so that many runs take little time."""

import io
import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pandas as pd
import pytest

import dczero
from dczero.cli.main import main
from dczero.runs import stored_files
from dczero.runs.folder import claim_folder
from dczero.runs.loop import Loop
from dczero.runs.stopping import Stopped
from envs import InputError, TabularEnv, driver, load_model
from envs.user_code import UserCode
from envs.user_modules import modules_beside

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


@pytest.mark.parametrize("damage", [cut, edit, Path.unlink])
@pytest.mark.parametrize("name", [*RESULTS, "config.yaml", "versions.json", "model.json", "agent.py"])
def test_train_repairs_a_file_and_says_so(name, damage, capsys):
    before = contents("run", [name, *RESULTS])
    damage(Path("run", name))
    assert train() == 0
    assert f"{Path('run', name)} is" in capsys.readouterr().err
    after = contents("run", before)
    assert after == before and not stored_files.damaged_files(Path("run"))
    assert Path("run", f"{name}.damaged").exists() == (damage is not Path.unlink)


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
    cut(Path("run/weights.npz"))
    assert train() == 2 and "weights.npz is damaged" in capsys.readouterr().err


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


def test_another_config_never_gets_a_runs_results(capsys):
    Path("run/config.yaml").unlink()
    assert train("env.alpha=0.5") == 2 and "differs in env.alpha" in capsys.readouterr().err
    assert dczero.Run("run").config.env.alpha is None and "config.yaml is missing" in capsys.readouterr().err
    cut(Path("run/dczero.json"))
    assert train() == 2 and "dczero.json is damaged" in capsys.readouterr().err
    Path("run/dczero.json").unlink()
    assert train() == 2 and "no dczero.json" in capsys.readouterr().err


def test_a_runs_own_config_can_be_edited_to_extend_it():
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("steps: 256", "steps: 512"))
    assert main(["train", str(config), "--out", "run"]) == 0 and contents("run") == contents("longer")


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


@pytest.mark.parametrize("out", [r"runs\x", "~", "~/a b#c%20?d"])
def test_everything_goes_into_the_folder_that_is_named(out, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    before, folder = set(tmp_path.rglob("*")), Path(out).expanduser().absolute()
    assert main([*TRAIN, f"--out={out}"]) == main([*TRAIN, "steps=512", f"--out={out}"]) == 0
    assert contents(folder) == contents("longer")
    assert all(
        folder in path.parents or path in (folder, *folder.parents)
        for path in set(tmp_path.rglob("*")) - before
    )


def test_a_kill_between_a_file_and_its_checksum_is_no_damage(monkeypatch):
    folder, write = Path("run"), stored_files.write_whole

    def die(*_):
        raise KeyboardInterrupt

    for killed in die, lambda *given: die(write(*given)):
        monkeypatch.setattr(stored_files, "write_whole", killed)
        with pytest.raises(KeyboardInterrupt):
            stored_files.store(folder, "metrics.csv", "new")
        assert not stored_files.damaged_files(folder)
    assert stored_files.read_stored(folder, "metrics.csv") == b"new"


def test_a_change_in_a_module_that_the_agent_imports_is_refused_but_a_comment_is_not(tmp_path, capsys):
    assert train(out="here") == 0
    Path("bandit_parts.py").write_text("'A docstring.'\n# slow\nSTEP = 0.01\n")
    assert train("steps=320", out="here") == 0
    Path("bandit_parts.py").write_text("STEP = 0.02")
    assert train("steps=512", out="here") == main(["evaluate", "here"]) == 2
    assert capsys.readouterr().err.count("bandit_parts.py, which the agent imports, has changed") == 2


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


def test_a_change_in_what_the_environment_reads_is_refused(capsys):
    code = "from envs import driver\ndef make(horizon):\n    env = driver.make(horizon)\n"
    Path("mine.py").write_text(
        code + "    env._initial_sigma = float(open('mood.txt').read())\n    return env"
    )
    own = "env.model=null", "env.factory=mine.py:make"
    Path("mood.txt").write_text("-4")
    assert train(*own, out="own") == 0
    Path("mood.txt").write_text("-4.01")
    assert train(*own, "steps=512", out="own") == main(["evaluate", "own"]) == 2
    assert capsys.readouterr().err.count("the environment plays differently") == 2
    assert train(*own, out="later") == 0
    assert main(["plot", "own", "later"]) == 2 and "play differently" in capsys.readouterr().err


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
    before, model = run.evaluate(16)["returns"], load_model("model.json", horizon=4)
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


def test_a_lock_that_is_held_is_named(capsys):
    with claim_folder(Path("run"), "train"):
        assert train("steps=512") == 2
    assert f"delete {Path('run/.dczero.lock')}" in capsys.readouterr().err


def test_hosts_that_see_different_checkpoints_all_refuse(start_dczero):
    shutil.copytree("run", "other")
    shutil.rmtree("other/checkpoints/4")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        joining = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2, "--process-id"
    both = [
        start_dczero(*TRAIN, "steps=512", "--out", out, *joining, n) for n, out in enumerate(["run", "other"])
    ]
    for host in both:
        assert "do not have the same config and checkpoint" in host.communicate()[1] and host.returncode == 2

"""What follows training: other environments, other runs, a service, and the callbacks on the way."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import dczero
from dczero.cli.main import main
from dczero.core.rollout import Stream, agent_actor, at_every_step, play_episode, stream_key
from dczero.runs import run_folder
from dczero.runs.checkpoints import inherited_weights
from dczero.runs.launch import starting_weights
from envs import InputError, LogisticEnv, TabularEnv, load_model
from tests.manual import examples

ROOT = Path(__file__).parents[3]
DATA = ROOT / "tests" / "data"
# Its choices depend on its spec, its memory and both kinds of key. It learns from a copy in its state.
AGENT = """
import jax
import jax.numpy as jnp
import dczero

class Drifter(dczero.Agent):
    def __init__(self, spec, size=1, noise=1.0):
        super().__init__(spec)
        self.size, self.noise = size, noise

    def init(self, key, observation):
        weights = {"taste": jax.random.normal(key, (self.size,))}
        return weights, weights

    def inherit(self, weights, state):
        return weights

    def first_memory(self, weights, observation):
        return {"key": jax.random.key(7), "total": weights["taste"].sum()}

    def act(self, weights, memory, observation, key, explore):
        own, following = jax.random.split(memory["key"])
        total = memory["total"] + observation.last_context
        actions = jnp.arange(self.spec.num_actions)
        noise = jax.random.normal(key, actions.shape) + jax.random.normal(own, actions.shape)
        if observation.per_action is not None:
            noise += observation.per_action[:, 0]
        told = (self.spec.alpha > 0.6) + (self.spec.horizon > 4)
        scores = (actions == told) + self.noise * (noise + jnp.sin(total * actions))
        return dczero.Choice(scores.argmax()), {"key": following, "total": total}

    def learn(self, weights, state, episodes, key):
        weights = {"taste": state["taste"] + 1 + episodes.reward.mean() / 100}
        return weights, weights, {}
"""
COUNTING = """
from envs import LogisticEnv
from tests.manual import examples

def make(alpha=0.9, horizon=3, pay=1.0, actions=3):
    return LogisticEnv(
        start=0.0, transition=lambda key, s, a, x: s, reward=lambda s, a, x: pay * a,
        features=lambda s, a, x: 0.0, horizon=horizon, actions=actions, contexts=2, alpha=alpha,
    )
"""
SMALL = {"agent.name": "agent.py:Drifter", "actor.episodes": 4, "steps": 16, "evaluation.episodes": 4}
SMALL |= {"evaluation.every": 16}
TABULAR = SMALL | {"env.model": "two_moods", "env.horizon": 4}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dczero.runs.recorder.draw_learning_curve", lambda *arguments: None)  # it is slow
    Path("agent.py").write_text(AGENT)
    shutil.copytree(DATA / "release_1" / "dczero", "runs/novelty")


def run_example(heading):
    exec(examples("experiments.md", heading)[0], names := {})
    return names


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def tastes(path):
    return np.load(path)["weights.taste"][:, 0]


def evaluation_episodes(run, count):
    player = run.player()
    actor = agent_actor(run.env, player.agent, player.weights, jnp.bool_(False))
    play = jax.vmap(lambda number: play_episode(run.env, actor, stream_key(0, Stream.TESTING, number))[0])
    return jax.device_get(jax.jit(lambda numbers: at_every_step(play(numbers)))(np.arange(count)))


@pytest.mark.slow
def test_a_released_run_plays_in_a_changed_environment_beside_its_references(capsys):
    before, names = contents("runs"), run_example("Transfer")
    assert contents("runs") == before and capsys.readouterr().out
    run, moved = names["run"], names["forgetful"]
    assert (run.env.spec.alpha, moved.env.spec.alpha) == (0.99, 0.5)
    assert moved.player().agent.spec == run.player().agent.spec

    keys = ["env.alpha=0.5", "env.ratings=runs/novelty/embeddings.npz", "--episodes", "64", "--json"]
    assert main(["references", "runs/novelty/config.yaml", *keys]) == 0
    references = json.loads(capsys.readouterr().out)["returns"]
    assert references.items() < names["result"]["returns"].items()

    for change, cause in [
        ("env.actions=5", "the number of actions is 5, and was 3 in training"),
        ("env.fresh_slate=true", "the agent learnt on a fixed one"),
        ("agent.discount=0.5", "only env.* keys"),
        ("env.alpah=0.5", "did you mean 'env.alpha'"),
        ("--tell-agent", "needs a change"),
    ]:
        assert main(["evaluate", "runs/novelty", change]) == 2
        assert cause in capsys.readouterr().err
    with pytest.raises(InputError, match=r"do not fit .* has shape"):
        run.transfer({"env.contexts": 5}, tell_agent=True)


@pytest.mark.slow
def test_an_agent_is_told_of_a_change_only_when_asked(capsys):
    """It takes action 1 if it believes in a long memory, and 2 if in a long episode too. Action a pays a."""
    Path("counting.py").write_text(COUNTING)
    settings = SMALL | {"env.factory": "counting.py:make", "agent.options.noise": 0}
    run = dczero.train("default", settings, out="run")
    Path("counting.py").unlink()
    assert run.metrics.eval_return.tolist() == [3, 3]
    changes = {"env.alpha": 0.5, "env.options.pay": 10, "env.horizon": 5}
    assert run.transfer(changes).evaluate(4)["returns"]["agent"] == 50
    assert "not told that episodes go on past step 3" in capsys.readouterr().err

    told = ["env.alpha=0.5", "env.actions=4", "--tell-agent", "--episodes", "4", "--json"]
    assert main(["evaluate", "run", *told]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["returns"]["agent"] == 0 and result["agent_told"]
    assert result["changes"] == {"env.alpha": 0.5, "env.actions": 4}


def test_a_changed_tabular_model_comes_from_the_unchanged_original():
    run = dczero.Run(shutil.copytree(DATA / "format_1", "run"))
    assert (
        run.transfer({"env.alpha": 0}).env.spec
        == TabularEnv(load_model("two_moods", alpha=0, horizon=4)).spec
    )
    # Format 1 has no checksums, so an edit of the copy stands in for one of the original.
    model = json.loads(Path("run/model.json").read_text())
    Path("run/model.json").write_text(json.dumps(model | {"alpha": 0.125}))
    with pytest.raises(InputError, match="has changed since"):
        run.transfer({"env.horizon": 3})
    assert run.transfer({"env.model": "run/model.json"}).env.spec.alpha == 0.125


@pytest.mark.usefixtures("traced_once")
@pytest.mark.slow
def test_a_run_starts_from_anothers_weights_and_outlives_it():
    source = dczero.train("default", TABULAR | {"seeds": [5, 0]}, out="source")
    taught, settings = tastes("source/weights.npz"), TABULAR | {"start_from": "source"}
    with pytest.raises(InputError, match=r"start_from: .*weights.taste has shape \(1,\), and needs \(2,\)"):
        dczero.train("default", settings | {"agent.options.size": 2}, out="unfit")
    with pytest.raises(InputError, match="start_from: nowhere: no such folder"):
        dczero.train("default", TABULAR | {"start_from": "nowhere"}, out="unfit")
    assert not Path("unfit").exists()

    whole = dczero.train("default", settings | {"seeds": [0, 2], "steps": 32}, out="whole")
    # Seed 0 has its namesake's weights, and seed 2 those in place 0. Each of two iterations adds about 1.
    np.testing.assert_allclose(tastes("whole/weights.npz"), taught[[1, 0]] + 2, atol=0.03)
    assert whole.metrics.eval_return[0] == source.metrics.eval_return.iloc[-1]

    rows = []
    dczero.train("default", settings, out="parts", callbacks=[rows.append])
    shutil.rmtree("source")
    parts = dczero.train(
        "default", settings | {"seeds": [0, 2], "steps": 32}, out="parts", callbacks=[rows.append]
    )
    for name in "metrics.csv", "weights.npz", "results.json":
        assert Path("whole", name).read_bytes() == Path("parts", name).read_bytes()
    # The callback got every row once, though the run resumed and gained a seed.
    got = pd.DataFrame(rows).sort_values(["step", "seed"], ignore_index=True)
    pd.testing.assert_frame_equal(got, parts.metrics, check_dtype=False)


@pytest.mark.slow
def test_what_default_learnt_of_a_lag_holds_at_another_horizon():
    settings = {"env.factory": "suite:recall", "steps": 16_000, "evaluation.episodes": 16}
    run = dczero.train("default", settings, out="run")
    content = starting_weights(Path("new"), run.config.model_copy(update={"start_from": "run"}), None)
    for horizon in 12, 30:
        told = run.transfer({"env.horizon": horizon}, tell_agent=True)
        returns = told.evaluate(16)["returns"]
        assert returns["agent"] > 0.9 * returns["best"]
        jax.tree.map(np.testing.assert_array_equal, inherited_weights(content, told._trainer), told._weights)


def test_a_released_run_can_be_started_from():
    run = dczero.Run("runs/novelty")
    content = starting_weights(
        Path("new"), run.config.model_copy(update={"start_from": "runs/novelty"}), None
    )
    jax.tree.map(np.testing.assert_array_equal, inherited_weights(content, run._trainer), run._weights)


@pytest.fixture(scope="module")
def slates(tmp_path_factory):
    """A run whose slate changes, and the first five episodes of its evaluation."""
    folder = tmp_path_factory.mktemp("slates")
    (folder / "agent.py").write_text(AGENT)
    settings = {"env.fresh_slate": True, "env.horizon": 4, "env.actions": 3, "env.contexts": 2, "seeds": 2}
    settings["agent.name"] = f"{folder}/agent.py:Drifter"
    run = dczero.train("default", SMALL | settings, out=folder / "run")
    played, trainer = evaluation_episodes(run, 5), run._trainer
    returns = trainer.evaluate(trainer.place(run._weights), 5, Stream.TESTING)["return"][0]
    np.testing.assert_allclose(played.reward.sum(1), returns, atol=1e-5)
    return run, played


@pytest.mark.slow
def test_the_exported_file_gives_the_actions_of_an_evaluation_without_this_package(slates):
    dczero.Run("runs/novelty").export("tree.npz")  # a search, too, must take any number of users
    shutil.rmtree("runs/novelty")
    shutil.copytree(slates[0].folder, "runs/novelty")
    names, played = run_example("Serving"), slates[1]
    server = names["server"]
    assert set(np.load("memory.npz")) == set(names["memory"])
    np.savez("seen.npz", **{name: getattr(played.observation, name) for name in server.blank_observations(1)})
    without_us = (
        "import sys; sys.modules.update(dczero=None, envs=None, tabular=None, flax=None, mctx=None)\n"
    )
    replay = """
seen, memory["episode"] = np.load("seen.npz"), np.arange(5)
for step in range(file["horizon"]):
    memory, actions = act(memory, {name: seen[name][:, step] for name in seen})
    print(*actions)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", without_us + examples("experiments.md", "Serving")[1] + replay]
    )
    np.testing.assert_array_equal(np.loadtxt(printed.splitlines()[1:]).T, played.action)
    assert len(np.unique(played.action)) > 1


@pytest.mark.slow
def test_users_at_different_steps_share_a_batch_and_a_bad_row_is_refused(slates, capsys):
    shutil.copytree(slates[0].folder, "run")
    server, played, users = slates[0].server(), jax.tree.map(lambda part: part[:4], slates[1]), np.arange(4)

    def seen_at(steps):
        return jax.tree.map(lambda part: part[users, steps], played.observation)

    # User i starts i requests late. Until then, and after the end, the last step is sent, out of turn.
    memory = server.first_memory(4)
    for request in range(7):
        steps, before = request - users, memory
        playing = (steps >= 0) & (steps < 4)
        memory, actions = server.act(memory, seen_at(np.where(playing, steps, 3)))
        np.savez("memory.npz", **memory)
        memory = dict(np.load("memory.npz"))
        np.testing.assert_array_equal(actions, np.where(playing, played.action[users, steps % 4], -1))
        assert all((memory[name] == before[name])[~playing].all() for name in memory)

    first = seen_at(0 * users)._asdict()
    memory, actions = server.act(memory, first)
    np.testing.assert_array_equal(actions, played.action[:, 0])
    second = seen_at(0 * users + 1)
    second.per_action[0, 0, 0], second.last_context[1], second.last_action[2] = np.nan, 2, -1
    assert server.act(memory, second)[1].tolist() == [-1, -1, -1, played.action[3, 1]]
    for given, cause in [
        ((memory, first | {"per_action": None}), "lacks `per_action`"),
        ((memory, first | {"available": np.ones((4, 3))}), "has no `available`"),
        ((memory, first | {"per_action": np.ones((4, 2, 20))}), r"must have shape \[users, 3, 20\]"),
        ((server.first_memory(2), first), "the memory has 2 rows, and the observations 4"),
    ]:
        with pytest.raises(InputError, match=cause):
            server.act(*given)

    assert (
        main(["export", "run", "--out", "run/weights.npz"]) == main(["export", "run", "--run-seed", "2"]) == 2
    )
    assert re.search("is no exported policy.*has no seed 2", capsys.readouterr().err, re.DOTALL)
    assert main(["export", "run", "--run-seed", "1"]) == 0 and not run_folder.damaged_files(Path("run"))
    exported = jax.export.deserialize(bytearray(np.load("run/policy.npz")["program"]))
    memory = exported.call(memory, {name: first[name] for name in server.blank_observations(1)})[0]
    np.testing.assert_allclose(memory["agent.total"], tastes("run/weights.npz")[1] - 1, rtol=1e-6)


def test_an_export_runs_on_the_machine_that_wrote_it(slates, tmp_path, monkeypatch):
    monkeypatch.setattr(jax.export, "default_export_platform", lambda: "cuda")
    for asked, held in ([], ("cpu", "cuda")), (["--platform", "TPU"], ("tpu",)):
        assert main(["export", str(slates[0].folder), "--out", "policy.npz", *asked]) == 0
        assert jax.export.deserialize(bytearray(np.load("policy.npz")["program"])).platforms == held


@pytest.mark.slow
def test_a_run_on_an_object_needs_it_again_and_survives_a_callback(capsys):
    exec(
        examples("experiments.md", "Objects and callbacks")[0].replace('"ppo"', '"agent.py:Drifter"'),
        names := {},
    )
    env, rows, out = names["env"], names["rows"], "runs/object"
    assert [row["step"] for row in rows] == [0, 1600, 3200]

    def broken(row):
        row.clear()
        raise ConnectionError("no route")

    longer = names["settings"] | {"steps": 6400}
    assert dczero.train("default", longer, env=env, out=out, callbacks=[broken, rows.append]).steps == 6400
    assert capsys.readouterr().err.count("the callback broken failed (ConnectionError: no route)") == 1
    assert [row["step"] for row in rows[3:]] == [4800, 6400] and dczero.Run(out, env=env).steps == 6400

    exec(COUNTING, names)
    other = names["make"]()
    dczero.Run(out, env=other)
    assert other.spec.reward_bound == 1  # the bound that was measured went to a copy
    assert main(["evaluate", out]) == 2 and "dczero.Run(folder, env=env)" in capsys.readouterr().err
    for keywords, cause in [
        ({"env": env, "overrides": {"env.alpha": 0.5}}, "cannot change an environment object"),
        ({"env": gymnasium.make("Blackjack-v1")}, "no time limit"),
        ({"env": LogisticEnv}, "expected an envs.Environment"),
        ({"callbacks": ["print"]}, "must be a function"),
    ]:
        with pytest.raises(InputError, match=cause):
            dczero.train("default", out="other", **keywords)
    assert not Path("other").exists()


@pytest.mark.usefixtures("traced_once")
@pytest.mark.slow
def test_weights_and_biases_gets_every_row_offline(monkeypatch, tmp_path, capsys):
    quiet = {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "X_DISABLE_STATS": "true",
        "X_DISABLE_META": "true",
    }
    for name, value in (quiet | dict.fromkeys(("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"), tmp_path)).items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    command = ["train", "default", *(f"{key}={value}" for key, value in TABULAR.items()), "--wandb", "trial"]
    with monkeypatch.context() as absent:
        absent.setitem(sys.modules, "wandb", None)
        assert main(command) == 2 and "'.[wandb]'" in capsys.readouterr().err

    import wandb

    logged, log = [], wandb.Run.log
    monkeypatch.setattr(wandb.Run, "log", lambda run, row: (logged.append((run.id, row)), log(run, row)))
    try:
        assert main(command) == main([*command, "steps=32"]) == 0
    finally:
        wandb.teardown()
    assert "failed" not in capsys.readouterr().err and len({name for name, _ in logged}) == 1
    metrics = pd.read_csv("runs/default/metrics.csv")
    assert [[row["step"], row["eval_return/seed_0"]] for _, row in logged] == metrics[
        ["step", "eval_return"]
    ].to_numpy().tolist()
    stored = b"".join(path.read_bytes() for path in Path("runs/default/wandb").glob("offline-*/*.wandb"))
    assert b"eval_return/seed_0" in stored and b"two_moods" in stored

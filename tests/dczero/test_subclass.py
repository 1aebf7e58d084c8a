"""A user's subclass of `DefaultAgent`: its hooks, its keys, and the commands that take it."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dczero
from dczero.cli.main import main
from dczero.core.agent import BATCH_AXIS
from dczero.core.trajectory import blank_episodes
from dczero.experiments.tune.config import load_tuning
from dczero.experiments.tune.plans import make_plans
from dczero.runs.building import agent_maker
from dczero.runs.config.loading import load_config, parse_overrides
from dczero.runs.config.train import TrainConfig
from dczero.runs.launch import Launch, train_config
from envs import InputError, Observation, Spec
from envs.user_code import UserCode
from tests.manual import examples

(EXAMPLE,) = examples("tutorials/your-agent.md", "1. Swap the memory")
OTHERS = """
import dczero
from dczero import DefaultAgent as Ours
import lstm

class Renamed(Ours): ...
class Plain(dczero.Agent): ...
class Hidden(getattr(dczero, "Default" + "Agent")): ...

class Deep(lstm.Lstm):
    search_space = {"depth": [1, 2]}

    def __init__(self, spec, config, fit, depth=2):
        super().__init__(spec, config, fit)
        self.depth = depth
"""
SPEC = Spec(4, 3, 1, 0.0, 1.0)
SEEN = Observation(jnp.zeros(1), step=jnp.int32(0), last_action=-1, last_context=-1, last_reward=0.0)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lstm.py").write_text(EXAMPLE)
    Path("mine.py").write_text(OTHERS)


def made(name, **keys):
    config = train_config("default", [{"agent.name": name}, keys], Path("run"))
    return agent_maker(None, UserCode.read("agent.name", name))(config, SPEC)


@pytest.mark.parametrize("name", ["lstm.py:Lstm", "mine.py:Renamed", "mine.py:Deep"])
def test_a_subclass_reads_the_keys_of_default_and_no_others(name):
    assert made(name, **{"network.width": 6}).config.network.width == 6
    with pytest.raises(InputError, match=r"does not read search\.simulations"):
        made(name, **{"search.simulations": 2})


def test_options_and_classes_of_other_kinds():
    assert made("mine.py:Deep", **{"agent.options.depth": 5}).depth == 5
    with pytest.raises(InputError, match=r"does not read network\.width"):
        made("mine.py:Plain", **{"network.width": 6})
    with pytest.raises(InputError, match="extends_default=true"):
        made("mine.py:Hidden")
    assert made("mine.py:Hidden", **{"agent.extends_default": True}).discount == 1


def test_a_subclass_is_tuned_in_the_space_of_default_and_in_its_own():
    ours, own = make_plans(*load_tuning("default", ["agent.name=dczero,mine.py:Deep"]))
    assert own.space.keys() == {*ours.space, "agent.options.depth"}


def test_acting_and_learning_go_through_the_hooks():
    traced = set()

    class Noted(dczero.Memory):
        def read(self, past, tokens, entries, step):
            traced.add(f"memory of {len(step)}")
            return None, tokens, entries

    class Mine(dczero.DefaultAgent):
        def make_memory(self):
            return Noted(self.spec, 4)

        def exploring_logits(self, weights, q, bonus, manner):
            return jnp.log(jnp.array([0.1, 0.2, 0.7]))

        def critic_loss(self, errors):
            traced.add("critic")
            return errors.value**2

    agent = Mine(SPEC, load_config(TrainConfig, "default", ["agent.optimism=0"]))
    key = jax.random.key(0)
    weights, state = jax.eval_shape(agent.init, key, SEEN)

    def probs():
        zeros = jax.tree.map(jnp.zeros_like, weights)
        return agent.act(zeros, agent.first_memory(zeros, SEEN), SEEN, key, jnp.bool_(True))[0].probs

    np.testing.assert_allclose(jax.jit(probs)(), [0.1, 0.2, 0.7], rtol=1e-5)
    assert traced == {"memory of 1"}
    episodes = blank_episodes(SEEN, 8, SPEC.horizon, jnp.ones(3))
    jax.make_jaxpr(agent.learn, axis_env=[(BATCH_AXIS, 1)])(weights, state, episodes, key)
    assert traced == {"memory of 1", "memory of 4", "critic"}


@pytest.mark.slow
def test_the_manuals_subclass_trains_resumes_without_its_file_and_exports(capsys):
    assert len(EXAMPLE.splitlines()) < 30
    command = ["train", "default", "agent.name=lstm.py:Lstm", "env.factory=suite:recall", "--out", "run"]
    command[2:2] = "env.horizon=5", "agent.optimism=0", "network.width=8", "compiler.quick=true"
    assert main([*command, "steps=40"]) == 0
    assert main([*command, "steps=80", "optimizer.learning_rate=0.1"]) == 2
    assert "differs in optimizer.learning_rate" in capsys.readouterr().err
    Path("lstm.py").unlink()
    longer = train_config("default", parse_overrides([*command[2:-2], "steps=80"]), Path("run"))
    assert Launch.checked(Path("run"), longer).config.agent.is_of_default
    assert main(["export", "run", "--out", "policy.npz"]) == 0
    assert any("LSTMCell" in name for name in np.load("run/weights.npz"))

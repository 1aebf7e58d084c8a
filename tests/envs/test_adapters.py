import re
import sys
from pathlib import Path

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from dczero.cli.main import main
from envs import GymnaxEnv, InputError
from envs.adapters import gymnax_env
from envs.probing import probe

DOCS = Path(__file__).parents[2] / "docs"


def test_cartpole_moves_pays_and_ends_as_in_gymnax():
    env, (task, params) = GymnaxEnv("cartpole-V1", gravity=20.0), gymnax.make("CartPole-v1")
    key, move = jax.random.key(0), jax.jit(env.step)
    ours = env.reset(key)
    theirs, ended = ours.world.state, False
    while not ended:
        _, theirs, reward, ended, _, info = task.step(key, theirs, 1, params.replace(gravity=20.0))
        ours, feedback = move(key, ours, 1)
        np.testing.assert_allclose(env.observe(ours).shared, info["final_observation"], rtol=1e-5)
        assert (feedback.reward, feedback.terminated) == (reward, ended)
    assert 5 < ours.step < env.spec.horizon == 500 and ours.done


@pytest.mark.parametrize("name", gymnax_env._LENGTHS)
def test_a_task_of_fixed_length_has_that_horizon(name):
    env = GymnaxEnv(name, horizon=12)
    lengths = probe(env, env.references(), 4, lambda move: move.feedback.valid).sum(-1)
    assert (lengths == GymnaxEnv(name).spec.horizon).all() and lengths.max() < 12


def test_the_manuals_contexts_carry_the_bit():
    page = (DOCS / "how-to" / "gymnax.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["result"]["returns"]["agent"] == 1 > 0.3 > abs(names["result"]["returns"]["random"])
    for context, cause in (
        (lambda *step: 3, "gave 3, but the contexts are 0 to 2"),
        (lambda *step: 0.5, "whole"),
    ):
        with pytest.raises(InputError, match=cause):
            GymnaxEnv("SimpleBandit-bsuite", context=context, contexts=3)


def test_options_reach_the_task_and_its_parameters(capsys):
    options = ["env.options.Size=4", "env.options.unscaled_move_cost=0.5", "env.options.randomize_actions=no"]
    assert main(["check", "gymnax:DeepSea-bsuite", *options]) == 0
    assert "H = 4, A = 2, M = 0" in capsys.readouterr().out
    env = GymnaxEnv("DeepSea-bsuite", size=4, unscaled_move_cost=0.5, randomize_actions=False)
    rewards = probe(
        env, {"right": lambda first: lambda key, state: jnp.int32(1)}, 1, lambda move: move.feedback.reward
    )
    assert rewards.sum() == 0.5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gymnax:CartPol-v1"], "gymnax has no task 'CartPol-v1'; did you mean 'CartPole-v1'"),
        (["gymnax:"], "suite:NAME, gymnax:NAME or"),
        (["gymnax:Pendulum-v1"], "has continuous actions"),
        (["gymnax:CartPole-v1", "env.options.gravty=1"], "did you mean 'gravity'"),
        (["gymnax:CartPole-v1", "env.options.gravity=high"], "env.options.gravity: should be a"),
        (["gymnax:CartPole-v1", "env.alpha=0.5"], "CartPole-v1 is called with env.alpha"),
        (["gymnasium:ALE/Pong-v5"], "cannot be compiled"),
        (["mine.py:make"], "cannot be compiled"),
    ],
)
def test_what_cannot_be_used_is_named(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')")
    assert main(["check", *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    assert main(["check", "gymnax:CartPole-v1"]) == 2
    assert "'.[gymnax]'" in capsys.readouterr().err


def test_the_manual_gives_the_shipped_scores():
    page = (DOCS / "results" / "other.md").read_text()
    for row in pd.read_csv(DOCS / "results" / "gymnax.csv").itertuples():
        digits = 0 if row.optimum > 100 else 2
        seeds = ", ".join(f"{mean:z.{digits}f}" for mean in (row.seed_0, row.seed_1, row.seed_2))
        assert f"| {row.random:z.{digits}f} | {seeds} | {row.optimum:g} |" in page

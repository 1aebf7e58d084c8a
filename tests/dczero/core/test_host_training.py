"""Every command on a Gymnasium simulator."""

import json
import re
import shutil
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import dczero
from dczero.cli.main import main
from dczero.core.host import simulator_seed
from dczero.core.rollout import Stream, stream_key
from dczero.runs.loop import Loop
from envs.user_code import UserCode

HERE = Path(__file__).parent
SHOP = "default", "env.factory=shop.py:make", "env.contexts=2", "evaluation.episodes=8"
GREEDY = *SHOP, "agent.name=shop.py:Greedy", "actor.episodes=4", "evaluation.every=50", "steps=200"
FILES = "metrics.csv", "weights.npz", "results.json"


@pytest.fixture(scope="module", autouse=True)
def workplace(tmp_path_factory, traced_once):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("host"))
        shutil.copy(HERE / "shop.py", "shop.py")
        assert main(["train", *GREEDY, "seeds=2", "--out", "whole"]) == 0
        yield


def same_files(folder):
    return all(Path(folder, name).read_bytes() == Path("whole", name).read_bytes() for name in FILES)


def dearest(memory, seen, key):
    return jnp.where(seen.available, seen.action_features[:, 0], -1).argmax(), memory


def test_an_evaluation_is_what_gymnasiums_own_loop_gives():
    shop, returns = UserCode.read("env.factory", "shop.py:make").load()(), np.zeros(12)
    for number in range(12):
        seen, info = shop.reset(seed=int(simulator_seed(stream_key(0, Stream.TESTING, number))))
        ends = [False]
        while not any(ends):
            item = np.argmax(info["action_mask"] * (1 + seen["action_features"][:, 0]))
            seen, reward, *ends, info = shop.step(10 + item)
            returns[number] += reward
    run = dczero.Run("whole")
    for own in run.episode_returns(12)[0].values():
        np.testing.assert_allclose(own, returns, rtol=1e-5)
    for env, jit in (run.env, True), (shop, False):
        assert dczero.evaluate(dearest, env, episodes=12, jit=jit)["returns"]["agent"] == pytest.approx(
            returns.mean()
        )


def test_steps_are_those_that_were_played():
    metrics = pd.read_csv("whole/metrics.csv").query("step > 0")
    assert (metrics.step == metrics.steps_given).all() and (metrics.step < 6 * metrics.train_episodes).all()
    last = metrics.groupby("seed").step.max()
    assert last.between(200, 200 + 4 * 8).all() and dczero.Run("whole").steps == last.min() < last.max()
    assert metrics.groupby("seed").step.apply(lambda steps: list(steps // 50) == [1, 2, 3, 4]).all()
    assert main(["plot", "whole", "--out", "figure"]) == 0
    drawn = pd.read_csv("figure/eval_return.csv")
    assert len(drawn) == 5 and drawn["mean"].iloc[-1] == pytest.approx(metrics.eval_return[-2:].mean())


@pytest.mark.slow
def test_a_run_that_is_stopped_after_every_iteration_ends_the_same(monkeypatch):
    iterate = Loop._iterate

    def then_stop(loop, *arguments):
        loop.signals.append(signal.SIGTERM)
        return iterate(loop, *arguments)

    monkeypatch.setattr(Loop, "_iterate", then_stop)
    stops = next(count for count in range(40) if main(["train", *GREEDY, "seeds=2", "--out", "parts"]) == 0)
    assert stops > 10 and same_files("parts")


@pytest.mark.slow
def test_a_seed_does_not_depend_on_those_beside_it():
    assert main(["train", *GREEDY, "steps=100", "--out", "added"]) == 0
    assert main(["train", *GREEDY, "seeds=2", "--out", "added"]) == 0
    assert same_files("added")


@pytest.mark.slow
def test_a_failure_leaves_the_checkpoint_whole(monkeypatch, capsys):
    assert main(["train", *GREEDY, "seeds=2", "steps=100", "--out", "failed"]) == 0
    with monkeypatch.context() as patch:
        iterate = Loop._iterate
        patch.setattr(Loop, "_iterate", lambda *given: patch.setenv("SHOP_IS_SHUT", "1") or iterate(*given))
        assert main(["train", *GREEDY, "seeds=2", "--out", "failed"]) == 2
    assert re.search(r"failed at step 0, given action \d: .*the shop is shut", capsys.readouterr().err)
    assert main(["train", *GREEDY, "seeds=2", "--out", "failed"]) == 0 and same_files("failed")


@pytest.mark.slow
def test_the_other_commands(capsys):
    assert main(["check", "shop.py:make", "env.contexts=2"]) == 0
    assert "H = 8, A = 3, M = 1" in capsys.readouterr().out
    assert main(["evaluate", "whole", "--episodes", "40", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["lead_intervals"]["random"][0] > 0

    assert main(["collect", *SHOP, "--policy", "whole", "--episodes", "40", "--out", "log.csv"]) == 0
    log = pd.read_csv("log.csv")
    assert ((log.reward > 0) == (log.response == 1)).all() and not (log.action.diff() == 0)[
        log.step > 0
    ].any()
    assert log.groupby("user").size().agg(["min", "max"]).tolist() == [1, 8]

    assert main(["train", *GREEDY, "seeds=2", "steps=100", "--out", "shorter"]) == 0
    assert main(["compare", "whole", "shorter", "--episodes", "8", "--out", "compared"]) == 0
    assert main(["export", "whole", "--out", "policy.npz"]) == 0
    server, seen = dczero.Run("whole").server(), dczero.Run("whole").env.example
    seen = jax.tree.map(lambda part: np.asarray(part)[None], seen)
    assert server.act(server.first_memory(1), seen)[1] == seen.action_features.argmax()
    assert main(["inspect", "whole"]) == 2 and "Python" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.slow
def test_a_sweep_and_a_search():
    assert main(["sweep", *GREEDY, "steps=20", "env.options.leaving=0,1", "--out", "sweep"]) == 0
    lengths = [pd.read_csv(path).eval_length[0] for path in sorted(Path("sweep").glob("*/metrics.csv"))]
    assert lengths == [8, 1]
    search = (
        "tune.seeds=1",
        "tune.episodes=8",
        "tune.finalists=1",
        "tune.space={actor.episodes: [2, 4]}",
        "--trials",
        "1",
    )
    assert main(["tune", *GREEDY[:-3], "steps=20", *search, "--out", "search"]) == 0
    assert pd.read_csv("search/trials.csv").score.gt(0).all()


@pytest.mark.parametrize(
    "agent", [("default", "search.simulations=0"), ("debug", "env.dynamics=null", "search.simulations=2")]
)
@pytest.mark.slow
def test_the_shipped_agents_keep_to_the_mask_and_learn(agent):
    assert main(["train", *agent[:1], *SHOP[1:], *agent[1:], "steps=600", "--out", agent[0]]) == 0
    metrics = pd.read_csv(Path(agent[0], "metrics.csv"))
    assert metrics.eval_return.iloc[-1] != metrics.eval_return[0] and metrics.step.iloc[-1] >= 600


def test_nothing_is_traced_or_compiled_after_the_first_iteration(caplog):
    trainer = dczero.Run("whole")._trainer
    trainer.finish_compiling()
    learnt = trainer.iterate(trainer.init(), 0)[0]
    with jax.log_compiles():
        for iteration in range(1, 4):
            trainer.finish_compiling()  # as the training loop does
            learnt = trainer.iterate(learnt, iteration, [True, iteration != 2])[0]
        assert not re.search("ompil|tracing", caplog.text)
        jax.jit(lambda: 0)()
        assert "ompil" in caplog.text and "tracing" in caplog.text

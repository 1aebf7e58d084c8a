"""Runs the tutorial as it stands, and goes on from what it leaves. All fits here share compiled programs."""

import contextlib
import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import dczero
import dczero.gym
from dczero.cli.main import main
from dczero.core.rollout import Stream
from dczero.core.wording import spelled
from dczero.logs.advice import Plan, advise
from dczero.logs.columns import LogColumns
from dczero.logs.ensemble import Ensemble
from dczero.logs.following import Follower
from dczero.logs.models.events import Events, Rows, take
from dczero.logs.prediction import predict_returns
from dczero.logs.reading import read_log
from dczero.logs.simulator import FitEnv
from dczero.runs.comparison import return_interval
from dczero.runs.env_source import load_fit
from dczero.runs.folder import claim_folder

TUTORIAL = Path(__file__).parents[3] / "docs" / "tutorials" / "your-logs.md"
_ONCE, _WEEKLY = (
    re.findall(rf"^{indent}dczero (.*)", TUTORIAL.read_text(), re.MULTILINE) for indent in ("", "  ")
)
COMMANDS = [shlex.split(line) for line in _ONCE]
WEEKS = [shlex.split(line.replace("$week", week)) for week in "1234" for line in _WEEKLY]
(TRAIN,) = [command for command in COMMANDS if command[0] == "train"]
# The references of the true task, from `dczero references`.
MYOPIC, BEST = 8.88, 15.12
WHOLE = Plan("agent", 1.0, "")


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def tutorial(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("tutorial")):
        assert [main(command) for command in COMMANDS] == [0] * 8
        yield


@pytest.fixture(scope="module")
def puzzle(tutorial):
    """A user says yes if the last answer and the third last differ. One action is hardly tried."""
    random = np.random.default_rng(0)
    yes = random.random((200, 30)) < 0.55
    for step in range(3, 30):
        yes[:, step] = yes[:, step - 1] ^ yes[:, step - 3] ^ (random.random(200) < 0.15)
    offer = random.choice(["=Big-Sale", "tip", "rare"], yes.size, p=[0.499, 0.499, 0.002])
    log = pd.DataFrame(
        {"who": np.repeat(range(200), 30), "offer": offer, "says": np.where(yes, "Yes", "no").ravel()}
    )
    test = log[:900].assign(who=log.who + 1000, offer=log.offer.replace("tip", "new"))
    return log, dczero.fit(log[900:], user="who", action="offer", response="says", test=test, out="puzzle")


def test_the_fit_finds_the_tutors_memory():
    report = json.loads(Path("pupils_fit/report.json").read_text())
    losses = {name: scores["log_loss"] for name, scores in report["models"].items()}
    assert list(losses) == ["no_history", "last_step", "logistic", "traces", "network", "gru"]
    assert losses["logistic"] < losses["last_step"] - 0.04 < losses["no_history"] - 0.06
    assert max(losses[name] for name in ("traces", "network", "gru")) < losses["logistic"] + 0.01
    assert report["best"] == "logistic" and report["order_matters"] and report["unknowns"] == []
    assert report["alpha"]["low"] < 0.93 < report["alpha"]["high"] < report["alpha"]["low"] + 0.04
    assert report["simulator"]["largest_gap"] < 0.05
    np.testing.assert_allclose(report["calibration"]["predicted"], report["calibration"]["real"], atol=0.06)
    assert len(list(Path("pupils_fit").glob("*.png"))) == 5


def test_the_policy_pays_in_the_true_task_as_predicted():
    true = pd.read_csv("trial.csv").groupby("user").reward.sum().mean()
    predicted = json.loads(Path("pupils_run/results.json").read_text())["predicted"]
    low, high = predicted["intervals"]["agent"]
    assert (true - MYOPIC) / (BEST - MYOPIC) > 0.8 and low < true < high < low + 5
    estimated = json.loads(Path("pupils_run/estimate.json").read_text())
    assert estimated["verdict"] == estimated["myopic_verdict"] == "better" and 0.1 <= estimated["share"] < 1
    assert estimated["predicted"]["mean"] == predicted["leads"]["logged"]
    logged = pd.read_csv("pupils.csv").groupby("user").reward.sum().mean()
    assert predicted["intervals"]["logged"][0] < logged < predicted["intervals"]["logged"][1]


def test_each_week_earns_what_the_last_promised_and_vouches_for_more():
    shutil.copytree("pupils_run", "weekly_run")
    estimates = [json.loads(Path("pupils_run/estimate.json").read_text())]
    for command in WEEKS:
        assert main([part.replace("pupils_run", "weekly_run") for part in command]) == 0
        if command[0] == "estimate":
            estimates.append(json.loads(Path("weekly_run/estimate.json").read_text()))
    for before, after in itertools.pairwise(estimates):
        promised, earned = before["policies"]["agent"], after["policies"]["logged"]
        assert promised["low"] - 0.2 < earned["value"] < promised["high"] + 0.2
        left = (1 - before["share"]) * before["logged_shares"]["logged"]
        assert after["logged_shares"]["logged"] == pytest.approx(left, abs=0.01)
    assert estimates[-1]["share"] > estimates[0]["share"] and earned["value"] > 10


def test_advice_is_what_the_agent_would_do_and_needs_no_fit():
    trial = pd.read_csv("trial.csv").query("user < 100")
    shown = trial.user % 29 + 1
    trial[trial.step < shown].assign(user="=" + trial.user.astype(str)).to_csv("begun.csv", index=False)
    shutil.move("pupils_fit", "moved")
    try:
        assert main(["advise", "pupils_run", "begun.csv", "--out", "next.csv"]) == 2
        assert (
            main(["advise", "pupils_run", "begun.csv", "--out", "next.csv", "--force", "--policy", "agent"])
            == 0
        )
        assert main(TRAIN) == 0
    finally:
        shutil.move("moved", "pupils_fit")
    advice = pd.read_csv("next.csv")
    assert advice.user.tolist() == [f"'={user}" for user in range(100)] and advice.action.nunique() > 1
    assert advice.action.tolist() == trial.action[trial.step == shown].tolist()


def test_an_agent_that_remembers_its_own_choices_is_shown_the_logs():
    class Echo(dczero.Agent):
        """Takes its own action of two steps ago."""

        init = learn = None

        def first_memory(self, weights, observation):
            return jnp.zeros(2, int)

        def act(self, weights, memory, observation, key, explore):
            action = jnp.argmax(2 * observation.available + (jnp.arange(3) == memory[0]))
            return dczero.Choice(action), jnp.stack([memory[1], action])

    fit = load_fit("pupils_fit")
    rows = {"u": [*"aaabbbbbbbbcc"], "e": [0] * 12 + [1], "a": [*"0210000021011"], "r": [0, 1] * 6 + [0]}
    columns, env = LogColumns("u", "a", "r", episode="e"), FitEnv(fit, {"0": 1}, horizon=6)
    log = read_log(pd.DataFrame(rows), columns, print, vocabulary=fit.description.vocabulary)
    assert advise(WHOLE, Follower.of_agent(Echo(None), None), env, log, print).action.tolist() == [
        "2",
        "1",
        "0",
    ]

    class Total(Echo):
        """Takes the sum of all its rewards, modulo 3."""

        def act(self, weights, memory, observation, key, explore):
            return dczero.Choice((memory := memory + observation.last_reward.astype(int))[0] % 3), memory

    # The second user has more rows than the horizon, and one of them has an action that the fit lacks.
    rows["a"][4] = "new"
    log, said = read_log(pd.DataFrame(rows), columns, print, vocabulary=fit.description.vocabulary), []
    assert advise(WHOLE, Follower.of_agent(Total(None), None), env, log, said.append).action.tolist() == [
        "2",
        "1",
        "1",
    ]
    assert "unknown item: 1" in said[0]


def test_reported_figures_have_no_pessimism_but_training_has():
    run, logged = dczero.Run("pupils_run"), pd.read_csv("pupils.csv").groupby("user").reward.sum().mean()
    wary = run.transfer({"env.pessimism": 10})
    returns = wary.evaluate(512)["returns"]
    assert returns["random"] == pytest.approx(logged, abs=0.3)
    trainer = wary._trainer
    assert (
        trainer.evaluate(trainer.place(wary._weights), 64, Stream.ACTING)["return"].mean()
        < returns["agent"] - 3
    )


def test_intervals_stay_within_what_is_possible_and_a_reward_that_was_never_met_leaves_one():
    env = FitEnv(load_fit("pupils_fit"), {"0": 1}, horizon=3)
    assert return_interval(env, [0.0, 3.0]) == [0, 3] and return_interval(env, np.zeros(100)) == [0, 0.03]
    assert spelled(0.003, [0.0, 0.03]) == "0.003 (0.000 to 0.030)"
    assert spelled(0.003, [0.0026, 0.0034]) == "0.00300 ± 0.00040" and spelled(12345678.0) == "12345678.00"


def test_a_network_is_chosen_where_only_it_sees_the_rule(puzzle):
    report = puzzle[1]
    losses = {name: scores["log_loss"] for name, scores in report["models"].items()}
    assert (
        report["best"] in ("network", "gru") and losses[report["best"]] < 0.55 and losses["logistic"] > 0.65
    )
    assert report["log"]["held_out_rows"] == 900 and report["log"]["actions"] == 3
    assert "the action 'rare' fewer than 30 times, so the fit cannot know" in report["unknowns"][0]


def test_a_stored_member_steps_as_it_predicts_a_whole_log(puzzle):
    for name in "puzzle", "pupils_fit":
        ensemble, random = Ensemble(load_fit(name)), np.random.default_rng(0)
        events = Events(
            random.integers(3, size=20),
            np.zeros(20, int),
            random.integers(2, size=20),
            np.ones(20, np.float32),
            np.arange(20) == 0,
        )
        whole = ensemble.rung.log_probs(
            take(ensemble.weights, 1), Rows(events, ensemble.tally.features(events))
        )

        def step(past, event, ensemble=ensemble):
            return ensemble.after(past, event), jax.nn.log_softmax(ensemble.logits(past, event))

        members = jax.lax.scan(step, ensemble.start(ensemble.tally.empty(20)), events)[1]
        np.testing.assert_allclose(members[:, 1], whole, atol=1e-4)
        assert np.abs(members[:, 0] - whole).max() > 0.01


def test_the_simulator_is_most_pessimistic_about_what_the_log_hardly_tried(puzzle):
    fit = load_fit("puzzle")
    wary, plain = (FitEnv(fit, {"yes": 1}).as_played(training) for training in (True, False))
    first = wary.reset(jax.random.key(0))
    wary_yes, plain_yes = (
        jax.jit(jax.vmap(lambda action, env=env: jax.nn.softmax(env.drawn_logits(first, action))[1]))(
            np.arange(3)
        )
        for env in (wary, plain)
    )
    assert (
        min(plain_yes - wary_yes) > 0
        and fit.description.vocabulary.actions[np.argmax(plain_yes - wary_yes)] == "rare"
    )


def test_no_forecast_is_rosy_enough_to_pay_for_straying(monkeypatch):
    fit = load_fit("pupils_fit")
    fit.arrays["counts"][0] = 1
    env = FitEnv(fit, {"0": 1})
    monkeypatch.setattr(
        env.ensemble, "logits", lambda past, event, gap: np.eye(2)[[0, 0]] * 20 * (event.action == 0)
    )
    assert env.reference_scores("myopic", env.first_past()).argmin() == 0


def test_a_policy_that_leaves_the_log_is_said_to():
    fit = load_fit("pupils_fit")
    fit.arrays["counts"][0] = 1
    env = FitEnv(fit, {"0": {"0": 1}}, horizon=3)
    strays = predict_returns(env, 1)["predicted"]["strays"]
    assert strays["myopic"] == 1 and strays["random"] == pytest.approx(1 / 3, abs=0.06)


def test_a_history_far_beyond_the_logs_is_uncharted():
    ensemble = Ensemble(load_fit("pupils_fit"))

    def step(past, _):
        event = ensemble.event(past, 0, 0)
        each = [ensemble.is_uncharted(past, ensemble.event(past, action)) for action in (0, 1)]
        return ensemble.after(past, event), each

    again, other = jax.lax.scan(step, ensemble.start(ensemble.tally.empty(100)), length=100)[1]
    assert not again[:10].any() and again[60:].all() and other[60:].all()
    # A policy is warned while it can still turn back.
    assert not other[again.argmax()]


def test_gymnasium_pays_the_reward_less_the_cost(puzzle):
    env = gymnasium.make("dczero/Custom-v0", fit="puzzle", reward={"YES": 2}, cost={"=Big-Sale": 0.5})
    env.reset(seed=0)
    steps = [env.step(2) for _ in range(30)]
    assert {step[1] for step in steps} == {-0.5, 1.5} and steps[-1][2] + steps[-1][3] == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("env.fit=puzzle", "needs env.reward"),
        ("env.fit=puzzle 'env.reward={maybe: 1}'", "no response called 'maybe'; it has no, yes"),
        ("env.fit=puzzle env.reward={yes:1}", "a space after each colon"),
        (
            "env.fit=puzzle 'env.reward={yes: 1}' 'env.cost={Free-Gift: 1}'",
            "cannot know about an action that its log never tried: 'Free-Gift'",
        ),
        ("env.fit=puzzle env.alpha=0.5", "exclude each other"),
        ("'env.reward={yes: 1}'", "is for a fit"),
        ("env.fit=pupils_run 'env.reward={yes: 1}'", "holds no finished output of `dczero fit`"),
    ],
)
def test_bad_keys(keys, message, puzzle, capsys):
    assert main(["train", "default", *shlex.split(keys), "--out", "refused"]) == 2
    assert message in capsys.readouterr().err and not Path("refused").exists()


def test_a_run_does_not_go_on_in_a_fit_that_changed_or_is_damaged(puzzle, capsys):
    shutil.move("pupils_fit", "kept")
    try:
        shutil.copytree("puzzle", "pupils_fit")
        assert main(TRAIN) == 2 and "has changed since the run" in capsys.readouterr().err
        Path("pupils_fit/fit.npz").write_bytes(b"cut")
        assert main([*TRAIN[:-1], "other"]) == 2 and "fit.npz is damaged" in capsys.readouterr().err
    finally:
        shutil.rmtree("pupils_fit")
        shutil.move("kept", "pupils_fit")


def test_no_command_writes_over_a_log(capsys):
    before = Path("pupils.csv").read_bytes()
    assert main(["advise", "pupils_run", "pupils.csv", "--out", "pupils.csv"]) == 2
    assert main(["collect", "default", "--policy", "clever", "--out", "pupils.csv"]) == 2
    assert "is no run's folder, and none of random" in capsys.readouterr().err
    assert (
        main(["collect", "default", "env.factory=suite:tutor", "--episodes", "2", "--out", "pupils.csv"]) == 2
    )
    assert Path("pupils.csv").read_bytes() == before


def test_a_fit_is_not_replaced_by_that_of_another_log_nor_begun_in_a_folder_that_is_in_use(capsys):
    flags = ["--user", "user", "--action", "action", "--response", "response", "--out", "pupils_fit"]
    assert main(["fit", "trial.csv", *flags]) == 2 and "not of this log" in capsys.readouterr().err
    with claim_folder(Path("pupils_fit"), "fit"):
        assert main(["fit", "pupils.csv", *flags]) == 2 and "fitting" not in capsys.readouterr().err
    assert json.loads(Path("pupils_fit/report.json").read_text())["reading"]["files"] == ["pupils.csv"]

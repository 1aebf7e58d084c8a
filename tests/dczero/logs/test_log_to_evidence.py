"""A shop's log, with features, items, amounts and users who leave, from the fit to a verdict and advice."""

import contextlib
import json
import shlex
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special

import dczero
from dczero.cli.main import main
from dczero.logs import parts
from dczero.logs.findings import limits
from dczero.logs.simulator import FitEnv
from dczero.runs.env_source import load_fit
from dczero.runs.trained import fitted_run
from envs import InputError

pytestmark = pytest.mark.slow

STEPS, LOGGED_ITEMS = 4, 8
# The even items suit the segment "home", and the odd ones "away". The last is the best, and is in no log.
QUALITY = np.array([-1, -1, -0.5, -0.5, 0, 0, 0.5, 0.5, 1.0])
NAMES = np.array([*"abcdefgh", "<b>new"])


def shop(seed, users, choose=None, steps=STEPS):
    """Users leave more readily the more items they have turned down."""
    random, rows = np.random.default_rng(seed), []
    away, refused, present = random.integers(2, size=users), np.zeros(users), np.ones(users, bool)
    for step in range(steps):
        item = choose(away) if choose else random.integers(LOGGED_ITEMS, size=users)
        buys = random.random(users) < scipy.special.expit(-1.5 + 2 * (item % 2 == away) + QUALITY[item])
        columns = {"user": seed * 10**6 + np.arange(users), "step": step, "item": NAMES[item]}
        columns |= {"spent": buys * random.choice([5, 15], users), "segment": np.where(away, "away", "home")}
        rows.append(pd.DataFrame(columns | {"chance": 1 / LOGGED_ITEMS})[present])
        present = present & (random.random(users) > 0.05 + 0.3 * refused)
        refused += ~buys
    return pd.concat(rows)


def true_worth(choose):
    return shop(9, 100_000, choose).spent.sum() / 100_000


def suited(memory, seen, key):
    """The inputs of the segment are "away" and "home", in that order."""
    return 6 + seen.shared[0].astype(int), memory


@pytest.fixture(scope="module", autouse=True)
def fitted(tmp_path_factory):
    commands = [
        "fit old.csv --user user --time step --action item --response spent --numeric --features segment"
        " --items items.csv --propensity chance --out fit",
        "train default env.fit=fit env.reward=response 'env.limit={h: 1}' steps=600 --out run",
    ]
    with contextlib.chdir(tmp_path_factory.mktemp("shop")):
        shop(0, 3000).to_csv("old.csv", index=False)
        pd.concat([shop(0, 3000), shop(1, 4000)]).to_csv("<i>all.csv", index=False)
        items = {"item": NAMES, "for": ["home", "away"] * 4 + ["home"], "quality": QUALITY}
        pd.DataFrame(items).to_csv("items.csv", index=False)
        assert [main(shlex.split(command)) for command in commands] == [0, 0]
        yield


def test_the_simulator_predicts_a_policy_that_keeps_users_from_leaving():
    assert json.loads(Path("fit/report.json").read_text())["simulator"]["leaves_by_history"]
    env = FitEnv(load_fit("fit"), "response")
    low, high = dczero.evaluate(suited, env, episodes=256)["predicted"]["intervals"]["agent"]
    assert low < true_worth(lambda away: 6 + away) < high < low + 8


def test_a_policy_of_ones_own_gets_its_true_worth_from_every_user():
    env = {"env.fit": "fit", "env.reward": "response"}
    found = dczero.estimate(suited, env, "<i>all.csv")
    assert found["log"]["learnt_users"] == 0 and found["log"]["users"] == 7000
    assert found["verdict"] == "better" and 0.2 < found["share"] < 1
    random = np.random.default_rng(5)

    def mixture(away):
        is_followed = random.random(len(away)) < found["share"]
        return np.where(is_followed, 6 + away, random.integers(LOGGED_ITEMS, size=len(away)))

    for name, choose in ("agent", mixture), ("logged", None):
        value, low, high = found["policies"][name].values()
        assert abs(value - true_worth(choose)) < 0.75 * (high - low) < 5  # three standard errors
    # The usual formula for two groups, at 5% and a power of 80%.
    variance = shop(9, 100_000).groupby("user").spent.sum().var()
    assert found["users_needed"] == pytest.approx(
        4 * 7.85 * variance / found["lead"]["mean"] ** 2 + 3, rel=0.1
    )
    (feature,) = (each for each in found["policy"]["features"] if each["explained"] > 0.9)
    assert [(each["value"], each["action"]) for each in feature["groups"]] == [("away", "h"), ("home", "g")]
    assert {each["action"] for each in found["policy"]["actions"] if each["share"]} == {"g", "h"}


def test_whole_episodes_count_and_a_moment_shares_one_history_in_python_too():
    def switching(memory, seen, key):
        return (memory + seen.last_context + seen.step) % LOGGED_ITEMS, memory + 1

    env, log = {"env.fit": "fit", "env.reward": "response", "env.horizon": 2}, shop(2, 60, steps=6)
    log["step"] = log.step // 2
    compiled, in_python = (
        dczero.estimate(switching, env, log, memory=0, share=0.3, jit=jit) for jit in (True, False)
    )
    assert (
        in_python["lead"] == pytest.approx(compiled["lead"], rel=1e-3) and compiled["log"]["tied_rows"] > 50
    )
    assert compiled["policies"]["logged"]["value"] == pytest.approx(log.spent.sum() / 60, rel=0.05)
    assert compiled["share"] == 0.3 and compiled["horizon"] > 4


def test_a_policy_that_the_log_never_follows_cannot_be_told_even_without_propensities():
    found = dczero.estimate(
        lambda memory, seen, key: (8, memory), dczero.Run("run").env, shop(2, 1000), propensity=""
    )
    assert found["verdict"] == "cannot_tell" and found["unsupported"] == 1
    assert any("no hidden cause" in line for line in limits(found))


def test_the_fitted_rows_are_no_evidence_for_a_learnt_policy_but_their_users_later_rows_are():
    env, old = {"env.fit": "fit", "env.reward": "response"}, shop(0, 3000)
    with pytest.raises(InputError, match="that the fit learnt from"):
        dczero.estimate(suited, env, old.query("user % 5 > 0"), is_learnt=True)
    later = shop(4, 3000).assign(user=lambda table: table.user % 10**6, step=lambda table: table.step + 10)
    found = dczero.estimate(suited, env, pd.concat([old, later]), is_learnt=True)["log"]
    assert found["users"] == 3000 and found["learnt_rows"] == len(old.query("user % 5 > 0"))


@pytest.mark.parametrize("question", [{"share": 0}, {"share": 20}, {"share": "all"}, {"carry_over": -1}])
def test_a_question_that_makes_no_sense_is_refused(question):
    with pytest.raises(InputError, match="must be"):
        dczero.estimate("random", {"env.fit": "fit", "env.reward": "response"}, "old.csv", **question)


def test_a_log_in_parts_gets_the_estimate_and_the_advice_of_the_whole(monkeypatch):
    shop(7, 1500).to_parquet("large.parquet")
    run, found = dczero.Run("run"), []
    for rows in parts.PART_ROWS, 2500:
        monkeypatch.setattr(parts, "PART_ROWS", rows)
        advice = run.advise("large.parquet", policy="myopic").sort_values("user").action.tolist()
        found.append((dczero.estimate("myopic", run.env, "large.parquet", share=0.1), advice))
    (whole, whole_advice), (split, split_advice) = found
    assert split_advice == whole_advice and split["log"] == whole["log"]
    assert split["policies"]["logged"]["value"] == pytest.approx(whole["policies"]["logged"]["value"])
    # Each part fits its own baseline.
    assert split["lead"] != whole["lead"] and split["lead"] == pytest.approx(whole["lead"], abs=0.15)


def test_an_export_takes_raw_features_and_acts_as_the_advice_does():
    run = dczero.Run("run")
    run.export("policy.npz")
    file = np.load("policy.npz")
    memory, seen = (
        {name.partition(".")[2]: file[name].repeat(3, axis=0) for name in file if name.startswith(f"{kind}.")}
        for kind in ("memory", "observation")
    )
    assert file["format_version"] == 2 and not {"shared", "action_features"} & seen.keys()
    seen["last_action"][:] = seen["last_context"][:] = -1
    seen["available"][:] = True
    seen["feature.segment"][:] = [0, 1, 2]
    actions = jax.export.deserialize(bytearray(file["program"])).call(memory, seen)[1]
    now = pd.DataFrame({"user": [1, 2], "step": 0, "item": "", "spent": "", "segment": ["away", "home"]})
    advised = run.advise(now, policy="agent").action.tolist()
    assert file["actions"][actions[:2]].tolist() == advised and len(set(advised)) == 2 and actions[2] == -1


def test_the_agent_keeps_to_the_limit():
    arguments = "default env.fit=fit env.reward=response 'env.limit={h: 1}' --policy run --out played.csv"
    assert main(["collect", *shlex.split(arguments)]) == 0
    played = pd.read_csv("played.csv")
    assert (played.action == "h").groupby(played.user).sum().max() == 1


def test_collect_plays_a_run_as_it_would_be_advised_and_refuses_that_of_a_reference(capsys):
    command = ["collect", "default", "env.fit=fit", "env.reward=response", "env.limit={h: 1}", "--advised"]
    command += ["--episodes", "20", "--out", "advised.csv"]
    assert main(command) == 2
    assert "--advised is for a run" in capsys.readouterr().err
    assert main([*command, "--policy", "run"]) == 0
    assert fitted_run(dczero.Run("run"), None).plan(None).in_words() in capsys.readouterr().err
    assert pd.read_csv("advised.csv").user.nunique() == 20


def test_advice_reads_the_present_the_limit_and_the_features_of_a_new_item(capsys):
    Path("now.csv").write_text(
        "user,step,item,spent,segment\n1,0,,,home\n2,0,,,away\n3,0,h,5,home\n3,1,,,away\n"
    )
    assert main(["advise", "run", "now.csv", "--top", "9", "--policy", "myopic", "--out", "next.csv"]) == 0
    ranked = pd.read_csv("next.csv").groupby("user")
    first, second, third = ranked.action.agg(list)
    # `myopic` is wary of the new item, but has it above every item of the other segment.
    assert first[0] == "g" and first.index("<b>new") < 4 <= second.index("<b>new")
    assert second[0] == "h" and third[0] == "f" and "h" not in third
    assert ranked.score.is_monotonic_decreasing.all() and "`myopic`" in capsys.readouterr().out


def test_the_command_gives_a_verdict_and_a_page_and_advice_follows_it(capsys):
    new = shop(3, 4000)
    new.to_csv("<i>new.csv", index=False)
    assert main(["estimate", "run", "<i>new.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert list(found["policies"]) == ["agent", "myopic", "logged"] and found["verdict"] != "worse"
    assert found["policies"]["logged"]["value"] == pytest.approx(new.spent.sum() / 4000)
    pages = Path("run/estimate.html").read_text(), Path("fit/report.html").read_text()
    assert "&lt;i&gt;new.csv" in pages[0] and "&lt;b&gt;new" in pages[1]
    assert not any(text in page for page in pages for text in ("<i>", "<b>", "http:", "https:"))

    # The estimate's log is of another policy than the fit's, which is the one that the advice must stay near.
    chances, random = np.array([9, 1, 1, 1, 1, 1, 1, 1]) / 16, np.random.default_rng(0)
    other = shop(5, 6000, lambda away: random.choice(LOGGED_ITEMS, len(away), p=chances))
    other["chance"] = np.where(other.item == "a", chances[0], chances[1])
    run = dczero.Run("run")
    found = run.estimate(other, share=0.2)
    advice = run.advise(shop(6, 3000, steps=1))
    is_logged = advice.policy == "logged"
    assert found["verdict"] == "better" and found["logged_shares"] is None
    assert is_logged.mean() == pytest.approx(0.8, abs=0.03)
    assert np.mean(advice.action[is_logged] == "a") == pytest.approx(chances[0], abs=0.05)
    # True propensities weigh each action's rows up to the whole.
    weights = (1 / advice.propensity).groupby(advice.action).sum()[list("abcdefg")] / len(advice)
    np.testing.assert_allclose(weights, 1, atol=0.3)
    Path("run/estimate.npz").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        run.advise(other[:10])


def visitors(seed, count):
    """One row a user. `A` suits those from 40 on, `B` the others, and no minor is ever offered `wine`."""
    random = np.random.default_rng(seed)
    age = random.integers(10, 70, count)
    offers = 2 + (age >= 18)
    offer = np.array(["A", "B", "wine"])[random.integers(offers)]
    clicks = random.random(count) < np.where(offer == np.where(age >= 40, "A", "B"), 0.7, 0.1)
    columns = {"user": seed * 10**6 + np.arange(count), "age": age, "noise": random.normal(size=count)}
    return pd.DataFrame(columns | {"offer": offer, "click": 1 * clicks, "chance": 1 / offers})


@pytest.fixture(scope="module")
def by_age(fitted):
    columns = {"user": "user", "action": "offer", "response": "click", "propensity": "chance"}
    dczero.fit(visitors(0, 1000), **columns, features="age,noise", out="ages")
    return dczero.train("default", {"env.fit": "ages", "env.reward": "response", "steps": 1200}, out="by_age")


def test_after_a_fit_of_one_row_a_user_the_advice_goes_by_features_and_keeps_the_logs_rules(by_age):
    later = visitors(1, 4000)
    for log in later, later.assign(offer="", click=""):
        own, logged = (by_age.advise(log, policy=name).action for name in ("agent", "logged"))
        assert np.mean(own == np.where(later.age >= 40, "A", "B")) > 0.85
        assert "wine" not in set(logged[later.age < 18])
        assert np.mean(logged[later.age >= 18] == "wine") == pytest.approx(1 / 3, abs=0.06)


def test_a_small_trial_gets_a_verdict_from_all_its_users(by_age):
    found = by_age.estimate(visitors(0, 1000))
    assert found["log"]["is_cross_fitted"] and found["log"]["users"] == 1000 and found["verdict"] == "better"

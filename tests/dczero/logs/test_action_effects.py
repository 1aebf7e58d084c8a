"""What each action does, against a regression by hand and against logs whose truth is known."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import dczero
from dczero.cli.main import main
from dczero.core.rollout import play_episode
from dczero.logs import answers
from dczero.logs.action_effects import MOST_ACTIONS, action_effects, find_baseline
from dczero.logs.chances import refuse_late_features
from dczero.logs.columns import LogColumns
from dczero.logs.reading import read_log
from dczero.logs.simulator import FitEnv
from dczero.runs.env_source import load_fit
from dczero.runs.figures.pages import _actions
from envs import InputError


def rows(seed, users, steps):
    user, step = np.divmod(np.arange(users * steps), steps)
    return np.random.default_rng(seed), pd.DataFrame({"user": user, "step": step})


def drawn(random, table, chance):
    sent = random.random(len(table)) < chance
    return table.assign(
        sent=sent, action=np.where(sent, "send", "none"), p=np.where(sent, chance, 1 - chance)
    )


def read(table, **columns):
    columns = {"propensity": "p" if "p" in table else None, "numeric": table.y.dtype == float} | columns
    return read_log(table, LogColumns("user", "action", "y", **columns), [].append)


def report_of(table, baseline="none", **columns):
    log = read(table, **columns)
    sizes = {"actions": len(log.vocabulary.actions), "responses": log.vocabulary.responses}
    return action_effects(log, find_baseline(log, baseline), "y") | {"log": sizes}


def by_kind(table, **options):
    effects = report_of(table, **options)["action_effects"]
    return {each["kind"]: each for each in effects if each["response"] in ("y", "true", None)}


def holds(effect, truth):
    return effect["low"] < truth < effect["high"]


def test_a_trials_effect_is_the_centred_regressions_and_certain_rows_do_not_count():
    random, table = rows(0, 60, 100)
    table["free"] = random.random(len(table)) < 0.7
    table = drawn(random, table, 0.5 * table.free)
    own = random.normal(0.3, 0.5, 60)[table.user]
    table["y"] = random.normal(size=len(table)) + own * table.sent - 5 * table.free
    effect = by_kind(table, features=("free",))["now"]

    free = table[table.free]
    inputs = np.column_stack([np.ones(len(free)), free.sent - 0.5])
    weights = np.linalg.lstsq(inputs, free.y)[0]
    scores = (
        pd.DataFrame(inputs * (free.y - inputs @ weights).to_numpy()[:, None]).groupby(free.user.values).sum()
    )
    error = np.linalg.norm(scores @ np.linalg.inv(inputs.T @ inputs)[1])
    assert effect["estimate"] == pytest.approx(weights[1])
    assert effect["high"] - effect["estimate"] == pytest.approx(
        scipy.stats.t.ppf(0.975, 59) * error, rel=0.02
    )


def test_for_whom_an_action_works_and_how_it_fades_with_time_which_is_no_wearing_off():
    random, table = rows(1, 1000, 12)
    table = drawn(random, table, 0.6)
    table["age"] = random.uniform(20, 70, 1000)[table.user]
    table["plan"] = random.choice(["free", "paid"], 1000)[table.user]
    effect = 1 - 0.1 * table.step + 0.02 * (table.age - 45) + 0.5 * ((table.plan == "paid") - 0.5)
    found = by_kind(
        table.assign(y=random.normal(size=len(table)) + effect * table.sent), features=("age", "plan")
    )
    for kind, truth in {"now": 0.45, "per_step": -0.1, "age": 0.02, "plan": 0.5}.items():
        assert found[kind]["estimate"] == pytest.approx(truth, rel=0.2) and found[kind]["clear"]
    assert found["plan"]["level"] == "paid" and found["per_step"]["at_first_step"] == pytest.approx(
        1, abs=0.1
    )
    assert holds(found["per_recent_use"], 0) and "leaving" not in found


def test_wearing_off_and_an_effect_that_comes_later():
    random, table = rows(2, 2000, 20)
    table = drawn(random, table, 0.5)
    earlier = [table.groupby("user").sent.shift(lag, fill_value=False) * 1.0 for lag in range(1, 6)]
    noise = random.normal(size=len(table))
    assert holds(
        effect := by_kind(table.assign(y=noise - 0.2 * sum(earlier) * table.sent))["per_recent_use"], -0.2
    )
    assert effect["clear"]
    # The last two of twenty steps have no time left for it.
    found = by_kind(table.assign(y=noise + earlier[1]))
    assert holds(found["later"], 0.9) and found["later"]["clear"] and abs(found["now"]["estimate"]) < 0.04


def test_an_action_that_drives_users_away():
    random, table = rows(3, 3000, 6)
    table = drawn(random, table, 0.3).assign(y=random.random(len(table)) < 0.3)
    leaves = pd.Series(random.random(len(table)) < 0.05 + 0.1 * table.sent)
    table = table[leaves.groupby(table.user).cumsum() == leaves]
    assert holds(by_kind(table)["leaving"], 0.1)
    assert "drives users away" in " ".join(answers.effects_in_words(report_of(table)))


def test_clear_effects_are_rare_where_an_adaptive_policy_has_none_in_a_trend():
    """The chance follows the user's last click, clicks are rare, and three rows share each time."""
    found = []
    for seed in range(60):
        random, table = rows(seed, 40, 18)
        rate = random.beta(1, 6, 40)[table.user] * (1 - table.step / 30)
        table["y"] = random.random(len(table)) < rate
        table = drawn(random, table, 0.3 + 0.5 * table.groupby("user").y.shift(fill_value=False))
        found += by_kind(table.assign(day=table.step // 3), time="day").values()
    assert len(found) > 230 and np.mean([not holds(each, 0) for each in found]) < 0.06


@pytest.mark.parametrize(("shops", "spelling"), [(3000, "s{}"), (300, "{}")])
def test_without_propensities_every_value_of_a_feature_counts(shops, spelling):
    random, table = rows(4, 15_000, 1)
    shop = random.integers(shops, size=len(table))
    table = drawn(random, table, np.where(shop % 2, 0.15, 0.85)).drop(columns="p")
    table = table.assign(
        shop=[*map(spelling.format, shop)], y=random.random(len(shop)) < 0.5 - 0.3 * (shop % 2)
    )
    assert by_kind(table)["now"]["low"] > 0.15
    effect = by_kind(table, features=("shop",))["now"]
    assert holds(effect, 0) and effect["high"] - effect["low"] < 0.08
    assert "no hidden cause" in answers.effects_in_words(report_of(table))[-1]


def test_without_propensities_an_effect_of_now_does_not_leak_into_later():
    """A class has two users, so its share of an action owes much to each one's own later rows."""
    random, table = rows(11, 2000, 8)
    table = drawn(random, table, 0.5).drop(columns="p")
    table["y"] = random.normal(2.0 * table.sent)
    table = table.assign(room=(table.user // 2).map("r{}".format), height=random.random(2000)[table.user])
    found = by_kind(table, features=("room", "height"))
    assert abs(found["later"]["estimate"]) < 0.2 and found["now"]["estimate"] == pytest.approx(2, abs=0.06)


def test_actions_that_were_never_both_possible_are_not_compared():
    random, table = rows(5, 4000, 1)
    age = random.integers(10, 60, len(table))
    table = table.assign(age=age, action=np.where(age < 18, "none", "wine"), y=age < 30)
    report = report_of(table, features=("age",))
    assert not report["action_effects"] and "No action can be" in answers.effects_in_words(report)[0]
    assert answers.effects_headline(report) is None and _actions(report).axes


def test_an_action_that_came_late_is_compared_within_its_own_time():
    random, table = rows(6, 1000, 10)
    choices = np.where(table.step < 5, 2, 3)
    table["action"] = np.array(["none", "old", "new"])[random.integers(choices)]
    report = report_of(table.assign(p=1 / choices, y=random.normal(2 * (table.step >= 5))), time="step")
    assert all(holds(each, 0) for each in report["action_effects"] if each["kind"] == "now")
    assert report["compared"]["estimated_chances"] == ["new"] and report["compared"]["actions"] == 2


def test_among_many_actions_only_the_real_effect_is_clear():
    random, table = rows(7, 20_000, 1)
    chances = np.append(0.03, np.full(97, 0.01))
    action = random.choice(98, len(table), p=chances)
    table = table.assign(
        action=action, p=chances[action], y=random.random(len(table)) < 0.2 + 0.2 * (action == 0)
    )
    report = report_of(table, baseline="5")
    assert {each["action"] for each in report["action_effects"] if each["clear"]} == {"0"}
    assert report["compared"]["actions"] == MOST_ACTIONS and answers.effects_table(report)[2][0][0] == "0"
    assert report_of(table, baseline=None)["compared"]["baseline"] == "0"
    with pytest.raises(InputError, match="--baseline"):
        report_of(table, baseline="98")


def test_a_feature_from_after_the_action_is_refused_and_those_behind_the_chances_are_not():
    random, table = rows(8, 5000, 2)
    table["free"] = random.random(len(table)) < 0.7
    table["score"] = random.random(len(table))
    table = drawn(random, table, table.free * (0.05 + 0.9 * table.score)).assign(y=table.step == 0)
    refuse_late_features(read(table, features=("free", "score")))
    late = {
        "opened": table.sent & (random.random(len(table)) < 0.1),
        "minutes": random.normal(table.sent * 1.0),
        "channel": np.where(table.sent, "mail", ""),
    }
    for name, values in late.items():
        with pytest.raises(InputError, match=f"'{name}' predicts the action"):
            refuse_late_features(read(table.assign(**{name: values}), features=("free", name, "score")))
    # Of three actions, some users can get only two.
    choices = 2 + table.free
    refuse_late_features(
        read(table.assign(action=random.integers(choices), p=1 / choices), features=("free",))
    )


FLAGS = ["--user", "user", "--action", "action", "--response", "y", "--propensity", "p"]


def test_the_command_refuses_a_late_feature_and_an_unknown_baseline(tmp_path, capsys):
    random, table = rows(9, 500, 2)
    drawn(random, table, 0.5).assign(y=table.step).to_csv(log := tmp_path / "log.csv")
    for flag, value, cause in ("--features", "sent", "predicts the action"), ("--baseline", "snd", "'snd'"):
        assert main(["fit", str(log), *FLAGS, flag, value, "--out", str(tmp_path / "fit")]) == 2
        assert cause in capsys.readouterr().err and not (tmp_path / "fit").exists()


@pytest.mark.slow
def test_a_fit_tells_of_a_bait_and_its_simulator_loses_the_users_that_it_drives_away(tmp_path, capsys):
    random, table = rows(10, 3000, 12)
    action = random.integers(8, size=len(table))
    table["action"] = np.array(["<b>$bait$", *"abcdefg"])[action]
    table = table.assign(p=1 / 8, y=random.random(len(table)) < 0.3 + 0.2 * (action == 0))
    uses = pd.Series(action == 0).groupby(table.user).cumsum()
    leaves = random.random(len(table)) < 0.01 + 0.04 * uses
    table[leaves.groupby(table.user).cumsum() == leaves].to_csv(log := tmp_path / "log.csv")
    out = tmp_path / "fit"
    assert main(["fit", str(log), *FLAGS, "--baseline", "C", "--out", str(out)]) == 0

    assert "In place of 'c', the action '<b>$bait$' drives users away" in capsys.readouterr().out
    page = (out / "report.html").read_text()
    assert "<b>" not in page and "$bait$" in page[page.index("<h1>") : page.index("</h1>")]
    report = json.loads((out / "report.json").read_text())
    assert report["simulator"]["leaves_by_actions"] == ["<b>$bait$"]

    env = FitEnv(load_fit(out), {"true": 1}, horizon=12)
    bait = dczero.Choice(np.int32(env.description.vocabulary.actions.index("<b>$bait$")))

    def steps(key):
        episode, _ = play_episode(env, lambda first: (lambda carry, state, key: (bait, carry), ()), key)
        return episode.valid.sum()

    played = jax.vmap(steps)(jax.random.split(jax.random.key(0), 2000)).mean()
    assert played == pytest.approx(1 + np.cumprod(0.99 - 0.04 * np.arange(1, 12)).sum(), rel=0.15)
    past, strays = FitEnv(env.file, {"true": 1}, horizon=14).first_past(), []
    for step in range(14):
        strays.append(bool(env.strays(past, 1 + step % 6)))
        past = env.after(past, 1 + step % 6, step % 2)
    assert strays == [False] * 12 + [True] * 2

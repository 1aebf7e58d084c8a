"""Features, items, amounts and propensities, as a log holds them, and which rows a fit has learnt from."""

import numpy as np
import pandas as pd
import pytest

from dczero.logs.columns import LogColumns
from dczero.logs.ids import class_means, find_edges
from dczero.logs.overlap import learnt_users, was_learnt
from dczero.logs.reading import read_log
from envs import InputError

ROWS = pd.DataFrame(
    {
        "a": [*"xyxyxy"],
        "r": [0, 1, 1, 0, 0, 1],
        "p": [0.5, 0.25, 1, 0.5, 0.5, 0.5],
        "age": [20, 30.5, None, 40, 50, 30.5],
        "city": ["Oslo", "Rome", "Rome", None, "Oslo", "Rome"],
    }
)
COLUMNS = LogColumns(None, "a", "r", propensity="p", features=("age", "city"))


def test_a_number_and_a_category_each_show_their_gaps():
    log = read_log(ROWS, COLUMNS, print)
    age, gap, *cities = log.events.covariates.T
    assert age[0] < age[1] == age[2] == 0 < age[3] < age[4] and gap.tolist() == [0, 0, 1, 0, 0, 0]
    assert np.argmax(cities, axis=0).tolist() == [1, 2, 2, 0, 1, 2] and log.events.first.all()
    later = read_log(ROWS[3:].assign(city="Bern"), COLUMNS, print, vocabulary=log.vocabulary)
    assert later.events.covariates.tolist() == [[each, 0, 0, 0, 0] for each in age[3:]]


def test_a_spreadsheets_spelling_gives_the_same(tmp_path):
    spelt = ROWS.assign(
        city=ROWS.city.str.upper().mask(ROWS.index == 0, "oslo "),
        p=(100 * ROWS.p).map("{:g}%".format).replace("25%", "２5%"),
    )
    spelt.to_csv(tmp_path / "log.csv", sep=";", decimal=",", na_rep="NULL", index=False)
    clean, saved = (read_log(each, COLUMNS, print) for each in (ROWS, tmp_path / "log.csv"))
    np.testing.assert_array_equal(saved.events.covariates, clean.events.covariates)
    np.testing.assert_array_equal(saved.propensity, ROWS.p)


@pytest.mark.parametrize(
    "spelt", [["$5", "$1250000.5", "-$3"], ["5 €", "1 250 000,5 €", "-3 €"], ["５%", "1250000.5%", "-3%"]]
)
def test_a_number_with_a_unit_is_a_number(spelt):
    clean, typed = (
        read_log(ROWS.assign(age=each * 2), COLUMNS, print) for each in ([5, 1250000.5, -3], spelt)
    )
    np.testing.assert_array_equal(typed.events.covariates, clean.events.covariates)


@pytest.mark.parametrize("spelt", [["$5", "€6", "$7"], ["5", "#DIV/0!", "7"], ["5", "inf", "7"]])
def test_a_faulty_number_does_not_make_a_category(spelt):
    with pytest.raises(InputError, match=r"'age'.*is no number"):
        read_log(ROWS.assign(age=spelt * 2), COLUMNS, print)


@pytest.mark.parametrize("wrong", [0, 1.01, -0.5, None])
def test_a_propensity_that_is_no_chance_is_refused_with_its_row(wrong, tmp_path):
    ROWS.assign(p=ROWS.p.mask(ROWS.index == 3, wrong)).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(InputError, match=r"\b5\b.*is no propensity"):
        read_log(tmp_path / "log.csv", COLUMNS, print)


def test_items_that_the_log_lacks_become_actions():
    items = pd.DataFrame({"a": [*"zyx"], "size": ["big", "small", "big"]})
    log = read_log(ROWS, COLUMNS, print, items=items)
    assert log.vocabulary.actions == ("x", "y", "z") and log.items.tolist() == [[1, 0], [0, 1], [1, 0]]
    with pytest.raises(InputError, match="comes twice"):
        read_log(ROWS, COLUMNS, print, items=items.assign(a=[*"xyx"]))
    with pytest.raises(InputError, match="looks like a sum"):
        read_log(ROWS, COLUMNS, print, items=items.assign(a=["x", "y", "Total"]))
    with pytest.raises(InputError, match="none of the log's actions"):
        read_log(ROWS, COLUMNS, print, items=items.assign(a=[*"klm"]))


def test_the_classes_of_a_heavy_tail_keep_its_mean_and_its_zeros():
    random = np.random.default_rng(0)
    amounts = random.lognormal(2, 2, 5000) * (random.random(5000) < 0.3)
    edges = find_edges(amounts)
    means = class_means(edges, amounts, np.zeros(5000, int), 1)[0][np.searchsorted(edges, amounts)]
    assert means.mean() == pytest.approx(amounts.mean(), rel=1e-4) and not means[amounts == 0].any()


def people(seed, users=300):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {"u": np.repeat(range(users), 8)} | {name: random.integers(2, size=8 * users) for name in "ar"}
    )


def test_the_fits_rows_are_known_again_and_later_ones_or_other_peoples_are_not():
    columns, old = LogColumns("u", "a", "r"), people(0)
    learnt = learnt_users(read_log(old[old.u < 200], columns, print), columns)
    grown = read_log(pd.concat([old, people(1)]), columns, print)
    np.testing.assert_array_equal(was_learnt(grown, learnt), (grown.user < 200) & (grown.steps < 8))
    assert not was_learnt(read_log(people(2), columns, print), learnt).any()


def test_without_users_the_fits_rows_are_known_in_another_order():
    columns = LogColumns(None, "a", "r", features=("x", "y"))
    rows = people(0, 100).assign(x=np.arange(800) % 40, y=np.arange(800) // 40)
    fitted = read_log(rows[:500], columns, print)
    later = read_log(rows[::-1], columns, print, vocabulary=fitted.vocabulary)
    assert was_learnt(later, learnt_users(fitted, columns)).tolist() == [False] * 300 + [True] * 500

"""Model files: what is read, and what is refused."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from envs.errors import InputError
from envs.tabular_model import load_model, shipped_models

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=50)
MODEL = {
    "horizon": 2,
    "alpha": 0.5,
    "reward": [[[0.1, 0.2]], [[0.3, 0.4]]],
    "transition": [[[[1, 0], [0.5, 0.5]]], [[[0, 1], [0, 1]]]],
    "features": [[[[1], [-3]]], [[[0], [2]]]],
}


def load(folder, document):
    (folder / "model.json").write_text(json.dumps(document))
    return load_model(folder / "model.json")


def test_defaults(tmp_path):
    model = load(tmp_path, MODEL | {"initial_state": None})
    assert model.temperature == pytest.approx((1 + 0.5 + 0.25 + 0.125) ** -0.5)
    assert (model.feature_bound == 3).all()
    assert (model.initial_state, model.initial_sigma.tolist()) == (0, [0])


def test_numbers_as_text_and_keys_in_capitals(tmp_path):
    typed = {key.title(): np.array(value, str).tolist() for key, value in MODEL.items()}
    assert load(tmp_path, typed).to_document() == load(tmp_path, MODEL).to_document()


def test_rounded_rows_are_rescaled(tmp_path):
    model = load(tmp_path, MODEL | {"transition": np.tile([0.33333, 0.66666], (2, 1, 2, 1)).tolist()})
    np.testing.assert_allclose(model.transition[0, 0, 0, 0], [1 / 3, 2 / 3], rtol=1e-12)


def test_shipped_models_load_by_name_in_any_case():
    assert "two_moods" in shipped_models()
    assert load_model("Two-Moods", horizon=9).horizon == 9
    with pytest.raises(InputError, match=r"no such model file.*two_moods"):
        load_model("three_moods")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": 1}, "unknown key 'rewards'; did you mean 'reward'"),
        ({"alpha": None}, "'alpha' is missing"),
        ({"alpha": 1.5}, r"alpha must lie in \[0, 1\]"),
        ({"alpha": "0,5"}, "alpha must be a number such as 0.25, got '0,5'"),
        ({"horizon": True}, "horizon must be a number"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"horizon": 10**6}, "horizon must be a whole number from 1 to 100000"),
        (
            {"reward": [[[0, 1]], [[0]]]},
            r"reward\[1\]\[0\] is a list of 1, but reward\[0\]\[0\] is a list of 2",
        ),
        ({"reward": [[[0, 1]], [[0, True]]]}, r"reward\[1\]\[0\]\[1\] must be a number"),
        ({"reward": [[[0, None]], [[0, 1]]]}, r"reward\[0\]\[0\]\[1\] has no value"),
        ({"reward": [[[0, float("nan")]], [[0, 1]]]}, r"reward\[0\]\[0\]\[1\] is not finite"),
        ({"features": [[[1, 2]], [[3, 4]]]}, r"features must have shape \[S\]\[A\]\[X\]\[M\]"),
        ({"transition": [[[[1, 0], [0.5, 0.4]]]] * 2}, r"transition\[0\]\[0\]\[1\] sums to 0.9"),
        ({"transition": [[[[2, -1], [1, 0]]]] * 2}, "negative probability"),
        ({"feature_bound": 2}, "exceed feature_bound"),
        ({"initial_state": 2}, "initial_state must be a whole number from 0 to 1"),
        ({"initial_sigma": [0, 0]}, "initial_sigma must have shape"),
        ({"terminal_states": [1]}, "must pay nothing"),
    ],
)
def test_refusals_name_the_entry(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, MODEL | change)


@seeded
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(2, 3)),
    per_step=st.booleans(),
    dump=st.sampled_from([json.dumps, yaml.safe_dump]),
    seed=st.integers(0, 99),
)
def test_any_model_reads_back_exactly(tmp_path_factory, shape, per_step, dump, seed):
    rng = np.random.default_rng(seed)
    full = (2, *shape) if per_step else shape
    tables = {
        "reward": rng.random(full) ** 9,
        "transition": rng.dirichlet(np.ones(shape[0]), full),
        "features": rng.normal(size=(*full, shape[2] - 1)),
    }
    path = tmp_path_factory.getbasetemp() / "model"
    path.write_text(dump(MODEL | {name: table.tolist() for name, table in tables.items()}))
    model = load_model(path)
    for name, table in tables.items():
        np.testing.assert_array_equal(getattr(model, name), table if per_step else table[None])


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("1a,", max_size=3) | st.just({"a": 1}),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=6,
)


def test_a_reward_of_other_sizes_than_the_rest_is_named(tmp_path):
    with pytest.raises(InputError, match=r"transition must have shape .* reward sets S"):
        load(tmp_path, MODEL | {"reward": [[[0, 0]]]})


@settings(seeded, max_examples=200)
@given(key=st.sampled_from(sorted(load_model("two_moods").to_document())), value=JUNK)
def test_any_value_gives_a_sound_model_or_names_its_key(tmp_path_factory, key, value):
    try:
        model = load(tmp_path_factory.getbasetemp(), MODEL | {key: value})
    except InputError as error:
        assert key in str(error) and "\n" not in str(error)
    else:
        assert all(np.isfinite(field).all() for field in vars(model).values())

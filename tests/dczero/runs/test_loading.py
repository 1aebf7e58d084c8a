"""Configs and overrides as users type them."""

from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dczero.core.section import Count, Section, Seeds
from dczero.experiments.grid import load_grid
from dczero.experiments.regret.config import RegretConfig
from dczero.runs.config.env import EnvConfig
from dczero.runs.config.loading import apply_overrides, dump_config, fields, flatten, load_config, validate
from dczero.runs.config.train import TrainConfig
from envs.errors import InputError

seeded = settings(derandomize=True, deadline=None, database=None)


class Example(Section):
    seeds: Seeds = (0,)
    steps: Count = 5
    verbose: bool = False
    agents: tuple[Literal["ldc_ucb", "ucbvi"], ...] = ("ldc_ucb",)
    env: EnvConfig = EnvConfig()


DEFAULTS = flatten(Example().model_dump())


def changes(config):
    return {key: value for key, value in flatten(config.model_dump()).items() if value != DEFAULTS[key]}


def overridden(*overrides):
    return validate(Example, apply_overrides({}, overrides))


def loaded(folder, text, *overrides):
    (folder / "config.yaml").write_bytes(text.encode())
    return load_config(Example, folder / "config.yaml", overrides)


SPELLINGS = [
    *(
        ("steps", text, 1_000_000)
        for text in ("1e6", "1_000_000", "1,000,000", "1 000 000", "1000000.0", "'1e6'")
    ),
    ("steps", "010", 10),
    ("env.alpha", ".5", 0.5),
    ("env.alpha", "1.000", 1),
    ("env.alpha", "1E-4", 0.0001),
    *(("seeds", text, (0, 1, 2)) for text in ("3", "3.0", "'3'", "0,1,2", "0, 1, 2", "[0, 1, 2]")),
    ("seeds", "[3]", (3,)),
    ("verbose", "Yes", True),
    ("agents", "UCBVI", ("ucbvi",)),
    ("agents", "ucbvi,LDC-UCB", ("ucbvi", "ldc_ucb")),
    ("env.dynamics", "Current Taste", "current_taste"),
    *(("env.model", text, text) for text in ("123", "010", "2024_01", "no", "2024-01-02", r"C:\new\m.json")),
]


@pytest.mark.parametrize(("key", "text", "value"), SPELLINGS)
def test_a_value_means_the_same_in_a_file_and_on_the_command_line(tmp_path, key, text, value):
    assert changes(overridden(f"{key}={text}")) == {key: value}
    assert changes(loaded(tmp_path, f"{key.upper()}: {text}\n")) == {key: value}


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("stpes=3", "unknown key 'stpes'; did you mean 'steps'"),
        ("alpha=1", "did you mean 'env.alpha'"),
        ("evn.alpha=1", "unknown key 'evn.alpha'; did you mean 'env.alpha'"),
        ("steps", "key=value"),
        ("env.alpha=", "env.alpha: no value"),
        ("env=novelty", "env: is a section"),
        ("steps=true", "steps: should be a number"),
        ("steps=1.5", "steps: should be a valid integer"),
        ("steps=300.000", "steps: .* without a point"),
        ("env.alpha=0,9", "env.alpha: .* no comma"),
        ("env.alpha=nan", "env.alpha: should be a finite number"),
        ("env.options.sizes=[1e999]", "env.options.sizes.* finite"),
        ("env.alpha=2", "env.alpha: should be less than or equal to 1, got 2"),
        ("env.model=1.10", "env.model: .* quotes"),
        ("seeds=10001", "seeds: .* 10,000"),
        ("seeds=1,000", "seeds: .* thousands"),
        ("seeds=[1, 1]", "seeds: .* twice"),
        ("seeds=[true]", "seeds: should be a number"),
        ("seeds=" + "[" * 10_000, "seeds: .* nest"),
        ("a." * 10_000 + "a=1", "nested deeper"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals_name_the_key(override, cause):
    with pytest.raises(InputError, match=cause):
        overridden(override)


def test_dotted_keys_join_their_section_but_may_not_repeat(tmp_path):
    config = loaded(tmp_path, "env.alpha: 0.5\nenv:\n  horizon: 7\n")
    assert changes(config) == {"env.alpha": 0.5, "env.horizon": 7}
    with pytest.raises(InputError, match=r"duplicate key 'env\.alpha'"):
        loaded(tmp_path, "env.alpha: 0.5\nenv:\n  alpha: 0.6\n")


def test_an_empty_section_keeps_its_defaults_and_takes_overrides(tmp_path):
    assert loaded(tmp_path, "env:\n  # alpha: 0.5\n") == Example()
    assert changes(loaded(tmp_path, "env:\n", "env.alpha=0.5")) == {"env.alpha": 0.5}


def test_an_override_changes_only_what_it_names():
    shared = {"alpha": 0.5, "horizon": 7}
    document = apply_overrides({"env": shared, "other": shared}, ["env={alpha: 1}", "env.model=a #1: *.json"])
    assert document["env"] == {"alpha": 1, "horizon": 7, "model": "a #1: *.json"}
    assert document["other"] == shared == {"alpha": 0.5, "horizon": 7}


SETTINGS = st.one_of(
    st.tuples(st.just("steps"), st.integers(1, 2**31 - 1)),
    st.tuples(st.just("env.alpha"), st.floats(0, 1)),
    st.tuples(st.just("env.temperature"), st.floats(1e-300, 1e300)),
    st.tuples(st.just("verbose"), st.booleans()),
    st.tuples(st.just("env.horizon"), st.none() | st.integers(1, 999)),
)


@seeded
@given(st.lists(SETTINGS))
def test_the_last_override_of_each_key_holds(pairs):
    config = overridden(*(f"{key}={value}" for key, value in pairs))
    assert flatten(config.model_dump()) == DEFAULTS | dict(pairs)


@seeded
@given(
    text=st.text(max_size=8) | st.sampled_from(["1e5", "None", "tRue", "1_000", ""]), alpha=st.floats(0, 1)
)
def test_a_dumped_config_loads_to_itself(tmp_path_factory, text, alpha):
    config = Example(env=EnvConfig(model=text, alpha=alpha))
    assert loaded(tmp_path_factory.getbasetemp(), dump_config(config)) == config


@settings(seeded, max_examples=200)
@given(key=st.sampled_from(list(dict(fields(Example)))), text=st.text("[]{}:,.-_'\" 019e\nan", max_size=10))
def test_any_override_gives_a_config_or_one_line_with_its_key(tmp_path_factory, key, text):
    try:
        config = overridden(f"{key}={text}")
    except InputError as error:
        assert key in str(error) and len(str(error).splitlines()) == 1
    else:
        assert all(changed.startswith(key) for changed in changes(config))


def test_an_agents_own_settings_lie_between_the_file_and_the_overrides(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(
        "agent: {discount: 0.5}\nPer_Agent:\n  MuZero: {agent.discount: 0.6}\n  dczero: {steps: 7}\n"
    )
    assert load_config(TrainConfig, path).agent.discount == 0.5 and load_config(TrainConfig, path).steps == 7
    assert load_config(TrainConfig, path, ["agent.name=MuZero"]).agent.discount == 0.6
    assert load_config(TrainConfig, path, ["agent.discount=0.7", "agent.name=muzero"]).agent.discount == 0.7
    assert [cell.config.agent.discount for cell in load_grid(path, ["agent.name=dczero,muzero"])] == [
        0.5,
        0.6,
    ]
    assert [cell.config.steps for cell in load_grid(path, ["steps=9", "agent.name=dczero,muzero"])] == [9, 9]
    for section, message in (
        ("{muzro: {}}", "did you mean 'muzero'"),
        ("[muzero]", "per_agent: should give"),
        ("{hybrid: {step: 1}}", "per_agent.hybrid: unknown key 'step'"),
    ):
        path.write_text(f"per_agent: {section}")
        with pytest.raises(InputError, match=message):
            load_config(TrainConfig, path)
    path.write_text("{env.model: chain, per_agent: {muzero: {steps: 5}}}")
    with pytest.raises(InputError, match="unknown key 'per_agent"):
        load_config(RegretConfig, path)

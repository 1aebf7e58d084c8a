"""Options reach a user's function as they were meant."""

import pytest

from dczero.core.section import as_keywords
from dczero.runs.config.loading import dump_config, load_config
from dczero.runs.config.train import TrainConfig
from envs import InputError


def make(prices=None, normalise=True, cap: int | None = None, sizes: tuple[int, ...] = (), rates=(0.1,)):
    pass


def keywords(*overrides):
    config = load_config(TrainConfig, "driver", [f"env.options.{each}" for each in overrides])
    return as_keywords("env.options", config.env.options, make)


def test_a_mapping_keeps_its_keys_in_an_override_and_in_a_stored_config(tmp_path):
    config = load_config(TrainConfig, "driver", ["env.options.Prices={Gold: 1, B-c: [{X: 2}], x.y: 3}"])
    assert config.env.options == {"prices": {"Gold": 1, "B-c": [{"X": 2}], "x.y": 3}}
    (tmp_path / "config.yaml").write_text(dump_config(config))
    assert load_config(TrainConfig, tmp_path / "config.yaml") == config


def test_values_are_read_by_annotation_or_default():
    found = keywords("normalise=n", "cap=1e3", "sizes=64,32", "rates=0.1,0.2")
    assert found == {"normalise": False, "cap": 1000, "sizes": (64, 32), "rates": (0.1, 0.2)}


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("normalise=flase", "boolean"),
        ("cap=abc", "integer"),
        ("sizes=1,x", "integer"),
        ("prices.Gold=1", "whole value"),
    ],
)
def test_a_value_that_cannot_be_meant_is_refused(override, cause):
    with pytest.raises(InputError, match=cause):
        keywords(override)

"""The config of `dczero tune`: one of `dczero train` for each agent, and the section `tune`."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import Field

from dczero.config.loading import (
    fields,
    flatten,
    parse_override,
    read_config,
    unknown_key,
    validate,
    with_overrides,
    with_values,
    without_tune,
)
from dczero.config.search_space import Dimension, read_space
from dczero.config.section import Section, Seed, comma_list
from dczero.config.train import TrainConfig, read_settings
from envs.documents import is_option, key_name
from envs.errors import InputError

# Far above any count of seeds, so that a run which is given more of them never meets these.
FIRST_TRIAL_SEED = 1_000_000
FIRST_RERUN_SEED = 2_000_000
_NOT_SETTINGS = (
    "seeds",
    "steps",
    "env",
    "evaluation",
    "checkpoint",
    "agent.name",
    "agent.recipe",
    "agent.sigma",
)


class TuneConfig(Section):
    """How settings are searched for and chosen. The key `space` is read apart, since agents differ in it."""

    seeds: int = Field(default=1, ge=1, le=1000)
    """Seeds in a trial."""
    finalists: int = Field(default=3, ge=1, le=100)
    """How many of the best trials are run again."""
    rerun_seeds: int = Field(default=3, ge=1, le=1000)
    """Fresh seeds on which each of them is."""
    episodes: int = Field(default=256, ge=1, le=1_000_000)
    """Test episodes in a score."""
    random_trials: int = Field(default=8, ge=1, le=1000)
    """The first trials, whose settings depend on no result."""
    parallel: int = Field(default=2, ge=1, le=1000)
    """How many later trials of one agent can run at once. Each is proposed without the others' results."""
    sampler_seed: Seed = 0
    """Another gives other proposals."""


class _Document(Section):
    tune: TuneConfig = TuneConfig()


class Request(NamedTuple):
    """For one agent."""

    config: TrainConfig
    space: dict[str, Dimension | None]  # as the config gives it


def load_tuning(source: str, overrides: Sequence[str]) -> tuple[TuneConfig, list[Request]]:
    document = read_config(source)
    given = with_values(*({key: value} for key, value in map(parse_override, overrides)))
    if "sweep" in document or "sweep" in given:
        raise InputError(f"{source} has a `sweep` section; give the values to try under `tune.space`")
    general = _section(document)
    typed = _section(given)
    settings = validate(_Document, {"tune": with_values(_but_space(general), _but_space(typed))}).tune
    requests = []
    for name in _agent_names(
        flatten(with_values(document, given)).get("agent.name", TrainConfig().agent.name)
    ):
        config = validate(TrainConfig, with_overrides(document, without_tune(given), {"agent.name": name}))
        own = _section((document.get("per_agent") or {}).get(key_name(str(name))) or {})
        for key in _but_space(own):
            raise InputError(f"per_agent.{name}.tune.{key}: agents may differ only in tune.space")
        spaces = [read_space(each.get("space") or {}, "tune.space") for each in (general, own, typed)]
        requests.append(Request(config, spaces[0] | spaces[1] | spaces[2]))
    _check_fair(requests)
    return settings, requests


def fresh_seeds(config: TrainConfig, first: int, count: int) -> tuple[int, ...]:
    """From `first` on, without those that the config reports."""
    return tuple(
        itertools.islice((seed for seed in itertools.count(first) if seed not in config.seeds), count)
    )


def check_tunable(key: str) -> None:
    if any(f"{key}.".startswith(f"{name}.") for name in _NOT_SETTINGS):
        raise InputError(f"tune.space.{key}: must be the same in every trial, so it cannot be tuned")
    if not (is_option(key) or key in flatten(TrainConfig().model_dump())):
        known = key in dict(fields(TrainConfig))
        raise InputError("tune.space: " + (f"{key} is a section" if known else unknown_key(TrainConfig, key)))


def _section(document: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(section := document.get("tune") or {}, dict):
        raise InputError("tune: is a section; set its keys, such as tune.finalists")
    return section


def _but_space(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "space"}


def _agent_names(written: Any) -> list[Any]:
    names = comma_list(written) if isinstance(written, str) else written
    return names if isinstance(names, list) and names else [names]


def _check_fair(requests: Sequence[Request]) -> None:
    first = requests[0].config
    if len({request.config.agent.name for request in requests}) < len(requests):
        raise InputError("agent.name: names an agent twice")
    shared = [read_settings(request.config) for request in requests]
    for request, own in zip(requests, shared, strict=True):
        for key in own.keys() | shared[0].keys():
            if (key == "steps" or key.startswith("env.")) and own.get(key) != shared[0].get(key):
                raise InputError(
                    f"{first.agent.name} and {request.config.agent.name} differ in {key}, but agents "
                    "that are tuned together get the same environment and steps"
                )

"""The config of `dczero tune`: one of `dczero train` for each agent, the section `tune`, and the spaces."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import pydantic
from pydantic import Field

from dczero.core.section import Section, Seed, check_no_thousands, comma_list
from dczero.runs.config.loading import (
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
from dczero.runs.config.train import AgentConfig, TrainConfig, read_settings, reads
from envs.documents import is_option, key_name
from envs.errors import InputError

DIGITS = 3  # of a proposed number, so that a chosen one can be read and typed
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


class Range(Section):
    """`log` spreads proposals evenly over the logarithm of x, and `near_one` over that of 1 - x."""

    low: int | float
    high: int | float
    scale: Literal["linear", "log", "near_one"] = "linear"

    @pydantic.model_validator(mode="after")
    def _ends_fit(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.scale == "log" and self.low <= 0:
            raise ValueError("low must be above 0 on the scale log")
        if self.scale == "near_one" and self.high >= 1:
            raise ValueError("high must be below 1 on the scale near_one")
        return self

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int) and self.scale != "near_one"

    def for_value(self, usual: Any) -> "Range":
        """Whole ends give whole numbers only, unless the key's usual value shows that it takes any."""
        ends = {"low": float(self.low), "high": float(self.high)}
        return self.model_copy(update=ends) if isinstance(usual, float) else self

    def coordinate(self, value: float) -> float:
        """What the sampler sees. The map is its own inverse."""
        return 1 - value if self.scale == "near_one" else value

    def value_at(self, coordinate: float) -> float:
        if self.is_whole:
            return int(coordinate)
        # A narrow range needs more digits than its numbers' size alone would give.
        size = min(abs(coordinate), self.high - self.low) or 1
        places = DIGITS - 1 - math.floor(math.log10(size))
        return min(max(round(self.coordinate(coordinate), places), self.low), self.high)


Dimension = Range | list[Any]
Space = dict[str, Dimension]


def read_space(written: Any, where: str, prefix: str = "") -> dict[str, Dimension | None]:
    """By dotted key, from nested sections. None takes a key out of the space."""
    if not isinstance(written, dict):
        raise InputError(
            f"{where}: should give each key a range or a list, as in 'agent.discount: [0.9, 0.99]'"
        )
    space: dict[str, Dimension | None] = {}
    for name, value in written.items():
        key = prefix + key_name(str(name))
        if isinstance(value, dict) and not (is_option(key) or value.keys() & {"low", "high", "scale"}):
            space |= read_space(value, where, f"{key}.")
        else:
            try:
                space[key] = None if value is None else _dimension(value)
            except (InputError, ValueError) as error:
                raise InputError(f"{where}.{key[:80]}: {error}") from None
    return space


def _dimension(written: Any) -> Dimension:
    if isinstance(written, dict):
        return validate(Range, {key_name(str(key)): value for key, value in written.items()})
    choices = comma_list(written) if isinstance(written, str) and "," in written else written
    if not (isinstance(choices, list | tuple) and choices):
        raise InputError(
            "should be a list of choices, or a range such as '{low: 0.001, high: 0.1, scale: log}'"
        )
    check_no_thousands(choices)
    return pydantic.TypeAdapter(list[pydantic.JsonValue]).validate_python(choices)


def _log(low: float, high: float) -> Range:
    return Range(low=float(low), high=float(high), scale="log")


def _near_one(low: float, high: float) -> Range:
    return Range(low=low, high=high, scale="near_one")


# Real numbers only: trials that differ in no size can share their compiled programs.
_PAPER: Space = {
    "optimizer.learning_rate": _log(5e-4, 1e-2),
    "agent.discount": _near_one(0.5, 0.999),
    "learner.td_lambda": _near_one(0.8, 0.995),
    "learner.reward_weight": _log(1, 300),
    "learner.value_weight": _log(3, 1000),
    "learner.consistency_weight": _log(0.1, 300),
    "learner.context_weight": _log(0.1, 30),
    "ensemble.learning_rate": _log(2e-3, 5e-2),
}
_FORECAST: Space = {
    "optimizer.learning_rate": _log(5e-4, 2e-2),
    "ensemble.learning_rate": _log(1e-3, 5e-2),
    "agent.discount": _near_one(0.9, 0.9999),
    "agent.optimism": _log(0.1, 5),
}
_PPO: Space = {
    "agent.options.learning_rate": _log(3e-4, 3e-2),
    "agent.options.discount": _near_one(0.5, 0.999),
    "agent.options.gae_lambda": _near_one(0.5, 0.995),
    "agent.options.clip": _log(0.05, 0.5),
    "agent.options.entropy_weight": _log(1e-4, 0.1),
    "agent.options.value_weight": _log(0.1, 5),
    "agent.options.context_weight": _log(0.1, 10),
}


def shipped_space(agent: AgentConfig) -> Space:
    declared = _PPO if agent.name == "ppo" else _FORECAST if agent.is_of_default else _PAPER
    return {key: dimension for key, dimension in declared.items() if reads(agent, key)}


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
    names = flatten(with_values(document, given)).get("agent.name", TrainConfig().agent.name)
    for name in _agent_names(names):
        config = validate(TrainConfig, with_overrides(document, without_tune(given), {"agent.name": name}))
        own = _section((document.get("per_agent") or {}).get(key_name(str(name))) or {})
        for key in _but_space(own):
            raise InputError(f"per_agent.{name}.tune.{key}: agents may differ only in tune.space")
        space: dict[str, Dimension | None] = {}
        for section in general, own, typed:
            space |= read_space(section.get("space") or {}, "tune.space")
        requests.append(Request(config, space))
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

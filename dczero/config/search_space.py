"""The values among which `dczero tune` searches, and those that the shipped agents declare."""

import math
from typing import Any, Literal, Self

import pydantic

from dczero.config.loading import validate
from dczero.config.section import Section, check_no_thousands, comma_list
from dczero.config.train import AgentConfig, reads
from envs.documents import is_option, key_name
from envs.errors import InputError

DIGITS = 3  # of a proposed number, so that a chosen one can be read and typed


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

"""A sweep's grid: from a config's `sweep` section and the command line to one config for each cell."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dczero.core.section import check_no_thousands, comma_list, takes_list
from dczero.experiments.regret.config import RegretConfig
from dczero.runs.config.loading import (
    fields,
    flatten,
    parse_override,
    read_config,
    unknown_key,
    validate,
    with_overrides,
    with_values,
)
from dczero.runs.config.train import TrainConfig, read_settings, reads, refuse_ignored_keys
from envs.documents import is_option
from envs.errors import InputError

MAX_CELLS = 10_000
_MAX_NAME_LENGTH = 120

Config = TrainConfig | RegretConfig


@dataclasses.dataclass(frozen=True)
class Point:
    """One combination of the swept values."""

    settings: dict[str, Any]  # the value of each swept key
    config: Config | None
    error: str | None  # why there is no config

    @property
    def name(self) -> str:
        """A folder name. It depends on the settings alone, so a grid can grow without renaming its cells."""
        spelled = ",".join(f"{key}={setting_text(value)}" for key, value in sorted(self.settings.items()))
        spelled = spelled or "defaults"
        safe = re.sub(r"[^a-z0-9_.,=+-]+", "_", spelled.lower())[:_MAX_NAME_LENGTH].rstrip(".")
        return (
            safe if safe == spelled else f"{safe}-{hashlib.sha256(ascii(spelled).encode()).hexdigest()[:8]}"
        )


def setting_text(value: Any) -> str:
    """A value as an override would spell it."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def load_grid(source: str | Path, overrides: Sequence[str]) -> list[Point]:
    """Every combination of the swept values, the last key changing fastest."""
    document = read_config(source)
    section = document.pop("sweep", None)
    kind = _kind(document, section, overrides)
    fixed, axes = _fixed_and_axes(kind, section, overrides)
    if not axes:
        raise InputError("nothing to sweep: pass key=a,b,c or give the config a 'sweep' section")
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"sweep: the grid has {count:,} cells, more than the limit of {MAX_CELLS:,}")
    combinations = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    points = [_point(kind, document, fixed, settings) for settings in combinations]
    if all(point.error for point in points):
        raise InputError(str(points[0].error))
    names: dict[str, int] = {}
    for index, point in enumerate(points):
        if (first := names.setdefault(point.name, index)) != index:
            raise InputError(f"sweep: cells {first} and {index} are both {point.name}; list each value once")
    return points


def distinct_points(points: Sequence[Point], has_begun: Callable[[Point], bool]) -> list[Point]:
    """One of each set of points that differ only in keys that their agent ignores.

    It is the first that has begun, so that a folder keeps what it holds, or else the first.
    """
    alike: dict[str, list[Point]] = {}
    for point in points:
        read = read_settings(point.config) if isinstance(point.config, TrainConfig) else point.name
        alike.setdefault(json.dumps(read, sort_keys=True), []).append(point)
    return [next(filter(has_begun, same), same[0]) for same in alike.values()]


def refuse_unread_overrides(configs: Sequence[Config | None], overrides: Sequence[str]) -> None:
    """Several agents share a command line, so a key is refused only if none of them reads it."""
    agents = [config.agent for config in configs if isinstance(config, TrainConfig)]
    typed = [name for key, value in map(parse_override, overrides) for name in flatten({key: value})]
    keys = [key.removeprefix("sweep.") for key in typed]
    unread = [key for key in keys if not any(reads(agent, key) for agent in agents)]
    for agent in agents:
        refuse_ignored_keys(agent, unread)


def written_settings(config: Config) -> dict[str, Any]:
    """By dotted key, for a file. An agent with options of its own would refuse the MuZeros' keys."""
    if isinstance(config, TrainConfig) and config.agent.takes_options:
        return read_settings(config)
    return flatten(config.model_dump(mode="json"))


def _kind(document: dict[str, Any], section: Any, overrides: Sequence[str]) -> type[Config]:
    """The config whose own keys the file has more of. If it has only shared ones, the other keys decide."""
    others = [parse_override(override)[0].removeprefix("sweep.") for override in overrides]
    others += section if isinstance(section, dict) else []
    for keys in document, others:
        sections = [key.partition(".")[0] for key in keys]
        lead = sum((key in RegretConfig.model_fields) - (key in TrainConfig.model_fields) for key in sections)
        if lead:
            return RegretConfig if lead > 0 else TrainConfig
    return TrainConfig


def _fixed_and_axes(
    kind: type[Config], section: Any, overrides: Sequence[str]
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    fixed: dict[str, Any] = {}
    axes = _axes(kind, section)
    known = dict(fields(kind))
    for override in overrides:
        key, value = parse_override(override)
        unquoted = value == override.partition("=")[2].strip()
        # The commas of `env.columns` are part of one value.
        several = isinstance(value, list) or (unquoted and "," in value and key != "env.columns")
        if key.partition(".")[0] == "sweep":
            axes |= _axes(kind, with_values({key: value})["sweep"])
        elif several and not (key in known and takes_list(known[key].annotation)):
            axes |= _axes(kind, {key: value})
        else:
            fixed = with_values(fixed, {key: value})
            for name in flatten({key: value}):
                axes.pop(name, None)
    return fixed, axes


def _axes(kind: type[Config], section: Any) -> dict[str, list[Any]]:
    if not isinstance(section, dict | None):
        raise InputError("sweep: should give each key a list of values, such as 'env.alpha: [0.5, 0.9]'")
    axes = {}
    for key, values in flatten(section or {}).items():
        if not (key in dict(fields(kind)) or is_option(key)):
            raise InputError(unknown_key(kind, key))
        if values in (None, []):
            raise InputError(f"sweep.{key}: has no values")
        if isinstance(values, str):
            values = comma_list(values)
        axes[key] = values if isinstance(values, list) else [values]
        try:
            check_no_thousands(axes[key])
        except ValueError as error:
            raise InputError(f"{key}: {error}") from None
    return axes


def _point(
    kind: type[Config], document: dict[str, Any], fixed: dict[str, Any], settings: dict[str, Any]
) -> Point:
    combine = with_overrides if kind is TrainConfig else with_values
    try:
        config: Any = validate(kind, combine(document, fixed, settings))
    except InputError as error:
        return Point(settings, None, str(error))
    # The checked values, so that 1e-3 and 0.001 name the same cell.
    checked = flatten(config.model_dump(mode="json"))
    keys = flatten(with_values(settings))
    return Point({key: checked[key] for key in keys if key in checked}, config, None)

"""A sweep's grid: from a config's `sweep` section and the command line to one config for each cell."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import Any

from dczero.config.loading import (
    fields,
    flatten,
    parse_override,
    read_config,
    unknown_key,
    validate,
    with_overrides,
    with_values,
)
from dczero.config.spelling import check_no_thousands, comma_list, takes_list
from dczero.config.train import TrainConfig
from envs.errors import InputError

MAX_CELLS = 10_000
_MAX_NAME_LENGTH = 120
_FIELDS = dict(fields(TrainConfig))


@dataclasses.dataclass(frozen=True)
class Cell:
    index: int
    settings: dict[str, Any]  # the value of each swept key
    config: TrainConfig | None
    error: str | None  # why there is no config

    @property
    def name(self) -> str:
        """A folder name. It depends on the settings alone, so a grid can grow without renaming its cells."""
        spelled = ",".join(f"{key}={setting_text(value)}" for key, value in sorted(self.settings.items()))
        safe = re.sub(r"[^a-z0-9_.,=+-]+", "_", spelled.lower())[:_MAX_NAME_LENGTH].rstrip(".")
        return (
            safe if safe == spelled else f"{safe}-{hashlib.sha256(ascii(spelled).encode()).hexdigest()[:8]}"
        )


def setting_text(value: Any) -> str:
    """A value as an override would spell it."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def load_grid(source: str, overrides: Sequence[str]) -> list[Cell]:
    """Every combination of the swept values, the last key changing fastest."""
    document = read_config(source)
    fixed, axes = _fixed_and_axes(document.pop("sweep", None), overrides)
    if not axes:
        raise InputError("nothing to sweep: pass key=a,b,c or give the config a 'sweep' section")
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"sweep: the grid has {count:,} cells, more than the limit of {MAX_CELLS:,}")
    combinations = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    cells = [_cell(index, document, fixed, settings) for index, settings in enumerate(combinations)]
    if all(cell.error for cell in cells):
        raise InputError(str(cells[0].error))
    names: dict[str, int] = {}
    for cell in cells:
        if (first := names.setdefault(cell.name, cell.index)) != cell.index:
            raise InputError(
                f"sweep: cells {first} and {cell.index} are both {cell.name}; list each value once"
            )
    return cells


def _fixed_and_axes(section: Any, overrides: Sequence[str]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    fixed: dict[str, Any] = {}
    axes = _axes(section)
    for override in overrides:
        key, value = parse_override(override)
        unquoted = value == override.partition("=")[2].strip()
        several = isinstance(value, list) or (unquoted and "," in value)
        if key.partition(".")[0] == "sweep":
            axes |= _axes(with_values({key: value})["sweep"])
        elif several and not (key in _FIELDS and takes_list(_FIELDS[key].annotation)):
            axes |= _axes({key: value})
        else:
            fixed = with_values(fixed, {key: value})
            for name in flatten({key: value}):
                axes.pop(name, None)
    return fixed, axes


def _axes(section: Any) -> dict[str, list[Any]]:
    if not isinstance(section, dict | None):
        raise InputError("sweep: should give each key a list of values, such as 'env.alpha: [0.5, 0.9]'")
    axes = {}
    for key, values in flatten(section or {}).items():
        if key not in _FIELDS:
            raise InputError(unknown_key(TrainConfig, key))
        if values in (None, []):
            raise InputError(f"sweep.{key}: has no values")
        axes[key] = (
            comma_list(values)
            if isinstance(values, str)
            else values
            if isinstance(values, list)
            else [values]
        )
        try:
            check_no_thousands(axes[key])
        except ValueError as error:
            raise InputError(f"{key}: {error}") from None
    return axes


def _cell(index: int, document: dict[str, Any], fixed: dict[str, Any], settings: dict[str, Any]) -> Cell:
    try:
        config = validate(TrainConfig, with_overrides(document, fixed, settings))
    except InputError as error:
        return Cell(index, settings, None, str(error))
    # The checked values, so that 1e-3 and 0.001 name the same cell.
    checked = flatten(config.model_dump(mode="json"))
    keys = flatten(with_values(settings))
    return Cell(index, {key: checked[key] for key in keys if key in checked}, config, None)

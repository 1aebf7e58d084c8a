"""From a config's name or path and `key=value` overrides to a checked config."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from dczero.config.section import Section
from envs.documents import parse_document, read_document
from envs.errors import InputError, suggestion

ConfigT = TypeVar("ConfigT", bound=Section)

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package; a checkout holds them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(kind: type[ConfigT], source: str | Path, overrides: Sequence[str] = ()) -> ConfigT:
    """The config in a YAML file, or the shipped one of that name, with `overrides` applied."""
    return validate(kind, apply_overrides(read_config(source), overrides))


def read_config(source: str | Path) -> dict[str, Any]:
    shipped = sorted(path.stem for path in SHIPPED.glob("*.yaml"))
    path = SHIPPED / f"{source}.yaml" if source in shipped else Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{source}: no such config file; the shipped ones are {', '.join(shipped)}")
    return read_document(path)


def apply_overrides(document: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    document = copy.deepcopy(document)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"'{override}' is not of the form key=value")
        *sections, name = key.strip().split(".")
        target = document
        for section in sections:
            target = target.setdefault(section, {})
            if not isinstance(target, dict):
                raise InputError(f"{key}: '{section}' has no keys inside it")
        target[name] = parse_document(text, key)
    return document


def validate(kind: type[ConfigT], document: dict[str, Any]) -> ConfigT:
    try:
        return kind.model_validate(document)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise InputError(f"unknown key '{key}'{suggestion(key, dict(fields(kind)))}") from None
        message = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        got = "" if isinstance(first["input"], dict) else f", got {first['input']!r:.60}"
        raise InputError(f"{key}: {message}{got}" if key else message) from None


def fields(kind: type[Section], prefix: str = "") -> Iterator[tuple[str, pydantic.fields.FieldInfo]]:
    """Every dotted key of a config class, sections included."""
    for name, field in kind.model_fields.items():
        yield prefix + name, field
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from fields(field.annotation, f"{prefix}{name}.")


def flatten(document: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of a nested mapping, by dotted key."""
    flat = {}
    for key, value in document.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def dump_config(config: Section) -> str:
    """YAML that loads to the same config."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)

"""Reads the YAML and JSON that users write: configs, overrides and model files."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from envs.errors import InputError

MAX_BYTES = 16_000_000
MAX_DEPTH = 16


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise InputError(f"duplicate key '{key.value}' on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-4 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_document(path: Path) -> dict[str, Any]:
    """The mapping in a YAML or JSON file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB")
    document = parse_document(path.read_bytes(), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of 'key: value'")
    return document


def parse_document(text: str | bytes, source: str) -> Any:
    """The value that `text` spells. Errors start with `source`."""
    try:
        document = yaml.load(text, _Loader)
        _check_values(document, ())
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{source}: {' '.join(str(error).split())}") from None
    return document


def _check_values(value: Any, path: tuple[str, ...]) -> None:
    if len(path) > MAX_DEPTH:
        raise InputError(f"'{path[0]}' is nested deeper than the limit of {MAX_DEPTH}")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{'.'.join(path) or 'the value'} is not finite")
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        _check_values(child, (*path, str(key)))

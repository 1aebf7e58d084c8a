"""Reads the YAML and JSON that users write: configs, overrides and model files.

Plain values follow YAML 1.2: `1e-4` is a number, while `no` and `1:30` are text.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from envs.errors import InputError

MAX_BYTES = 16_000_000
MAX_DEPTH = 16
MAX_ALIASED_VALUES = 1_000_000

_WORDS = {"": None, "~": None, "null": None, "none": None, "true": True, "false": False}
_INT = re.compile(r"[-+]?(0|[1-9][0-9]{0,29}|[1-9][0-9]{0,2}(_[0-9]{3}){1,9})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|\.inf|\.nan)", re.IGNORECASE)
# 010 may be a name and 300.000 may be thousands: the key that gets one needs to see how it was spelled.
_SPELLING_MATTERS = re.compile(r"0[0-9]+|[1-9][0-9]{0,2}\.000")
_YAML = "tag:yaml.org,2002:"
_PLAIN = "!plain"  # the tag of a value without quotes
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"

KeyPath = tuple[str | int, ...]


def read_document(path: Path, max_bytes: int = MAX_BYTES) -> dict[str, Any]:
    """The mapping in a YAML or JSON file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes / 10**6:g} MB")
    document = parse_document(path.read_bytes(), str(path))
    if document is None:
        raise InputError(f"{path}: is empty")
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of 'key: value', with a colon and a space")
    return document


def parse_document(text: str | bytes, source: str, key: str = "") -> Any:
    """The value that `text` spells, for `key` if it is one key's. Errors start with `source`."""
    content = text.encode(errors="replace") if isinstance(text, str) else text
    try:
        return _Loader(content).document((key,) if key else ())
    except yaml.MarkedYAMLError as error:
        message = f"{source}: {_quoted_line(content, error.problem_mark)}: {error.problem}"
        # The parser may notice a fault some lines after it.
        if error.context_mark and error.problem_mark and error.context_mark.line != error.problem_mark.line:
            message += f", {error.context} from {_quoted_line(content, error.context_mark)}"
        raise InputError(message) from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}: byte {error.position:,} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{source}: is {_TOO_DEEP}") from None


def plain_value(text: str) -> Any:
    """What `text` means outside quotes: null, a truth value, a number, or itself."""
    if _SPELLING_MATTERS.fullmatch(text):
        return text
    if _INT.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text.replace(".", "") if text[-1].isalpha() else text)
    return _WORDS.get(text.lower(), text)


def key_name(text: str) -> str:
    """Keys are the same in any letter case, and with `-` or a space for `_`."""
    return re.sub(r"[-\s]+", "_", text.strip().lower())


def is_option(key: str) -> bool:
    """Whether a dotted key is an option or a table by id, or lies in one. Keys inside stay as written."""
    return bool(re.search(r"(^|\.)((agent|env)\.options\.|env\.(reward|cost)($|\.))", key))


def path_name(path: KeyPath) -> str:
    """Such as `env.alpha` or `reward[0][2]`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):  # type: ignore[misc]
    """libyaml parses. Python composes the nodes, since a deep nest would overflow the stack in C."""

    def __init__(self, content: bytes) -> None:
        yaml.CSafeLoader.__init__(self, content)
        yaml.composer.Composer.__init__(self)
        # Each value that is written out takes at least a byte.
        self._values_left = len(content) + MAX_ALIASED_VALUES

    def document(self, path: KeyPath) -> Any:
        """An empty document, as after a last `---`, does not count."""
        found = None
        while self.check_node():
            node = self.get_node()
            self._prepare(node, path)
            value = self.construct_document(node)
            if value is not None and found is not None:
                raise _error(node, "a second document starts; remove the '---' above it")
            found = found if value is None else value
        return found

    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        if kind is not yaml.ScalarNode:
            return super().resolve(kind, value, implicit)
        is_plain, _ = implicit
        return _PLAIN if is_plain else _YAML + "str"

    def _prepare(self, node: Any, path: KeyPath) -> None:
        """Spells the keys in one way, and keeps the limits, before any alias is expanded."""
        self._values_left -= 1
        if self._values_left < 0:
            raise _error(node, f"aliases pass the limit of {MAX_ALIASED_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return
        if len(path) >= MAX_DEPTH:
            raise _error(node, f"{path_name(path[:1])[:60]!r} is {_TOO_DEEP}")
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._prepare(item, (*path, index))
            return
        keeps_spelling = is_option(path_name(path))
        names = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error(key, "a key must be a word")
            key.tag = _YAML + ("merge" if key.value == "<<" else "str")
            key.value = key.value if keeps_spelling else key_name(key.value)
            if key.value in names:
                raise _error(key, f"duplicate key {path_name((*path, key.value))[:80]!r}")
            names.add(key.value)
            self._prepare(value, (*path, key.value))

    def construct_plain(self, node: yaml.ScalarNode) -> Any:
        return plain_value(str(self.construct_scalar(node)))


# Any other tag, such as that of a date or of a set, is refused.
_Loader.yaml_constructors = {
    tag: yaml.SafeLoader.yaml_constructors[tag] for tag in (_YAML + "str", _YAML + "seq", _YAML + "map", None)
} | dict.fromkeys((_PLAIN, _YAML + "int", _YAML + "float"), _Loader.construct_plain)


def _error(node: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _quoted_line(content: bytes, mark: Any) -> str:
    """Its repr shows a tab or a no-break space."""
    text = b"".join(content.splitlines()[mark.line : mark.line + 1])[:60].decode(errors="replace")
    return f"line {mark.line + 1}, {text!r}"

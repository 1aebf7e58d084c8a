"""The base of every config class, and how a value as people type it becomes what its key asks for.

pydantic does the converting. What is here lets it take `1,000,000` and `Current Taste`, and refuses what has
two meanings. Options, which reach a user's class or function as keywords, are read by the same rules.
"""

import contextlib
import inspect
import re
import types
import typing
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Annotated, Any, Literal, TypeGuard, Union

import pydantic
from pydantic import Field

from envs.documents import is_option, key_name, plain_value
from envs.errors import InputError, suggestion

MAX_SEEDS = 10_000
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([, \u00a0\u202f][0-9]{3})+")
_BY_NAME = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
# What an annotation may be made of for a value to be checked against it.
_PLAIN = int, float, bool, str, tuple, list, type(None), Ellipsis, Union, types.UnionType, Annotated


class Section(pydantic.BaseModel):
    """Rejects unknown keys and values that are not finite. A key's docstring is its entry in the manual."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if value is None and is_section(field.annotation):
            return {} if field.is_required() else field.get_default(call_default_factory=True)
        return value if info.field_name == "options" else respell(value, field.annotation)


def is_section(annotation: Any) -> TypeGuard[type[Section]]:
    return isinstance(annotation, type) and issubclass(annotation, Section)


def _list_seeds(seeds: Any) -> Any:
    count = len(seeds) if isinstance(seeds, list | tuple) else seeds
    if isinstance(count, bool) or not isinstance(count, int):
        raise ValueError("must be a count, such as 3, or a list, such as [0, 1, 2]")
    if not 1 <= count <= MAX_SEEDS:
        raise ValueError(f"must name from 1 to {MAX_SEEDS:,} seeds")
    return seeds if isinstance(seeds, list | tuple) else range(count)


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("must not name a seed twice")
    return seeds


def _named_as_keys(given: Any) -> Any:
    if isinstance(given, dict):
        return {key_name(str(name)): value for name, value in given.items()}
    return given or {}


Options = Annotated[dict[str, pydantic.JsonValue], pydantic.BeforeValidator(_named_as_keys)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Seeds = Annotated[tuple[Seed, ...], pydantic.BeforeValidator(_list_seeds), pydantic.AfterValidator(_distinct)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]


def fields(kind: type[Section], prefix: str = "") -> Iterator[tuple[str, pydantic.fields.FieldInfo]]:
    """Every dotted key of a config class, sections included."""
    for name, field in kind.model_fields.items():
        yield prefix + name, field
        if is_section(field.annotation):
            yield from fields(field.annotation, f"{prefix}{name}.")


def flatten(document: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of a nested mapping, by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in document.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and not is_option(name):
            flat |= flatten(value, f"{name}.")
        else:
            flat[name] = value
    return flat


def respell(value: Any, annotation: Any) -> Any:
    """Raises ValueError for what is ambiguous, and leaves what it does not recognise to pydantic."""
    kinds = list(kinds_in(annotation))
    if tuple not in kinds and list not in kinds:
        return _respell_one(value, kinds)
    # A lone number is not a list of one: `seeds: 3` is a count.
    if isinstance(value, str) and ("," in value or int not in kinds):
        value = comma_list(value)
    if isinstance(value, list | tuple):
        check_no_thousands(value)
        return [_respell_one(item, kinds) for item in value]
    return _respell_one(value, kinds)


def comma_list(text: str) -> list[Any]:
    return [plain_value(item.strip()) for item in text.strip(", ").split(",")]


def check_no_thousands(items: Sequence[Any]) -> None:
    """In a list, 300,000 would be the two numbers 300 and 0."""
    if any(isinstance(item, str) and re.fullmatch(r"0\d\d", item) for item in items[1:]):
        raise ValueError("commas make a list here, so write numbers without thousands separators")


def takes_list(annotation: Any) -> bool:
    return any(kind in (tuple, list) for kind in kinds_in(annotation))


def kinds_in(annotation: Any) -> Iterator[Any]:
    """The types, containers and literal words anywhere in an annotation."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is Literal:
        yield from arguments
        return
    yield origin or annotation
    for argument in arguments[:1] if origin is Annotated else arguments:
        yield from kinds_in(argument)


def _respell_one(value: Any, kinds: list[Any]) -> Any:
    if Any in kinds:
        return value
    numeric = int in kinds or float in kinds
    if isinstance(value, bool) and numeric and bool not in kinds:
        raise ValueError("should be a number")
    if isinstance(value, int | float) and str in kinds and not numeric and bool not in kinds:
        if type(value) is not int:
            raise ValueError("should be text, so put it in quotes")
        return str(value)
    if isinstance(value, str) and str not in kinds:
        if numeric:
            value = _number(value.strip(), whole=float not in kinds)
        words = {key_name(kind): kind for kind in kinds if isinstance(kind, str)}
        if isinstance(value, str):
            return words.get(key_name(value), value)
    if isinstance(value, float) and int in kinds and float not in kinds and value.is_integer():
        return int(value)
    return value


def _number(text: str, whole: bool) -> int | float | str:
    if whole and _THOUSANDS.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if whole and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", text):
        raise ValueError("is a whole number, so write it without a point")
    if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", text):
        raise ValueError("should be one number, with a point for decimals and no comma")
    for kind in int, float:
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def as_keywords(
    section: str, options: dict[str, Any], function: Callable[..., Any], taken: Collection[str] = ()
) -> dict[str, Any]:
    """`options` as keywords of `function`, whose parameters `taken` the caller fills itself.

    A key finds its parameter in any letter case, as every key of a config does. A value is read by the
    parameter's type, where its annotation or its default shows one.
    """
    parameters = _signature(function).parameters.values()
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
    known = {key_name(each.name): each for each in parameters if each.kind in _BY_NAME}
    free = {key: each for key, each in known.items() if each.name not in taken}
    keywords = {}
    for key, value in options.items():
        if key in free:
            keywords[free[key].name] = _typed(f"{section}.{key}", value, free[key])
        elif key in taken:
            raise InputError(f"{section}.{key}: {function.__name__} is given its `{key}` already")
        elif takes_any:
            keywords[key] = value
        else:
            hint = suggestion(key, free) if free else "; it takes none"
            raise InputError(f"{section}.{key[:80]}: {function.__name__} has no such option{hint}")
    return keywords


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except (NameError, AttributeError):  # an annotation names what only a type checker imports
        return inspect.signature(function)


def _typed(key: str, value: Any, parameter: inspect.Parameter) -> Any:
    declared = parameter.annotation
    usual = type(parameter.default)
    if declared is parameter.empty and usual is bool:
        declared = bool | None
    try:
        if not isinstance(declared, str) and all(kind in _PLAIN for kind in kinds_in(declared)):
            return pydantic.TypeAdapter(declared).validate_python(respell(value, declared))
        # Without an annotation, `size=3` may well take 0.5 or "auto" too, so nothing is refused for its type.
        if usual in (tuple, list) and (isinstance(value, list) or "," in str(value)):
            return usual(comma_list(value) if isinstance(value, str) else value)
        return respell(value, usual) if usual in (int, float) else value
    except pydantic.ValidationError as error:
        cause = cause_of(error.errors()[0])
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{key}: {cause}, got {value!r}")


def cause_of(error: Any) -> str:
    """One of pydantic's errors, in words that can follow a key."""
    return error["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(", unable to")[0]

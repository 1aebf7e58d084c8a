"""The base of every config class, and the value types that they share."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeGuard

import pydantic
from pydantic import Field

from dczero.config.spelling import respell
from envs.documents import is_option

MAX_SEEDS = 10_000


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
        flat |= (
            flatten(value, f"{name}.") if isinstance(value, dict) and not is_option(name) else {name: value}
        )
    return flat

"""The base of every config class, and the value types that they share."""

from typing import Annotated, Any

import pydantic
from pydantic import Field

MAX_SEEDS = 10_000


class Section(pydantic.BaseModel):
    """Rejects unknown keys and values that are not finite. A key's docstring is its entry in the manual."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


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

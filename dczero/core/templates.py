"""An agent or an environment with its real numbers left open, so that one program serves all their values."""

import copy
import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from envs.dcmdp import Environment, Spec
from envs.logistic_env import LogisticEnv, TabularEnv
from envs.movielens import MovieLensEnv

T = TypeVar("T")
SPEC_NUMBERS = "alpha", "temperature"
_DYNAMICS = "dynamics_index"


class Template(NamedTuple, Generic[T]):
    value: T
    numbers: Mapping[str, float]
    build: Callable[[Mapping[str, Any]], T]  # from those numbers, or from arrays that stand for them
    # Tells apart all that `build` uses besides the numbers. None if that includes a user's code.
    identity: str | None

    @staticmethod
    def fixed(value: T) -> "Template[T]":
        return Template(value, {}, lambda numbers: value, None)

    @property
    def values(self) -> np.ndarray:
        """The argument of a compiled program."""
        with np.errstate(over="ignore"):
            return np.array(list(self.numbers.values()), jax.dtypes.canonicalize_dtype(float))

    def filled(self, values: Any) -> T:
        return self.build({name: values[place] for place, name in enumerate(self.numbers)})


def is_zero(number: Any) -> bool:
    """For a setting that switches a part off. Its template must keep a 0 out of the open numbers."""
    return not isinstance(number, jax.core.Tracer) and number == 0


def env_template(env: Environment) -> Template[Environment]:
    """α and η are left open in the classes that are known to read them from their spec alone.

    So is the choice among the dynamics of MovieLens.
    """
    if type(env) not in (MovieLensEnv, TabularEnv, LogisticEnv):
        return Template.fixed(env)

    numbers = {name: getattr(env.spec, name) for name in SPEC_NUMBERS}
    attributes = dict(vars(env))
    if isinstance(env, MovieLensEnv):
        numbers[_DYNAMICS] = attributes.pop(_DYNAMICS)

    def build(numbers: Mapping[str, Any]) -> Environment:
        varied = copy.copy(env)
        varied.spec = dataclasses.replace(env.spec, **{name: numbers[name] for name in SPEC_NUMBERS})
        if isinstance(varied, MovieLensEnv):
            varied.dynamics_index = numbers[_DYNAMICS]
        return varied

    return Template(env, numbers, build, _digest(attributes))


def spec_identity(spec: Spec) -> str:
    return repr(dataclasses.replace(spec, **dict.fromkeys(SPEC_NUMBERS, 0)))  # type: ignore[arg-type]


def _digest(part: Any) -> str | None:
    """None if it holds anything but data."""
    if isinstance(part, Spec):
        return spec_identity(part)
    if isinstance(part, np.ndarray):
        return f"{part.dtype}{part.shape}{hashlib.sha256(part.tobytes()).hexdigest()}"
    if isinstance(part, int | float | str | None):
        return repr(part)
    if dataclasses.is_dataclass(part):
        part = {name: value for name, value in vars(part).items() if name not in SPEC_NUMBERS}
    if not isinstance(part, dict | tuple):
        return None
    digests = [_digest(each) for each in (part.items() if isinstance(part, dict) else part)]
    return None if None in digests else repr(digests)

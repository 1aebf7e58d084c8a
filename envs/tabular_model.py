"""A logistic DCMDP given by tables, the checks that make it one, and the files that hold one."""

import dataclasses
import inspect
import os
import reprlib
from pathlib import Path
from typing import Any

import numpy as np

from envs.documents import key_name, read_document
from envs.errors import InputError, suggestion
from envs.temperature import default_temperature

MAX_HORIZON = 100_000
ROW_SUM_TOLERANCE = 1e-4
_LARGEST = float(np.finfo(np.float32).max)
SHIPPED = Path(__file__).parent / "models"


@dataclasses.dataclass(frozen=True, eq=False)
class TabularModel:
    """Build one with `TabularModel.create`, which checks it.

    T is H for a table that changes with the step, and 1 for one that does not.
    """

    horizon: int
    alpha: float
    temperature: float
    reward: np.ndarray  # [T, S, A, X]
    transition: np.ndarray  # [T, S, A, X, S]
    features: np.ndarray  # [T, S, A, X, M]
    feature_bound: np.ndarray  # [T, S, A, X, M]
    initial_state: int
    initial_sigma: np.ndarray  # [M]
    terminal_states: tuple[int, ...]  # absorbing and without reward; entering one ends the episode

    @classmethod
    def create(
        cls,
        *,
        horizon: int,
        alpha: float,
        reward: Any,
        transition: Any,
        features: Any,
        temperature: float | None = None,
        initial_state: int = 0,
        initial_sigma: Any = None,
        feature_bound: Any = None,
        terminal_states: Any = (),
    ) -> "TabularModel":
        """A model from the keys of a model file."""
        horizon = _whole_number("horizon", horizon, 1, MAX_HORIZON)
        alpha = _number("alpha", alpha)
        if not 0 <= alpha <= 1:
            raise InputError(f"alpha must lie in [0, 1], got {alpha:g}")
        if temperature is None:
            temperature = default_temperature(alpha, horizon)
        temperature = _number("temperature", temperature)
        if temperature <= 0:
            raise InputError(f"temperature must be positive, got {temperature:g}")

        reward = _array("reward", reward)
        if reward.ndim not in (3, 4) or reward.size == 0 or reward.shape[-1] < 2:
            raise InputError(f"reward must have shape [S][A][X] with X ≥ 2, got {list(reward.shape)}")
        states, actions, contexts = reward.shape[-3:]
        reward = _table("reward", reward, horizon, "SAX", (states, actions, contexts))
        transition = _table("transition", transition, horizon, "SAXS", (states, actions, contexts, states))
        transition = _probability_rows(transition)
        feature_shape = (states, actions, contexts, contexts - 1)
        features = _table("features", features, horizon, "SAXM", feature_shape)

        bound = np.abs(features).max() if feature_bound is None else _array("feature_bound", feature_bound)
        if bound.ndim == 0:
            bound = np.full(feature_shape, bound)
        bound = _table("feature_bound", bound, horizon, "SAXM", feature_shape)
        if (np.abs(features) > bound).any():
            raise InputError(f"features exceed feature_bound by up to {(np.abs(features) - bound).max():g}")

        sigma = np.zeros(contexts - 1) if initial_sigma is None else _array("initial_sigma", initial_sigma)
        if sigma.shape != (contexts - 1,):
            raise InputError(f"initial_sigma must have shape [M] = [{contexts - 1}], got {list(sigma.shape)}")
        initial_state = _whole_number("initial_state", initial_state, 0, states - 1)
        terminal = tuple(
            _whole_number("terminal_states", state, 0, states - 1)
            for state in _array("terminal_states", terminal_states).ravel()
        )
        for state in terminal:
            if reward[:, state].any() or (transition[:, state, :, :, state] < 1 - ROW_SUM_TOLERANCE).any():
                raise InputError(f"terminal_states: state {state} must pay nothing and lead only to itself")
        return cls(
            horizon, alpha, temperature, reward, transition, features, bound, initial_state, sigma, terminal
        )

    @property
    def num_states(self) -> int:
        return self.reward.shape[1]

    @property
    def num_actions(self) -> int:
        return self.reward.shape[2]

    @property
    def num_contexts(self) -> int:
        return self.reward.shape[3]

    @property
    def stationary(self) -> bool:
        return len(self.reward) == len(self.transition) == len(self.features) == 1

    def to_document(self) -> dict[str, Any]:
        """The keys of a model file that gives this model back."""
        document = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        for name in ("reward", "transition", "features", "feature_bound"):
            if len(document[name]) == 1:
                document[name] = document[name][0]
        return document


def _array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(_first_fault(name, value)) from None
    # NumPy would take true for 1.
    has_truth_value = not isinstance(value, np.ndarray) and bool in map(type, np.asarray(value, object).flat)
    if has_truth_value or not (np.abs(array) <= _LARGEST).all():
        raise InputError(_first_fault(name, value))
    return array


def _first_fault(name: str, value: Any) -> str:
    """Names the first entry that keeps `value` from being an array of finite numbers."""
    level = {name: value}
    while level:
        lengths = {
            at: len(v) if isinstance(v, list | tuple) or np.ndim(v) else None for at, v in level.items()
        }
        for at, length in lengths.items():
            if length is None and (fault := _number_fault(level[at])):
                return f"{at} {fault}"
        first = next(iter(level))
        for at, length in lengths.items():
            if length != lengths[first]:
                this, that = (
                    "one number" if n is None else f"a list of {n}" for n in (length, lengths[first])
                )
                return f"{at} is {this}, but {first} is {that}"
        level = {f"{at}[{i}]": v[i] for at, v in level.items() for i in range(lengths[at] or 0)}
    return f"{name} must hold only numbers, in rows of equal length"


def _number_fault(value: Any) -> str | None:
    if value is None:
        return "has no value"
    try:
        if not isinstance(value, bool):
            return None if abs(float(value)) <= _LARGEST else "is not finite, or too large for float32"
    except (TypeError, ValueError, OverflowError):
        pass
    return f"must be a number such as 0.25, got {reprlib.repr(value)}"


def _number(name: str, value: Any) -> float:
    array = _array(name, value)
    if array.ndim:
        raise InputError(f"{name} must be one number")
    return float(array)


def _whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    number = _number(name, value)
    if not (number.is_integer() and lowest <= number <= highest):
        raise InputError(f"{name} must be a whole number from {lowest} to {highest}, got {number:g}")
    return int(number)


def _table(name: str, value: Any, horizon: int, letters: str, shape: tuple[int, ...]) -> np.ndarray:
    array = _array(name, value)
    if array.shape == shape:
        return array[None]
    if array.shape != (horizon, *shape):
        raise InputError(
            f"{name} must have shape [{']['.join(letters)}] = {list(shape)}, with or without a leading "
            f"axis of H = {horizon}; got {list(array.shape)}. The shape of reward sets S, A and X"
        )
    return array


def _probability_rows(transition: np.ndarray) -> np.ndarray:
    """Rescales rows that were rounded, as 0.33333 is, so that planning and sampling see the same model."""
    sums = transition.sum(-1)
    negative = (transition < 0).any(-1)
    wrong = np.argwhere(negative | (np.abs(sums - 1) > ROW_SUM_TOLERANCE))
    if len(wrong):
        row = tuple(wrong[0])
        index = "".join(f"[{i}]" for i in (row if len(transition) > 1 else row[1:]))
        fault = (
            "has a negative probability" if (transition[row] < 0).any() else f"sums to {sums[row]:.6g}, not 1"
        )
        raise InputError(f"transition{index} {fault}")
    return transition / np.where(np.abs(sums - 1) > 1e-12, sums, 1)[..., None]


def shipped_models() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.json"))


def load_model(source: str | Path, **changes: Any) -> TabularModel:
    """The model in a JSON or YAML file, or a shipped one. `changes` replace keys of the file."""
    path = Path(os.path.expanduser(source))
    if isinstance(source, str) and key_name(source) in shipped_models():
        path = SHIPPED / f"{key_name(source)}.json"
    if not path.is_file():
        raise InputError(f"{source}: no such model file; the shipped ones are {', '.join(shipped_models())}")
    document = read_document(path) | changes
    keys = inspect.signature(TabularModel.create).parameters
    try:
        for key in document:
            if key not in keys:
                raise InputError(f"unknown key {key[:80]!r}{suggestion(key[:80], keys)}")
        document = {key: value for key, value in document.items() if value is not None}
        for key, parameter in keys.items():
            if parameter.default is parameter.empty and key not in document:
                raise InputError(f"the key '{key}' is missing or has no value")
        return TabularModel.create(**document)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None

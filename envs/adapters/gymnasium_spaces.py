"""From Gymnasium's spaces to our actions and observations."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from envs.dcmdp import SLATE, Observation
from envs.errors import InputError
from envs.machine import check_memory

_LARGEST = float(np.finfo(np.float32).max)


def read_actions(space: Any) -> tuple[int, int, Callable[[np.ndarray], Any]]:
    """A, k, and the function from one of our actions, which count from 0, to the simulator's."""
    if isinstance(space, spaces.Discrete):
        first = int(space.start)
        return int(space.n), 1, lambda action: first + int(action)
    if isinstance(space, spaces.MultiDiscrete) and np.ptp(space.nvec) == np.ptp(space.start) == 0:
        return (
            int(space.nvec.max()),
            space.nvec.size,
            lambda action: space.start + action.reshape(space.shape),
        )
    if isinstance(space, spaces.Box) and space.low.dtype.kind == "f":
        raise InputError(
            f"the simulator has continuous actions ({_brief(space)}), and the agents choose among discrete "
            "ones; wrap it so that its action space is Discrete"
        )
    raise InputError(
        f"the simulator's action space is {_brief(space)}, but an agent takes one discrete action at a "
        "step, or a slate of them; wrap it so that its action space is Discrete, "
        "or MultiDiscrete of equal sizes"
    )


class ObservationReader:
    """A `Dict` whose keys are all fields of `Observation` gives those fields. All else goes into `shared`."""

    def __init__(self, space: Any, actions: int, slate_size: int, contexts: int) -> None:
        _check_readable(space)
        check_memory(8 * spaces.flatdim(space), "one observation", "the size of the observation space")
        self._space = space
        self._actions = actions
        self._slate_size = slate_size
        has_fields = isinstance(space, spaces.Dict) and set(space.keys()) <= set(Observation._fields)
        self._parts: dict[str, Any] | None = dict(space.spaces) if has_fields else None  # type: ignore[attr-defined]
        self.slate = tuple(name for name in SLATE if name in (self._parts or ()))
        for name in self.slate:
            shape, rows = space[name].shape, contexts if name == "per_context" else actions  # type: ignore[index]
            if not shape or (shape[0], len(shape)) != (rows, 1 if name == "available" else 2):
                wanted = f"({rows},)" if name == "available" else f"({rows}, any number)"
                raise InputError(
                    f"the observation's `{name}` must have shape {wanted}, but its space has {shape}"
                )
        if {"per_action", "per_context"} <= set(self.slate) and (
            space["per_action"].shape[1] != space["per_context"].shape[1]  # type: ignore[index]
        ):
            raise InputError(
                "the rows of `per_action` and `per_context` must be of one length: agents multiply them"
            )

    def read(self, observation: Any, masks: Mapping[str, Any]) -> Observation:
        """An action is available if the observation's `available` and all of `masks` allow it.

        Their keys are what messages call them. It copies, since a simulator may reuse its arrays.
        """
        _check(self._space, observation, "the observation")
        if self._parts is None:
            fields = {"shared": spaces.flatten(self._space, observation)}
        else:
            rest = [
                spaces.flatten(part, observation[name])
                for name, part in self._parts.items()
                if name not in SLATE
            ]
            fields = {name: observation[name] for name in self.slate} | {
                "shared": np.concatenate([[], *rest])
            }
        arrays: dict[str, Any] = {
            name: np.array(part, bool if name == "available" else np.float32) for name, part in fields.items()
        }
        for name, mask in masks.items():
            if mask is not None:
                arrays["available"] = self._read_mask(mask, name) & arrays.get("available", True)
        return Observation(**arrays)

    def _read_mask(self, mask: Any, name: str) -> np.ndarray:
        """[A]. For a slate, Gymnasium has a mask for each position, and sb3-contrib joins them."""
        given = np.asarray(mask)
        for_each_position = (self._slate_size, self._actions)
        if given.shape not in ((self._actions,), for_each_position, (math.prod(for_each_position),)):
            raise InputError(f"{name} must have shape ({self._actions},), got {given.shape}")
        if not np.isin(given, (0, 1)).all():
            raise InputError(f"{name} must hold only 0 and 1")
        rows = given.reshape(-1, self._actions).astype(bool)
        if (rows != rows[0]).any():
            raise InputError(f"{name} must be the same for every position of a slate")
        return rows[0]


def _check_readable(space: Any) -> None:
    if _is_readable(space):
        return
    remedy = "wrap the simulator in gymnasium.wrappers.TransformObservation, to turn it into numbers"
    if not isinstance(space, spaces.Dict):
        raise InputError(f"the observation space, {_brief(space)}, cannot be made a vector; {remedy}")
    readable = [key for key, part in space.spaces.items() if _is_readable(part)]
    unreadable = ", ".join(repr(key) for key in space.spaces if key not in readable)
    if readable:
        remedy += f", or in gymnasium.wrappers.FilterObservation(env, {readable}), to leave it out"
    raise InputError(f"the observation's {unreadable} cannot be made a vector; {remedy}")


def _is_readable(space: Any) -> bool:
    try:
        return isinstance(space, spaces.Space) and spaces.flatdim(space) >= 0
    except (NotImplementedError, ValueError):
        return False


def _check(space: Any, value: Any, name: str) -> None:
    """`flatten` checks nothing, and `contains` would refuse a harmless slip in a bound or a type."""
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            if not (isinstance(value, Mapping) and key in value):
                raise InputError(f"{name} lacks the key {key!r} of its space")
            _check(part, value[key], f"{name}'s {key!r}")
    elif isinstance(space, spaces.Tuple):
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == len(space)):
            raise InputError(f"{name} must be a tuple of {len(space)} parts, as its space is")
        for place, part in enumerate(space.spaces):
            _check(part, value[place], f"{name}'s part {place}")
    elif space.shape is not None:
        _check_array(space, np.asarray(value), name)


def _check_array(space: Any, array: np.ndarray, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, got {_brief(array.tolist())}")
    if array.shape != space.shape and not array.size == 1 == np.prod(space.shape):
        raise InputError(f"{name} has shape {array.shape}, but its space has shape {space.shape}")
    if array.dtype.kind == "f" and not float(np.abs(array).max(initial=0)) <= _LARGEST:
        raise InputError(f"{name} is not finite")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        index = array - space.start
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if array.dtype.kind == "f" or not ((index >= 0) & (index < count)).all():
            raise InputError(
                f"{name} is {_brief(array.tolist())}, which is outside its space, {_brief(space)}"
            )


def _brief(value: Any) -> str:
    return " ".join(str(value).split())[:80]
